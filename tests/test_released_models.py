"""The models that release 0.1.0 exported forecast today as they did then."""

import shutil
from collections import Counter

import pandas as pd
import pytest
from support import Workspace

import cohortcast

RELEASED = ["carry-forward", "l2c-xgbnw", "l2c-xgbw", "l2c-fnn", "minimal-rnn", "ad-map", "l2c-delta"]


@pytest.fixture(scope="module")
def clinic_db(tmp_path_factory, empty_db, released_folder):
    space = Workspace(tmp_path_factory.mktemp("clinic"))
    shutil.copy(empty_db, space.db)
    space.ingest("table", released_folder / "inbox", "clinic")
    return space.db


@pytest.mark.parametrize("name", [*RELEASED, "marked", "recalibrated"])
def test_a_released_export_gives_the_same_forecasts(new_space, clinic_db, released_folder, name, monkeypatch):
    # These models are so small that much is withheld, as test_sense.py checks. Here every value is compared.
    monkeypatch.setattr("cohortcast.forecasting.computing.withhold", lambda *_: Counter())
    space = new_space(clinic_db)
    cohortcast.forecast("clinic", from_=released_folder / f"models/{name}.zip", months=24, db=space.db)
    then = pd.read_csv(released_folder / f"models/{name}.csv", dtype={"participant_id": str}).select_dtypes("number")
    now = space.frame("FROM forecasts WHERE horizon_months IN (1, 24) ORDER BY participant_id, horizon_months")
    pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False, rtol=1e-4, atol=1e-6)
