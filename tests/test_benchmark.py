import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from support import Workspace, design_of, ingest_simulated

import cohortcast
from cohortcast import UserError
from cohortcast.dataset.features import read_visits
from cohortcast.models import Forecaster, as_forecast
from cohortcast.models.paper import stored_task
from cohortcast.schema import store


@pytest.fixture
def base(benchmarked_db):
    return Workspace(benchmarked_db.parent)


def test_folds_rotate_as_in_the_paper(base):
    splits = base.frame("FROM splits").pivot(index="participant_id", columns="fold", values="role")
    assert (splits == "test").sum().tolist() == [57, 56, 56]
    assert ((splits == "test").sum(axis=1) == 1).all()
    for fold in range(3):
        assert (splits[fold] == "validation").equals(splits[(fold + 1) % 3] == "test")
    tested = "SELECT DISTINCT fold, participant_id FROM {} ORDER BY ALL"
    assert base.rows(tested.format("predictions WHERE cohort = 'adni'")) == base.rows(
        tested.format("splits WHERE role = 'test'")
    )


def test_the_first_half_predicts_the_second_for_every_model_and_fold(base):
    visits = base.frame("FROM timepoints WHERE cohort = 'macc' ORDER BY participant_id, month")
    expected = [
        (person, row.month, row.month - own["month"].iloc[len(own) // 2 - 1])
        for person, own in visits.groupby("participant_id")
        for row in own.iloc[len(own) // 2 :].itertuples()
    ]
    found = base.rows(
        "SELECT participant_id, month, horizon_months, count(*) FROM predictions WHERE cohort = 'macc' "
        "GROUP BY ALL ORDER BY ALL"
    )
    assert found == [(*row, 9) for row in expected]


def person_errors(rows):
    return (rows["mmse"] - rows["true_mmse"]).abs().groupby(rows["participant_id"]).mean().dropna()


def test_scores_follow_from_the_predictions(base):
    rows = base.frame(
        "FROM predictions JOIN participants USING (cohort, participant_id) WHERE model = 'l2c-delta' AND fold = 1"
    )
    scores = base.frame("FROM scores WHERE model = 'l2c-delta' AND fold = 1").set_index(
        ["cohort", "analysis", "stratum", "metric"]
    )
    for cohort, own in rows.groupby("cohort"):
        known, seen = own.dropna(subset="true_diagnosis"), own.dropna(subset="true_mmse")
        expected = {
            ("overall", "all", "mauc"): roc_auc_score(
                known["true_diagnosis"], known[["p_cn", "p_dem", "p_mci"]], multi_class="ovo"
            ),
            ("overall", "all", "mmse_mae"): person_errors(own).mean(),
            ("overall", "all", "mmse_coverage"): seen["true_mmse"]
            .between(seen["mmse_lower"], seen["mmse_upper"])
            .mean(),
            ("year", "2", "mmse_mae"): person_errors(own[own["horizon_months"].between(12, 24, "right")]).mean(),
            ("subgroup", "sex=F", "mmse_mae"): person_errors(own[own["sex"] == "F"]).mean(),
        }
        assert [scores.loc[(cohort, *key), "value"] for key in expected] == pytest.approx(list(expected.values()))
        assert scores.loc[(cohort, "overall", "all", "mmse_mae"), "people"] == len(person_errors(own))
    mean = base.one(
        "SELECT avg(value) FROM scores WHERE model = 'l2c-delta' AND cohort = 'adni' AND analysis = "
        "'overall' AND metric = 'mauc'"
    )
    assert base.one("SELECT mauc FROM leaderboard WHERE model = 'l2c-delta' AND cohort = 'adni'") == pytest.approx(mean)


def test_comparisons_follow_from_the_predictions(base):
    tests = base.frame("FROM comparisons")
    pair = tests.query("analysis == 'overall' and model_a == 'carry-forward' and model_b == 'l2c-delta'").set_index(
        ["cohort", "metric"]
    )
    errors = [
        person_errors(base.frame(f"FROM predictions WHERE cohort = 'macc' AND model = '{m}'"))
        for m in ("carry-forward", "l2c-delta")
    ]
    assert tuple(pair.loc[("macc", "mmse_mae"), ["statistic", "p_value"]]) == pytest.approx(
        tuple(stats.ttest_rel(*errors))
    )
    folds = base.frame("FROM scores WHERE analysis = 'overall'").pivot(
        index=["cohort", "metric", "fold"], columns="model", values="value"
    )
    gaps = folds["carry-forward"] - folds["l2c-delta"]
    within = gaps["adni", "mmse_mae"]
    assert pair.loc[("adni", "mmse_mae"), "statistic"] == pytest.approx(
        within.mean() / np.sqrt((1 / 3 + 1) * within.var())
    )
    assert pair["difference"].sort_index().tolist() == pytest.approx(
        gaps.groupby(["cohort", "metric"]).mean()[pair.index].sort_index().tolist()
    )
    assert pair.loc[("macc", "mauc"), "test"] == "permutation"
    for _, family in tests.groupby("family"):
        np.testing.assert_allclose(family["q_value"], stats.false_discovery_control(family["p_value"]))
    assert (tests["family"] == "within-cohort").sum() == 3 * 3
    assert set(tests["analysis"]) == {"overall", "without_dementia", "input_visits", "year", "ad_only", "subgroup"}


def test_input_visits_and_ad_only_change_what_the_model_sees(space):
    rows = [f"p{n},{12 * k},DEM,{'other' if k == 1 else 'AD'},{30 - 2 * k}" for n in range(3) for k in range(5)] + [
        "q,0,CN,,30",
        "q,9,CN,,30",
    ]
    space.table("\n".join(["participant_id,month,diagnosis,aetiology,mmse", *rows, ""]))
    questions = {(q.analysis, q.stratum): q.panel.pairs for q in design_of(space.db, ["c"], folds=3).test_sets}
    assert list(questions) == [("overall", "all"), ("input_visits", "1"), ("input_visits", "2"), ("ad_only", "all")]
    assert [len(pairs) for pairs in questions.values()] == [10, 9, 9, 10]
    assert [pairs["high_mmse"][0] for pairs in questions.values()] == [30, 28, 30, 30]
    assert [pairs["time_since_mr_dx"][0] for pairs in questions.values()] == [12, 12, 12, 24]


def test_nothing_from_a_test_participant_shapes_training(simulated, base):
    change = """SELECT participant_id, visit_date, 11 AS mmse, 'DEM' AS diagnosis FROM timepoints
        WHERE cohort = 'adni'
            AND participant_id IN (SELECT participant_id FROM splits WHERE fold = 0 AND role = 'test')"""
    simulated.table(base.frame(change).to_csv(index=False), cohort="adni")
    cohortcast.benchmark("adni", "macc", "l2c-xgbnw,l2c-delta", folds=3, workers=2, db=simulated.db)
    query = (
        "SELECT model, participant_id, month, mmse, p_dem FROM predictions WHERE cohort = 'macc' AND model "
        "LIKE 'l2c%' AND fold = {} ORDER BY ALL"
    )
    # One process against two also shows that the number of workers changes nothing.
    assert simulated.rows(query.format(0)) == base.rows(query.format(0))
    assert simulated.rows(query.format(1)) != base.rows(query.format(1))


def test_real_cohorts_through_the_command_line(space, shared):
    for name, path in [("paquid", "paquid/paquid.csv"), ("oasis2", "oasis2/oasis_longitudinal.csv")]:
        assert space.run("ingest", name, shared / path, "--cohort", name).returncode == 0
    result = space.run(
        "benchmark", "--train", "paquid", "--test", "oasis2", "--models", "carry-forward,l2c-xgbnw,l2c-fnn"
    )
    assert "paquid has no ventricles_mae" in result.stdout and "SIMULATED" not in result.stdout
    assert "fold 1 of 5" in result.stderr
    board = pd.DataFrame(
        json.loads(space.run("sql", "FROM leaderboard WHERE cohort = 'paquid'", "--format", "json").stdout)
    ).set_index("model")
    for model in ("l2c-xgbnw", "l2c-fnn"):
        assert board["mmse_mae"][model] < board["mmse_mae"]["carry-forward"]
        assert board["mauc"][model] > board["mauc"]["carry-forward"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": "adnii"}, "Unknown cohort 'adnii'. Did you mean 'adni'"),
        ({"models": "l2c-fn"}, "Did you mean 'l2c-fnn'"),
        ({"test": "adni"}, "in --train and in --test"),
        ({"folds": 2}, "--folds must be between 3"),
        ({"train": "macc", "folds": 90}, "has 65 people"),
        ({"run": "base"}, "already a finished run"),
        ({"markers": "adas"}, "Did you mean 'adas13'"),
    ],
)
def test_mistakes_are_named_and_change_nothing(benchmarked, arguments, message):
    before = benchmarked.db.read_bytes()
    with pytest.raises(UserError, match=message):
        cohortcast.benchmark(**{"train": "adni", "models": "carry-forward", **arguments}, db=benchmarked.db)
    assert benchmarked.db.read_bytes() == before
    assert not list(benchmarked.folder.glob("*.unfinished"))


class Constant(Forecaster):
    """Forecasts one MMSE for everyone, and fails at a chosen fit."""

    space = {"value": range(15, 31)}  # noqa: RUF012
    fits, fail_at = 0, None

    def fit(self, train, validation):
        Constant.fits += 1
        if Constant.fits == Constant.fail_at:
            raise KeyboardInterrupt

    def forecast(self, panel):
        assert "target_mmse" not in panel.pairs
        return as_forecast(mmse=np.full(len(panel.pairs), self.params["value"]))


def test_an_interrupted_run_resumes_from_its_finished_folds_and_trials(simulated):
    def run(name, **changes):
        Constant.fits = 0
        cohortcast.benchmark(
            "adni", models=[Constant], run=name, **{"folds": 3, "trials": 6, "workers": 1} | changes, db=simulated.db
        )
        return simulated.rows(f"SELECT * EXCLUDE (run) FROM trials WHERE run = '{name}' ORDER BY ALL")

    Constant.fail_at = None
    whole, fits = run("whole"), Constant.fits
    Constant.fail_at = 7
    with pytest.raises(KeyboardInterrupt):
        run("cut")
    Constant.fail_at = None
    assert cohortcast.runs(db=simulated.db)["status"].tolist() == ["finished", "unfinished"]
    with pytest.raises(UserError, match=r"other settings \(seed\)"):
        run("cut", seed=1)
    simulated.table("participant_id,month,mmse\nnew,0,20\nnew,9,20\n", cohort="adni")
    with pytest.raises(UserError, match="data that has since changed"):
        run("cut")
    cohortcast.withdraw("adni", "new", db=simulated.db)
    assert run("cut") == whole and Constant.fits == fits - 6
    assert not list(simulated.folder.glob("*.unfinished"))
    assert cohortcast.runs(delete="cut", db=simulated.db)["run"].tolist() == ["whole"]
    assert simulated.rows("SELECT DISTINCT run FROM predictions") == [("whole",)]


def test_a_model_that_skips_visits_is_refused(simulated):
    class Choosy(Constant):
        space = {}  # noqa: RUF012

        def forecast(self, panel):
            return as_forecast(mmse=panel.pairs["mr_mmse"].where(panel.pairs["mr_mmse"] > 25))

    with pytest.raises(UserError, match="Choosy left some visits without a valid forecast"):
        cohortcast.benchmark("adni", models=[Choosy], workers=1, db=simulated.db)


def test_a_users_own_marker_reaches_the_features_and_shows_in_the_importances(space):
    random = np.random.default_rng(0)
    visits = pd.DataFrame(
        [(n, 12 * k, pace) for n, pace in enumerate(random.uniform(0, 5, 150)) for k in range(3)],
        columns=["id", "t", "pace"],
    )
    visits["score"] = (29 - visits["pace"] * visits["t"] / 12 + random.normal(0, 0.3, len(visits))).round().clip(0, 30)
    visits["noise"] = random.normal(size=len(visits))
    mapping = """
        [tables.visits]
        columns = { participant_id = "id", month = "t", mmse = "score" }
        markers = { select = "pace", noise = "noise" }
        """
    space.ingest(space.write("ours.toml", mapping), space.write("ours.csv", visits.to_csv(index=False)))
    for run, markers in [("plain", ""), ("marked", "select,noise")]:
        cohortcast.benchmark(
            "c",
            models="l2c-xgbnw,l2c-fnn,l2c-delta",
            markers=markers,
            importance=True,
            folds=3,
            workers=1,
            run=run,
            db=space.db,
        )
    board = space.frame("FROM leaderboard").pivot(index="model", columns="run", values="mmse_mae")
    assert (board["marked"] < 0.7 * board["plain"]).all()
    # These people decline far faster than the prior's, and fifty are enough to show it.
    assert board["plain"]["l2c-delta"] < 1.15 * board["plain"].min()
    losses = dict(space.rows("SELECT measure, avg(loss) FROM importances WHERE run = 'marked' GROUP BY 1"))
    assert losses["select"] > 1 and abs(losses["noise"]) < 0.2
    assert cohortcast.forecast("c", "marked", months=2, db=space.db).people == 150


def test_a_lone_scans_marker_makes_a_visit_but_for_a_released_model_counts_from_the_next(space):
    rows = [
        f"{n},{month},{mmse},{fdg}"
        for n in range(3)
        for month, mmse, fdg in [(0, 29, ""), (12, "", 1.1), (24, 28, ""), (36, 27, "")]
    ]
    space.table("\n".join(["participant_id,month,mmse,fdg", *rows, ""]))
    pairs = design_of(space.db, ["c"], folds=3, markers=["fdg"]).cv.histories.pairs.head(6)
    expected = [[0, np.nan]] * 3 + [[12, 1.1]] * 2 + [[24, 1.1]]
    np.testing.assert_equal(pairs[["history_month", "mr_marker_fdg"]].to_numpy(), expected)
    with store.read(space.db) as con:
        visits = read_visits(con, ["c"], task=stored_task({"markers": ["fdg"]})).head(3)
    np.testing.assert_equal(visits[["month", "marker_fdg"]].to_numpy(), [[0, np.nan], [24, 1.1], [36, np.nan]])


def test_several_training_cohorts_and_leaving_one_out(simulated):
    ingest_simulated(simulated, "aibl", 0.1)
    arguments = {
        "models": "l2c-xgbnw,l2c-fnn",
        "folds": 3,
        "leave_one_out": True,
        "run": "loo",
        "workers": 1,
        "db": simulated.db,
    }
    result = cohortcast.benchmark("adni,macc,aibl", **arguments)
    assert result.simulated and len(result.leaderboard) == 3 * 3 * 2
    trained = simulated.rows(
        "SELECT DISTINCT cohort, fold FROM splits WHERE run = 'loo-without-adni' AND role = 'test' ORDER BY ALL"
    )
    assert trained == [(cohort, fold) for cohort in ("aibl", "macc") for fold in range(3)]


def test_reference_scores_stand_beside_real_cohorts_only(benchmarked):
    assert benchmarked.one(
        "SELECT mauc, mmse_mae, ventricles_mae FROM reference_scores WHERE model = 'l2c-fnn' AND dataset = 'adni'"
    ) == pytest.approx((0.945, 1.822, 0.001823))
    assert benchmarked.rows("FROM reference_comparison") == []
    with cohortcast.schema.store.write(benchmarked.db) as con:
        con.execute("UPDATE cohorts SET simulated = false")
    assert benchmarked.rows("SELECT cohort, reference_mauc FROM reference_comparison") == [
        ("adni", 0.946),
        ("macc", 0.961),
    ]
