"""The times from which the time to dementia is forecast, with what followed each."""

from dataclasses import replace

import pandas as pd

from cohortcast.dataset.features import panel_at
from cohortcast.dataset.selections import PERSON
from cohortcast.models.panel import Panel
from cohortcast.models.task import Task
from cohortcast.schema.catalogue import DAYS_PER_MONTH, L2C_MEASURES, MARKER, VISIT_DAYS
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

# A history describes only times after its last visit, so an origin is put this many months later.
_JUST_AFTER = 1e-6


def read_outcomes(con: Connection, visits: pd.DataFrame) -> pd.DataFrame:
    """By `person`: when `first_without` dementia, their `event`, its `end_month`, `deaths_known`."""
    people = visits.drop_duplicates("person")[["person", *PERSON]]
    found = con.execute(render("outcomes"), {"cohorts": list(people["cohort"].unique())}).df()
    return people.merge(found).set_index("person").drop(columns=PERSON)


def origins_at(visits: pd.DataFrame, times: pd.DataFrame, task: Task) -> Panel:
    """A pair for each of these times (`person`, `month`, `age`), with the history up to it.

    A visit that only repeats the diagnosis is left out. It may be on record for what followed, as the last without
    dementia, and then its time alone would give the outcome away.
    """
    stage = visits.groupby("person")["dx"].ffill()
    is_news = _has_measure(visits, task) | (stage != stage.groupby(visits["person"]).shift())
    return panel_at(visits[is_news], times.assign(month=times["month"] + _JUST_AFTER), task)


def at_landmark(inputs: pd.DataFrame, month: float, outcomes: pd.DataFrame, task: Task) -> Panel:
    """The people who were still followed, and free of dementia, at the landmark. `inputs` is what was known then."""
    inputs = inputs[_is_at_risk(inputs["person"], month, outcomes)]
    last = inputs.drop_duplicates("person", keep="last")
    times = last.assign(month=last["month"].clip(lower=month), age=last["age"] + (month - last["month"]) / 12)
    return _with_outcomes(origins_at(inputs, times, task), outcomes)


def at_visits(visits: pd.DataFrame, outcomes: pd.DataFrame, task: Task) -> Panel:
    """Each first visit, and each later one with a measure."""
    visits = visits[_is_at_risk(visits["person"], visits["month"], outcomes)]
    times = visits[_has_measure(visits, task) | ~visits["person"].duplicated()]
    return _with_outcomes(origins_at(visits, times, task), outcomes)


def _has_measure(visits: pd.DataFrame, task: Task) -> pd.Series:
    return visits[[*L2C_MEASURES, *(MARKER + name for name in task.extra_inputs)]].notna().any(axis=1)


def _is_at_risk(person: pd.Series, month: pd.Series | float, outcomes: pd.DataFrame) -> pd.Series:
    """The first diagnosis may come a little after a screening. A later one would admit only those who stayed well."""
    is_diagnosed = person.map(outcomes["first_without"]) <= month + VISIT_DAYS / DAYS_PER_MONTH
    return is_diagnosed & (person.map(outcomes["end_month"]) > month)


def _with_outcomes(panel: Panel, outcomes: pd.DataFrame) -> Panel:
    own = outcomes.loc[panel.pairs["person"]].reset_index(drop=True)
    years = ((own["end_month"] - panel.pairs["target_month"]) / 12).round(6).clip(lower=1e-6)
    found = {"target_years": years, "target_event": own["event"], "target_deaths_known": own["deaths_known"]}
    return replace(panel, pairs=panel.pairs.assign(**found))
