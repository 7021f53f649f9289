"""Nobody is on both sides of a test, and nothing from after a cut is seen."""

import numpy as np
import pandas as pd
import pytest
from support import design_of

import cohortcast
from cohortcast.dataset.duplicates import same_people
from cohortcast.models.carry_forward import CarryForward
from cohortcast.schema import store
from cohortcast.simulate import simulate_cohort


def whole_scores(seed, people=150):
    """A study with ids from 1 and the same plan for everyone, in which many histories agree by chance."""
    random = np.random.default_rng(seed)
    ids, visit = np.repeat(np.arange(1, people + 1), 4), np.tile(np.arange(4), people)
    mmse = 30 - random.poisson(1 + visit * random.exponential(1, people)[ids - 1]).clip(0, 30)
    return pd.DataFrame({"participant_id": ids, "month": 12 * visit, "age": 60 + ids / 10 + visit, "mmse": mmse})


def renumbered(rows):
    ids = rows["participant_id"].unique()
    new = np.random.default_rng(0).permutation(len(ids)) + 1
    return rows.assign(participant_id=rows["participant_id"].map(dict(zip(ids, new, strict=True))))


def shared_with(space, first, **others):
    for name, rows in {"first": first, **others}.items():
        space.table(rows.to_csv(index=False), f"{name}.csv", cohort=name)
    with store.read(space.db) as con:
        twins = same_people(con, ["first"], list(others))
    return {name: sum(a[0] == name for a, _ in twins) for name in others}


def test_copies_are_found_and_other_studies_are_not(space):
    first, other = (renumbered(simulate_cohort("adni", scale=0.04, seed=seed)) for seed in (1, 2))
    longest = first[first["participant_id"] == first["participant_id"].mode()[0]]
    one = pd.concat([other, longest.assign(participant_id="x")])
    few_columns = renumbered(first)[["participant_id", "visit_date", "mmse"]].iloc[100:]
    found = shared_with(space, first, other=other, one=one, few_columns=few_columns)
    assert (found["other"], found["one"]) == (0, 1) and found["few_columns"] > 30


def test_whole_scores_that_agree_by_chance_are_not_a_copy(space):
    first = whole_scores(0)
    respelt = first.assign(participant_id=first["participant_id"].map("{:04d}".format)).head(32)
    found = shared_with(
        space, first, other=whole_scores(1), respelt=respelt, bare=renumbered(first).drop(columns="age")
    )
    assert (found["other"], found["respelt"]) == (0, 8) and found["bare"] > 50


def test_sharing_people_with_training_is_refused(simulated):
    db = simulated.db
    simulated.table(
        simulated.frame("SELECT * EXCLUDE (cohort, clock_day) FROM timepoints WHERE cohort = 'macc'").to_csv(
            index=False
        ),
        cohort="copy",
    )
    cohortcast.select("old", "adni", "age > 75", db=db)
    cohortcast.select("pooled", "macc,copy", db=db)
    for train, test, message in [
        ("adni", "old", "people are in both 'adni' and 'old'"),
        ("old,adni", "", "people are in both"),
        ("macc", "copy", "share the same data"),
        ("adni,macc,copy", "", "share the same data"),
        ("pooled", "", "'pooled' holds the same data"),
    ]:
        with simulated.refusing(message):
            cohortcast.benchmark(train, test, "carry-forward", db=db)
    with simulated.refusing("share the same data"):
        cohortcast.conversion("macc", test="copy", db=db)


@pytest.fixture
def late(space):
    """Each person's first visit has a scan from 171 days later; marital status and age come at the third visit."""
    visits = [("2020-01-01", 29, ","), ("2021-07-01", 27, ","), ("2023-01-01", 25, "yes,73"), ("2024-01-01", 20, ",")]
    rows = [f"{n},{day},{mmse - n},{rest}" for n in range(6) for day, mmse, rest in visits]
    space.table("\n".join(["participant_id,visit_date,mmse,married,age", *rows, ""]))
    scans = [
        f"{n},{day},{size},1500000" for n in range(6) for day, size in [("2020-06-20", 30000), ("2021-05-01", 45000)]
    ]
    space.table("\n".join(["participant_id,visit_date,ventricles,icv", *scans, ""]), "scans.csv")
    assert space.visits("ventricles, round(age)")[:2] == [(30000, 70), (45000, 71)]
    return space


def test_a_landmark_sees_only_what_was_recorded_by_then(late):
    def pairs(landmark):
        return design_of(late.db, ["c"], folds=3, landmark=landmark).cv.halves.of([0]).pairs

    assert pairs(0)[["mr_ventricles_icv", "married", "target_age"]].isna().all(axis=None)
    assert list(pairs(0)["target_mmse"]) == [27, 25, 20]
    assert list(pairs(6)["mr_ventricles_icv"]) == [0.02] * 3 and pairs(6)["target_ventricles_icv"][0] == 0.03
    # The second scan is an input by now, so it is no longer the answer for the visit that it joined.
    assert pairs(17)["mr_ventricles_icv"][0] == 0.03 and pairs(17)["target_ventricles_icv"].isna().all()
    assert pairs(37)[["married", "target_age"]].round().to_numpy().tolist() == [[1, 74]]
    with late.refusing("0 people with usable visits both by month 60 and after it"):
        cohortcast.benchmark("c", models="carry-forward", landmark=60, db=late.db)


def test_after_a_landmark_a_defined_target_has_its_stored_value_or_none(late):
    late.table("participant_id,education_years\n" + "".join(f"{n},10\n" for n in range(6)), "people.csv")
    adjusted = "mmse + if(education_years <= 12, 1, 0) + round(month) * 100"
    for name, expression in {"adjusted": adjusted, "blend": "mmse + coalesce(ventricles, 0)"}.items():
        cohortcast.define(name, expression, db=late.db)
    pairs = design_of(late.db, ["c"], folds=3, landmark=17, targets=["adjusted", "blend"]).cv.halves.of([0]).pairs
    assert list(pairs["target_adjusted"]) == [1828, 3626, 4821]
    # The first of these visits had its scan before the landmark.
    assert list(pairs["target_blend"].fillna(-1)) == [-1, 25, 20]


def test_a_covariate_is_unknown_until_it_is_recorded(late):
    cohortcast.define("wed", "mmse * married::INTEGER", db=late.db)
    cohortcast.define("twice", "2 * wed", db=late.db)
    cv = design_of(late.db, ["c"], folds=3, markers=["twice"]).cv
    assert cv.halves.pairs["married"].isna().all() and cv.halves.visits["married"].isna().all()
    for pairs in (cv.histories.pairs, design_of(late.db, ["c"], folds=3).cv.histories.pairs):
        for name in pairs.columns.intersection(["married", "mr_marker_twice"]):
            assert list(pairs[name].notna()) == list(pairs["history_month"] > 30)


def test_a_forecast_as_of_a_date_counts_from_it_and_stays_there(late):
    cohortcast.benchmark("c", models="carry-forward", run="r", folds=3, landmark=6, workers=1, db=late.db)
    cohortcast.define("errors", "30 - mmse", db=late.db)
    stored = late.derived(), late.rows("FROM markers ORDER BY ALL")
    assert late.run("forecast", "--cohort", "c", "--run", "r", "--as-of", "2020-03-01", "--months", 1).returncode == 0
    query = "SELECT origin_date::VARCHAR, round(origin_month), mmse FROM forecasts WHERE participant_id = '0'"
    assert late.one(query) == ("2020-03-01", 2, 29)
    assert (late.derived(), late.rows("FROM markers ORDER BY ALL")) == stored
    late.table("participant_id,visit_date,mmse\n0,2020-03-01,11\n0,2020-03-02,5\n", "more.csv")
    late.refresh()
    assert late.one(query) == ("2020-03-01", 2, 11)
    for as_of, message in [("2019-12-31", "no dated visit by"), ("1/2/2020", "must be a date")]:
        with late.refusing(message):
            cohortcast.forecast("c", "r", as_of=as_of, db=late.db)


def test_as_of_a_date_nobody_is_forecast_by_a_model_that_trained_on_them(space, monkeypatch):
    # The MMSE that tells the folds apart would be withheld, as never measured.
    monkeypatch.setattr(CarryForward, "infers", True)
    rows = [f"{n},{2020 + k}-01-01,CN,{30 - n if k else ''}" for n in range(3) for k in range(2)]
    space.table("\n".join(["participant_id,visit_date,diagnosis,mmse", *rows, ""]))
    cohortcast.benchmark("c", models="carry-forward", run="r", folds=3, workers=1, db=space.db)
    space.ingest("table", "visits.csv", "copy")
    for cohort in ("c", "copy"):
        cohortcast.forecast(cohort, "r", as_of="2020-06-01", months=1, db=space.db)
    # With no MMSE yet, each gets that of the one person whom their own test fold trained on.
    tested = space.rows("SELECT participant_id, mmse FROM predictions ORDER BY 1")
    assert space.rows("SELECT participant_id, mmse FROM forecasts ORDER BY cohort, 1") == tested * 2
    with space.refusing("trained on people of 'copy'"):
        cohortcast.tadpole("copy", "r", space.folder / "t.csv", start="2020-06", db=space.db)


def test_tadpole_does_not_see_a_scan_from_after_its_start(late):
    rows = [f"{n},{k},{20 + k},{10000 + n},1000000" for n in range(6) for k in range(2)]
    late.table("\n".join(["participant_id,month,mmse,ventricles,icv", *rows, ""]), "train.csv", cohort="t")
    cohortcast.benchmark("t", models="carry-forward", run="r", folds=3, workers=1, db=late.db)
    for start, expected in [("2020-06", 0.01), ("2020-07", 0.02)]:
        cohortcast.tadpole("c", "r", late.folder / "t.csv", start=start, db=late.db)
        assert pd.read_csv(late.folder / "t.csv")["Ventricles_ICV"][0] == pytest.approx(expected, abs=1e-4)


def test_nobody_is_selected_by_what_was_recorded_after_the_landmark(space):
    # The first three are diagnosed at once, and the others only at their second visit.
    rows = [f"{n},{12 * k},{'MCI' if k or n < 3 else ''},{29 - k}" for n in range(6) for k in range(3)]
    space.table("\n".join(["participant_id,month,diagnosis,mmse", *rows, ""]))
    cohortcast.select("mci", "c", ["diagnosis = 'MCI'"], db=space.db)
    cohortcast.select("drawn", "mci", ["mmse > 0"], db=space.db)
    for name, landmark, people in [("mci", 6, 3), ("drawn", 6, 3), ("drawn", 12, 6)]:
        assert design_of(space.db, [name], folds=3, landmark=landmark).cv.halves.visits["person"].nunique() == people
