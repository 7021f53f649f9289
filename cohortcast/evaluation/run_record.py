"""The record of a run. Until it is published, its finished work is kept in a folder beside the database."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path

import pandas as pd
from filelock import BaseFileLock, Timeout

from cohortcast.dataset.selections import Selection
from cohortcast.errors import UserError, require_name
from cohortcast.etl.loading.withdrawals import without_withdrawn
from cohortcast.schema import access, store

_PACKAGES = "cohortcast duckdb numpy pandas scipy scikit-learn torch xgboost xgboost-cpu optuna leaspy prefect"
_RECORD = "run.json"


class _NameTakenError(UserError):
    """A refusal that another run name avoids."""


@dataclass
class Run:
    name: str
    kind: str
    settings: dict
    fingerprint: str
    folder: Path
    started_at: str
    simulated: bool = False
    training_profile: dict | None = None

    def publish(
        self,
        db: store.Database,
        tables: Iterable[tuple[str, pd.DataFrame]],
        notes: list[str],
        selections: list[Selection],
    ) -> None:
        """Store the run and all its rows in one write, with the people that it found in each selection."""
        self.simulated = any(selection.simulated for selection in selections)
        frozen = [row for own in selections for row in [("run_members", own.members), ("run_steps", own.steps)]]
        with store.write(db) as con:
            record = {
                "kind": self.kind,
                "settings": json.dumps(self.settings),
                "seed": self.settings["seed"],
                "data_fingerprint": self.fingerprint,
                "package_versions": json.dumps(package_versions()),
                "status": "finished",
                "simulated": self.simulated,
                "training_profile": json.dumps(self.training_profile) if self.training_profile else None,
                "notes": json.dumps(notes),
                "started_at": datetime.fromisoformat(self.started_at),
                "finished_at": store.now(),
            }
            for table, rows in [("runs", pd.DataFrame([record])), *frozen, *tables]:
                store.insert(con, table, without_withdrawn(con, rows).assign(run=self.name))
        self.discard()

    def discard(self) -> None:
        """Delete the work that was kept for resuming."""
        _remove(self.folder)


def package_versions() -> dict[str, str]:
    found = {}
    for name in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def fingerprint(*frames: pd.DataFrame) -> str:
    hashes = (pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes() for frame in frames)
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def folder_of(db: store.Database, name: str) -> Path:
    # A hash, since a run's name is any text.
    return store.beside(store.locate(db), "unfinished") / hashlib.sha256(name.encode()).hexdigest()[:16]


def unfinished(db: store.Database) -> list[dict]:
    """The records of the runs that were interrupted, or are still going."""
    folders = sorted(folder_of(db, "").parent.glob("*"))
    return [record for folder in folders if (record := _read_record(folder))]


def require_free(db: store.Database, name: str | None) -> None:
    if name is not None:
        require_name("run", name)
        if name in finished(db):
            raise _NameTakenError(
                f"There is already a finished run named '{name}'. Choose another --run name, or remove it with "
                "'cohortcast runs --delete'. A benchmark can also take --models that it lacks."
            )


@contextmanager
def begin(db: store.Database, name: str | None, kind: str, settings: dict, data: str) -> Iterator[Run]:
    """Start a run, or take up an interrupted one. With no name it gets the first free `kind`-N."""
    # Now, and not after hours of training.
    store.require_writable(db)
    for candidate in [name] if name else (f"{kind}-{n}" for n in count(1)):
        run = Run(
            candidate, kind, json.loads(json.dumps(settings)), data, folder_of(db, candidate), store.now().isoformat()
        )
        try:
            lock = _claim(db, run)
            break
        except _NameTakenError:
            if name:
                raise
        except OSError as error:
            raise _no_folder(run.folder, error) from None
    try:
        yield run
    except OSError as error:
        raise UserError(f"The run '{run.name}' stopped: {error}. Mend that, and run it again to resume.") from None
    finally:
        if not _has_work(run.folder):
            _remove(run.folder)
        # So that a colleague can resume or delete it.
        with suppress(OSError):
            for path in run.folder.rglob("*"):
                access.share(path, store.locate(db))
        lock.release()


def discard_unfinished(db: store.Database, name: str) -> None:
    folder = folder_of(db, name)
    try:
        if folder.exists():
            lock = _lock(db, folder, name)
            try:
                shutil.rmtree(folder)
            finally:
                _remove(folder)
                lock.release()
    except OSError as error:
        raise _no_folder(folder, error) from None


def _no_folder(folder: Path, error: OSError) -> UserError:
    return UserError(
        f"Cannot use {folder.parent}, where runs keep their progress: {error}. Mend that; if the folder is a "
        "colleague's, they can share it (chmod -R g+rwX), or delete it with its unfinished runs."
    )


def _claim(db: store.Database, run: Run) -> BaseFileLock:
    lock = _lock(db, run.folder, run.name)
    try:
        if run.name in finished(db):
            _remove(run.folder)
        require_free(db, run.name)
        earlier = _read_record(run.folder) if _has_work(run.folder) else None
        if earlier:
            _require_unchanged(run.name, run.settings, run.fingerprint, earlier["settings"], earlier["fingerprint"])
            run.started_at = earlier["started_at"]
        else:
            record = json.dumps({k: v for k, v in vars(run).items() if k != "folder"})
            access.write_text(run.folder / _RECORD, record, store.locate(db))
    except BaseException:
        lock.release()
        raise
    return lock


def require_same(db: store.Database, name: str, settings: dict, data: str) -> str:
    """A finished run may stand in for a new one only if nothing has changed."""
    with store.read(db) as con:
        (run,) = store.rows(con, "FROM runs WHERE run = ?", name)
    _require_unchanged(name, settings, data, json.loads(run["settings"]), run["data_fingerprint"])
    return name


def _require_unchanged(name: str, settings: dict, data: str, earlier: dict, earlier_data: str) -> None:
    changed = [key for key in settings if settings[key] != earlier.get(key)]
    if changed or data != earlier_data:
        what = f"other settings ({', '.join(changed)})" if changed else "data that has since changed"
        raise _NameTakenError(
            f"The run '{name}' was started with {what}, so it cannot be resumed. Choose another --run name, or "
            "remove it with 'cohortcast runs --delete'."
        )


def _lock(db: store.Database, folder: Path, name: str) -> BaseFileLock:
    database = store.locate(db)
    for path in (folder.parent, folder):
        access.make_folder(path, database)
    lock = access.lock_at(folder / "lock", database)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise _NameTakenError(f"The run '{name}' is going on in another process. Wait for it, or stop it.") from None
    return lock


def finished(db: store.Database) -> list[str]:
    with store.read_current(db) as con:
        return store.column(con, "SELECT run FROM runs")


def _read_record(folder: Path) -> dict | None:
    with suppress(OSError, ValueError):
        return json.loads((folder / _RECORD).read_text())
    return None


def _has_work(folder: Path) -> bool:
    return any(folder.glob("*/*.done")) or any(folder.glob("*/*.trials"))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()
