"""Monthly forecasts for a cohort."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from cohortcast.console.printing import SIMULATED
from cohortcast.console.progress import log
from cohortcast.dataset.features import months_ahead
from cohortcast.dataset.selections import read_selections, require_selections
from cohortcast.errors import UserError, require_between, some
from cohortcast.forecasting.computing import Inputs, Part, compute
from cohortcast.forecasting.sharing import keep_model, read_model
from cohortcast.forecasting.standing import OvertakenError, Standing, count_dead, read_inputs, renew, rescale, stand
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.ensemble import departures
from cohortcast.models.registry import STARTER_FILE, Model
from cohortcast.runtime.engine import step, verb
from cohortcast.schema import store
from cohortcast.schema.catalogue import L2C_MEASURES, MARKER
from cohortcast.schema.scales import describe_equivalents

MAX_MONTHS = 360


@dataclass
class Forecasted:
    """What was stored in `forecasts` and `forecast_values`. `unmeasured` people had nothing to forecast from."""

    run: str
    model: str
    cohort: str
    people: int
    unmeasured: int
    months: int
    notes: list[str]
    as_of: date | None = None

    def __str__(self) -> str:
        since, by = (f" from {self.as_of}", " and dated by then") if self.as_of else ("", "")
        lines = [
            f"Forecast {self.months} months{since} for {self.people:,} people of {self.cohort} with {self.model} "
            f"(run '{self.run}')."
        ]
        if self.unmeasured:
            lines.append(f"{self.unmeasured:,} people have nothing measured{by}, and get no forecast.")
        return "\n".join(lines + self.notes)


@verb
def forecast(
    cohort: str,
    run: str | None = None,
    model: Model | None = None,
    *,
    from_: str | os.PathLike[str] | None = None,
    months: int = 120,
    as_of: str | date | None = None,
    harmonise: bool = False,
    db: store.Database = None,
) -> Forecasted:
    """Store monthly forecasts from each person's whole history. `refresh` keeps them current.

    Parameters
    ----------
    cohort
        Whom to forecast: a cohort or a selection. One visit is enough.
    run, model
        A benchmark, whose fold models are averaged. By default, its best model in cross-validation.
    from_
        An exported model file in place of `run`, or "starter", which needs no training data.
    months
        How far ahead of each person's last visit.
    as_of
        A date such as "2020-01-31". Only what had been recorded by then is used, and the months count from it.
    harmonise
        Put the cohort's volumes on the training scale, by its people's first scans. Forecasts stay in its own units.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> cohortcast.forecast("clinic", "first", "l2c-delta", months=60)
    >>> cohortcast.forecast("clinic", from_="model.zip")
    >>> cohortcast.forecast("clinic", from_="starter")
    """
    if (run is None) == (from_ is None):
        raise UserError("Pass either --run, with a benchmark's name, or --from, with an exported model.")
    require_between("--months", months, 1, MAX_MONTHS)
    when = None if as_of is None else _as_date(as_of)
    with store.read_current(db) as con:
        require_selections(con, [cohort])
        stored = read_model(from_) if from_ else StoredModel.read(con, str(run), model)
    if from_ and model not in (None, stored.name):
        raise UserError(f"{from_} holds {stored.name}, not {model}. Leave out --model.")
    return step("forecast", _forecast, db, stored, Standing(cohort, months, when, harmonise))


def _as_date(given: str | date) -> date:
    with suppress(ValueError):
        when = date.fromisoformat(given.strip() if isinstance(given, str) else f"{given:%Y-%m-%d}")
        if 1900 <= when.year <= 2200:
            return when
    raise UserError(f"--as-of must be a date such as 2020-01-31, not '{given}'.")


def _forecast(db: store.Database, model: StoredModel, asked: Standing) -> Forecasted:
    """Other commands may write while this computes. If they keep changing these people, it makes them wait."""
    store.require_writable(db)
    for _ in range(2):
        with store.read_current(db) as con:
            inputs = read_inputs(con, model, asked)
        parts = list(compute(model, inputs, asked.months, asked.as_of))
        with suppress(OvertakenError):
            return _store_forecasts(db, model, asked, (inputs, parts))
        del parts
        log.info("Another command has changed these people's data meanwhile, so they are forecast again.")
    return _store_forecasts(db, model, asked, None)


def _store_forecasts(
    db: store.Database, model: StoredModel, asked: Standing, ready: tuple[Inputs, list[Part]] | None
) -> Forecasted:
    with store.write(db) as con:
        if model.record["kind"] == "import":
            keep_model(con, model)
        elif not model.is_stored_in(con):
            raise UserError(f"The run '{model.run}' has just been deleted or changed, so nothing was stored.")
        (selection,) = read_selections(con, [asked.cohort])
        stand(con, model, asked)
        rescaled = rescale(con, model, asked)
        visits, withheld = renew(con, model, asked, ready)
        inputs = [*L2C_MEASURES, *model.task.extra_inputs]
        converted = describe_equivalents(con, selection.cohorts, inputs)
        dead = count_dead(con, asked)
        if asked.as_of and visits.empty and not dead:
            raise UserError(
                f"'{asked.cohort}' has no dated visit by {asked.as_of}. Choose a later --as-of, or leave it out if the "
                "visits have no dates."
            )
    people = visits["person"].nunique()
    notes = [f"These forecasts rest on {SIMULATED}."] if selection.simulated or model.record["simulated"] else []
    notes += model.about + [f"{dead:,} people have died, and get no forecast."] * bool(dead) + rescaled
    if people:
        notes += converted
        panel = model.panel(visits, months_ahead(visits, np.ones(1)))
        remarks = model.members[0].remarks(panel) if model.gives_courses else {}
        notes += [f"{count:,} people {what}." for what, count in remarks.items() if count]
        notes += [] if model.gives_courses else _of_risks_alone(visits)
        notes += departures(model.profile, visits, asked.months)
        notes += withheld + (_of_inferred(model, visits) if model.gives_courses and model.members[0].infers else [])
        absent = [name for name in model.task.markers if visits[MARKER + name].isna().all()]
        # Most of the cohorts that starter learnt from lack these too.
        if absent and model.name != STARTER_FILE.stem:
            notes.append(f"Caution: the model was trained with {some(absent)}, of which nobody here has a value.")
    unmeasured = len(selection.members) - people - dead
    return Forecasted(model.run, model.name, asked.cohort, people, unmeasured, asked.months, notes, asked.as_of)


def _of_inferred(model: StoredModel, visits: pd.DataFrame) -> list[str]:
    targets = [own for own in model.task.targets if own.name in model.settings.get("targets", [own.name])]
    lacking = {own.name: visits.groupby("person")[own.column].count().eq(0).sum() for own in targets}
    return [
        f"{count:,} people have no {name} of their own, so it is inferred from what else is known of them."
        for name, count in lacking.items()
        if count
    ]


def _of_risks_alone(visits: pd.DataFrame) -> list[str]:
    ill = visits.loc[visits["diagnosis"] == "DEM", "person"].nunique()
    notes = ["This model gives only risks, which are in dementia_risk."]
    return notes + [f"{ill:,} of these people have had dementia, and get none."] * bool(ill)
