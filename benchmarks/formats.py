"""Each format's ingest against its library's bare read plus the ingest of the same table as CSV, in CPU seconds."""

import os
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import rdata
from common import scratch_folder, show

import cohortcast

# rdata can write neither R's dates nor Arrow's strings.
AS_TEXT = dict.fromkeys(["ID", "SEEN", "SEX"], "string[python]")
FORMATS: dict[str, tuple[Callable, Callable]] = {
    "sav": (pyreadstat.write_sav, pyreadstat.read_sav),
    "zsav": (partial(pyreadstat.write_sav, compress=True), pyreadstat.read_sav),
    "por": (pyreadstat.write_por, pyreadstat.read_por),
    "dta": (pyreadstat.write_dta, pyreadstat.read_dta),
    "sas7bdat": (pyreadstat.write_sas7bdat, pyreadstat.read_sas7bdat),
    "xpt": (pyreadstat.write_xport, pyreadstat.read_xport),
    "rds": (lambda table, path: rdata.write_rds(path, table.astype(AS_TEXT)), rdata.read_rds),
}
# A portable file's names have at most eight capitals.
MAPPING = """[tables.visits.columns]
participant_id = "ID"
visit_date = "SEEN"
age = "AGE"
sex = "SEX"
mmse = "MMSE"
hippocampus = "HIPPO"
"""


def made_up(rows: int) -> pd.DataFrame:
    """Five yearly visits each, with ten columns that are not mapped."""
    random, (person, visit) = np.random.default_rng(0), np.divmod(np.arange(rows), 5)
    table = {
        "ID": [f"P{number}" for number in person],
        "SEEN": (pd.Timestamp("2010-01-01") + pd.to_timedelta(person % 999 + 365 * visit, "D")).date,
        "AGE": 60.0 + person % 30 + visit,
        "SEX": np.where(person % 2, "F", "M").astype(object),
        "MMSE": random.integers(24, 31, rows).astype(float),
        "HIPPO": random.normal(7000, 500, rows).round(2),
    }
    return pd.DataFrame(table | {f"ITEM{n}": random.integers(0, 5, rows).astype(float) for n in range(10)})


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least of some timings, child processes included."""
    times = []
    for _ in range(repeats):
        start = sum(os.times()[:4])
        work()
        times.append(sum(os.times()[:4]) - start)
    return min(times)


def compare(folder: Path, rows: int, repeats: int) -> list[dict]:
    table, mapping, numbers = made_up(rows), folder / "mapping.toml", count()
    mapping.write_text(MAPPING, encoding="utf-8")

    def ingest(given: Path | pd.DataFrame) -> None:
        assert cohortcast.ingest(mapping, given, "c", db=folder / f"{next(numbers)}.duckdb").timepoints == rows

    table.to_csv(folder / "table.csv", index=False)
    as_csv = cpu_seconds(partial(ingest, folder / "table.csv"), repeats + 1)
    timings = {"DataFrame": (0.0, cpu_seconds(partial(ingest, table), repeats))}
    for suffix, (write, read) in FORMATS.items():
        write(table, path := folder / f"table.{suffix}")
        timings[suffix] = cpu_seconds(partial(read, path), repeats), cpu_seconds(partial(ingest, path), repeats)
    return [
        {"Format": name, "Bare read": bare, "CSV ingest": as_csv, "Ingest": ours, "Ratio": ours / (bare + as_csv)}
        for name, (bare, ours) in timings.items()
    ]


if __name__ == "__main__":
    for rows, repeats in [(200, 3), (100_000, 1)]:
        with scratch_folder() as folder:
            show(f"{rows:,} visits", compare(folder, rows, repeats))
