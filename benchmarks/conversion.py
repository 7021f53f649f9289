"""The conversion study against plain scikit-learn on the same cores, and its memory at the paper's size."""

import warnings

import numpy as np
import pandas as pd
from common import COMMAND, measured, scratch_folder, seconds, show
from joblib import Parallel, cpu_count, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

import cohortcast
from cohortcast.conversion_study.classifiers import COSTS, tuned_svm
from cohortcast.evaluation.splits import stratified_splits
from cohortcast.imaging.finding import find_images
from cohortcast.imaging.kernels import Maps
from cohortcast.schema.published import PUBLISHED
from cohortcast.simulate import simulate_cohort
from cohortcast.simulate.images import write_caps

TABLE_2 = ",".join(row.features for row in PUBLISHED[:9])


def plain_forest(x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    return (
        RandomForestClassifier(100, max_depth=5, class_weight="balanced").fit(x[train], y[train]).predict_proba(x[test])
    )


def authors_svm(kernel: np.ndarray, y: np.ndarray, train: np.ndarray) -> None:
    """Only the final fit pays for probabilities, as ours does."""

    def fit(rows: np.ndarray, cost: float, *, probability: bool = False) -> SVC:
        return SVC(C=cost, kernel="precomputed", class_weight="balanced", tol=1e-6, probability=probability).fit(
            kernel[np.ix_(rows, rows)], y[rows]
        )

    best = []
    for inner, held in StratifiedKFold(10, shuffle=True).split(train, y[train]):
        across = kernel[np.ix_(train[held], train[inner])]
        best.append(
            COSTS[
                np.argmax(
                    [balanced_accuracy_score(y[train[held]], fit(train[inner], c).predict(across)) for c in COSTS]
                )
            ]
        )
    fit(train, np.exp(np.log(best).mean()), probability=True)


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    with scratch_folder() as folder:
        truth, db = simulate_cohort("adni", scale=0.8, seed=41), folder / "cohortcast.duckdb"
        truth.to_csv(folder / "adni.csv", index=False)
        cohortcast.ingest("table", folder / "adni.csv", "adni", db=db)
        ours = measured([*COMMAND, "conversion", "--cohort", "adni", "--features", TABLE_2], folder)[0]
        labelled = cohortcast.query(
            """SELECT participant_id, label = 'pMCI' AS y
                , mmse, cdr_sb, ravlt_immediate, adas_memory, adas_language, adas_praxis, faq
            FROM conversion_labels JOIN timepoints USING (cohort, participant_id)
            WHERE month = 0 AND label IS NOT NULL""",
            db,
        )
        x, y = labelled.iloc[:, 2:].to_numpy(), labelled["y"].to_numpy(int)
        jobs, pool = (
            [delayed(plain_forest)(x, y, *split) for split in stratified_splits(y, 100, 0)],
            Parallel(cpu_count()),
        )
        pool(jobs[:8])
        theirs = seconds(lambda: pool(jobs)) * 9 * 250 / 100
        rows = [
            {"study": f"9 feature sets x 250 splits, {len(y)} people, whole command", "ours s": ours, "plain s": theirs}
        ]

        groups = set(
            cohortcast.query("FROM baselines WHERE amyloid_group IS NOT NULL LIMIT 750 - ?", db, parameters=[len(y)])[
                "participant_id"
            ]
        )
        imaged = truth[truth["participant_id"].isin({*labelled["participant_id"], *groups})]
        Parallel(cpu_count())(
            delayed(write_caps)(
                imaged[imaged["participant_id"].astype(int) % 2 == k],
                folder / "caps",
                seed=k,
                shape=(121, 145, 121),
                modalities=("t1",),
            )
            for k in range(2)
        )
        elapsed, peak, _ = measured(
            [*COMMAND, "conversion", "--cohort", "adni", "--features", "t1-score", "--images", "caps"], folder
        )
        show(
            "The whole image study",
            [
                {
                    "maps of 121 x 145 x 121": imaged["participant_id"].nunique(),
                    "splits": 250,
                    "s": elapsed,
                    "peak GB": peak,
                }
            ],
        )
        people = pd.MultiIndex.from_product([["adni"], labelled["participant_id"]])
        paths = find_images(folder / "caps", "adni", people, [])["t1"]
        with (folder / "scratch").open("w+b") as scratch:
            kernel = Maps([paths[who] for who in people], 0, scratch).kernel
        splits = [train for train, _ in stratified_splits(y, 3, 0)]
        ours, theirs = (
            seconds(lambda: [tuned_svm(kernel, y, t, 0) for t in splits]),
            seconds(lambda: [authors_svm(kernel, y, t) for t in splits]),
        )
        rows.append(
            {"study": "SVM, 250 splits on one core (3 timed)", "ours s": ours * 250 / 3, "plain s": theirs * 250 / 3}
        )
    show(
        "Conversion (plain forests: 100 fits timed, on all cores)",
        [row | {"ratio": row["plain s"] / row["ours s"]} for row in rows],
    )
