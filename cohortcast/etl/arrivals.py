"""Which of a source's files is the later: the one that arrived later, else as a number or date in their names says."""

import re
from datetime import date
from functools import cache
from typing import NamedTuple

from cohortcast.etl.files.dates import MONTHS, readings
from cohortcast.etl.files.listing import TABLES
from cohortcast.schema.catalogue import DATE_ORDERS

_MONTH = "(?:" + "|".join(f"{name}|{name[:3]}" for name in MONTHS) + ")"
_DATE = re.compile(
    rf"(?<!\d)(?:\d{{1,4}}[-_. ]?{_MONTH}[-_. ]?\d{{2,4}}|{_MONTH}[-_. ]?\d\d?,?[-_. ]\d{{4}}"
    r"|\d{4}[-_.]\d\d?[-_.]\d\d?|\d\d?[-_.]\d\d?[-_.](?:\d{4}|\d\d)|\d{8}|\d{6})(?!\d)"
)
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


class Arrival(NamedTuple):
    """A file's place among its source's, and the name that it had in the reading before, if it was there."""

    place: int
    earlier_name: str | None


def arrange(files: dict[str, str], before: list[dict]) -> dict[str, Arrival]:
    """Each file's arrival, given each name's hash and the source's rows of `source_files`.

    A file keeps its place when it is edited or renamed. New ones come last, in the order of their names.
    """
    known = [row for row in before if row["arrival"] is not None]
    unchanged = {row["file"]: row for row in known if files.get(row["file"]) == row["sha256"]}
    by_content = {(row["sha256"], _sheet(row["file"])): row for row in known if row["file"] not in unchanged}
    found = {name: row for name, sha256 in files.items() if (row := by_content.get((sha256, _sheet(name))))} | unchanged
    claimed = {row["file"] for row in found.values()}
    found |= {row["file"]: row for row in known if row["file"] in files.keys() - found.keys() - claimed}
    arrivals = {name: Arrival(row["arrival"], row["file"]) for name, row in found.items()}
    new = [name for name in files if name not in arrivals]
    order = next(iter(_orders(new)), DATE_ORDERS[0])
    first = max((row["arrival"] for row in known), default=0) + 1
    ranked = sorted(new, key=lambda name: (_stamp(name, order) or ("", ()), name))
    return arrivals | {name: Arrival(place, None) for place, name in enumerate(ranked, first)}


def is_later(name: str, other: str) -> bool:
    """Whether two names differ only in numbers or dates, which put the first later however they are read."""
    pairs = [(_stamp(name, order), _stamp(other, order)) for order in _orders([name, other])]
    return bool(pairs) and all(a and b and a[0] == b[0] and _ahead(a[1], b[1], name) for a, b in pairs)


def _ahead(numbers: tuple[int, ...], others: tuple[int, ...], name: str) -> bool:
    """A date or year decides. Other numbers must agree, or site1_week9 would come before site2_week3."""
    dated = _DATE.search(name.lower()) or _YEAR.search(name)
    if dated and numbers[0] != others[0]:
        return numbers[0] > others[0]
    return numbers != others and all(a >= b for a, b in zip(numbers, others, strict=True))


def _orders(names: list[str]) -> list[str]:
    return [order for order in DATE_ORDERS if all(_stamp(name, order) for name in names)]


@cache
def _stamp(name: str, order: str) -> tuple[str, tuple[int, ...]] | None:
    """A name without its numbers, and those with any date or year first; None if its date is not in this order."""
    text, numbers = name.lower(), []
    text = next((text.removesuffix(suffix) for suffix in TABLES if text.endswith(suffix)), text)
    if (written := _DATE.search(text)) and (days := _days(written[0])):
        if order not in days:
            return None
        text, numbers = text.replace(written[0], "<date>", 1), [days[order].toordinal()]
    elif year := _YEAR.search(text):
        # A month's name says nothing without its year.
        text, numbers = text.replace(year[0], "<year>", 1), [int(year[0])]
        text = re.sub(rf"(?<![a-z]){_MONTH}(?![a-z])", lambda month: str(_month_number(month[0])), text)
    return re.sub(r"\d+", "#", text), (*numbers, *map(int, re.findall(r"\d+", text)))


def _days(text: str) -> dict[str, date]:
    """A date in a file's name, under each order that it fits."""
    spellings = [text]
    if text.isdigit():
        spellings.append(f"{text[:2]}-{text[2:4]}-{text[4:]}")
    for found in map(readings, spellings):
        if isinstance(found, date):
            return dict.fromkeys(DATE_ORDERS, found)
        if found:
            return found
    return {}


def _month_number(word: str) -> int:
    return next(number for number, name in enumerate(MONTHS, 1) if name.startswith(word))


def _sheet(name: str) -> str:
    return name[name.rindex("[") :] if name.endswith("]") else ""
