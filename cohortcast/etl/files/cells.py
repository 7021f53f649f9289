"""A table's cells, turned into values. Each distinct text is parsed once."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cohortcast.errors import UserError, some
from cohortcast.etl.files.dates import AmbiguousDateError, SwappedDatesError, parse_dates, require_unswapped
from cohortcast.etl.files.listing import WORKBOOKS, Export
from cohortcast.etl.files.numbers import AmbiguousNumberError, decimal_marks, parse_numbers
from cohortcast.etl.files.sheets import Body, Header, simplify
from cohortcast.etl.files.typed import Variable
from cohortcast.schema.catalogue import DATE_ORDERS, DATE_ORIGINS

_BLANKS = pa.array(" . - -- ? \u2013 \u2014 na n/a n.a. #n/a <na> nan nat null none missing unknown \\n".split(" "))  # noqa: SIM905
_WORD = re.compile(r"[^\W_]+|[<>]=?|[*+\u2264\u2265]|-(?=$|[/)])")


class DateOrderError(UserError):
    """A file's dates could be read two ways; another file of the same export may settle it."""


@cache
def plain(value: object) -> str:
    """A code in the form in which codes are compared: `-4.0` is `-4`, and `AD dem- x` is `ad dem x`.

    Signs stay, since `E4+` is not `E4-`, nor `<24` `>24`.
    """
    text = unicodedata.normalize("NFKC", str(value)).strip().lower()
    if re.fullmatch(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]\d+)?", text):
        return repr(float(text.replace(",", ".")))
    return " ".join(_WORD.findall(re.sub("[\u2013\u2212]", "-", text))).replace(" *", "*").replace("* ", "*")


def lookup(text: str, codes: Collection[str]) -> str | None:
    """The key that a text fits, among `plain` ones: an exact key first, then the first pattern."""
    key = plain(text)
    return key if key in codes else next((k for k in codes if "*" in k and fnmatchcase(key, k)), None)


@dataclass
class Column:
    """A column as its distinct texts, and which of them each row holds."""

    header: str
    texts: pa.Array
    rows: np.ndarray
    # If it has value labels: each text's label, or its code where the text is the label.
    synonyms: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, header: str, cells: pa.Array) -> "Column":
        encoded = cells.dictionary_encode()
        return cls(header, pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy())

    def coded(self, variable: Variable) -> "Column":
        """The column as its codes, even if it was exported as their labels."""
        if not variable.labels:
            return self
        labels = {plain(code): label.strip() for code, label in variable.labels.items()}
        codes = {plain(label): code for code, label in variable.labels.items()}
        texts = self.strings.tolist()
        if variable.is_spelt_out or (variable.is_closed and set(map(plain, texts)) & codes.keys() - labels.keys()):
            texts = [codes.get(plain(text), text) for text in texts]
        return Column(self.header, pa.array(texts, pa.string()), self.rows, [labels.get(plain(t), t) for t in texts])

    @cached_property
    def blank(self) -> np.ndarray:
        return pc.is_in(pc.utf8_lower(self.texts), _BLANKS).to_numpy(zero_copy_only=False)

    def is_in(self, texts: Collection[str]) -> np.ndarray:
        return pc.is_in(self.texts, pa.array(list(texts), pa.string())).to_numpy(zero_copy_only=False)

    @cached_property
    def strings(self) -> np.ndarray:
        return self.texts.to_numpy(zero_copy_only=False)


class Sheet:
    """The columns that were read from one table."""

    def __init__(self, header: Header, body: Body, export: Export) -> None:
        self.header, self.export, self.name = header, export, header.name
        self.lines, self.overlong, self.short = body.lines, body.overlong, body.short
        self.columns = {
            p: Column.of(header.names[p].strip(), cells).coded(header.variable(p)) for p, cells in body.columns.items()
        }
        self._exact = {column.header for p, column in self.columns.items() if header.variable(p).is_number}
        # What its dates have shown, which outweighs whatever other files do.
        self.proven: set[str] = set()

    def has(self, name: str) -> bool:
        return any(p in self.columns for p in self.header.matches(name))

    def column(self, name: str) -> Column:
        first, *others = (self.columns[p] for p in self.header.matches(name) if p in self.columns)
        if any((other.strings[other.rows] != first.strings[first.rows]).any() for other in others):
            headers = [column.header for column in (first, *others)]
            if len(set(map(simplify, headers))) > 1:
                raise UserError(f"In {self.name}, '{name}' fits {len(headers)} columns: {some(headers)}. Name one.")
            raise UserError(
                f"{self.name} has two different columns named '{first.header}'. Remove one, or if "
                f"they are waves, name them as in '{first.header}_1' and '{first.header}_2'."
            )
        return first

    def numbers(self, column: Column) -> np.ndarray:
        """The value of each distinct text."""
        try:
            return parse_numbers(column.texts, lambda: {"."} if column.header in self._exact else self._decimal_marks)
        except AmbiguousNumberError as error:
            raise UserError(
                f"{self.where(column, str(error))} could have a decimal comma or a thousands separator. "
                "Say which mark is the decimal one with --decimal , or --decimal ."
            ) from None

    def dates(self, column: Column, skipped: np.ndarray, *, births: bool) -> pd.Series:
        """The date of each distinct text."""
        habits, texts = self.export.dates, np.where(skipped, "", column.strings).tolist()
        try:
            # In a text file, one date of each spelling can be chance.
            require_unswapped(texts, fewest=1 if self.header.file.suffix in WORKBOOKS else 2)
            dates, proven = parse_dates(texts, given=habits.given, usual=self._usual, births=births)
        except SwappedDatesError as error:
            raise UserError(
                f"{self.where(column, str(error))} and the column's other proper dates all have a day up to 12, and "
                "the dates that are text all have a later one: a spreadsheet has probably swapped day and month. "
                "Export the table again from its origin, or check the dates and write them all alike."
            ) from None
        except AmbiguousDateError as error:
            raise DateOrderError(f"{self.where(column, error.text)} {_doubt(error, habits.given)}") from None
        self.proven |= proven
        habits.proven |= proven
        return pd.Series(np.array(dates, "datetime64[s]"))

    def _usual(self, texts: list[str]) -> set[str]:
        """The conventions that speak for these doubtful dates. They settle the matter only if they agree."""
        habits = self.export.dates
        family = set(DATE_ORIGINS if re.fullmatch(r"-?[\d]+(\.\d+)?", texts[0]) else DATE_ORDERS)
        if self.proven & family or not habits.all_seen:
            return self.proven
        found = habits.proven & family
        if habits.layout and all(re.fullmatch(habits.layout[1], text) for text in texts):
            found.add(habits.layout[0])
        # Wherever dates are written with dots, the day comes first.
        dotted = all(re.match(r"\d+\. ?\d+\.", text) for text in texts)
        return (found or habits.remembered) | ({"dmy"} if dotted else set())

    @cached_property
    def _decimal_marks(self) -> set[str]:
        if self.export.decimal:
            return {self.export.decimal}
        return set().union(*(decimal_marks(c.texts) for c in self.columns.values() if c.header not in self._exact))

    def where(self, column: Column, text: str) -> str:
        return f"{self.place(int(np.argmax(column.strings[column.rows] == text)))}: {column.header} '{text}'"

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"


def _doubt(error: AmbiguousDateError, given: set[str]) -> str:
    if set(error.readings) <= set(DATE_ORIGINS):
        meanings = ", or ".join(f"{day} if counted as {origin} does" for origin, day in error.readings.items())
        return (
            f"is a day number with no known origin: {meanings}. Pass --date-origin excel, sas (also for Stata) or "
            "unix (also for R), or write the dates as 2020-01-31."
        )
    doubt = "could be day-first or month-first, or disagrees with the other dates"
    for order in given & set(DATE_ORDERS):
        doubt = f"does not fit the date order '{order}'"
    return f"{doubt}. Pass --date-order dmy or --date-order mdy, or write the dates as 2020-01-31."
