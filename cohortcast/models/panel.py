"""What goes into a model and what comes out."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cohortcast.models.privacy.pooling import FEWEST, Pooled, class_shares
from cohortcast.models.training import metrics

PROBABILITIES = ["p_cn", "p_mci", "p_dem"]
CEILINGS = {"mmse": 30.0, "ventricles_icv": 1.0}
FORECAST = [*PROBABILITIES, *CEILINGS]
# The suffix of each interval's columns, and the share that it should cover.
LEVELS = {"": 0.9, "_50": 0.5}
INTERVALS = [f"{name}_{side}{level}" for level in LEVELS for name in CEILINGS for side in ("lower", "upper")]
TARGETS = ["dx", *CEILINGS]
COVARIATES = ["apoe4", "male", "education_years", "married"]
FAILED_SCORE = 100_000.0
# A model that skips a target ranks below those that do not, and is still tuned on the rest.
_SKIPPED_TARGET = 1000.0
_NOT_FEATURES = {"person", "history_month", *(f"target_{name}" for name in TARGETS)}


@dataclass(frozen=True)
class Panel:
    """Some people's visits, and the later times to describe. Both are sorted by `person`, a number.

    `visits` has `cohort_number`, `month`, `age`, `dx` (0, 1, 2), the measures and the covariates. `pairs` has the L2C
    features of each (history, target) pair and, for training and validation, `target_dx`, `target_mmse`
    and `target_ventricles_icv`. Outside training, `visits` holds only what came before the targets.
    """

    visits: pd.DataFrame
    pairs: pd.DataFrame
    # How many people must stand behind each training statistic. It is 1 in a run that is too small to be exported.
    fewest: int = FEWEST

    @property
    def features(self) -> list[str]:
        return [name for name in self.pairs.columns if name not in _NOT_FEATURES]

    def of(self, people: np.ndarray) -> "Panel":
        """The part that is about these people."""
        visits, pairs = (
            frame[frame["person"].isin(people)].reset_index(drop=True) for frame in (self.visits, self.pairs)
        )
        return Panel(visits, pairs, self.fewest)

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
        """The pooled median of each value to forecast; NaN if too few people have it."""
        pairs = self.pairs
        return {name: Pooled(pairs[f"target_{name}"], pairs["person"], self.fewest).median() for name in CEILINGS}

    def target_shares(self) -> np.ndarray:
        return class_shares(self.pairs["target_dx"], self.pairs["person"], self.fewest)

    def blind(self) -> "Panel":
        """Without the answers."""
        return Panel(self.visits, self.pairs.drop(columns=[f"target_{name}" for name in TARGETS], errors="ignore"))


def as_forecast(
    probabilities: np.ndarray | None = None,
    mmse: np.ndarray | None = None,
    ventricles_icv: np.ndarray | None = None,
    **intervals: np.ndarray,
) -> pd.DataFrame:
    """A forecast frame: probabilities that sum to 1, values within range, NaN for what is not given."""
    columns = {"mmse": mmse, "ventricles_icv": ventricles_icv, **intervals}
    found = {
        name: np.clip(np.asarray(values, float), 0, CEILINGS["mmse" if name.startswith("mmse") else "ventricles_icv"])
        for name, values in columns.items()
        if values is not None
    }
    if probabilities is not None:
        shares = np.asarray(probabilities, float)
        with np.errstate(invalid="ignore"):
            found |= dict(zip(PROBABILITIES, (shares / shares.sum(axis=1, keepdims=True)).T, strict=True))
    return pd.DataFrame({name: found.get(name, np.nan) for name in [*FORECAST, *intervals]})


def years_ahead(pairs: pd.DataFrame) -> np.ndarray:
    return (pairs["target_month"] - pairs["history_month"]).to_numpy() / 12


def coarse(values: ArrayLike) -> np.ndarray:
    """Values cut to about four digits, so that arithmetic noise cannot split a tie."""
    return (np.array(values, np.float32, order="C").view(np.uint32) & np.uint32(0xFFFFF800)).view(np.float32)


class Objective:
    """The paper's validation score, lower being better: -mAUC - BCA + each MAE over its target's sd.

    A term that the training or validation people cannot give is left out.
    """

    def __init__(self, train: pd.DataFrame, validation: Panel, targets: Iterable[str] = TARGETS) -> None:
        """`train` is the training visits or pairs, whose spread scales the errors."""
        prefix = "" if "dx" in train else "target_"
        self.truth = {name: validation.pairs[f"target_{name}"].to_numpy() for name in targets}
        self.spread = {name: float(train[prefix + name].std()) for name in self.truth}

    def __call__(self, forecast: pd.DataFrame) -> float:
        terms = []
        for name, truth in self.truth.items():
            if np.isnan(self.spread[name]) or np.isnan(truth).all():
                continue
            if name != "dx":
                terms.append(metrics.pooled_mae(truth, forecast[name].to_numpy()) / (self.spread[name] or 1))
            elif metrics.class_pairs(truth):
                probabilities = np.column_stack([forecast[column].to_numpy() for column in PROBABILITIES])
                terms.append(-metrics.mauc(truth, probabilities) - metrics.bca(truth, probabilities))
        if terms and not np.isfinite(terms).any():
            return FAILED_SCORE
        return float(np.where(np.isfinite(terms), terms, _SKIPPED_TARGET).sum())
