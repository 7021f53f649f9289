"""Equivalents enter histories and are never truth; amyloid status falls back."""

import numpy as np
import pandas as pd
import pytest

import cohortcast

VISITS = """
    participant_id,visit_date,education_years,mmse,moca,moca_adjusted,craft_immediate
    twelve,2020-01-01,12,,20,,10
    twelve,2021-01-01,12,25,11,,
    twelve,2022-01-01,12,,30,,
    thirteen,2020-01-01,13,,20,,
    untold,2020-01-01,,,20,,
    adjusted,2020-01-01,8,,,20,
    """


def equivalents(space, measure="mmse"):
    return space.rows(
        f"SELECT participant_id, from_value, value FROM equivalents WHERE measure = '{measure}' ORDER BY 1, month"
    )


@pytest.mark.parametrize(
    ("file", "measure"), [("moca_to_mmse", "mmse"), ("craft_to_logmem_immediate", "logmem_immediate")]
)
def test_the_crosswalks_are_the_published_ones(space, shared, file, measure):
    published = pd.read_csv(shared / f"crosswalks/{file}.csv").to_numpy()
    ours = space.rows(f"SELECT from_value, to_value FROM crosswalks WHERE to_measure = '{measure}' ORDER BY 1")
    assert np.array_equal(ours, published)


def test_a_moca_gets_its_point_and_stands_in_for_a_missing_mmse_only(space):
    assert "4 people with a visit that lacks mmse" in str(space.table(VISITS))
    assert equivalents(space) == [
        ("adjusted", 20, 26),
        ("thirteen", 20, 26),
        ("twelve", 21, 27),
        ("twelve", 30, 30),
        ("untold", 20, 26),
    ]
    assert space.one("SELECT participant_id FROM equivalents WHERE education_unknown") == "untold"
    assert equivalents(space, "logmem_immediate") == [("twelve", 10, 8)]
    assert space.one("SELECT value FROM observations WHERE measure = 'mmse'") == 25
    pairs = "SELECT mr_mmse, target_mmse FROM l2c_features ORDER BY history_month, target_month"
    assert space.rows(pairs) == [(27, 25), (27, None), (25, None)]
    space.table("participant_id,visit_date,mmse\ntwelve,2020-01-01,22\n", "found.csv")
    assert space.rows(pairs)[0] == (22, 25) and len(equivalents(space)) == 4
    cohortcast.withdraw("c", "twelve", db=space.db)
    assert len(equivalents(space)) == 3


def test_a_users_crosswalk_goes_first_and_can_be_undone(space):
    space.table(VISITS)
    before = equivalents(space)
    cohortcast.crosswalk("moca", "mmse", space.write("own.csv", "MoCA;MMSE\n25;29\n15;19,5\n"), db=space.db)
    assert equivalents(space)[1:4] == [("thirteen", 20, 24.25), ("twelve", 20, 24.25), ("twelve", 30, 30)]
    assert space.run("crosswalk", "moca_adjusted", "mmse", "--off").returncode == 0
    assert [row[2] for row in equivalents(space)] == [24.25] * 3
    for name in ("moca", "moca_adjusted"):
        cohortcast.crosswalk(name, "mmse", delete=True, db=space.db)
    assert equivalents(space) == before
    for names, text, message in [
        ("moca mmse", "moca,mmse\n1,5\n1,6\n2,7\n", "line 3: each moca needs exactly one mmse"),
        ("moca mmse", "moca,mmse\n1,5\n2,\n", "line 3"),
        ("moca mmse", "moca,mmse\n1,5\n2,31\n", "between 0 and 30"),
        ("moca mmse", "moca,score\n1,5\n2,6\n", "no column 'mmse'"),
        ("mocca mmse", "", "Did you mean 'moca'"),
        ("moca hippocampus", "", "no volume"),
    ]:
        with space.refusing(message):
            cohortcast.crosswalk(*names.split(), space.write("bad.csv", text), db=space.db)


@pytest.mark.parametrize("landmark", [None, 12])
def test_equivalents_are_forecast_from_and_never_scored(space, landmark):
    """Everyone's inputs are converted, to 27 and 8. Of their two later visits, one is measured."""
    rows = [
        f"p{n},{12 * k},16,{cells}\n"
        for n in range(9)
        for k, cells in enumerate([",21,,10", ",21,,10", f"{20 + n},5,7,1", ",5,,1"])
    ]
    space.table("participant_id,month,education_years,mmse,moca,logmem_immediate,craft_immediate\n" + "".join(rows))
    asked = {"targets": "mmse,logmem_immediate", "landmark": landmark, "folds": 3, "run": "r", "db": space.db}
    board = cohortcast.benchmark("c", models="carry-forward", **asked).leaderboard
    assert board["mmse_mae"][0] == pytest.approx(np.abs(np.arange(20, 29) - 27).mean())
    assert board["logmem_immediate_mae"][0] == 1
    assert space.rows("SELECT DISTINCT month FROM predicted_values WHERE truth IS NOT NULL") == [(24,)]
    assert "mmse from moca_adjusted, by Monsell" in space.one("SELECT settings FROM runs")
    cohortcast.forecast("c", "r", months=1, db=space.db)
    assert space.rows("SELECT DISTINCT mmse FROM forecasts") == [(12,)]


def test_amyloid_status_falls_back_and_follows_the_users_cutoff(space):
    space.table("""
        participant_id,month,diagnosis,av45,centiloid,csf_abeta42
        a,0,CN,1.0,90,300
        b,0,CN,,25,1500
        c,0,CN,,24.4,300
        d,0,CN,,,976
        e,0,CN,,,>1700
        f,0,CN,,,
        """)
    statuses = "SELECT list(amyloid ORDER BY participant_id), list(amyloid_by ORDER BY participant_id) FROM baselines"
    assert space.one(statuses) == (
        [False, True, False, True, False, None],
        ["av45", "centiloid", "centiloid", "csf_abeta42", "csf_abeta42", None],
    )
    members = "SELECT string_agg(participant_id, '' ORDER BY participant_id) FROM selection_members"
    cohortcast.select("positive", "c", "amyloid", db=space.db)
    assert space.one(members) == "bd"
    cohortcast.cutoff("centiloid", 20, db=space.db)
    assert space.one(members) == "bcd"
    assert "La Joie" in space.run("cutoff", "centiloid", "--delete").stdout and space.one(members) == "bd"
    with space.refusing("Did you mean 'centiloid'"):
        cohortcast.cutoff("centiloids", 20, db=space.db)
    with space.refusing("between 50 and 8,000"):
        cohortcast.cutoff("csf_abeta42", 0.025, db=space.db)


def test_the_conversion_study_takes_equivalents_unless_it_is_the_papers(space):
    from cohortcast.conversion_study.people import read_features
    from cohortcast.schema import store

    space.table("participant_id,month,diagnosis,moca_adjusted,centiloid\na,0,CN,20,5\n")
    with store.read(space.db) as con:
        ours, theirs = (read_features(con, ["c"], as_published=choice).iloc[0] for choice in (False, True))
    assert list(ours[["mmse", "amyloid", "amyloid_group"]]) == [26, 0, "CN-negative"]
    assert theirs[["mmse", "amyloid", "amyloid_group"]].isna().all()
