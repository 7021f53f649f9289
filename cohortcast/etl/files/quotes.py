"""Noticing that a stray quotation mark has made one cell of the rows below it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import File


def refuse_swallowed_rows(file: File, encoding: str, delimiter: str, *, skipped: int, rows: int, width: int) -> None:
    """A cell may span lines, but not lines that look like the table's rows. `skipped` lines lie above the `rows`."""
    if _count_lines(file) <= skipped + rows:
        return
    # The lines of the row that is being parsed.
    pending: list[str] = []

    def watched(text: io.TextIOWrapper) -> Iterator[str]:
        for number, line in enumerate(text, 1):
            if (
                pending
                and line.count(delimiter) >= width - 1
                and len({_form(t, delimiter) for t in (line, pending[0])}) == 1
            ):
                raise UserError(
                    f"{file.name}, line {number - len(pending)}: a quotation mark is not closed on that line, and "
                    "would make one cell of the rows below it. Mend that line."
                )
            if number > skipped:
                pending.append(line)
                yield line

    with file.open() as stream, io.TextIOWrapper(stream, encoding, "replace", newline="") as text, suppress(csv.Error):
        for _ in csv.reader(watched(text), delimiter=delimiter):
            pending.clear()


def _count_lines(file: File) -> int:
    count, last = 0, b"\n"
    with file.open() as stream:
        while block := stream.read(1 << 20):
            count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(b"\r")
            last = block[-1:]
    return count + (last not in b"\r\n")


def _form(line: str, delimiter: str) -> tuple[bool, bool]:
    """Whether a line's first cell has digits, and whether it has several words."""
    first = line.partition(delimiter)[0].strip()
    return bool(re.search(r"\d", first)), " " in first
