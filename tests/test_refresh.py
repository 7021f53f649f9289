"""A database that stays current."""

import shutil
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cohortcast

HEAD = "participant_id,visit_date,diagnosis,mmse,ventricles,icv\n"


def lines(*rows):
    return HEAD + "".join(f"{person},{date(2020, 1, 1) + timedelta(day)},{rest}\n" for person, day, rest in rows)


@pytest.fixture(scope="module")
def model_file(benchmarked_db, tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "model.zip"
    cohortcast.export("base", "l2c-xgbnw", file, db=benchmarked_db)
    return file


def start(space, model_file, *rows):
    space.write("inbox/week0.csv", lines(*rows))
    space.ingest("table", "inbox")
    cohortcast.forecast("c", from_=model_file, months=24, db=space.db)


row = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([0, 100, 365, 400, 730]),
    st.sampled_from(["CN,29,,", "MCI,25,,", ",21,,", ",,30000,1500000", "DEM,,35000,1510000"]),
)


@settings(max_examples=5)
@given(st.lists(st.tuples(st.booleans(), st.lists(row, min_size=1, max_size=4)), min_size=2, max_size=3))
def test_refreshing_equals_a_rebuild(new_space, model_file, arrivals):
    """Files arrive, or are overwritten, with new visits, corrections and late scans."""
    live, rebuilt = new_space(), new_space()
    start(live, model_file, ("a", 365, "CN,30,,"), ("z", 0, "CN,30,,"))
    live.ingest("table", "inbox", replace=True, always=True)
    week = 0
    for is_new, rows in arrivals:
        week += is_new
        live.write(f"inbox/week{week}.csv", lines(*rows))
        cohortcast.refresh(db=live.db)
    rebuilt.ingest("table", live.folder / "inbox")
    cohortcast.forecast("c", from_=model_file, months=24, db=rebuilt.db)
    assert live.derived() == rebuilt.derived()
    for query in (
        "FROM forecasts ORDER BY ALL",
        "SELECT * EXCLUDE (reading) FROM data_issues WHERE action <> 'deleted' ORDER BY ALL",
    ):
        assert live.rows(query) == rebuilt.rows(query)


def test_only_the_affected_are_renewed_and_no_change_writes_nothing(space, model_file):
    start(space, shutil.copy(model_file, space.folder), ("a", 0, "CN,29,,"), ("b", 0, "CN,29,,"))
    (space.folder / "model.zip").unlink()
    space.write("inbox/week1.csv", lines(("a", 365, "MCI,25,,")))
    assert list(cohortcast.refresh(db=space.db).renewed.values()) == [1]
    before = space.db.stat()
    (space.folder / "inbox/week1.csv").touch()
    assert space.run("refresh").stdout == "Nothing has changed.\n"
    assert (space.db.stat().st_ino, space.db.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    space.table(lines(("new", 0, "CN,29,,")))
    assert list(cohortcast.refresh(db=space.db).renewed.values()) == [1]


def test_a_source_is_read_again_with_its_own_options(space):
    text = "participant_id;visit_date;hippocampus\nZoë;01/02/2020;7,123\n"
    space.table(text.encode("cp1252"), encoding="cp1252", decimal=".", date_order="dmy", append=True)
    space.write("visits.csv", text.replace("2020", "2022").encode("cp1252"))
    cohortcast.refresh(db=space.db)
    assert space.visits("visit_date, hippocampus") == [(date(2020, 2, 1), 7123), (date(2022, 2, 1), 7123)]


def test_bad_sources_fail_the_run_while_the_others_refresh(space):
    visits = [("a", 0, "CN,29,,"), ("a", 365, "CN,28,,")]
    for cohort in ("cut", "good", "gone", "shrunk"):
        space.table(lines(*visits), f"{cohort}.csv", cohort=cohort)
    space.write("cut.csv", lines(*visits, ("b", 0, "CN,27,,"))[:-4])
    space.write("good.csv", lines(*visits, ("b", 0, "CN,27,,")))
    space.write("shrunk.csv", lines(visits[0]))
    (space.folder / "gone.csv").unlink()
    result = space.run("refresh")
    assert result.returncode == 1
    assert all(words in result.stderr for words in ("cut.csv stops in the middle", "--replace", "it is gone"))
    assert space.rows("SELECT cohort, timepoints FROM cohort_summary") == [
        ("cut", 2),
        ("gone", 2),
        ("good", 3),
        ("shrunk", 2),
    ]
    for cohort in ("cut", "gone", "shrunk"):
        cohortcast.sources(forget=space.folder / f"{cohort}.csv", db=space.db)
    assert cohortcast.refresh(db=space.db).sources == []


def test_monitoring_keeps_what_was_forecast_beside_what_was_found(space, model_file):
    start(space, model_file, ("a", 0, "MCI,26,,"))
    foreseen = space.one("SELECT mmse FROM forecasts WHERE horizon_months = 12")
    # A new visit; then its correction, a late scan, and an earlier visit that moves every month.
    for week, rows in enumerate(
        [[("a", 370, "MCI,22,,")], [("a", 370, ",21,,"), ("a", 400, ",,30000,1500000"), ("a", -487, "CN,29,,")]], 1
    ):
        space.write(f"inbox/week{week}.csv", lines(*rows))
        cohortcast.refresh(db=space.db)
    found = space.one("SELECT round(month), horizon_months, mmse, true_mmse, true_ventricles_icv FROM monitoring")
    assert found == (28, 12, foreseen, 21, 0.02)
    assert space.one("SELECT horizon_year, visits, mmse_mae FROM live_error") == (1, 1, abs(foreseen - 21))


def test_a_redated_visit_is_not_checked_against_a_forecast_made_from_it(space, model_file):
    start(space, model_file, ("a", 0, "MCI,26,,"))
    space.write("inbox/week0.csv", lines(("a", 60, "MCI,26,,")))
    space.ingest("table", "inbox", replace=True)
    assert space.rows("FROM monitoring") == []
