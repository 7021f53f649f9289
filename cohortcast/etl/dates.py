"""Dates as people write them. Day-first against month-first is settled by evidence, never by a guess."""

import re
from datetime import date, timedelta

from cohortcast.schema.catalogue import DATE_ORDERS

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(r",?[T ]\s*\d{1,2}:\d{2}.*$")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


class AmbiguousDateError(Exception):
    """Dates that could be read two ways. The argument is one of them."""


def parse_dates(
    texts: list[str], *, given: str | None, usual: str | None, births: bool = False
) -> tuple[list[date | None], str | None]:
    """Each text's date, or None, and the order that the texts needed, if they needed one.

    `given` is the user's word and is final. `usual` settles only what the texts leave open.
    """
    readings = [_readings(text, births) for text in texts]
    open_ = {text: found for text, found in zip(texts, readings, strict=True) if isinstance(found, dict) and found}
    order = _settle(open_, given, usual) if open_ else None
    dates = [found.get(order or "") if isinstance(found, dict) else found for found in readings]
    proven = any(len(found) == 1 for found in open_.values())
    return dates, order if proven or given else None


def _settle(readings: dict[str, dict[str, date]], given: str | None, usual: str | None) -> str:
    fitting = [order for order in DATE_ORDERS if all(order in found for found in readings.values())]
    if given and (given in fitting or not fitting):
        return given
    if given or not fitting:
        order = given or max(DATE_ORDERS, key=lambda o: sum(o in found for found in readings.values()))
        raise AmbiguousDateError(next(text for text, found in readings.items() if order not in found))
    if usual in fitting:
        return str(usual)
    for text, found in readings.items():
        if len({found[order] for order in fitting}) > 1:
            raise AmbiguousDateError(text)
    return fitting[0]


def _readings(text: str, births: bool) -> date | dict[str, date] | None:
    """The one date that a text can mean, or its date under each order that it fits."""
    text = _TIME.sub("", text)
    if births and (partial := re.fullmatch(r"(?:(\d{1,2})?[-/.])?(\d{4})(?:\.0)?", text)):
        return _date(partial[2], partial[1], "15", births) if partial[1] else _date(partial[2], "7", "1", births)
    if re.fullmatch(r"[1-6]\d{4}(\.\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(int(float(text)))
    if compact := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        return _date(compact[1], compact[2], compact[3], births)
    words = re.findall(r"[0-9]+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    months = [at for word in words for at, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)]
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


def _date(year: str, month: str, day: str, births: bool = False) -> date | None:
    try:
        number = int(year)
        if len(year) == 2:
            number += 1900 if births or 2000 + number > date.today().year + 1 else 2000
        # 1900-01-01 and the like stand for "no date" in many systems.
        return date(number, int(month), int(day)) if (1880 if births else 1940) <= number <= 2100 else None
    except (ValueError, OverflowError):
        return None
