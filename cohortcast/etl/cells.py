"""A table's cells, turned into values. Each distinct text is parsed once."""

import re
import unicodedata
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortcast.errors import UserError
from cohortcast.etl.dates import AmbiguousDateError, parse_dates
from cohortcast.etl.export import Export
from cohortcast.etl.numbers import AmbiguousNumberError, decimal_marks, parse_numbers
from cohortcast.etl.sheets import Body, Header

_BLANKS = pa.array(" . - -- ? \u2013 \u2014 na n/a n.a. #n/a <na> nan nat null none missing unknown \\n".split(" "))  # noqa: SIM905


class DateOrderError(UserError):
    """A file's dates could be read two ways; another file of the same export may settle it."""


@cache
def plain(value: object) -> str:
    """A code in the form in which codes are compared: `-4.0` is `-4`, and `AD dem- x` is `ad dem x`."""
    text = unicodedata.normalize("NFKC", str(value)).strip().lower()
    if re.fullmatch(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]\d+)?", text):
        return repr(float(text.replace(",", ".")))
    return " ".join(re.findall(r"[^\W_]+|\*", text.replace("*", "\0*\0"))).replace(" *", "*").replace("* ", "*")


def lookup(text: str, codes: dict[str, object]) -> tuple[bool, object]:
    """Find a text among codes whose keys are `plain`: an exact key first, then the first pattern."""
    key = plain(text)
    if key in codes:
        return True, codes[key]
    return next(((True, v) for k, v in codes.items() if "*" in k and fnmatchcase(key, k)), (False, None))


@dataclass
class Column:
    """A column as its distinct texts, and which of them each row holds."""

    header: str
    texts: pa.Array
    rows: np.ndarray

    @classmethod
    def of(cls, header: str, cells: pa.Array) -> "Column":
        encoded = cells.dictionary_encode()
        return cls(header, pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy())

    @cached_property
    def blank(self) -> np.ndarray:
        return pc.is_in(pc.utf8_lower(self.texts), _BLANKS).to_numpy(zero_copy_only=False)

    @cached_property
    def strings(self) -> np.ndarray:
        return self.texts.to_numpy(zero_copy_only=False)


class Sheet:
    """The columns that were read from one table."""

    def __init__(self, header: Header, body: Body, export: Export) -> None:
        self.header, self.export, self.name = header, export, header.file.name
        self.lines, self.overlong = body.lines, body.overlong
        self.columns = {p: Column.of(header.names[p].strip(), cells) for p, cells in body.columns.items()}

    def has(self, name: str) -> bool:
        return bool(self.header.matches(name))

    def column(self, name: str) -> Column:
        first, *others = (self.columns[p] for p in self.header.matches(name))
        if any((other.strings[other.rows] != first.strings[first.rows]).any() for other in others):
            raise UserError(f"{self.name} has two different columns named '{first.header}'. Remove one.")
        return first

    def numbers(self, column: Column) -> np.ndarray:
        """The value of each distinct text."""
        try:
            return parse_numbers(column.texts, lambda: self._decimal_marks)
        except AmbiguousNumberError as error:
            raise UserError(
                f"{self._where(column, str(error))} could have a decimal comma or a thousands separator. "
                "Say which mark is the decimal one with --decimal , or --decimal ."
            ) from None

    def dates(self, column: Column, skipped: np.ndarray, *, births: bool) -> pd.Series:
        """The date of each distinct text. The order that they prove is remembered for the cohort."""
        export = self.export
        texts = np.where(skipped, "", column.strings).tolist()
        try:
            dates, order = parse_dates(texts, given=export.date_order, usual=export.usual_date_order, births=births)
        except AmbiguousDateError as error:
            doubt = "could be day-first or month-first, or disagrees with the other dates"
            if export.date_order:
                doubt = f"does not fit the date order '{export.date_order}'"
            raise DateOrderError(
                f"{self._where(column, str(error))} {doubt}. "
                "Pass --date-order dmy or --date-order mdy, or write the dates as 2020-01-31."
            ) from None
        export.usual_date_order = order or export.usual_date_order
        return pd.Series(np.array(dates, "datetime64[s]"))

    @cached_property
    def _decimal_marks(self) -> set[str]:
        if self.export.decimal:
            return {self.export.decimal}
        return set().union(*(decimal_marks(column.texts) for column in self.columns.values()))

    def _where(self, column: Column, text: str) -> str:
        line = self.lines[np.argmax(column.strings[column.rows] == text)]
        return f"{self.name}, line {line}: {column.header} '{text}'"
