"""The models that release 0.1.0 exported forecast today as they did then."""

import pandas as pd
import pytest

import cohortcast

RELEASED = ["carry-forward", "l2c-xgbnw", "l2c-xgbw", "l2c-fnn", "minimal-rnn", "ad-map", "l2c-delta"]


@pytest.mark.parametrize("name", [*RELEASED, "marked", "recalibrated"])
def test_a_released_export_gives_the_same_forecasts(space, released_folder, name):
    space.ingest("table", released_folder / "inbox", "clinic")
    cohortcast.forecast("clinic", from_=released_folder / f"models/{name}.zip", months=24, db=space.db)
    then = pd.read_csv(released_folder / f"models/{name}.csv", dtype={"participant_id": str}).select_dtypes("number")
    now = space.frame("FROM forecasts WHERE horizon_months IN (1, 24) ORDER BY participant_id, horizon_months")
    pd.testing.assert_frame_equal(now[then.columns], then, check_dtype=False, rtol=1e-4, atol=1e-6)
