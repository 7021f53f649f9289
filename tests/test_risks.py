"""The time to dementia, with death as a competing event."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from known_truth import competing, risk_coverage
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight
from support import ROOT, Workspace, design_of

import cohortcast
from cohortcast.dataset.features import read_visits
from cohortcast.dataset.origins import read_outcomes
from cohortcast.evaluation.risk_scores import Outcome, auc, net_benefit, risk_scores
from cohortcast.models import Forecaster
from cohortcast.models.hazards import cumulative_incidence
from cohortcast.models.parts.proportional import fit_causes, hazards_at
from cohortcast.schema import store


def outcomes_of(space, cohort="c"):
    with store.read(space.db) as con:
        visits = read_visits(con, [cohort])
        return visits.drop_duplicates("person").set_index("person").join(read_outcomes(con, visits), how="inner")


def as_table(truth, name):
    """Yearly visits until the event, and a last one at it. A quarter of those who die have only the first."""
    rows = []
    for n, (x, years, event) in enumerate(zip(truth["x"], truth["target_years"], truth["target_event"], strict=True)):
        months = [0] if event == 2 and n % 4 == 0 else [*range(0, int(12 * years), 36), 12 * years - 0.5][:9]
        death, score = 12 * years if event == 2 else "", np.clip(round(26 - 1.5 * x), 0, 30)
        rows += [
            f"{name}{n},{month},{70 + n % 97 / 9 + month / 12},CN,{score},{death}" for month in months if month >= 0
        ]
        rows += [f"{name}{n},{12 * years + 0.5},,DEM,,"] * int(event == 1)
    return "participant_id,month,age,diagnosis,mmse,death_month\n" + "\n".join(rows) + "\n"


class Constant(Forecaster):
    def fit_hazards(self, train, validation):
        pairs = train.landmark.pairs
        self.arrays["rates"] = (
            np.array([(pairs["target_event"] == k).sum() for k in (1, 2)]) / pairs["target_years"].sum()
        )

    def hazards(self, panel):
        assert "target_event" not in panel.pairs
        return np.broadcast_to(self.arrays["rates"][:, None], (len(panel.pairs), 2, 10))


@pytest.fixture(scope="module")
def studied(tmp_path_factory, empty_db):
    """Two cohorts of one kind, and a run of the time to dementia alone. Do not write to it."""
    space, random = Workspace(tmp_path_factory.mktemp("studied")), np.random.default_rng(0)
    shutil.copy(empty_db, space.db)
    for name, people in [("a", 700), ("b", 300)]:
        space.table(as_table(competing(random, people), name), f"{name}.csv", cohort=name)
    models = ["cox", "l2c-delta", "carry-forward", Constant]
    space.result = cohortcast.benchmark("a", "b", models, targets="dementia", run="r", folds=3, workers=1, db=space.db)
    return space


def test_onset_is_midway_every_death_counts_and_the_living_end_at_their_last_diagnosis(space):
    space.table("""
        participant_id,month,diagnosis,mmse,death_month,last_contact_month
        onset,0,CN,,90,
        onset,24,MCI,,,
        onset,48,DEM,,,
        onset,60,MCI,,,
        died,0,CN,,70,
        alive,0,CN,,,99
        alive,12,CN,,,
        alive,30,,28,,
        prevalent,0,DEM,,5,
        """)
    found = outcomes_of(space).set_index("participant_id")[["event", "end_month"]].round(6)
    assert found.to_dict("split")["data"] == [[0, 12], [2, 70], [1, 36]] and "prevalent" not in found.index


def test_cox_and_the_cumulative_incidence_agree_with_statsmodels():
    truth = competing(np.random.default_rng(1), 2000)
    truth["target_years"] = truth["target_years"].round(2).clip(lower=0.01)
    x, (years, event) = (
        truth[["x"]].assign(noise=np.sin(truth.index)).to_numpy(),
        truth[["target_years", "target_event"]].to_numpy().T,
    )
    coefficients, rates = fit_causes(x, truth, 0)
    for cause, ours in zip((1, 2), coefficients, strict=True):
        assert ours == pytest.approx(PHReg(years, x, event == cause).fit().params, abs=1e-6)
    theirs = CumIncidenceRight(years, event.astype(int))
    risks = cumulative_incidence(hazards_at(x, coefficients, rates)).mean(axis=0)
    for horizon in (3, 10):
        found = [own[theirs.times <= horizon][-1] for own in theirs.cinc]
        assert Outcome.after(horizon, truth).incidence().value == pytest.approx(found[0])
        assert risks[:, horizon - 1] == pytest.approx(found, abs=0.01)


def test_the_scores_worked_by_hand():
    """The one who is censored hands their weight to the three who outlast them."""
    outcome = Outcome(np.arange(5), np.array([1, 2, 3, 4, 9.0]), np.array([1, 0, 2, 1, 0]), 5)
    risk = np.array([0.5, 0.9, 0.4, 0.3, 0.1])
    assert outcome.weights == pytest.approx(np.array([3, 0, 4, 4, 4]) / 15)
    brier = (3 * 0.25 + 4 * (0.16 + 0.49 + 0.01)) / 15
    assert [own.value for own in risk_scores(outcome, risk)] == pytest.approx([5 / 7, brier, 7 / 15 / 0.44])
    assert net_benefit(outcome, risk, np.array([0.2, 0.5])) == pytest.approx([7 / 15 - 4 / 15 / 4, 3 / 15])


def test_intervals_hold_the_truth_and_catch_risks_that_ignore_death():
    assert risk_coverage(150, 600).between(0.89, 0.995).all()
    assert risk_coverage(30, 2000, ignoring_death=True)["observed_expected"] == 0


def test_the_published_aucs_of_paquid(space, shared):
    space.ingest("paquid2561", shared / "paquid2561/paquid2561.csv")
    people = outcomes_of(space).join(
        space.frame("FROM markers").set_index("participant_id")["value"], on="participant_id"
    )
    found = []
    for score in ("value", "mmse"):
        for years in (3, 5, 10):
            outcome = Outcome(
                people.index.to_numpy(), people["end_month"].to_numpy() / 12, people["event"].to_numpy(), years
            )
            found += [100 * auc(outcome, -people[score].to_numpy(), own).value for own in (None, outcome.years > years)]
    assert found == pytest.approx([79.9, 80.9, 77.8, 79.7, 72.2, 76.7, 74.7, 75.4, 72.0, 73.2, 66.9, 69.9], abs=0.1)


@pytest.mark.parametrize(("name", "events"), [("paq1000", [186, 724 - 127]), ("threec", [122, 387 - 108])])
def test_the_real_cohorts_with_deaths(space, shared, name, events):
    space.ingest(name, shared / f"{name}/{name}.csv", strict=True)
    assert list(outcomes_of(space)["event"].value_counts()[[1, 2]]) == events


def test_a_run_scores_each_horizon_on_everyone_at_risk(studied):
    scores = studied.result.risks.set_index(["cohort", "years", "model"])
    assert "Left out, as forecasting none of this run's targets: carry-forward." in studied.result.notes
    for model in ("cox", "l2c-delta"):
        own = scores.loc["a", 10, model]
        assert own["auc"] > 0.68 and 0.9 < own["observed_expected"] < 1.1
    assert scores.loc[("b", 5, "Constant"), "auc"] == pytest.approx(0.5)
    tested = "cohort = 'b' AND stratum = '10y' AND metric = 'auc' AND model_b = 'Constant' AND model_a = 'cox'"
    assert studied.one(f"SELECT ci_lower > 0 AND q_value < 0.01 FROM comparisons WHERE {tested}")
    counts = """SELECT cohort, count(DISTINCT participant_id), count(*) FROM risk_predictions
        WHERE model = 'cox' AND years = 5"""
    (_, inside, once), (_, outside, by_fold) = studied.rows(f"{counts} GROUP BY 1 ORDER BY 1")
    assert (once, by_fold) == (inside, 3 * outside) and inside > 690
    assert not studied.rows(
        """FROM risk_predictions ANTI JOIN (FROM splits WHERE role = 'test') USING (fold, participant_id)
        WHERE cohort = 'a'"""
    )
    gaps = (
        "SELECT max(abs(predicted - observed)) FROM risk_calibration WHERE model = 'cox' AND cohort = 'a' AND years = 5"
    )
    assert studied.one(gaps) < 0.15 and studied.one("SELECT count(*) FROM net_benefit")
    page = cohortcast.report(studied.folder / "report.html", db=studied.db).read_text()
    assert "observed / expected" in page and "competing event" in page and "first half" not in page


def test_nothing_after_the_landmark_or_of_a_test_person_reaches_a_forecast(new_space, studied):
    changed = new_space(studied.db)
    with store.write(changed.db) as con:
        con.execute("UPDATE stored_records SET mmse = 3 WHERE month > 1")
        first = "(SELECT participant_id FROM splits WHERE fold = 0 AND role = 'test')"
        con.execute(f"UPDATE timepoints SET mmse = 3 WHERE participant_id IN {first} OR cohort = 'b'")
        con.execute(
            f"UPDATE participants SET death_month_latest = death_month_latest + 9 WHERE participant_id IN {first}"
        )
    cohortcast.benchmark("a", "b", "cox,l2c-delta", targets="dementia", run="again", folds=3, workers=1, db=changed.db)
    query = """SELECT * EXCLUDE (run) FROM risk_predictions
        WHERE fold = 0 AND model <> 'Constant' AND run = '{}' ORDER BY ALL"""
    assert changed.rows(query.format("again")) == changed.rows(query.format("r")) != []


def test_the_dead_get_no_forecast_and_the_diagnosed_no_risk(new_space, studied):
    space, file = new_space(), studied.folder / "cox.zip"
    cohortcast.export("r", "cox", file, db=studied.db)
    visits = """participant_id,visit_date,age,diagnosis,mmse,death_date
        well,2020-01-01,75,CN,29,
        poor,2020-01-01,75,CN,22,
        poor,2021-01-01,76,CN,9,
        ill,2020-01-01,75,DEM,20,
        dead,2020-01-01,75,CN,29,2022-05-01
        """.replace(" ", "")
    space.table(visits)
    assert "1 people have died" in str(cohortcast.forecast("c", from_=file, db=space.db))
    risks = space.frame("FROM dementia_risk").set_index("participant_id")
    assert sorted(risks.index) == ["poor", "well"] and risks.loc["poor", "risk_5y"] > 3 * risks.loc["well", "risk_5y"]
    assert (risks["risk_10y"] + risks["death_10y"] <= 1).all() and risks[["from_hazards", "deaths_known"]].all(
        axis=None
    )
    assert risks["outside_training"].to_dict() == {"poor": True, "well": False} and risks["trained_on"].isna().all()
    space.table(visits.replace("well,2020-01-01,75,CN,29,", "well,2020-01-01,75,CN,29,2023-01-01"))
    space.refresh()
    assert space.rows("SELECT participant_id, has_newer_visits FROM dementia_risk") == [("poor", False)]
    cohortcast.forecast("c", from_=file, as_of="2020-06-01", db=space.db)
    newer = dict(space.rows("SELECT participant_id, has_newer_visits FROM dementia_risk"))
    assert newer == {"well": False, "poor": True, "dead": False}


def test_recalibration_brings_the_risks_to_another_cohorts_level(space, studied):
    cohortcast.export("r", "l2c-delta", space.folder / "theirs.zip", db=studied.db)
    space.table(as_table(competing(np.random.default_rng(2), 600, factor=2.5), "c"))
    found = cohortcast.recalibrate("c", space.folder / "theirs.zip", space.folder / "ours.zip", db=space.db)
    ratio = found.scores.set_index("metric").loc["observed_expected_5y"]
    assert ratio["before"] > 1.5 and 0.8 < ratio["after"] < 1.25
    for name in ("theirs", "ours"):
        cohortcast.forecast("c", from_=space.folder / f"{name}.zip", db=space.db)
    ours, theirs = (risk for (risk,) in space.rows("SELECT avg(risk_5y) FROM dementia_risk GROUP BY run ORDER BY run"))
    card = json.loads(zipfile.ZipFile(space.folder / "ours.zip").read("model-card.json"))
    assert ours > 1.5 * theirs and card["targets"] == ["dementia"] and card["risk_scores"]


def test_a_default_run_has_risks_on_the_same_folds_and_cox_can_join_it(benchmarked):
    assert design_of(benchmarked.db).risks is None
    cohortcast.benchmark(models="cox", run="base", workers=1, db=benchmarked.db)
    assert benchmarked.rows("SELECT DISTINCT model_a, model_b FROM comparisons WHERE analysis = 'risk'") == [
        ("l2c-delta", "cox")
    ]
    assert benchmarked.one("SELECT count(*) = count(DISTINCT participant_id) FROM splits WHERE role = 'test'")
    for model in ("l2c-delta", "l2c-xgbnw"):
        cohortcast.forecast("adni", "base", model, months=12, db=benchmarked.db)
    kinds = """SELECT DISTINCT model, from_hazards, deaths_known, risk_3y IS NULL FROM dementia_risk
        WHERE trained_on ORDER BY 1"""
    assert benchmarked.rows(kinds) == [("l2c-delta", True, True, False), ("l2c-xgbnw", False, False, True)]
    for arguments, message in [({"models": "mixed"}, "Add cox"), ({"models": "cox", "landmark": 130}, "fewer than 20")]:
        with benchmarked.refusing(message):
            cohortcast.benchmark("adni", targets="dementia", db=benchmarked.db, **arguments)


def test_the_manuals_trial_query_agrees_with_regressions(simulated):
    cohortcast.benchmark("adni", models="mixed", targets="mmse", landmark=0, run="trial", workers=1, db=simulated.db)
    query = (
        (ROOT / "docs/risks.md").read_text("utf-8").split("```sql\n")[-1].partition("```")[0].replace("cdr_sb", "mmse")
    )
    found = simulated.frame(query).iloc[0]
    people = simulated.frame(query.partition("\n, adjusted")[0] + " FROM people")

    def unexplained(*covariates):
        x = np.column_stack([np.ones(len(people)), people[list(covariates)]])
        return np.linalg.lstsq(x, people["change"], rcond=None)[1].item()

    assert found["fewer_with_covariate"] == pytest.approx(
        1 - unexplained("baseline", "forecast") / unexplained("baseline")
    )
    assert found["people"] == len(people) > 50
