"""Which models a benchmark trains, and on what hardware."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

from cohortcast.errors import UserError
from cohortcast.models.estimator import is_estimator
from cohortcast.models.protocol import Forecaster
from cohortcast.models.registry import BUILT_IN, Model, get_model
from cohortcast.models.training.search import Plan
from cohortcast.runtime.arguments import as_list


def choose_models(
    models: Model | Sequence[Model] | None,
) -> tuple[dict[str, type[Forecaster]], list[str]]:
    """The classes by name, and a note on each default model that cannot be trained here."""
    chosen, notes = {}, []
    # A pipeline or a forest can be iterated over too.
    is_one = not isinstance(models, Iterable | None) or (is_estimator(models) and not isinstance(models, tuple))
    try:
        asked: list = [models] if is_one else as_list(cast(Iterable, models))
    except TypeError:
        raise UserError("benchmark: models must be a model, or a flat list of models.") from None
    for name, model in map(get_model, asked or BUILT_IN):
        if name in chosen:
            raise UserError(
                f"Two models are named '{name}'. Give each class its own name, or pass ('name', estimator)."
            )
        if not (reason := model.unavailable()):
            chosen[name] = model
        elif asked:
            raise UserError(f"Cannot train {name}: {reason}")
        else:
            notes.append(f"{name} was left out: {reason}")
    return chosen, notes


def with_hardware(plan: Plan, device: str, precision: str, *, remote: bool) -> Plan:
    """The plan with "auto" settled for this machine. A cluster uses GPUs only when told to."""
    import torch

    from cohortcast.models.training.hardware import fastest_precision

    if device == "cuda" and not remote and not torch.cuda.is_available():
        raise UserError("torch finds no CUDA GPU here. Use --device cpu or --device auto.")
    if device == "auto":
        device = "cuda" if not remote and torch.cuda.is_available() else "cpu"
    return replace(plan, device=device, precision=fastest_precision(device) if precision == "auto" else precision)
