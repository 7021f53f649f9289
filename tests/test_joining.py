"""Models that join a finished run: trained here, or built elsewhere from its folds."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import Workspace

import cohortcast
from cohortcast.models.carry_forward import CarryForward

ASKED = {"targets": "diagnosis,mmse,cdr_sb", "folds": 3, "seed": 4, "workers": 1}
SHARES = ["p_cn", "p_mci", "p_dem"]
PERSON = ["cohort", "participant_id"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, simulated_db):
    """Runs of carry-forward alone and with mixed, and the folds of the first. Do not write to it."""
    space = Workspace(tmp_path_factory.mktemp("finished"))
    shutil.copy(simulated_db, space.db)
    cohortcast.select("older", "macc", "age > 72", db=space.db)
    for run, models in [("alone", "carry-forward"), ("both", "carry-forward,mixed")]:
        cohortcast.benchmark("adni", "macc,older", models, run=run, db=space.db, **ASKED)
    cohortcast.holdout("alone", space.folder / "folds", db=space.db)
    return space


@pytest.fixture(scope="module")
def answers(finished):
    """The blank rows, filled in with what mixed forecast."""
    blank = pd.read_csv(finished.folder / "folds/answers.csv", dtype={"participant_id": str})
    found = finished.frame(
        """SELECT fold, cohort, participant_id, month, p_cn, p_mci, p_dem, COLUMNS('^mmse')
            , value AS cdr_sb, lower AS cdr_sb_lower, upper AS cdr_sb_upper
            , lower_50 AS cdr_sb_lower_50, upper_50 AS cdr_sb_upper_50
        FROM predictions JOIN other_predictions USING (run, model, fold, cohort, participant_id, month)
        WHERE run = 'both' AND model = 'mixed'"""
    )
    filled = blank.dropna(axis=1, how="all").merge(found.round({"month": 4}))
    assert len(filled) == len(blank) == len(found)
    return filled


@pytest.fixture
def own(new_space, finished):
    return new_space(finished.db)


def rows(space, table, run, where="true", names=None):
    found = space.frame(f"SELECT * EXCLUDE (run) FROM {table} WHERE run = '{run}' AND {where}").replace(names or {})
    return found.sort_values(list(found.columns[:7])).reset_index(drop=True)


def submit(space, answers, name="theirs", **options):
    answers.to_csv(space.folder / "answers.csv", **options)
    return cohortcast.submit("alone", name, space.folder / "answers.csv", db=space.db)


def test_a_model_that_joins_has_the_results_of_one_that_was_there_from_the_start(own):
    with own.refusing(r"other settings \(test, folds\)"):
        cohortcast.benchmark("adni", "macc", "mixed", run="alone", folds=4, db=own.db)
    with own.refusing("already a finished run"):
        cohortcast.benchmark("adni", models="carry-forward", run="alone", db=own.db)
    result = cohortcast.benchmark(models="mixed", run="alone", workers=1, db=own.db)
    assert set(result.leaderboard["model"]) == {"carry-forward", "mixed"}
    for table in ("scores", "score_intervals", "comparisons", "predictions", "other_predictions", "trials", "splits"):
        pd.testing.assert_frame_equal(rows(own, table, "alone"), rows(own, table, "both"))
    assert len(rows(own, "comparisons", "alone", "analysis = 'input_visits' AND cohort = 'macc'"))
    assert list(cohortcast.runs(db=own.db)["status"]) == ["finished"] * 2
    assert cohortcast.forecast("older", "alone", "mixed", months=2, db=own.db).people


def test_the_folds_hold_what_a_model_may_see_and_no_more(finished):
    stored = rows(finished, "predictions", "alone").round({"month": 4})
    for fold in range(3):
        train, inputs = (
            pd.read_csv(finished.folder / f"folds/fold_{fold}/{name}.csv", dtype={"participant_id": str})
            for name in ("train", "inputs")
        )
        split = rows(finished, "splits", "alone", f"fold = {fold} AND role <> 'test'")
        roles = [set(frame[[*PERSON, "role"]].itertuples(index=False, name=None)) for frame in (train, split)]
        assert roles[0] == roles[1] and inputs.merge(train[PERSON]).empty
        last = inputs.groupby(PERSON, as_index=False).last()
        found = stored[stored["fold"] == fold].merge(last, on=PERSON, suffixes=("", "_last"), validate="m:1")
        assert len(found) == (stored["fold"] == fold).sum()
        assert np.allclose(found["month"] - found["month_last"], found["horizon_months"], atol=2e-4)
        known = found.dropna(subset="mmse_last")
        assert len(known) and (known["mmse"] == known["mmse_last"]).all()
    blank = pd.read_csv(finished.folder / "folds/answers.csv")
    assert list(blank.dropna(axis=1, how="all")) == ["fold", *PERSON, "month", "age", "horizon_months"]
    with finished.refusing("not an empty folder"):
        cohortcast.holdout("alone", finished.folder / "folds", db=finished.db)


def test_a_measure_is_not_taken_for_a_flag_by_its_name(own):
    cohortcast.define("has_converted_yet", "diagnosis = 'DEM'", db=own.db)
    cohortcast.benchmark("macc", models="carry-forward", markers="has_converted_yet", run="r", folds=3, db=own.db)
    cohortcast.holdout("r", own.folder / "more", db=own.db)
    assert (own.folder / "more/fold_0/train.csv").read_text().count(",has_converted_yet") == 1


def test_submitted_answers_score_as_the_model_that_made_them(own, answers):
    # As R's write.csv2 saves them, in another order.
    submit(own, answers.sample(frac=1, random_state=0), sep=";", decimal=",", na_rep="NA")
    shared = "analysis IN ('overall', 'without_dementia', 'year', 'subgroup')"
    for table, where in [
        *((table, shared) for table in ("scores", "score_intervals", "comparisons")),
        ("predictions", "true"),
    ]:
        pd.testing.assert_frame_equal(
            rows(own, table, "alone", where, {"theirs": "mixed"}), rows(own, table, "both", where), atol=1e-9
        )
    page = cohortcast.report(own.folder / "report.html", run="alone", db=own.db).read_text()
    assert "theirs was built elsewhere" in page
    with own.refusing("already has a model named 'theirs'"):
        submit(own, answers)
    with own.refusing("theirs was built elsewhere"):
        cohortcast.forecast("macc", "alone", "theirs", db=own.db)


def test_ids_may_come_back_as_the_numbers_that_r_reads(space):
    for cohort, ids in {"a": ["007", "1.10", "200000.0"], "b": ["7", "=1", "x"]}.items():
        visits = [f"{name},{month},{len(cohort + name) + month}" for name in ids for month in (0, ord(cohort) - 90)]
        space.table("\n".join(["participant_id,month,mmse", *visits, ""]), f"{cohort}.csv", cohort=cohort)
    cohortcast.benchmark("a", "b", "carry-forward", run="alone", folds=3, workers=1, db=space.db)
    cohortcast.holdout("alone", space.folder / "folds", db=space.db)
    blank = pd.read_csv(space.folder / "folds/answers.csv", dtype={"participant_id": str})
    submit(space, blank.replace({"007": "7", "1.10": "1.1", "200000.0": "2e+05"}).assign(mmse=20), index=False)
    assert space.one("SELECT count(DISTINCT (cohort, participant_id)) FROM predictions WHERE model = 'theirs'") == 6


def spoil(column, value):
    return lambda rows: rows.assign(**{column: rows[column].astype(object).mask(rows.index == 3, value)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(index=3), "lacks 1 of the"),
        (lambda rows: rows[rows["cohort"] == "adni"], "cohort macc"),
        (lambda rows: pd.concat([rows, rows[3:4]]), "same fold and visit"),
        (lambda rows: rows.assign(fold=rows["fold"] + 1), "no test visit"),
        (lambda rows: rows.drop(columns="month"), "month"),
        (lambda rows: rows.drop(columns="p_mci"), "three probabilities"),
        (lambda rows: rows[["fold", *PERSON, "month"]], "has no forecast"),
        (lambda rows: rows.assign(mmse=rows["mmse"].where(rows["cohort"] == "adni")), "mmse has no forecast"),
        (spoil("participant_id", "nobody"), "line 5: the run has no test visit"),
        (spoil("cdr_sb", None), "line 5: cdr_sb has no forecast"),
        (spoil("mmse", "high"), "line 5"),
        (spoil("mmse", -99), "line 5: mmse is far outside"),
        (spoil("p_dem", 1.5), "line 5: p_cn, p_mci, p_dem must"),
        (spoil("mmse_lower", 31), "line 5: mmse_lower and mmse_upper"),
    ],
)
def test_incomplete_or_malformed_answers_are_refused(finished, answers, change, message):
    with finished.refusing(message):
        submit(finished, change(answers), index=False)


def test_after_the_data_changes_answers_are_still_scored_but_nothing_is_trained(own, answers):
    gone = answers["participant_id"][answers["cohort"] == "macc"].iloc[0]
    cohortcast.withdraw("macc", gone, db=own.db)
    with own.refusing("data has changed"):
        cohortcast.holdout("alone", own.folder / "folds", db=own.db)
    with own.refusing("data has changed"):
        cohortcast.benchmark(models="mixed", run="alone", db=own.db)
    board = submit(own, answers.drop(columns=SHARES), index=False).leaderboard.set_index(["model", "cohort"])
    theirs = board.loc["theirs"]
    assert theirs["mauc"].isna().all() and theirs["mmse_mae"].notna().all()
    assert not own.one(f"SELECT count(*) FROM predictions WHERE cohort = 'macc' AND participant_id = '{gone}'")


def test_a_model_joins_each_run_of_a_series(space):
    for name, first in [("a", 20), ("b", 25)]:
        rows = "".join(f"{name}{n},{12 * k},{first + n - k}\n" for n in range(4) for k in range(2))
        space.table("participant_id,month,mmse\n" + rows, f"{name}.csv", cohort=name)

    class Again(CarryForward):
        pass

    for models in (["carry-forward"], ["carry-forward", Again]):
        result = cohortcast.benchmark("a,b", models=models, folds=3, leave_one_out=True, workers=1, db=space.db)
    assert len(result.leaderboard) == 2 * 2 * 2 and set(result.leaderboard["mmse_mae"]) == {1}
