"""Tables as text, CSV or JSON, in which users' text stays text."""

from __future__ import annotations

import csv
import json
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from cohortcast.console.files import atomic_write
from cohortcast.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

SIMULATED = "SIMULATED data, not a result on any real cohort"
Rows = Iterable[Sequence[object]]
_NUMBER = re.compile(r"[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An atomic write of a file that the user named."""
    try:
        with atomic_write(path) as draft:
            if path.exists():
                if not path.is_file() or not os.access(path, os.W_OK):
                    raise UserError(f"Cannot write {path}: it is read-only, or no ordinary file. Give another name.")
                # A file that was kept private stays so.
                draft.touch(0o600)
                shutil.copymode(path, draft)
            yield draft
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Mend that, or write elsewhere.") from None


def printable(text: str) -> str:
    """Text with the control characters that a terminal would obey written out, line breaks aside."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def as_text(columns: Sequence[str], rows: Rows) -> str:
    def show(value: object) -> str:
        if isinstance(value, float):
            return "NULL" if math.isnan(value) else f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        return "NULL" if value is None else printable(str(value)).replace("\n", "\\n")

    cells = [[*map(show, row)] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def frame_as_text(frame: pd.DataFrame) -> str:
    return as_text(list(frame.columns), frame.itertuples(index=False))


def write_csv(stream: TextIO, columns: Sequence[str], rows: Rows) -> int:
    """CSV in which a spreadsheet finds no formula: such text gets a leading apostrophe. Returns how many rows."""

    def inert(value: object) -> object:
        if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") and not _NUMBER.fullmatch(value):
            return "'" + value
        return _finite(value)

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, columns))
    count = 0
    for row in rows:
        writer.writerow(map(inert, row))
        count += 1
    # A closed pipe must show now, where it is handled, and not as the interpreter exits.
    stream.flush()
    return count


def write_json(stream: TextIO, columns: Sequence[str], rows: Rows) -> None:
    """A list of objects. A repeated column name gets a number, so that no value is lost."""
    keys = [f"{name}_{n}" if (n := columns[:at].count(name)) else name for at, name in enumerate(columns)]
    stream.write("[")
    for at, row in enumerate(rows):
        record = {
            key: str(v) if isinstance(v, float) and math.isinf(v) else _finite(v)
            for key, v in zip(keys, row, strict=True)
        }
        text = json.dumps(record, default=lambda value: float(value) if isinstance(value, Decimal) else str(value))
        stream.write((",\n" if at else "") + text)
    stream.write("]\n")
    stream.flush()


def _finite(value: object) -> object:
    return None if isinstance(value, float) and math.isnan(value) else value
