"""Scoring a stored model on a cohort, outside any benchmark."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.dataset.cuts import late_covariates, visits_by_month, without_late
from cohortcast.dataset.features import measured, read_visits
from cohortcast.dataset.origins import at_landmark, read_outcomes
from cohortcast.dataset.selections import Selection
from cohortcast.evaluation.intervals import Score
from cohortcast.evaluation.risk_scores import Outcome, risk_scores
from cohortcast.evaluation.scores import score
from cohortcast.evaluation.splits import half_split
from cohortcast.models.hazards import cumulative_incidence
from cohortcast.models.panel import Panel
from cohortcast.models.task import Task
from cohortcast.schema.catalogue import RISK_YEARS
from cohortcast.schema.store import Connection


def read_halves(con: Connection, people: Selection, task: Task) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first half of each person's visits, and the second."""
    visits = read_visits(con, [people.name], at_least=2, task=task)
    return half_split(without_late(visits, late_covariates(con, people.cohorts)))


def course_scores(forecast: pd.DataFrame, targets: pd.DataFrame, task: Task) -> Iterator[Score]:
    found = measured(targets)
    truth = {name: found[name].to_numpy() for name in ("person", *(target.column for target in task.targets))}
    return score(truth, {name: values.to_numpy() for name, values in forecast.items()}, task, full=True)


def read_landmark(con: Connection, people: Selection, task: Task) -> Panel | None:
    """Those who were free of dementia at their first visit, with what followed."""
    visits = read_visits(con, [people.name], task=task)
    if visits.empty:
        return None
    origins = at_landmark(visits_by_month(con, visits, 0, task), 0, read_outcomes(con, visits), task)
    return origins if len(origins.pairs) else None


def hazard_scores(hazards: np.ndarray, pairs: pd.DataFrame) -> Iterator[tuple[int, Score]]:
    """Each horizon in years that can be scored, with each of its scores."""
    # Where deaths went unrecorded, only the risk among survivors can be checked.
    hazards = hazards.copy()
    hazards[~pairs["target_deaths_known"].to_numpy(bool), 1] = np.nan
    risks = cumulative_incidence(hazards)[:, 0]
    for years in RISK_YEARS:
        outcome, risk = Outcome.after(years, pairs), risks[:, years - 1]
        if not outcome.gap and not np.isnan(risk).any():
            yield from ((years, own) for own in risk_scores(outcome, risk))
