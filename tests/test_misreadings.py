"""Files that parse without complaint, and would give wrong values."""

from datetime import date

import pyarrow as pa
import pytest
from openpyxl import Workbook

from cohortcast.etl.files.numbers import parse_numbers

HEAD = "participant_id,visit_date,mmse\n"
COLUMNS = 'participant_id = "id"\nvisit_date = "day"\n'
SESSIONS = "session_id\tacq_time\tage\tMMSE\n"
ASEG = "Measure:volume\tLeft-Hippocampus\tRight-Hippocampus\tEstimatedTotalIntraCranialVol\n"
VOLUMES = ASEG + "s1\t3500\t3600\t1500000\ns2\t3000\t0\t1400000\n"


def noted(notes):
    rows = "".join(f"{n},2020-01-15,28,{notes.get(n, 'ok')}\n" for n in range(1, 21))
    return "participant_id,visit_date,mmse,note\n" + rows


@pytest.mark.parametrize("notes", [{5: '"felt unwell'}, {5: '"', 6: '"'}, {5: '"', 15: '"'}])
def test_a_stray_quotation_mark_is_refused(space, notes):
    with space.refusing("line 6: a quotation mark is not closed"):
        space.table(noted(notes))


def test_a_note_may_span_lines(space):
    space.table(noted({5: '"tired,\nslow, sad, weak, pale"', 7: "5'10\" tall"}))
    assert space.one("SELECT count(mmse) FROM timepoints") == 20


@pytest.mark.parametrize("header", ["ID,Date,faq", "participant_id,visit_date,faq,mmse"])
def test_a_second_header_that_is_wider_or_in_other_words_is_refused(space, header):
    with space.refusing("line 4 is a second header"):
        space.table(f"{HEAD}1,2020-01-15,28\n2,2020-01-15,28\n{header}\n1,2021-01-15,2\n")


@pytest.mark.parametrize(("ill", "well"), [("AD+", "AD-"), ("<24", ">24"), ("+", "-"), ("A+T-", "A-T-")])
def test_codes_that_differ_in_a_sign_are_different_codes(space, ill, well):
    rule = f'diagnosis = {{ from = "x", codes = {{ "{ill}" = "DEM", "{well}" = "CN" }} }}'
    space.write("v.csv", f"id,day,x\n1,2020-01-15,{ill}\n2,2020-01-15,{well}\n")
    space.ingest(space.write("m.toml", f"[tables.v.columns]\n{COLUMNS}{rule}"), "v.csv")
    assert space.visits("diagnosis") == [("DEM",), ("CN",)]


def test_codes_that_cannot_be_told_apart_are_refused(space):
    rule = 'diagnosis = { from = "x", codes = { "a" = "DEM", "A" = "CN" } }'
    space.write("v.csv", "id,day,x\n1,2020-01-15,a\n")
    with space.refusing("'a' and 'A' for diagnosis differ only in case"):
        space.ingest(space.write("m.toml", f"[tables.v.columns]\n{COLUMNS}{rule}"), "v.csv")


def test_a_scaled_score_is_refused_although_most_people_have_zero(space):
    rows = "".join(f"{n},2020-01-15,{points / 30:.3f}\n" for n, points in enumerate([0] * 9 + [1, 7, 13, 22]))
    with space.refusing("faq never passes 0.733"):
        space.table("participant_id,visit_date,faq\n" + rows)


def test_formulas_without_results_are_refused(space):
    book = Workbook()
    for row in (HEAD.strip().split(","), ["1", "2020-01-15", "=20+8"]):
        book.active.append(row)
    book.save(space.folder / "v.xlsx")
    with space.refusing("never calculated"):
        space.ingest("table", "v.xlsx")


def test_a_code_does_not_join_a_chain_of_rows_that_spans_years(space):
    days = {"mmse": "2020-01-15", "faq": "2020-06-15", "moca": "2020-11-15", "adas13": "2021-04-15"}
    files = {f"{m}.csv": f"participant_id,visit_code,visit_date,{m}\n1,followup,{day},20\n" for m, day in days.items()}
    space.export("table", files)
    assert space.visits("mmse, faq, moca, adas13") == [(20, 20, None, None), (None, None, 20, 20)]


@pytest.mark.parametrize(
    "header", ["participant_id,visit_date,sex,Mini Mental,note", "participant_id,Datum,sex,Punkte"]
)
def test_a_week_whose_score_has_quite_another_name_is_refused(space, header):
    space.export("table", {"w1.csv": "participant_id,visit_date,sex,mmse\n1,2020-01-15,F,28\n"})
    with space.refusing("w2.csv has no column for mmse"):
        space.export("table", {"w2.csv": f"{header}\n1,2021-01-15,F,27{',x' * ('note' in header)}\n"})


@pytest.mark.parametrize("lenient", ["true", "false"])
def test_a_mapped_header_that_was_renamed_is_refused_beside_a_table_of_people(space, lenient):
    visits = (
        f'[tables.v]\nmany = true\nlenient = {lenient}\nfiles = "w*"\n[tables.v.columns]\n{COLUMNS}mmse = "Folstein"'
    )
    mapping = space.write("m.toml", f'{visits}\n[tables.p.columns]\nparticipant_id = "id"\nsex = "G"')
    space.export(mapping, {"w1.csv": "id,day,Folstein\n1,2020-01-15,28\n", "p.csv": "id,G\n1,F\n"})
    with space.refusing("w2.csv has no column"):
        space.export(mapping, {"w2.csv": "id,day,Folstein total,rater\n1,2021-01-15,28,3\n"})


def test_a_later_week_can_undo_a_correction_and_a_stray_copy_cannot(space):
    for name, given, kept in [("w1", 28, 28), ("w2", 18, 18), ("w1 (copy)", 28, 18), ("w3", 28, 28)]:
        space.export("table", {f"{name}.csv": f"{HEAD}1,2020-01-15,{given}\n"})
        assert space.visits("mmse") == [(kept,)]


@pytest.mark.parametrize("times", [("2015-03-04T10:00:00", "n/a"), ("1905-03-04T10:00:00", "1906-03-04T10:00:00")])
def test_bids_sessions_without_true_dates_are_timed_by_age(space, times):
    rows = "ses-1\t{}\t70\t28\nses-2\t{}\t71\t25\n".format(*times)
    space.export("bids", {"sub-01/sub-01_sessions.tsv": SESSIONS + rows})
    assert space.visits("age, mmse") == [(70, 28), (71, 25)]


def test_two_bids_datasets_are_not_merged(space):
    files = {
        f"{top}/sub-01/sub-01_sessions.tsv": f"{SESSIONS}ses-1\t201{n}-03-04\t70\t28\n"
        for n, top in enumerate(["a", "a/sourcedata", "b"])
    }
    with space.refusing("may be two people"):
        space.export("bids", files)
    space.ingest("bids", "export", ignore="b")
    assert space.visits("visit_date") == [(date(2010, 3, 4),)]


def test_two_runs_of_one_day_are_not_mixed(space):
    space.table(HEAD + "P1,2020-01-15,28\n")
    listed = "scan,participant_id,visit_date\ns2,P1,2020-01-20\ns1,P1,2020-01-20\n"
    volumes = VOLUMES.replace("3600", "0").replace("3000\t0", "3000\t3000")
    said = space.export("freesurfer", {"aseg.txt": volumes, "scans.csv": listed})
    assert space.visits("hippocampus, icv") == [(None, 1_500_000)] and "another scan of the same" in str(said)


def test_a_list_of_scans_that_was_cut_is_refused(space):
    space.table("participant_id,month,mmse\nP1,0,28\nP1,24,28\n")
    listed = "scan,participant_id,month\ns1,P1,0\ns2,P1,24\n"
    space.export("freesurfer", {"aseg.txt": VOLUMES, "scans.csv": listed})
    with space.refusing("stops in the middle of its last line"):
        space.export("freesurfer", {"scans.csv": listed[:-2]})


def test_a_file_that_grew_and_was_cut_is_refused(space):
    space.table(HEAD + "1,2020-01-15,28\n2,2020-01-15,28\n")
    with space.refusing("stops in the middle of its last line"):
        space.table(HEAD + "1,2020-01-15,28\n1,2021-01-15,28\n2,2020-01-15,2")


def test_a_table_of_volumes_that_matches_nobody_is_refused(space):
    space.table(HEAD + "P1,2020-01-15,28\n")
    with space.refusing("Nobody in s.csv"):
        space.table("participant_id,visit_date,hippocampus\nA,2020-01-15,7000\nB,2020-01-15,7000\n", "s.csv")


def test_a_number_is_grouped_by_one_mark_throughout():
    assert list(parse_numbers(pa.array(["3 500,125", "3 500 125", "3.500,125"]), set)) == [3500.125, 3500125, 3500.125]
