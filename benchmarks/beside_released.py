"""l2c-delta beside that of release 0.1.0, at ADNI's size, on a simulated disease that the prior does not have.

Run in a clone as: python benchmarks/beside_released.py
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from common import COMMAND, ROOT, scratch_folder, show

import cohortcast
from cohortcast.simulate import simulate_cohort

RELEASED = "f2a0972"
# The design saw seeds 11 to 13 and 201 to 203.
SEEDS = (301, 302, 303)
COHORTS = ("adni", "macc", "oasis")
SCORES = """SELECT cohort, mauc, mmse_mae, 1000 * ventricles_mae AS ventricles_mae
    , (SELECT sum(seconds) FROM fitted_models) AS "training seconds" FROM leaderboard"""


def scores(code: Path, folder: Path, db: str) -> pd.DataFrame:
    """Each release ingests the same files, and makes the same folds of them. Today's also trains its hazards."""
    commands = [["ingest", "table", f"{name}.csv", "--cohort", name] for name in COHORTS]
    commands += [["benchmark", "--train=adni", "--test=macc,oasis", "--models=l2c-delta", "--workers=1"]]
    for command in commands:
        environment = os.environ | {"PYTHONPATH": str(code)}
        subprocess.run([*COMMAND, *command, "--db", db], cwd=folder, env=environment, check=True, capture_output=True)
    return cohortcast.query(SCORES, db=folder / db)


if __name__ == "__main__":
    found = []
    for seed in SEEDS:
        with scratch_folder() as folder:
            subprocess.run(["git", "archive", RELEASED, "-o", folder / "released.zip"], cwd=ROOT, check=True)
            subprocess.run([sys.executable, "-m", "zipfile", "-e", "released.zip", "released"], cwd=folder, check=True)
            for name in COHORTS:
                simulate_cohort(name, seed=seed, process="stepwise").to_csv(folder / f"{name}.csv", index=False)
            for release, code in [("0.1.0", folder / "released"), ("today", ROOT)]:
                found.append(scores(code, folder, f"{release}.duckdb").assign(release=release, seed=seed))
    table = pd.concat(found).set_index(["release", "cohort", "seed"])
    means = table.groupby(["cohort", "release"]).mean().map("{:.4g}".format)
    show(f"Trained on adni: the mean of {len(SEEDS)} seeds (ventricles x 1000)", means.reset_index())
    gaps = (table.loc["today"] - table.loc["0.1.0"]).groupby("cohort")
    text = gaps.mean().map("{:+.4f}".format) + gaps.sem().map(" ({:.4f})".format)
    show("Today's minus 0.1.0's, with its standard error", text.reset_index())
