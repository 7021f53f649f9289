"""From stored timepoints to the panels that models see."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cohortcast.dataset.selections import require_selections
from cohortcast.errors import UserError, require_known, some
from cohortcast.models.panel import Panel
from cohortcast.schema import store
from cohortcast.schema.catalogue import (
    CATALOGUE,
    DIAGNOSES,
    L2C_FEATURES,
    L2C_MEASURES,
    L2C_REGIONS,
    MARKER,
    MARKER_NAME,
    VISIT_FIELDS,
    summaries_of,
)
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render


def require_markers(con: Connection, cohorts: Sequence[str], markers: Sequence[str]) -> None:
    """Each marker must be a numeric measure that these cohorts hold, and not among the L2C features already."""
    numeric = [
        name for name in VISIT_FIELDS if CATALOGUE[name].kind == "number" and name not in (*L2C_MEASURES, *L2C_REGIONS)
    ]
    chosen = "WHERE list_contains(?, cohort)"
    held = store.filled_columns(con, f"timepoints {chosen}", numeric, cohorts)
    held += store.column(con, f"SELECT DISTINCT marker FROM markers {chosen}", cohorts)
    for marker in markers:
        require_known("extra marker of the training cohorts", marker, held)


def read_visits(
    con: Connection,
    names: Sequence[str],
    *,
    at_least: int = 1,
    among: str = "timepoints",
    markers: Sequence[str] = (),
) -> pd.DataFrame:
    """The usable visits of the people who have `at_least` of them, numbered by `person` in order of id.

    `selection` is the cohort or selection among `names` that they are read for; someone in two is there twice.
    A marker taken at a timepoint that is not usable, such as a lone PET scan, counts from the next visit on.
    """
    require_selections(con, names)
    if not all(map(MARKER_NAME.fullmatch, markers)):
        raise UserError(f"A marker's name is lower-case letters, digits and _, unlike {some(markers)}.")
    timepoints = render("with_markers", among=among, markers=markers)
    query = f"""
        WITH members AS (FROM ({render("members")}) WHERE list_contains($names, selection))
        SELECT dense_rank() OVER (ORDER BY selection, cohort, participant_id) - 1 AS person
            , dense_rank() OVER (ORDER BY selection) - 1 AS cohort_number, *
        FROM (
            FROM ({render("usable_visits", timepoints=f"({timepoints})")})
            QUALIFY count(*) OVER (PARTITION BY cohort, participant_id) >= $at_least
        ) JOIN members USING (cohort, participant_id)
        ORDER BY person, month"""
    return con.execute(query, {"names": list(names), "at_least": at_least}).df()


def for_models(visits: pd.DataFrame) -> pd.DataFrame:
    """Only the numbers: models and workers never see an id or a date."""
    return visits.select_dtypes("number").drop(columns="clock_day", errors="ignore").reset_index(drop=True)


def read_pairs(con: Connection, visits: pd.DataFrame, markers: Sequence[str] = ()) -> pd.DataFrame:
    """The materialised L2C rows of these visits' people, with the markers' columns computed by the same SQL."""
    con.register("_people", visits[["person", "cohort", "participant_id"]].drop_duplicates("person"))
    query = f"""
        SELECT person, history_month, {", ".join(L2C_FEATURES)}
            , (list_position({list(DIAGNOSES)}, target_diagnosis) - 1)::DOUBLE AS target_dx
            , target_mmse, target_ventricles_icv
        FROM l2c_features JOIN _people USING (cohort, participant_id)
        ORDER BY person, history_month, target_month"""
    pairs = con.execute(query).df()
    if markers:
        added = _features(for_models(visits), visits, _marker_columns(markers), last_only=False)
        pairs = pairs.join(added[[name for marker in _marker_columns(markers) for name in summaries_of(marker)]])
    return pairs


def panel_for(visits: pd.DataFrame, targets: pd.DataFrame, markers: Sequence[str] = ()) -> Panel:
    """Describe later times (`person`, `month`, `age`) from whole histories, by the SQL that training used."""
    visits = for_models(visits)
    return Panel(visits, _features(visits, targets, [*L2C_MEASURES, *_marker_columns(markers)], last_only=True))


def _marker_columns(markers: Sequence[str]) -> list[str]:
    return [MARKER + name for name in markers]


def _features(visits: pd.DataFrame, targets: pd.DataFrame, measures: list[str], *, last_only: bool) -> pd.DataFrame:
    query = render(
        "l2c",
        visits="visits",
        targets="targets",
        person="person",
        measures=measures,
        last_only=last_only,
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
