"""What many measures of a user's own cost: python benchmarks/wide.py [VISITS:MEASURES ...]"""

import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import scratch_folder, show

import cohortcast
from cohortcast.schema import store
from cohortcast.simulate import simulate_cohort

SIZES = [f"{visits}:{measures}" for visits in (5_000, 20_000) for measures in (0, 30, 100, 300)] + ["50000:200"]
MAPPING = """[tables.visits]
lenient = true
markers = { "*_thickness" = { unit = "mm", minimum = 0, maximum = 6 } }
columns = { participant_id = "participant_id", month = "month", age = "age", diagnosis = "diagnosis", mmse = "mmse" }
"""


def export(folder: Path, visits: pd.DataFrame, measures: int, *, corrected: bool = False) -> None:
    """Write the visits with some thicknesses. A correction changes the MMSE of one person in a hundred."""
    values = np.random.default_rng(0).uniform(1, 4, (len(visits), measures)).round(3)
    own = pd.DataFrame(values, visits.index, [f"region{n}_thickness" for n in range(measures)])
    changed = corrected & (pd.factorize(visits["participant_id"])[0] % 100 == 0)
    visits.assign(mmse=visits["mmse"].mask(changed, 20)).join(own).to_csv(folder / "visits.csv", index=False)
    (folder / "mapping.toml").write_text(MAPPING)
    with store.write(folder / "wide.duckdb"):
        pass


def timed(verb: str, *arguments: object, **options: object) -> tuple[float, float]:
    """A verb's CPU seconds, its imports included, and the peak memory in GB."""
    start = sum(os.times()[:4])
    getattr(cohortcast, verb)(*arguments, **options)
    return sum(os.times()[:4]) - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def apart(work: Callable, *arguments: object, **options: object) -> Any:
    """Each step has a process, and so a peak, of its own."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(work, *arguments, **options).result()


def ingested(folder: Path, visits: pd.DataFrame, measures: int) -> tuple[float, float]:
    apart(export, folder, visits, measures)
    return apart(timed, "ingest", folder / "mapping.toml", folder / "visits.csv", "wide", db=folder / "wide.duckdb")


def ingest_and_refresh(count: int, measures: int) -> dict:
    rows = np.arange(count)
    visits = pd.DataFrame({"participant_id": rows // 5, "month": rows % 5 * 12, "mmse": 30 - rows % 7})
    with scratch_folder() as folder:
        seconds, peak = ingested(folder, visits, measures)
        size = (folder / "wide.duckdb").stat().st_size / 1e6
        apart(export, folder, visits, measures, corrected=True)
        again, _ = apart(timed, "refresh", db=folder / "wide.duckdb")
    return {"visits": count, "measures": measures, "ingest": seconds, "GB": peak, "file MB": size, "refresh": again}


def benchmark(measures: int) -> dict:
    visits = simulate_cohort("adni", scale=0.3)[["participant_id", "age", "diagnosis", "mmse"]]
    with scratch_folder() as folder:
        ingested(folder, visits, measures)
        options = {"models": "carry-forward,l2c-xgbnw", "folds": 3, "workers": 1, "db": folder / "wide.duckdb"}
        times = {
            name: apart(timed, "benchmark", "wide", run=name, landmark=landmark, **options)[0]
            for name, landmark in [("halves", None), ("landmark", 12)]
        }
    return {"visits": len(visits), "unused measures": measures, **times}


if __name__ == "__main__":
    show("CPU seconds", [ingest_and_refresh(*map(int, size.split(":"))) for size in sys.argv[1:] or SIZES])
    show("CPU seconds of a benchmark", [benchmark(measures) for measures in (0, 300)])
