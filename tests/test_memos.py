"""A reading that takes over the stored rows of unchanged files gives what reading every file gives."""

import shutil

import duckdb
import pytest
from reading import read

import cohortcast
import cohortcast.flows.ingest as flow
from cohortcast import UserError
from cohortcast.etl import adapter

HEAD = "participant_id,visit_date,mmse\n"
MAPPING = """[tables.people]
many = true
people = true
columns = { participant_id = "participant_id", sex = "sex" }
[tables.visits]
many = true
columns = { participant_id = "participant_id", visit_date = "visit_date", mmse = "mmse" }
markers = { grip = "grip" }
skip = [{ when = { mmse = 0 }, why = "it is a dummy" }]
"""
WIDE = "participant_id,visit_date,mmse,grip,sex\n"
TABLES = ("stored_records", "timepoints", "markers", "data_issues", "unread", "declared_measures", "source_files")


@pytest.fixture
def opened(monkeypatch):
    """The files whose rows are read."""
    names, read_body = set(), adapter.read_body

    def watched(header, *arguments, **options):
        names.add(header.name)
        return read_body(header, *arguments, **options)

    monkeypatch.setattr(adapter, "read_body", watched)
    return names


def contents(db):
    columns = "COLUMNS(lambda name: name NOT IN ('read_at', 'memo'))"
    with duckdb.connect(db, read_only=True) as con:
        return [con.sql(f"SELECT {columns} FROM {table} ORDER BY ALL").fetchall() for table in TABLES]


@pytest.mark.parametrize("append", [False, True])
def test_only_what_changed_is_read_and_the_result_is_the_same(space, opened, append):
    space.write("inbox/week1.csv", WIDE + "a,2020-01-01,29,30,F\n")
    space.write("inbox/week2.csv", WIDE + "a,2021-01-01,28,29,F\nb,2021-01-01,77,20,M\nx,2021-01-01,0,,\n")
    space.write("inbox/week3.csv", WIDE + "c,2020-01-01,25,20,M\nc,2099-01-01,25,20,M\n")
    space.ingest(space.write("own.toml", MAPPING), "inbox", append=append)
    # The first file grows, which moves the second's rows, and a new one overrules the second.
    space.write("inbox/week1.csv", WIDE + "a,2020-01-01,27,30,F\nd,2020-01-01,30,,F\n")
    space.write("inbox/week4.csv", WIDE + "a,2021-01-01,26,28,F\n")
    whole = shutil.copy(space.db, space.folder / "whole.duckdb")
    with duckdb.connect(whole) as con:
        con.execute("UPDATE source_files SET memo = NULL")
    opened.clear()
    said = str(space.refresh())
    # A date in the future may have come meanwhile.
    assert opened == {"week1.csv", "week3.csv", "week4.csv"}
    assert str(cohortcast.refresh(db=whole)) == said and "week2.csv" in opened and "it is a dummy" in said
    assert contents(space.db) == contents(whole)


def test_a_reading_that_another_overtakes_reads_what_it_had_counted_on(space, monkeypatch):
    space.write("inbox/week1.csv", HEAD + "a,2020-01-01,29\n")
    space.ingest("table", "inbox")
    space.write("inbox/week2.csv", HEAD + "b,2020-01-01,28\n")
    load = flow._load

    def overtaken(*arguments):
        cohortcast.remove("c", db=space.db)
        return load(*arguments)

    monkeypatch.setattr(flow, "_load", overtaken)
    space.ingest("table", "inbox")
    assert space.visits("participant_id, mmse") == [("a", 29), ("b", 28)]


def test_a_file_whose_ids_were_respelt_is_read_again(space, opened):
    space.export("table", {"1.csv": HEAD + "007,2020-01-01,29\n", "2.csv": HEAD + "7,2021-01-01,28\n"}, ids="same")
    opened.clear()
    space.export("table", {"3.csv": HEAD + "b,2020-01-01,27\n"})
    assert opened == {"2.csv", "3.csv"}


def taken_over(folder, earlier, **settings):
    return [table.files[0] for table in read(folder, memos=earlier.memos, **settings).tables if table.is_stored]


def test_unchanged_files_still_have_their_say_on_dates(tmp_path):
    (tmp_path / "1.csv").write_text(HEAD + "a,25/01/2020,29\n")
    (tmp_path / "2.csv").write_text(HEAD + "a,01/02/2021,28\n")
    earlier = read(tmp_path)
    (tmp_path / "3.csv").write_text(HEAD + "a,03/04/2022,27\n")
    assert str(read(tmp_path, memos=earlier.memos).tables[2].records["visit_date"][0].date()) == "2022-04-03"
    assert taken_over(tmp_path, earlier) == ["1.csv", "2.csv"]
    (tmp_path / "3.csv").write_text(HEAD + "a,04/25/2022,27\n")
    with pytest.raises(UserError, match=r"2\.csv.*day-first or month-first"):
        taken_over(tmp_path, earlier)


def test_other_settings_or_another_dictionary_make_every_file_new(tmp_path):
    dictionary = (
        "field_name,field_type,field_label,select_choices_or_calculations,text_validation_min,text_validation_max,"
        'identifier\nparticipant_id,text,Id,,,,\nsex,radio,Sex,"1, {} | 2, {}",,,\n'
    )
    (tmp_path / "dictionary.csv").write_text(dictionary.format("Male", "Female"))
    (tmp_path / "data.csv").write_text("participant_id,month,sex\na,0,1\n")
    earlier = read(tmp_path)
    assert taken_over(tmp_path, earlier) == ["data.csv"] and not taken_over(tmp_path, earlier, decimal=",")
    (tmp_path / "dictionary.csv").write_text(dictionary.format("Female", "Male"))
    assert not taken_over(tmp_path, earlier)
