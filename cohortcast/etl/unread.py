"""The parts of a source that were left out, and telling the user about them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cohortcast.errors import some

NO_RULE = "the adapter has no rule for it"


class Unread(NamedTuple):
    """A row of `unread`: a whole file or sheet, or with `line` or `column_name` a row, column or cell of it."""

    file: str
    reason: str
    line: int | None = None
    column_name: str | None = None


def describe(unread: Iterable[Unread]) -> Iterator[str]:
    """A sentence for each kind of thing that was left out. Files with the same columns share one."""
    files: dict[str, list[str]] = {}
    columns: dict[tuple[str, str], list[str]] = {}
    rows: dict[tuple[str, str | None], dict[str, list[int]]] = {}
    for file, reason, line, column in unread:
        if line is not None:
            rows.setdefault((reason, column), {}).setdefault(file, []).append(line)
        elif column is not None:
            columns.setdefault((file, reason), []).append(column)
        else:
            files.setdefault(reason, []).append(file)
    alike: dict[tuple[str, ...], list[str]] = {}
    for (file, _), names in columns.items():
        alike.setdefault(tuple(names), []).append(file)
    for reason, names in files.items():
        yield f"Not read, as {reason}: {some(names, 20)}."
    for headers, names in alike.items():
        yield f"{some(names, 3)}: columns not read: {some(headers, 12)}."
    for (reason, column), places in rows.items():
        what = f"value(s) of {column}" if column else "row(s)"
        where = some((f"{file}, line {some(lines, 3)}" for file, lines in places.items()), 2)
        yield f"Left out {sum(map(len, places.values())):,} {what}, as {reason} ({where})."
