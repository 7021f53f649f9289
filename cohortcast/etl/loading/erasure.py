"""Deleting what the user no longer wants stored: people, a source, or a cohort."""

import json
from pathlib import Path

from cohortcast.errors import UserError, some
from cohortcast.etl.files.ignoring import concealed, is_name
from cohortcast.etl.loading.cohort import update_cohort
from cohortcast.etl.loading.derive import DERIVED_TABLES, derive
from cohortcast.etl.loading.ids import define_key, other_spellings
from cohortcast.etl.loading.withdrawals import (
    digest,
    files_of,
    is_data_of,
    naming_withdrawn,
    origins_of,
    remember_origins,
)
from cohortcast.schema import store
from cohortcast.schema.catalogue import FORECAST_TABLES
from cohortcast.schema.store import Connection

_OF_SOURCES = ("stored_records", "data_issues", "unread", "declared_measures", "source_files", "sources")
_OF_FORECASTS = (
    "standing_forecasts",
    "stale_forecasts",
    *FORECAST_TABLES,
    "monitoring",
    "other_monitoring",
)
# A mean of fewer people, set against those who remain, gives away the one who left.
_FEWEST_DESCRIBED = 20


def remove_source(con: Connection, cohort: str, source: int) -> None:
    """Take away what a source gave, so that the cohort is as if it had never been ingested."""
    ours = "WHERE cohort = ? AND source = ?"
    remember_origins(con, cohort, origins_of(con, cohort, source))
    con.execute(
        f"CREATE OR REPLACE TEMP TABLE touched AS SELECT DISTINCT cohort, participant_id FROM stored_records {ours}",
        [cohort, source],
    )
    for table in _OF_SOURCES:
        con.execute(f"DELETE FROM {table} {ours}", [cohort, source])
    derive(con)
    update_cohort(con, cohort)


def remove_cohort(con: Connection, cohort: str) -> None:
    """Finished runs keep their results, and withdrawals go on holding."""
    remember_origins(con, cohort, origins_of(con, cohort))
    for table in (*_OF_SOURCES, *DERIVED_TABLES, *_OF_FORECASTS, "cohorts"):
        con.execute(f"DELETE FROM {table} WHERE cohort = ?", [cohort])


def still_to_withdraw(con: Connection, cohort: str, ids: list[str]) -> list[str]:
    """The ids that are not withdrawn yet. One that the database has never had is refused."""
    define_key(con)
    known = set(store.column(con, f"SELECT participant_id FROM ({_everyone()}) WHERE cohort = ?", cohort))
    gone = set(store.column(con, "SELECT id_sha256 FROM withdrawals WHERE cohort = ?", cohort))
    if unknown := [id_ for id_ in ids if id_ not in known and digest(id_) not in gone]:
        similar = other_spellings(con, cohort, unknown)
        hint = f" Did you mean {some(map(repr, similar))}?" if similar else ""
        raise UserError(
            f"The cohort '{cohort}' has no participant {some(map(repr, unknown))}. Nobody was withdrawn.{hint}"
        )
    return [id_ for id_ in ids if id_ in known]


def cohorts_with_people(con: Connection) -> list[str]:
    """The cohorts, with those that were removed but whose people are still in a run's results."""
    return store.column(con, f"SELECT cohort FROM cohorts UNION SELECT cohort FROM ({_everyone()}) ORDER BY 1")


def withdraw_everywhere(con: Connection, cohort: str, ids: list[str]) -> dict[str, list[str]]:
    """Withdraw people from a cohort and from any other that has the same data. Returns their ids in each."""
    define_key(con)
    found = {cohort: ids}
    elsewhere = con.execute(
        """SELECT cohort, source, list(DISTINCT participant_id) FROM stored_records
        WHERE cohort <> $1 AND id_key(participant_id) IN (SELECT id_key(id) FROM unnest($2::VARCHAR[]) AS given (id))
            -- A look-alike who is someone else here is someone else there.
            AND participant_id NOT IN (SELECT unnest($3::VARCHAR[]))
        GROUP BY ALL""",
        [cohort, ids, other_spellings(con, cohort, ids)],
    )
    for other, source, theirs in elsewhere.fetchall():
        rows = "(FROM stored_records WHERE cohort = $other AND source = $source)"
        if is_data_of(con, cohort, files_of(con, other, source), rows, other=other, source=source):
            found[other] = sorted({*found.get(other, []), *theirs})
    for name, people in found.items():
        withdraw_people(con, name, people)
    return found


def withdraw_people(con: Connection, cohort: str, ids: list[str]) -> None:
    con.execute(
        """INSERT OR REPLACE INTO withdrawals BY NAME
        SELECT $1 AS cohort, sha256(id) AS id_sha256, sha256(id_key(id)) AS key_sha256, $3 AS withdrawn_at
        FROM unnest($2::VARCHAR[]) AS given (id)""",
        [cohort, ids, store.now()],
    )
    # Their deleted rows would stay readable in the file.
    con.execute("SET VARIABLE rewrite = true")
    remember_origins(con, cohort, origins_of(con, cohort))
    _forget_summaries(con, cohort, ids)
    theirs = "WHERE cohort = $1 AND list_contains($2, participant_id)"
    files = set(store.column(con, f"SELECT DISTINCT file FROM stored_records {theirs}", cohort, ids))
    for table in _personal_tables():
        con.execute(f"DELETE FROM {table} {theirs}", [cohort, ids])
    # A corrected spelling leaves the old one's values listed as deleted.
    con.execute(
        """DELETE FROM data_issues WHERE cohort = $1 AND action = 'deleted'
            AND id_key(participant_id) IN (SELECT id_key(id) FROM unnest($2::VARCHAR[]) AS given (id))
            AND participant_id NOT IN (SELECT participant_id FROM stored_records WHERE cohort = $1)""",
        [cohort, ids],
    )
    _forget_files(
        con, cohort, files - set(store.column(con, "SELECT DISTINCT file FROM stored_records WHERE cohort = ?", cohort))
    )


def _our_tables() -> dict[str, list[str]]:
    """Each table's columns. This loads SQLAlchemy, which an ingest need not wait for."""
    from cohortcast.schema.tables import metadata

    return {name: table.columns.keys() for name, table in metadata.tables.items()}


def _personal_tables() -> list[str]:
    return [name for name, columns in _our_tables().items() if "participant_id" in columns]


def _everyone() -> str:
    return " UNION ".join(f"SELECT cohort, participant_id FROM {table}" for table in _personal_tables())


def _forget_summaries(con: Connection, cohort: str, ids: list[str]) -> None:
    """Delete those of a run's figures that rest on so few people that they describe the ones who leave."""
    runs = con.execute(
        """SELECT run, coalesce(selection, cohort), bool_and(leaves)
        FROM (
            SELECT *, cohort = $1 AND list_contains($2, participant_id) AS leaves
            FROM (SELECT run, cohort, participant_id FROM predictions
                UNION SELECT run, cohort, participant_id FROM risk_predictions)
        )
        LEFT JOIN run_members USING (run, cohort, participant_id)
        GROUP BY ALL HAVING bool_or(leaves)""",
        [cohort, ids],
    )
    for run, name, nobody_else in runs.fetchall():
        ours = "WHERE run = $1 AND cohort = $2"
        fewest = store.column(con, f"SELECT min(n) FROM cohort_comparisons {ours}", run, name)[0] or 0
        scored = ["scores", "score_intervals", "comparisons", "risk_calibration", "net_benefit"] * nobody_else
        for table in ["cohort_comparisons"] * (fewest < _FEWEST_DESCRIBED) + scored:
            con.execute(f"DELETE FROM {table} {ours}", [run, name])


def _forget_files(con: Connection, cohort: str, emptied: set[str]) -> None:
    """A file of one person's is often named after them, so the names go with the people."""
    named = store.column(con, "SELECT DISTINCT file FROM unread WHERE cohort = ?", cohort)
    files = sorted(emptied | naming_withdrawn(con, [cohort], named))
    for table in ("source_files", "unread", "data_issues"):
        kept = "AND participant_id IS NULL" if table == "data_issues" else ""
        con.execute(f"DELETE FROM {table} WHERE cohort = ? AND list_contains(?, file) {kept}", [cohort, files])
    for source in store.rows(con, "FROM sources WHERE cohort = ?", cohort):
        key = [cohort, source["source"]]
        notes = [note for note in json.loads(source["notes"]) if not any(file in note for file in files)]
        settings = json.loads(source["settings"])
        if telling := naming_withdrawn(con, [cohort], [word for word in settings.get("ignore", []) if is_name(word)]):
            settings["ignore"] = [concealed(word) if word in telling else word for word in settings["ignore"]]
        con.execute(
            "UPDATE sources SET notes = ?, settings = ? WHERE cohort = ? AND source = ?",
            [json.dumps(notes), json.dumps(settings), *key],
        )
        is_empty = not store.column(con, "SELECT 1 FROM stored_records WHERE cohort = ? AND source = ? LIMIT 1", *key)
        if is_empty and naming_withdrawn(con, [cohort], [Path(source["path"]).name]):
            for table in _OF_SOURCES:
                con.execute(f"DELETE FROM {table} WHERE cohort = ? AND source = ?", key)


def users_tables_with(con: Connection, ids: list[str]) -> list[str]:
    """The user's own tables in which one of the ids stands: in any text, or in a number column named as ids are."""
    columns = con.execute(
        """SELECT schema_name, table_name, column_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid)
        WHERE database_name = current_database() AND NOT (schema_name = 'main' AND list_contains($1, table_name))
            AND (data_type ~ '.*(VARCHAR|ENUM|JSON).*' OR column_name ~ '(?i).*(id|subj|part|pat|person).*')
        ORDER BY ALL""",
        [[*_our_tables(), "alembic_version"]],
    )
    found = []
    for schema, table, column in columns.fetchall():
        schema_sql, table_sql, column_sql = ('"' + name.replace('"', '""') + '"' for name in (schema, table, column))
        holds = f"""SELECT 1 FROM (SELECT DISTINCT {column_sql}::VARCHAR AS text FROM {schema_sql}.{table_sql})
            , unnest(?::VARCHAR[]) AS given (id)
            WHERE id_key(text) = id_key(id) OR (length(id) > 3 AND contains(lower(text), lower(id))) LIMIT 1"""
        name = table if schema == "main" else f"{schema}.{table}"
        if name not in found and store.column(con, holds, ids):
            found.append(name)
    return found
