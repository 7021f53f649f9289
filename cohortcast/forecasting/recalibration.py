"""Fitting a model's offsets to some of a cohort's people, and scoring them on the others."""

from dataclasses import dataclass

import numpy as np

from cohortcast.dataset.features import answers
from cohortcast.dataset.selections import Selection
from cohortcast.forecasting.scoring import course_scores, hazard_scores, read_halves, read_landmark
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models import calibration
from cohortcast.models.hazards import hazard_factors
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
    task, (inputs, targets) = model.task, read_halves(con, people, model.task)
    if (chosen := _chosen(targets["person"].nunique(), share, seed)) is None:
        return None
    before, used = model.forecast(inputs, targets), chosen[targets["person"]]
    pairs = model.panel(inputs, targets).pairs.assign(**answers(targets, task))
    numbers = calibration.calibrate(before[used], pairs[used], task, shift=True)
    scores = [
        (when, own.metric, own.value, own.people)
        for when, forecast in [("before", before), ("after", calibration.apply(numbers, before, pairs, task))]
        for own in course_scores(forecast[~used], targets[~used], task)
    ]
    return Fitted(numbers, int(chosen.sum()), int((~chosen).sum()), scores) if numbers else None


def recalibrate_hazards(
    con: Connection, model: StoredModel, people: Selection, share: float, seed: int
) -> Fitted | None:
    origins = read_landmark(con, people, model.task)
    if origins is None or (used := _chosen(len(origins.pairs), share, seed)) is None:
        return None
    before, rest = model.hazards(origins), origins.pairs[~used]
    factors = hazard_factors(before[used], origins.pairs[used])
    scores = [
        (when, f"{own.metric}_{years}y", own.value, own.people)
        for when, hazards in [("before", before[~used]), ("after", before[~used] * factors[:, None])]
        for years, own in hazard_scores(hazards, rest)
    ]
    return Fitted({"hazards": factors.round(2).tolist()}, int(used.sum()), len(rest), scores)


def _chosen(people: int, share: float, seed: int) -> np.ndarray | None:
    """Whether each is used for fitting; None if too few would be used, or be left."""
    if min(count := round(share * people), people - count) < FEWEST_PEOPLE:
        return None
    return np.isin(np.arange(people), np.random.default_rng(seed).permutation(people)[:count])
