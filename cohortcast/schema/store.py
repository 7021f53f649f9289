"""Opening the database: `read` for readers, and `write`, through which every change goes.

A writer changes a private copy and renames it over the live file. Readers are never blocked, and a
crash at any moment leaves either the old state or the new one.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
from duckdb import DuckDBPyConnection as Connection

from cohortcast.errors import UserError
from cohortcast.progress import log

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


Database = str | os.PathLike[str] | None
# Read from the file names, so that a reader need not import Alembic.
REVISIONS = sorted(p.name[:4] for p in (Path(__file__).parents[1] / "migrations/versions").glob("[0-9]*.py"))
_OFFLINE = {"autoinstall_known_extensions": "false"}


def locate(db: Database) -> Path:
    return Path(db or os.environ.get("COHORTCAST_DB") or "cohortcast.duckdb").expanduser().resolve()


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def output_path(db: Database, file: str | os.PathLike[str]) -> Path:
    """Where to write a file that the user named, which must not be the database."""
    path = Path(file).expanduser().resolve()
    if path == locate(db) or path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write to {path}. Give a file name, other than the database's, in an existing folder.")
    return path


def now() -> datetime:
    """The time as it is stored: UTC, with no zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def scratch() -> Connection:
    """An in-memory connection, for SQL over frames."""
    con = duckdb.connect(config={**_OFFLINE})
    con.execute("SET enable_progress_bar = false")
    return con


@contextmanager
def read(db: Database) -> Iterator[Connection]:
    """A read-only view of the database as it is now."""
    path = locate(db)
    if not path.is_file():
        raise UserError(f"There is no database at {path}. Run 'cohortcast ingest' first, or pass --db.")
    # ATTACH sees a newly published file, where connect() would reuse this process's cached one.
    with scratch() as con:
        _attach(con, path, "store", "READ_ONLY, ")
        con.execute("USE store")
        if (found := revision(con)) not in (None, *REVISIONS):
            raise UserError(
                f"{path} was written by a newer cohortcast (format {found}; this release knows formats "
                f"up to {REVISIONS[-1]}). Upgrade cohortcast to open it."
            )
        yield con


@contextmanager
def read_current(db: Database) -> Iterator[Connection]:
    """Like `read`, for code that relies on today's tables: an older database is migrated first."""
    with read(db) as con:
        if revision(con) == REVISIONS[-1]:
            yield con
            return
    with write(db):
        pass
    with read(db) as con:
        yield con


def revision(con: Connection) -> str | None:
    try:
        return column(con, "SELECT version_num FROM alembic_version")[0]
    except (duckdb.CatalogException, IndexError):
        return None


@contextmanager
def write(db: Database, *, rewrite: bool = False) -> Iterator[Connection]:
    """One transaction on a migrated copy, published only if the block ends without an error.

    Deleted rows stay in a DuckDB file until their space is reused; `rewrite` leaves them behind.
    """
    from filelock import FileLock, Timeout

    path = locate(db)
    draft = beside(path, "draft")
    if not path.parent.is_dir() or path.is_dir():
        raise UserError(f"Cannot create a database at {path}. Give --db a file name in an existing folder.")
    try:
        with ExitStack() as held:
            lock = FileLock(beside(path, "lock"))
            try:
                held.enter_context(lock.acquire(timeout=2))
            except Timeout:
                log.info("Waiting for another cohortcast command to finish writing.")
                held.enter_context(lock.acquire())
            _discard(draft)
            held.callback(_discard, draft)
            current = _copy_live(path, draft, held)
            before = _signature(path)
            with _transaction(draft, migrate=not current) as con:
                yield con
            if rewrite:
                _rewrite(draft)
            if _signature(path) != before:
                raise UserError(f"Another program changed {path} meanwhile. Close it and run this again.")
            _publish(draft, path)
    except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        raise UserError(f"Could not write {path}, which is unchanged: {error}") from None


@contextmanager
def attempt(con: Connection) -> Iterator[None]:
    """A part of a write that can fail alone. The copy is private, so committing early shows nobody anything."""
    con.execute("COMMIT; BEGIN")
    try:
        yield
    except UserError:
        con.execute("ROLLBACK; BEGIN")
        raise


def insert(con: Connection, table: str, frame: pd.DataFrame | pa.Table) -> None:
    """Add a frame's rows to a table by column name. NaN becomes NULL."""
    if len(frame):
        con.register("_rows", frame)
        con.execute(f"INSERT INTO {table} BY NAME FROM _rows")
        con.unregister("_rows")


def column(con: Connection, query: str, *parameters: object) -> list:
    """The first column of a query's result."""
    return [row[0] for row in con.execute(query, parameters).fetchall()]


def rows(con: Connection, query: str, *parameters: object) -> list[dict]:
    """A query's result, as one dictionary per row."""
    found = con.execute(query, parameters).fetchall()
    return [dict(zip((c[0] for c in con.description), row, strict=True)) for row in found]


def filled_columns(con: Connection, relation: str, names: list[str], *parameters: object) -> list[str]:
    """Those of the columns that hold any value."""
    counts = rows(con, f"SELECT count(COLUMNS({names})) FROM {relation}", *parameters)[0]
    return [name for name in names if counts[name]]


def literal(text: object) -> str:
    """Quote text for the few statements that take no bound parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def _attach(con: Connection, path: Path, name: str, mode: str = "") -> None:
    try:
        con.execute(f"ATTACH {literal(path)} AS {name} ({mode}TYPE duckdb)")
    except duckdb.Error as error:
        if "set lock" in str(error) or "handle conflict" in str(error):
            raise UserError(
                f"Another program holds {path} open for writing. Close it there, or open it read-only: "
                "duckdb.connect(path, read_only=True)."
            ) from None
        raise UserError(f"Cannot open {path} as a database: {error}") from None


def _copy_live(path: Path, draft: Path, held: ExitStack) -> bool:
    """Copy the database, if there is one, and say whether its format is current."""
    if not path.exists():
        # A log left by a deleted database would be replayed into the new one.
        beside(path, "wal").unlink(missing_ok=True)
        return False
    if beside(path, "wal").exists():
        # A client's committed changes are still in its log. A clean close moves them into the file.
        with scratch() as con:
            _attach(con, path, "store")
            con.execute("CHECKPOINT store")
    # Our read lock keeps other writers out. Closing any descriptor of the file would release it,
    # so both stay open until after the rename. Windows cannot rename over an open file.
    with ExitStack() as opened:
        source = opened.enter_context(path.open("r+b"))
        current = revision(opened.enter_context(read(path))) == REVISIONS[-1]
        draft.touch(mode=0o600)
        shutil.copymode(path, draft)
        with draft.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 22)
        if os.name != "nt":
            held.push(opened.pop_all())
    return current


@contextmanager
def _transaction(draft: Path, *, migrate: bool) -> Iterator[Connection]:
    import sqlalchemy as sa

    url = sa.URL.create("duckdb", database=str(draft))
    engine = sa.create_engine(
        url, poolclass=sa.NullPool, pool_reset_on_return=None, connect_args={"config": {**_OFFLINE}}
    )
    with _as_duckdb_errors(), engine.connect() as connection:
        con = connection.connection.driver_connection
        assert con is not None
        con.execute("SET enable_progress_bar = false")
        if migrate:
            from cohortcast.migrations import upgrade

            with connection.begin():
                upgrade(connection)
        with connection.begin():
            yield con
        con.execute("CHECKPOINT")


@contextmanager
def _as_duckdb_errors() -> Iterator[None]:
    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except DBAPIError as error:
        raise error.orig or error from None


def _rewrite(draft: Path) -> None:
    fresh = beside(draft, "fresh")
    with scratch() as con:
        _attach(con, draft, "draft", "READ_ONLY, ")
        _attach(con, fresh, "fresh")
        shutil.copymode(draft, fresh)
        con.execute("COPY FROM DATABASE draft TO fresh; CHECKPOINT fresh")
    fresh.replace(draft)


def _signature(path: Path) -> tuple[object, ...]:
    status = path.stat() if path.exists() else None
    return (status and (status.st_ino, status.st_mtime_ns, status.st_size), beside(path, "wal").exists())


def _publish(draft: Path, path: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(path)
    if os.name != "nt":
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def _discard(draft: Path) -> None:
    for file in (draft, beside(draft, "fresh")):
        file.unlink(missing_ok=True)
        beside(file, "wal").unlink(missing_ok=True)
    shutil.rmtree(beside(draft, "tmp"), ignore_errors=True)
