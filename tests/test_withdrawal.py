"""Withdrawal leaves nothing of a person, and holds."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest
from test_refresh import lines

import cohortcast
from cohortcast import UserError

HEAD = "participant_id,visit_date,mmse\n"
VISITS = HEAD + "007,2020-01-20,29\nP017,2020-02-20,28\n8,2020-03-20,27\n9,2020-04-20,26\n"


def people(space, cohort="c"):
    return [
        who for (who,) in space.rows(f"SELECT participant_id FROM participants WHERE cohort = '{cohort}' ORDER BY 1")
    ]


def test_withdrawal_leaves_nothing_readable_and_survives_a_refresh(space):
    people = [(f"p{n}", 365 * k, f"MCI,{28 - k},{30000 + n},1500000") for n in range(6) for k in range(2)]
    secret = [
        ("LEAVER-77", 0, "MCI,27,31234.5678,1501234.5678"),
        ("LEAVER-77", 365, "MCI,BADCELL,32345.6789,1502345.6789"),
    ]
    space.table(lines(*people, *secret))
    cohortcast.benchmark("c", models="carry-forward", folds=3, run="r", db=space.db)
    cohortcast.forecast("c", "r", db=space.db)
    traces = [b"LEAVER", b"BADCELL", *(np.float64(value).tobytes() for value in (31234.5678, 1501234.5678, 32345.6789))]
    assert b"LEAVER" in space.db.read_bytes()
    with pytest.raises(UserError, match=r"no participant 'p99'\. Nobody was withdrawn"):
        cohortcast.withdraw("c", ["LEAVER-77", "p99"], db=space.db)
    comments = space.rows(
        "SELECT table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal ORDER BY ALL"
    )
    assert space.run("withdraw", "--cohort", "c", "LEAVER-77").returncode == 0
    space.write("visits.csv", lines(*people, *secret, ("p0", 730, "DEM,20,,")))
    for _ in range(2):
        assert not any(trace in space.db.read_bytes() for trace in traces)
        tables = pd.concat(
            space.frame(f"SELECT participant_id FROM {t}") for t in ("timepoints", "predictions", "forecasts", "splits")
        )
        assert set(tables["participant_id"]) == {f"p{n}" for n in range(6)}
        cohortcast.refresh(db=space.db)
    assert space.one("SELECT count(*) FROM timepoints") == 13
    assert (
        space.rows("SELECT table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal ORDER BY ALL")
        == comments
    )


def test_it_holds_against_another_spelling_but_spares_someone_else(space):
    space.export("table", {"week1.csv": VISITS + "08,2020-05-20,25\n"})
    with space.refusing("no participant '7'.*Did you mean '007'"):
        cohortcast.withdraw("c", "7", db=space.db)
    assert "also has '8'" in space.run("withdraw", "--cohort", "c", "007", "P017", "08").stderr
    result = space.export("table", {"week2.csv": HEAD + "7,2021-01-20,29\np017,2021-02-20,99\n8,2021-03-20,27\n"})
    # Only the new file is read.
    assert "Left out 2 participant(s) who were withdrawn" in str(result)
    assert (people(space), result.timepoints, result.issues) == (["8", "9"], 3, {})


def test_it_holds_for_the_same_data_under_another_name_and_not_for_another_study(space):
    other_study = HEAD + "7,2011-01-20,29\n8,2011-03-20,27\n"
    space.export("table", {"week1.csv": VISITS})
    space.ingest("table", "export", "before")
    space.table(other_study, "earlier.csv", cohort="earlier study")
    assert "Also withdrawn from before" in space.run("withdraw", "--cohort", "c", "007").stderr
    space.table(VISITS.replace(",", ";").replace("007", "7"), "saved again.csv", cohort="saved again")
    space.table(other_study, "later.csv", cohort="later study")
    for cohort in ("c", "before", "saved again"):
        assert people(space, cohort) == ["8", "9", "P017"]
        cohortcast.remove(cohort, db=space.db)
    space.ingest("table", shutil.copytree(space.folder / "export", space.folder / "copy"), "after")
    assert people(space, "after") == ["8", "9", "P017"]
    assert people(space, "earlier study") == people(space, "later study") == ["7", "8"]


def test_a_file_that_is_named_after_the_person_goes_with_them(space):
    def visit(person, year=2020):
        return f"Visits of {person}\nparticipant_id,visit_date,mmse,remark\n{person},{year}-01-20,29,x\n"

    space.export("table", {"ZQX017.csv": visit("ZQX017"), "ZQX017 letter.pdf": b"%PDF", "ZQX018.csv": visit("ZQX018")})
    space.table(visit("ZQX017", 2021), "ZQX017_2021.csv")
    cohortcast.withdraw("c", "ZQX017", db=space.db)
    for _ in range(2):
        assert b"ZQX017" not in space.db.read_bytes() and b"ZQX018.csv" in space.db.read_bytes()
        space.export("table", {"ZQX019.csv": visit("ZQX019")})
        space.ingest("table", "ZQX017_2021.csv")


def test_a_cohorts_only_person_leaves_no_summary_and_the_users_tables_are_named(simulated):
    simulated.table("participant_id,month,age,mmse\nONLY1,0,83.7,21\nONLY1,12,84.7,17\n", cohort="one")
    cohortcast.benchmark("adni", "one", "carry-forward", folds=3, db=simulated.db)
    with duckdb.connect(simulated.db) as con:
        con.execute(
            "CREATE TABLE mine AS FROM timepoints; CREATE TABLE others AS FROM timepoints WHERE cohort = 'adni'"
        )
    assert "Your own table(s) mine still" in simulated.run("withdraw", "--cohort", "one", "ONLY1").stderr
    for table in ("cohort_comparisons", "scores", "predictions"):
        assert simulated.rows(f"SELECT DISTINCT cohort FROM {table}") == [("adni",)]


def test_another_study_keeps_its_person_of_the_same_id(space):
    space.table(HEAD + "1,2020-01-15,28\n2,2020-01-15,27\n", cohort="a")
    space.table(HEAD + "1,2015-03-15,18\n2,2016-01-15,17\n", cohort="same_path")
    cohortcast.withdraw("a", ["1"], db=space.db)
    space.table(HEAD + "1,2015-03-15,18\n2,2016-01-15,17\n3,2016-01-15,17\n", cohort="same_path")
    assert people(space, "same_path") == ["1", "2", "3"]
    for cohort, last in [("x", 25), ("y", 21)]:
        space.table(f"participant_id,month,mmse\n1,0,30\n2,0,29\n3,0,{last}\n", f"{cohort}.csv", cohort=cohort)
    cohortcast.withdraw("x", ["3"], db=space.db)
    assert people(space, "y") == ["1", "2", "3"]


def test_a_cohort_that_turns_out_to_hold_the_same_data_loses_the_person(space):
    space.table(VISITS)
    cohortcast.withdraw("c", ["P017"], db=space.db)
    space.table(HEAD + "P017,2021-02-20,28\n8,2021-03-20,27\n", "week2.csv", cohort="again")
    space.ingest("table", "visits.csv", "again")
    assert people(space, "again") == ["007", "8", "9"]
    assert b"P017" not in space.db.read_bytes()


def test_the_names_of_ignored_and_unopened_files_go_too(space):
    files = {"v.csv": HEAD + "ZQX17,2020-01-15,28\n2,2020-01-15,28\n", "ZQX17_old.csv": "a,b\n", "ZQX17v1.pdf": "x"}
    space.export("table", files, ignore="ZQX17_old.csv")
    cohortcast.withdraw("c", ["ZQX17"], db=space.db)
    space.refresh()
    assert "ZQX17" not in str(space.rows("FROM sources") + space.rows("FROM unread"))


def test_what_was_deleted_under_an_earlier_spelling_goes_too(space):
    space.table(VISITS)
    assert space.table(VISITS.replace("P017", "p17"), replace=True).deleted.participants == 1
    cohortcast.withdraw("c", ["p17"], db=space.db)
    assert b"P017" not in space.db.read_bytes()
