"""Named groups of people, wherever a cohort's name works."""

import pandas as pd
import pytest
from support import Workspace

import cohortcast
from cohortcast.schema.tables import metadata

HEADER = "participant_id,visit_date,age,sex,diagnosis,mmse\n"
MCI = "diagnosis = 'MCI'"


@pytest.fixture
def small(space):
    rows = [
        "1,2020-01-01,70,F,MCI,27",
        "1,2021-01-01,71,F,DEM,20",
        # The baseline is the second visit, which is the first with a diagnosis.
        "2,2020-01-01,79,M,,29",
        "2,2022-01-01,81,M,MCI,26",
        "3,2020-01-01,65,F,CN,30",
        "4,2020-01-01,66,F,,28",
    ]
    space.table(HEADER + "\n".join(rows) + "\n", "a.csv", cohort="a")
    space.table(HEADER + "1,2019-01-01,75,M,MCI,\n2,2019-01-01,60,M,MCI,25\n", "b.csv", cohort="b", simulated=True)
    return space


def members(space, name="s"):
    return space.rows(f"SELECT cohort || participant_id FROM selection_members WHERE selection = '{name}' ORDER BY 1")


def test_each_step_counts_who_is_left_at_baseline(small):
    result = small.run("select", "s", "--from", "a,b", "--where", MCI, "--where", "age < 80", "--where", "mmse > 20")
    assert "has 2 people: SIMULATED" in result.stdout
    steps = [(0, "everyone in a, b", 6), (1, MCI, 4), (2, "age < 80", 3), (3, "mmse > 20", 2)]
    assert small.rows("SELECT step, condition, people FROM selection_steps ORDER BY 1") == steps
    assert members(small) == [("a1",), ("b2",)]
    found = cohortcast.select("t", "a", "diagnosis IS NULL OR mmse IN (26, 1)", db=small.db)
    assert list(found.members["participant_id"]) == ["2", "4"] and not found.simulated


def test_selections_follow_the_data_and_each_other(small):
    cohortcast.select("s", "a", MCI, db=small.db)
    cohortcast.select("women", "s", "sex = 'F'", db=small.db)
    small.table(HEADER + "1,2018-01-01,68,F,CN,30\n5,2020-01-01,70,F,MCI,27\n", "more.csv", cohort="a")
    assert (members(small), members(small, "women")) == ([("a2",), ("a5",)], [("a5",)])
    cohortcast.remove("a", small.folder / "more.csv", db=small.db)
    assert members(small, "women") == [("a1",)]
    cohortcast.select("s", "a", db=small.db)
    cohortcast.withdraw("a", "1", db=small.db)
    assert small.rows("SELECT people FROM selection_steps ORDER BY selection, step") == [(3,), (3,), (2,)]


def test_a_selection_follows_a_defined_measure(small):
    cohortcast.define("errors", "30 - mmse", db=small.db)
    cohortcast.select("s", "a", "errors >= 3", db=small.db)
    assert members(small) == [("a1",), ("a2",)]
    cohortcast.define("errors", "29 - mmse", db=small.db)
    assert members(small) == [("a2",)]
    with small.refusing("'s' reads 'errors'"):
        cohortcast.define("errors", delete=True, db=small.db)


def test_mistakes_and_clashes_are_refused(small):
    db = small.db
    cohortcast.select("s", "a", db=db)
    cohortcast.select("t", "s", db=db)
    for message, mistake in {
        "Did you mean 'MCI'": lambda: cohortcast.select("x", "a", "diagnosis = 'mci'", db=db),
        "Did you mean 'mmse'": lambda: cohortcast.select("x", "a", "mmsee > 1", db=db),
        "subquery": lambda: cohortcast.select("x", "a", "age > (SELECT 1)", db=db),
        "Unknown cohort or selection 'c'": lambda: cohortcast.select("x", "c", db=db),
        "a cohort named 'b'": lambda: cohortcast.select("b", "a", db=db),
        "from itself": lambda: cohortcast.select("s", "t", db=db),
        "'s' is a selection": lambda: small.ingest("table", "b.csv", "s"),
        "s choose from 'a'": lambda: cohortcast.remove("a", db=db),
        "t choose from 's'": lambda: cohortcast.remove("s", db=db),
    }.items():
        with small.refusing(message):
            mistake()
    assert "Removed the selection 't'" in str(cohortcast.remove("t", db=db))
    assert small.one("SELECT list(DISTINCT selection) FROM selection_steps") == ["s"]


@pytest.fixture(scope="module")
def studied_db(tmp_path_factory, simulated_db):
    """A run on selections that span two cohorts with the same ids. The two test sets overlap."""
    space, simulated = Workspace(tmp_path_factory.mktemp("studied")), Workspace(simulated_db.parent)
    for cohort in ("adni", "macc"):
        rows = pd.read_csv(simulated.folder / f"{cohort}.csv")
        rows["participant_id"] = 7000 + rows["participant_id"].factorize()[0]
        space.table(rows.to_csv(index=False), f"{cohort}.csv", cohort=cohort, simulated=cohort == "macc")
    for name, where in {"women": "sex = 'F'", "men": "sex = 'M'", "older": ["sex = 'M'", "age > 70"]}.items():
        cohortcast.select(name, "adni,macc", where, db=space.db)
    cohortcast.benchmark("women", "men,older", "carry-forward", run="r", folds=3, workers=1, db=space.db)
    return space.db


@pytest.fixture
def studied(new_space, studied_db):
    return new_space(studied_db)


def test_a_run_scores_each_selection_and_freezes_its_members(studied):
    cohortcast.select("older", "adni", "age > 200", db=studied.db)
    by_hand = """SELECT selection, avg(error) FROM (
        SELECT selection, avg(abs(mmse - true_mmse)) AS error
        FROM predictions JOIN run_members USING (run, cohort, participant_id)
        WHERE selection <> 'women' GROUP BY selection, fold, cohort, participant_id) GROUP BY 1 ORDER BY 1"""
    board = dict(studied.rows("SELECT cohort, mmse_mae FROM leaderboard"))
    assert board == pytest.approx(dict(studied.rows(by_hand)) | {"women": board["women"]})
    assert studied.one("SELECT count(DISTINCT (cohort, participant_id)) > count(DISTINCT participant_id) FROM splits")
    assert studied.one("SELECT list(DISTINCT sex) FROM splits JOIN participants USING (cohort, participant_id)") == [
        "F"
    ]
    assert studied.one("SELECT simulated FROM runs")


def test_the_other_verbs_take_selections(studied):
    db, model = studied.db, studied.folder / "model.zip"
    result = cohortcast.benchmark("women,older", models="carry-forward", folds=3, leave_one_out=True, workers=1, db=db)
    assert result.run == "benchmark-without-women,benchmark-without-older"
    cohortcast.export("r", "carry-forward", model, db=db)
    adapted = cohortcast.recalibrate("men", model, studied.folder / "new.zip", db=db)
    assert adapted.used + adapted.scored == studied.one(
        "SELECT n FROM cohort_comparisons WHERE run = 'r' AND cohort = 'men' AND characteristic = 'Visits'"
    )
    with studied.refusing("in several cohorts"):
        cohortcast.tadpole("men", "r", studied.folder / "t.csv", db=db)
    chosen = cohortcast.select("theirs", "men", "cohort = 'adni'", db=db)
    cohortcast.tadpole("theirs", "r", studied.folder / "t.csv", db=db)
    assert set(pd.read_csv(studied.folder / "t.csv", dtype=str)["RID"]) == set(chosen.members["participant_id"])


def test_conversion_and_the_report_take_selections(studied):
    result = cohortcast.conversion("women", test="men,older", features="age+mmse", splits=2, workers=1, db=studied.db)
    assert set(result.summary["cohort"]) == {"women", "men", "older"} and result.simulated
    counted = "SELECT people FROM conversion_inclusion WHERE cohort = 'older' AND position = 0"
    assert studied.one(counted) == studied.one(
        f"SELECT count(*) FROM baselines NATURAL JOIN selection_members WHERE selection = 'older' AND {MCI}"
    )
    cohortcast.select("older", "adni", "age > 200", db=studied.db)
    page = cohortcast.report(studied.folder / "r.html", db=studied.db).read_text("utf-8")
    assert "age &gt; 70" in page and "age &gt; 200" not in page and "No longer in the database" not in page


def test_the_report_rounds_steps_that_differ_by_a_few_people(space):
    space.table(HEADER + "".join(f"{n},2020-01-01,{60 + n},F,CN,29\n" for n in range(23)))
    cohortcast.select("most", "c", "age > 61", db=space.db)
    cohortcast.select("some", "c", "age < 67", db=space.db)
    cohortcast.report(space.folder / "r.html", files=space.folder / "files", db=space.db)
    (most,) = space.folder.glob("files/*selection-most.csv")
    assert list(pd.read_csv(most)["people"]) == ["20+", "20+"]


def test_a_withdrawal_erases_one_of_two_people_with_the_same_id(studied):
    cohortcast.forecast("men", "r", months=2, db=studied.db)
    twice = """SELECT participant_id FROM predictions SEMI JOIN forecasts USING (cohort, participant_id)
        GROUP BY 1 HAVING count(DISTINCT cohort) = 2 ORDER BY 1 LIMIT 1"""
    id_ = studied.one(twice)
    cohortcast.withdraw("macc", id_, db=studied.db)
    personal = [table.name for table in metadata.tables.values() if "participant_id" in table.columns]
    rows = " UNION ".join(f"SELECT cohort FROM {table} WHERE participant_id = '{id_}'" for table in personal)
    assert studied.rows(rows) == [("adni",)]


def test_standing_forecasts_follow_a_selection(small, studied):
    db, months = studied.db, "SELECT participant_id, max(horizon_months) FROM forecasts GROUP BY 1 ORDER BY 1"
    text = (small.folder / "a.csv").read_text()
    studied.table(text, "a.csv", cohort="a")
    cohortcast.select("s", "a", MCI, db=db)
    assert cohortcast.forecast("s", "r", months=24, db=db).people == 2
    studied.write("a.csv", text + "1,2018-01-01,68,F,CN,30\n2,2023-01-01,82,M,MCI,22\n5,2020-01-01,70,F,MCI,27\n")
    assert studied.refresh().renewed == {("r", "carry-forward", "s"): 2}
    assert studied.rows("SELECT DISTINCT participant_id, mmse FROM forecasts ORDER BY 1") == [("2", 22), ("5", 27)]
    assert studied.one("SELECT participant_id, mmse, true_mmse FROM monitoring") == ("2", 26, 22)
    cohortcast.forecast("a", "r", months=3, db=db)
    cohortcast.forecast("s", "r", months=6, db=db)
    assert studied.rows(months) == [("1", 3), ("2", 6), ("3", 3), ("4", 3), ("5", 6)]
    cohortcast.remove("s", db=db)
    studied.refresh()
    assert studied.rows(months) == [(id_, 3) for id_ in "12345"]
    assert not studied.refresh().has_news


def test_a_misspelt_site_is_refused(space):
    space.table("participant_id,month,mmse,site\n1,0,29,Leeds\n2,0,28,York\n")
    assert len(cohortcast.select("s", "c", "site <> 'Leeds'", db=space.db).members) == 1
    with space.refusing("Did you mean 'Leeds'"):
        cohortcast.select("s", "c", "site <> 'leeds'", db=space.db)


def test_a_measure_may_not_change_its_kind_under_what_reads_it(space):
    def declare(rule):
        mapping = f'[tables.v]\ncolumns = {{participant_id = "id", month = "m"}}\nmarkers.smoker = {rule}'
        space.ingest(space.write("m.toml", mapping), space.write("v.csv", "id,m,smoker\n1,0,1\n"))

    declare('"smoker"')
    cohortcast.select("s", "c", "smoker = 1 AND cohort = 'c' AND amyloid IS NOT false", db=space.db)
    declare("{maximum = 2}")
    with space.refusing("'s' cannot read smoker"):
        declare('{levels = ["no", "yes"], codes = {1 = "yes"}}')
    cohortcast.remove("s", db=space.db)
    declare('{levels = ["no", "yes"], codes = {1 = "yes"}}')
    cohortcast.define("smokes", "smoker = 'yes'", db=space.db)
    with space.refusing("'smokes' cannot read smoker"):
        declare('{levels = ["never", "ever"], codes = {1 = "ever"}}')
