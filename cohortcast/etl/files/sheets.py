"""Finding a table's header, and reading chosen columns as text. The parsing itself is the libraries'."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import LAB_FILES, WORKBOOKS, File, foreign_format
from cohortcast.etl.files.quotes import refuse_swallowed_rows
from cohortcast.etl.files.r_data import r_tables
from cohortcast.etl.files.statistical import statistical_table
from cohortcast.etl.files.typed import Typed, Variable, parquet_table
from cohortcast.etl.files.workbooks import as_text, worksheets

HEADER_SEARCH_ROWS = 30
MAX_LINE_BYTES = 4 << 20


@cache
def simplify(header: str) -> str:
    """A header without case or punctuation, so that `DX.bl`, `dx_bl` and ` DX bl ` are one name."""
    return re.sub(r"(?:[^\w*]|_)+", "_", header.lower()).strip("_")


@dataclass
class Header:
    """A row that may be a table's header."""

    file: File
    names: list[str]
    line: int
    delimiter: str = ","
    # The rows below it: a sample of a text file's lines, or the whole of a worksheet.
    below: list = field(default_factory=list)
    # Its sheet, if the workbook has several.
    worksheet: str = ""
    hidden: bool = False
    typed: Typed | None = None
    # What the file or its dictionary says of each column, and other names that a column answers to.
    variables: dict[int, Variable] = field(default_factory=dict)
    aliases: dict[str, list[int]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What its rows are known by: the file, or as in `clinic.xlsx[2021]` the file and the sheet."""
        return f"{self.file.name}[{self.worksheet}]" if self.worksheet else self.file.name

    def sample(self, position: int) -> list[str]:
        """The first cells of a column."""
        if self.typed:
            return self.typed.sample[position]
        rows = (_split(row, self.delimiter) if isinstance(row, str) else row for row in self.below[:HEADER_SEARCH_ROWS])
        return [as_text(row[position]).strip() for row in rows if position < len(row)]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(simplify(name), []).append(position)
        return positions

    def matches(self, wanted: str) -> list[int]:
        """Where a column is. `A|B` takes the first name that is present, and `*` stands for any text."""
        for name in map(simplify, wanted.split("|")):
            if "*" not in name and name in self._positions:
                return self._positions[name]
            if "*" in name:
                start = name.partition("*")[0]
                fitting = (key for key in self._positions if key.startswith(start) and fnmatchcase(key, name))
                if positions := [position for key in fitting for position in self._positions[key]]:
                    return positions
        return next((self.aliases[name] for name in map(simplify, wanted.split("|")) if name in self.aliases), [])

    def variable(self, position: int) -> Variable:
        return self.variables.get(position) or Variable()


@dataclass
class Body:
    """The chosen columns below a header, by position, and the line that each row is on."""

    columns: dict[int, pa.Array]
    lines: np.ndarray
    # The lines with more cells than the header, whose cells cannot be placed.
    overlong: list[int] = field(default_factory=list)
    # Those with fewer, whose cells may stand under the wrong headers.
    short: set[int] = field(default_factory=set)


def candidate_headers(file: File, encoding: str) -> Iterator[Header]:
    """The first rows of a file, or of each worksheet, any of which may be the header."""
    if kind := foreign_format(file.name):
        raise UserError(f"{file.name} is {kind}, which cohortcast cannot open. Save its table as CSV, and give that.")
    if file.tables is None and file.suffix in (".parquet", *LAB_FILES):
        file.tables = _typed_tables(file, encoding)
    if file.tables is not None:
        for name, table in file.tables.items():
            title, variables = name if len(file.tables) > 1 else "", dict(enumerate(table.variables))
            yield Header(file, table.names, 0, worksheet=title, typed=table, variables=variables)
    elif file.suffix in WORKBOOKS:
        sheets = worksheets(file)
        for name, rows, hidden in sheets:
            for at, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
                title = name if len(sheets) > 1 else ""
                yield Header(file, list(map(as_text, row)), at + 1, "", rows[at + 1 :], title, hidden)
    else:
        with file.open() as stream, io.TextIOWrapper(stream, encoding, "replace", newline="") as text:
            lines = list(islice(iter(lambda: text.readline(MAX_LINE_BYTES), ""), 2 * HEADER_SEARCH_ROWS))
        for at, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
            delimiter = _delimiter(line)
            yield Header(file, _split(line.lstrip("\ufeff"), delimiter), at + 1, delimiter, lines[at + 1 :])


def _typed_tables(file: File, encoding: str) -> dict[str, Typed]:
    if file.suffix == ".parquet":
        return {"": parquet_table(file)}
    if LAB_FILES[file.suffix] == "R":
        return r_tables(file, encoding)
    return {} if file.suffix == ".sas7bcat" else {"": statistical_table(file, encoding)}


def read_body(header: Header, positions: list[int], encoding: str, *, keep_overlong: bool = False) -> Body:
    if header.typed:
        cells = header.typed.read(positions, 0) if positions else []
        return Body(dict(zip(positions, cells, strict=True)), np.arange(max(map(len, cells), default=0)) + 1)
    if header.file.suffix in WORKBOOKS:
        columns = {p: pa.array([as_text(row[p]) for row in header.below], pa.string()) for p in positions}
        return Body(columns, np.arange(len(header.below)) + header.line + 1)
    return _read_text(header, positions, encoding, keep_overlong)


def second_header(place: str) -> UserError:
    return UserError(
        f"{place} is a second header, with other columns or another order. "
        "Save each table as a file or sheet of its own."
    )


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line[:100]]


def _delimiter(line: str) -> str:
    commonest = max(",\t;|", key=line.count)
    return " " if commonest not in line and " " in line.strip() else commonest


def _width(header: Header) -> int:
    """The cells per row: the header's, unless every row ends in extra separators."""
    width = len(header.names)
    sample = [_split(line, header.delimiter) for line in header.below[:20] if line.strip()]
    widths = {len(row) for row in sample}
    if len(sample) > 1 and len(widths) == 1 and not any("".join(row[width:]).strip() for row in sample):
        return max(width, *widths)
    return width


def _read_text(header: Header, positions: list[int], encoding: str, keep_overlong: bool) -> Body:
    name, ragged = header.file.name, []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    if not header.below:
        return Body({p: pa.array([], pa.string()) for p in positions}, np.arange(0))
    wanted = [str(p) for p in positions]
    with header.file.open() as stream:
        try:
            table = pyarrow.csv.read_csv(
                stream if header.file.member else header.file.path,
                # Only the serial reader numbers the rows that it sets aside.
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=MAX_LINE_BYTES,
                    skip_rows=header.line,
                    column_names=[str(p) for p in range(_width(header))],
                    encoding=encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=header.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            )
        except (pa.ArrowException, UnicodeError) as error:
            raise UserError(
                f"Cannot read {name} as {encoding} text ({error}). "
                "Save it as CSV UTF-8, or name its encoding with --encoding, such as cp1252."
            ) from None
    lines = np.arange(len(table) + len(ragged)) + header.line + 1
    width = len(header.names)
    refuse_swallowed_rows(header.file, encoding, header.delimiter, skipped=header.line, rows=len(lines), width=width)
    columns = {p: table[str(p)].combine_chunks() for p in positions}
    body = Body(columns, np.setdiff1d(lines, [row.number for row in ragged], assume_unique=True))
    if not keep_overlong:
        long = [row for row in ragged if row.actual_columns > row.expected_columns]
        for row in long:
            if (
                sum(bool(header.matches(cell)) for cell in _split(row.text, header.delimiter) if cell.isidentifier())
                > 1
            ):
                raise second_header(f"{name}, line {row.number}")
        body.overlong = [row.number for row in long if row.text.strip(header.delimiter + " ")]
        ragged = [row for row in ragged if row.actual_columns < row.expected_columns]
    if ragged:
        _add_ragged(body, header, ragged, last_line=lines[-1])
    return body


def _add_ragged(body: Body, header: Header, ragged: list[pyarrow.csv.InvalidRow], last_line: int) -> None:
    """Put rows back, reading their cells from the left: some programs leave out the empty ones at the end."""
    short = {row.number: row.text for row in ragged}
    for line, text in short.items():
        if text.count('"') % 2 and "\n" in text:
            raise UserError(f"{header.file.name}, line {line}: a quotation mark is never closed. Mend that line.")
    cells = {line: _split(text, header.delimiter) for line, text in short.items()}
    unfinished = [line for line, row in cells.items() if 1 < len(row) < len(header.names)]
    if unfinished == [last_line] and header.file.open_line:
        raise UserError(
            f"{header.file.name} stops in the middle of line {last_line}. If it is still being copied, wait; "
            "if that line is complete, end it with a line break."
        )
    body.short = set(unfinished)
    lines = np.concatenate([body.lines, np.array(list(cells), int)])
    order = np.argsort(lines)
    body.lines = lines[order]
    for p, column in body.columns.items():
        extra = pa.array([row[p] if p < len(row) else "" for row in cells.values()], pa.string())
        body.columns[p] = pa.concat_arrays([column, extra]).take(order)
