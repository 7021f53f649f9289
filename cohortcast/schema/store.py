"""Opening the database: `read` for readers, and `write`, through which every change goes.

A writer changes a private copy and renames it over the live file. Readers are never blocked, and a
crash at any moment leaves either the old state or the new one.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from cohortcast.console.progress import log
from cohortcast.errors import UserError
from cohortcast.schema import access, obstacles
from cohortcast.schema.connections import Connection as Connection
from cohortcast.schema.connections import column as column
from cohortcast.schema.connections import filled_columns as filled_columns
from cohortcast.schema.connections import insert as insert
from cohortcast.schema.connections import literal as literal
from cohortcast.schema.connections import rows as rows
from cohortcast.schema.connections import scratch as scratch
from cohortcast.schema.connections import use
from cohortcast.schema.draft import Draft

Database = str | os.PathLike[str] | None
# Read from the file names, so that a reader need not import Alembic.
REVISIONS = sorted(p.name[:4] for p in (Path(__file__).parents[1] / "migrations/versions").glob("[0-9]*.py"))


class NoDatabaseError(UserError):
    """There is no file, or it is a DuckDB file of someone's own."""


def locate(db: Database) -> Path:
    if not isinstance(db, str | os.PathLike | None):
        raise UserError(f"db must be the path of the database file, not {type(db).__name__}.")
    name = db or os.environ.get("COHORTCAST_DB") or "cohortcast.duckdb"
    try:
        return Path(name).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise UserError(f"Cannot find the database {str(name)!r}: {error} Check --db.") from None


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def now() -> datetime:
    """The time as it is stored: UTC, with no zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def exists(db: Database) -> bool:
    """Whether there is a cohortcast database: false for no file, and for a DuckDB file of someone's own."""
    if not _is_file(locate(db)):
        return False
    with read(db) as con:
        return revision(con) is not None


def require_database(db: Database) -> None:
    """Refuse a database that does not exist, which `write` would create."""
    with read_current(db):
        pass


def require_writable(db: Database) -> None:
    """Refuse now what `write` would refuse only after long work."""
    with obstacles.explained(f"Cannot write {locate(db)}", (OSError,)):
        obstacles.require_writable(locate(db))


@contextmanager
def read(db: Database) -> Iterator[Connection]:
    """A read-only view of the database as it is now."""
    path = _require_file(locate(db))
    with obstacles.explained(f"Cannot read {path}"), scratch() as con:
        _open(con, path)
        yield con


@contextmanager
def read_current(db: Database) -> Iterator[Connection]:
    """Like `read`, for code that relies on today's tables: an older database is migrated first."""
    path = _require_file(locate(db))
    with obstacles.explained(f"Cannot read {path}"), scratch() as con:
        if (found := _open(con, path)) == REVISIONS[-1]:
            yield con
            return
    if found is None:
        raise NoDatabaseError(f"{path} is not a cohortcast database. Check --db, or run 'cohortcast ingest' first.")
    try:
        with write(db):
            pass
    except UserError as error:
        raise UserError(f"This release must first upgrade the database from format {found}. {error}") from None
    with read(db) as con:
        yield con


def revision(con: Connection) -> str | None:
    """The database's format, or None if it is not one of ours."""
    # Other programs use Alembic too, so its table alone says nothing. Two of ours are tried, lest one was dropped.
    for ours in ("l2c_features", "fitted_models"):
        with suppress(duckdb.CatalogException):
            query = f"SELECT max(version_num) FROM alembic_version WHERE NOT EXISTS (FROM {ours} LIMIT 0)"
            return column(con, query)[0]
    return None


@contextmanager
def write(db: Database, *, rewrite: bool = False) -> Iterator[Connection]:
    """One transaction on a migrated copy, published only if the block ends without an error.

    Deleted rows stay in a DuckDB file until their space is reused; `rewrite` leaves them behind, and so
    does `SET VARIABLE rewrite = true` within the block.
    """
    path = locate(db)
    failure = f"Could not write {path}, which is unchanged"
    of_the_file = (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException)
    with obstacles.explained(failure, of_the_file), ExitStack() as held:
        obstacles.require_writable(path)
        _wait_for_turn(path, held)
        _absorb_log(path)
        draft, live = Draft(path), held.enter_context(ExitStack())
        held.callback(draft.discard)
        # Our read lock keeps other writers out. Closing any descriptor of the file would release it,
        # so all stay open until after the rename. Windows cannot rename over an open file.
        found = _open(live.enter_context(scratch()), _require_file(path)) if path.exists() else REVISIONS[-1]
        draft.begin(live)
        if os.name == "nt":
            live.close()
        if found != REVISIONS[-1]:
            from cohortcast.schema.upgrading import upgrade

            upgrade(draft, found)
        with scratch() as con:
            draft.open_on(con)
            con.execute("BEGIN")
            yield con
            con.execute("COMMIT; CHECKPOINT")
            rewrite = rewrite or bool(column(con, "SELECT getvariable('rewrite')")[0])
        if rewrite:
            draft.rewrite()
        draft.publish()


@contextmanager
def attempt(con: Connection) -> Iterator[None]:
    """A part of a write that can fail alone. The copy is private, so committing early shows nobody anything."""
    con.execute("COMMIT; BEGIN")
    try:
        yield
    except UserError:
        con.execute("ROLLBACK; BEGIN")
        raise


def _is_file(path: Path) -> bool:
    with obstacles.explained(f"Cannot open {path}", (OSError,)):
        return path.is_file()


def _require_file(path: Path) -> Path:
    if not _is_file(path):
        raise NoDatabaseError(f"There is no database at {path}. Run 'cohortcast ingest' first, or pass --db.")
    return path


def _open(con: Connection, path: Path) -> str | None:
    """Open the database read-only on the connection, and return its format."""
    with obstacles.explained(f"Cannot open {path}", (duckdb.Error,)):
        try:
            use(con, path, "READ_ONLY")
        except duckdb.Error as error:
            if not obstacles.is_held(error):
                raise
            raise UserError(
                f"{obstacles.holder(error)} holds {path} open for writing. Close it there, or open it read-only: "
                "duckdb.connect(path, read_only=True)."
            ) from None
    if (found := revision(con)) not in (None, *REVISIONS):
        raise UserError(
            f"{path} was written by a newer cohortcast (format {found}; this release knows formats "
            f"up to {REVISIONS[-1]}). Upgrade cohortcast to open it."
        )
    return found


def _wait_for_turn(path: Path, held: ExitStack) -> None:
    lock = access.lock_at(beside(path, "lock"), path)
    try:
        held.enter_context(lock.acquire(timeout=2))
    except TimeoutError:
        log.info("Waiting for another cohortcast command to finish writing.")
        held.enter_context(lock.acquire())


def _absorb_log(path: Path) -> None:
    """Move into the file the committed changes that a client left in its write-ahead log."""
    wal = beside(path, "wal")
    if not path.exists():
        # A log left by a deleted database would be replayed into the new one.
        wal.unlink(missing_ok=True)
    if not wal.exists():
        return
    # A client that is still writing is refused here, so whoever is in the way below is a reader.
    with read(path):
        if not os.access(wal, os.W_OK):
            # It is a colleague's. Replace it with a copy that we may change.
            copy = beside(path, "draft.wal")
            copy.unlink(missing_ok=True)
            access.create(copy, path)
            copy.write_bytes(wal.read_bytes())
            copy.replace(wal)
    try:
        with scratch() as con:
            use(con, path)
            con.execute("CHECKPOINT")
    except duckdb.Error as error:
        if not obstacles.is_held(error):
            raise
        raise UserError(
            f"A program that was changing {path} ended without closing it, and left its last changes in {wal.name}. "
            f"They must be moved into the file, which takes a moment with no readers. {obstacles.holder(error)} has "
            f"it open: close that and run this again. Do not delete {wal.name}."
        ) from None
