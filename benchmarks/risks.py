"""Risks of dementia: held-out scores on the real cohorts, and the scores' speed.

Run as: python benchmarks/risks.py [real] [speed]
`speed` needs: pip install hazardous scikit-survival
"""

import sys

import numpy as np
import pandas as pd
from common import SHARED, scratch_folder, seconds, show
from known_truth import competing

import cohortcast
from cohortcast.dataset.features import read_visits
from cohortcast.dataset.origins import read_outcomes
from cohortcast.evaluation.intervals import interval
from cohortcast.evaluation.risk_scores import Outcome, auc, calibration_slope, risk_scores
from cohortcast.schema import store

RUNS = {
    "paq1000": {"markers": "certificate"},
    "threec": {"markers": "sbp,long_schooling"},
    "paquid2561": {"markers": "dsst"},
    "paquid": {"markers": "ist,bvrt", "landmark": 60},
}


def over_80(db: object, cohort: str, model: str, years: int) -> float:
    """Observed over expected, among those who entered at 80 or over."""
    with store.read(db) as con:
        visits = read_visits(con, [cohort])
        people = visits.drop_duplicates("person").join(read_outcomes(con, visits), on="person")
    risks = f"FROM risk_predictions WHERE run = '{cohort}' AND model = '{model}' AND years = {years}"
    old = people[people["age"] >= 80].merge(cohortcast.query(risks, db=db), on="participant_id")
    outcome = Outcome(old["person"].to_numpy(), old["end_month"].to_numpy() / 12, old["event"].to_numpy(), years)
    return outcome.incidence().value / old["p_dementia"].mean() if len(old) else np.nan


def real() -> None:
    with scratch_folder() as folder:
        db, boards = folder / "real.duckdb", []
        for name, options in RUNS.items():
            cohortcast.ingest(name, SHARED / name / f"{name}.csv", name, db=db)
            found = cohortcast.benchmark(name, models="cox,l2c-delta", targets="dementia", run=name, db=db, **options)
            board = found.risks[found.risks["years"] > 1].sort_values(["years", "model"]).drop(columns="run")
            if name in ("paq1000", "threec"):
                board["over 80"] = [over_80(db, name, row.model, row.years) for row in board.itertuples()]
            boards.append(board)
        show("Held-out scores", pd.concat(boards))
        tests = "SELECT cohort, stratum, metric, difference, q_value FROM comparisons WHERE q_value < 0.2 ORDER BY ALL"
        show("cox minus l2c-delta, where q < 0.2", cohortcast.query(tests, db=db))


def speed() -> None:
    from hazardous.metrics import brier_score_incidence
    from sksurv.metrics import brier_score, cumulative_dynamic_auc
    from sksurv.util import Surv

    truth = competing(np.random.default_rng(5), 50_000)
    horizons, total = np.array([1, 3, 5, 10]), (truth["dementia"] + truth["death"]).to_numpy()[:, None]
    risks = truth[["dementia"]].to_numpy() / total * -np.expm1(-total * horizons)
    both = pd.DataFrame({"event": truth["target_event"], "duration": truth["target_years"]})
    # scikit-survival knows no competing event, so it does the same work on another question.
    one = Surv.from_arrays(truth["target_event"] == 1, truth["target_years"])

    def ours(scores: object) -> list:
        return [scores(Outcome.after(years, truth), risk) for years, risk in zip(horizons, risks.T, strict=True)]

    def brier(outcome: Outcome, risk: np.ndarray) -> float:
        return outcome.mean("brier", (outcome.is_case - risk) ** 2).value

    def everything(outcome: Outcome, risk: np.ndarray) -> list:
        return [interval([own]) for own in risk_scores(outcome, risk) + calibration_slope(outcome, risk)]

    work = {
        "AUC: cohortcast": lambda: ours(auc),
        "AUC: scikit-survival": lambda: cumulative_dynamic_auc(one, one, risks, horizons),
        "Brier: cohortcast": lambda: ours(brier),
        "Brier: scikit-survival": lambda: brier_score(one, one, 1 - risks, horizons),
        "Brier: hazardous": lambda: brier_score_incidence(both, both, risks, horizons, event_of_interest=1),
        "All four scores with intervals: cohortcast": lambda: ours(everything),
    }
    show("50,000 people, four horizons", [{"work": name, "seconds": seconds(own, 3)} for name, own in work.items()])
    print("Largest difference from hazardous:", np.abs(work["Brier: hazardous"]() - ours(brier)).max())


if __name__ == "__main__":
    for part in sys.argv[1:] or ["real", "speed"]:
        {"real": real, "speed": speed}[part]()
