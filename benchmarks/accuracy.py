"""Accuracy under --budget quick:

python benchmarks/accuracy.py [real | held_out | simulated | ablation | targets]
"""

import sys

from common import SHARED, ingest_simulated, scratch_folder, show

import cohortcast
from cohortcast.models.delta import L2CDelta

DLBS = """
[tables.visits.columns]
participant_id = "participant_id"
visit_code = "wave"
month = { from = "years", unit = "years" }
age = "age"
sex = "sex"
education_years = "education_years"
mmse = "mmse"
"""
REAL = ["paquid", "oasis2", "dlbs"]
BY_COHORT = """PIVOT (SELECT model, cohort, concat_ws(' / ', printf('%.3f', mauc), printf('%.2f', mmse_mae),
    printf('%.2f', 1000 * ventricles_mae)) AS scores FROM leaderboard WHERE run = '{}')
    ON cohort USING first(scores) ORDER BY model"""
AGAINST_THE_BEST = """SELECT run AS "trained on", cohort
        , 100 * (1 - any_value(mmse_mae) FILTER (ours) / min(mmse_mae) FILTER (published)) AS "% below the published"
        , any_value(mmse_mae) FILTER (ours) - min(mmse_mae) FILTER (NOT ours) AS "MMSE error over any"
        , any_value(mmse_mae) FILTER (ours) - min(mmse_mae) FILTER (model = 'carry-forward') AS "over carry-forward"
        , any_value(mauc) FILTER (ours) - max(mauc) FILTER (NOT ours) AS "mAUC over any"
    FROM (SELECT *, model = 'l2c-delta' AS ours, NOT ours AND model NOT IN ('carry-forward', 'mixed') AS published
        FROM leaderboard WHERE model <> 'starter')
    GROUP BY run, cohort ORDER BY run = cohort, run, cohort"""
BEHIND = """SELECT cohort, metric, model_a, model_b, difference, p_value FROM comparisons
    WHERE analysis = 'overall' AND run = cohort AND metric IN ('mauc', 'mmse_mae')
        AND 'l2c-delta' = if((difference > 0) = (metric = 'mauc'), model_b, model_a)
    ORDER BY ALL"""


def real() -> None:
    with scratch_folder() as folder:
        db, mapping = folder / "db.duckdb", folder / "dlbs.toml"
        mapping.write_text(DLBS)
        for adapter, cohort in zip(["paquid", "oasis2", mapping], REAL, strict=True):
            cohortcast.ingest(adapter, SHARED / cohort, cohort, db=db)
        for cohort in REAL:
            cohortcast.benchmark(cohort, [other for other in REAL if other != cohort], run=cohort, db=db)
            show(f"Trained on {cohort}: mAUC / MMSE error", cohortcast.query(BY_COHORT.format(cohort), db))
        change = """SELECT run AS "trained on", avg(mmse - last) AS "forecast change"
                , avg(true_mmse - last) AS "real change"
            FROM predictions JOIN (
                SELECT participant_id, target_month AS month
                    , target_month - history_month AS horizon_months, mr_mmse AS last
                FROM l2c_features WHERE cohort = 'dlbs'
            ) USING (participant_id, month, horizon_months)
            WHERE cohort = 'dlbs' AND model = 'l2c-delta' AND true_mmse IS NOT NULL GROUP BY run ORDER BY run"""
        show("l2c-delta's mean change of MMSE on DLBS", cohortcast.query(change, db))
        intervals = """PIVOT (FROM scores WHERE analysis = 'overall'
                AND metric IN ('mmse_coverage', 'mmse_interval_score'))
            ON model, metric USING avg(value) GROUP BY run, cohort ORDER BY run, cohort"""
        show("The 90% MMSE intervals", cohortcast.query(intervals, db))
        show("l2c-delta against the best of the others", cohortcast.query(AGAINST_THE_BEST, db))
        show("Where another model is ahead of it within a cohort", cohortcast.query(BEHIND, db))
        recalibration(db, "starter", REAL)


def held_out() -> None:
    """Three-City, which played no part in the design."""
    with scratch_folder() as folder:
        db = folder / "db.duckdb"
        for name in ("paquid", "oasis2", "threec"):
            cohortcast.ingest(name, SHARED / name, name, db=db)
        for cohort in ("paquid", "oasis2"):
            models = "carry-forward,l2c-xgbnw,l2c-fnn,l2c-delta,mixed,cox,starter"
            found = cohortcast.benchmark(cohort, "threec", models, run=cohort, db=db)
            show(f"Trained on {cohort}", found.leaderboard.query("cohort == 'threec'")[["model", "mauc"]])
            show("Its risks", found.risks.query("cohort == 'threec' and years > 3").drop(columns="run"))


def recalibration(db: object, file: object, cohorts: list[str]) -> None:
    rows = []
    for cohort in cohorts:
        scores = cohortcast.recalibrate(cohort, file, db.with_name("adapted.zip"), db=db).scores.set_index("metric")
        wanted = [metric for metric in ("mmse_mae", "mmse_coverage", "ventricles_coverage") if metric in scores.index]
        rows.append({"cohort": cohort} | {metric: "{:.2f} to {:.2f}".format(*scores.loc[metric]) for metric in wanted})
    show("Recalibrating on half of a cohort, scored on the other half", rows)


def simulated() -> None:
    with scratch_folder() as folder:
        db, others = folder / "db.duckdb", ["aibl", "macc", "oasis"]
        for name in ("adni", *others):
            ingest_simulated(db, name, seed=103)
        cohortcast.benchmark("adni", others, run="all", db=db)
        show(
            "Simulated, the paper's sizes: mAUC / MMSE error / ventricle error x 1000",
            cohortcast.query(BY_COHORT.format("all"), db),
        )
        show(
            "Core-seconds",
            cohortcast.query("SELECT model, sum(seconds) AS seconds FROM fitted_models GROUP BY 1 ORDER BY 1", db),
        )
        coverage = (
            "PIVOT (FROM scores WHERE analysis = 'overall' AND model = 'l2c-delta' AND metric LIKE '%coverage') "
            "ON metric USING avg(value) GROUP BY cohort"
        )
        show("Coverage of the 90% intervals", cohortcast.query(coverage, db))
        cohortcast.export("all", "l2c-delta", folder / "model.zip", db=db)
        recalibration(db, folder / "model.zip", others)


def targets() -> None:
    with scratch_folder() as folder:
        db = folder / "db.duckdb"
        ingest_simulated(db, "adni", scale=0.6, seed=106)
        cohortcast.select("amyloid-mci", "adni", ["diagnosis = 'MCI'", "av45 > 1.1"], db=db)
        cohortcast.ingest("paquid", SHARED / "paquid", "paquid", db=db)
        for people, names in [("amyloid-mci", "cdr_sb,adas13,hippocampus"), ("paquid", "ist,bvrt")]:
            board = cohortcast.benchmark(people, targets=names, run=people, db=db).leaderboard
            show(f"Other targets: {people}", board.drop(columns=["run", "cohort"]))
        tests = """PIVOT (FROM comparisons WHERE analysis = 'overall' AND model_a = 'carry-forward')
            ON metric USING first(q_value) GROUP BY model_b ORDER BY model_b"""
        show("q-values against carry-forward", cohortcast.query(tests, db))
        coverage = """PIVOT (FROM scores WHERE analysis = 'overall' AND metric LIKE '%coverage')
            ON metric USING avg(value) GROUP BY model ORDER BY model"""
        show("Coverage of the 90% intervals", cohortcast.query(coverage, db))


def ablation() -> None:
    changes = {
        "whole": {},
        "one member": {"members": 1},
        "no trend": {"trend": False},
        "no even weights": {"even": False},
        "no hiding": {"hide": 0},
        "no pull to the prior": {"prior_people": 0},
    }
    models = [
        type("Variant", (L2CDelta,), {"name": name, "defaults": L2CDelta.defaults | change})
        for name, change in changes.items()
    ]
    with scratch_folder() as folder:
        db = folder / "db.duckdb"
        ingest_simulated(db, "adni", scale=0.5, seed=104)
        path = ingest_simulated(db, "adni", "other", scale=0.5, seed=105)
        mapping = folder / "plain.toml"
        mapping.write_text(
            "[tables.v.columns]\n"
            + "".join(f'{n} = "{n}"\n' for n in ("participant_id", "visit_date", "age", "diagnosis", "mmse"))
        )
        cohortcast.ingest(mapping, path, "diagnosis and MMSE only", db=db)
        cohortcast.benchmark("adni", ["other", "diagnosis and MMSE only"], models, run="ablation", db=db)
        show("l2c-delta without each part", cohortcast.query(BY_COHORT.format("ablation"), db))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["real", "held_out", "simulated", "ablation", "targets"]:
        globals()[part]()
