"""The measures of a database: the catalogue's, those that mappings declare, and those that are defined from others."""

import json
from collections.abc import Iterable, Mapping

from cohortcast.schema.catalogue import CATALOGUE, RATIOS, SETTINGS, VISIT_FIELDS, Measure
from cohortcast.schema.connections import Connection, identifier, literal, rows

_SQL_TYPES = {"number": "DOUBLE", "integer": "INTEGER", "text": "VARCHAR", "boolean": "BOOLEAN", "date": "DATE"}
_UNBOUNDED = float("inf")


def all_measures(con: Connection) -> dict[str, Measure]:
    """Every measure of a visit. A limit that was not given is infinite."""
    return {name: CATALOGUE[name] for name in VISIT_FIELDS + SETTINGS} | RATIOS | own_measures(con)


def own_measures(con: Connection) -> dict[str, Measure]:
    """Those whose values are in the table `markers`."""
    found = {}
    for row in rows(con, "FROM measures WHERE NOT built_in ORDER BY name"):
        levels = row["levels"] or ()
        if not row["categorical"]:
            levels = map(float, levels)
        about = {key: row[key] for key in ("description", "unit", "minimum", "maximum")}
        found[row["name"]] = own_measure(row["name"], levels=levels, **about)
    return found


def own_measure(
    name: str,
    description: str | None = None,
    unit: str | None = None,
    minimum: float | None = None,
    maximum: float | None = None,
    levels: Iterable[str | float] = (),
) -> Measure:
    """A user's measure. Levels that are words make it a category, which is stored as a level's place from 0."""
    levels, limits = tuple(levels), None
    if minimum is not None or maximum is not None:
        limits = (-_UNBOUNDED if minimum is None else minimum, _UNBOUNDED if maximum is None else maximum)
    if any(isinstance(level, str) for level in levels):
        words: dict[object, tuple[str, ...]] = {str(level): (str(level),) for level in levels}
        return Measure(name, description or "", "clinical", levels=tuple(words), kind="text", spellings=words)
    return Measure(name, description or "", "clinical", unit or "", limits, levels, censored=not levels)


def as_row(measure: Measure) -> dict:
    """A measure as the tables describe it."""
    low, high = (None if abs(limit) == _UNBOUNDED else limit for limit in measure.limits or (_UNBOUNDED,) * 2)
    levels = json.dumps([str(level) for level in measure.levels]) if measure.levels else None
    about = {"description": measure.description or None, "unit": measure.unit or None, "levels": levels}
    return {"name": measure.name, **about, "minimum": low, "maximum": high, "categorical": measure.kind == "text"}


def sql_types(measures: Mapping[str, Measure]) -> dict[str, str]:
    return {name: _SQL_TYPES[measure.kind] for name, measure in measures.items()}


def levels_of(measures: Mapping[str, Measure]) -> dict[str, tuple[object, ...]]:
    """The levels of those that are categories."""
    return {name: measure.levels for name, measure in measures.items() if measure.kind == "text" and measure.levels}


def with_measures(con: Connection, timepoints: str, names: Iterable[str], markers: str = "markers") -> str:
    """SQL for some rows of timepoints, with a column for each of these measures that they lack.

    A category is given as its text, and a measure that no source has any more as NULL.
    """
    own, added, pivoted = own_measures(con), [], dict[str, str]()
    for name in (name for name in dict.fromkeys(names) if name in own or name not in CATALOGUE):
        value = f"{name.removesuffix('_icv')} / icv" if name in RATIOS else "NULL"
        if name in own:
            pivoted[name] = value = f"own_values[{len(pivoted) + 1}]"
            if own[name].kind == "text":
                value = f"[{', '.join(map(literal, own[name].levels))}][{value}::INTEGER + 1]"
        added.append(f", {value} AS {identifier(name)}")
    if not pivoted:
        return f"SELECT *{''.join(added)} FROM {timepoints}"
    values = ", ".join(f"any_value(value) FILTER (marker = {literal(name)})" for name in pivoted)
    hidden = ["own_values", *(name for name in pivoted if name in CATALOGUE)]
    return f"""SELECT COLUMNS(lambda name: name NOT IN {hidden}){"".join(added)} FROM {timepoints} LEFT JOIN (
        SELECT cohort, participant_id, month, [{values}] AS own_values FROM {markers}
        WHERE marker IN ({", ".join(map(literal, pivoted))}) GROUP BY ALL
    ) USING (cohort, participant_id, month)"""
