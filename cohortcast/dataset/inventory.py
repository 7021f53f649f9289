"""What a database holds."""

from cohortcast.schema import store
from cohortcast.schema.store import Connection


def read_cohorts(con: Connection) -> dict[str, dict]:
    """Each one's row of `cohorts`, under its name."""
    return {row["cohort"]: row for row in store.rows(con, "FROM cohorts ORDER BY cohort")}


def count_records(con: Connection, cohort: str) -> int:
    return store.column(con, "SELECT count(*) FROM records WHERE cohort = ?", cohort)[0]
