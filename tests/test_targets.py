"""Targets other than the paper's, through every command."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from prying import tables_of
from scipy.stats import ttest_rel
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC
from support import Workspace, design_of

import cohortcast
from cohortcast import UserError
from cohortcast.models import Forecaster, as_forecast

MAPPING = """
[tables.visits]
files = "*.csv"
many = true
[tables.visits.columns]
participant_id = "id"
visit_date = "date"
moca = "moca"
[tables.visits.markers]
drive = "drive"
"""


def visits(people, seed):
    """A cohort with none of the paper's measures. `drive` is negative and falls."""
    draws = np.random.default_rng(seed)
    person, years = np.repeat(np.arange(people), 4), np.tile(np.arange(4), people)
    start, pace = draws.normal(size=people)[person], draws.uniform(0.5, 1.5, people)[person]
    return pd.DataFrame(
        {
            "id": [f"s{seed}-{n}" for n in person],
            "date": [f"{2010 + year}-03-01" for year in years],
            "moca": (27 + start - 2 * pace * years + draws.normal(0, 0.5, len(years))).round().clip(0, 30),
            "drive": (-500 + 100 * start - 80 * pace * years + draws.normal(0, 20, len(years))).round(2),
        }
    )


def add(space, cohort, frame, name="visits.csv"):
    space.write(f"{cohort}/{name}", frame.to_csv(index=False))
    return space.ingest(space.write("map.toml", MAPPING), cohort, cohort)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("targets"))
    add(space, "a", visits(60, 0))
    add(space, "b", visits(44, 1).eval("drive = drive - 30 * (date > '2012')"))
    models = ["carry-forward", "mixed", Ridge()]
    space.result = cohortcast.benchmark(
        "a", "b", models, targets="moca,drive", run="r", folds=3, importance=True, workers=1, db=space.db
    )
    return space


@pytest.fixture
def study(trained, tmp_path):
    return Workspace(shutil.copytree(trained.folder, tmp_path / "study"))


def test_scores_and_tests_are_those_of_the_stored_values(trained):
    board = trained.result.leaderboard.set_index(["cohort", "model"])
    assert list(board) == ["run", "moca_mae", "drive_mae"] and "mmse_mae" not in str(trained.result)
    own = pd.read_csv(trained.folder / "b/visits.csv").groupby("id")["drive"]
    by_hand = own.apply(lambda values: (values.iloc[2:] - values.iloc[1]).abs().mean())
    assert board.loc[("b", "carry-forward"), "drive_mae"] == pytest.approx(by_hand.mean())
    assert (board.loc["a", "drive_mae"][["mixed", "Ridge"]] < 0.6 * board.loc["a", "drive_mae"]["carry-forward"]).all()
    errors = trained.frame(
        """SELECT avg(abs(value - truth)) AS error FROM predicted_values
        WHERE cohort = 'b' AND model = 'mixed' AND target = 'drive' GROUP BY participant_id ORDER BY participant_id"""
    )["error"]
    test = """SELECT statistic FROM comparisons WHERE cohort = 'b' AND analysis = 'overall' AND metric = 'drive_mae'
        AND model_a = 'carry-forward' AND model_b = 'mixed'"""
    assert trained.one(test) == pytest.approx(ttest_rel(by_hand, errors).statistic)
    covered = "SELECT avg(value) FROM scores WHERE cohort = 'a' AND analysis = 'overall' AND metric = 'drive_coverage'"
    assert 0.8 < trained.one(covered) < 0.99
    assert trained.one("SELECT arg_max(measure, loss) FROM importances WHERE metric = 'drive_mae'") == "drive"


def test_forecasts_are_monitored_renewed_and_withdrawn(study):
    add(study, "c", visits(3, 2))
    cohortcast.forecast("c", "r", "carry-forward", months=24, db=study.db)
    theirs = "WHERE participant_id = 's2-0' AND target = 'drive'"
    last = visits(3, 2)["drive"][3]
    assert study.one(f"SELECT count(*), min(value), max(value) FROM forecast_values {theirs}") == (24, last, last)
    study.write("c/later.csv", "id,date,moca,drive\ns2-0,2014-03-01,,-900\n")
    study.refresh()
    assert study.one(f"SELECT horizon_months, value, truth FROM monitored_values {theirs}") == (12, last, -900)
    assert study.one("SELECT target, mae FROM live_value_error") == ("drive", pytest.approx(abs(last + 900)))
    assert study.one(f"SELECT count(*), max(value) FROM forecast_values {theirs}") == (24, -900)
    cohortcast.withdraw("c", "s2-0", db=study.db)
    assert b"s2-0" not in study.db.read_bytes()


def test_removing_a_cohort_takes_its_forecasts_of_every_target(study):
    cohortcast.forecast("b", "r", "mixed", months=1, db=study.db)
    cohortcast.remove("b", db=study.db)
    assert not study.rows("FROM forecast_values")


def test_an_export_forecasts_alike_and_is_recalibrated(study):
    file, adapted = study.folder / "model.zip", study.folder / "adapted.zip"
    card = cohortcast.export("r", "mixed", file, db=study.db)
    assert (card["format_version"], card["targets"]) == (2, ["moca", "drive"])
    assert card["accuracy"][0]["drive_mae"] > 0 and card["training_data"]["ranges"]["marker_drive"][1] < 0
    for source in ({"run": "r", "model": "mixed"}, {"from_": file}):
        cohortcast.forecast("b", months=2, db=study.db, **source)
    distinct = "SELECT count(*), count(DISTINCT (participant_id, horizon_months, target, value, lower))"
    assert study.one(f"{distinct} FROM forecast_values") == (2 * 44 * 4, 44 * 4)
    scores = cohortcast.recalibrate("b", file, adapted, db=study.db).scores.set_index("metric")
    assert scores.loc["drive_mae", "after"] < scores.loc["drive_mae", "before"]
    numbers = json.loads(zipfile.ZipFile(adapted).read("model-card.json"))["settings"]["recalibration"]["numbers"]
    assert -50 < numbers["drive"][0] + 1.5 * numbers["drive"][1] < -10


def test_a_defined_target_is_forecast_from_a_landmark_and_as_of_a_date(study):
    cohortcast.define("blend", "moca + drive / 100", db=study.db)
    cohortcast.benchmark("a", models="carry-forward", targets="blend", landmark=0, run="d", folds=3, db=study.db)
    own = visits(60, 0).eval("moca + drive / 100")[:4].tolist()
    found = study.rows("SELECT value, truth FROM predicted_values WHERE run = 'd' AND participant_id = 's0-0'")
    np.testing.assert_allclose(sorted(found), sorted((own[0], later) for later in own[1:]))
    cohortcast.forecast("a", "d", months=1, as_of="2011-12-31", db=study.db)
    assert study.one("SELECT value FROM forecast_values WHERE participant_id = 's0-0'") == pytest.approx(own[1])


def test_the_report_speaks_of_the_runs_targets(study):
    cohortcast.forecast("b", "r", "mixed", months=12, db=study.db)
    page = cohortcast.report(study.folder / "page.html", participants="s1-0", db=study.db).read_text()
    assert list(tables_of(page)["Leaderboard: the means over folds."])[2:] == ["moca error (points)", "drive error"]
    assert "forecast moca and drive at the rest" in page and "drive in 90%" in page and "MMSE error" not in page


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("", "none of the default targets.*--targets. Choose from: moca, drive"),
        ("drve", "Did you mean 'drive'"),
        ("moca,cdr_sb", "no value of 'cdr_sb'"),
        ("aetiology", "is a category"),
    ],
)
def test_a_target_that_cannot_be_trained_is_refused(trained, targets, message):
    with trained.refusing(message):
        cohortcast.benchmark("a", models="carry-forward", targets=targets, db=trained.db)


def test_a_plug_in_for_the_papers_targets_is_refused_for_others(trained):
    class Thirty(Forecaster):
        def fit(self, train, validation):
            self.arrays = {"mmse": train.pairs["target_mmse"].max()}

        def forecast(self, panel):
            return as_forecast(mmse=np.full(len(panel.pairs), 30))

    with trained.refusing("gives no forecast of drive"):
        cohortcast.benchmark("a", models=Thirty, targets="drive", folds=3, workers=1, db=trained.db)


def test_an_estimator_is_loaded_only_when_it_is_passed_and_is_never_exported(study):
    with study.refusing("not loaded by name"):
        cohortcast.forecast("b", "r", "Ridge", db=study.db)
    with study.refusing("cannot be shared"):
        cohortcast.export("r", Ridge(), study.folder / "ridge.zip", db=study.db)
    assert cohortcast.forecast("b", "r", Ridge(), months=1, db=study.db).people == 44
    with pytest.raises(UserError, match="predict_proba"):
        cohortcast.benchmark("a", models=SVC(), db=study.db)
    forest = RandomForestRegressor(3)
    twice = [cohortcast.benchmark("a", models=forest, targets="drive", folds=3, workers=1, db=study.db) for _ in "ab"]
    assert twice[0].leaderboard["drive_mae"].item() == twice[1].leaderboard["drive_mae"].item()


def test_volumes_keep_their_metrics_apart_and_adas13_reaches_tadpoles_file(simulated):
    models, targets = (
        ["carry-forward", ("logit", LogisticRegression(C=0.01))],
        "diagnosis,adas13,ventricles,entorhinal_icv",
    )
    result = cohortcast.benchmark("adni", models=models, targets=targets, run="r", folds=3, workers=1, db=simulated.db)
    board = result.leaderboard.set_index("model")
    assert list(board)[2:] == ["mauc", "adas13_mae", "ventricles_mm3_mae", "entorhinal_icv_mae"]
    assert board.loc["logit", "mauc"] > 0.8 and not simulated.rows("FROM leaderboard WHERE ventricles_mae > 0")
    simulated.table("participant_id,visit_date,diagnosis,adas13\n1,2020-01-10,MCI,17\n")
    truth = simulated.write("d4.csv", "RID,CognitiveAssessmentDate,ADAS13\n1,2021-01-01,20\n")
    file = simulated.folder / "submission.csv"
    assert cohortcast.tadpole("c", "r", file, model="carry-forward", truth=truth, db=simulated.db)["adas13_mae"] == 3
    table = pd.read_csv(file)
    assert (table["ADAS13"] == 17).all() and (table["ADAS13 50% CI lower"] < 17).all() and table["MMSE"].isna().all()


def test_a_model_is_refused_where_a_name_means_something_else(new_space):
    def holding(space, levels='"no", "yes"', unit="kg", blend="moca + drive / 100"):
        own = f'drive = {{unit = "{unit}"}}\nsmoker = {{levels = [{levels}]}}'
        space.write("map.toml", MAPPING.replace('drive = "drive"', own))
        space.write("v.csv", visits(24, 0).assign(smoker="yes").to_csv(index=False))
        space.ingest(space.folder / "map.toml", "v.csv")
        if blend:
            cohortcast.define("blend", blend, db=space.db)
        return space

    home = holding(new_space())
    asked = {"targets": "blend", "markers": "smoker", "folds": 5, "workers": 1}
    cohortcast.benchmark("c", models="carry-forward", run="r", db=home.db, **asked)
    cohortcast.export("r", None, file := home.folder / "model.zip", db=home.db)
    away = new_space()
    for other, message in [
        ({"blend": "moca"}, "Define it alike"),
        ({"unit": "lb"}, "'drive' in kg, and this database has it in lb"),
        ({"levels": '"yes", "no"'}, "'smoker' as the levels"),
    ]:
        with holding(away, **other).refusing(message):
            cohortcast.forecast("c", from_=file, months=1, db=away.db)
    holding(away, levels='"no", "yes", "heavy"', blend="MOCA+(drive/100)")
    assert cohortcast.forecast("c", from_=file, months=1, db=away.db).people == 24
    holding(away, levels='"yes", "no"', blend=None)
    with pytest.raises(UserError, match="as the levels"):
        away.refresh()


def test_forecasts_follow_a_measure_that_is_defined_after_them(study, new_space):
    cohortcast.define("twice", "2 * moca", db=study.db)
    cohortcast.benchmark("a", models="carry-forward", targets="twice", markers="drive", run="d", folds=3, db=study.db)
    cohortcast.export("d", None, file := study.folder / "model.zip", db=study.db)
    away = new_space()
    away.table("participant_id,month,mmse,moca\n1,0,9,3\n")
    assert "with drive, of which nobody" in str(cohortcast.forecast("c", from_=file, months=1, db=away.db))
    cohortcast.define("twice", "2 * moca", db=away.db)
    away.refresh()
    assert away.one("SELECT value FROM forecast_values") == 6


def test_any_numeric_measure_is_a_marker_and_one_that_is_an_input_anyway_is_not_added(simulated):
    assert design_of(simulated.db, markers=["mmse", "hippocampus", "icv"]).task.markers == ("hippocampus",)
