"""Dates as people write them. Day-first against month-first is settled by evidence, never by a guess.

So is the origin of a bare day number. An order and an origin are both called a convention here.
"""

import re
from collections.abc import Callable, Iterable
from datetime import date, timedelta

from cohortcast.schema.catalogue import DATE_ORDERS, DATE_ORIGINS

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(MONTHS, 1) for end in range(3, len(name) + 1)}
_ISO = re.compile(r"([0-9]{4})-([0-9]{2})-([0-9]{2})")
_TIME = re.compile(r",?[T ]\s*\d{1,2}:\d{2}.*$")
# What stands in place of a day or month that is not known.
_UNKNOWN = r"(?:-*|00|88|99|unk?|uk|nk|x+|\?+)"
_YEAR, _MONTH = r"(?P<year>\d{4})", r"(?P<month>0?[1-9]|1[0-2]|[a-z]{3,9})"
_PARTIAL = [
    re.compile(form)
    for form in (
        rf"{_YEAR}(?:\.0|[-/]{_UNKNOWN}(?:[-/](?:{_UNKNOWN}|\d\d?))?)?",
        rf"(?:{_UNKNOWN}[-/. ]){{1,2}}{_YEAR}",
        rf"{_YEAR}[-/ ]{_MONTH}(?:[-/]{_UNKNOWN})?",
        rf"(?:{_UNKNOWN}[-/. ])?{_MONTH}[-/., ]+(?:{_UNKNOWN}[-/.])?{_YEAR}",
    )
]
# A text's date under each convention that it fits.
Readings = dict[str, date]


class AmbiguousDateError(Exception):
    """Dates that could be read two ways: `text` is one of them, and `readings` what it could mean."""

    def __init__(self, text: str, readings: Readings) -> None:
        self.text, self.readings = text, readings


class SwappedDatesError(Exception):
    """A spreadsheet made dates of the texts that it could, with day and month exchanged. The argument is one."""


def parse_dates(
    texts: list[str], *, given: set[str], usual: Callable[[list[str]], set[str]], births: bool = False
) -> tuple[list[date | None], set[str]]:
    """Each text's date, or None, and the conventions that the texts proved.

    `given` is the user's word and is final. `usual` is asked, with the texts, only about what they leave open.
    """
    found = {text: readings(text, births, numbered=bool(given & set(DATE_ORIGINS))) for text in texts}
    dates = {text: None if isinstance(value, dict) else value for text, value in found.items()}
    proven = set()
    for choices in (DATE_ORDERS, tuple(DATE_ORIGINS)):
        open_ = {text: value for text, value in found.items() if isinstance(value, dict) and set(value) & set(choices)}
        if open_:
            choice = _settle(open_, choices, given, usual)
            dates |= {text: value.get(choice) for text, value in open_.items()}
            proven |= {choice} if any(list(value) == [choice] for value in open_.values()) else set()
    return [dates[text] for text in texts], proven


def require_unswapped(texts: Iterable[str], *, fewest: int) -> None:
    """Refuse a column whose proper dates all have a day up to 12, while all its other dates have a later one."""
    proper, others = [], 0
    for text in texts:
        found = readings(text)
        if isinstance(found, dict) and set(found) <= set(DATE_ORDERS):
            if {"dmy", "mdy"} <= set(found):
                return
            others += bool(found)
        elif isinstance(found, date):
            if found.day > 12:
                return
            proper += [text] if found.day != found.month else []
    if min(len(proper), others) >= fewest:
        raise SwappedDatesError(proper[0])


def _settle(
    open_: dict[str, Readings], choices: tuple[str, ...], given: set[str], usual: Callable[[list[str]], set[str]]
) -> str:
    fitting = [choice for choice in choices if all(choice in found for found in open_.values())]
    word = next((choice for choice in choices if choice in given), None)
    # Under the origin that the user gave, a number that lands on no possible date is just a bad cell.
    if word and (word in fitting or not fitting or word in DATE_ORIGINS):
        return word
    if word or not fitting:
        likeliest = word or max(choices, key=lambda choice: sum(choice in found for found in open_.values()))
        raise next(AmbiguousDateError(text, found) for text, found in open_.items() if likeliest not in found)
    for text, found in open_.items():
        if len({found[choice] for choice in fitting}) > 1:
            hints = usual(list(open_)) & set(choices)
            if len(hints) == 1 and hints <= set(fitting):
                return hints.pop()
            raise AmbiguousDateError(text, {choice: found[choice] for choice in fitting})
    return fitting[0]


def readings(text: str, births: bool = False, *, numbered: bool = False) -> date | Readings | None:
    """The one date that a text can mean, or its date under each convention that it fits."""
    if iso := _ISO.fullmatch(text):
        return _date(iso[1], iso[2], iso[3], births)
    text = _TIME.sub("", text)
    if births and not numbered and (partial := re.fullmatch(r"(?:(\d{1,2})?[-/.])?((?:18|19|20)\d\d)(?:\.0)?", text)):
        return _date(partial[2], partial[1], "15", births) if partial[1] else _date(partial[2], "7", "1", births)
    if births and (partial := re.fullmatch(r"(\d{4})[-/](\d{1,2})", text)):
        return _date(partial[1], partial[2], "15", births)
    if re.fullmatch(r"-?\d{1,5}(\.\d+)?", text):
        return _day_number(int(float(text)), births, numbered)
    if compact := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:\.0)?", text):
        return _date(compact[1], compact[2], compact[3], births)
    words = re.findall(r"[0-9]+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    months = [_MONTH_NUMBERS[word] for word in words if word in _MONTH_NUMBERS]
    if births and len(months) == len(numbers) == 1:
        return _date(numbers[0], str(months[0]), "15", births)
    if len(months) == 1 and len(numbers) == 2:
        year, day = numbers if len(numbers[0]) == 4 else numbers[::-1]
        return _date(year, str(months[0]), day, births)
    if len(numbers) != 3 or len(words) != 3:
        return None
    first, second, third = numbers
    if len(first) == 4:
        return _date(first, second, third, births)
    found = {"dmy": _date(third, second, first, births), "mdy": _date(third, first, second, births)}
    if len(third) == 2 and "-" in text:
        found["ymd"] = _date(first, second, third, births)
    return {order: value for order, value in found.items() if value}


def partial_date(text: str) -> str | None:
    """A year or a month that has no day, as 2019 or 2019-03."""
    for found in filter(None, (form.fullmatch(text.lower()) for form in _PARTIAL)):
        month = found.groupdict().get("month")
        if isinstance(first := readings(f"{found['year']}-{month or 1}-1"), date):
            return f"{first:%Y-%m}" if month else f"{first:%Y}"
    return None


def _day_number(number: int, births: bool, numbered: bool) -> Readings | None:
    """The past dates that a count of days can mean. Unless dates are known to be numbered, a small one is a code."""
    if not numbered and (abs(number) < (1000 if births else 10_000) or abs(number) in (8888, 9999)):
        return None
    days = {origin: zero + timedelta(number) for origin, zero in DATE_ORIGINS.items()}
    return {origin: day for origin, day in days.items() if day.year >= _first_year(births) and day <= date.today()}


def _first_year(births: bool) -> int:
    # 1900-01-01 and the like stand for "no date" in many systems.
    return 1880 if births else 1940


def _date(year: str, month: str, day: str, births: bool = False) -> date | None:
    try:
        number = int(year)
        if len(year) == 2:
            number += 1900 if births or 2000 + number > date.today().year + 1 else 2000
        return date(number, int(month), int(day)) if _first_year(births) <= number <= 2100 else None
    except (ValueError, OverflowError):
        return None
