"""Files as people really save them give the same result as a clean one."""

import io
import zipfile
from datetime import date

import pandas as pd
import pytest

from cohortcast import UserError
from cohortcast.etl.files import listing
from cohortcast.etl.files.dates import AmbiguousDateError, parse_dates

CLEAN = """participant_id,visit_date,sex,diagnosis,mmse,cdr_global,fdg,icv
007,2020-01-31,F,DEM,21,0.5,1.234,1500000
007,2021-02-03,F,DEM,,1,1.1,1510000
8,2020-03-04,M,CN,30,0,,
"""
EXPECTED = [
    ("007", date(2020, 1, 31), "DEM", 21, 0.5, 1.234, 1.5e6),
    ("007", date(2021, 2, 3), "DEM", None, 1, 1.1, 1.51e6),
    ("8", date(2020, 3, 4), "CN", 30, 0, None, None),
]


def dates(*spellings):
    text = CLEAN
    for iso, spelling in zip(["2020-01-31", "2021-02-03", "2020-03-04"], spellings, strict=True):
        text = text.replace(iso, spelling)
    return text


def assert_clean(space):
    assert space.visits("participant_id, visit_date, diagnosis, mmse, cdr_global, fdg, icv") == EXPECTED
    assert space.rows("SELECT sex FROM participants ORDER BY participant_id") == [("F",), ("M",)]
    assert space.rows("FROM data_issues") == []


SPELLINGS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1500000", "1.500.000"),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "title and empty rows": "Memory clinic, export\n,,,,,,,\n\n" + CLEAN.replace("\n8", "\n\n,,,,,,,\n8") + "\n\n",
    "other case and spaces": CLEAN.replace("participant_id", " Participant ID")
    .replace("mmse", "MMSE ")
    .replace(",F,", ", f ,"),
    "words": CLEAN.replace(",F,DEM,21", ",Female,Dementia,21").replace("DEM,,", "AD,n/a,").replace("0,,", "0,NA,#N/A"),
    "grouped thousands": CLEAN.replace("1500000", '"1,500,000"').replace("1510000", "1 510 000"),
    "short rows": CLEAN.replace("0,,", "0"),
    "trailing separators": CLEAN.replace("0\n", "0,\n").replace(",,\n", ",,,\n"),
    "repeated header": CLEAN.replace("\n8", "\n" + CLEAN.splitlines()[0] + "\n8"),
    "dotted dates": dates("31.01.2020", "03.02.2021", "4.3.2020"),
    "US dates": dates("1/31/20", "2/3/21", "3/4/20"),
    "named months": dates("31-Jan-2020", '"February 3rd, 2021"', "4 MAR 20"),
    "times and serial numbers": dates("43861", "2021-02-03T09:30:00", "20200304"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_text_spellings(space, name):
    space.table(SPELLINGS[name].encode())
    assert_clean(space)


def typed():
    return pd.read_csv(io.StringIO(CLEAN), dtype={"participant_id": str}, parse_dates=["visit_date"])


def test_a_workbook_with_a_title_and_a_cover_sheet(space):
    with pd.ExcelWriter(space.folder / "visits.xlsx") as workbook:
        pd.DataFrame({"About": ["our clinic"]}).to_excel(workbook, sheet_name="Cover")
        typed().to_excel(workbook, sheet_name="Data", startrow=2, startcol=1, index=False)
    space.ingest("table", "visits.xlsx")
    assert_clean(space)
    assert space.one("SELECT min(line) FROM records") == 4


def test_parquet(space):
    typed().to_parquet(space.folder / "visits.parquet")
    space.ingest("table", "visits.parquet")
    assert_clean(space)


def test_a_zip_with_nested_folders_and_litter(space):
    with zipfile.ZipFile(space.folder / "download.zip", "w") as archive:
        archive.writestr("a/b/visits.csv", CLEAN)
        archive.writestr("__MACOSX/a/._visits.csv", b"\0\5")
    space.ingest("table", "download.zip")
    assert_clean(space)


def test_files_in_a_folder_apply_in_natural_order_and_share_their_date_order(space):
    week = "participant_id,visit_date,mmse\na,01/02/2020,{}\n"
    space.export("table", {"week10.csv": week.format(20) + "b,20/02/2020,9\n", "week2.csv": week.format(25)})
    assert space.visits("visit_date, mmse")[0] == (date(2020, 2, 1), 20)
    with pytest.raises(UserError, match=r"week11\.csv has no column"):
        space.export("table", {"week11.csv": "participant_i"})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_the_user(space, encoding):
    text = "participant_id,month,mmse\nZoë,0,29\n".encode(encoding)
    with pytest.raises(UserError, match="--encoding"):
        space.table(text)
    space.table(text, encoding=encoding)
    assert space.visits("participant_id") == [("Zoë",)]


def test_a_number_that_reads_two_ways_is_refused_until_the_mark_is_given(space):
    text = "participant_id;month;hippocampus\na;0;7,123\n"
    with pytest.raises(UserError, match=r"line 2: hippocampus '7,123'.*--decimal"):
        space.table(text)
    space.table(text, decimal=".")
    assert space.visits("hippocampus") == [(7123,)]


def test_a_row_with_an_unquoted_comma_is_dropped_and_listed(space):
    space.table("participant_id,month,note,mmse,faq\na,0,fine,29,1\na,6,tired,3,28,\na,12,fine,27,2\n")
    assert space.visits("month, mmse") == [(0, 29), (12, 27)]
    assert space.one("SELECT line, action FROM data_issues") == (3, "dropped")


def test_a_row_of_totals_is_nobody_and_floating_point_ids_are_whole(space):
    space.table("participant_id,month,mmse\n7,0,14\n8,6,12\nTotal,6,26\n")
    space.table("participant_id,month,mmse\n7.0,12.0,1.3E+01\n", "from_pandas.csv")
    assert space.visits("participant_id, mmse") == [("7", 14), ("7", 13), ("8", 12)]
    assert space.one("SELECT line, action FROM data_issues") == (4, "dropped")


def test_a_censored_value_keeps_its_bound_only_where_assays_give_one(space):
    space.table("participant_id,month,csf_abeta42,mmse\na,0,>1700,<10\na,12,900,20\n")
    assert space.visits("csf_abeta42, mmse") == [(1700, None), (900, 20)]
    assert space.rows("SELECT value, action FROM data_issues ORDER BY 1") == [("<10", "blanked"), (">1700", "flagged")]


@pytest.mark.parametrize("name", ["visits.xlsx", "visits.parquet", "visits.zip"])
def test_a_damaged_file_is_refused_by_name(space, name):
    with pytest.raises(UserError, match=name):
        space.table(CLEAN, name)


def test_sizes_past_the_limits_are_refused_at_once(space, monkeypatch):
    with (space.folder / "huge.csv").open("wb") as file:
        file.truncate(listing.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="past the limit of 8 GB"):
        space.ingest("table", "huge.csv")
    (space.folder / "huge.csv").unlink()
    monkeypatch.setattr(listing, "MAX_UNPACKED_BYTES", 100)
    with zipfile.ZipFile(space.folder / "big.zip", "w") as archive:
        archive.writestr("visits.csv", CLEAN)
    with pytest.raises(UserError, match="unpacked"):
        space.ingest("table", "big.zip")


def test_date_order_rules():
    def parse(*texts, given=(), usual=()):
        return parse_dates(list(texts), given=set(given), usual=lambda _: set(usual))

    assert parse("13/01/2020", usual=["mdy"]) == ([date(2020, 1, 13)], {"dmy"})
    assert parse("05/05/2020", "31/02/2020") == ([date(2020, 5, 5), None], set())
    for texts, hints in [
        (["20-01-21"], {}),
        (["13/01/2020", "02/01/2020"], {"given": ["mdy"]}),
        (["02/01/2020"], {"usual": ["dmy", "mdy"]}),
    ]:
        with pytest.raises(AmbiguousDateError):
            parse(*texts, **hints)
