"""Copying a database into a new file, which leaves its deleted rows behind and keeps everything else."""

import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import pairwise
from pathlib import Path

import duckdb

from cohortcast.schema.connections import UNLOGGED, Connection, attach, catalog_of, column, identifier, literal, rows

_OLD, _ROW = "the old file", identifier("place among the rows")
_DEFAULTED = """
    SELECT (schema_name, table_name), list(column_name) FROM duckdb_columns()
    WHERE column_default IS NOT NULL AND NOT internal GROUP BY ALL"""
Table = tuple[str, str]


def copy_database(con: Connection, source: Path, target: Path) -> None:
    """Copy a database, with the user's own tables, views, macros, sequences, types and indexes."""
    attach(con, source, _OLD, UNLOGGED)
    (version,) = column(con, "SELECT tags['storage_version'] FROM duckdb_databases() WHERE path IS NOT NULL")
    schemas = ["main", *column(con, "SELECT schema_name FROM duckdb_schemas() WHERE NOT internal")]
    _search(con, [_OLD], schemas)
    tables = con.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall()
    keys = rows(con, "FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY'")
    defaulted = dict(con.execute(_DEFAULTED).fetchall())
    fresh = catalog_of(source)
    attach(con, target, fresh, UNLOGGED, f"STORAGE_VERSION {literal(version.removesuffix('+'))}")
    _copy_definitions(con, fresh, schemas)
    # DuckDB's own copy of the rows ignores foreign keys, and then trips over them.
    parents, own_keys = _references(tables, keys)
    for table in TopologicalSorter(parents).static_order():
        old, new = identifier(_OLD, *table), identifier(fresh, *table)
        generated = [name for name in defaulted.get(table, []) if _is_generated(con, new, name)]
        stored = f"* EXCLUDE ({', '.join(map(identifier, generated))})" if generated else "*"
        if own_keys[table]:
            _copy_in_parts(con, f"SELECT {stored} FROM {old}", new, own_keys[table])
        else:
            con.execute(f"INSERT INTO {new} SELECT {stored} FROM {old}")
    con.execute(f"CHECKPOINT {identifier(fresh)}")


def _copy_definitions(con: Connection, fresh: str, schemas: list[str]) -> None:
    for schema in schemas:
        con.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(fresh, schema)}")
    # DuckDB makes the tables before the macros that their defaults call, so those must be found in the old file.
    _search(con, [fresh, _OLD], schemas)
    con.execute(f"COPY FROM DATABASE {identifier(_OLD)} TO {identifier(fresh)} (SCHEMA)")


def _search(con: Connection, catalogs: list[str], schemas: list[str]) -> None:
    search_path = ",".join(identifier(catalog, schema) for catalog in catalogs for schema in schemas)
    con.execute(f"SET search_path = {literal(search_path)}")


def _references(tables: list[Table], keys: list[dict]) -> tuple[dict[Table, list[Table]], dict[Table, list[dict]]]:
    """Each table's parents, and its keys that refer to itself. A key stays within its schema."""
    spelt = {(schema, name.lower()): (schema, name) for schema, name in tables}
    parents: dict[Table, list[Table]] = {table: [] for table in tables}
    own_keys = defaultdict(list)
    for key in keys:
        child = key["schema_name"], key["table_name"]
        # A table that referred to itself and was then renamed still gives its old name.
        parent = spelt.get((key["schema_name"], key["referenced_table"].lower()), child)
        if parent == child:
            own_keys[child].append(key)
        else:
            parents[child].append(parent)
    return parents, own_keys


def _is_generated(con: Connection, table: str, name: str) -> bool:
    """The catalogue shows such a column as one with a default. It differs in taking no value."""
    try:
        con.execute(f"EXPLAIN INSERT INTO {table} ({identifier(name)}) VALUES (NULL)")
    except duckdb.BinderException:
        return True
    return False


def _copy_in_parts(con: Connection, query: str, table: str, own_keys: list[dict]) -> None:
    """Copy rows in their order, starting a new statement at each one that refers to a row of the current one.

    DuckDB checks a key against earlier statements only. That is also why a row always lies after its parents.
    """
    con.execute(f"CREATE OR REPLACE TEMP TABLE _numbered AS SELECT row_number() OVER () AS {_ROW}, * FROM ({query})")
    links = []
    for key in own_keys:
        pairs = zip(key["constraint_column_names"], key["referenced_column_names"], strict=True)
        match = " AND ".join(f"child.{identifier(own)} = parent.{identifier(other)}" for own, other in pairs)
        links.append(f"SELECT child.{_ROW}, parent.{_ROW} FROM _numbered AS child JOIN _numbered AS parent ON {match}")
    starts = [1]
    for child, parent in con.execute(" UNION ALL ".join(links) + " ORDER BY 1").fetchall():
        if starts[-1] <= parent < child:
            starts.append(child)
    for start, end in pairwise([*starts, sys.maxsize]):
        part = f"{_ROW} >= {start} AND {_ROW} < {end}"
        con.execute(f"INSERT INTO {table} SELECT * EXCLUDE ({_ROW}) FROM _numbered WHERE {part}")
