"""l2c-delta beside that of release 0.1.0, at ADNI's size, on a simulated disease that the prior does not have.

Run in a clone as: python benchmarks/beside_released.py
"""

from pathlib import Path

import pandas as pd
from common import ROOT, cpu_seconds, released, scratch_folder, show

import cohortcast
from cohortcast.simulate import simulate_cohort

# The design saw seeds 11 to 13 and 201 to 203.
SEEDS = (301, 302, 303)
COHORTS = ("adni", "macc", "oasis")
SCORES = """SELECT cohort, mauc, mmse_mae, 1000 * ventricles_mae AS ventricles_mae
    , (SELECT sum(seconds) FROM fitted_models) AS "training seconds" FROM leaderboard"""


def scores(code: Path, folder: Path, db: str) -> pd.DataFrame:
    """Each release ingests the same files, and makes the same folds of them. Today's also trains its hazards."""
    for name in COHORTS:
        cpu_seconds(code, folder, f"ingest table {name}.csv --cohort {name} --db {db}")
    cpu_seconds(code, folder, f"benchmark --train adni --test macc,oasis --models l2c-delta --workers 1 --db {db}")
    return cohortcast.query(SCORES, db=folder / db)


if __name__ == "__main__":
    found = []
    for seed in SEEDS:
        with scratch_folder() as folder:
            for name in COHORTS:
                simulate_cohort(name, seed=seed, process="stepwise").to_csv(folder / f"{name}.csv", index=False)
            for release, code in [("0.1.0", released(folder)), ("today", ROOT)]:
                found.append(scores(code, folder, f"{release}.duckdb").assign(release=release, seed=seed))
    table = pd.concat(found).set_index(["release", "cohort", "seed"])
    means = table.groupby(["cohort", "release"]).mean().map("{:.4g}".format)
    show(f"Trained on adni: the mean of {len(SEEDS)} seeds (ventricles x 1000)", means.reset_index())
    gaps = (table.loc["today"] - table.loc["0.1.0"]).groupby("cohort")
    text = gaps.mean().map("{:+.4f}".format) + gaps.sem().map(" ({:.4f})".format)
    show("Today's minus 0.1.0's, with its standard error", text.reset_index())
