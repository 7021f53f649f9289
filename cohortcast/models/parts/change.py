"""How a value's change is measured: for a bounded score in logits, for a volume in logarithms, or as it is."""

from dataclasses import astuple, dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cohortcast.models.panel import Panel, coarse, last_or_typical
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.task import Target

# The steps in which a score may go, the coarsest first.
SCORE_STEPS = (1.0, 0.5)
# The arrays in which a model keeps these numbers, with a place for each target.
STORED = ("typical", "units", "steps", "margins")


@dataclass(frozen=True)
class Change:
    target: Target
    # The value from which someone starts who has none; NaN if the target is not forecast.
    typical: float
    # The size of a usual change.
    unit: float
    # The step in which its values go, or 0 if they are continuous.
    step: float
    # How far beyond the bounds the logits' ends lie, or 0 for no logits.
    margin: float

    @classmethod
    def learn(cls, target: Target, train: Panel) -> "Change":
        pairs = train.pairs
        truth, last = pairs[target.answer].to_numpy(), pairs[f"mr_{target.column}"].to_numpy()
        step, margin = score_step(pairs[target.answer]), 0.0
        if target.minimum is not None and target.maximum is not None and not target.proportional:
            margin = step / 2 or (target.maximum - target.minimum) / 60
        change = cls(target, float(coarse(train.typical_targets()[target.column])), 1, step, margin)
        # If too few people have it twice, or it never changes, the differences between people set the size.
        candidates = (change.linear(truth) - change.linear(last), change.linear(truth))
        sizes = (Pooled(values, pairs["person"], train.fewest).spread() for values in candidates)
        return replace(change, unit=next((size for size in sizes if size > 0), 1.0))

    def anchors(self, state: pd.DataFrame) -> np.ndarray:
        """The value from which each history's change counts."""
        last = state[f"{self.target.column}.value"].to_numpy()
        return last_or_typical(np.exp(last) if self.target.proportional else last, self.typical)

    def linear(self, values: np.ndarray) -> np.ndarray:
        if not self.margin:
            return self.target.to_linear(values)
        low, width = self._span
        return logit(((values - low) / width).clip(1e-4, 1 - 1e-4))

    def between(self, last: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """In units. A score is spread evenly over its step, so that rounded quantiles are the score's own."""
        spread = truth + self.step * random.uniform(-0.5, 0.5, len(truth))
        return (self.linear(spread) - self.linear(last)) / self.unit

    def moved(self, last: np.ndarray, change: np.ndarray) -> np.ndarray:
        if not self.margin:
            return self.target.moved(last, change * self.unit)
        low, width = self._span
        return low + width * expit(self.linear(last) + change * self.unit)

    def weights(self, last: np.ndarray) -> np.ndarray:
        """An error counts by what it comes to in the measure's own unit."""
        here, usual = (self.moved(value, np.array(0.01)) - value for value in (last, np.array(self.typical)))
        return (here / usual).clip(0.3, 3)

    @property
    def _span(self) -> tuple[float, float]:
        low, high = self.target.clip([-np.inf, np.inf])
        return low - self.margin, high - low + 2 * self.margin


def score_step(values: pd.Series) -> float:
    return next((step for step in SCORE_STEPS if (values.dropna() % step == 0).all()), 0.0)


def as_arrays(changes: list[Change]) -> dict[str, np.ndarray]:
    numbers = np.array([astuple(change)[1:] for change in changes], float).reshape(-1, len(STORED))
    return dict(zip(STORED, numbers.T, strict=True))


def from_arrays(targets: list[Target], arrays: dict[str, np.ndarray]) -> list[Change]:
    return [Change(target, *(float(arrays[name][k]) for name in STORED)) for k, target in enumerate(targets)]
