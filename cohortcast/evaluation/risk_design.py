"""The design of a benchmark's target `dementia`: who is at risk at the landmark, and in which fold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cohortcast.dataset.origins import at_landmark, at_visits
from cohortcast.dataset.selections import PERSON
from cohortcast.evaluation.splits import EXTERNAL, assign_folds, roles_in
from cohortcast.models.hazards import DEMENTIA, YEARS, Origins
from cohortcast.models.panel import OUTCOME, Panel
from cohortcast.models.task import Task

# How many training people must develop dementia after the landmark.
FEWEST_EVENTS = 20
WHO = ["selection", *PERSON]


@dataclass
class RiskFolds:
    """What a worker needs of it. People have numbers of their own here, since one visit is enough."""

    folds: int
    groups: np.ndarray
    training: Origins
    # Everyone at the landmark, without what followed.
    tested: Panel

    def fold(self, number: int) -> tuple[Origins, Origins, Panel]:
        """The people to train on, to validate on, and to test."""
        roles = roles_in(self.groups, number, self.folds)
        tested = np.flatnonzero(np.isin(self.groups, [number, EXTERNAL]))
        return self.training.of(roles["train"]), self.training.of(roles["validation"]), self.tested.of(tested)


@dataclass
class RiskDesign:
    cv: RiskFolds
    # Everyone with a usable visit, by `person`.
    people: pd.DataFrame
    # A row for each person at the landmark: who they are, their `group`, and their outcome.
    at_risk: pd.DataFrame

    @property
    def has_enough_events(self) -> bool:
        pairs, groups = self.cv.training.landmark.pairs, self.cv.groups
        cases = pairs["person"][(pairs["target_event"] == DEMENTIA) & (pairs["target_years"] <= YEARS)]
        trained = (roles_in(groups, fold, self.cv.folds)["train"] for fold in range(self.cv.folds))
        return len(cases) >= FEWEST_EVENTS and all(cases.isin(people).any() for people in trained)

    def trained_on(self) -> np.ndarray:
        """The fold of each person who is an origin to learn from; for all others, EXTERNAL."""
        origins = [panel.pairs["person"] for panel in (self.cv.training.landmark, self.cv.training.visits)]
        return np.where(self.people.index.isin(pd.concat(origins)), self.cv.groups, EXTERNAL)


def risk_groups(people: pd.DataFrame, placed: pd.DataFrame, train: list[str], folds: int, seed: int) -> np.ndarray:
    """Those who are `placed` in a `group` for the other targets keep it, and the rest are shared out likewise."""
    groups = people[WHO].merge(placed, how="left")["group"].to_numpy(float, copy=True)
    rest = np.isnan(groups)
    groups[rest] = assign_folds(people["selection"][rest], train, folds, seed)
    return groups.astype(int)


def risk_design(
    known: pd.DataFrame,
    inputs: pd.DataFrame,
    outcomes: pd.DataFrame,
    groups: np.ndarray,
    folds: int,
    landmark: float,
    task: Task,
) -> RiskDesign:
    """`known` has everyone's visits, and `inputs` what had been recorded by the landmark."""
    people, inside = known.drop_duplicates("person").set_index("person")[WHO], np.flatnonzero(groups != EXTERNAL)
    everyone = at_landmark(inputs, landmark, outcomes, task)
    training = Origins(everyone.of(inside), at_visits(known[known["person"].isin(inside)], outcomes, task))
    at_risk = everyone.pairs[["person", *OUTCOME]].join(people, on="person")
    at_risk = at_risk.assign(group=groups[at_risk["person"]])
    return RiskDesign(RiskFolds(folds, groups, training, everyone.blind()), people, at_risk)
