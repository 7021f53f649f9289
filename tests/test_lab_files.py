"""SPSS, Stata, SAS and R files, and DataFrames."""

import gzip
import json
import shutil
import struct
import sys
import zipfile
from datetime import date

import pandas as pd
import pyreadstat
import pytest
from reading import issues, read, values
from support import ROOT

import cohortcast
from cohortcast import UserError
from cohortcast.etl.files import r_data, statistical
from cohortcast.etl.files.typed import frame_table
from cohortcast.schema import store

FROM_R = ROOT / "tests/lab"
DAYS = ["2019-03-04", "2020-04-17", "2019-06-02", "2021-01-25"]
VISITS = pd.DataFrame(
    {"participant_id": list("aabb"), "visit_date": list(map(date.fromisoformat, DAYS)), "mmse": [29, None, 25, 19]}
)
WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "por": lambda frame, path: pyreadstat.write_por(frame.set_axis(["ID", "SEEN", "MMSE"], axis=1), path),
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "rds": lambda frame, path: shutil.copy(FROM_R / "visits.rds", path),
}
KEYS = '[tables.visits.columns]\nparticipant_id = "participant_id|id"\nvisit_date = "visit_date|seen"\n'


def labelled(path, **columns):
    """An SPSS file. Each column is its values and its labels."""
    frame = VISITS.assign(**{name: cells for name, (cells, _) in columns.items()})
    pyreadstat.write_sav(frame, path, variable_value_labels={name: labels for name, (_, labels) in columns.items()})
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_alone_and_in_a_zip_and_refused_when_cut_short(tmp_path, suffix):
    WRITERS[suffix](VISITS, path := tmp_path / f"v.{suffix.upper()}")
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, f"data/{path.name}")
    for given in (path, tmp_path / "all.zip"):
        source = read(given, KEYS + 'mmse = "mmse"')
        assert (values(source, "visit_date"), values(source, "mmse")) == (DAYS, [29, None, 25, 19])
    whole = path.read_bytes()
    for broken in (whole.rstrip(b"Z\r\n")[:-17], whole[: len(whole) // 2], b"", b"participant_id,age\n"):
        path.write_bytes(broken)
        with pytest.raises(UserError, match=f"{path.name} is damaged"):
            read(path, KEYS)


def test_passwords_sizes_and_several_tables_are_refused_by_their_cause(tmp_path, monkeypatch):
    (tmp_path / "locked.sav").write_bytes(b"\x1c" + bytes(7) + b"ENCRYPTEDSAV\x15" + bytes(300))
    (tmp_path / "big.rds").write_bytes(gzip.compress(bytes(2000)))
    pyreadstat.write_dta(VISITS, tmp_path / "big.dta")
    pyreadstat.write_xport(VISITS, tmp_path / "big.xpt")
    (tmp_path / "two.xpt").write_bytes((one := (tmp_path / "big.xpt").read_bytes()) + one[240:])
    monkeypatch.setattr(statistical, "MAX_CELLS", 11)
    monkeypatch.setattr(r_data, "MAX_R_BYTES", 1999)
    causes = {"locked.sav": "is protected", "big.rds": "unpacks to over", "two.xpt": "holds several tables"}
    for name, cause in (causes | dict.fromkeys(["big.dta", "big.xpt"], "is past the limit of 11 cells")).items():
        with pytest.raises(UserError, match=f"{name} {cause}"):
            read(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the header is not tried in a child process")
def test_a_header_that_crashes_readstat_is_refused(tmp_path):
    pyreadstat.write_sav(VISITS, path := tmp_path / "v.sav")
    # The record that describes the machine, said to have no entries.
    path.write_bytes(path.read_bytes().replace(struct.pack("<4i", 7, 3, 4, 8), struct.pack("<4i", 7, 3, 4, 0)))
    with pytest.raises(UserError, match=r"v\.sav is damaged"):
        read(path)


@pytest.mark.parametrize(
    ("suffix", "shown", "number"),
    [
        ("dta", "%tdDD/NN/CCYY", 21612),
        ("dta", "%tcDDmonCCYY_HH:MM", 21612.9 * 86_400_000),
        ("xpt", "WORDDATE18.", 21612),
        ("xpt", "DTDATE9.", 21612 * 86_400),
        ("sav", "EDATE10", (date(2019, 3, 4) - date(1582, 10, 14)).days * 86_400),
    ],
)
def test_a_date_in_any_format_of_its_program(tmp_path, suffix, shown, number):
    frame = VISITS[:3].assign(visit_date=[number, number, 1e300 if suffix == "sav" else None])
    WRITERS[suffix](frame, tmp_path / f"v.{suffix}", variable_format={"visit_date": shown})
    assert values(read(tmp_path / f"v.{suffix}"), "visit_date") == DAYS[:1] * 2


def test_missing_codes_long_ids_and_short_floats(tmp_path):
    frame = VISITS.assign(participant_id=123456789012345.0, faq=[7, 8, 21, 3], fdg=1.125)
    pyreadstat.write_sav(frame, tmp_path / "v.sav", missing_ranges={"faq": [8, {"lo": 20, "hi": 22}]})
    source = read(tmp_path / "v.sav", decimal=",")
    assert values(source, "faq") == [7, None, None, 3] and not issues(source)
    assert (values(source, "participant_id")[0], values(source, "fdg")[0]) == ("123456789012345", 1.125)
    pyreadstat.write_dta(
        VISITS.assign(faq=[1, "a", "z", 2]), tmp_path / "v.dta", missing_user_values={"faq": ["a", "z"]}
    )
    assert values(read(tmp_path / "v.dta"), "faq") == [1, None, None, 2]
    # Stata's `encode`, as pandas also writes a category.
    frame = VISITS.drop(columns="visit_date").assign(participant_id=pd.Categorical(["P7", "P7", "P10", "P10"]))
    frame.assign(age=pd.Series([70.1, 71.1, 80.3, 81], dtype="float32")).to_stata(tmp_path / "v.dta")
    source = read(tmp_path / "v.dta")
    assert values(source, "participant_id")[1:3] == ["P7", "P10"] and values(source, "age") == [70.1, 71.1, 80.3, 81]


def test_the_table_adapter_reads_labels_where_the_codes_are_no_values(tmp_path):
    path = labelled(
        tmp_path / "v.sav",
        sex=([1, 1, 2, 9], {1: "Female", 2: "Male", 9: "Refused"}),
        married=([1, 1, 2, 2], {1: "Single", 2: "Married"}),
        diagnosis=([3, 2, 1, 4], {1: "Normal", 2: "MCI", 3: "Dementia", 4: "Depression"}),
        cdr_global=([1, 2, 3, 1], {1: "0", 2: "0.5", 3: "1"}),
        cdr_sb=([0, 1, 2, 0], {0: "None"}),
        age=([70, 71, 99, 81], {99: "Don't know"}),
    )
    source = read(path)
    assert values(source, "sex") == ["F", "F", "M", None] and values(source, "married") == [False, False, True, True]
    assert values(source, "diagnosis") == ["DEM", "MCI", "CN", None] and values(source, "age") == [70, 71, None, 81]
    assert values(source, "cdr_global") == [0, 0.5, 1, 0] and values(source, "cdr_sb") == [0, 1, 2, 0]
    assert issues(source) == [(4, "diagnosis", "Depression")]
    with pytest.raises(UserError, match="cdr_global"):
        read(labelled(path, cdr_global=([1, 2, 3, 1], {1: "0 none", 2: "0.5 questionable", 3: "1 mild"})))


def test_a_mapping_codes_the_number_or_the_label(tmp_path):
    path = labelled(
        tmp_path / "v.sav",
        dx=([1, 2, 3, 4], {1: "Gesund", 2: "Leicht", 3: "Demenz (AD)", 4: "Andere"}),
        cdr=([1, 2, 3, 1], {1: "0", 2: "0.5", 3: "1"}),
    )

    def coded(rule, name="diagnosis"):
        return values(read(path, f"{KEYS}{name} = {{ {rule} }}"), name)

    stages = ["CN", "MCI", "DEM", None]
    assert coded('from = "dx", codes = { 1 = "CN", 2 = "MCI", 3 = "DEM" }, missing = 4') == stages
    assert coded('from = "dx", codes = { gesund = "CN", 2 = "MCI", "dem*" = "DEM" }, missing = "Andere"') == stages
    assert coded('from = "cdr", codes = { 0 = "CN", "0.5" = "MCI", 1 = "DEM" }') == [*stages[:3], "CN"]
    assert coded('from = "cdr", codes = { 1 = "CN", 2 = "MCI", 3 = "DEM" }') == [*stages[:3], "CN"]
    assert coded('from = "mmse", unless = { dx = ["Gesund", 4] }', "mmse") == [None, None, 25, None]
    with pytest.raises(UserError, match="numbers as its value labels"):
        coded('from = "cdr", codes = { 1 = "DEM" }')


def test_an_r_workspace_is_a_folder_of_its_data_frames(tmp_path):
    shutil.copy(FROM_R / "study.RData", tmp_path)
    shutil.copy(FROM_R / "numbers.rds", tmp_path)
    source = read(tmp_path)
    assert values(source, "diagnosis")[:4] == ["MCI", "DEM", None, "CN"]
    assert values(source, "moca")[:4] == [28, None, 20, None]
    assert (values(source, "sex")[4:], values(source, "birth_date")[4:]) == (["F", "M"], ["1950-01-01", "1940-06-01"])
    assert {part.file for part in source.unread} == {"numbers.rds", "study.RData[visits]"}


def test_a_built_in_adapter_and_inspect_take_them(space, shared):
    frame = pd.read_csv(shared / "paquid/paquid.csv")[:40]
    pyreadstat.write_dta(frame, space.folder / "paquid.dta")
    assert cohortcast.inspect(space.folder / "paquid.dta").adapter == cohortcast.inspect(frame).adapter == "paquid"
    assert space.ingest("paquid", "paquid.dta").timepoints == 40
    assert space.one("SELECT sum(mmse) FROM timepoints") == frame["MMSE"].sum()


def test_what_lay_unread_in_a_released_source_stays_so_and_new_files_are_read(space):
    space.write("inbox/visits.csv", VISITS.to_csv(index=False))
    pyreadstat.write_dta(VISITS.assign(mmse=3), space.folder / "inbox/visits.dta")
    assert "read from the .csv file: visits.dta" in str(space.ingest("table", "inbox"))
    with store.write(space.db) as con:
        released = {"options": {}, "date_order": None, "decimal": None, "encoding": "utf-8", "strict": False}
        con.execute("UPDATE sources SET settings = ?, fingerprint = ''", [json.dumps(released | {"scans": None})])
    pyreadstat.write_dta(VISITS.assign(mmse=4), space.folder / "inbox/analysis.dta")
    assert 'with --ignore "": analysis.dta' in str(space.refresh())
    pyreadstat.write_sav(VISITS[:1].assign(participant_id="c"), space.folder / "inbox/week2.sav")
    space.refresh()
    assert space.visits("mmse") == [(29,), (None,), (25,), (19,), (29,)]


def test_a_frame_is_a_source_that_refresh_leaves_alone(space):
    def ingest(frames, cohort="c", **arguments):
        return cohortcast.ingest("table", frames, cohort, db=space.db, **arguments)

    midnight = pd.to_datetime(VISITS["visit_date"]).dt.tz_localize("Asia/Tokyo")
    frame = VISITS.assign(visit_date=midnight, sex=pd.Categorical(["F", "F", None, "M"]), lists=[[1], [], None, [2]])
    frame = frame.astype({"mmse": "Int64"}).set_index("participant_id")
    assert ingest(frame).issues == {} and not ingest(frame.copy()).changed
    assert space.visits("visit_date::VARCHAR, mmse")[:2] == [(DAYS[0], 29), (DAYS[1], None)]
    assert str(space.refresh()) == "Nothing has changed."
    with space.refusing("no longer there.*give it a name"):
        ingest(frame[:3])
    assert ingest({"more": VISITS.assign(participant_id="z")}).timepoints == 8
    assert ingest(frame[:3], replace=True).timepoints == 7
    sources = cohortcast.sources(db=space.db)
    assert list(sources["path"]) == ["DataFrame:c", "DataFrame:c:more"] and not sources["watched"].any()
    assert cohortcast.remove("c", "DataFrame:c:more", db=space.db).timepoints == 4
    with space.refusing("a pandas DataFrame.*not list"):
        ingest([frame])


@pytest.mark.parametrize(
    ("name", "labels", "meant"),
    [
        ("apoe4", {1: "Non-carrier", 2: "Carrier", 9: "Unknown"}, [0, 1]),
        ("cdr_global", {0: "None", 1: "Questionable", 2: "Mild"}, [0.5, 1]),
        ("education_years", {1: "Primary (1 to 6 years)", 2: "University"}, [6, 16]),
    ],
)
def test_codes_that_only_number_words_are_no_values(tmp_path, name, labels, meant):
    path = labelled(tmp_path / "v.sav", **{name: ([1, 1, 2, 2], labels)})
    with pytest.raises(UserError, match=f"{name}.*is not a number"):
        read(path)
    draft = str(cohortcast.inspect(path)).replace(f"# {name} =", f"{name} =")
    filled = draft.replace('"1" = "?"', f"1 = {meant[0]}").replace('"2" = "?"', f"2 = {meant[1]}")
    assert values(read(path, filled), name)[1:3] == meant


def test_words_beside_a_scales_own_numbers_change_nothing(tmp_path):
    path = labelled(
        tmp_path / "v.sav",
        apoe4=([0, 1, 2, 2], {0: "Non-carrier", 1: "Heterozygous", 2: "Homozygous"}),
        cdr_global=([0, 1, 2, 2], {1: "Mild", 2: "Moderate"}),
        education_years=([0, 1, 2, 2], {0: "None", 1: "Grade 1", 2: "Grade 2"}),
    )
    assert [values(read(path), name) for name in ("apoe4", "cdr_global", "education_years")] == [[0, 1, 2, 2]] * 3


@pytest.mark.parametrize("kind", ["object", "category", "timestamp[ns][pyarrow]"])
def test_a_frames_dates_in_any_dtype(kind):
    dates = pd.to_datetime(VISITS["visit_date"]).astype(kind)
    assert [cell[:10] for cell in frame_table(dates.to_frame()).sample[0]] == DAYS


def test_a_length_of_time_is_not_taken_for_months(tmp_path):
    frame = pd.DataFrame({"participant_id": "a", "month": pd.to_timedelta([0, 487], "D")})
    path = shutil.copyfile(FROM_R / "difftime.rds", tmp_path / "v.rds")
    with pytest.raises(UserError, match="'month' is a length of time in days"):
        read(path)
    with pytest.raises(UserError, match="'month' is a length of time in days"):
        cohortcast.ingest("table", frame, "c", db=tmp_path / "db.duckdb")
    mapping = '[tables.visits.columns]\nparticipant_id = "participant_id"\nmonth = { from = "month", unit = "days" }'
    assert values(read(path, mapping), "month") == [0, 16]
    assert frame_table(frame).sample[1] == ["0", "487"]


def test_statas_monthly_date_is_a_month(tmp_path):
    frame = VISITS.assign(death_date=[None, None, 750, 750])
    pyreadstat.write_dta(frame, tmp_path / "v.dta", variable_format={"death_date": "%tmMon_CCYY"})
    assert values(read(tmp_path / "v.dta"), "death_date") == [None, None, "2022-07", "2022-07"]


@pytest.mark.parametrize(("day", "expected"), [("2022-07-01", "2022-07"), ("2022-07-20", "2022-07-20")])
def test_spss_month_and_year_is_a_month_unless_it_hides_a_day(tmp_path, day, expected):
    seconds = (date.fromisoformat(day) - date(1582, 10, 14)).total_seconds()
    frame = VISITS.assign(death_date=[None, None, seconds, seconds])
    pyreadstat.write_sav(frame, tmp_path / "v.sav", variable_format={"death_date": "MOYR8"})
    assert values(read(tmp_path / "v.sav"), "death_date") == [None, None, expected, expected]


def test_rs_row_names_are_named_as_a_cause(tmp_path):
    (tmp_path / "v.tsv").write_text('"participant_id"\t"age"\n"1"\t"a"\t70\n"2"\t"a"\t71\n')
    with pytest.raises(UserError, match=r"separator\? R's write\.table .* row\.names = FALSE"):
        read(tmp_path / "v.tsv")


def test_a_transport_file_that_is_cut_at_a_records_end_is_refused(space):
    frame = pd.DataFrame({"id": range(30), "month": 0.0, "mmse": 29.0})
    pyreadstat.write_xport(frame.rename(columns={"id": "participant_id"}), space.folder / "whole.xpt")
    assert space.ingest("table", "whole.xpt").participants == 30
    with space.refusing("stops in the middle of a row"):
        space.ingest("table", space.write("cut.xpt", (space.folder / "whole.xpt").read_bytes()[:-80]), "other")


def test_a_frames_broken_text_is_refused(space):
    frame = pd.DataFrame({"participant_id": ["a"], "month": [0], "sex": pd.Series(["\udce9"], dtype=object)})
    with space.refusing("'sex' holds broken text"):
        cohortcast.ingest("table", frame, "c", db=space.db)
