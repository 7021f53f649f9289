"""Mapping a table that an adapter has gathered from many small files."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cohortcast.etl.adapter import used_columns
from cohortcast.etl.families import spelt_out
from cohortcast.etl.files.cells import Sheet
from cohortcast.etl.files.listing import Export, File
from cohortcast.etl.files.sheets import Body, Header, simplify
from cohortcast.etl.mapping import Table
from cohortcast.etl.rows import Rows
from cohortcast.etl.rules import apply_table


class _Gathered(Sheet):
    places: list[tuple[str, int]]

    def place(self, row: int) -> str:
        return "{}, line {}".format(*self.places[row])


def apply_gathered(
    name: str, table: Table, cells: list[dict[str, str]], places: list[tuple[str, int]], export: Export
) -> tuple[Rows, Table]:
    """The rows, and the table with its families spelt out.

    `cells` has each row's texts by simplified column name, and `places` the file and line that it came from.
    """
    texts = {title: [row.get(title, "") for row in cells] for title in sorted(set().union(*cells))}
    # The files may come from different versions, so each row chooses among a column's names on its own.
    for wanted in dict.fromkeys(table.every_column()):
        if len(titles := [title for title in map(simplify, wanted.split("|")) if title in texts]) > 1:
            # stats2table writes 0 under the name that a scan's version does not use.
            texts[titles[0]] = [max(row, key=_informative) for row in zip(*(texts[t] for t in titles), strict=True)]
    header = Header(File(export.path.name, export.path), list(texts), 0)
    table = spelt_out(table, header, export)
    columns = {p: pa.array(texts[header.names[p]], pa.string()) for p in used_columns(table, header, export)}
    sheet = _Gathered(header, Body(columns, np.arange(len(cells))), export)
    sheet.places = places
    rows = apply_table(name, table, sheet)
    found = [places[at] for at in rows.frame["line"]]
    frame = rows.frame.assign(file=[file for file, _ in found], line=[line for _, line in found])
    issues = [issue._replace(file=places[issue.line][0], line=places[issue.line][1]) for issue in rows.issues]
    unread = [part._replace(file=places[part.line or 0][0], line=places[part.line or 0][1]) for part in rows.unread]
    return replace(rows, frame=frame, issues=issues, unread=unread), table


def _informative(text: str) -> tuple[bool, bool]:
    return bool(text.strip(" 0.")), bool(text.strip())
