"""Wide sheets, REDCap's exports, and what a draft shows and a database keeps of them."""

import csv
import re
import shutil
import tomllib

import pandas as pd
import pyreadstat
import pytest
from reading import read, values

import cohortcast
from cohortcast import UserError

DICTIONARY = """\
field_name,form_name,field_type,field_label,select_choices_or_calculations,text_validation_min,text_validation_max,identifier
rec,a,text,Record,,,,
alias,a,text,Known as,,,,y
sex,a,radio,<b>Sex</b> at birth,"1, Female | 2, Male",,,
visit_date,b,text,Seen on,,,,
cdr_global,b,dropdown,Rating,"0, None | 0.5, Questionable | 1, Mild, or more",,,
grip,b,text,Total,,5,80,
falls,b,yesno,Any falls?,,,,
mmse,c,text,Total,,0,30,
"""
RAW = """\
rec,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,alias,sex,visit_date,cdr_global,grip,falls,mmse
1,base_arm_1,,,Kit,1,2019-03-14,0,30,0,
1,base_arm_1,memory,2,,,,,,,29
1,base_arm_1,drugs,1,,,,,,,
1,later_arm_1,,1,,,2020-03-16,0.5,300,1,27
1,later_arm_1,,2,,,,1,,7,12
"""
LABELLED = """\
Record,Event Name,Repeat Instrument,Repeat Instance,Known as,Sex at birth,Seen on,Rating,Total,Any falls?,Total
1,Base,,,Kit,Female,2019-03-14,None,30,No,
1,Base,Memory,2,,,,,,,29
1,Base,Drugs,1,,,,,,,
1,Later,,1,,,2020-03-16,Questionable,300,Yes,27
1,Later,,2,,,,"Mild, or more",,7,12
"""


def write(folder, text, name="v.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def drafted(path):
    return read(path, str(cohortcast.inspect(path)))


@pytest.mark.parametrize(
    ("header", "row", "time", "times"),
    [
        ("MMSE_bl,MMSE_12m,MMSE_2y", "29,,20", "month", [0, 24]),
        ("m0 MMSE,m6 MMSE,m18 MMSE", "29,,20", "month", [0, 18]),
        ("MMSE_W1,MMSE_W2,MMSE_W3,AgeCog_W1,AgeCog_W2,AgeCog_W3", "29,n/a,20,70,n/a,75", "age", [70, 75]),
        ("Date1,MMSE1,Date2,MMSE2", "01/02/2019,29,25/03/2020,20", "visit_date", ["2019-02-01", "2020-03-25"]),
        ("Age,MMSE,Age.FU,MMSE.FU", "70,29,72,20", "age", [70, 72]),
        ("MMSE (baseline),MMSE (6-month),MMSE (2 years)", "29,,20", "month", [0, 24]),
        ("Baseline Age,Baseline MMSE,Follow-up 1 Age,Follow-up 1 MMSE", "70,29,72,20", "age", [70, 72]),
        ("ageT1,mmseT1,ageT2,mmseT2", "70,29,72,20", "age", [70, 72]),
    ],
)
def test_a_wide_sheet_is_drafted_in_one_rule(tmp_path, header, row, time, times):
    source = drafted(write(tmp_path, f"ID,Sex,{header}\na,F,{row}\n"))
    assert (values(source, time), values(source, "mmse"), values(source, "sex")) == (times, [29, 20], ["F", "F"])


@pytest.mark.parametrize("header", ["MMSE_W1,MMSE_W2", "MMSE_M1,MMSE_M2", "MMSE_1,MMSE_2", "MMSE,MMSE_12m"])
def test_a_waves_number_is_not_a_time(tmp_path, header):
    path = write(tmp_path, f"ID,Age at entry,{header}\na,70,29,20\n")
    assert "# waves = " in cohortcast.inspect(path).draft
    with pytest.raises(UserError, match="gives no time for the wave"):
        drafted(path)


def test_items_and_a_long_tables_baseline_columns_are_no_waves(tmp_path):
    texts = [f"ID,Age,MMSE,{pair}\na,70,29,1,1\n" for pair in ("MMSE_1,MMSE_2", "FAQ1,FAQ2", "T1_Volume,T2_Volume")]
    for text in (*texts, "ID,Age,MMSE,MMSE_bl\na,70,29,29\na,71,20,29\n"):
        assert "{wave}" not in cohortcast.inspect(write(tmp_path, text)).draft


def test_a_wide_mapping_accounts_for_every_cell(space):
    mapping = """
        [tables.visits]
        waves = { pre = 0, post = 6 }
        columns = { participant_id = "ID", sex = "Sex", mmse = { from = "MMSE_{wave}", unless = { "OK_{wave}" = 0 } } }
        markers = { "item_*" = "Q*_{wave}" }
        """
    table = "ID,Sex,MMSE_pre,MMSE_post,OK_post,MMSE_change,Q1_pre,Q1_post\na,F,29,45,1,,1,2\nb,x,28,9,0,,,\nc,M,,,,,,\n"
    space.ingest(space.write("m.toml", mapping), space.write("v.csv", table))
    assert space.visits("participant_id, month, mmse") == [("a", 0, 29), ("a", 6, None), ("b", 0, 28)]
    assert space.rows("SELECT month, marker, value FROM markers ORDER BY ALL") == [(0, "item_1", 1), (6, "item_1", 2)]
    found = space.rows("SELECT participant_id, column_name, value FROM data_issues ORDER BY ALL")
    assert found == [("a", "MMSE_post", "45"), ("b", "Sex", "x")]
    assert space.rows("SELECT line, column_name FROM unread ORDER BY ALL") == [(3, "mmse"), (None, "MMSE_change")]
    assert space.one("SELECT sex FROM records WHERE participant_id = 'c'") == "M"
    with pytest.raises(UserError, match="no time for the wave '24m'"):
        read(space.write("v.csv", table.replace("change", "24m")), mapping)
    with pytest.raises(UserError, match=r"age: .* every wave the same value"):
        read(space.folder / "v.csv", mapping.replace('sex = "Sex"', 'age = "Age"'))


@pytest.mark.parametrize("export", [RAW, LABELLED], ids=["raw", "labelled"])
def test_redcaps_events_forms_choices_and_ranges(space, export):
    space.write("in/dictionary.csv", DICTIONARY)
    folder = space.write("in/data.csv", export).parent
    draft = cohortcast.inspect(folder).draft
    assert "Kit" not in draft and "minimum = 5.0, maximum = 80.0" in draft
    space.ingest(space.write("m.toml", draft + '\ngrip = "grip"\nfalls = "falls"'), folder)
    # The undated second instance is not put on the date of the first.
    assert space.visits("visit_date::VARCHAR, mmse, cdr_global") == [("2019-03-14", 29, 0), ("2020-03-16", 27, 0.5)]
    assert space.one("SELECT sex FROM participants") == "F"
    found = space.rows("SELECT DISTINCT line, kind FROM data_issues ORDER BY ALL")
    assert found == [(5, "out_of_range"), (6, "no_time"), (6, "out_of_range")]
    assert space.one("SELECT line FROM unread WHERE line IS NOT NULL") == 4
    assert values(read(folder), "cdr_global") == [0, None, 0.5, 1]


def test_a_label_that_two_fields_share_is_placed_only_by_the_dictionarys_order(tmp_path):
    write(tmp_path, DICTIONARY, "dictionary.csv")
    mapping = '[tables.visits.columns]\nparticipant_id = "rec"\nvisit_date = "visit_date"\nmmse = "mmse"'
    write(tmp_path, "Record,Seen on,Any falls?,Total\n1,2019-03-14,No,29\n")
    assert values(read(tmp_path, mapping), "mmse") == [29]
    for header in ("Record,Seen on,Rating,Total", "Record,Seen on,Any falls?,Rating,Total,Total"):
        write(tmp_path, f"{header}\n1,2019-03-14,None,29\n")
        with pytest.raises(UserError, match="has no column 'mmse'"):
            read(tmp_path, mapping)


def test_the_real_redcap_export_raw_and_as_its_labels(space, shared):
    folder = shutil.copytree(shared / "redcap", space.folder / "in", copy_function=shutil.copyfile)
    folder.chmod(0o700)
    draft = str(cohortcast.inspect(folder)) + '\nalbumin = "vld1"\nlater = "vbw1"\nheight = {}\nworried = "vob9"'
    months = 'month = { from = "redcap_event_name", codes = { "visit_1*" = 1, "visit_2*" = 2, "*" = 0 } }'
    mapping = space.write("m.toml", draft.replace("age =", f"{months}\nage =", 1))
    space.ingest(mapping, folder, "raw")
    data = pd.read_csv(folder / "data.csv", dtype=str)
    with (folder / "dictionary.csv").open(encoding="utf-8") as stream:
        fields = {row[0]: row for row in csv.reader(stream)}
    for name in (name for name in data if name in fields and fields[name][3] in ("radio", "dropdown")):
        data[name] = data[name].map(dict(choice.split(", ", 1) for choice in fields[name][5].split(" | ")))
    data.to_csv(folder / "data.csv", index=False, header=[fields[n][4] if n in fields else n for n in data])
    space.ingest(mapping, folder, "labelled")
    assert space.rows("SELECT sex FROM participants ORDER BY cohort, participant_id") == [("M",), ("F",), ("F",)] * 2
    first = "SELECT value FROM markers WHERE participant_id = '100' ORDER BY cohort, marker, month"
    assert [value for (value,) in space.rows(first)] == [5.6, 0.423, 160, 0.4334, 0.22, 0, 1] * 2
    assert space.one("SELECT minimum, maximum FROM measures WHERE name = 'height'") == (130, 215)


def people_with_secrets():
    surnames = ["Quillfeather", "Brackenridge", "Oyelaran", "Vasquez", "Thistlewood", "Nakagawa"]
    states = ["Alzheimer's", "alzheimers", "MCI", "MCI", "worried well", "as Quillfeather"]
    rows = [
        {
            "Subject": f"ZQ{n:03}",
            "Age": 70 + visit,
            "Who": f"Ann {surnames[n % 6]}",
            "Surname": surnames[n % 6],
            "Where": f"{n} Larkspur Way",
            "Dx": states[n % 6] if n < 11 else "MCI",
            "Smoking": ["never", "Never", "ex"][n % 3],
            "Seen": "Dr Pemberton",
            "Hospital number": 7700123 + n,
            "Walk": 1.5 + n,
        }
        for n in range(12)
        for visit in range(3)
    ]
    return pd.DataFrame(rows), [*surnames, "Larkspur", "Pemberton", "77001"]


def test_a_draft_counts_the_spellings_and_shows_nobody(tmp_path):
    frame, secrets = people_with_secrets()
    draft = str(cohortcast.inspect(frame))
    assert '"Dx" has "MCI" (15), "Alzheimer\'s" (6), "alzheimers" (6), "worried well" (6), 1 other(s)' in draft
    assert '"Smoking" has "never" (12), "Never" (12), "ex" (12)' in draft
    assert [secret for secret in [*secrets, "ZQ0"] if secret in draft] == []
    offered = tomllib.loads(re.sub(r"(?m)^# (smoking|walk) =", r"\1 =", draft))["tables"]["visits"]["markers"]
    assert offered == {"smoking": {"from": "Smoking", "levels": ["never", "ex"]}, "walk": "Walk"}
    with pytest.raises(UserError, match="seems to have no header"):
        cohortcast.inspect(write(tmp_path, frame.to_csv(index=False, header=False)))


def test_no_unmapped_cell_reaches_the_database_file(space):
    frame, secrets = people_with_secrets()
    frame = (
        frame.drop(columns="Dx").rename(columns={"Subject": "participant_id"}).assign(mmse=["CONTROLCELL"] + ["9"] * 35)
    )
    frame = frame[["participant_id", "Age", "mmse", "Who", "Surname", "Where", "Seen", "Hospital number"]]
    faulty = "ZQ001,80,9,Vasquez, Ann,x,x,x,1\nZQ002,80,Oyelaran,x,x,x,1\n,80,9,Nakagawa,x,x,x,1\n"
    space.write("in/a.csv", "Exported for Dr Pemberton\n" + frame.to_csv(index=False) + faulty)
    frame.assign(Age=frame["Age"] + 3).to_excel(space.folder / "in/b.xlsx", index=False)
    spss = frame.assign(participant_id=[1.0, 2, 3] * 12, Age=range(50, 86)).rename(columns={"Hospital number": "No"})
    pyreadstat.write_sav(spss, space.folder / "in/c.sav", variable_value_labels={"participant_id": {1: "Thistlewood"}})
    said = str(space.ingest("table", "in")) + str(cohortcast.ingest("table", frame, "d", db=space.db))
    stored = space.db.read_bytes()
    # DuckDB may compress text, so the tables are searched too.
    tables = [name for (name,) in space.rows("SELECT table_name FROM duckdb_tables()")]
    texts = said + str([space.rows(f"FROM {name}") for name in tables])
    assert b"CONTROLCELL" in stored and "CONTROLCELL" in texts
    assert [secret for secret in secrets if secret.encode() in stored or secret in texts] == []


def test_a_death_is_no_wave_and_the_draft_names_what_is_not_stored(tmp_path):
    header = "ID,Age_1,MMSE_1,Age_2,MMSE_2,Age_final,MMSE_final,Age_death,MMSE_death,Year of death,Last seen"
    path = write(tmp_path, f"{header}\na,70,29,71,28,75,20,80,5,2020,2019\n")
    assert 'never stored: ["MMSE_death"]' in cohortcast.inspect(path).draft
    source = drafted(path)
    assert values(source, "mmse") == [29, 28, 20]
    assert [values(source, name)[0] for name in ("death_age", "death_date", "last_contact_date")] == [
        80,
        "2020",
        "2019",
    ]


def test_an_undated_event_describes_its_person(space):
    rows = "1,enrol,,F,Leeds,,\n1,visit,2020-01-15,,,,28\n1,exit,,,,2022,\n"
    space.ingest("table", space.write("v.csv", "id,redcap_event_name,visit_date,sex,site,death_date,mmse\n" + rows))
    assert space.visits("site, mmse") == [("Leeds", 28)] and space.rows("FROM data_issues") == []
    assert space.one("SELECT sex, died FROM participants") == ("F", True)


def test_renaming_one_waves_column_erases_nothing(space):
    table = "ID,Age_1,MMSE_1,Age_2,MMSE_2\na,70,29,71,28\nb,70,29,71,\n"
    mapping = space.write("m.toml", str(cohortcast.inspect(space.write("v.csv", table))))
    space.ingest(mapping, "v.csv")
    space.write("v.csv", table.replace("MMSE_2", "MMSE total 2"))
    with space.refusing("1 value.* of mmse.*no such column"):
        space.ingest(mapping, "v.csv")


def test_a_wave_that_only_says_dead_is_no_visit(tmp_path):
    header = "ID,MMSE_bl,MMSE_12m,MMSE_24m,Dead_12m,Dead_24m,Site_bl,Site_12m,Site_24m"
    source = drafted(write(tmp_path, f"{header}\na,28,,,,1,x,x,x\n"))
    assert (values(source, "month"), values(source, "died")) == ([0, None], [None, True])


def test_two_spellings_of_one_time_are_one_wave(tmp_path):
    header = "ID,Date_BL,MMSE baseline,Date 1 year,MMSE_12m,MoCA_M12"
    source = drafted(write(tmp_path, f"{header}\na,2020-01-15,28,2021-03-20,25,22\n"))
    assert values(source, "visit_date") == ["2020-01-15", "2021-03-20"]
    assert (values(source, "mmse"), values(source, "moca")) == ([28, 25], [None, 22])


def test_a_column_with_no_text_to_show_is_not_offered(tmp_path):
    path = write(tmp_path, "ID,Age,Signed\n" + "".join(f"{n},70,2020-01-15\n" for n in range(3)))
    assert 'never stored: ["Signed"]' in cohortcast.inspect(path).draft
