"""l2c-delta against the best of the five published models, on simulated cohorts that it was not designed on.

The published models are tuned for 10 trials over their published spaces. Finished models are kept in the folder given,
so the script can be stopped and started again:

    python benchmarks/delta_simulated.py FOLDER [MODEL ...]
"""

import sys
from pathlib import Path

import pandas as pd
from common import ingest_simulated, scratch_folder, show

import cohortcast

PUBLISHED = ["l2c-xgbnw", "l2c-xgbw", "l2c-fnn", "minimal-rnn", "ad-map"]
# The design used seeds below 20 of the gradual process only.
SETTINGS = {"gradual": 101, "stepwise": 102}
BUDGETS = {"gradual": "paper", "stepwise": "quick"}
SCALES = {"adni": 0.2, "aibl": 1, "macc": 0.6, "oasis": 0.3}
SCORES = """
    SELECT model, cohort, metric, avg(value) AS value
        , (SELECT sum(seconds) FROM fitted_models WHERE run = $1) AS seconds
    FROM scores WHERE run = $1 AND analysis = 'overall' GROUP BY ALL"""


def run(process: str, models: list[str], kept: Path) -> None:
    with scratch_folder() as folder:
        db = folder / "db.duckdb"
        for name, scale in SCALES.items():
            ingest_simulated(db, name, scale=scale, seed=SETTINGS[process], process=process)
        for model in models:
            cohortcast.benchmark(
                "adni",
                "aibl,macc,oasis",
                model,
                run=model,
                budget=BUDGETS[process],
                folds=4,
                trials=10,
                workers=2,
                db=db,
            )
            cohortcast.query(SCORES, db, parameters=[model]).to_csv(kept / f"{process}-{model}.csv", index=False)


def compare(process: str, kept: Path) -> None:
    scores = pd.concat(pd.read_csv(kept / f"{process}-{model}.csv") for model in [*PUBLISHED, "l2c-delta"])
    table, rows = scores.pivot(index=["cohort", "metric"], columns="model", values="value"), []
    for cohort in SCALES:
        row, own = {"cohort": cohort}, table.loc[cohort]
        for metric, factor in [("mmse_mae", 1), ("ventricles_mae", 1000)]:
            best, ours = own.loc[metric, PUBLISHED], own.loc[metric, "l2c-delta"]
            row |= {f"{metric} best": f"{factor * best.min():.3f} {best.idxmin()}", f"{metric} delta": factor * ours}
            row[f"{metric} gain %"] = 100 * (1 - ours / best.min())
        row |= {"mauc best": own.loc["mauc", PUBLISHED].max(), "mauc delta": own.loc["mauc", "l2c-delta"]}
        rows.append(row | {metric: own.loc[metric, "l2c-delta"] for metric in ("mmse_coverage", "ventricles_coverage")})
    show(f"Simulated, {process} process (ventricles x 1000)", rows)
    print("\nMean gain, %:", pd.DataFrame(rows).filter(like="gain").mean().round(1).to_dict())
    print("Core-seconds:", scores.groupby("model")["seconds"].first().round(1).to_dict())


if __name__ == "__main__":
    kept = Path(sys.argv[1])
    kept.mkdir(exist_ok=True)
    for process in SETTINGS:
        if pending := [
            m for m in sys.argv[2:] or [*PUBLISHED, "l2c-delta"] if not (kept / f"{process}-{m}.csv").exists()
        ]:
            run(process, pending, kept)
        if not sys.argv[2:]:
            compare(process, kept)
