"""Checking the arguments that several verbs share."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from cohortcast.errors import UserError, require_between, require_known
from cohortcast.models.search import Plan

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


def with_hardware(plan: Plan, device: str, precision: str) -> Plan:
    """The plan with "auto" settled for this machine."""
    require_known("device", device, ["auto", "cpu", "cuda"])
    require_known("precision", precision, ["auto", "float32"])
    import torch

    from cohortcast.models.stack import fastest_precision

    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("torch finds no CUDA GPU here. Use --device cpu or --device auto.")
    device = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
    return replace(plan, device=device, precision=fastest_precision(device) if precision == "auto" else precision)
