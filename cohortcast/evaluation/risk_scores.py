"""Scores of a risk of dementia within some years, when people are censored and death competes.

A case has dementia by then. Everyone else is a control, the dead included. Those whose state is known stand in for
the censored, by the inverse of their Kaplan-Meier chance of not being censored.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cohortcast.evaluation.intervals import Scale, Score
from cohortcast.models.hazards import CENSORED, DEMENTIA

# How many cases a horizon needs to be scored, and how many people who are followed throughout.
FEWEST_SCORED = 10


@dataclass
class Outcome:
    """What had become of some people after `horizon` years."""

    person: np.ndarray
    years: np.ndarray
    event: np.ndarray
    horizon: float

    @classmethod
    def after(cls, horizon: float, pairs: pd.DataFrame) -> "Outcome":
        """Of a panel's origins."""
        person, years, event = (pairs[name].to_numpy() for name in ("person", "target_years", "target_event"))
        return cls(person, years, event, horizon)

    def of(self, rows: np.ndarray) -> "Outcome":
        return Outcome(self.person[rows], self.years[rows], self.event[rows], self.horizon)

    @cached_property
    def is_case(self) -> np.ndarray:
        return (self.event == DEMENTIA) & (self.years <= self.horizon)

    @cached_property
    def is_censored(self) -> np.ndarray:
        return (self.event == CENSORED) & (self.years < self.horizon)

    @property
    def followed(self) -> int:
        """How many were still followed, and free of both events."""
        return int((self.years >= self.horizon).sum())

    @property
    def gap(self) -> str | None:
        """Why these people give no scores, if they give none."""
        if self.followed < FEWEST_SCORED:
            return "too few people were followed for that long"
        return "too few people develop dementia by then" if self.is_case.sum() < FEWEST_SCORED else None

    @cached_property
    def _censoring(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many times of censoring each person outlasted, and at each the people censored and at risk of it."""
        times, censored = np.unique(self.years[self.is_censored], return_counts=True)
        # An event goes before a censoring at the same time.
        outlasted = np.searchsorted(times, self.years, "left")
        later = len(outlasted) - np.bincount(outlasted, minlength=len(times)).cumsum()[: len(times)]
        return outlasted, censored, later + censored

    @cached_property
    def weights(self) -> np.ndarray:
        """They sum to 1 if anyone outlasted the last censoring."""
        outlasted, censored, at_risk = self._censoring
        uncensored = np.concatenate([[1], np.cumprod(1 - censored / at_risk)])
        return ~self.is_censored / uncensored[outlasted] / len(outlasted)

    def influence(self, values: np.ndarray) -> np.ndarray:
        """On a weighted sum of centred values. The weights are estimated too, which takes some of the error away."""
        outlasted, censored, at_risk = self._censoring
        own = self.weights * values
        if not len(censored):
            return own
        # The mean of what was still to come, among those at risk of each censoring.
        to_come = (own.sum() - np.bincount(outlasted, own, len(censored)).cumsum()[: len(censored)]) / at_risk
        owed = np.concatenate([[0], np.cumsum(to_come * censored / at_risk)])[outlasted + self.is_censored]
        return own + self.is_censored * np.append(to_come, 0)[outlasted] - owed

    def mean(self, metric: str, values: np.ndarray, scale: Scale = "size") -> Score:
        mean = float(self.weights @ values)
        return Score(metric, mean, self.person, self.influence(values - mean), scale)

    def incidence(self) -> Score:
        """The share of cases, which is Aalen and Johansen's estimate."""
        return self.mean("observed", self.is_case, "share")


def risk_scores(outcome: Outcome, risk: np.ndarray) -> list[Score]:
    """None, unless there is a case and someone was followed throughout."""
    if not (outcome.is_case.any() and outcome.followed):
        return []
    observed, expected = outcome.incidence(), max(risk.mean(), 1e-12)
    ratio = observed.value / expected
    influence = (observed.influence - ratio * (risk - expected) / len(risk)) / expected
    return [
        auc(outcome, risk),
        outcome.mean("brier", (outcome.is_case - risk) ** 2),
        Score("observed_expected", ratio, outcome.person, influence, "size"),
    ]


def fold_scores(outcome: Outcome, risk: np.ndarray, groups: np.ndarray) -> dict[int, list[Score]]:
    """By fold, of risks that were each made by one fold's model.

    A fold may have no case, and leaving it out would overstate the others. So the folds share the censoring weights
    and the calibration, and only the AUC is a fold's own.
    """
    shared = [*risk_scores(outcome, risk)[2:], *calibration_slope(outcome, risk)]
    folds, errors = {fold: groups == fold for fold in np.unique(groups).tolist()}, (outcome.is_case - risk) ** 2
    scores = {fold: [outcome.mean("brier", errors * rows / rows.mean()), *shared] for fold, rows in folds.items()}
    parts = {fold: own for fold, rows in folds.items() if (own := outcome.of(rows)).is_case.any() and own.followed}
    areas = {fold: auc(own, risk[folds[fold]]) for fold, own in parts.items()}
    for fold, area in areas.items():
        # A fold's few cases lie near their own mean, so their errors count from the mean of all folds.
        cases = parts[fold].weights * parts[fold].is_case
        apart = area.value - np.mean([own.value for own in areas.values()])
        scores[fold].append(area._replace(influence=area.influence + apart * cases / cases.sum()))
    return scores


def auc(outcome: Outcome, risk: np.ndarray, controls: np.ndarray | None = None) -> Score:
    """The chance that a case's risk is above a control's, a tie counting as half."""
    rank = np.unique(risk, return_inverse=True)[1]
    sides, below = (outcome.is_case, ~outcome.is_case if controls is None else controls), []
    for side in sides:
        at_rank = np.bincount(rank, outcome.weights * side)
        below.append(((at_rank.cumsum() - at_rank / 2) / at_rank.sum())[rank])
    cases, others = (side / (outcome.weights @ side) for side in sides)
    area = float(outcome.weights @ (cases * below[1]))
    influence = outcome.influence(cases * (below[1] - area) + others * (1 - below[0] - area))
    return Score("auc", area, outcome.person, influence, "share")


def calibration_slope(outcome: Outcome, risk: np.ndarray) -> list[Score]:
    """Of the weighted logistic regression on the risk's logit. There is none if the risks do not vary, or separate."""
    odds = logit(risk.clip(1e-6, 1 - 1e-6))
    if odds.std() < 1e-9 or not outcome.is_case.any():
        return []
    x, beta = np.column_stack([np.ones(len(odds)), (odds - odds.mean()) / odds.std()]), np.zeros(2)
    for _ in range(30):
        fitted = expit(x @ beta)
        inverse = np.linalg.pinv((x.T * (outcome.weights * fitted * (1 - fitted))) @ x)
        step = inverse @ x.T @ (outcome.weights * (outcome.is_case - fitted))
        if np.abs(step).max() < 1e-9 and np.abs(beta).max() < 20:
            influence = outcome.influence(x @ inverse[1] * (outcome.is_case - fitted)) / odds.std()
            return [Score("calibration_slope", beta[1] / odds.std(), outcome.person, influence, "signed")]
        beta += step
    return []


def net_benefit(outcome: Outcome, risk: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The cases found per person, less the controls that are flagged, each at the odds of the threshold."""
    passed = np.searchsorted(thresholds, risk, "right")
    found, flagged = (
        np.bincount(passed, outcome.weights * side, len(thresholds) + 1)[::-1].cumsum()[::-1][1:]
        for side in (outcome.is_case, ~outcome.is_case)
    )
    return found - flagged * thresholds / (1 - thresholds)
