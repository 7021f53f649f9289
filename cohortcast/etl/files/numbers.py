"""Numbers as people write them: with a decimal comma or point, and with or without grouping."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PLAIN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
# 1.234 and 1,234 are a little over one, or over a thousand.
_TWO_WAYS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_OTHER = {".": ",", ",": "."}


class AmbiguousNumberError(Exception):
    """A number that could be read two ways. The argument is its text."""


def _spelling(mark: str) -> str:
    # One separator throughout, or 3 500,125 would also be three million.
    groups = "|".join(f"(?:[{separator}][0-9]{{3}})+" for separator in f"{_OTHER[mark]} '\u2019\u00a0\u202f")
    grouped = f"[1-9][0-9]{{0,2}}(?:{groups})"
    return rf"[+-]?(?:(?:{grouped}|[0-9]+)(?:[{mark}][0-9]+)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


_SPELLINGS = {mark: re.compile(_spelling(mark)) for mark in _OTHER}


def _read(text: str, mark: str) -> float | None:
    if not _SPELLINGS[mark].fullmatch(text):
        return None
    return float(re.sub(rf"[^0-9eE+\-{mark}]", "", text).replace(mark, "."))


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def decimal_marks(texts: pa.Array) -> set[str]:
    """The decimal marks that these cells prove, by being readable with one and not with the other."""
    point, comma = (matching(texts, f"^{_spelling(mark)}$") for mark in ".,")
    return {mark for mark, only in [(".", point & ~comma), (",", comma & ~point)] if only.any()}


def parse_numbers(texts: pa.Array, file_marks: Callable[[], set[str]]) -> np.ndarray:
    """Each text's value, NaN if it has none. `file_marks` is asked only if the column leaves doubt."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\u2212", "-")
    plain, doubtful = matching(texts, _PLAIN), matching(texts, _TWO_WAYS)
    marks: set[str] = set()
    if doubtful.any():
        marks = file_marks()
        if len(marks) > 1:
            marks = decimal_marks(texts)
    if marks == {","}:
        plain = plain & ~doubtful
    values = np.full(len(texts), np.nan)
    values[plain] = texts.filter(plain).cast(pa.float64()).to_numpy()
    for at, text in zip(np.flatnonzero(~plain), texts.filter(~plain).to_pylist(), strict=True):
        if doubtful[at] and len(marks) != 1:
            raise AmbiguousNumberError(text)
        readings = (_read(text, mark) for mark in (marks if doubtful[at] else _OTHER))
        values[at] = next((value for value in readings if value is not None), np.nan)
    return values
