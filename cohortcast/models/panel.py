"""What goes into a model and what comes out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cohortcast.models.paper import PAPER
from cohortcast.models.privacy.pooling import FEWEST, Pooled, class_shares
from cohortcast.models.task import PROBABILITIES, Target, Task
from cohortcast.models.training import metrics

COVARIATES = ["apoe4", "male", "education_years", "married"]
# What followed an origin of the time to dementia.
OUTCOME = ["target_years", "target_event", "target_deaths_known"]
FAILED_SCORE = 100_000.0
# A model that skips a target ranks below those that do not, and is still tuned on the rest.
_SKIPPED_TARGET = 1000.0


@dataclass(frozen=True)
class Panel:
    """Some people's visits, and the later times to describe. Both are sorted by `person`, a number.

    `visits` has `cohort_number`, `month`, `age`, `dx` (0, 1, 2), the measures and the covariates. `pairs` has the L2C
    features of each (history, target) pair and, for training and validation, each target's `answer`. Outside training,
    `visits` holds only what came before the targets.
    """

    visits: pd.DataFrame
    pairs: pd.DataFrame
    # How many people must stand behind each training statistic. It is 1 in a run that is too small to be exported.
    fewest: int = FEWEST
    task: Task = PAPER

    @property
    def features(self) -> list[str]:
        others = {"person", "history_month", *self._answers}
        return [name for name in self.pairs.columns if name not in others]

    @property
    def diagnoses(self) -> np.ndarray:
        """Each pair's true diagnosis; NaN where it is not known, and throughout if it is not a target."""
        return self.pairs["target_dx"].to_numpy() if self.task.has_diagnosis else np.full(len(self.pairs), np.nan)

    @property
    def _answers(self) -> list[str]:
        # The paper's answers are there under any task, for the plug-ins that expect them.
        return [target.answer for target in (*PAPER.targets, *self.task.targets)] + OUTCOME

    def of(self, people: np.ndarray) -> "Panel":
        """The part that is about these people."""
        visits, pairs = (
            frame[frame["person"].isin(people)].reset_index(drop=True) for frame in (self.visits, self.pairs)
        )
        return replace(self, visits=visits, pairs=pairs)

    def balanced(self, person: pd.Series, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """Weights for rows about these people, scaled to a mean of 1 and the same total in each cohort."""
        cohort = person.map(self.visits.groupby("person")["cohort_number"].first()).to_numpy()
        weights = np.broadcast_to(weights, len(person))
        shares = weights / np.bincount(cohort, weights)[cohort]
        return shares / shares.mean()

    def chances(self, person: pd.Series) -> dict[str, np.ndarray]:
        """A network's `chance` column, which only several cohorts need."""
        return {"chance": self.balanced(person)} if self.visits["cohort_number"].nunique() > 1 else {}

    def typical_targets(self) -> dict[str, float]:
        """The pooled median of each continuous target, by its column; NaN if too few people have it."""
        pairs = self.pairs
        return {
            target.column: Pooled(pairs[target.answer], pairs["person"], self.fewest).median()
            for target in self.task.continuous
        }

    def typical_change(self, target: Target, *, linear: bool = False) -> float:
        """About how far a target lies from its last value; with `linear`, on the scale of `Target.to_linear`."""
        scale = target.to_linear if linear else np.asarray
        truth, last = (scale(self.pairs[name].to_numpy()) for name in (target.answer, f"mr_{target.column}"))
        # If too few people have it twice, or it never changes, the differences between people set the size.
        sizes = (Pooled(values, self.pairs["person"], self.fewest).spread() for values in (truth - last, truth))
        return next((size for size in sizes if size > 0), 1.0)

    def target_shares(self) -> np.ndarray:
        return class_shares(self.diagnoses, self.pairs["person"], self.fewest)

    def blind(self) -> "Panel":
        """Without the answers."""
        return replace(self, pairs=self.pairs.drop(columns=self._answers, errors="ignore"))


def last_or_typical(last: ArrayLike, typical: ArrayLike) -> np.ndarray:
    """The last values, or the training median for someone who has none. With no median, nobody gets a value."""
    return np.where(np.isnan(last) | np.isnan(typical), typical, last)


def years_ahead(pairs: pd.DataFrame) -> np.ndarray:
    return (pairs["target_month"] - pairs["history_month"]).to_numpy() / 12


def coarse(values: ArrayLike) -> np.ndarray:
    """Values cut to about four digits, so that arithmetic noise cannot split a tie."""
    return (np.array(values, np.float32, order="C").view(np.uint32) & np.uint32(0xFFFFF800)).view(np.float32)


class Objective:
    """The paper's validation score, lower being better: -mAUC - BCA + each MAE over its target's sd.

    A term that the training or validation people cannot give is left out.
    """

    def __init__(self, train: pd.DataFrame, validation: Panel, targets: Iterable[Target] | None = None) -> None:
        """`train` is the training visits or pairs, whose spread scales the errors."""
        self.truth = {
            target: validation.pairs[target.answer].to_numpy() for target in targets or validation.task.targets
        }
        self.spread = {
            target: float(train[target.column if "dx" in train else target.answer].std()) for target in self.truth
        }

    def __call__(self, forecast: pd.DataFrame | dict[str, np.ndarray]) -> float:
        terms = []
        for target, truth in self.truth.items():
            if np.isnan(self.spread[target]) or np.isnan(truth).all():
                continue
            if target.kind == "continuous":
                terms.append(metrics.pooled_mae(truth, np.asarray(forecast[target.name])) / (self.spread[target] or 1))
            elif metrics.class_pairs(truth):
                probabilities = np.column_stack([forecast[column] for column in PROBABILITIES])
                terms.append(-metrics.mauc(truth, probabilities) - metrics.bca(truth, probabilities))
        if terms and not np.isfinite(terms).any():
            return FAILED_SCORE
        return float(np.where(np.isfinite(terms), terms, _SKIPPED_TARGET).sum())
