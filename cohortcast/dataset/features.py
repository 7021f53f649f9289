"""From stored timepoints to the panels that models see."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cohortcast.dataset.selections import require_selections
from cohortcast.errors import UserError, some
from cohortcast.models.panel import Panel
from cohortcast.models.paper import PAPER
from cohortcast.models.task import Task
from cohortcast.schema import store
from cohortcast.schema.catalogue import (
    CONVERTED,
    L2C_FEATURES,
    L2C_MEASURES,
    MARKER,
    MARKER_NAME,
)
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render


def read_visits(
    con: Connection,
    names: Sequence[str],
    *,
    at_least: int = 1,
    among: str = "timepoints",
    task: Task = PAPER,
) -> pd.DataFrame:
    """The usable visits of the people who have `at_least` of them, numbered by `person` in order of id.

    `selection` is the cohort or selection among `names` that they are read for; someone in two is there twice.
    A visit is usable if it has any target or input of the task.
    """
    require_selections(con, names)
    markers = task.extra_inputs
    counted = markers if task.markers_make_visits else []
    if not all(map(MARKER_NAME.fullmatch, markers)):
        raise UserError(f"A marker's name is lower-case letters, digits and _, unlike {some(markers)}.")
    timepoints = render("with_markers", among=among, markers=markers, counted=counted)
    query = f"""
        WITH members AS (FROM ({render("members")}) WHERE list_contains($names, selection))
        SELECT dense_rank() OVER (ORDER BY selection, cohort, participant_id) - 1 AS person
            , dense_rank() OVER (ORDER BY selection) - 1 AS cohort_number, *
        FROM (
            FROM ({render("usable_visits", timepoints=f"({timepoints})", counted=counted)})
            QUALIFY count(*) OVER (PARTITION BY cohort, participant_id) >= $at_least
        ) JOIN members USING (cohort, participant_id)
        ORDER BY person, month"""
    return con.execute(query, {"names": list(names), "at_least": at_least}).df()


def for_models(visits: pd.DataFrame) -> pd.DataFrame:
    """Only the numbers: models and workers never see an id or a date."""
    return visits.select_dtypes("number").drop(columns="clock_day", errors="ignore").reset_index(drop=True)


def read_pairs(con: Connection, visits: pd.DataFrame, task: Task = PAPER) -> pd.DataFrame:
    """Every history and later visit of these people, with the answers."""
    if task.extra_inputs:
        # More timepoints may be visits than the stored rows know of, so the same SQL is run again.
        pairs = _features(for_models(visits), visits, _measures(task), last_only=False)
    else:
        con.register("_people", visits[["person", "cohort", "participant_id"]].drop_duplicates("person"))
        query = f"""SELECT person, history_month, {", ".join(L2C_FEATURES)}
            FROM l2c_features JOIN _people USING (cohort, participant_id)
            ORDER BY person, history_month, target_month"""
        pairs = con.execute(query).df()
    found = visits[["person"]].assign(target_month=visits["month"], **answers(visits, task))
    return pairs.join(pairs[["person", "target_month"]].merge(found, how="left").iloc[:, 2:])


def answers(visits: pd.DataFrame, task: Task) -> dict[str, np.ndarray]:
    """What these visits found, under the names that it has in a panel's pairs."""
    found = measured(visits)
    return {target.answer: found[target.column].to_numpy() for target in (*PAPER.targets, *task.targets)}


def measured(visits: pd.DataFrame) -> pd.DataFrame:
    """Without the values that were converted from another test, which are inputs and never truth."""
    flags = {name.removeprefix(CONVERTED): visits[name] == 1 for name in visits if name.startswith(CONVERTED)}
    return visits.assign(**{name: visits[name].mask(is_converted) for name, is_converted in flags.items()})


def panel_for(visits: pd.DataFrame, targets: pd.DataFrame, task: Task = PAPER) -> Panel:
    """Describe later times (`person`, `month`, `age`) from whole histories, by the SQL that training used."""
    visits = for_models(visits)
    return Panel(visits, _features(visits, targets, _measures(task), last_only=True), task=task)


def panel_at(visits: pd.DataFrame, times: pd.DataFrame, task: Task) -> Panel:
    """Describe each time from the visits before it."""
    visits = for_models(visits)
    return Panel(visits, _features(visits, times, _measures(task), last_only=False, latest=True), task=task)


def _measures(task: Task) -> list[str]:
    return [*L2C_MEASURES, *(MARKER + name for name in task.extra_inputs)]


def _features(
    visits: pd.DataFrame, targets: pd.DataFrame, measures: list[str], *, last_only: bool, latest: bool = False
) -> pd.DataFrame:
    query = render(
        "l2c",
        visits="visits",
        targets="targets",
        person="person",
        measures=measures,
        last_only=last_only,
        latest=latest,
        answers=False,
    )
    with store.scratch() as con:
        con.register("visits", visits)
        con.register("targets", targets[["person", "month", "age"]])
        return con.execute(f"{query} ORDER BY person, history_month, target_month").df()


def months_ahead(visits: pd.DataFrame, horizons: np.ndarray) -> pd.DataFrame:
    """Targets at these horizons after each person's last visit: one row of them, or one per person."""
    last = visits.drop_duplicates("person", keep="last")
    ahead = np.broadcast_to(horizons, (len(last), horizons.shape[-1]))
    columns = {
        "person": np.broadcast_to(last[["person"]].to_numpy(), ahead.shape),
        "month": last[["month"]].to_numpy() + ahead,
        "age": last[["age"]].to_numpy() + ahead / 12,
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})
