"""Intervals over people, and scores that do not flatter."""

import numpy as np
import pandas as pd
import pytest
from known_truth import coverage, intervals, simulated_slice, true_calibration_errors
from scipy import special, stats

import cohortcast
from cohortcast.evaluation.intervals import cross_validated_interval, interval, mean_score
from cohortcast.evaluation.paper_table import describe_cohorts
from cohortcast.evaluation.scores import classification_scores, score
from cohortcast.models.task import DIAGNOSIS, Task
from cohortcast.models.training import metrics
from cohortcast.schema import store
from cohortcast.schema.catalogue import L2C_REGIONS


def test_an_interval_is_as_wide_as_a_bootstrap_over_people():
    part = simulated_slice(np.random.default_rng(0), 300, 1, external=True)
    ours = intervals(np.random.default_rng(0), 300, 3, external=True)
    ((_, truth, forecast),) = part.by_fold("m")
    visits, random, drawn = pd.Series(truth["person"]).groupby(truth["person"]).indices, np.random.default_rng(1), []
    for _ in range(400):
        people = [visits[person] for person in random.integers(300, size=300)]
        rows, person = np.concatenate(people), np.repeat(range(300), list(map(len, people)))
        again = {name: values[rows] for name, values in truth.items()} | {"person": person}
        scores = score(again, {name: values[rows] for name, values in forecast.items()}, part.task, full=True)
        drawn.append({own.metric: own.value for own in scores if "calibration" not in own.metric})
    widths = 2 * 1.96 * pd.DataFrame(drawn).std()
    # Ours are wider where a few people make most of the variance, as the few misses do in an interval score.
    ratios = (ours["ci_upper"] - ours["ci_lower"])[widths.index] / widths
    assert 1 < ratios.pop("mmse_interval_score") < 1.4
    assert len(ratios) == 6 and ratios.between(0.9, 1.2).all()


def test_a_persons_influence_is_how_far_the_mean_moves_without_them():
    person, values = np.array([0, 0, 0, 1, 2, 2]), np.array([1.0, 2, 6, 4, 9, 8])
    moves = [values.mean() - values[person != one].mean() for one in range(3)]
    assert np.bincount(person, mean_score("m", person, values, "size").influence) == pytest.approx(moves)


def test_intervals_hold_the_truth_and_catch_a_model_that_exaggerates_dementia():
    assert coverage(100, 300).between(0.88, 1).all()
    wrong = intervals(np.random.default_rng(0), 300, external=True, exaggeration=6)
    assert wrong.loc["calibration_error_dem", "ci_lower"] > 0.1


def test_the_interval_of_a_calibration_error_is_neither_too_wide_nor_too_narrow():
    random, held = np.random.default_rng(0), []
    for odds in (1, 1.5):
        truth = true_calibration_errors(exaggeration=odds)
        for _ in range(120):
            found = intervals(random, 400, 1, exaggeration=odds).loc[truth.index]
            held.append(truth.between(found["ci_lower"], found["ci_upper"]))
    assert 0.91 < np.mean(held) < 0.975


@pytest.mark.parametrize("right", [100, 150, 200])
def test_certain_forecasts_have_the_calibration_error_of_their_mistakes(right):
    truth = {"person": np.arange(200), "dx": 1.0 * (np.arange(200) >= right)}
    forecast = {"p_cn": np.ones(200), "p_mci": np.zeros(200), "p_dem": np.zeros(200)}
    found = {own.metric: interval([own]) for own in score(truth, forecast, Task((DIAGNOSIS,)), full=True)}
    exact = stats.binomtest(200 - right, 200).proportion_ci()
    assert [*found["calibration_error_cn"].values()] == pytest.approx([1 - right / 200, *exact], abs=0.02)
    assert [*found["calibration_error_dem"].values()] == [0, 0, 0]


def test_cross_validation_on_noise_is_seldom_told_from_chance():
    random, person, y, missed = np.random.default_rng(0), np.arange(200), np.arange(200) % 2, []
    for _ in range(300):
        x, folds = random.normal(size=(200, 20)), []
        for test in (person % 5 == fold for fold in range(5)):
            probability = special.expit(x[test] @ (x[~test].T @ (y[~test] - 0.5)) / 100)
            folds.append(classification_scores(person[test], y[test], probability)[1])
        both = interval(folds), cross_validated_interval(folds)
        missed.append([not ends["ci_lower"] <= 0.5 <= ends["ci_upper"] for ends in both])
    plain, ours = np.mean(missed, axis=0)
    assert plain > 0.11 and 0.02 < ours < 0.08


def test_a_perfect_share_is_not_certain_and_one_person_gives_no_interval():
    ends = interval([mean_score("m", np.arange(20), np.ones(20), "share")])
    assert (ends["ci_lower"], ends["ci_upper"]) == pytest.approx(stats.binomtest(20, 20).proportion_ci())
    assert np.isnan(interval([mean_score("m", np.zeros(3, int), np.arange(3.0), "size")])["ci_lower"])


def test_every_stored_score_has_its_interval_and_the_easy_people_are_set_apart(benchmarked):
    cohortcast.conversion("adni", splits=3, db=benchmarked.db)
    assert not benchmarked.rows(
        """FROM (SELECT run, model, cohort, analysis, stratum, metric, avg(value) AS mean, max(people) AS people
            FROM scores GROUP BY ALL)
        LEFT JOIN score_intervals USING (run, model, cohort, analysis, stratum, metric)
        WHERE (abs(mean - value) < 1e-9
            AND (people = 1 OR value BETWEEN ci_lower - 1e-9 AND ci_upper + 1e-9)) IS NOT TRUE"""
    )
    study = "SELECT round(value, 9) FROM score_intervals WHERE analysis = 'conversion' AND metric = 'auc' ORDER BY 1"
    assert benchmarked.rows(study) == benchmarked.rows("SELECT round(auc, 9) FROM conversion_summary ORDER BY 1") != []
    found = benchmarked.frame(
        """SELECT p_cn, p_mci, p_dem, list_position(['CN', 'MCI', 'DEM'], true_diagnosis) - 1 AS dx
        FROM (SELECT *, month - horizon_months + 1e-6 AS origin FROM predictions) AS made
        ASOF JOIN (FROM timepoints WHERE diagnosis IS NOT NULL) AS seen
            ON made.cohort = seen.cohort AND made.participant_id = seen.participant_id AND origin >= seen.month
        WHERE model = 'l2c-delta' AND made.cohort = 'macc' AND fold = 0 AND diagnosis <> 'DEM'"""
    ).to_numpy(float, na_value=np.nan)
    ours = "model = 'l2c-delta' AND cohort = 'macc' AND fold = 0 AND metric = 'mauc' AND analysis = 'without_dementia'"
    assert benchmarked.one(f"SELECT value FROM scores WHERE {ours}") == pytest.approx(
        metrics.mauc(found[:, 3], found[:, :3])
    )


def test_the_default_model_is_the_best_on_people_who_did_not_tune_it(benchmarked):
    with store.write(benchmarked.db) as con:
        con.execute("DELETE FROM scores WHERE analysis = 'risk'")
        con.execute("UPDATE fitted_models SET validation_score = -9 WHERE model = 'l2c-delta'")
        con.execute("UPDATE scores SET value = 0.9 WHERE model = 'l2c-delta' AND cohort = 'adni'")
        con.execute(
            "UPDATE scores SET value = if(metric = 'mauc', 1, 0) WHERE model = 'carry-forward' AND cohort = 'macc'"
        )
    assert cohortcast.forecast("macc", "base", months=1, db=benchmarked.db).model == "l2c-xgbnw"


def test_missing_visits_are_tested_by_person():
    """One of each cohort's four people differs, which is no evidence however many visits they have."""
    visits = pd.DataFrame({"person": np.repeat(range(8), 50), "month": np.tile(range(50), 8), "aetiology": None})
    visits = visits.assign(**dict.fromkeys(["age", "male", "dx", "cdr_global", "icv", *L2C_REGIONS], 1.0))
    visits["selection"], visits["mmse"] = np.repeat(["a", "b"], 200), np.where(visits["person"] == 0, np.nan, 25)
    table = describe_cohorts(visits, ["a", "b"], 0).set_index(["cohort", "characteristic"])
    assert table.loc[("a", "Missing MMSE (timepoints)"), "summary"] == "25.0%"
    assert table.loc[("b", "Missing MMSE (timepoints)"), "p_value"] == 1
