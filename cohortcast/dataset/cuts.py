"""What had been recorded by a given time.

A stored timepoint also holds what came later: a scan that joined it, a covariate, an age that was worked out. So a
history is derived again from the records on its side of the cut, by the SQL that derived the stored one.
"""

from collections.abc import Sequence
from datetime import date

import pandas as pd

from cohortcast.console.progress import log
from cohortcast.dataset.features import read_visits
from cohortcast.dataset.selections import PERSON, failing_members, measures_read
from cohortcast.models.task import Task
from cohortcast.schema.catalogue import DAYS_PER_MONTH, MARKER, VISIT_DAYS
from cohortcast.schema.definitions import stored_definitions, work_out
from cohortcast.schema.merging import MERGED_TABLES, merge, temporary
from cohortcast.schema.scales import convert, measures_converted
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

_RECORD = "USING (cohort, source, position)"
_VALUE = "(cohort, participant_id, month, marker, value)"
_WHO = ["selection", *PERSON]
# The columns in which models and studies get a covariate, where that is not its name.
_COLUMNS = {"sex": ["male", "female"]}


def day_of(when: date) -> int:
    """A date as a `clock_day`."""
    return (when - date(1970, 1, 1)).days


def visits_by_date(con: Connection, name: str, when: date, task: Task, among: str = "participants") -> pd.DataFrame:
    """A selection's usable visits as they stood at the end of a day. People whose visits have no date have none."""
    _cut(con, [name], task, among, day=day_of(when))
    return _visits_of(con, [name], task, later=False).dropna(subset="visit_date")


def landmark_split(
    con: Connection, visits: pd.DataFrame, months: float, task: Task
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The visits of the people with something on both sides of a month, numbered anew, and their inputs and targets."""
    names = list(visits["selection"].unique())
    _cut(con, names, task, "participants", months=months)
    inputs, later = (_visits_of(con, names, task, later=side) for side in (False, True))
    # A target keeps its stored time, but no value that was known by the landmark, such as an early scan.
    targets = later.merge(visits.loc[visits["month"] > months + 1e-9, [*_WHO, "clock_day", "month"]])
    kept = visits[_WHO].drop_duplicates().merge(inputs[_WHO].drop_duplicates()).merge(targets[_WHO].drop_duplicates())
    kept = kept.assign(person=range(len(kept)))
    visits, inputs, targets = (
        part.drop(columns="person").merge(kept).sort_values(["person", "month"], ignore_index=True)[visits.columns]
        for part in (visits, inputs, targets)
    )
    inputs = _on_stored_clock(inputs, visits)
    born = inputs.assign(born=inputs["month"] / 12 - inputs["age"]).groupby("person")["born"].last()
    return visits, inputs, targets.assign(age=targets["month"] / 12 - targets["person"].map(born))


def visits_by_month(con: Connection, visits: pd.DataFrame, months: float, task: Task) -> pd.DataFrame:
    """These people's usable visits as they stood at a month, under the same numbers."""
    names = list(visits["selection"].unique())
    _cut(con, names, task, "participants", months=months)
    inputs = _visits_of(con, names, task, later=False).drop(columns="person")
    inputs = inputs.merge(visits.drop_duplicates("person")[["person", *_WHO]])[visits.columns]
    return _on_stored_clock(inputs, visits)


def _on_stored_clock(inputs: pd.DataFrame, visits: pd.DataFrame) -> pd.DataFrame:
    """An early scan may join a visit only for want of a nearer, later one, and month 0 then moves."""
    moved = _day_zero(inputs) - _day_zero(visits)
    days = inputs["person"].map(moved.where(moved.abs().between(1e-3, VISIT_DAYS), 0))
    return inputs.assign(month=inputs["month"] + days / DAYS_PER_MONTH)


def late_covariates(con: Connection, cohorts: Sequence[str]) -> pd.DataFrame:
    """By person, the month in which each covariate was first recorded; only for those where it may be after 0.

    A measure that is defined from a covariate is as late as that is.
    """
    late = con.execute(render("late_covariates"), {"cohorts": list(cohorts)}).df()
    for definition in stored_definitions(con):
        if inputs := [name for own in definition.inputs for name in (own, MARKER + own) if name in late]:
            late[MARKER + definition.name] = late[inputs].max(axis=1)
    return late


def without_late(rows: pd.DataFrame, late: pd.DataFrame, at: pd.DataFrame | None = None) -> pd.DataFrame:
    """The rows without the covariates that were first recorded after them.

    `at` has each row's cohort, participant_id and month, where the rows themselves do not.
    """
    if late.empty:
        return rows
    found = (rows if at is None else at)[[*PERSON, "month"]].merge(late, how="left")
    blanked = {
        column: rows[column].mask((found[name] > found["month"] + 1e-9).to_numpy())
        for name in late.columns.drop(PERSON)
        for column in _COLUMNS.get(name, [name])
        if column in rows
    }
    return rows.assign(**blanked)


def _day_zero(visits: pd.DataFrame) -> pd.Series:
    return (visits["clock_day"] - visits["month"] * DAYS_PER_MONTH).groupby(visits["person"]).first()


def _cut(
    con: Connection, names: list[str], task: Task, among: str, *, months: float | None = None, day: int | None = None
) -> None:
    """Make the temporary tables that `_visits_of` reads: these people's records, their places, and the later ones."""
    defining = [name for definition in stored_definitions(con) for name in definition.inputs]
    needed = [*task.extra_inputs, *defining, *measures_read(con), *measures_converted(con)]
    temporary(con, "cut_records", render("cut_records", among=among), {"names": names, "needed": needed})
    temporary(con, "cut_placed", render("placed", records="cut_records"))
    temporary(con, "cut_later", render("later_records", placed="cut_placed"), {"months": months, "day": day})


def _visits_of(con: Connection, names: list[str], task: Task, *, later: bool) -> pd.DataFrame:
    """The visits that the records on one side of the cut give. The later ones keep their stored places and people."""
    temporary(con, "batch", f"FROM cut_records {'SEMI' if later else 'ANTI'} JOIN cut_later {_RECORD}")
    merge(con, f"FROM cut_placed SEMI JOIN cut_later {_RECORD}" if later else None)
    if later:
        con.execute(render("as_stored"))
    # For as long as they exist, these hide the stored tables of the same names from this connection.
    tables = [table for table in MERGED_TABLES if not (later and table == "participants")]
    for table in tables:
        temporary(con, table, render(table))
    work_out(con, stored_definitions(con), markers="temp.markers")
    if later:
        # What was worked out without an input that came early is not what the visit found.
        con.execute(
            f"""DELETE FROM temp.markers WHERE marker IN (SELECT name FROM defined_measures)
            AND {_VALUE} NOT IN (SELECT {_VALUE} FROM stored_values)"""
        )
    temporary(con, "equivalents", "FROM equivalents LIMIT 0")
    convert(con, table="temp.equivalents")
    visits = read_visits(con, names, task=task)
    if not later:
        visits = _chosen_by_then(con, names, visits)
    for table in (*tables, "equivalents"):
        con.execute(f"DROP TABLE temp.{table}")
    return visits


def _chosen_by_then(con: Connection, names: list[str], visits: pd.DataFrame) -> pd.DataFrame:
    """Without those who are in a selection only for what was recorded after the cut."""
    failing = pd.MultiIndex.from_frame(visits[_WHO]).isin(
        [(name, *person) for name in names for person in failing_members(con, name)]
    )
    if not failing.any():
        return visits
    left_out = visits.loc[failing, "person"].nunique()
    log.info(f"Left out {left_out:,} people who meet their selection's conditions only by what was recorded later.")
    kept = visits[~failing].reset_index(drop=True)
    return kept.assign(person=pd.factorize(kept["person"])[0])
