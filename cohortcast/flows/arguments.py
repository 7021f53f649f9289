"""Checking the arguments that several verbs share."""

from collections.abc import Iterable
from typing import TypeVar

from cohortcast.errors import UserError, require_known

T = TypeVar("T")


def as_list(given: str | Iterable[T] | None) -> list:
    """`"a,b"` or `["a", "b"]` as a list without repeats."""
    if isinstance(given, str):
        return list(dict.fromkeys(name.strip() for name in given.split(",") if name.strip()))
    return list(dict.fromkeys([given] if isinstance(given, type | int) else given or ()))


def choose_device(device: str) -> str:
    if require_known("device", device, ["auto", "cpu", "cuda"]) == "cpu":
        return device
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("torch finds no CUDA GPU here. Use --device cpu or --device auto.")
    return "cuda" if torch.cuda.is_available() else "cpu"
