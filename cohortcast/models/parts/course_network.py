"""The networks of `starter` and `l2c-delta`: their inputs, their training rows, and training them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch

from cohortcast.models.fnn import Perceptron, by_target
from cohortcast.models.panel import coarse
from cohortcast.models.parts.change import Change
from cohortcast.models.parts.curves import basis, persistence
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.training.batches import Rows, Tensors, as_table
from cohortcast.models.training.hardware import torch_settings
from cohortcast.models.training.search import Plan
from cohortcast.models.training.trainer import Trainer

Arrays = dict[str, np.ndarray]
# A training row is a history with up to this many later visits, which share one pass through the network.
VISITS_PER_ROW = 3


class Member(Perceptron):
    """Its number of `outputs` is among its settings."""

    optimiser = "adamw"

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        super().__init__(data, params, seed)
        # Start from "nothing changes".
        for name in ("head", "head_bias"):
            self.weights[name] *= 0.1

    def output_count(self) -> int:
        return self.params["outputs"]

    def order(self) -> np.ndarray:
        return self.draw(self.params["steps"] * self.params["batch"])

    def rates(self, steps: int) -> np.ndarray:
        """One cycle over all epochs: a short rise, then a cosine fall."""
        done = (self.updates + np.arange(steps) + 0.5) / (steps * self.params.get("epochs", 1))
        return self.params["rate"] * np.minimum(done / 0.1, (1 + np.cos(np.pi * (done - 0.1) / 0.9)) / 2)


def train_ensemble(kind: type[Member], rows: Arrays, params: dict, plan: Plan, epochs: Iterable = range(1)) -> Arrays:
    """The weights of an ensemble, each as (member, ...)."""
    data = as_table(rows)
    members = [kind(data, params, [plan.seed, number]) for number in range(params["members"])]
    trainer = Trainer(Rows([data], plan.device), plan.precision)
    with torch_settings(plan.threads):
        for _ in epochs:
            trainer.train_epoch(members)
    return {name: torch.stack([each.weights[name] for each in members]).cpu().numpy() for name in members[0].weights}


def steps_for(histories: int) -> int:
    return int(np.clip(histories / 20, 150, 4000))


def scales(state: pd.DataFrame, person: pd.Series, fewest: int) -> Arrays:
    pooled = [Pooled(state[name], person, fewest, most_groups=16) for name in state]
    # A measure in which too few people differ has no spread, and stays unknown to the model.
    spreads = [own.spread() or np.nan for own in pooled]
    return {"centre": coarse([own.median() for own in pooled]), "spread": coarse(spreads)}


def scaled_inputs(state: pd.DataFrame, scale: Arrays) -> np.ndarray:
    """Robustly scaled values, 0 where missing, and a flag for each measure that is not there."""
    scaled = np.arcsinh((state.to_numpy(np.float32) - scale["centre"]) / scale["spread"])
    values = [name.endswith(".value") for name in state]
    return np.hstack(
        [np.nan_to_num(scaled).clip(-3, 3), np.isnan(scaled[:, values]) & ~np.isnan(scale["spread"][values])],
        dtype=np.float32,
    )


def course_rows(
    state: pd.DataFrame, later: pd.DataFrame, changes: list[Change], random: np.random.Generator
) -> tuple[np.ndarray, Arrays]:
    """Each row's history, and what `course_loss` needs of its visits, with the row's `chance`.

    `later` has a visit in each row, in order of `history`, with its `years`, `chance`, `dx` and answers.
    """
    history, years = later["history"].to_numpy(), later["years"].to_numpy()
    moves, weights = [], []
    for change in changes:
        last = change.anchors(state)[history]
        moves.append(change.between(last, later[change.target.answer].to_numpy(), random))
        weights.append(np.where(np.isnan(moves[-1]), 0, change.weights(last)))
    place = later.groupby("history").cumcount().to_numpy() % VISITS_PER_ROW
    row = np.cumsum(place == 0) - 1
    chance = np.bincount(row, later["chance"])
    share = (later["chance"].to_numpy() / chance[row])[:, None]
    classes = later[["dx"]].to_numpy() == np.arange(3)
    y = np.hstack([classes * share, np.nan_to_num(by_target(moves, len(row))), by_target(weights, len(row)) * share])
    visits = {"time": basis(years), "start": persistence(state["dx.value"].to_numpy()[history], years), "y": y}
    rows = {name: np.zeros((len(chance), VISITS_PER_ROW, own.shape[1]), np.float32) for name, own in visits.items()}
    for name, own in visits.items():
        rows[name][row, place] = own
    return history[place == 0], rows | {"chance": chance}


def part(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: values for name, values in arrays.items()}
