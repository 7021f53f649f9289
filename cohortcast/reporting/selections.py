"""How each selection's people were chosen."""

from collections.abc import Iterator

import pandas as pd

from cohortcast.reporting.disclosure import near, rounded
from cohortcast.reporting.page import Table
from cohortcast.schema import store
from cohortcast.schema.store import Connection


def by_selection(table: str) -> str:
    """SQL for a run's rows about people, under the names that it was given. Ids become unique across cohorts."""
    return f"""(
        SELECT {table}.*
            REPLACE (coalesce(selection, cohort) AS cohort, cohort || ':' || participant_id AS participant_id)
        FROM {table} LEFT JOIN run_members USING (run, cohort, participant_id)
    )"""


def cohorts_behind(con: Connection, runs: list[str], name: str) -> list[str]:
    """The cohorts from which these runs took the people of a cohort or selection."""
    query = "SELECT DISTINCT cohort FROM run_members WHERE list_contains(?, run) AND selection = ? ORDER BY 1"
    return store.column(con, query, runs, name) or [name]


def read_steps(con: Connection, runs: list[str]) -> pd.DataFrame:
    """The steps as these runs found them, or with no run, as they are now."""
    if not runs:
        return con.execute("SELECT '' AS run, * FROM selection_steps ORDER BY ALL").df()
    return con.execute("FROM run_steps WHERE list_contains(?, run) ORDER BY ALL", [runs]).df()


def step_tables(steps: pd.DataFrame, counts: dict[str, list[int]]) -> Iterator[Table]:
    """`counts` has the page's other exact counts. Those of a selection are all rounded if one is near any other."""
    others = [0, *(count for own in counts.values() for count in own), *steps["people"]]
    for (run, name), own in steps.groupby(["run", "selection"]):
        people = own["people"].map(rounded) if any(near(count, others) for count in own["people"]) else own["people"]
        when = f"as the run {run} found it" if run else "as it is now"
        yield Table(
            f"The selection {name}. The people left after each condition at baseline, {when}.",
            own[["step", "condition"]].assign(people=people),
        )
