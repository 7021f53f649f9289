"""Mapping a table that an adapter has gathered from many small files."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from cohortcast.etl.cells import Sheet
from cohortcast.etl.export import Export, File
from cohortcast.etl.mapping import Table
from cohortcast.etl.rows import Rows
from cohortcast.etl.rules import apply_table
from cohortcast.etl.sheets import Body, Header


def apply_gathered(table: Table, cells: list[dict[str, str]], places: list[tuple[str, int]], export: Export) -> Rows:
    """`cells` has each row's texts by column name, and `places` the file and line that it came from."""
    names = list(dict.fromkeys(name for row in cells for name in row))
    header = Header(File(export.path.name, export.path), names, 0)
    positions = {p for name in table.every_column() for p in header.matches(name)}
    columns = {p: pa.array([row.get(names[p], "") for row in cells], pa.string()) for p in positions}
    rows = apply_table(table, Sheet(header, Body(columns, np.arange(len(cells))), export))
    found = [places[at] for at in rows.frame["line"]]
    frame = rows.frame.assign(file=[file for file, _ in found], line=[line for _, line in found])
    issues = [issue._replace(file=places[issue.line][0], line=places[issue.line][1]) for issue in rows.issues]
    return replace(rows, frame=frame, issues=issues)
