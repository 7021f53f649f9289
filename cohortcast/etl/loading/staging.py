"""Putting a source's rows in temporary tables, in the order in which they overrule each other."""

import numpy as np
import pandas as pd
import pyarrow as pa

from cohortcast.etl.arrivals import Arrival
from cohortcast.etl.rows import CELL, MARKER_VALUES
from cohortcast.etl.source import Checked
from cohortcast.schema import store
from cohortcast.schema.store import Connection

_LAST = "cohort = $cohort AND source = $source AND reading = $reading - 1"
# The positions of a file's rows in one of the adapter's tables.
_Places = dict[tuple[str, str], range]


def stage(con: Connection, tables: list[Checked], arrivals: dict[str, Arrival], labels: dict, start: int) -> set[str]:
    """Fill `incoming` and `incoming_issues`. `labels` has the cohort, source and reading.

    Returns the files whose rows are exactly as stored, positions included.
    """
    con.execute("CREATE OR REPLACE TEMP TABLE incoming AS FROM stored_records LIMIT 0")
    con.execute("CREATE OR REPLACE TEMP TABLE incoming_issues AS FROM data_issues LIMIT 0")
    stored, shifts = _stored_positions(con, labels) if any(table.is_stored for table in tables) else {}, []
    for table, positions in zip(tables, _positions(tables, arrivals, stored), strict=True):
        if table.is_stored:
            old = stored.get(key := (table.files[0], table.table))
            shifts.append((*key, start + positions[0] - old.start if old else 0))
        elif len(table.records):
            _insert_records(con, table.records.assign(position=start + positions), labels | {"table": table.table})
    if issues := [table.issues.astype(object) for table in tables if len(table.issues)]:
        store.insert(con, "incoming_issues", pd.concat(issues).assign(**labels))
    if shifts:
        _take_over(con, pd.DataFrame(shifts, columns=["file", "source_table", "shift"]), labels)
    return {file for file, *_ in shifts} - {file for file, _, shift in shifts if shift}


def _stored_positions(con: Connection, labels: dict) -> _Places:
    query = f"SELECT file, source_table, min(position), max(position) FROM stored_records WHERE {_LAST} GROUP BY ALL"
    return {(file, table): range(first, last + 1) for file, table, first, last in con.execute(query, labels).fetchall()}


def _take_over(con: Connection, shifts: pd.DataFrame, labels: dict) -> None:
    """Bring in the last reading's rows and issues of the files that were not read."""
    con.register("_shifts", shifts)
    con.execute(
        f"""INSERT INTO incoming SELECT stored_records.* REPLACE (position + shift AS position, $reading AS reading)
        FROM stored_records JOIN _shifts USING (file, source_table) WHERE {_LAST}""",
        labels,
    )
    con.execute(
        f"""INSERT INTO incoming_issues SELECT * REPLACE ($reading AS reading)
        FROM data_issues SEMI JOIN _shifts USING (file) WHERE {_LAST} AND action <> 'deleted'""",
        labels,
    )
    con.unregister("_shifts")


def _positions(tables: list[Checked], arrivals: dict[str, Arrival], stored: _Places) -> list[np.ndarray]:
    """By the adapter's order of tables, then by each file's arrival, then as read."""
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(table.table for table in tables))}
    keys = []
    for table in tables:
        if table.is_stored:
            codes, names = np.zeros(len(stored.get((table.files[0], table.table), ())), int), table.files
        else:
            codes, names = pd.factorize(table.records["file"])
        places = np.array([arrivals[name].place if name in arrivals else 0 for name in names], np.int64)
        keys.append((ranks[table.table] << 32) + places[codes])
    order = np.argsort(np.concatenate([np.arange(0), *keys]), kind="stable")
    return np.split(np.argsort(order), np.cumsum([len(own) for own in keys], dtype=int))[: len(tables)]


def _insert_records(con: Connection, records: pd.DataFrame, labels: dict) -> None:
    originals = [name for name in records if name.startswith(CELL)]
    lines = [f"'{name.removeprefix(CELL)}=' || replace({name}::VARCHAR, chr(10), ' ')" for name in originals]
    # One Arrow column would send the whole frame through Arrow, which is stricter about mixed cells.
    con.register("_records", records.drop(columns=MARKER_VALUES, errors="ignore"))
    rows = "_records"
    if MARKER_VALUES in records:
        con.register("_markers", pa.table({MARKER_VALUES: records[MARKER_VALUES]}))
        rows += " POSITIONAL JOIN _markers"
    con.execute(
        f"""INSERT INTO incoming BY NAME
        SELECT {", ".join(name for name in records if name not in originals)}
            , $cohort AS cohort, $source AS source, $reading AS reading, $table AS source_table
            , nullif(concat_ws(chr(10), {", ".join(lines) or "NULL"}), '') AS cells
        FROM {rows}""",
        labels,
    )
    con.unregister("_records")
    con.unregister("_markers")
