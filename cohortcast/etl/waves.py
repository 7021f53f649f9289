"""Wide tables, with a row for each person and columns such as `Score_bl` and `Score_12m` for each wave."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import pandas as pd

from cohortcast.errors import UserError
from cohortcast.etl.files.cells import DateOrderError, Sheet
from cohortcast.etl.files.listing import Export
from cohortcast.etl.files.sheets import Header, simplify
from cohortcast.etl.headers import field_for
from cohortcast.etl.mapping import UNITS, WAVE, Rule, Table
from cohortcast.etl.rows import Rows, has_any
from cohortcast.etl.rules import apply_table
from cohortcast.schema.catalogue import FATE_FIELDS, MARKER, PERSON_FIELDS, SETTINGS, TIMES

BASELINE = r"bl|base(?:line)?"
_TIME_UNITS = {"months": "m|mos?|mths?|months?", "years": "y|yrs?|years?", "weeks": "wks?|weeks?", "days": "days?"}
_WORDS = "|".join([*_TIME_UNITS.values(), "w|wave|v|visit|t|tp|time|fu|follow[-_ ]?up|ses|session|d"])
# What waves are usually called.
WAVE_NAME = rf"(?:{_WORDS})[-_ ]?\d+|{BASELINE}|sc|screen(?:ing)?|fu|follow[-_ ]?up|\d+[-_ ]?(?:{_WORDS})|\d+"
_NO_VISITS = {"birth_date", *FATE_FIELDS}


def by_wave(table: Table, header: Header, export: Export) -> list[Table]:
    """A table for each wave that the header has. A table that is not wide stays as it is."""
    if not table.is_wide:
        return [table]
    months = {simplify(wave): month for wave, month in table.waves.items()}
    tables = []
    for names in _waves_in(table, [simplify(name) for name in header.names if not export.ignores(name)], months):
        wave = next((name for name in names if name in months), names[0])
        columns = {name: [_for_wave(rule, names, header) for rule in rules] for name, rules in table.columns.items()}
        columns.setdefault("visit_code", [Rule.model_validate({"value": wave or "first"})])
        if wave in months:
            columns["month"] = [*columns.get("month", []), Rule.model_validate({"value": months[wave]})]
        markers = {
            name: marker.model_copy(update={"rules": [_for_wave(rule, names, header) for rule in marker.rules]})
            for name, marker in table.markers.items()
        }
        tables.append(table.model_copy(update={"columns": columns, "markers": markers}))
        # Where the mapping gives the visit code, another table may give its time.
        if "visit_code" not in table.columns and not set(TIMES) & set(tables[-1].usable_rules(header.matches)):
            raise UserError(
                f"{header.name} gives no time for the wave '{wave}'. Map its date or age, give its month in the "
                f'mapping as waves = {{ "{wave}" = 12 }}, or leave its columns out with --ignore.'
            )
    if not tables:
        raise UserError(f"{header.name} has no column of any wave. Name the waves under 'waves' in the mapping.")
    return tables


def _waves_in(table: Table, names: list[str], listed: Iterable[str]) -> list[list[str]]:
    """Each wave's names: those that are listed, look like one, or have a column for both a time and a value."""

    def found(fields: Iterable[str]) -> list[dict[str, int]]:
        wanted = [n for field in fields for rule in table.columns[field] for n in "|".join(rule.needs).split("|")]
        return [columns_of(template, names) for template in wanted if WAVE in template]

    timed, valued = found(c for c in table.columns if c in TIMES), found(c for c in table.columns if c not in TIMES)
    known = {*listed, *set().union(*timed) & set().union(*valued)}
    waves: dict[str, list[str]] = {}
    for wave, first in first_spellings(valued + timed).items():
        if wave in known or re.fullmatch(WAVE_NAME, wave):
            waves.setdefault(first, []).append(wave)
    return list(waves.values())


def first_spellings(templates: Collection[Collection[str]]) -> dict[str, str]:
    """Of each template's waves, the first name. `12m` and `1 year` are one wave, unless a template has both."""
    months = months_of([wave for waves in templates for wave in waves])
    first = {}
    for wave, month in months.items():
        alike = [wave] if month is None else [other for other in months if months[other] == month]
        are_two = any(sum(name in waves for name in alike) > 1 for waves in templates)
        first[wave] = wave if are_two else alike[0]
    return first


def months_of(waves: list[str]) -> dict[str, float | None]:
    """Each wave's month, if its name says so. W2 may be a week or a wave, and M1, M2, M3 months or measurements."""
    months: dict[str, float | None] = {wave: 0 if re.fullmatch(BASELINE, wave) else None for wave in waves}
    is_counted = {"m1", "m2"} <= set(waves)
    for unit, words in _TIME_UNITS.items():
        for wave in waves:
            match = re.fullmatch(rf"(?:{words})_?(\d+)|(\d+)_?(?:{words})", wave)
            if match and not (is_counted and re.fullmatch(r"m\d+", wave)):
                months[wave] = round(int(match[1] or match[2]) * UNITS["months"][unit], 3)
    return months


def columns_of(template: str, names: list[str]) -> dict[str, int]:
    """The place of each simplified name that fits a template, by its wave. `Date_death` is no visit's."""
    matches = enumerate(map(_pattern(template).fullmatch, names))
    return {found[1]: p for p, found in matches if found and not (found[1] and field_for(found[0]) in _NO_VISITS)}


def _pattern(template: str) -> re.Pattern[str]:
    """The columns of a template, with the wave as the group. One wave, such as the first, may have no name."""
    # The letters keep the separators on both sides of the wave.
    before, _, after = re.escape(simplify(template.replace(WAVE, "anywave"))).partition("anywave")
    before, after = (part.replace(r"\*", ".+").replace("anywave", ".*") for part in (before, after))
    return re.compile(re.sub("_$", "(?:_|$)", before) + "(.*?)" + re.sub("^_", "(?:_|^)", after))


def _for_wave(rule: Rule, spellings: list[str], header: Header) -> Rule:
    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {filled(key): filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        if not isinstance(value, str) or WAVE not in value:
            return value
        names = [value.replace(WAVE, wave) for wave in spellings]
        return next(filter(header.matches, names), names[0])

    return Rule.model_validate(filled(rule.model_dump(by_alias=True, exclude_defaults=True)))


def joined(waves: list[Table]) -> Table:
    """One table with all the waves' rules, which says what columns are read."""
    columns: dict[str, list[Rule]] = {}
    for wave in waves:
        for name, rules in wave.columns.items():
            columns.setdefault(name, []).extend(rules)
    return waves[0].model_copy(update={"columns": columns})


def gaps_in(waves: list[Table], sheet: Sheet) -> set[tuple[str, str]]:
    fields = joined(waves).columns.keys()
    return {
        (str(wave.columns["visit_code"][0].value), name.removeprefix(MARKER))
        for wave in waves
        for name in fields - wave.usable_rules(sheet.has).keys()
    }


def apply_waves(name: str, table: Table, waves: list[Table], sheet: Sheet) -> Rows:
    """A row for each person and wave in which they have anything, and one with no time for those who never do."""
    parts, size = _apply_each(name, waves, sheet), len(sheet.lines)
    constant = {"visit_code", *(c for c, rules in table.columns.items() if not any(r.is_by_wave for r in rules))}
    frames = []
    for at, (part, wave) in enumerate(zip(parts, waves, strict=True)):
        # A month that `waves` gives is no sign of a visit, and nor is a death or a site.
        own = [c for c in wave.columns if c not in constant and (c != "month" or wave.columns[c][-1].value is None)]
        frame = part.frame.set_axis(part.frame.index + at * size)
        attended = has_any(frame, [c for c in own if c not in PERSON_FIELDS])
        described = ~attended & has_any(frame, [c for c in own if c not in SETTINGS])
        frames += [frame[attended], frame[described].drop(columns=["visit_code", "month"], errors="ignore")]
    absent = parts[0].frame[~parts[0].frame["line"].isin(pd.concat(frame["line"] for frame in frames))]
    frames.append(absent.drop(columns=["visit_code", "month"], errors="ignore"))
    # pandas lets a column with no value decide a type.
    frame = pd.concat([frame.dropna(axis="columns", how="all") for frame in frames])
    frame = frame.reindex(columns=list(dict.fromkeys(c for part in parts for c in part.frame)))
    rows = Rows(frame.sort_values("line", kind="stable"), table=name)
    rows.cell = lambda field, row: parts[row // size].cell(field, row % size)
    rows.issues = list(dict.fromkeys(issue for part in parts for issue in part.issues))
    for part in parts:
        rows.unread += part.unread
        rows.notes += part.notes
        rows.measures = part.measures | rows.measures
        rows.matched |= part.matched
    return rows


def _apply_each(name: str, waves: list[Table], sheet: Sheet) -> list[Rows]:
    """A wave whose dates are ambiguous gets a second turn, after the others have shown their order."""
    parts: dict[int, Rows] = {}
    for at, wave in enumerate(waves):
        with suppress(DateOrderError):
            parts[at] = apply_table(name, wave, sheet)
    return [parts.get(at) or apply_table(name, wave, sheet) for at, wave in enumerate(waves)]
