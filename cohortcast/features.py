"""From stored timepoints to the panels that models see."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cohortcast.errors import require_known
from cohortcast.models.panel import Panel
from cohortcast.schema import store
from cohortcast.schema.catalogue import DIAGNOSES, L2C_FEATURES, L2C_MEASURES
from cohortcast.schema.store import Connection
from cohortcast.sql import render


def require_cohorts(con: Connection, names: Sequence[str]) -> None:
    known = store.column(con, "SELECT cohort FROM cohorts ORDER BY cohort")
    for name in names:
        require_known("cohort", name, known)


def read_visits(
    con: Connection, cohorts: Sequence[str], *, at_least: int = 1, among: str = "timepoints"
) -> pd.DataFrame:
    """The usable visits of the people who have `at_least` of them, numbered by `person` in order of id."""
    require_cohorts(con, cohorts)
    usable = render("usable_visits", timepoints=f"(FROM {among} WHERE list_contains($cohorts, cohort))")
    query = f"""
        SELECT dense_rank() OVER (ORDER BY cohort, participant_id) - 1 AS person, *
        FROM (FROM ({usable}) QUALIFY count(*) OVER (PARTITION BY cohort, participant_id) >= $at_least)
        ORDER BY person, month"""
    return con.execute(query, {"cohorts": list(cohorts), "at_least": at_least}).df()


def for_models(visits: pd.DataFrame) -> pd.DataFrame:
    """Only the numbers: models and workers never see an id or a date."""
    return visits.select_dtypes("number").reset_index(drop=True)


def read_pairs(con: Connection, visits: pd.DataFrame) -> pd.DataFrame:
    """The materialised L2C rows of these visits' people."""
    con.register("_people", visits[["person", "cohort", "participant_id"]].drop_duplicates("person"))
    query = f"""
        SELECT person, history_month, {", ".join(L2C_FEATURES)}
            , (list_position({list(DIAGNOSES)}, target_diagnosis) - 1)::DOUBLE AS target_dx
            , target_mmse, target_ventricles_icv
        FROM l2c_features JOIN _people USING (cohort, participant_id)
        ORDER BY person, history_month, target_month"""
    return con.execute(query).df()


def panel_for(visits: pd.DataFrame, targets: pd.DataFrame) -> Panel:
    """Describe later times (`person`, `month`, `age`) from whole histories, by the SQL that training used."""
    visits = for_models(visits)
    with store.scratch() as con:
        con.register("visits", visits)
        con.register("targets", targets[["person", "month", "age"]])
        features = render(
            "l2c", visits="visits", targets="targets", person="person", measures=L2C_MEASURES, last_only=True
        )
        return Panel(visits, con.execute(f"{features} ORDER BY person, target_month").df())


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
