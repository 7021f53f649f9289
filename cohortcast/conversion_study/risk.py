"""Risks of conversion that mean what they say.

A class-balanced forest overstates the risk, and so does leaving out the people with short follow-up, or those who die.
So its out-of-fold score enters Cox models of conversion and of death, in which everyone with MCI at baseline counts
for as long as they were followed. The horizon is cut into ten steps, which stand for the hazards' ten years.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.model_selection import StratifiedKFold

from cohortcast.conversion_study.classifiers import forests
from cohortcast.evaluation.intervals import cross_validated_interval, interval
from cohortcast.evaluation.risk_scores import Outcome, calibration_slope, risk_scores
from cohortcast.models.hazards import CENSORED, DEATH, DEMENTIA, YEARS, cumulative_incidence
from cohortcast.models.parts.proportional import fit_causes, hazards_at

FOLDS = 5
_RIDGE = 0.1


@dataclass
class Cases:
    """People with a feature set. `y` is NaN for those with no label; only `baseline` people calibrate.

    The times are shares of the horizon, from the first MCI visit. `death` is NaN for the living.
    """

    x: np.ndarray
    y: np.ndarray
    followed: np.ndarray
    death: np.ndarray
    baseline: np.ndarray
    seed: int

    def follow_up(self) -> pd.DataFrame:
        """As the origins of the time to dementia have it."""
        died = np.isnan(self.y) & (self.followed <= self.death) & (self.death <= 1)
        # A label holds at the horizon, though its visit may be a little earlier or later.
        until = np.select([self.y == 0, self.y == 1, died], [1, self.followed.clip(max=1), self.death], self.followed)
        event = np.select([self.y == 1, died], [DEMENTIA, DEATH], CENSORED)
        found = {"target_years": YEARS * until.clip(1e-6), "target_event": event, "target_deaths_known": True}
        return pd.DataFrame({"person": range(len(event)), **found})


def estimate_risks(cases: Cases) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    """Each person's risk, their risk given their follow-up so far, and the check on held-out people."""
    scores, own, follow_up = logit(_out_of_fold(cases).clip(0.02, 0.98))[:, None], cases.baseline, cases.follow_up()
    hazards = hazards_at(scores, *_fit(scores[own], follow_up[own]))
    to_come = (np.arange(1, YEARS + 1) - YEARS * cases.followed[:, None]).clip(0, 1)
    check = _held_out_check(scores[own], follow_up[own], cases.seed)
    return _risk(hazards), _risk(hazards * to_come[:, None]), check


def _fit(scores: np.ndarray, follow_up: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Scores that point the wrong way are noise, which would look like skill once turned round. They are not used."""
    coefficients, rates = fit_causes(scores, follow_up, _RIDGE)
    return (coefficients, rates) if coefficients[0, 0] > 0 else fit_causes(0 * scores, follow_up, _RIDGE)


def _risk(hazards: np.ndarray) -> np.ndarray:
    return cumulative_incidence(hazards)[:, 0, -1]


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


def _held_out_check(scores: np.ndarray, follow_up: pd.DataFrame, seed: int) -> dict[str, float]:
    """The mean risk is near the observed share even for noise, so the AUC and the slope are given too."""
    outcome, risk = Outcome.after(YEARS, follow_up), np.zeros(len(scores))
    for train, held in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(scores, outcome.is_case):
        risk[held] = _risk(hazards_at(scores[held], *_fit(scores[train], follow_up.iloc[train])))
    observed = interval([outcome.incidence()])
    check = {"people": len(risk), "mean_risk": risk.mean(), "kaplan_meier": observed.pop("value")} | observed
    for own in [risk_scores(outcome, risk)[0], *calibration_slope(outcome, risk)]:
        value, lower, upper = cross_validated_interval([own]).values()
        check |= {own.metric: value, f"{own.metric}_lower": lower, f"{own.metric}_upper": upper}
    return check
