"""Fitting a model's offsets to some of a cohort's people, and scoring them on the others."""

from dataclasses import dataclass

import numpy as np

from cohortcast.dataset.cuts import late_covariates, visits_by_month, without_late
from cohortcast.dataset.features import answers, measured, read_visits
from cohortcast.dataset.origins import at_landmark, read_outcomes
from cohortcast.dataset.selections import Selection
from cohortcast.evaluation.risk_scores import Outcome, risk_scores
from cohortcast.evaluation.scores import score
from cohortcast.evaluation.splits import half_split
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models import calibration
from cohortcast.models.hazards import cumulative_incidence, hazard_factors
from cohortcast.schema.catalogue import RISK_YEARS
from cohortcast.schema.store import Connection

FEWEST_PEOPLE = 20


@dataclass
class Fitted:
    """`scores` has "before" or "after", the metric, its value and its people."""

    numbers: calibration.Calibration
    used: int
    scored: int
    scores: list[tuple[str, str, float, int]]


def recalibrate_courses(
    con: Connection, model: StoredModel, people: Selection, share: float, seed: int
) -> Fitted | None:
    task = model.task
    visits = read_visits(con, [people.name], at_least=2, task=task)
    inputs, targets = half_split(without_late(visits, late_covariates(con, people.cohorts)))
    if (chosen := _chosen(targets["person"].nunique(), share, seed)) is None:
        return None
    before, used = model.forecast(inputs, targets), chosen[targets["person"]]
    pairs = model.panel(inputs, targets).pairs.assign(**answers(targets, task))
    numbers = calibration.calibrate(before[used], pairs[used], task, shift=True)
    found = measured(targets)[~used]
    truth = {name: found[name].to_numpy() for name in ("person", *(target.column for target in task.targets))}
    scores = [
        (when, own.metric, own.value, own.people)
        for when, forecast in [("before", before), ("after", calibration.apply(numbers, before, pairs, task))]
        for own in score(truth, {k: v.to_numpy()[~used] for k, v in forecast.items()}, task, full=True)
    ]
    return Fitted(numbers, int(chosen.sum()), int((~chosen).sum()), scores) if numbers else None


def recalibrate_hazards(
    con: Connection, model: StoredModel, people: Selection, share: float, seed: int
) -> Fitted | None:
    visits = read_visits(con, [people.name], task=model.task)
    if visits.empty:
        return None
    origins = at_landmark(visits_by_month(con, visits, 0, model.task), 0, read_outcomes(con, visits), model.task)
    if (used := _chosen(len(origins.pairs), share, seed)) is None:
        return None
    before, rest = model.hazards(origins), origins.pairs[~used]
    factors, scores = hazard_factors(before[used], origins.pairs[used]), []
    # Where deaths went unrecorded, only the risk among survivors can be checked.
    before[~origins.pairs["target_deaths_known"].to_numpy(bool), 1] = np.nan
    for when, hazards in [("before", before[~used]), ("after", before[~used] * factors[:, None])]:
        for years in RISK_YEARS:
            outcome, risk = Outcome.after(years, rest), cumulative_incidence(hazards)[:, 0, years - 1]
            if not outcome.gap and not np.isnan(risk).any():
                scores += [
                    (when, f"{own.metric}_{years}y", own.value, own.people) for own in risk_scores(outcome, risk)
                ]
    return Fitted({"hazards": factors.round(2).tolist()}, int(used.sum()), len(rest), scores)


def _chosen(people: int, share: float, seed: int) -> np.ndarray | None:
    """Whether each is used for fitting; None if too few would be used, or be left."""
    if min(count := round(share * people), people - count) < FEWEST_PEOPLE:
        return None
    return np.isin(np.arange(people), np.random.default_rng(seed).permutation(people)[:count])
