"""The time to dementia, on cohorts and settings that are out of the ordinary."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from known_truth import competing
from support import Workspace
from test_risks import as_table, outcomes_of

import cohortcast
from cohortcast.conversion_study.risk import Cases, estimate_risks
from cohortcast.evaluation.design import Setup
from cohortcast.evaluation.intervals import interval
from cohortcast.evaluation.reading import read_design
from cohortcast.evaluation.risk_results import RiskSlice
from cohortcast.forecasting.sharing import read_model
from cohortcast.models.cox import Cox
from cohortcast.models.hazards import Origins
from cohortcast.models.panel import Panel
from cohortcast.schema.catalogue import L2C_FEATURES


def test_folds_with_few_cases_or_none_bias_no_score_and_narrow_no_interval():
    random, found = np.random.default_rng(0), []
    for _ in range(60):
        people = competing(random, 500).assign(group=np.arange(500) % 20)
        total = people["dementia"] + people["death"]
        risks = np.zeros((1, 500, 2, 10))
        risks[0, :, 0, 0] = people["dementia"] / total * -np.expm1(-total)
        scores = [own for fold in RiskSlice("c", people, {"m": risks}).scores("m", 1).values() for own in fold]
        for metric in ("auc", "brier", "observed_expected"):
            found.append({"metric": metric} | interval([own for own in scores if own.metric == metric]))
    found = pd.DataFrame(found).set_index("metric")
    assert found.loc["observed_expected", "value"].mean() == pytest.approx(1, abs=0.08)
    assert found.loc["brier", "value"].mean() == pytest.approx(0.032, abs=0.003)
    assert ((found.loc["auc", "ci_lower"] < 0.735) & (found.loc["auc", "ci_upper"] > 0.735)).mean() > 0.88


def test_deaths_are_known_for_a_whole_cohort_and_only_if_most_have_a_time(space):
    header = "participant_id,month,diagnosis,died,death_month\n"
    space.table(header + "a,0,CN,1,\nb,0,CN,1,\nc,0,CN,1,30\nd,0,CN,0,\n", "untimed.csv", cohort="untimed")
    space.table(header + "a,0,CN,1,20\nb,0,CN,perhaps,\nc,0,CN,0,\n", "timed.csv", cohort="timed")
    assert not outcomes_of(space, "untimed")[["deaths_known", "event"]].any(axis=None)
    assert outcomes_of(space, "timed")["deaths_known"].all()


def cohort_of(people, seed=0):
    return pd.read_csv(io.StringIO(as_table(competing(np.random.default_rng(seed), people, factor=3), "p")))


def test_a_first_diagnosis_long_after_the_landmark_puts_nobody_at_risk_from_it(space):
    more = "late,0,70,,28,\nlate,36,73,CN,28,\nscreened,0,70,,28,\nscreened,2,,CN,,\nscreened,36,73,CN,28,\n"
    space.table(cohort_of(80).to_csv(index=False) + more)
    risks = read_design(space.db, Setup(["c"], [], 3, targets=["dementia"]), hazards=True).risks
    assert {"late", "screened"} & set(risks.at_risk["participant_id"]) == {"screened"}
    origins = risks.cv.training.visits.pairs.join(risks.people, on="person")
    assert origins.loc[origins["participant_id"] == "late", "target_month"].empty


def test_an_export_holds_no_hazards_of_a_handful_of_people(space):
    ill = "".join(f"i{n},0,{70 + n},CN,{29 - n % 9}\ni{n},{30 + 3 * n},,DEM,\n" for n in range(21))
    prevalent = "".join(f"p{n},0,{60 + n / 3},DEM,20\n" for n in range(60))
    space.table("participant_id,month,age,diagnosis,mmse\n" + ill + prevalent)
    cohortcast.benchmark("c", models="cox", run="r", folds=3, workers=1, db=space.db)
    cohortcast.export("r", "cox", space.folder / "m.zip", db=space.db)
    folds = read_model(space.folder / "m.zip").members
    trained = "SELECT fold FROM splits WHERE role = 'train' GROUP BY fold HAVING sum(participant_id < 'j') < 10"
    assert space.rows(trained)
    for (fold,) in space.rows(trained):
        assert not folds[fold].arrays["coefficients"].any() and np.isnan(folds[fold].arrays["rates"]).all()


@pytest.fixture(scope="module")
def trained(tmp_path_factory, empty_db):
    """A run with a marker, on a cohort that records no deaths, and its forecast for a clinic. Do not write to it."""
    space = Workspace(tmp_path_factory.mktemp("trained"))
    shutil.copy(empty_db, space.db)
    visits = cohort_of(150).drop(columns="death_month")
    space.table(visits.assign(cdr_sb=np.arange(len(visits)) % 5).to_csv(index=False), cohort="old")
    cohortcast.benchmark("old", (), "carry-forward,cox", markers="cdr_sb", run="r", folds=3, workers=1, db=space.db)
    space.table(CLINIC, "clinic.csv")
    space.forecast = cohortcast.forecast("c", "r", "cox", db=space.db)
    return space


CLINIC = """participant_id,month,age,diagnosis,mmse,cdr_sb,death_month
usual,0,78,CN,26,2,
far,0,78,CN,26,17,
impaired,0,78,MCI,26,2,
ill,0,78,DEM,26,2,
"""


def test_an_ingested_death_or_diagnosis_ends_a_risk_at_once(new_space, trained):
    space = new_space(trained.db)
    space.table(CLINIC + "far,12,79,CN,26,2,20\nimpaired,12,79,DEM,20,6,\nusual,12,79,CN,26,2,\n", "clinic.csv")
    assert space.rows("SELECT participant_id, has_newer_visits FROM dementia_risk") == [("usual", True)]


def test_a_far_marker_or_an_unseen_diagnosis_is_outside_the_training_data(trained):
    outside = dict(trained.rows("SELECT participant_id, outside_training FROM dementia_risk"))
    assert outside == {"usual": False, "far": True, "impaired": True}


def test_no_model_is_said_to_forecast_what_it_does_not(new_space, trained):
    space = new_space(trained.db)
    with space.refusing("None of these models forecasts mmse"):
        cohortcast.benchmark("old", models="cox", targets="dementia,mmse", folds=3, workers=1, db=space.db)
    with space.refusing("cox gives only risks"):
        cohortcast.tadpole("old", "r", space.folder / "t.csv", model="cox", db=space.db)
    for model, targets in [("cox", ["dementia"]), ("carry-forward", ["diagnosis", "mmse"])]:
        assert cohortcast.export("r", model, space.folder / "m.zip", db=space.db)["targets"] == targets
    assert "1 of these people have had dementia" in str(trained.forecast)


def test_visits_three_years_apart_leave_no_year_without_risk():
    ill = np.arange(100) < 20
    pairs = pd.DataFrame({"target_years": np.where(ill, 1.5, 3), "target_event": 1 * ill, "target_deaths_known": True})
    pairs = pairs.reindex(columns=[*pairs, *L2C_FEATURES]).assign(person=range(100))
    model, panel = Cox(), Panel(pairs[["person"]], pairs)
    model.fit_hazards(Origins(panel, panel), None)
    assert model.hazards(panel)[0, 0, :3] == pytest.approx([0.1, 0.1, 0])


def test_a_forest_that_is_worse_than_chance_does_not_pass_the_check_of_conversion_risks(monkeypatch):
    y = np.arange(200) % 2.0
    backwards = (0.6 - 0.2 * y + np.random.default_rng(0).normal(0, 0.2, 200)).clip(0, 1)
    monkeypatch.setattr("cohortcast.conversion_study.risk._out_of_fold", lambda cases: backwards)
    risk, _, check = estimate_risks(Cases(y[:, None], y, np.ones(200), np.full(200, np.nan), np.ones(200, bool), 0))
    assert check["auc"] == pytest.approx(0.5) and np.ptp(risk) == 0


def test_a_visit_that_is_on_record_for_what_followed_is_no_input(space, shared):
    space.ingest("paq1000", shared / "paq1000/paq1000.csv")
    asked = Setup(["c"], [], 3, landmark=60, targets=["dementia"])
    pairs = read_design(space.db, asked, hazards=True).risks.cv.tested.pairs
    assert len(pairs) > 500 and (pairs["history_month"] == 0).all()
