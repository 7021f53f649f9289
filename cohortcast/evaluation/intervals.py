"""95% intervals over people, for a score that is the mean over folds.

Each score comes with its influence: every person's part of its sampling error. Parts add up over a person's visits
and folds, and people are independent, so no resampling is needed. The trained models are taken as they are.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from cohortcast.evaluation.calibration import Binned, least_error

# On which scale a score's errors are about normal: a share between 0 and 1, a positive size, or its own, on which
# it is either never negative or of any sign.
Scale = Literal["share", "size", "plain", "signed"]
_BY_CHANCE = {"auc": 0.5, "balanced_accuracy": 0.5, "calibration_slope": 0.0}


class Score(NamedTuple):
    """`influence` has a part for each row of `person`. A calibration error also has what was `binned` for it."""

    metric: str
    value: float
    person: np.ndarray
    influence: np.ndarray
    scale: Scale
    binned: tuple[Binned, ...] = ()

    @property
    def people(self) -> int:
        return int(np.count_nonzero(np.bincount(self.person)))


def mean_score(metric: str, person: np.ndarray, values: np.ndarray, scale: Scale) -> Score:
    # The jackknife: a person's part is how far the mean moves without them. Their distance from a mean that they
    # helped to make would understate it, most where they have many of a small fold's visits.
    mean, others = float(values.mean()), len(person) - np.bincount(person)[person]
    return Score(metric, mean, person, (values - mean) / np.maximum(others, 1), scale)


def summed(metric: str, parts: Sequence[Score], weight: float = 1) -> Score:
    """The sum of some scores, times a weight."""
    person, influence = (np.concatenate([getattr(part, name) for part in parts]) for name in ("person", "influence"))
    value, binned = sum(part.value for part in parts), tuple(own for part in parts for own in part.binned)
    return Score(metric, weight * value, person, weight * influence, parts[0].scale, binned)


def averaged(metric: str, parts: Sequence[Score]) -> Score:
    return summed(metric, parts, 1 / len(parts))


def interval(folds: Sequence[Score], widened: float = 1) -> dict[str, float]:
    """The mean of one metric's scores, with its ends. Those are NaN if no fold has two people."""
    mean = averaged(folds[0].metric, folds)
    if max(fold.people for fold in folds) < 2:
        return {"value": mean.value, "ci_lower": np.nan, "ci_upper": np.nan}
    squares = np.bincount(mean.person, mean.influence)[np.bincount(mean.person) > 0] ** 2
    lower, upper = _ends(mean.value, widened * _margin(squares), mean.scale, len(squares))
    if mean.binned and mean.value > 0:
        lower = least_error(mean.binned, mean.value, upper - mean.value)
    lower = lower if mean.scale == "signed" else max(0.0, lower)
    return {"value": mean.value, "ci_lower": lower, "ci_upper": upper}


def cross_validated_interval(folds: Sequence[Score]) -> dict[str, float]:
    """For people who also trained each other's models, which may have found nothing.

    A model of noise holds only what its training people share by chance, and each pair counts twice: once with either
    person tested. That doubles the variance, so chance is ruled out only from that much further away.
    """
    found, chance = interval(folds), _BY_CHANCE.get(folds[0].metric)
    if chance is not None:
        wide, end = interval(folds, np.sqrt(2)), "ci_lower" if found["value"] > chance else "ci_upper"
        if wide["ci_lower"] <= chance <= wide["ci_upper"]:
            found[end] = wide[end]
    return found


def _margin(squares: np.ndarray) -> float:
    """Satterthwaite's degrees of freedom are few where a few people, such as the only cases, make the variance."""
    variance, unsteadiness = squares.sum(), len(squares) * squares.var()
    freedom = min(len(squares) - 1, 2 * variance**2 / unsteadiness) if unsteadiness else len(squares) - 1
    return float(special.stdtrit(freedom, 0.975) * np.sqrt(variance))


def _ends(value: float, margin: float, scale: Scale, people: int) -> tuple[float, float]:
    if scale == "share" and 0 < value < 1:
        reach = margin / (value * (1 - value))
        return special.expit(special.logit(value) - reach), special.expit(special.logit(value) + reach)
    if scale == "share":
        # Nobody was an exception, which among so many people bounds the share of exceptions (Clopper and Pearson).
        least = 0.025 ** (1 / people)
        return (least, 1.0) if value >= 1 else (0.0, 1 - least)
    if scale == "size" and value > 0:
        return value * np.exp(-margin / value), value * np.exp(margin / value)
    return value - margin, value + margin
