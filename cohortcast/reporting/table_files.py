"""A query's result as a file for another program: Parquet, XLSX, Stata or SPSS."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cohortcast.console.progress import counted
from cohortcast.schema.labels import Label

Labels = Sequence[Label]
_SHEET_ROWS, _SHEET_COLUMNS, _STATA_COLUMNS = 1_048_575, 16_384, 32_767
_LONGEST_TEXT = 32_767
# All three programs keep numbers as doubles, and a spreadsheet shows 15 digits.
_LARGEST_WHOLE = 10**15 - 1
# Excel counts days from 1900, and takes that for a leap year.
_FIRST_SHEET_DAY = date(1900, 3, 1)
_SPSS_WORDS = ("all", "and", "by", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "to", "with")


class DoesNotFitError(Exception):
    """The result is past a limit of the format."""


def write_parquet(path: Path, result: pa.RecordBatchReader, labels: Labels) -> int:
    fields = zip(result.schema, _distinct(result.schema.names), labels, strict=True)
    schema = pa.schema(
        field.with_name(name).with_metadata({"label": label.text} if label.text else {})
        for field, name, label in fields
    )
    count = 0
    with pq.ParquetWriter(path, schema) as writer:
        for batch in result:
            writer.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
            count += len(batch)
    return count


def write_xlsx(path: Path, result: pa.RecordBatchReader, labels: Labels) -> int:
    """The labels are on a second sheet."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    table = _plain_table(result, _SHEET_COLUMNS, _SHEET_ROWS)
    _require_short_text(table, pc.utf8_length, "characters")
    dictionary = pa.table({"column": table.column_names, "label": [label.text for label in labels]})
    # The rows wait in files, which must be as private as the result and go with it.
    with TemporaryDirectory(prefix=".cohortcast-", dir=path.parent) as folder:
        book = Workbook(path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        _add_sheet(book, "data", table)
        _add_sheet(book, "dictionary", dictionary)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
    return len(table)


def write_stata(path: Path, result: pa.RecordBatchReader, labels: Labels) -> int:
    from pandas.io.stata import StataParser

    table = _plain_table(result, _STATA_COLUMNS)
    frame, texts, codes = _variables(table, labels, 32, StataParser().RESERVED_WORDS)
    frame.to_stata(
        path,
        version=118,
        write_index=False,
        convert_dates=_time_formats(frame, table, "td", "tc"),
        variable_labels={name: text[:80] for name, text in texts.items()},
        value_labels=codes,
    )
    return len(table)


def write_spss(path: Path, result: pa.RecordBatchReader, labels: Labels) -> int:
    import pyreadstat

    table = _plain_table(result)
    _require_short_text(table, pc.binary_length, "bytes")
    frame, texts, codes = _variables(table, labels, 64, _SPSS_WORDS)
    try:
        pyreadstat.write_sav(
            frame,
            path,
            column_labels={name: _cut(text, 255) for name, text in texts.items()},
            variable_value_labels={
                name: {code: _cut(level, 120) for code, level in own.items()} for name, own in codes.items()
            },
            variable_format=_time_formats(frame, table, "SDATE10", "DATETIME20"),
            row_compress=True,
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise OSError(str(error)) from None
    return len(table)


WRITERS = {".parquet": write_parquet, ".xlsx": write_xlsx, ".dta": write_stata, ".sav": write_spss}


def _plain_table(result: pa.RecordBatchReader, most_columns: float = math.inf, most_rows: float = math.inf) -> pa.Table:
    """The whole result, with only numbers, truth values, dates, times and text in it."""
    if len(result.schema) > most_columns:
        raise DoesNotFitError(f"it has more than {most_columns:,} columns")
    batches, count = [], 0
    for batch in result:
        if (count := count + len(batch)) > most_rows:
            raise DoesNotFitError(f"it has more than {most_rows:,} rows")
        batches.append(batch)
    table = pa.Table.from_batches(batches, result.schema)
    return pa.table([_plain(column) for column in table.columns], names=table.column_names)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale):
        # A long id must keep every digit.
        if (pc.max(pc.abs(column.cast("double", safe=False))).as_py() or 0) <= _LARGEST_WHOLE:
            return column.cast("int64")
    elif pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast("double")
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        column = column if pa.types.is_date(kind) else column.cast("timestamp[ms]", safe=False)
        # This overflows on a date outside the years 1 to 9999, such as 'infinity'.
        pc.min_max(column).as_py()
        return column
    elif pa.types.is_boolean(kind) or pa.types.is_string(kind):
        return column
    elif pa.types.is_interval(kind):
        raise DoesNotFitError("an interval must be cast to a number or a text")
    return pa.chunked_array([[None if value is None else str(value) for value in column.to_pylist()]], "string")


def _require_short_text(table: pa.Table, length: Callable, unit: str) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_string(column.type) and (pc.max(length(column)).as_py() or 0) > _LONGEST_TEXT:
            raise DoesNotFitError(f"'{name}' has a text of more than {_LONGEST_TEXT:,} {unit}")


def _add_sheet(book: Any, name: str, table: pa.Table) -> None:
    sheet = book.add_worksheet(name)
    sheet.freeze_panes(1, 0)
    # A date that does not fit its column is shown as ####.
    sheet.set_column(0, table.num_columns - 1, 19)
    days, times = (book.add_format({"num_format": shape}) for shape in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"))

    def put(row: int, column: int, value: object) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, int | float) and math.isfinite(value):
            sheet.write_number(row, column, value)
        elif isinstance(value, date) and value.toordinal() >= _FIRST_SHEET_DAY.toordinal():
            sheet.write_datetime(row, column, value, days if type(value) is date else times)
        elif not pd.isna(value):
            sheet.write_string(row, column, str(value))

    for column, heading in enumerate(table.column_names):
        put(0, column, heading)
    rows = (row for batch in table.to_batches(10_000) for row in zip(*(c.to_pylist() for c in batch), strict=True))
    for at, row in enumerate(counted(rows, "Writing", len(table)), 1):
        for column, value in enumerate(row):
            put(at, column, value)


def _variables(
    table: pa.Table, labels: Labels, longest_name: int, reserved: Collection[str]
) -> tuple[pd.DataFrame, dict[str, str], dict[str, dict[float, str]]]:
    """The columns as a statistics package keeps them, their labels, and the labels of each category's codes."""
    names = _distinct([_legal(name, reserved) for name in table.column_names], longest_name)
    columns, texts, codes = {}, {}, dict[str, dict[float, str]]()
    for name, given, column, label in zip(names, table.column_names, table.columns, labels, strict=True):
        if pa.types.is_boolean(column.type):
            column, codes[name] = column.cast("int8"), {0: "false", 1: "true"}
        elif pa.types.is_string(column.type):
            places = pc.index_in(column, pa.array(label.levels, "string"))
            if label.levels and places.null_count == column.null_count:
                column, codes[name] = places, dict(enumerate(label.levels))
            else:
                column = column.fill_null("")
        elif pa.types.is_floating(column.type) and pc.any(pc.is_inf(column)).as_py():
            raise DoesNotFitError(f"'{given}' has an infinite value")
        columns[name] = column.to_pandas(date_as_object=False)
        texts[name] = label.text or (given if given != name else "")
    return pd.DataFrame(columns), texts, codes


def _time_formats(frame: pd.DataFrame, table: pa.Table, day: str, moment: str) -> dict[str, str]:
    kinds = zip(frame, table.schema.types, strict=True)
    return {name: day if pa.types.is_date(kind) else moment for name, kind in kinds if pa.types.is_temporal(kind)}


def _legal(name: str, reserved: Collection[str]) -> str:
    """Letters, digits and _, starting with a letter."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    name = name if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) else re.sub(r"\W+", "_", plain).strip("_")
    is_free = name[:1].isalpha() and {name, name.lower()}.isdisjoint(reserved) and not re.fullmatch(r"str(\d+|L)", name)
    return name if is_free else f"v_{name}"


def _distinct(names: Sequence[str], longest: int = 1000) -> list[str]:
    """The names cut to length, with a number after each that repeats another in any letter case."""
    wanted, taken, found = {name[:longest].lower() for name in names}, set(), []
    for name in names:
        free, number = name[:longest], 1
        while free.lower() in taken or (number > 1 and free.lower() in wanted):
            number += 1
            free = f"{name[: longest - len(str(number)) - 1]}_{number}"
        taken.add(free.lower())
        found.append(free)
    return found


def _cut(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")
