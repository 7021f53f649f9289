"""Running a stored model over people's visits, a part at a time. Nothing here needs the database."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from cohortcast.console.progress import counted
from cohortcast.dataset.cuts import day_of
from cohortcast.dataset.features import months_ahead
from cohortcast.dataset.selections import PERSON
from cohortcast.forecasting.risks import risks_of
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.forecasting.withholding import withhold
from cohortcast.models.training_scale import Factors, factors_by_person, on_own_scale, on_training_scale
from cohortcast.schema.catalogue import DAYS_PER_MONTH

_ROWS_AT_ONCE = 120_000


@dataclass
class Inputs:
    """All that a model's forecasts take from the database."""

    visits: pd.DataFrame
    # For each visit, the one fold model that is to forecast its person, or -1 for all.
    folds: np.ndarray
    factors: Factors

    def equals(self, other: "Inputs") -> bool:
        return (
            self.visits.equals(other.visits)
            and np.array_equal(self.folds, other.folds)
            and self.factors == other.factors
        )

    @cached_property
    def rescaled(self) -> pd.DataFrame:
        """The visits as the model sees them."""
        return on_training_scale(self.visits, factors_by_person(self.factors, self.visits))


@dataclass
class Part:
    """Some people's forecasts: a row for each in `origins` and `risks`, and for each of their months in `courses`."""

    origins: pd.DataFrame
    courses: pd.DataFrame | None = None
    risks: pd.DataFrame | None = None
    withheld: Counter[str] = field(default_factory=Counter)


def compute(model: StoredModel, inputs: Inputs, months: int, as_of: date | None) -> Iterator[Part]:
    factors = factors_by_person(inputs.factors, inputs.visits)
    groups = inputs.rescaled.groupby([inputs.folds, inputs.visits["person"] // (_ROWS_AT_ONCE // months)])
    for (fold, _), visits in counted(groups, "Forecasting", groups.ngroups):
        last = _origins(visits, as_of)
        origins = last[[*PERSON, "month", "visit_date", "clock_day"]].reset_index(drop=True)
        part = Part(origins.set_axis([*PERSON, "origin_month", "origin_date", "origin_day"], axis=1))
        if model.gives_courses:
            targets = months_ahead(last, np.arange(1, months + 1))
            forecast = model.forecast(visits, targets, fold)
            if not model.members[0].infers:
                part.withheld = withhold(forecast, visits, last, model.task, model.profile)
            part.courses = on_own_scale(forecast, targets["person"], factors, model.task)
        if model.gives_risks or model.task.has_diagnosis:
            part.risks = risks_of(model, visits, last, part.courses, fold)
        yield part


def _origins(visits: pd.DataFrame, as_of: date | None) -> pd.DataFrame:
    """The time from which each person's horizons count: their last visit, or the date."""
    last = visits.drop_duplicates("person", keep="last")
    if as_of is None:
        return last
    since = (day_of(as_of) - last["clock_day"]) / DAYS_PER_MONTH
    return last.assign(
        month=last["month"] + since, age=last["age"] + since / 12, visit_date=as_of, clock_day=day_of(as_of)
    )
