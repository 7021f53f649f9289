"""What was stored does not vanish by accident, and a mistake can be undone."""

import shutil
from datetime import date

import pytest

import cohortcast
from cohortcast.schema.tables import metadata

HEAD = "participant_id,visit_date,diagnosis,mmse\n"
VISITS = HEAD + "a,2020-01-20,CN,29\na,2021-01-20,MCI,26\nb,2020-02-20,CN,28\n"


def test_a_renamed_header_is_refused_until_the_user_accepts_the_loss(space):
    space.table(VISITS)
    space.write("visits.csv", VISITS.replace("mmse", "MMSE total"))
    with space.refusing(r"(?s)no column for mmse, which it had before.*'MMSE total'.*cohortcast ingest table"):
        space.refresh()
    with space.refusing(r"3 value\(s\) of mmse .* no such column now.*--replace"):
        space.ingest("table", "visits.csv", ignore="MMSE total")
    assert space.ingest("table", "visits.csv", replace=True).deleted.values == 3
    assert space.rows("SELECT value FROM data_issues WHERE action = 'deleted' ORDER BY 1") == [
        ("26.0",),
        ("28.0",),
        ("29.0",),
    ]


@pytest.mark.parametrize("header", ["MMSE total", "Score"])
@pytest.mark.parametrize("file", ["inbox/week2.csv", "inbox/week1.csv"])
def test_a_new_file_with_a_renamed_header_does_not_load_as_blanks(space, header, file):
    space.write("inbox/week1.csv", VISITS)
    space.ingest("table", "inbox", append=True)
    space.write(file, HEAD.replace("mmse", header) + "c,2021-03-20,CN,30\n")
    with space.refusing(f"no column for mmse.*--ignore '{header}'"):
        space.refresh()
    assert f"columns not read: {header}." in str(space.ingest("table", "inbox", ignore=[header]))
    assert space.visits("mmse") == [(29,), (26,), (28,), (None,)]


def test_a_file_of_other_measures_or_with_a_comment_is_no_renaming(space):
    files = {
        "visits.csv": VISITS,
        "scans.csv": "participant_id,visit_date,icv,coil\na,2020-01-22,1500000,8\n",
        "more.csv": "participant_id,visit_date,diagnosis,comment\nb,2021-02-20,CN,came late\n",
    }
    assert space.export("table", files).timepoints == 4


def test_one_value_may_be_blanked_or_changed_but_not_most(space):
    space.table(VISITS)
    result = space.table(VISITS.replace("MCI,26", "MCI,").replace("29", "30"))
    assert "Deleted 1 value(s). Changed 1 value(s)." in str(result)
    assert space.rows("SELECT line, value, kind FROM data_issues ORDER BY 1") == [
        (2, "29.0", "changed"),
        (3, "26.0", "deleted"),
    ]
    with space.refusing(r"2 value\(s\) of diagnosis .* blank or gone"):
        space.table(VISITS.replace("CN", ""))


def test_replace_holds_once_and_deletions_are_counted_aloud(space):
    files = {f"{person}.csv": f"{HEAD}{person},2020-01-20,CN,29\n" for person in "abc"}
    space.export("table", files, replace=True)
    (space.folder / "export/c.csv").unlink()
    with space.refusing(r"1 visit\(s\) that c.csv gave"):
        space.refresh()
    space.ingest("table", "export", replace=True, always=True)
    (space.folder / "export/b.csv").unlink()
    assert "Deleted 1 participant(s), 1 visit(s), 2 value(s)." in space.run("refresh").stdout
    space.write("export/a.csv", "participant_id,visit_date,diagnosis\na,2020-01-20,CN\n")
    with space.refusing("of mmse"):
        space.refresh()


def test_removing_a_correction_does_not_quietly_bring_the_old_value_back(space):
    space.export("table", {"week1.csv": VISITS, "week2.csv": HEAD + "a,2020-01-20,,25\n"})
    (space.folder / "export/week2.csv").unlink()
    with space.refusing("of mmse that week2.csv gave"):
        space.refresh()


@pytest.mark.parametrize(("cut", "arguments"), [(2, {}), (3, {}), (2, {"append": True}), (21, {"replace": True})])
def test_a_shortened_copy_is_refused(space, cut, arguments):
    space.table(VISITS)
    with space.refusing("shortened copy"):
        space.table(VISITS[:-cut], **arguments)
    with space.refusing("shortened copy"):
        space.table(VISITS[:-cut], "copy.csv")
    # Neither an edit without a last line break, nor a real 2, is one.
    space.table(VISITS.replace("28\n", "27.5"))
    space.table(VISITS.replace("28", "2"))
    assert space.visits("mmse")[2] == (2,)


def test_a_corrected_export_takes_the_old_ones_place(space):
    space.table(VISITS, "v1.csv")
    space.table(HEAD + "a,2020-01-20,,30\n", "fix.csv")
    corrected = HEAD + "a,2020-01-20,,29\na,2021-02-11,MCI,26\n"
    said = space.run(
        "ingest", "table", space.write("v2.csv", corrected), "--cohort", "c", "--in-place-of", "v1.csv"
    ).stdout
    assert "Deleted 1 participant(s), 2 visit(s)" in said
    assert space.visits("visit_date, diagnosis, mmse") == [
        (date(2020, 1, 20), None, 30),
        (date(2021, 2, 11), "MCI", 26),
    ]
    (space.folder / "v1.csv").unlink()
    assert str(space.refresh()) == "Nothing has changed."


def test_a_new_version_that_was_merely_added_is_noticed_and_can_still_take_the_place(space):
    space.table(VISITS, "v1.csv")
    assert "--in-place-of" in str(space.table(VISITS.replace("2020-02-20", "2020-02-21"), "v2.csv"))
    assert space.ingest("table", "v2.csv", in_place_of=space.folder / "v1.csv").timepoints == 3
    assert len(cohortcast.sources(db=space.db)) == 1


def test_remove_undoes_an_ingest_into_the_wrong_cohort(space):
    space.table(VISITS)
    tables = ["cohorts", "stored_records", "data_issues", "unread", "source_files"]
    before = space.derived(), [space.rows(f"FROM {table} ORDER BY ALL") for table in tables]
    space.table(
        "participant_id,visit_date,mmse,x\na,20/01/2020,11,1\nSTRANGER,21/01/2020,99,1\n", "wrong.csv", simulated=True
    )
    with space.refusing("Unknown source of the cohort 'c'"):
        cohortcast.remove("c", "absent.csv", db=space.db)
    assert "1 participant(s)" in space.run("remove", "--cohort", "c", "--source", "wrong.csv").stdout
    assert (space.derived(), [space.rows(f"FROM {table} ORDER BY ALL") for table in tables]) == before
    assert b"STRANGER" not in space.db.read_bytes()


def test_removing_a_cohort_keeps_finished_runs_and_their_people_can_still_withdraw(benchmarked):
    cohortcast.forecast("macc", "base", months=3, db=benchmarked.db)
    scores = benchmarked.rows("FROM leaderboard")
    assert cohortcast.remove("macc", db=benchmarked.db).participants == 65
    assert benchmarked.rows("FROM leaderboard") == scores
    tables = [table.name for table in metadata.tables.values() if "cohort" in table.columns]
    left = {table for table in tables if benchmarked.rows(f"FROM {table} WHERE cohort = 'macc' LIMIT 1")}
    of_people = {"predictions", "risk_predictions", "run_members"}
    assert left == of_people | {"scores", "score_intervals", "comparisons", "cohort_comparisons"}
    assert cohortcast.report(benchmarked.folder / "report.html", db=benchmarked.db).exists()
    assert cohortcast.withdraw("macc", "1", db=benchmarked.db) == 1


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_sources_and_mappings_under_the_databases_folder_move_with_it(new_space, carry):
    old, new, outside = new_space(), new_space(), new_space()
    old.write("inbox/week1.csv", "Pat,Day,Score\na,2020-01-20,29\n")
    old.ingest(
        old.write(
            "ours.toml",
            '[tables.v]\nmany = true\ncolumns = { participant_id = "Pat", visit_date = "Day", mmse = "Score" }',
        ),
        "inbox",
    )
    old.ingest("table", outside.write("far.csv", VISITS), "d")
    shutil.rmtree(new.folder)
    carry(old.folder, new.folder)
    for space, person in [(new, "new"), (old, "old")]:
        space.write("inbox/week2.csv", f"Pat,Day,Score\n{person},2020-01-20,29\n")
    new.refresh()
    assert new.rows("SELECT participant_id FROM participants WHERE cohort = 'c' ORDER BY 1") == [("a",), ("new",)]
    assert list(cohortcast.sources(db=new.db)["path"]) == [str(new.folder / "inbox"), str(outside.folder / "far.csv")]
    shutil.rmtree(new.folder / "inbox")
    with new.refusing("it is gone"):
        new.refresh()


def test_a_database_that_moves_alone_keeps_its_sources(new_space):
    space = new_space()
    space.table(VISITS)
    space.write("visits.csv", VISITS + "c,2020-01-20,CN,30\n")
    assert new_space(space.db).refresh().ingested[0].participants == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["visits.csv"], "is a source"),
        (["link.html"], "is a source"),
        (["export/week1.csv"], "taken for data"),
        (["other.xlsx"], "not a .html file"),
        (["cohortcast.duckdb.wal"], "other than the database's"),
        (["report.html", "export/figures"], "taken for data"),
    ],
)
def test_no_output_overwrites_data_or_is_taken_for_it(space, arguments, message):
    space.table(VISITS)
    space.export("table", {"week1.csv": VISITS}, cohort="d")
    (space.folder / "link.html").hardlink_to(space.folder / "visits.csv")
    kept = {path: path.read_bytes() for path in (space.write("other.xlsx", "x"), *space.folder.rglob("*.csv"))}
    named = dict(zip(["output", "files"], (space.folder / name for name in arguments), strict=False))
    with space.refusing(message):
        cohortcast.report(**named, db=space.db)
    assert {path: path.read_bytes() for path in kept} == kept


def test_an_appended_history_outlives_a_move_and_blanked_values(space):
    space.table(HEAD + "a,2020-01-20,CN,29\n", append=True)
    space.table(HEAD + "a,2021-01-20,CN,28\nb,2021-01-20,CN,28\n")
    (space.folder / "visits.csv").rename(space.folder / "new.csv")
    space.ingest("table", "new.csv", in_place_of=space.folder / "visits.csv")
    with space.refusing("--append --replace"):
        space.table(HEAD + "a,2021-01-20,CN,\nb,2021-01-20,CN,\n", "new.csv")
    space.ingest("table", "new.csv", append=True, replace=True)
    assert space.visits("mmse") == [(29,), (None,), (None,)]


def test_a_link_is_followed_anew(space):
    link = space.folder / "latest.csv"
    link.symlink_to(space.write("first.csv", VISITS))
    space.ingest("table", "latest.csv")
    link.unlink()
    link.symlink_to(space.write("second.csv", VISITS + "c,2020-02-20,CN,28\n"))
    space.refresh()
    assert len(space.visits("mmse")) == 4
