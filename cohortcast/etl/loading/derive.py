"""Deriving participants, timepoints, cross-row findings and L2C features from the records."""

from cohortcast.errors import UserError
from cohortcast.schema import store
from cohortcast.schema.catalogue import FATE_FIELDS, FORECAST_TABLES, L2C_MEASURES, PERSON_FIELDS, SETTINGS
from cohortcast.schema.definitions import stored_definitions, work_out
from cohortcast.schema.merging import MERGED_TABLES, merge, temporary
from cohortcast.schema.scales import convert
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

# Raise this when the same files would give other data: refresh then reads and derives everything again.
RULES = 2
MAX_VISITS_PER_PERSON = 500
MAX_PAIRS = 20_000_000
DERIVED_TABLES = (*MERGED_TABLES, "equivalents", "l2c_features")
_TOUCHED = "(cohort, participant_id) IN (SELECT (cohort, participant_id) FROM touched)"


def derive(con: Connection) -> None:
    """Renew everything derived for the people in the temporary table `touched`."""
    temporary(con, "batch", "FROM stored_records SEMI JOIN touched USING (cohort, participant_id)")
    _refuse_crowds(con)
    present = merge(con)
    _refuse_mixed_clocks(con)
    # Site, scanner, death and last contact have checks of their own.
    compared = [name for name in PERSON_FIELDS if name in present and name not in SETTINGS + FATE_FIELDS]
    for name in ("varied", "overruled"):
        temporary(con, name, render(name, present=present, person_fields=compared))
    for table in DERIVED_TABLES:
        con.execute(f"DELETE FROM {table} WHERE {_TOUCHED}")
    con.execute(f"DELETE FROM data_issues WHERE reading IS NULL AND {_TOUCHED}")
    for table in MERGED_TABLES:
        con.execute(f"INSERT INTO {table} BY NAME {render(table)}")
    if set(present) & set(FATE_FIELDS):
        con.execute(render("fates"))
    con.execute(render("alive"))
    work_out(con, stored_definitions(con), _TOUCHED)
    convert(con, _TOUCHED)
    con.execute(f"INSERT INTO data_issues BY NAME {render('findings', present=present, person_fields=compared)}")
    materialise_features(con)
    _follow_forecasts(con)


def _follow_forecasts(con: Connection) -> None:
    """Record the touched people's visits beside their standing forecasts, which are then stale."""
    people = "(FROM (SELECT DISTINCT run, model FROM standing_forecasts), touched)"
    temporary(con, "outdated", f"SELECT * EXCLUDE (selection) FROM ({render('followed', people=people)})")
    if not store.column(con, "SELECT 1 FROM outdated LIMIT 1"):
        return
    # This loads SQLAlchemy, which most ingests need not wait for.
    from cohortcast.schema.run_tables import OWN_COLUMNS, PREDICTED, VALUE

    others = store.column(con, "(SELECT 1 FROM other_forecasts UNION ALL SELECT 1 FROM other_monitoring) LIMIT 1")
    con.execute(render("monitor", columns=PREDICTED, own_columns=OWN_COLUMNS, other_columns=others and list(VALUE)))
    con.execute("INSERT OR IGNORE INTO stale_forecasts FROM outdated")
    gone = "(cohort, participant_id) NOT IN (SELECT (cohort, participant_id) FROM participants)"
    for table in FORECAST_TABLES:
        con.execute(f"DELETE FROM {table} WHERE {_TOUCHED} AND {gone}")


def derive_cohort(con: Connection, cohort: str) -> None:
    """Renew everyone, by today's rules."""
    everyone = " UNION ".join(
        f"SELECT cohort, participant_id FROM {table} WHERE cohort = $1" for table in ("stored_records", "participants")
    )
    temporary(con, "touched", everyone, [cohort])
    derive(con)
    con.execute("UPDATE cohorts SET rules = ? WHERE cohort = ?", [RULES, cohort])


def materialise_features(con: Connection) -> None:
    """Add the L2C rows of the people in `touched`."""
    timepoints = "(FROM timepoints SEMI JOIN touched USING (cohort, participant_id))"
    temporary(con, "usable", render("usable_visits", timepoints=timepoints))
    pairs = "SELECT sum(n * (n - 1) // 2) FROM (SELECT count(*) AS n FROM usable GROUP BY cohort, participant_id)"
    if (count := store.column(con, pairs)[0] or 0) > MAX_PAIRS:
        raise UserError(f"These visits make {count:,} pairs, past the limit of {MAX_PAIRS:,}. Split the cohort.")
    # The columns of a measure that nobody has are left to be NULL, which saves their windows.
    person, measures = "cohort, participant_id", store.filled_columns(con, "usable", L2C_MEASURES)
    features = render(
        "l2c", visits="usable", targets="usable", person=person, measures=measures, last_only=False, answers=True
    )
    con.execute(f"INSERT INTO l2c_features BY NAME {features}")


def _refuse_crowds(con: Connection) -> None:
    crowded = con.execute(
        f"""SELECT participant_id, count(DISTINCT coalesce(visit_date::VARCHAR, month::VARCHAR, age::VARCHAR)) AS n
        FROM batch
        SEMI JOIN (SELECT participant_id FROM batch GROUP BY ALL HAVING count(*) > {MAX_VISITS_PER_PERSON})
            USING (participant_id)
        GROUP BY participant_id HAVING n > {MAX_VISITS_PER_PERSON}"""
    ).fetchone()
    if crowded:
        raise UserError(
            f"Participant '{crowded[0]}' has {crowded[1]:,} visits, past the limit of {MAX_VISITS_PER_PERSON} "
            "per person. Is the id column the right one?"
        )


def _refuse_mixed_clocks(con: Connection) -> None:
    """A file timed by age or month cannot be placed among the same person's dated visits."""
    if not store.column(con, "SELECT 1 FROM placed WHERE day IS NULL LIMIT 1"):
        return
    clash = con.execute(
        """SELECT file, clock
        FROM placed JOIN batch USING (cohort, source, position)
        JOIN (
            SELECT cohort, source, reading, file, count(visit_date) AS dates, count(month) AS months
            FROM batch GROUP BY ALL
        ) USING (cohort, source, reading, file)
        WHERE day IS NULL AND enrolled AND coalesce(month, age) IS NOT NULL
            AND CASE clock WHEN 'visit_date' THEN dates ELSE months END = 0"""
    ).fetchone()
    if clash:
        raise UserError(
            f"{clash[0]} has no {clash[1]}, but other visits of the same people are timed by {clash[1]}, so they "
            "cannot be put in order. Give all of a cohort's files the same kind of time."
        )
