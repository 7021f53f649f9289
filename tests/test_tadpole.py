"""TADPOLE submissions, and their scores against hand-worked cases."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import Workspace

import cohortcast
from cohortcast import UserError
from cohortcast.evaluation.tadpole import score_submission, submission
from cohortcast.models import as_forecast

CLINIC = """
participant_id,visit_date,diagnosis,mmse,ventricles,icv
1,2020-01-10,CN,29,30000,1500000
2,2020-01-10,MCI,26,45000,1500000
3,2021-01-10,DEM,20,60000,1500000
"""
HEADER = "RID,CognitiveAssessmentDate,Diagnosis,ADAS13,MMSE,ScanDate,Ventricles\n"


def scored(diagnoses, widths, shares=((6, 3, 1), (2, 6, 2), (1, 2, 7))):
    """Three people whose MMSE is missed by 1, 2 and 6 in February, the nearest month, and by more in January."""
    centre, margin = np.array([0.0, 28, 0, 24, 0, 20]), np.repeat(widths, 2) / 2
    forecast = as_forecast(
        np.repeat(shares, 2, 0), centre, mmse_lower_50=centre - margin, mmse_upper_50=centre + margin
    )
    table = submission(np.array(["1", "2", "3"]), pd.date_range("2018-01-01", periods=2, freq="MS"), forecast)
    truth = {"participant_id": ["1", "2", "3"], "visit_date": pd.Timestamp("2018-01-25"), "mmse": [29, 22, 14]}
    return score_submission(table, pd.DataFrame(truth | {"diagnosis": diagnoses}))


def test_the_metrics_worked_by_hand():
    # MCI and dementia are exchanged: of six ordered pairs, their two rank wrongly, and so does MCI against CN.
    wes = (1 / 4 + 2 / 4 + 6 / 2) / (1 / 4 + 1 / 4 + 1 / 2)
    assert scored(["CN", "DEM", "MCI"], [4, 4, 2]) == pytest.approx(
        {"mauc": 3 / 6, "bca": (1 + 0.25 + 0.25) / 3, "mmse_mae": 3, "mmse_wes": wes, "mmse_cpa": 1 / 6}
    )


@pytest.mark.parametrize("widths", [[4, 4, 0], [np.nan] * 3])
def test_with_an_interval_of_no_width_or_with_none_all_errors_weigh_the_same(widths):
    assert scored(["CN", "MCI", "DEM"], widths)["mmse_wes"] == 3


def test_equal_probabilities_rank_in_the_order_of_the_truth_file():
    # The later of two equal rows ranks higher, so the first person loses on P(CN) and the second wins on P(MCI).
    scores = scored(["CN", "MCI", None], [1, 1, 1], shares=[(1, 0, 0), (1, 0, 0), (0, 0, 1)])
    assert scores["mauc"] == 0.5 and "mauc_ties_halved" not in scores
    scores = scored(["CN", "DEM", None], [1, 1, 1], shares=[(0, 1, 0), (0, 0, 1), (0, 0, 1)])
    assert (scores["mauc"], scores["mauc_ties_halved"]) == (0.5, 0.75)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, benchmarked_db):
    space = Workspace(tmp_path_factory.mktemp("tadpole"))
    shutil.copy(benchmarked_db, space.db)
    space.table(CLINIC)
    return space


def submit(space, rows, **arguments):
    file = space.folder / "TADPOLE_Submission_Us.csv"
    file.unlink(missing_ok=True)
    truth = space.write("d4.csv", HEADER + rows)
    return cohortcast.tadpole("c", "base", file, model="carry-forward", truth=truth, db=space.db, **arguments)


@pytest.mark.parametrize("codes", [("CN", "MCI", "AD"), (0, 1, 2), (0.0, 1.0, 2.0)])
def test_the_file_has_the_challenges_columns_with_adas13_left_out(clinic, codes):
    rows = "1,2022-03-01,{},9,28,2022-03-05,0.021\n2,2022-06-01,{},15,24,,\n3,2022-06-01,{},30,17,2022-07-01,0.043\n"
    scores, table = submit(clinic, rows.format(*codes)), pd.read_csv(clinic.folder / "TADPOLE_Submission_Us.csv")
    assert list(table) == [
        *("RID", "Forecast Month", "Forecast Date"),
        *(f"{name} relative probability" for name in ("CN", "MCI", "AD")),
        *(
            name + end
            for name in ("ADAS13", "Ventricles_ICV", "MMSE")
            for end in ("", " 50% CI lower", " 50% CI upper")
        ),
    ]
    assert table.filter(like="ADAS13").isna().all(axis=None) and table.isna().sum().sum() == 3 * len(table)
    assert (len(table), table["Forecast Date"][0]) == (180, "2021-02")
    assert (table["MMSE 50% CI lower"] < table["MMSE 50% CI upper"]).all()
    assert [scores[name] for name in ("mauc", "bca", "mmse_mae", "ventricles_mae")] == pytest.approx([1, 1, 2, 0.002])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2022-03-01,CN,,28,,\n9,2022-03-01,CN,,28,,\n", "d4.csv has 1 people with no forecast.*: 9"),
        ("1,2022-03-01,CN,,28,,0.02\n", "line 2: a value has no ScanDate"),
        ("1,2022-03-01,CN,,28,,\n2,,CN,,28,,\n", "line 3"),
        ("1,2022-03-01,3,,28,,\n", "line 2"),
        ("3,2021-01-10,AD,,20,,\n", "made from this visit"),
        ("1,2022-03-01,,12,,,\n", "no Diagnosis, MMSE or Ventricles"),
    ],
)
def test_a_truth_file_that_cannot_be_scored_whole_is_refused(clinic, rows, message):
    with pytest.raises(UserError, match=message):
        submit(clinic, rows)
    assert not (clinic.folder / "TADPOLE_Submission_Us.csv").exists()


def test_a_run_that_saw_the_forecast_months_is_refused(clinic):
    with pytest.raises(UserError, match="trained on people of 'adni'"):
        cohortcast.tadpole("adni", "base", clinic.folder / "early.csv", start="2003-01", db=clinic.db)
