"""Standing forecasts: making them from a stored run, and renewing them for the people who changed."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortcast.dataset.cuts import day_of, visits_by_date
from cohortcast.dataset.duplicates import trained_people
from cohortcast.dataset.features import read_visits
from cohortcast.dataset.selections import PERSON
from cohortcast.dataset.targets import require_same_meanings
from cohortcast.errors import UserError
from cohortcast.evaluation.values import in_rows, value_columns
from cohortcast.forecasting.computing import Inputs, Part, compute
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.task import Task
from cohortcast.models.training_scale import Factors, Rescaling, find_rescaling
from cohortcast.schema import store
from cohortcast.schema.catalogue import FORECAST_TABLES
from cohortcast.schema.merging import temporary
from cohortcast.schema.run_tables import PREDICTED
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

_OURS = "run = $run AND model = $model"


class OvertakenError(Exception):
    """The data has changed since the forecasts were computed."""


@dataclass
class Standing:
    """What was asked for: whose forecasts, how far ahead, from what was recorded by which date, and on which scale."""

    cohort: str
    months: int
    as_of: date | None = None
    harmonise: bool = False

    @property
    def day(self) -> int | None:
        return day_of(self.as_of) if self.as_of else None


def stand(con: Connection, model: StoredModel, asked: Standing) -> None:
    """Ask for the forecasts of a cohort or selection. Its people's are stale until they are renewed."""
    key = {"run": model.run, "model": model.name, "name": asked.cohort}
    factors = "{}" if asked.harmonise else None
    con.execute(
        "INSERT OR REPLACE INTO standing_forecasts VALUES ($run, $model, $name, $months, $as_of, $now, $factors)",
        key | {"months": asked.months, "as_of": asked.as_of, "now": store.now(), "factors": factors},
    )
    con.execute(
        f"""INSERT OR IGNORE INTO stale_forecasts
        SELECT $run, $model, cohort, participant_id FROM ({render("members")}) WHERE selection = $name""",
        key,
    )


def rescale(con: Connection, model: StoredModel, asked: Standing) -> list[str]:
    """Under --harmonise, find the factors that `renew` uses. If they change, everyone's forecasts are stale.

    Returns what to say of the new ones.
    """
    if not asked.harmonise:
        return []
    key = {"run": model.run, "model": model.name, "name": asked.cohort}
    found = _rescaling(con, model, asked)
    if found.factors and found.factors == _factors(con, model, asked):
        return []
    con.execute(
        f"UPDATE standing_forecasts SET factors = $factors WHERE {_OURS} AND cohort = $name",
        key | {"factors": json.dumps(found.factors)},
    )
    theirs = render("followed", people="(SELECT $run AS run, $model AS model, * FROM participants)")
    con.execute(
        f"INSERT OR IGNORE INTO stale_forecasts SELECT * EXCLUDE (selection) FROM ({theirs}) WHERE selection = $name",
        key,
    )
    return found.notes


def _rescaling(con: Connection, model: StoredModel, asked: Standing) -> Rescaling:
    if model.settings.get("recalibration"):
        raise UserError(
            "This model was recalibrated to volumes as they were measured, so --harmonise would correct it twice. "
            "Leave out --harmonise, or use the model as it was exported."
        )
    return find_rescaling(model.profile, _visits(con, model, asked, "participants"))


def _factors(con: Connection, model: StoredModel, asked: Standing) -> Factors:
    query = "SELECT factors FROM standing_forecasts WHERE run = ? AND model = ? AND cohort = ?"
    return json.loads(store.column(con, query, model.run, model.name, asked.cohort)[0] or "{}")


def _visits(con: Connection, model: StoredModel, asked: Standing, people: str) -> pd.DataFrame:
    """What may be used of those in the table `people`."""
    if asked.as_of:
        return visits_by_date(con, asked.cohort, asked.as_of, model.task, among=people)
    among = f"timepoints SEMI JOIN {people} USING (cohort, participant_id)"
    return read_visits(con, [asked.cohort], among=among, task=model.task)


def read_inputs(con: Connection, model: StoredModel, asked: Standing) -> Inputs:
    """What `renew` would forecast from, if `stand` and `rescale` ran now. This writes nothing."""
    require_same_meanings(con, model.task)
    members = f"SELECT cohort, participant_id FROM ({render('members')}) WHERE selection = ?"
    temporary(con, "stale", members, [asked.cohort])
    return _inputs(con, model, asked, _rescaling(con, model, asked).factors if asked.harmonise else {})


def _inputs(con: Connection, model: StoredModel, asked: Standing, factors: Factors) -> Inputs:
    """Those of the living in the temporary table `stale`."""
    con.execute(f"DELETE FROM stale WHERE (cohort, participant_id) IN ({render('dead')})", {"day": asked.day})
    visits = _visits(con, model, asked, "stale")
    folds = np.full(len(visits), -1)
    if asked.as_of:
        # The other folds' models learnt from what happened to this person after the date.
        trained = trained_people(con, model.run, asked.cohort)
        folds = visits[PERSON].merge(trained, how="left")["fold"].fillna(-1).to_numpy(int)
    return Inputs(visits, folds, factors)


def renew(
    con: Connection, model: StoredModel, asked: Standing, ready: tuple[Inputs, list[Part]] | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Replace the stale forecasts of a cohort or selection, with those that are `ready` or else with new ones.

    Returns the visits as the model saw them, and notes on what was withheld.
    """
    require_same_meanings(con, model.task)
    key = {"run": model.run, "model": model.name}
    stale = f"SELECT cohort, participant_id FROM ({render('followed', people='stale_forecasts')})"
    temporary(con, "stale", f"{stale} WHERE {_OURS} AND selection = $name", key | {"name": asked.cohort})
    theirs = "(cohort, participant_id) IN (SELECT (cohort, participant_id) FROM stale)"
    for table in (*FORECAST_TABLES, "stale_forecasts"):
        con.execute(f"DELETE FROM {table} WHERE {_OURS} AND {theirs}", key)
    inputs = _inputs(con, model, asked, _factors(con, model, asked))
    if ready and not inputs.equals(ready[0]):
        raise OvertakenError
    withheld = Counter[str]()
    for part in ready[1] if ready else compute(model, inputs, asked.months, asked.as_of):
        origins = part.origins.assign(**key)
        if part.courses is not None:
            _store(con, origins, part.courses, model.task)
        if part.risks is not None:
            store.insert(con, "risk_forecasts", origins.drop(columns="origin_month").join(part.risks))
        withheld += part.withheld
    return inputs.rescaled, [f"{count:,} people get no forecast of {what}." for what, count in withheld.items()]


def count_dead(con: Connection, asked: Standing) -> int:
    query = f"""SELECT count(*) FROM ({render("members")})
        WHERE selection = $name AND (cohort, participant_id) IN ({render("dead")})"""
    return con.execute(query, {"name": asked.cohort, "day": asked.day}).fetchall()[0][0]


def _store(con: Connection, origins: pd.DataFrame, forecast: pd.DataFrame, task: Task) -> None:
    def with_columns(table: pa.Table, columns: dict[str, str]) -> pa.Table:
        for name, column in columns.items():
            table = table.append_column(name, pa.array(forecast[column].to_numpy(), from_pandas=True))
        return table

    people, months = np.divmod(np.arange(len(forecast)), len(forecast) // len(origins))
    rows = pa.Table.from_pandas(origins, preserve_index=False).take(people)
    rows = rows.append_column("horizon_months", pa.array(months + 1))
    store.insert(con, "forecasts", with_columns(rows, {name: name for name in forecast if name in PREDICTED}))
    keys = rows.select(["run", "model", *PERSON, "horizon_months"])
    for target in (target for target in in_rows(task) if forecast[target.name].notna().any()):
        named = keys.append_column("target", pa.repeat(target.name, len(keys)))
        values = with_columns(named, value_columns(target, forecast.columns))
        store.insert(con, "other_forecasts", values.filter(forecast[target.name].notna().to_numpy()))
