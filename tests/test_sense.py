"""What `forecast` stores makes sense for people unlike the training cohort, whatever the model."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support import Workspace

import cohortcast
from cohortcast.forecasting.withholding import withhold
from cohortcast.models.task import Target, Task

UNLIKE = """
    participant_id,visit_date,age,sex,education_years,diagnosis,mmse,moca
    young,2020-01-01,28,F,16,CN,30,
    young-undiagnosed,2020-01-01,35,M,,,29,
    well,2020-01-01,68,F,16,CN,30,
    well-undiagnosed,2020-01-01,68,F,16,,30,
    moca,2020-01-01,79,M,12,DEM,,11
    untested,2020-01-01,81,F,10,DEM,,
    mild,2019-01-01,74,M,18,MCI,27,
    mild,2020-01-01,75,M,18,DEM,26,
    """
RELEASED = ["carry-forward", "l2c-xgbnw", "l2c-xgbw", "l2c-fnn", "minimal-rnn", "ad-map", "l2c-delta"]


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, benchmarked_db):
    space = Workspace(tmp_path_factory.mktemp("unlike"))
    shutil.copy(benchmarked_db, space.db)
    space.table(UNLIKE)
    # A population with no young people, no MCI and no dementia.
    rows = [f"{n},{72 + n % 15 + 2 * k},CN,{30 - (n * k) % 3}" for n in range(60) for k in range(3)]
    space.table("\n".join(["participant_id,age,diagnosis,mmse", *rows, ""]), "narrow.csv", cohort="narrow")
    cohortcast.benchmark("narrow", models="l2c-delta,mixed", run="narrow", folds=3, workers=1, db=space.db)
    return space


def stored(clinic, **how):
    result = cohortcast.forecast("c", db=clinic.db, **how)
    rows = clinic.frame(f"FROM forecasts WHERE run = '{result.run}' AND model = '{result.model}' ORDER BY ALL")
    return rows.set_index(["participant_id", "horizon_months"]).sort_index(), result.notes


def check_sense(rows):
    """A comparison with what was withheld is false."""
    assert not (rows.loc[["moca", "untested", "mild"], "p_dem"] < 0.8).any()
    young = rows.loc[["young", "young-undiagnosed"]]
    assert not (young["mmse"] < 26).any() and not (young["p_dem"] > 0.1).any()
    next_month = rows.xs(1, level="horizon_months")
    last = pd.Series({"young": 30, "well": 30, "well-undiagnosed": 30, "moca": 18, "mild": 26.5})
    assert not ((next_month["mmse"] - last).abs() > 3.5).any()
    assert not next_month["mmse"]["untested"] > 24


@pytest.mark.parametrize("how", [{"from_": "starter"}, {"run": "base"}, {"run": "narrow"}], ids=str)
def test_a_model_with_the_prior_forecasts_everyone_sensibly(clinic, how):
    rows, notes = stored(clinic, **how, model=None if "from_" in how else "l2c-delta")
    check_sense(rows)
    assert rows[["p_dem", "mmse", "mmse_lower"]].notna().all(axis=None)
    assert rows.loc[["moca", "untested", "mild"], "p_dem"].min() > 0.9
    assert rows.loc["young", "mmse"].min() >= 29
    width = (rows["mmse_upper"] - rows["mmse_lower"]).xs(1, level="horizon_months")
    assert width["untested"] > 1.3 * width["moca"] > 2 * width["well"]
    assert any(note.startswith("1 people have no mmse of their own") for note in notes)


@pytest.mark.parametrize("name", RELEASED)
def test_any_other_gives_no_value_that_it_cannot_support(clinic, released_folder, name):
    rows, notes = stored(clinic, from_=released_folder / f"models/{name}.zip")
    check_sense(rows)
    assert rows.loc["untested", "mmse"].isna().all() and rows.loc["well-undiagnosed", "p_dem"].isna().all()
    assert rows["ventricles_icv"].isna().all()
    assert "1 people get no forecast of mmse: it was never measured, and this model cannot infer it." in notes


def test_trees_lose_the_people_who_lack_what_training_always_had_and_few_others(clinic):
    rows, notes = stored(clinic, run="base", model="l2c-xgbnw")
    check_sense(rows)
    assert rows.loc["well-undiagnosed", "mmse"].isna().all() and any("far from their recent" in own for own in notes)
    check_sense(stored(clinic, run="narrow", model="mixed")[0])
    cohortcast.forecast("adni", "base", "l2c-xgbnw", db=clinic.db)
    assert clinic.one("SELECT count(mmse) / count(*) FROM forecasts WHERE cohort = 'adni'") > 0.9


def test_a_users_target_is_held_to_its_training_range_while_its_last_value_is_fresh():
    """Each is forecast 7 from a 1, but the second once had a 6, and the third was measured long ago."""
    visits = pd.DataFrame({"person": [0, 1, 1, 2, 2], "month": [0, 0, 12, 0, 30], "marker_gait": [1, 6, 1, 1, np.nan]})
    visits = visits.assign(age=70, dx=np.nan, mmse=np.nan)
    forecast, task = pd.DataFrame({"gait": [7.0] * 6, "gait_lower": 5.0}), Task((Target("gait"),))
    origins = visits.drop_duplicates("person", keep="last")
    counts = withhold(forecast, visits, origins, task, {"ranges": {"marker_gait": [0, 9]}})
    assert forecast.isna().all(axis=1).tolist() == [True, True, False, False, False, False]
    assert counts == Counter({"gait: this model's value for next month is far from their recent ones": 1})
