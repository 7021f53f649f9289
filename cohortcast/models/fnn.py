"""L2C-FNN: one feed-forward network for all targets."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cohortcast.models.panel import Panel, coarse
from cohortcast.models.parts.scaling import from_ranks, quantile_knots, rank_table, rank_targets, to_normal
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.training.batches import Batch, Tensors
from cohortcast.models.training.networks import Columns, Encoded, NetworkForecaster
from cohortcast.models.training.search import Params
from cohortcast.models.training.stack import Network, Stack, linear

DROPPED = ("time_since_milder", "mr_change_cdr_global")
# The one-hot columns and their levels; each also gets a last level for "unknown".
CATEGORIES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(["male", "married", "milder"], (0, 1)),
    **dict.fromkeys(["apoe4", "mr_dx", "best_dx", "worst_dx"], (0, 1, 2)),
    **dict.fromkeys(["mr_cdr_global", "high_cdr_global", "low_cdr_global"], (0, 0.5, 1, 2, 3)),
}
# Below this learning rate, all remaining epochs together cannot move a float32 weight.
_IDLE_RATE = 1e-12


class Perceptron(Network):
    """Blocks of linear, LeakyReLU and dropout, then a linear head: three logits and the values."""

    optimiser = "sgd"

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        super().__init__(data, params, seed)
        sizes = [data["x"].shape[1], *params["widths"]]
        for layer in range(len(params["widths"])):
            self.add_linear(f"layer{layer}", sizes[layer], sizes[layer + 1])
        self.add_linear("head", sizes[-1], self.output_count())
        self.dropouts = [params["dropout"]] * len(params["widths"])

    def output_count(self) -> int:
        return 3 + value_count(self.data["y"])

    def rates(self, steps: int) -> np.ndarray:
        return super().rates(steps) * self.params["gamma"] ** self.epoch

    @staticmethod
    def forward(weights: Tensors, x: Tensor, slope: float | Tensor, stack: Stack | None = None) -> Tensor:
        for layer in range(len(weights) // 2 - 1):
            x = linear(weights, f"layer{layer}", x)
            if isinstance(slope, Tensor):
                x = torch.where(x > 0, x, x * slope)
            else:
                x = torch.nn.functional.leaky_relu(x, slope, inplace=True)
            if stack and (mask := stack.mask(layer, *x.shape[1:])) is not None:
                x = x * mask
        return linear(weights, "head", x).float()

    @classmethod
    def training_output(cls, stack: Stack, x: Tensor) -> Tensor:
        slopes = {member.params["slope"] for member in stack.members}
        return cls.forward(stack.weights, x, slopes.pop() if len(slopes) == 1 else stack.setting("slope"), stack)

    @staticmethod
    def output(weights: Tensors, params: Sequence[dict], batch: Batch) -> Tensor:
        slopes, x = [[[own["slope"]]] for own in params], batch["x"]
        return Perceptron.forward(weights, x, x.new_tensor(slopes) if len(params) > 1 else params[0]["slope"])

    @staticmethod
    def loss(stack: Stack, batch: Batch) -> Tensor:
        output, present = Perceptron.training_output(stack, batch["x"]), batch["present"]
        count = value_count(batch["y"])
        classes, values, observed = batch["y"].split([3, count, count], 2)
        classes, observed = classes * present[..., None], observed * present[..., None]
        entropy = -(classes * log_probabilities(output[..., :3])).sum((1, 2)) / classes.sum((1, 2)).clamp(min=1)
        errors = ((output[..., 3:] - values).abs() * observed).sum((1, 2))
        return entropy + errors / (max(count, 1) * present.sum(1).clamp(min=1))


def value_count(y: Tensor) -> int:
    """How many continuous targets there are. `y` has three classes, then each one's value, then each one's weight."""
    return (y.shape[-1] - 3) // 2


def by_target(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """A column for each continuous target, of which there may be none."""
    return np.column_stack(columns) if columns else np.empty((rows, 0))


def log_probabilities(logits: Tensor) -> Tensor:
    # Along the last axis, three classes are too few for the CPU's vector units.
    return logits.transpose(1, 2).log_softmax(1).transpose(1, 2)


def run_in_chunks(weights: Tensors, x: Tensor, slope: float) -> Tensor:
    """Every member's output for the same rows, as (member, row, output)."""
    members = len(weights["head"])
    chunks = [part.expand(members, -1, -1) for part in x.split(max(1, Perceptron.rows_at_once // members))]
    return torch.cat([Perceptron.forward(weights, part, slope) for part in chunks], 1)


class L2CFNN(NetworkForecaster):
    name = "l2c-fnn"
    network = Perceptron
    defaults: ClassVar = {
        "widths": [128, 128],
        "dropout": 0.2,
        "slope": 0.05,
        "rate": 0.05,
        "decay": 1e-4,
        "momentum": 0.9,
        "gamma": 0.9,
        "batch": 256,
        "epochs": 40,
    }
    space: ClassVar = {
        "dropout": [0.0, 0.1, 0.2, 0.3, 0.4, 0.5],
        "slope": [0.01, 0.05, 0.1],
        "rate": [1e-5, 1e-4, 1e-3, 1e-2, 1e-1],
        "decay": [1e-7, 1e-6, 1e-5, 1e-4],
        "momentum": [0.0, 0.5, 0.9],
        "gamma": [0.1, 0.5, 0.9],
    }
    start: ClassVar = defaults | {"layers": 2, "width0": 128, "width1": 128, "rate": 1e-1}
    paper_trials, tuned_trials = 100, 20
    cost = (0.6, 3.0)

    @classmethod
    def suggest(cls, choose: Callable[[str, Sequence[Any]], Any]) -> Params:
        widths = [choose(f"width{layer}", [128, 256, 384, 512]) for layer in range(choose("layers", range(2, 6)))]
        return {"widths": widths, **super().suggest(choose)}

    def statistics(self, train: Panel, *, ceilings: bool = False) -> dict[str, np.ndarray]:
        def pooled(name: str) -> Pooled:
            return Pooled(coarse(train.pairs[name]), train.pairs["person"], train.fewest)

        found = {"classes": train.target_shares() > 0}
        for name in (name for name in train.features if name not in DROPPED):
            median, knots = quantile_knots(pooled(name), ceilings=ceilings)
            # A column that too few training people have stays unknown to the model, whatever a test cohort holds.
            if len(knots):
                found[f"median.{name}"] = coarse(median)
                if name not in CATEGORIES:
                    found[f"knots.{name}"] = coarse(knots)
        return found | {f"ranks.{target.name}": rank_table(pooled(target.answer)) for target in train.task.continuous}

    def prepare(self, train: Panel) -> tuple[Columns, pd.DataFrame]:
        pairs, random = train.pairs, np.random.default_rng(self.plan.seed)
        self.arrays = self.statistics(train)
        ranked = []
        for target in self.task.continuous:
            # A target that too few people have has no table, and is not learnt.
            known = self.arrays[f"ranks.{target.name}"].size > 0
            ranked.append(rank_targets(coarse(pairs[target.answer]), random) if known else np.full(len(pairs), np.nan))
        classes, values = train.diagnoses[:, None] == np.arange(3), by_target(ranked, len(pairs))
        y = np.hstack([classes, np.nan_to_num(values), ~np.isnan(values)], dtype=np.float32)
        return {"x": self._inputs(train), "y": y} | train.chances(pairs["person"]), pairs

    def encode(self, panel: Panel) -> Encoded:
        return {"x": self._inputs(panel)}, (np.arange(len(panel.pairs)),)

    def decode(self, output: np.ndarray) -> Columns:
        values = {
            target.name: from_ranks(output[:, 3 + k], self.arrays[f"ranks.{target.name}"])
            for k, target in enumerate(self.task.continuous)
        }
        return self.task.columns(softmax_among(output[:, :3], self.arrays["classes"]), values)

    def idle(self, network: Network) -> bool:
        return network.rates(1)[0] < _IDLE_RATE

    def _filled(self, pairs: pd.DataFrame, name: str) -> np.ndarray:
        return coarse(pairs[name].fillna(float(self.arrays[f"median.{name}"])).to_numpy())

    def _inputs(self, panel: Panel) -> np.ndarray:
        pairs, columns = panel.pairs, list[np.ndarray]()
        for name in (name for name in panel.features if name not in DROPPED):
            seen = f"median.{name}" in self.arrays
            if name in CATEGORIES:
                values = pairs[name].to_numpy() if seen else np.full(len(pairs), np.nan)
                columns += [*(values == level for level in CATEGORIES[name]), np.isnan(values)]
            elif seen and np.ptp(knots := self.arrays[f"knots.{name}"]):
                columns.append(to_normal(self._filled(pairs, name), knots).astype(np.float32))
            else:
                columns.append(np.zeros(len(pairs), np.float32))
        return np.ascontiguousarray(np.array(columns, np.float32).T)


def softmax_among(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Unnormalised probabilities, with none for a class that training never saw."""
    with np.errstate(invalid="ignore"):
        logits = np.where(classes, logits, -np.inf)
        return np.exp(logits - logits.max(axis=-1, keepdims=True))
