"""What each budget costs, and what it scores on test people. All cohorts are simulated. Run in a clone as:

python benchmarks/budgets.py quick | demo | precision
python benchmarks/budgets.py small FOLDER [MODEL,MODEL]   # tuned against paper
python benchmarks/budgets.py whole FOLDER                 # tuned at ADNI's size

The last two take hours. They keep their database in FOLDER, and resume.
"""

import sys
from pathlib import Path

import pandas as pd
from common import ROOT, cpu_seconds, ingest_simulated, released, scratch_folder, show

import cohortcast
from cohortcast.evaluation.design import Setup
from cohortcast.evaluation.reading import read_design
from cohortcast.models.panel import Objective
from cohortcast.models.registry import get_model
from cohortcast.models.training.search import Plan
from cohortcast.simulate import simulate_cohort

PUBLISHED = "l2c-xgbnw,l2c-xgbw,l2c-fnn,minimal-rnn,ad-map"
SCORES = """SELECT run, model, cohort, mauc, mmse_mae, 1000 * ventricles_mae AS "ventricles x 1000", seconds
    FROM leaderboard NATURAL JOIN (SELECT run, model, sum(seconds) AS seconds FROM fitted_models GROUP BY ALL)
    ORDER BY model, cohort, run"""
# The design saw seeds 21 to 23.
SEED = 81


def quick() -> None:
    with scratch_folder() as folder:
        simulate_cohort("adni", seed=SEED).to_csv(folder / "adni.csv", index=False)
        scores, times = [], {}
        for release, code in [("0.1.0", released(folder)), ("today", ROOT)]:
            db = f"{release}.duckdb"
            cpu_seconds(code, folder, f"ingest table adni.csv --cohort adni --db {db}")
            times[release] = cpu_seconds(code, folder, f"benchmark --train adni --models {PUBLISHED} --db {db}")
            scores.append(cohortcast.query(SCORES, folder / db).assign(run=release))
    show("The five published models at ADNI's size, in CPU seconds", [times])
    show("Their scores", pd.concat(scores).sort_values(["model", "run"]))


def demo() -> None:
    with scratch_folder() as folder:
        times = {}
        for release, code in [("0.1.0", released(folder)), ("today", ROOT)]:
            (folder / release).mkdir()
            times[release] = cpu_seconds(code, folder / release, "demo")
    show("The demo, in CPU seconds", [times])


def precision() -> None:
    """A CPU without bfloat16 emulates it, slowly but with the same rounding."""
    with scratch_folder() as folder:
        db = folder / "db.duckdb"
        ingest_simulated(db, "adni", scale=0.25, seed=SEED)
        ingest_simulated(db, "adni", "others", scale=0.5, seed=SEED + 1)
        cv = read_design(db, Setup(["adni"], ["others"], 5)).cv
    rows = []
    for name in ("l2c-fnn", "l2c-delta"):
        for fold in map(cv.fold, range(cv.folds)):
            test, row = cv.halves.of(cv.tested_by(fold.number)), {"model": name}
            for number_format in ("float32", "bfloat16"):
                model = get_model(name)[1](None, Plan(precision=number_format, seed=fold.number))
                model.fit(fold.train, fold.validation)
                row[number_format] = Objective(fold.train.visits, test)(model.forecast(test.blind()))
            rows.append(row | {"difference": row["bfloat16"] - row["float32"]})
    found = pd.DataFrame(rows).groupby("model")
    table = found.mean().assign(**{"its standard error": found["difference"].sem()})
    show("The tuning score on test people (lower is better)", table.map("{:.4f}".format).reset_index())


def small(folder: str, models: str = PUBLISHED) -> None:
    """A large second cohort of the same kind gives the test people."""
    db = _database(folder, {"small": 0.08, "others": 1})
    for model in models.split(","):
        for budget in ("tuned", "paper"):
            if f"{budget}-{model}" not in set(cohortcast.runs(db=db).query("status == 'finished'")["run"]):
                cohortcast.benchmark("small", "others", model, run=f"{budget}-{model}", budget=budget, folds=3, db=db)
    show("Trained on a small cohort", cohortcast.query(SCORES, db).query("cohort == 'others'"))


def whole(folder: str) -> None:
    db = _database(folder, {"adni": 1})
    cohortcast.benchmark("adni", models=PUBLISHED, run="tuned", budget="tuned", db=db)
    show("The tuned budget at ADNI's size", cohortcast.query(SCORES, db))


def _database(folder: str, scales: dict[str, float]) -> Path:
    db = Path(folder, "_".join(scales) + ".duckdb")
    if not db.exists():
        db.parent.mkdir(parents=True, exist_ok=True)
        for seed, (cohort, scale) in enumerate(scales.items(), SEED):
            ingest_simulated(db, "adni", cohort, scale=scale, seed=seed)
    return db


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
