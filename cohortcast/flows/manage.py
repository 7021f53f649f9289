"""Housekeeping: withdrawing people, removing cohorts, and listing or removing runs and sources."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cohortcast.console.progress import log
from cohortcast.dataset import selections
from cohortcast.dataset.harmonisation_upkeep import estimated_again
from cohortcast.dataset.inventory import count_records
from cohortcast.errors import UserError, require_known, some
from cohortcast.etl.loading import erasure
from cohortcast.etl.loading.cohort import Cohort, forget_source, source_path, store_paths, stored_sources
from cohortcast.etl.loading.ids import other_spellings
from cohortcast.etl.loading.summary import sizes
from cohortcast.evaluation import run_record
from cohortcast.evaluation.stored_runs import delete_run, read_runs
from cohortcast.forecasting.withdrawal import deleting_estimators
from cohortcast.runtime.arguments import checked
from cohortcast.schema import store


@dataclass
class Removed:
    """What `remove` deleted. `source` is None if the whole cohort went."""

    cohort: str
    source: str | None
    participants: int
    timepoints: int
    records: int
    is_selection: bool = False

    def __str__(self) -> str:
        if self.is_selection:
            return f"Removed the selection '{self.cohort}' and its forecasts. Its people and finished runs stay."
        what = f"{self.source} from the cohort '{self.cohort}'" if self.source else f"the cohort '{self.cohort}'"
        return (
            f"Removed {what}: {self.records:,} record(s), and with them {self.participants:,} participant(s) and "
            f"{self.timepoints:,} timepoint(s). The files are untouched, and finished runs keep their results."
        )


@checked
def withdraw(cohort: str, ids: str | int | Sequence[str | int], *, db: store.Database = None) -> int:
    """Remove people and all their rows, and keep them out of later ingests. Returns how many were removed.

    They also go from any other cohort that has the same data. The file is rewritten, so that nothing of theirs
    stays readable in it. This is never a Prefect flow, since the ids would be its parameters.

    Examples
    --------
    >>> cohortcast.withdraw("clinic", ["P007", "P012"])
    """
    given = list(dict.fromkeys(map(str, [ids] if isinstance(ids, str | int) else ids)))
    with store.read_current(db) as con:
        require_known("cohort", cohort, erasure.cohorts_with_people(con))
        people = erasure.still_to_withdraw(con, cohort, given)
        similar, tables = other_spellings(con, cohort, people), erasure.users_tables_with(con, given)
    if people:
        with store.write(db, rewrite=True) as con, estimated_again(con):
            store_paths(con, store.locate(db))
            with deleting_estimators(con, db):
                cohorts = erasure.withdraw_everywhere(con, cohort, people)
            selections.renew_selections(con)
        # A failed scheduled refresh may have quoted one of their cells there.
        store.beside(store.locate(db), "refresh.log").unlink(missing_ok=True)
        if others := [name for name in cohorts if name != cohort]:
            log.warning(f"Also withdrawn from {some(others, 20)}, which has the same data.")
    if similar:
        log.warning(f"The cohort also has {some(map(repr, similar))}, kept as someone else. If not, withdraw that too.")
    if tables:
        log.warning(f"Your own table(s) {some(tables, 20)} still hold the id. cohortcast does not change them.")
    return len(people)


@checked
def remove(cohort: str, source: str | os.PathLike[str] | None = None, *, db: store.Database = None) -> Removed:
    """Delete a cohort, a selection, or what one source gave. Finished runs keep their results; withdrawals hold.

    Examples
    --------
    >>> cohortcast.remove("clinic", "visits_2021.csv")
    """
    db = store.locate(db)
    with store.read_current(db) as con:
        selections.require_selections(con, [cohort])
        is_selection = cohort in selections.selection_names(con)
    if is_selection:
        return _remove_selection(db, cohort, source)
    with store.write(db, rewrite=True) as con, estimated_again(con):
        store_paths(con, db)
        known = Cohort.lookup(con, cohort, db)
        chosen = None if source is None else known.require_source(source_path(source))
        before = (*sizes(con, cohort), count_records(con, cohort))
        if chosen and len(known.sources) > 1:
            erasure.remove_source(con, cohort, chosen["source"])
        else:
            chosen = None
            selections.require_unused(con, cohort)
            erasure.remove_cohort(con, cohort)
        selections.renew_selections(con)
        after = (*sizes(con, cohort), count_records(con, cohort))
    # A scan that had joined one of its visits is now a timepoint of its own.
    participants, timepoints, records = (max(0, a - b) for a, b in zip(before, after, strict=True))
    return Removed(cohort, chosen["path"] if chosen else None, participants, timepoints, records)


def _remove_selection(db: store.Database, name: str, source: object) -> Removed:
    if source is not None:
        raise UserError(f"'{name}' is a selection, and has no sources. Name the cohort, or leave out --source.")
    with store.write(db) as con, estimated_again(con):
        selections.require_unused(con, name)
        selections.remove_selection(con, name)
    return Removed(name, None, 0, 0, 0, is_selection=True)


@checked
def runs(*, delete: str | None = None, db: store.Database = None) -> pd.DataFrame:
    """The runs, finished or not, after deleting one with all its results and forecasts if asked.

    Examples
    --------
    >>> cohortcast.runs(delete="first")
    """
    if delete is not None:
        listed = runs(db=db)
        require_known("run", delete, list(listed["run"]))
        run_record.discard_unfinished(db, delete)
        if ((listed["run"] == delete) & (listed["status"] == "finished")).any():
            with store.write(db, rewrite=True) as con:
                delete_run(con, delete)
    with store.read_current(db) as con:
        found = sorted(read_runs(con).values(), key=lambda row: row["started_at"])
    names = {row["run"] for row in found}
    found += [
        r | {"run": r["name"], "status": "unfinished"} for r in run_record.unfinished(db) if r["name"] not in names
    ]
    rows = [
        (r["run"], r["kind"], r["status"], str(r["started_at"])[:19].replace("T", " "), _about(r["settings"]))
        for r in found
    ]
    return pd.DataFrame(rows, columns=["run", "kind", "status", "started_at", "about"])


@checked
def sources(*, forget: str | os.PathLike[str] | None = None, db: store.Database = None) -> pd.DataFrame:
    """The sources, after telling `refresh` to stop reading one if asked. Its data stays.

    Examples
    --------
    >>> cohortcast.sources(forget="old_export.zip")
    """
    if forget is not None:
        path = require_known("source", str(source_path(forget)), list(sources(db=db)["path"]))
        with store.write(db) as con:
            store_paths(con, store.locate(db))
            forget_source(con, path)
    with store.read_current(db) as con:
        columns = ["cohort", "source", "adapter", "path", "on_vanish", "watched", "read_at"]
        return pd.DataFrame(stored_sources(con, store.locate(db)), columns=columns)


def _about(settings: dict) -> str:
    cohorts = some(settings.get("train") or [settings.get("cohort")])
    return f"{some(settings.get('models') or settings.get('features', []), 3)} on {cohorts}"
