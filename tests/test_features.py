import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from slow_features import pairs_of

from cohortcast.dataset.features import months_ahead, panel_for, read_pairs, read_visits
from cohortcast.schema import store
from cohortcast.schema.catalogue import L2C_FEATURES


def test_the_worked_example(space):
    space.table("""
        participant_id,month,diagnosis,mmse,sex,apoe4,education_years,married,age
        a,0,CN,29,M,1,12,yes,70
        a,6,CN,27,,,,,
        a,12,,29,,,,,
        a,24,MCI,,,,,,
        a,36,DEM,20,,,,,
        """)
    row = space.frame("FROM l2c_features WHERE history_month = 24").iloc[0]
    assert len(L2C_FEATURES) == 70
    assert row[list(L2C_FEATURES)[:21]].tolist() == pytest.approx(
        [1, 1, 12, 1, 73, 36, 1, 12, 0, 30, 1, 12, 1, 30, 29, 24, 1 / 3, 27, 30, 29, 24]
    )
    assert row[list(L2C_FEATURES)[21:]].isna().all()
    assert (row["target_diagnosis"], row["target_mmse"]) == ("DEM", 20)
    assert space.one("SELECT count(*) FROM l2c_features") == 5 * 4 / 2


def maybe(*values):
    return st.sampled_from([None, None, *values])


# Few distinct values, so that ties and gaps are common. Equal months merge into one visit.
visit = st.fixed_dictionaries(
    {
        "month": st.sampled_from([0, 3, 6.5, 12, 13, 24, 36, 60]),
        "diagnosis": maybe("CN", "MCI", "DEM"),
        "mmse": maybe(27, 29, 30),
        "cdr_global": maybe(0, 0.5),
        "faq": maybe(3),
        "icv": maybe(1.5e6, 1.6e6),
        "whole_brain": maybe(1e6, 1.1e6),
        **{name: maybe(7000, 8000) for name in ("ventricles", "fusiform", "hippocampus", "mid_temporal")},
    }
)


@settings(max_examples=12)
@given(st.lists(st.lists(visit, min_size=1, max_size=8), min_size=3, max_size=5))
def test_the_sql_equals_the_row_by_row_implementation(new_space, people):
    space = new_space()
    space.table(
        pd.DataFrame([v | {"participant_id": n} for n, own in enumerate(people) for v in own]).to_csv(index=False)
    )
    timepoints = space.frame("FROM timepoints ORDER BY participant_id, month")
    expected = pd.DataFrame([row for _, own in timepoints.groupby("participant_id") for row in pairs_of(own)])
    found = space.frame("FROM l2c_features ORDER BY participant_id, history_month, target_month")
    assert len(found) == len(expected)
    np.testing.assert_allclose(found[expected.columns].to_numpy(float), expected.to_numpy(float), atol=1e-12)


def test_forecast_rows_come_from_the_same_sql_as_training_rows(simulated_db):
    with store.read(simulated_db) as con:
        visits = read_visits(con, ["adni"], at_least=2)
        stored = read_pairs(con, visits).groupby("person").tail(1).reset_index(drop=True)
    last = visits.groupby("person").tail(1)
    history = visits.drop(last.index)
    horizons = last[["month"]].to_numpy() - history.groupby("person").tail(1)[["month"]].to_numpy()
    pairs = panel_for(history, months_ahead(history, horizons)).pairs
    pd.testing.assert_frame_equal(pairs, stored[pairs.columns], check_dtype=False)
