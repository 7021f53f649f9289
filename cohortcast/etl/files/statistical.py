"""SPSS, Stata and SAS files. The parsing is ReadStat's, which blanks user-defined and extended missing codes."""

import faulthandler
import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import LAB_FILES, File, unreadable
from cohortcast.etl.files.typed import SECONDS_PER_DAY, Typed, Variable, as_cells, as_dates
from cohortcast.etl.files.workbooks import as_text

MAX_CELLS = 1_000_000_000
_READERS = {".zsav": "sav", ".xpt": "xport"}
# Each program's formats for dates, with day 0 and the units in a day. pyreadstat's own lists lack many in daily use.
_DATE_FORMATS = {
    "SPSS": [(r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR)[\d.]*", "1582-10-14", SECONDS_PER_DAY)],
    "Stata": [(r"%-?t?d.*", "1960-01-01", 1), (r"%-?t[cC].*", "1960-01-01", 1000 * SECONDS_PER_DAY)],
    "SAS": [
        (r"(DATETIME|(DATE|MDY)AMPM|DTDATE|([BE]|IS)8601D[NTXZ]|NLDATM)[\d.]*", "1960-01-01", SECONDS_PER_DAY),
        (r"((NL)?DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(WEEK|WORD)DAT[EX]|([BE]|IS)8601DA)[\d.]*", "1960-01-01", 1),
        (r"(MONYY|YYMON|JULIAN|EURDFD[DE])[\d.]*", "1960-01-01", 1),
    ],
}
_MONTH_FORMATS = "MOYR|MONYY|YYMON"


def statistical_table(file: File, encoding: str) -> Typed:
    def read(positions: list[int], rows: int) -> list[pa.Array]:
        wanted = [names[p] for p in positions]
        # A file need not say how many rows it has.
        frame, _ = _parse(file, encoding, usecols=wanted, row_limit=rows or most + 1, disable_datetime_conversion=True)
        _require_size(file, len(frame), most)
        return [_cells(frame[name], about, LAB_FILES[file.suffix]) for name in wanted]

    # Stata's value labels come last, and ReadStat does not miss them.
    if file.start.startswith(b"<stata_dta>") and b"</stata_dta>" not in file.open_line:
        raise unreadable(file, "its end is missing")
    _, about = _parse(file, encoding, metadataonly=True)
    if file.suffix == ".xpt":
        _require_one_whole_table(file, sum(about.variable_storage_width.values()))
    names, most = about.column_names, MAX_CELLS // max(1, len(about.column_names))
    _require_size(file, about.number_rows or 0, most)
    sets = about.value_labels | (_catalogued(file.catalogue) if file.catalogue else {})
    return Typed(names, [_variable(name, about, sets) for name in names], read)


def _variable(name: str, about: Any, sets: dict[str, dict]) -> Variable:
    is_number = about.readstat_variable_types[name] != "string"
    # A number's code that is a letter is an extended missing code.
    labels = sets.get(about.variable_to_label.get(name), {})
    labels = {as_text(code): label for code, label in labels.items() if is_number != isinstance(code, str)}
    return Variable(about.column_names_to_labels[name] or "", labels, is_number=is_number)


def _catalogued(catalogue: File) -> dict[str, dict]:
    """SAS keeps value labels in a file of their own."""
    return _parse(catalogue, "")[1].value_labels


def _parse(file: File, encoding: str, **options: Any) -> tuple[pd.DataFrame, Any]:
    import pyreadstat

    # Of these formats, only SAS's transport files do not say their encoding.
    if file.suffix == ".xpt" and encoding != "utf-8":
        options["encoding"] = encoding
    reader = getattr(pyreadstat, "read_" + _READERS.get(file.suffix, file.suffix[1:]))
    with file.open() as stream:
        try:
            # Each step back in a zip's member would unpack it again.
            given = io.BytesIO(stream.read()) if file.member else file.path
            if reader is pyreadstat.read_sav and options.get("metadataonly") and _crashes(reader, given):
                raise unreadable(file, "its header is broken")
            return reader(given, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
            raise unreadable(file, error) from None


def _crashes(reader: Callable[..., object], given: object) -> bool:
    """Some damage to an SPSS header crashes ReadStat, so where a fork is safe a child process reads it first."""
    if sys.platform != "linux":
        return False
    with warnings.catch_warnings(action="ignore"):
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                reader(given, metadataonly=True, output_format="dict")
            finally:
                os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def _cells(values: pd.Series, about: Any, program: str) -> pa.Array:
    kind, shown = about.readstat_variable_types[values.name], about.original_variable_types[values.name] or ""
    if kind == "string":
        return as_cells(values)
    # Stata's usual 4-byte 0.1 is 0.10000000149 in 8 bytes.
    numbers = values.to_numpy(np.float32 if kind == "float" else float)
    # Stata's monthly date counts months from January 1960.
    if re.match("%-?tm", shown):
        months = np.datetime64("1960-01") + np.floor(np.clip(numbers, -1e4, 1e4)).astype("timedelta64[M]")
        return as_cells(pd.Series(months.astype(str)).mask(np.isnan(numbers)))
    for pattern, origin, per_day in _DATE_FORMATS[program]:
        if re.fullmatch(pattern, shown, re.IGNORECASE):
            dates = as_dates(numbers / per_day, origin)
            return _as_months(dates) if re.match(_MONTH_FORMATS, shown, re.IGNORECASE) else dates
    return as_cells(numbers)


def _as_months(dates: pa.Array) -> pa.Array:
    """A month is stored as its first day. A column with other days has whole dates, and only shows less."""
    months = pc.replace_substring_regex(dates, r"-01$", "")
    return dates if pc.any(pc.match_substring_regex(months, r"-\d\d-\d\d$")).as_py() else months


def _require_size(file: File, rows: int, most: int) -> None:
    if rows > most:
        raise UserError(f"{file.name} is past the limit of {MAX_CELLS:,} cells. Export fewer columns, or split it.")


def _require_one_whole_table(file: File, row_bytes: int) -> None:
    """A transport file is a run of 80-byte records with no count, so ReadStat takes whatever follows for rows."""
    tables, first_row, end = 0, 0, b""
    with file.open() as stream:
        while block := stream.read(80 << 14):
            tables += block.count(b"HEADER RECORD*******MEMB")
            if not first_row and (found := block.find(b"HEADER RECORD*******OBS")) >= 0:
                first_row = stream.tell() - len(block) + found + 80
            end = block[-80:]
    if tables > 1:
        raise UserError(f"{file.name} holds several tables. Save each as a file of its own.")
    # Only blanks fill up the last record.
    spare = (file.size - first_row) % max(row_bytes, 1)
    if file.size % 80 or spare > len(end) - len(end.rstrip(b" ")):
        raise unreadable(file, "it stops in the middle of a row")
