"""Storing what a source says of its own measures. One name must mean one thing in a database."""

import json

import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, MARKER, Measure
from cohortcast.schema.expressions import checked_sql
from cohortcast.schema.measures import all_measures, as_row, levels_of, sql_types
from cohortcast.schema.store import Connection

_OURS = "cohort = $cohort AND source = $source"


def declare(con: Connection, ours: dict, measures: list[Measure], *, appends: bool) -> None:
    """With `appends`, the source's earlier values stay, and so must what they mean."""
    if not appends:
        con.execute(f"DELETE FROM declared_measures WHERE {_OURS}", ours)
    if not measures:
        return
    defined = set(store.column(con, "SELECT name FROM defined_measures"))
    known: dict[str, list[dict]] = {}
    for row in store.rows(con, "FROM declared_measures"):
        known.setdefault(row["name"], []).append(row)
    declared: dict[str, dict] = {}
    for measure in measures:
        name = measure.name.removeprefix(MARKER)
        if name in defined:
            raise UserError(f"The measure '{name}' is defined from others. Give the mapping's marker another name.")
        row = as_row(measure) | ours | {"name": name}
        for other in [*known.get(name, []), *filter(None, [declared.get(name)])]:
            _require_agreement(row, other)
        declared[name] = row
    con.execute(
        f"DELETE FROM declared_measures WHERE {_OURS} AND list_contains($names, name)", ours | {"names": [*declared]}
    )
    store.insert(con, "declared_measures", pd.DataFrame(declared.values(), dtype=object))
    _require_readable(con, set(declared))


def _require_readable(con: Connection, declared: set[str]) -> None:
    """A definition or condition that was written for a number, or for other levels, would fail or quietly not hold."""
    defined = store.rows(con, "FROM defined_measures")
    readers = [(row["name"], row["expression"], json.loads(row["inputs"])) for row in defined]
    for row in store.rows(con, "FROM selections"):
        readers += [(row["selection"], each["text"], each["names"]) for each in json.loads(row["conditions"])]
    for reader, text, names in (each for each in readers if declared.intersection(each[2])):
        measures = {name: own for name, own in (CATALOGUE | all_measures(con)).items() if name in names}
        types = dict.fromkeys(names, '"NULL"') | sql_types(measures)
        try:
            checked_sql(text, types, "number", levels_of(measures))
        except UserError as error:
            raise UserError(
                f"'{reader}' cannot read {some(declared.intersection(names))} as the mapping declares it. "
                f"Declare it as before, or delete '{reader}' first. {error}"
            ) from None


def _require_agreement(row: dict, other: dict) -> None:
    mine, theirs = (json.loads(each["levels"]) if each["categorical"] else None for each in (row, other))
    # A category is stored by its place, so one list may only go on where the other ends.
    same_levels = all(a == b for a, b in zip(mine, theirs, strict=False)) if mine and theirs else mine == theirs
    if not same_levels or len({row["unit"], other["unit"]} - {None}) > 1:
        raise UserError(
            f"The mapping gives '{row['name']}' as {_kind(row)}, and the cohort '{other['cohort']}' has it as "
            f"{_kind(other)}. Declare it alike (new levels go last), or give it another name."
        )


def _kind(row: dict) -> str:
    return f"the levels {row['levels']}" if row["categorical"] else " in ".join(filter(None, ["a number", row["unit"]]))
