"""Harmonising: agreement with neuroCombat, rates of atrophy, speed beside neuroHarmonize, and `--harmonise`.

Run as: python benchmarks/harmonising.py [agreement] [atrophy] [speed] [forecasts]
`agreement` and `speed` need: pip install neuroCombat neuroHarmonize
"""

import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from common import COMMAND, SHARED, ingest_simulated, scratch_folder, show
from sites import adjusted, as_scans, explained_by_site, ingest_sites, rates, simulate_sites

import cohortcast
from cohortcast.dataset.combat import fit_combat
from cohortcast.simulate import simulate_cohort

SEEDS = 5
SCANNER = {
    "ventricles": 1.2,
    "hippocampus": 0.88,
    "fusiform": 0.9,
    "mid_temporal": 0.9,
    "whole_brain": 0.97,
    "icv": 1.04,
}
STRUCTURES = ["Thalamus", "Caudate", "Putamen", "Pallidum", "Hippocampus", "Amygdala", "Lateral-Ventricle"]


def harmonised(folder: Path, frame: pd.DataFrame, measures: list[str], **options: str) -> pd.DataFrame:
    """The frame with the values that the command gives. It must be sorted by id and month."""
    db = folder / f"{len(list(folder.iterdir()))}.duckdb"
    ingest_sites(db, frame)
    cohortcast.harmonise("h", "c", measures, db=db, **options)
    found = cohortcast.query("PIVOT harmonised ON measure USING first(value) ORDER BY participant_id, month", db=db)
    return frame.assign(**{name: found[name].to_numpy() for name in measures})


def by_neurocombat(frame: pd.DataFrame, measures: list[str], reference: str | None = None) -> pd.DataFrame:
    from neuroCombat import neuroCombat

    # Its reference site still uses this name, which NumPy has dropped.
    np.int = lambda value: int(np.ravel(value)[0])
    with redirect_stdout(io.StringIO()):
        found = neuroCombat(
            frame[measures].to_numpy().T, frame[["site", "age", "sex"]], "site", ["sex"], ["age"], ref_batch=reference
        )
    return frame.assign(**dict(zip(measures, found["data"], strict=True)))


def agreement() -> None:
    raw = pd.read_csv(SHARED / "multisite/multisite.csv").sort_values(["sub_id", "age"], ignore_index=True)
    columns = [f"{side}-{name}" for side in ("Left", "Right") for name in STRUCTURES]
    measures = [name.lower().replace("-", "_") for name in columns]
    every = raw[columns].set_axis(measures, axis=1).join(raw[["site", "age"]])
    every = every.assign(participant_id=raw["sub_id"], sex=raw["sex"].map({1: "M", 0: "F"}))
    every["month"] = 12 * (every["age"] - every.groupby("participant_id")["age"].transform("min"))
    every = every.drop_duplicates(["participant_id", "month"])
    once = every.drop_duplicates("participant_id")
    with scratch_folder() as folder:
        versions = {"raw": every, "neuroCombat": by_neurocombat(every, measures)}
        versions["cohortcast"] = harmonised(folder, every, measures)
        shares = pd.DataFrame(
            {name: {m: 100 * explained_by_site(frame, m) for m in measures} for name, frame in versions.items()}
        )
        shares.loc["mean of 14"] = shares.mean()
        rows = shares.loc[["left_hippocampus", "left_thalamus", "mean of 14"]].reset_index(names="volume")
        show(f"Variance that site explains in {len(every)} scans, %", rows)
        gaps = []
        for reference in (None, "ds003469"):
            ours, theirs = (
                harmonised(folder, once, measures, reference=reference),
                by_neurocombat(once, measures, reference),
            )
            gap = ((ours[measures] - theirs[measures]).abs() / once[measures].std()).max().max()
            gaps.append({"reference": reference, "largest difference, in sd": gap})
        show(f"Against neuroCombat on one scan each of {len(once)} people", gaps)


def atrophy() -> None:
    rows = []
    for upgraded in (0, 0.5):
        for seed in range(5):
            frame = simulate_sites(300, 5, visits=4, measures=10, upgraded=upgraded, seed=seed)
            measures, truth = list(frame.filter(like="thickness")), frame.groupby("participant_id")["rate"].first()
            with scratch_folder() as folder:
                versions = {"raw": frame, "neuroCombat": by_neurocombat(frame, measures)}
                versions["cohortcast"] = harmonised(folder, frame, measures)
            for name, values in versions.items():
                found = pd.DataFrame({measure: rates(values, measure) for measure in measures})
                rows.append(
                    {
                        "changed scanner": upgraded,
                        "values": name,
                        "correlation with the true rate": found.corrwith(truth).mean(),
                        "mean rate over the true one": found.mean().mean() / truth.mean(),
                        "site explains, %": 100 * np.mean([explained_by_site(values, m) for m in measures]),
                    }
                )
    means = pd.DataFrame(rows).groupby(["changed scanner", "values"], sort=False).mean()
    show("Each person's rate of atrophy, on simulated sites", means.reset_index())


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least of some timings, with those of child processes."""
    times = []
    for _ in range(repeats):
        start = time.process_time() + sum(os.times()[2:4])
        work()
        times.append(time.process_time() + sum(os.times()[2:4]) - start)
    return min(times)


PEER = """
import sys, pandas as pd
from neuroHarmonize import harmonizationLearn
frame = pd.read_parquet(sys.argv[1])
covariates = pd.DataFrame({"SITE": frame["site"], "age": frame["age"], "male": (frame["sex"] == "M") * 1.0})
harmonizationLearn(frame.filter(like="thickness").to_numpy(), covariates)
"""


def speed() -> None:
    for visits in (1, 4):
        show(f"CPU seconds for 50,000 scans of 200 measures at 20 sites, {visits} for each person", timings(visits))


def timings(visits: int) -> list[dict]:
    from neuroHarmonize import harmonizationLearn

    frame = simulate_sites(50_000 // visits, 20, visits, measures=200)
    values, scans = frame.filter(like="thickness").to_numpy(), as_scans(frame)
    covariates = pd.DataFrame({"SITE": frame["site"], "age": frame["age"], "male": (frame["sex"] == "M") * 1.0})
    by_measure = np.ascontiguousarray(values.T)
    with scratch_folder() as folder:
        db = folder / "sites.duckdb"
        ingest_sites(db, frame)
        frame.to_parquet(folder / "scans.parquet")

        def run(*command: object) -> Callable[[], object]:
            return lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True)

        def read_and_learn() -> None:
            read = pd.read_parquet(folder / "scans.parquet")
            harmonizationLearn(read.filter(like="thickness").to_numpy(), covariates)

        work = {
            "neuroHarmonize, on an array": lambda: harmonizationLearn(values, covariates),
            "cohortcast, on an array": lambda: adjusted(by_measure, scans, fit_combat(by_measure, scans)),
            "neuroHarmonize, reading Parquet in Python": read_and_learn,
            "`cohortcast.harmonise`": lambda: cohortcast.harmonise("h", "c", "*_thickness", db=db),
            "neuroHarmonize, a script that reads Parquet": run(sys.executable, "-c", PEER, folder / "scans.parquet"),
            "`cohortcast harmonise`": run(
                *COMMAND, "harmonise", "h", "--cohorts=c", "--measures=*_thickness", "--db", db
            ),
            "Reading all of `harmonised`": lambda: cohortcast.query("SELECT sum(value) FROM harmonised", db=db),
        }
        return [{"step": name, "seconds": cpu_seconds(step)} for name, step in work.items()]


def forecasts() -> None:
    boards = []
    for seed in range(SEEDS):
        with scratch_folder() as folder:
            db = folder / "cohorts.duckdb"
            ingest_simulated(db, "adni", scale=0.2, seed=seed)
            alike, many = (simulate_cohort("adni", scale=scale, seed=100 + seed) for scale in (0.12, 0.4))
            entry = many.groupby("participant_id")[["age", "diagnosis"]].transform("first")
            cohorts = {
                "scanner shift": alike.assign(**{name: alike[name] * factor for name, factor in SCANNER.items()}),
                "no shift": alike,
                "older and sicker": many[(entry["age"] > 74) & (entry["diagnosis"] != "CN")],
            }
            for name, visits in cohorts.items():
                visits.to_csv(folder / f"{name}.csv", index=False)
                cohortcast.ingest("table", folder / f"{name}.csv", name, simulated=True, db=db)
            for harmonise in (False, True):
                options = {"folds": 3, "seed": seed, "harmonise": harmonise, "workers": 1, "db": db}
                result = cohortcast.benchmark("adni", list(cohorts), "l2c-xgbnw,l2c-delta", **options)
                boards.append(result.leaderboard.assign(seed=seed, harmonise=harmonise))
            print(*(note for note in result.notes if "training scale" in note), sep="\n", file=sys.stderr)
    board = pd.concat(boards).query("cohort != 'adni'").set_index(["harmonise", "cohort", "model", "seed"])
    plain, moved = (board.loc[side, ["mauc", "mmse_mae", "ventricles_mae"]] for side in (False, True))
    changes = (100 * (moved / plain - 1)).groupby(["cohort", "model"])
    table = changes.mean().map("{:+.1f}".format) + changes.sem().map(" ({:.1f})".format)
    show(f"What --harmonise changes, in %: the mean of {SEEDS} seeds and its standard error", table.reset_index())


if __name__ == "__main__":
    for part in sys.argv[1:] or ["agreement", "atrophy", "speed", "forecasts"]:
        globals()[part]()
