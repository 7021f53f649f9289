"""Checking the arguments that several verbs share."""

from collections.abc import Iterable
from typing import TypeVar

from cohortcast.errors import require_between

T = TypeVar("T")
_LIMITS = {
    "folds": (3, 100),
    "trials": (0, 10_000),
    "splits": (1, 10_000),
    "seed": (0, 2_000_000_000),
    "in_flight": (1, 64),
    "workers": (1, 1024),
    "smooth": (0, 50),
}


def check_numbers(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None:
            require_between(f"--{name.replace('_', '-')}", value, *_LIMITS[name])


def as_list(given: str | int | Iterable[T] | None) -> list:
    """`"a,b"` or `["a", "b"]` as a list without repeats."""
    if isinstance(given, str):
        return list(dict.fromkeys(name.strip() for name in given.split(",") if name.strip()))
    return list(dict.fromkeys([given] if isinstance(given, type | int) else given or ()))
