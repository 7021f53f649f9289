"""Housekeeping: withdrawing people, and listing or removing runs and sources."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cohortcast.errors import UserError, require_known, some
from cohortcast.features import require_cohorts
from cohortcast.flows import run_record
from cohortcast.schema import store
from cohortcast.schema.tables import metadata
from cohortcast.withdrawals import digest


def withdraw(cohort: str, ids: str | Sequence[str], *, db: store.Database = None) -> int:
    """Remove people and all their rows, and keep them out of later ingests. Returns how many were removed.

    The file is rewritten, so that nothing of theirs stays readable in it. This is never a Prefect flow,
    since the ids would be its parameters.
    """
    people = list(dict.fromkeys([ids] if isinstance(ids, str) else map(str, ids)))
    with store.read_current(db) as con:
        require_cohorts(con, [cohort])
        named = (
            "SELECT participant_id FROM records WHERE cohort = $1 UNION SELECT participant_id FROM "
            "data_issues WHERE cohort = $1"
        )
        known = set(
            store.column(con, named + " UNION SELECT participant_id FROM predictions WHERE cohort = $1", cohort)
        )
        gone = set(store.column(con, "SELECT id_sha256 FROM withdrawals WHERE cohort = ?", cohort))
    people = [person for person in people if digest(person) not in gone]
    if unknown := [person for person in people if person not in known]:
        raise UserError(f"The cohort '{cohort}' has no participant {some(map(repr, unknown))}. Nobody was withdrawn.")
    if people:
        with store.write(db, rewrite=True) as con:
            for table in (table for table in metadata.tables.values() if "participant_id" in table.columns):
                con.execute(
                    f"DELETE FROM {table.name} WHERE cohort = ? AND list_contains(?, participant_id)", [cohort, people]
                )
            con.executemany(
                "INSERT OR IGNORE INTO withdrawals VALUES (?, ?, ?)", [(cohort, digest(p), store.now()) for p in people]
            )
        # A failed scheduled refresh may have quoted one of their cells there.
        store.beside(store.locate(db), "refresh.log").unlink(missing_ok=True)
    return len(people)


def runs(*, delete: str | None = None, db: store.Database = None) -> pd.DataFrame:
    """The runs, finished or not, after deleting one with all its results and forecasts if asked."""
    if delete is not None:
        listed = runs(db=db)
        require_known("run", delete, list(listed["run"]))
        run_record.discard_unfinished(db, delete)
        if ((listed["run"] == delete) & (listed["status"] == "finished")).any():
            with store.write(db, rewrite=True) as con:
                for table in (table for table in metadata.tables.values() if "run" in table.columns):
                    con.execute(f"DELETE FROM {table.name} WHERE run = ?", [delete])
    with store.read_current(db) as con:
        found = store.rows(con, "FROM runs ORDER BY started_at")
    found = [row | {"settings": json.loads(row["settings"])} for row in found]
    names = {row["run"] for row in found}
    found += [
        r | {"run": r["name"], "status": "unfinished"} for r in run_record.unfinished(db) if r["name"] not in names
    ]
    rows = [
        (r["run"], r["kind"], r["status"], str(r["started_at"])[:19].replace("T", " "), _about(r["settings"]))
        for r in found
    ]
    return pd.DataFrame(rows, columns=["run", "kind", "status", "started_at", "about"])


def sources(*, forget: str | os.PathLike[str] | None = None, db: store.Database = None) -> pd.DataFrame:
    """The sources, after telling `refresh` to stop reading one if asked. Its data stays."""
    if forget is not None:
        path = require_known("source", str(Path(forget).expanduser().resolve()), list(sources(db=db)["path"]))
        with store.write(db) as con:
            con.execute("UPDATE sources SET watched = false WHERE path = ?", [path])
    with store.read_current(db) as con:
        return con.execute(
            "SELECT cohort, source, adapter, path, on_vanish, watched, read_at FROM sources ORDER BY 1, 2"
        ).df()


def _about(settings: dict) -> str:
    cohorts = some(settings.get("train") or [settings.get("cohort")])
    return f"{some(settings.get('models') or settings.get('features', []), 3)} on {cohorts}"
