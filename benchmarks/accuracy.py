"""Accuracy under --budget quick:

python benchmarks/accuracy.py [real | simulated | ablation | targets]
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
        coverage = (
            "SELECT run, cohort, avg(value) AS coverage FROM scores WHERE metric = 'mmse_coverage' AND "
            "analysis = 'overall' AND model = 'l2c-delta' GROUP BY ALL ORDER BY ALL"
        )
        show("Coverage of the 90% MMSE interval", cohortcast.query(coverage, db))
        recalibration(db, "paquid", REAL[1:])


def recalibration(db: object, run: str, cohorts: list[str]) -> None:
    file, rows = db.with_name("model.zip"), []
    cohortcast.export(run, "l2c-delta", file, db=db)
    for cohort in cohorts:
        scores = cohortcast.recalibrate(cohort, file, db.with_name("adapted.zip"), db=db).scores.set_index("metric")
        wanted = [metric for metric in ("mmse_mae", "mmse_coverage", "ventricles_coverage") if metric in scores.index]
        rows.append({"cohort": cohort} | {metric: "{:.2f} to {:.2f}".format(*scores.loc[metric]) for metric in wanted})
    show(f"Recalibrating the model of '{run}' on half of a cohort, scored on the other half", rows)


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
        recalibration(db, "all", others)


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
    for part in sys.argv[1:] or ["real", "simulated", "ablation", "targets"]:
        {"real": real, "simulated": simulated, "ablation": ablation, "targets": targets}[part]()
