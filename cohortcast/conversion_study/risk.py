"""Risks of conversion that mean what they say.

A class-balanced forest overstates the risk, and so does leaving out the people with short follow-up.
So its out-of-fold score enters a discrete-time hazard model of everyone with MCI at baseline, in which
each person counts for as long as they were followed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from cohortcast.conversion_study.classifiers import forests

FOLDS = 5
_STEP_MONTHS = 3


@dataclass
class Cases:
    """People with a feature set. `y` is NaN for those with no label; only `baseline` people calibrate."""

    x: np.ndarray
    y: np.ndarray
    followed: np.ndarray
    baseline: np.ndarray
    seed: int


def estimate_risks(cases: Cases) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    """Each person's risk, their risk given their follow-up so far, and the check against Kaplan-Meier."""
    scores, own = logit(_out_of_fold(cases).clip(0.02, 0.98)), cases.baseline
    # A conversion is never at step 0, at which everyone is at risk.
    converted, step = cases.y == 1, np.round(cases.followed / _STEP_MONTHS).clip(min=cases.y == 1)
    steps = np.unique(step[own & converted])
    person, at = np.nonzero(own[:, None] & (step[:, None] >= steps))
    design = np.column_stack([scores[person], 10 * np.eye(len(steps))[at]])
    # The steps' columns are scaled up, so that only the score's slope feels the ridge.
    slope, *levels = (
        LogisticRegression(C=10, fit_intercept=False, solver="newton-cholesky")
        .fit(design, converted[person] & (step[person] == steps[at]))
        .coef_[0]
    )
    free = 1 - expit(slope * scores[:, None] + 10 * np.array(levels))
    risk, remaining = 1 - free.prod(axis=1), 1 - np.where(steps > step[:, None], free, 1).prod(axis=1)
    check = {"people": int(own.sum()), "mean_risk": risk[own].mean()} | _kaplan_meier(
        cases.followed[own], converted[own]
    )
    return risk, remaining, check


def _out_of_fold(cases: Cases) -> np.ndarray:
    """Each person's score from a forest that never saw them. Those with no label get the folds' mean."""
    labelled = cases.baseline & ~np.isnan(cases.y)
    y, rows = np.nan_to_num(cases.y).astype(int), np.flatnonzero(labelled)
    others, scores = np.flatnonzero(~labelled), np.zeros(len(y))
    for train, held in StratifiedKFold(FOLDS, shuffle=True, random_state=cases.seed).split(rows, y[rows]):
        (found,) = forests([cases.x], y, rows[train], np.concatenate([rows[held], others]), cases.seed)
        scores[rows[held]] = found[: len(held)]
        scores[others] += found[len(held) :] / FOLDS
    return scores


def _kaplan_meier(months: np.ndarray, converted: np.ndarray) -> dict[str, float]:
    curve = stats.ecdf(stats.CensoredData.right_censored(months, ~converted)).cdf
    share = float(curve.probabilities[-1])
    if share == 1:
        return {"kaplan_meier": 1.0, "ci_lower": 0.0, "ci_upper": 1.0}
    interval = curve.confidence_interval(0.95)
    return {
        "kaplan_meier": share,
        "ci_lower": interval.low.probabilities[-1],
        "ci_upper": interval.high.probabilities[-1],
    }
