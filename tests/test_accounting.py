"""Each file, sheet, column and row is stored, listed in `data_issues`, or named as unread."""

from datetime import date

import pytest
from openpyxl import Workbook

import cohortcast

HEAD = "participant_id,visit_date,mmse\n"


def save(space, merged=(), hidden=(), **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(space.folder / "v.xlsx")


def test_refresh_names_all_that_ingest_would(new_space):
    files = {
        "week2.csv": "Clinic export\nparticipant_id,visit_date,mmse,gait,\na,2021-01-20,27,1.1,x\n",
        "notes.txt": "Ask in room 4\n",
        "copy.csv": HEAD + "a,2020-01-20,29\n",
        "week3.rar": b"Rar!",
    }
    live, whole = new_space(), new_space()
    for space in (live, whole):
        space.write("export/base.csv", HEAD + "a,2020-01-20,29\n")
    live.ingest("table", "export")
    for name, text in files.items():
        live.write(f"export/{name}", text)
    said = str(whole.export("table", files))
    assert said in live.run("refresh").stdout
    assert all(name in said for name in ("notes.txt", "copy.csv", "other than a zip: week3.rar", "gait, column 5"))
    assert live.rows("SELECT file, line, column_name FROM unread WHERE file = 'week2.csv' ORDER BY ALL") == [
        ("week2.csv", 1, None),
        ("week2.csv", None, "column 5"),
        ("week2.csv", None, "gait"),
    ]
    assert str(whole.ingest("table", "export")) == said.replace(".\n", ", unchanged.\n", 1)
    live.write("export/week4.7z", b"")
    assert "week4.7z" in str(live.refresh())


def test_a_format_that_cannot_be_opened_is_refused_by_its_name(space):
    with space.refusing("v.numbers is a Numbers file"):
        space.table(b"PK", "v.numbers")


def test_sheets_are_tables_like_the_files_of_a_folder(space):
    visits = [HEAD.strip().split(","), ["a", date(2019, 7, 1), 29]]
    sheets = {
        "About": [["Our clinic"]],
        "Patients": [["participant_id", "sex", "birth_date"], ["a", "F", date(1949, 7, 1)]],
        "2019": visits,
        "2020": [visits[0], ["a", date(2020, 7, 1), 26]],
        "Draft": [visits[0], ["a", date(2019, 7, 1), 11]],
        "2021": [["Patient ID", "Date", "MMSE"], ["a", date(2021, 7, 1), 22]],
    }
    save(space, hidden=["Draft"], **sheets)
    with space.refusing(r"v.xlsx\[2021\] has no column 'participant_id'"):
        space.ingest("table", "v.xlsx")
    space.ingest("table", "v.xlsx", ignore="2021")
    assert space.visits("round(age), mmse") == [(70, 29), (71, 26)]
    assert space.rows("SELECT file FROM unread ORDER BY 1") == [
        (f"v.xlsx[{name}]",) for name in ("2021", "About", "Draft")
    ]
    assert space.one("SELECT file, line, length(sha256) FROM provenance WHERE column_name = 'sex'") == (
        "v.xlsx[Patients]",
        2,
        64,
    )
    save(space, New=visits, Old=sheets["Draft"])
    with space.refusing("which is later"):
        space.ingest("table", "v.xlsx", "d")


def test_a_merged_cell_holds_for_all_its_rows_and_an_error_is_a_bad_cell(space):
    rows = [
        ["participant_id", "month", "diagnosis", "mmse"],
        ["a", 0, "MCI", 27],
        [None, 12, None, "#DIV/0!"],
        [None, 24, "DEM", 20],
    ]
    save(space, merged=["A2:A4", "C2:C3"], Data=rows)
    space.ingest("table", "v.xlsx")
    assert space.visits("participant_id, diagnosis, mmse") == [("a", "MCI", 27), ("a", "MCI", None), ("a", "DEM", 20)]
    assert space.one("SELECT file, line, value, kind FROM data_issues") == ("v.xlsx", 3, "#DIV/0!", "bad_cell")


def test_other_programs_missing_codes_are_missing(space):
    result = space.table(
        "participant_id,month,mmse,faq,diagnosis\nUNK,0,UNK,.a,NASK\nUNK,6,.z,NI,CN\nUNK,9,28,ASKU,.\n", strict=True
    )
    assert (result.issues, space.visits("mmse, faq")) == ({}, [(None, None), (None, None), (28, None)])


def test_a_second_header_in_another_order_is_refused(space):
    with space.refusing("line 3 is a second header"):
        space.table("participant_id,month,mmse,faq\na,0,29,1\nparticipant_id,month,faq,mmse\nb,0,2,28\n")


def mapping(space, line):
    return space.write("ours.toml", f'[tables.visits.columns]\nparticipant_id = "id"\nmonth = "month"\n{line}')


def test_a_pattern_that_fits_several_columns_is_refused(space):
    path = space.write("v.csv", "id,month,left_volume,right_volume\na,0,3500,3600\n")
    with space.refusing(r"'\*_volume' fits 2 columns: left_volume, right_volume"):
        space.ingest(mapping(space, 'hippocampus = "*_volume"'), path)


def test_the_summary_shows_what_a_pattern_matched_and_provenance_the_cell_as_it_was(space):
    path = space.write(
        "v.csv", "id,month,state,tiv\na,0,None,1500.5\na,6,no dementia,\na,12,Mild dementia,\nb,0,Mild dementia,\n"
    )
    rules = """diagnosis = { from = "state", codes = { "*dementia*" = "DEM", none = "CN" } }
        icv = { from = "tiv", unit = "ml" }"""
    assert "state '*dementia*' gave DEM for: 'Mild dementia' (2), 'no dementia' (1)." in str(
        space.ingest(mapping(space, rules), path)
    )
    assert space.rows(
        "SELECT value, stored FROM provenance WHERE participant_id = 'a' AND month < 12 ORDER BY ALL"
    ) == [
        ("1500.5", "1500500.0"),
        ("None", "CN"),
        ("no dementia", "DEM"),
    ]


def test_implausible_courses_and_contradictions_are_flagged_and_ordinary_ones_are_not(space):
    space.table("""
        participant_id,month,diagnosis,mmse,cdr_global,cdr_sb
        spike,0,,29,,
        spike,24,,12,,
        spike,48,,29,,
        fall,0,,29,,
        fall,6,,3,,
        reverts,0,DEM,,,
        reverts,12,CN,,,
        boxes,0,,,0,17
        stage,0,DEM,,0,
        ordinary,0,CN,30,0,0.5
        ordinary,12,MCI,24,0.5,4
        ordinary,24,CN,27,0,0
        ordinary,72,DEM,8,2,14
        """)
    assert space.rows("SELECT participant_id, line, kind FROM data_issues WHERE action = 'flagged' ORDER BY line") == [
        ("spike", 3, "score_jump"),
        ("fall", 6, "score_jump"),
        ("reverts", 8, "dementia_reverts"),
        ("boxes", 9, "scores_disagree"),
        ("stage", 10, "scores_disagree"),
    ]


def test_a_corrected_covariate_is_listed_as_overruled(space):
    space.table("participant_id,month,sex,education_years,mmse\na,0,F,12,29\n")
    space.table("participant_id,education_years\na,16\n", "fix.csv")
    assert space.one("SELECT education_years FROM participants") == 16
    assert space.one("SELECT file, value, action FROM data_issues") == ("visits.csv", "12.0", "overruled")


@pytest.mark.parametrize(
    ("adapter", "files", "message"),
    [
        ("oasis3", {"b4.csv": "", "people.csv": "OASISID,AgeatEntry\nOAS39001,70\n"}, "it is empty: b4.csv"),
        ("bids", {"sub-1/sub-1_sessions.tsv": "session_id\tage\n"}, "sub-1_sessions.tsv, hold no rows"),
        (
            "bids",
            {"sub-1/sub-1_sessions.tsv": "session_id\tMMSE\nses-1\t29\n"},
            "sub-1_sessions.tsv, line 2: .* no time",
        ),
        (
            "freesurfer",
            {"aseg.txt": "Measure:volume,eTIV\ns,1.5e6\n", "l.csv": "scan,participant_id,age\ns,a,\n"},
            "l.csv gives no scan a date",
        ),
        (
            "freesurfer",
            {"aseg.txt": "Measure:volume,eTIV\ns,1.5e6\n", "l.txt": "fsid age\ns 70\n"},
            "l.txt has no column 'participant_id'",
        ),
    ],
)
def test_a_refusal_names_the_file_at_fault_and_what_it_lacks(space, adapter, files, message):
    with space.refusing(message):
        space.export(adapter, files)


def test_inspect_drafts_from_the_table_and_not_from_a_readme(space):
    space.write("in/README.txt", "Export of March\nAsk in room 4\n")
    assert (
        'sex = "Gender"'
        in cohortcast.inspect(space.write("in/v.csv", "participant_id,age,Gender\na,70,F\n").parent).draft
    )


def test_ignore_adds_to_its_list_takes_folders_and_refuses_a_slip(space):
    files = {name: f"{HEAD}{name[0]},2020-01-20,29\n" for name in ("v.csv", "test.csv", "old/v.csv")}
    with space.refusing("'export/test.csv' names no file"):
        space.export("table", files, ignore="export/test.csv")
    space.export("table", {"broken.zip": "x"}, ignore=["test.csv", "broken.zip"])
    space.ingest("table", "export", ignore="old", replace=True)
    assert space.visits("participant_id") == [("v",)]
    space.ingest("table", "export", ignore=["", "*.zip"])
    assert len(space.visits("participant_id")) == 3


def test_a_table_that_is_named_like_the_database_is_read(space):
    space.write("study_visits.csv", HEAD + "a,2020-01-20,29\n")
    space.write("study.csv", HEAD + "b,2020-01-20,29\n")
    assert cohortcast.ingest("table", space.folder, "c", db=space.folder / "study").participants == 2
