"""DuckDB connections that download nothing, and shorthand for using them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
from duckdb import DuckDBPyConnection as Connection

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

OFFLINE = {"autoinstall_known_extensions": "false"}
# The file is private until it is whole, so a write-ahead log would only be a second, more readable copy of its rows.
UNLOGGED = "RECOVERY_MODE 'no_wal_writes'"
_FEW_RECORDS = 30_000
_RESERVED = ("", "main", "memory", "system", "temp", "information_schema", "pg_catalog")


def scratch() -> Connection:
    """An in-memory connection, for SQL over frames."""
    con = duckdb.connect(config={**OFFLINE})
    con.execute("SET enable_progress_bar = false")
    return con


def fit_threads(con: Connection, records: int) -> None:
    """DuckDB shares out work by groups of many rows. With few, a second thread only spins, and slows the first."""
    con.execute("SET threads = 1" if records < _FEW_RECORDS else "RESET threads")


def catalog_of(path: Path) -> str:
    """What a plain client calls the database, and so what a user's own views may call it."""
    name = path.name.lstrip(".").partition(".")[0]
    return f"{name}_db" if name.lower() in _RESERVED else name


def attach(con: Connection, path: Path, name: str, *options: str) -> None:
    con.execute(f"ATTACH {literal(path)} AS {identifier(name)} ({', '.join([*options, 'TYPE duckdb'])})")


def use(con: Connection, path: Path, *options: str) -> None:
    """Make a file the connection's database. This sees a newly published one, which connect() would take from cache."""
    attach(con, path, catalog_of(path), *options)
    con.execute(f"USE {identifier(catalog_of(path), 'main')}")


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


def identifier(*parts: str) -> str:
    """Quote a name that a user chose, such as a schema's and a table's."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
