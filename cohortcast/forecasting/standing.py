"""Standing forecasts: making them from a stored run, and renewing them for the people who changed."""

import json
from collections import Counter
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortcast.console.progress import counted
from cohortcast.dataset.cuts import day_of, visits_by_date
from cohortcast.dataset.duplicates import trained_people
from cohortcast.dataset.features import months_ahead, read_visits
from cohortcast.dataset.selections import PERSON
from cohortcast.dataset.targets import require_same_meanings
from cohortcast.errors import UserError
from cohortcast.evaluation.values import in_rows, value_columns
from cohortcast.forecasting.risks import risks_of
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.forecasting.withholding import withhold
from cohortcast.models.task import Task
from cohortcast.models.training_scale import Factors, factors_by_person, find_rescaling, on_own_scale, on_training_scale
from cohortcast.schema import store
from cohortcast.schema.catalogue import DAYS_PER_MONTH, FORECAST_TABLES
from cohortcast.schema.run_tables import PREDICTED
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

_ROWS_AT_ONCE = 120_000
_OURS = "run = $run AND model = $model"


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
    if model.settings.get("recalibration"):
        raise UserError(
            "This model was recalibrated to volumes as they were measured, so --harmonise would correct it twice. "
            "Leave out --harmonise, or use the model as it was exported."
        )
    key = {"run": model.run, "model": model.name, "name": asked.cohort}
    found = find_rescaling(model.profile, _visits(con, model, asked, "participants"))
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


def _factors(con: Connection, model: StoredModel, asked: Standing) -> Factors:
    query = "SELECT factors FROM standing_forecasts WHERE run = ? AND model = ? AND cohort = ?"
    return json.loads(store.column(con, query, model.run, model.name, asked.cohort)[0] or "{}")


def _visits(con: Connection, model: StoredModel, asked: Standing, people: str) -> pd.DataFrame:
    """What may be used of those in the table `people`."""
    if asked.as_of:
        return visits_by_date(con, asked.cohort, asked.as_of, model.task, among=people)
    among = f"timepoints SEMI JOIN {people} USING (cohort, participant_id)"
    return read_visits(con, [asked.cohort], among=among, task=model.task)


def renew(con: Connection, model: StoredModel, asked: Standing) -> tuple[pd.DataFrame, list[str]]:
    """Replace the stale forecasts of a cohort or selection.

    Returns the visits as the model saw them, and notes on what was withheld.
    """
    require_same_meanings(con, model.task)
    key, months = {"run": model.run, "model": model.name}, asked.months
    stale = f"SELECT cohort, participant_id FROM ({render('followed', people='stale_forecasts')})"
    con.execute(
        f"CREATE OR REPLACE TEMP TABLE stale AS {stale} WHERE {_OURS} AND selection = $name",
        key | {"name": asked.cohort},
    )
    theirs = "(cohort, participant_id) IN (SELECT (cohort, participant_id) FROM stale)"
    for table in (*FORECAST_TABLES, "stale_forecasts"):
        con.execute(f"DELETE FROM {table} WHERE {_OURS} AND {theirs}", key)
    con.execute(f"DELETE FROM stale WHERE (cohort, participant_id) IN ({render('dead')})", {"day": asked.day})
    visits, fold = _visits(con, model, asked, "stale"), -1
    factors = factors_by_person(_factors(con, model, asked), visits)
    visits = on_training_scale(visits, factors)
    if asked.as_of:
        # The other folds' models learnt from what happened to this person after the date.
        fold = (
            visits[PERSON]
            .merge(trained_people(con, model.run, asked.cohort), how="left")["fold"]
            .fillna(-1)
            .to_numpy(int)
        )
    parts = visits.groupby([np.broadcast_to(fold, len(visits)), visits["person"] // (_ROWS_AT_ONCE // months)])
    withheld = Counter[str]()
    for (own_fold, _), part in counted(parts, "Forecasting", parts.ngroups):
        last = _origins(part, asked.as_of)
        origins = last[[*PERSON, "month", "visit_date", "clock_day"]].set_axis(
            [*PERSON, "origin_month", "origin_date", "origin_day"], axis=1
        )
        origins, forecast = origins.assign(**key).reset_index(drop=True), None
        if model.gives_courses:
            horizons = np.arange(1, months + 1)
            rows = pa.Table.from_pandas(origins, preserve_index=False).take(np.repeat(np.arange(len(last)), months))
            rows = rows.append_column("horizon_months", pa.array(np.tile(horizons, len(last))))
            targets = months_ahead(last, horizons)
            forecast = model.forecast(part, targets, own_fold)
            if not model.members[0].infers:
                withheld += withhold(forecast, part, last, model.task, model.profile)
            forecast = on_own_scale(forecast, targets["person"], factors, model.task)
            _store(con, rows, forecast, model.task)
        if model.gives_risks or model.task.has_diagnosis:
            risks = risks_of(model, part, last, forecast, own_fold)
            store.insert(con, "risk_forecasts", origins.drop(columns="origin_month").join(risks))
    return visits, [f"{count:,} people get no forecast of {what}." for what, count in withheld.items()]


def count_dead(con: Connection, asked: Standing) -> int:
    query = f"""SELECT count(*) FROM ({render("members")})
        WHERE selection = $name AND (cohort, participant_id) IN ({render("dead")})"""
    return con.execute(query, {"name": asked.cohort, "day": asked.day}).fetchall()[0][0]


def _store(con: Connection, rows: pa.Table, forecast: pd.DataFrame, task: Task) -> None:
    def with_columns(table: pa.Table, columns: dict[str, str]) -> pa.Table:
        for name, column in columns.items():
            table = table.append_column(name, pa.array(forecast[column].to_numpy(), from_pandas=True))
        return table

    store.insert(con, "forecasts", with_columns(rows, {name: name for name in forecast if name in PREDICTED}))
    keys = rows.select(["run", "model", *PERSON, "horizon_months"])
    for target in (target for target in in_rows(task) if forecast[target.name].notna().any()):
        named = keys.append_column("target", pa.repeat(target.name, len(keys)))
        values = with_columns(named, value_columns(target, forecast.columns))
        store.insert(con, "other_forecasts", values.filter(forecast[target.name].notna().to_numpy()))


def _origins(visits: pd.DataFrame, as_of: date | None) -> pd.DataFrame:
    """The time from which each person's horizons count: their last visit, or the date."""
    last = visits.drop_duplicates("person", keep="last")
    if as_of is None:
        return last
    since = (day_of(as_of) - last["clock_day"]) / DAYS_PER_MONTH
    return last.assign(
        month=last["month"] + since, age=last["age"] + since / 12, visit_date=as_of, clock_day=day_of(as_of)
    )
