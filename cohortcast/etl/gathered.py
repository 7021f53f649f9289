"""Mapping a table that an adapter has gathered from many small files."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cohortcast.etl.files.cells import Sheet
from cohortcast.etl.files.listing import Export, File
from cohortcast.etl.files.sheets import Body, Header, simplify
from cohortcast.etl.mapping import Mapping
from cohortcast.etl.rows import Rows
from cohortcast.etl.rules import apply_table


class _Gathered(Sheet):
    places: list[tuple[str, int]]

    def place(self, row: int) -> str:
        return "{}, line {}".format(*self.places[row])


def apply_gathered(
    mapping: Mapping, name: str, cells: list[dict[str, str]], places: list[tuple[str, int]], export: Export
) -> Rows:
    """`cells` has each row's texts by simplified column name, and `places` the file and line that it came from."""
    # The files may come from different versions, so each row chooses among a column's names on its own.
    table, texts = mapping.tables[name], {}
    for wanted in dict.fromkeys(table.every_column()):
        names = [name for name in map(simplify, wanted.split("|")) if any(name in row for row in cells)]
        if names:
            # stats2table writes 0 under the name that a scan's version does not use.
            texts[names[0]] = [max((row.get(name, "") for name in names), key=_informative) for row in cells]
    header = Header(File(export.path.name, export.path), list(texts), 0)
    columns = {position: pa.array(column, pa.string()) for position, column in enumerate(texts.values())}
    sheet = _Gathered(header, Body(columns, np.arange(len(cells))), export)
    sheet.places = places
    rows = apply_table(name, table, sheet)
    found = [places[at] for at in rows.frame["line"]]
    frame = rows.frame.assign(file=[file for file, _ in found], line=[line for _, line in found])
    issues = [issue._replace(file=places[issue.line][0], line=places[issue.line][1]) for issue in rows.issues]
    return replace(rows, frame=frame, issues=issues)


def _informative(text: str) -> tuple[bool, bool]:
    return bool(text.strip(" 0.")), bool(text.strip())
