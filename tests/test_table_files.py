"""`sql -o`. Each file is read back by another library than the one that wrote it, where there is one."""

from datetime import date, datetime

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest
from click.testing import CliRunner
from support import Workspace

import cohortcast
from cohortcast.cli import cli
from cohortcast.reporting import table_files

VISITS = """
    participant_id,visit_date,sex,married,diagnosis,mmse
    007,2020-01-31,F,yes,MCI,27
    =1+1,2022-03-31,M,no,DEM,19
    x,2023-01-01,F,,CN,30
"""
QUERY = """SELECT participant_id, visit_date, diagnosis, mmse, married, mmse * 2 AS twice
    FROM timepoints JOIN participants USING (cohort, participant_id) ORDER BY visit_date"""
READERS = {"dta": pyreadstat.read_dta, "sav": pyreadstat.read_sav}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, empty_db):
    space = Workspace(tmp_path_factory.mktemp("clinic"))
    space.db.write_bytes(empty_db.read_bytes())
    space.export("table", {"visits.csv": VISITS})
    cohortcast.define("twice", "mmse * 2", description="Doubled " + "é" * 200, unit="points", db=space.db)
    return space


def written(space, query, suffix):
    return cohortcast.sql(query, space.folder / f"out.{suffix}", db=space.db).path


@pytest.mark.parametrize("suffix", READERS)
def test_statistics_packages_get_labels_codes_and_dates(clinic, suffix):
    frame, about = READERS[suffix](written(clinic, QUERY, suffix))
    assert list(frame["participant_id"]) == ["007", "=1+1", "x"]
    assert list(frame["visit_date"]) == [date(2020, 1, 31), date(2022, 3, 31), date(2023, 1, 1)]
    assert (list(frame["diagnosis"]), list(frame["married"].fillna(9))) == ([1, 2, 0], [1, 0, 9])
    assert about.variable_value_labels["diagnosis"] == {0: "CN", 1: "MCI", 2: "DEM"}
    assert about.column_names_to_labels["mmse"] == "Mini-Mental State Examination (0 to 30 points)"
    assert about.column_names_to_labels["twice"].startswith("Doubled éé")


@pytest.mark.parametrize("suffix", READERS)
def test_names_become_legal_and_stay_apart(clinic, suffix):
    long = "n" * 70
    names = ["a b", "a_b", "A_B", "a_b_2", "1st", "größe", "%", "with", "NULL", long, long + "x"]
    query = "SELECT " + ", ".join(f'{at} AS "{name}"' for at, name in enumerate(names))
    frame, about = READERS[suffix](written(clinic, query, suffix))
    assert list(frame.iloc[0]) == list(range(11)) and frame["a_b_2"][0] == 3
    assert len({name.lower() for name in frame}) == 11 and "with" not in frame
    assert about.column_labels[:1] + about.column_labels[4:7] == ["a b", "1st", "größe", "%"]


@pytest.mark.parametrize("suffix", READERS)
def test_odd_values_survive(clinic, suffix):
    query = """SELECT 9007199254740993 AS id, 1.25 AS share, sum(3) AS total, [1, 2] AS list, 'unsure' AS diagnosis
        , TIMESTAMP '2020-01-31 12:30:05' AS seen, repeat('é', 3000) AS note, NULL::DATE AS day, NULL::TEXT AS text"""
    row = list(READERS[suffix](written(clinic, query, suffix))[0].iloc[0])
    assert row[:7] == ["9007199254740993", 1.25, 3, "[1, 2]", "unsure", datetime(2020, 1, 31, 12, 30, 5), "é" * 3000]
    assert pd.isna(row[7]) and row[8] == ""


def test_a_spreadsheet_holds_text_as_text(clinic):
    book = openpyxl.load_workbook(written(clinic, QUERY, "xlsx"))
    assert [(cell.value, cell.data_type) for cell in book["data"]["A"][1:3]] == [("007", "s"), ("=1+1", "s")]
    assert [cell.value for cell in book["data"][2]][1:] == [datetime(2020, 1, 31), "MCI", 27, True, 54]
    assert dict(book["dictionary"].values)["mmse"].startswith("Mini-Mental")
    texts = ["{=A1}", "http://example.org", "<r><t>a</t></r>", "<r>&</r>"]
    query = f"""SELECT unnest({texts}) AS "=B2", DATE '1899-01-01', 'nan'::DOUBLE"""
    rows = list(openpyxl.load_workbook(written(clinic, query, "xlsx"))["data"].rows)
    assert [(row[0].value, row[0].data_type) for row in rows] == [(text, "s") for text in ["=B2", *texts]]
    assert [cell.value for cell in rows[1][1:]] == ["1899-01-01", None]


def test_csv_and_parquet(clinic):
    result = CliRunner().invoke(cli, ["sql", QUERY, "-o", str(clinic.folder / "OUT.CSV"), "--db", str(clinic.db)])
    assert result.stdout.startswith("Wrote 3 row(s) of 6 column(s)")
    assert (clinic.folder / "OUT.CSV").read_text().splitlines()[2] == "'=1+1,2022-03-31,DEM,19.0,False,38.0"
    table = pq.read_table(written(clinic, QUERY, "parquet"))
    assert [tuple(row.values()) for row in table.to_pylist()] == clinic.rows(QUERY)
    assert table.schema.field("mmse").metadata[b"label"].startswith(b"Mini-Mental")


def test_a_name_is_labelled_from_the_table_that_the_query_reads(clinic):
    def label(query):
        return pq.read_schema(written(clinic, query, "parquet")).field("value").metadata

    assert label("FROM observations") == {b"label": b"Its value"}
    assert label("SELECT value FROM data_issues") == {b"label": b"What the cell held"}
    assert not label("SELECT observations.value FROM observations, data_issues")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "dta"])
def test_an_empty_result_is_written_and_a_late_error_leaves_the_old_file(clinic, suffix):
    path = written(clinic, f"FROM ({QUERY}) LIMIT 0", suffix)
    before = path.read_bytes()
    with clinic.refusing("too late"):
        written(clinic, "SELECT if(range < 9000, range, error('too late')) FROM range(9001)", suffix)
    assert before and path.read_bytes() == before and not list(clinic.folder.glob(".*"))


@pytest.mark.parametrize(
    ("query", "name", "message"),
    [
        ("FROM range(11)", "big.xlsx", "more than 10 rows"),
        ("SELECT repeat('x', 40000) AS note", "big.xlsx", "'note' has a text of more than 32,767 characters"),
        ("SELECT repeat('é', 20000) AS note", "big.sav", "32,767 bytes"),
        ("SELECT 1 / 0 AS ratio", "big.dta", "'ratio' has an infinite value"),
        ("SELECT 'infinity'::DATE", "big.dta", "does not fit"),
        ("SELECT INTERVAL 3 DAY", "big.xlsx", "interval must be cast"),
        ("SELECT 1", "big.xls", r"End its name in \.csv"),
        ("SELECT 1", "export/visits.csv", "would be taken for data"),
        ("SELECT 1", "export/big.dta", "would be taken for data"),
        ("SELECT 1", "absent/big.csv", "existing folder"),
    ],
)
def test_refusals_write_nothing(clinic, monkeypatch, query, name, message):
    monkeypatch.setattr(table_files, "_SHEET_ROWS", 10)
    with clinic.refusing(message):
        cohortcast.sql(query, clinic.folder / name, db=clinic.db)
    assert not list(clinic.folder.rglob("*big*")) and "007" in (clinic.folder / "export/visits.csv").read_text()
