"""Shorthand that the tests share."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pytest

import cohortcast
from cohortcast.evaluation.design import Setup
from cohortcast.evaluation.reading import read_design
from cohortcast.schema import store
from cohortcast.simulate import simulate_cohort

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "cohortcast"]
DERIVED = ("participants", "timepoints", "l2c_features")


class Workspace:
    """A folder with a database."""

    def __init__(self, folder):
        self.folder, self.db = folder, folder / "cohortcast.duckdb"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).removeprefix("\n").encode())
        return path

    def ingest(self, adapter, path, cohort="c", **arguments):
        return cohortcast.ingest(adapter, self.folder / path, cohort, db=self.db, **arguments)

    def table(self, text, name="visits.csv", **arguments):
        return self.ingest("table", self.write(name, text), **arguments)

    def export(self, adapter, files, **arguments):
        for name, text in files.items():
            self.write(f"export/{name}", text)
        return self.ingest(adapter, "export", **arguments)

    def refresh(self):
        return cohortcast.refresh(db=self.db)

    @contextmanager
    def refusing(self, message):
        """Expect a refusal that leaves the database as it is."""
        before = self.db.read_bytes()
        with pytest.raises(cohortcast.UserError, match=message):
            yield
        assert self.db.read_bytes() == before

    def rows(self, query):
        with store.read(self.db) as con:
            return con.execute(query).fetchall()

    def one(self, query):
        (row,) = self.rows(query)
        return row[0] if len(row) == 1 else row

    def frame(self, query):
        return cohortcast.query(query, db=self.db)

    def visits(self, columns):
        return self.rows(f"SELECT {columns} FROM timepoints ORDER BY participant_id, month")

    def derived(self):
        return {table: self.rows(f"FROM {table} ORDER BY ALL") for table in DERIVED}

    def run(self, *arguments, **options):
        return subprocess.run(
            [*COMMAND, *map(str, arguments)], cwd=self.folder, capture_output=True, text=True, **options
        )


def ingest_simulated(space, name, scale, **settings):
    truth = simulate_cohort(name, scale=scale, **settings)
    truth.to_csv(space.folder / f"{name}.csv", index=False)
    space.ingest("table", f"{name}.csv", name, simulated=True)
    return truth


def design_of(db, train=("adni",), test=(), folds=4, **settings):
    return read_design(db, Setup(list(train), list(test), folds, **settings))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
