"""Adapting an exported model to a new cohort with some of its people, and scoring that on the others."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.dataset.cuts import late_covariates, without_late
from cohortcast.dataset.duplicates import require_separate
from cohortcast.dataset.features import answers, measured, read_visits
from cohortcast.dataset.selections import read_selections
from cohortcast.dataset.targets import require_same_meanings
from cohortcast.errors import UserError, require_between
from cohortcast.evaluation.scores import score
from cohortcast.evaluation.splits import half_split
from cohortcast.flows.outputs import output_path
from cohortcast.forecasting.shareable import shareable
from cohortcast.forecasting.sharing import read_model, write_model
from cohortcast.models import calibration
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.runtime.arguments import check_numbers, checked
from cohortcast.schema import store

FEWEST_PEOPLE = 20


@dataclass
class Recalibrated:
    """`scores` has each metric before and after, on the people who were not used."""

    used: int
    scored: int
    scores: pd.DataFrame
    simulated: bool

    def __str__(self) -> str:
        title = f"Recalibrated on {self.used:,} people and scored on the other {self.scored:,}"
        return f"{title}{': ' + SIMULATED if self.simulated else ''}.\n{frame_as_text(self.scores)}"


@checked
def recalibrate(
    cohort: str,
    from_: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    share: float = 0.5,
    seed: int = 0,
    db: store.Database = None,
) -> Recalibrated:
    """Write a copy of an exported model with offsets, a temperature and interval widths fitted to a cohort.

    A random `share` of the people with two or more visits is used; each one's first half predicts the second.

    Examples
    --------
    >>> cohortcast.recalibrate("clinic", "model.zip", "ours.zip").scores
    """
    require_between("--share", share, 0.05, 0.95)
    check_numbers(seed=seed)
    path, model = output_path(db, output, ".zip"), read_model(Path(from_).expanduser())
    task = model.task
    # An earlier recalibration is replaced, not built upon.
    model.record["settings"] = json.dumps(model.settings | {"recalibration": None})
    with store.read_current(db) as con:
        (selection,) = read_selections(con, [cohort])
        require_separate(con, [selection], [])
        require_same_meanings(con, task)
        visits = read_visits(con, [cohort], at_least=2, task=task)
        inputs, targets = half_split(without_late(visits, late_covariates(con, selection.cohorts)))
        simulated = model.record["simulated"] or selection.simulated
        people = targets["person"].nunique()
        if min(count := round(share * people), people - count) < FEWEST_PEOPLE:
            raise UserError(
                f"Recalibration needs {FEWEST_PEOPLE} people to fit on and as many to score on, each with two or more "
                f"visits. '{cohort}' has {people} in all."
            )
        model = shareable(con, model)
        before = model.forecast(inputs, targets)
        pairs = model.panel(inputs, targets).pairs.assign(**answers(targets, task))
        used = np.isin(targets["person"], np.random.default_rng(seed).permutation(people)[:count])
        fitted = calibration.calibrate(before[used], pairs[used], task, shift=True)
        if not fitted:
            names = ", ".join(target.name for target in task.targets)
            raise UserError(f"Too few people of '{cohort}' have a later value of what the model forecasts: {names}.")
        found = measured(targets)
        truth = {
            name: found[name].to_numpy()[~used] for name in ("person", *(target.column for target in task.targets))
        }
        scored = [
            (when, own.metric, own.value, own.people)
            for when, forecast in [("before", before), ("after", calibration.apply(fitted, before, pairs, task))]
            for own in score(truth, {k: v.to_numpy()[~used] for k, v in forecast.items()}, task, full=True)
        ]
        scores = _side_by_side(scored, 1)
        shared = _side_by_side(scored, FEWEST).to_dict("records")
        recalibration = {"cohort": cohort, "people": count, "numbers": fitted, "scores": shared}
        settings = model.settings | {"recalibration": recalibration}
        model.record |= {"settings": json.dumps(settings), "simulated": simulated}
        write_model(con, model, path)
    return Recalibrated(count, people - count, scores, simulated)


def _side_by_side(scored: list[tuple[str, str, float, int]], fewest: int) -> pd.DataFrame:
    """Before and after, for each metric that rests on this many people."""
    columns = {
        when: {metric: value for own, metric, value, people in scored if own == when and people >= fewest}
        for when in ("before", "after")
    }
    return pd.DataFrame(columns).dropna().rename_axis("metric").reset_index()
