"""Adapting an exported model to a new cohort with some of its people, and scoring that on the others."""

import json
import os
from dataclasses import dataclass

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.dataset.duplicates import require_separate
from cohortcast.dataset.selections import read_selections
from cohortcast.dataset.targets import require_same_meanings
from cohortcast.errors import UserError, require_between
from cohortcast.flows.outputs import output_path
from cohortcast.forecasting.recalibration import FEWEST_PEOPLE, recalibrate_courses, recalibrate_hazards
from cohortcast.forecasting.shareable import shareable
from cohortcast.forecasting.sharing import read_model, write_model
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.runtime.arguments import check_numbers, checked
from cohortcast.schema import store


@dataclass
class Recalibrated:
    """`scores` has each metric before and after, on the people who were not used."""

    used: int
    scored: int
    scores: pd.DataFrame
    simulated: bool
    notes: list[str]

    def __str__(self) -> str:
        title = f"Recalibrated on {self.used:,} people and scored on the other {self.scored:,}"
        title += f": {SIMULATED}." if self.simulated else "."
        return "\n".join([title, frame_as_text(self.scores), *self.notes])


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

    `from_` is a file, or "starter". A random `share` of the people with two or more visits is used; each one's
    first half predicts the second. Hazards are multiplied by the observed over the expected events, from everyone's
    first visit.

    Examples
    --------
    >>> cohortcast.recalibrate("clinic", "model.zip", "ours.zip").scores
    """
    require_between("--share", share, 0.05, 0.95)
    check_numbers(seed=seed)
    path, model = output_path(db, output, ".zip"), read_model(from_)
    task = model.task
    # An earlier recalibration is replaced, not built upon.
    model.record["settings"] = json.dumps(model.settings | {"recalibration": None})
    with store.read_current(db) as con:
        (selection,) = read_selections(con, [cohort])
        require_separate(con, [selection], [])
        require_same_meanings(con, task)
        simulated = model.record["simulated"] or selection.simulated
        model = shareable(con, model)
        steps = [recalibrate_courses] * model.gives_courses + [recalibrate_hazards] * model.gives_risks
        parts = [part for step in steps if (part := step(con, model, selection, share, seed))]
        if not parts:
            raise UserError(
                f"Recalibration needs {FEWEST_PEOPLE} people to fit on and as many to score on, each followed after a "
                f"first visit, and with a later value of what the model forecasts. '{cohort}' has too few."
            )
        scored = [row for part in parts for row in part.scores]
        numbers = {name: values for part in parts for name, values in part.numbers.items()}
        shared = _side_by_side(scored, FEWEST).to_dict("records")
        recalibration = {"cohort": cohort, "people": parts[0].used, "numbers": numbers, "scores": shared}
        settings = model.settings | {"recalibration": recalibration}
        model.record |= {"settings": json.dumps(settings), "simulated": simulated}
        write_model(con, model, path)
    return Recalibrated(parts[0].used, parts[0].scored, _side_by_side(scored, 1), simulated, model.about)


def _side_by_side(scored: list[tuple[str, str, float, int]], fewest: int) -> pd.DataFrame:
    """Before and after, for each metric that rests on this many people."""
    columns = {
        when: {metric: value for own, metric, value, people in scored if own == when and people >= fewest}
        for when in ("before", "after")
    }
    return pd.DataFrame(columns).dropna().rename_axis("metric").reset_index()
