"""Checking the arguments that several verbs share."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, cast, get_args, get_origin

from cohortcast.errors import UserError, require_between, require_known

P = ParamSpec("P")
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
_KINDS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    dict: "a dictionary",
    type: "a class",
    NoneType: "None",
}


def checked(verb: Callable[P, T]) -> Callable[P, T]:
    """Hold a verb's arguments to its annotations, and refuse a path that the system will not let it use.

    NumPy's numbers, and any collection in place of a list, are made plain.
    """
    signature = inspect.signature(verb)

    @wraps(verb)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            hint = signature.parameters[name].annotation
            try:
                bound.arguments[name] = _conform(value, hint)
                _require_choice(name, value, hint)
            except TypeError:
                raise UserError(f"{verb.__name__}: {name} must be {_describe(hint)}, not {_shown(value)}.") from None
            except UnicodeError:
                raise UserError(f"{verb.__name__}: {name} holds a character that is not text: {value!r}.") from None
            if os.PathLike[str] in get_args(hint) and isinstance(value, str | os.PathLike):
                _require_home(value)
        try:
            return verb(*bound.args, **bound.kwargs)
        except OSError as error:
            if error.filename is None:
                raise
            raise UserError(f"Cannot use {error.filename}: {error.strerror}. Check the path and its rights.") from None

    return run


def _conform(value: Any, hint: Any) -> Any:
    """The value as the type that is asked for, or a TypeError. An annotation of another kind is not checked."""
    kind = get_origin(hint) or hint
    if kind in (UnionType, Union):
        if value is None and NoneType in get_args(hint):
            return None
        for choice in get_args(hint):
            with suppress(TypeError):
                return _conform(value, choice)
    elif kind is Sequence:
        if value is None:
            return []
        # A frame would give its column names.
        if not isinstance(value, str | bytes) and getattr(value, "ndim", 1) == 1:
            return [_conform(item, get_args(hint)[0]) for item in value]
    elif kind is bool:
        if value is None or (not isinstance(value, Iterable) and value in (True, False)):
            return bool(value)
    elif kind in (int, float):
        if isinstance(value, Real) and not isinstance(value, bool):
            if isinstance(value, Integral) or (kind is int and float(value).is_integer()):
                return int(cast(float, value))
            if kind is float:
                return float(value)
    elif kind is str and isinstance(value, str) and "\0" in value:
        raise UnicodeError
    elif kind not in _KINDS or isinstance(value, Mapping if kind is dict else kind):
        return value
    raise TypeError


def _require_choice(name: str, value: Any, hint: Any) -> None:
    for own in (hint, *get_args(hint)):
        if get_origin(own) is Literal and value is not None:
            require_known(name.replace("_", " ").strip(), str(value), get_args(own))


def _require_home(path: str | os.PathLike[str]) -> None:
    try:
        Path(path).expanduser()
    except RuntimeError:
        raise UserError(f"{path} starts with the home folder of no account. Yours is ~/, with the slash.") from None


def _describe(hint: Any) -> str:
    kind = get_origin(hint) or hint
    if kind in (UnionType, Union):
        return " or ".join(_describe(choice) for choice in get_args(hint) if choice is not NoneType)
    return "a list of such" if kind is Sequence else _KINDS.get(kind, str(hint))


def _shown(value: object) -> str:
    """Enough to recognise a value, and never a frame's rows."""
    return repr(value)[:60] if isinstance(value, str | Real | list | tuple | None) else type(value).__name__


def check_numbers(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None:
            require_between(f"--{name.replace('_', '-')}", value, *_LIMITS[name])


def as_list(given: str | int | Iterable[T] | None) -> list:
    """`"a,b"` or `["a", "b"]` as a list without repeats."""
    if isinstance(given, str):
        return list(dict.fromkeys(name.strip() for name in given.split(",") if name.strip()))
    return list(dict.fromkeys([given] if isinstance(given, type | int) else given or ()))
