"""Applying a mapping's rules to one table."""

import numpy as np
import pandas as pd

from cohortcast.etl.conditions import meeting
from cohortcast.etl.fields import Field
from cohortcast.etl.files.cells import Sheet
from cohortcast.etl.files.sheets import second_header, simplify
from cohortcast.etl.headers import field_for
from cohortcast.etl.labels import as_meant
from cohortcast.etl.mapping import Table
from cohortcast.etl.redcap import numbered_events, unused_rows
from cohortcast.etl.rows import CELL, Issue, Rows
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import CATALOGUE, MARKER


def apply_table(name: str, table: Table, sheet: Sheet) -> Rows:
    """Fill each field for which the sheet has the columns."""
    found = Rows(pd.DataFrame(), [Issue.overlong(sheet.name, line) for line in sheet.overlong], table=name)
    wanted, columns, fields = _rows_to_read(table, sheet, found), {}, {}
    for name, rules in table.usable_rules(sheet.has).items():
        field = fields[name] = Field(as_meant(sheet, table, name), table, table.measure(name), found)
        columns[name] = field.fill(rules, wanted)
        if name in CATALOGUE and (texts := field.originals()) is not None:
            columns[CELL + name] = texts
    _refuse_respelt_header(sheet, found.issues)
    # A cell that has slipped into another column may be a name.
    found.issues = [issue._replace(value=None) if issue.line in sheet.short else issue for issue in found.issues]
    if "visit_code" in columns:
        columns["visit_code"] = numbered_events(columns["visit_code"], table, sheet)
    if "age" in fields and fields["age"].at_least.any():
        columns["age_is_bound"] = np.where(fields["age"].at_least, True, None)  # type: ignore[call-overload]
    frame = pd.DataFrame({"file": sheet.name, "line": sheet.lines, **columns})
    found.frame = frame if wanted.all() else frame[wanted]
    found.measures = {name: field.measure for name, field in fields.items() if name.startswith(MARKER)}
    found.cell = lambda name, row: fields[name].cell(row) if name in fields else None
    return found


def _rows_to_read(table: Table, sheet: Sheet, found: Rows) -> np.ndarray:
    """All rows but the empty ones, repeats of the header, and those that the mapping skips."""
    empty, titles = np.ones(len(sheet.lines), bool), np.zeros(len(sheet.lines), int)
    spellings = {spelt for name in sheet.header.names if name.strip() for spelt in _spellings(name.strip())}
    for column in sheet.columns.values():
        is_title = column.is_in(spellings) & ~column.blank
        titles += is_title[column.rows]
        own = [simplify(text) == simplify(column.header) for text in column.strings[is_title]] if is_title.any() else []
        is_title[is_title] = own
        empty &= (column.blank | is_title)[column.rows]
    if (shifted := (titles > 1) & ~empty).any():
        raise second_header(sheet.place(int(shifted.argmax())))
    unused = unused_rows(table, sheet) & ~empty
    found.unread += [Unread(sheet.name, "its forms have no mapped value", n) for n in sheet.lines[unused].tolist()]
    wanted = ~empty & ~unused
    for skip in table.skip:
        skipped = meeting(sheet, wanted, skip.when, skip.unless)
        found.unread += [Unread(sheet.name, skip.why, line) for line in sheet.lines[skipped].tolist()]
        wanted &= ~skipped
    return wanted


def _refuse_respelt_header(sheet: Sheet, issues: list[Issue]) -> None:
    """A header in other words shows itself by a bad cell."""
    titles = set(filter(field_for, {issue.value or "" for issue in issues}))
    for line in sorted({issue.line for issue in issues if issue.value in titles}):
        row = int(np.searchsorted(sheet.lines, line))
        if len({field_for(column.strings[column.rows[row]]) for column in sheet.columns.values()} - {None}) > 1:
            raise second_header(sheet.place(row))


def _spellings(name: str) -> list[str]:
    # A number, such as a year, may head a column and also stand in one.
    return [name, name.lower(), name.upper()] if any(map(str.isalpha, name)) else []
