"""Nothing ambiguous is guessed: ids, the order of files, visit codes, dates and scales."""

from datetime import date, datetime, timedelta

import pytest
from openpyxl import Workbook

from cohortcast.etl.arrivals import is_later

HEAD = "participant_id,visit_date,mmse\n"
CODED = "participant_id,visit_code,visit_date,mmse,faq\n"


@pytest.mark.parametrize(
    ("first", "second"), [("007", "7"), ("P1", "p1"), ("12", "12.0"), ("AB-01", "ab1"), ("sub-3", "03")]
)
def test_an_id_spelt_otherwise_in_another_table_is_the_users_to_settle(new_space, first, second):
    for choice, people in [("same", [first, "x"]), ("different", [first, second, "x"])]:
        space = new_space()
        space.export("table", {"week1.csv": f"{HEAD}{first},2020-01-20,29\n"})
        space.write("export/week2.csv", f"{HEAD}{second},2021-01-20,27\nx,2021-01-20,27\n")
        with space.refusing(f"week1.csv has the id '{first}' and week2.csv has '{second}'.*--ids same"):
            space.refresh()
        space.ingest("table", "export", ids=choice)
        space.export("table", {"week3.csv": f"{HEAD}{second},2022-01-20,25\n"})
        assert {who for (who,) in space.visits("participant_id")} == set(people)


def test_spellings_within_one_table_are_two_people_and_separate_numbers_stay_separate(space):
    result = space.table(HEAD + "007,2020-01-20,29\n7,2020-01-20,28\n1-12,2020-01-20,28\n")
    assert "'007' and '7'" in str(result)
    assert space.table(HEAD + "7,2021-01-20,27\n11-2,2020-01-20,28\n", "more.csv").participants == 4
    with space.refusing("not clear who is who"):
        space.table(HEAD + "07,2021-01-20,27\n", "third.csv", ids="same")


def test_ids_that_a_spreadsheet_rounded_are_refused(space):
    with space.refusing("line 2.*rounded"):
        space.table(HEAD + "1.23457E+11,2020-01-20,29\n1.23457E+11,2020-03-20,20\n")


def test_a_table_of_people_or_scans_that_matches_nobody_is_refused(space):
    space.table(HEAD + "a,2020-01-20,29\nb,2020-01-20,29\n")
    with space.refusing("Nobody in people.csv .*'H1', 'H2'.*'a'"):
        space.table("participant_id,sex\nH1,F\nH2,M\n", "people.csv")
    assert "1 of the 2 people in people.csv have no visit" in str(
        space.table("participant_id,sex\na,F\nH2,M\n", "people.csv")
    )
    files = {
        "list.csv": "scan,participant_id,visit_date\ns1,H1,2020-01-25\n",
        "aseg.txt": "Measure:volume eTIV\ns1 1.5e6\n",
    }
    with space.refusing("Nobody in export"):
        space.export("freesurfer", files)
    assert space.ingest("freesurfer", "export", ids="different").participants == 3


@pytest.mark.parametrize(
    ("old", "new"), [("week1.csv", "week1 corrected.csv"), ("visits_March.csv", "visits_April.csv")]
)
def test_the_later_arrival_wins_and_files_that_arrive_together_need_an_order(new_space, old, new):
    files = {old: HEAD + "a,2020-01-20,19\n", new: HEAD + "a,2020-01-20,29\n"}
    space, together = new_space(), new_space()
    space.export("table", {old: files[old]}, strict=True)
    space.write(f"export/{new}", files[new])
    assert "1 overruled" in str(space.refresh())
    assert space.one("SELECT file, value, problem FROM data_issues") == (
        old,
        "19.0",
        f"{new}, line 2 gives 29.0, which is kept",
    )
    # Neither another name nor a new row makes the old file the later one, and an edit that would be lost is refused.
    (space.folder / "export" / old).rename(space.folder / "export/zzz.csv")
    space.refresh()
    space.export("table", {"zzz.csv": files[old] + "b,2020-01-20,30\n"})
    assert space.visits("mmse") == [(29,), (30,)]
    with space.refusing("which is later"):
        space.export("table", {"zzz.csv": HEAD + "a,2020-01-20,24\nb,2020-01-20,30\n"})
    with together.refusing("which is later"):
        together.export("table", files)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("week2.csv", "week10.csv"),
        ("v_2020-12-30.csv", "v_2021-01-02.xlsx"),
        ("v_31-01-2020.csv", "v_01-02-2020.csv"),
        ("v_31012020.csv", "v_01022020.csv"),
        ("MMSE_28Dec2025.csv", "MMSE_05Jan2026.csv"),
        ("March 2021.csv", "April 2021.csv"),
        ("week52_2020.csv", "week1_2021.csv"),
        ("2020/w52.csv", "2021/w1.csv"),
        ("clinic.xlsx[2019]", "clinic.xlsx[2020]"),
    ],
)
def test_names_that_give_an_order(space, earlier, later):
    assert is_later(later, earlier) and not is_later(earlier, later)


@pytest.mark.parametrize(
    "names",
    [
        ("a.csv", "b.csv"),
        ("v.csv", "v (1).csv"),
        ("site1_week9", "site2_week3"),
        ("01-02-2020", "02-01-2020"),
        ("north1", "south2"),
    ],
)
def test_names_that_give_none(names):
    assert not is_later(*names) and not is_later(*names[::-1])


def test_a_date_in_the_names_orders_files_against_the_alphabet(space):
    space.export(
        "table", {"v_28Dec2025.csv": HEAD + "a,2020-01-20,19\n", "v_05Jan2026.csv": HEAD + "a,2020-01-20,29\n"}
    )
    assert space.visits("mmse") == [(29,)]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("2021-01-15,27,\na,followup,2021-01-22,26,", "2022-01-15,20,", [(27, None), (26, None), (20, None)]),
        ("2021-01-15,27,", "2021-04-15,20,", [(27, None), (20, None)]),
        ("2021-01-15,27,", "2022-01-15,,3", [(27, None), (None, 3)]),
        ("2021-01-15,27,", "2021-03-15,,3", [(27, 3)]),
        ("2021-01-15,27,", "2021-01-18,28,", [(28, None)]),
    ],
)
def test_a_visit_code_joins_only_what_can_be_one_visit(new_space, first, second, expected):
    space, appended = new_space(), new_space()
    space.export("table", {f"week{n}.csv": f"{CODED}a,followup,{row}\n" for n, row in enumerate([first, second])})
    assert space.visits("mmse, faq") == expected
    for row in (first, second):
        appended.table(f"{CODED}a,followup,{row}\n", append=True)
    assert appended.visits("mmse, faq") == expected


def test_a_row_with_only_a_repeated_code_is_not_given_to_either_visit(space):
    space.table(f"{CODED}a,fu,2021-01-15,27,\na,fu,2022-01-15,20,\na,fu,,,9\n")
    assert space.visits("faq") == [(None,), (None,)]
    assert space.one("SELECT line, kind FROM data_issues") == (4, "no_time")


def test_day_numbers_need_an_origin_unless_only_one_is_possible(space):
    text = "participant_id,visit_date,birth_date,mmse\na,21915,-3653,29\n"
    with space.refusing("'21915' is a day number.*1959-12-31.*2020-01-01.*--date-origin"):
        space.table(text)
    space.table(text, date_origin="sas")
    space.table("participant_id,visit_date,birth_date,mmse\nb,43831,18264,29\n", "excel.csv")
    assert space.visits("visit_date, round(age)") == [(date(2020, 1, 1), 70)] * 2


def test_dates_that_a_spreadsheet_half_converted_are_refused(space):
    def save(*dates):
        book = Workbook()
        for row in [HEAD.strip().split(","), *([f"p{n}", day, 29] for n, day in enumerate(dates))]:
            book.active.append(row)
        book.save(space.folder / "v.xlsx")

    save(datetime(2020, 5, 2), "23/06/2020")
    with space.refusing("swapped day and month"):
        space.ingest("table", "v.xlsx")
    save(datetime(2020, 5, 2), datetime(2020, 5, 22), "23/06/2020")
    assert space.ingest("table", "v.xlsx").timepoints == 3


def test_a_usual_order_holds_only_for_its_layout_and_where_no_file_contradicts_it(space):
    def sessions(person, day):
        return {f"{person}/{person}_sessions.tsv": f"session_id\texamination_date\tMMSE\nses-1\t{day}\t29\n"}

    with space.refusing(r"sub-1_sessions.tsv, line 2.*--date-order"):
        space.export("bids", sessions("sub-1", "04/03/2019"))
    space.export("bids", sessions("sub-1", "04.03.2019"))
    assert space.visits("visit_date") == [(date(2019, 3, 4),)]
    for adapter, text in [
        ("aibl", "RID,VISCODE,EXAMDATE,MMSCORE\n1,bl,4/3/19,29\n"),
        ("adni", "RID,VISCODE2,VISDATE,MMSCORE\n1,bl,04/03/2019,29\n"),
    ]:
        with space.refusing("--date-order"):
            space.ingest(adapter, space.write("mmse.csv", text), adapter)
    for name, day in [("a", "20/02/2020"), ("b", "02/20/2020"), ("c", "01/02/2020")]:
        space.write(f"sites/{name}.csv", f"{HEAD}{name},{day},29\n")
    with space.refusing("c.csv, line 2"):
        space.ingest("table", "sites", "sites")


def test_a_future_date_is_a_bad_cell(space):
    space.table(f"{HEAD}a,2020-01-20,29\na,{date.today()},28\na,{date.today() + timedelta(30)},20\n")
    assert space.visits("mmse") == [(29,), (28,)]
    assert space.one("SELECT line, kind, problem FROM data_issues") == (4, "bad_cell", "a date in the future")


@pytest.mark.parametrize(
    ("column", "values"), [("mmse", "0.9 0.5"), ("moca", "1 0 1"), ("faq", "0.1 0.93 0.4"), ("adas13", "1.37 0.21")]
)
def test_a_score_on_another_scale_is_refused(space, column, values):
    rows = "".join(f"a,{month},{value}\n" for month, value in enumerate(values.split()))
    with space.refusing(f"{column} never passes .* another scale"):
        space.table(f"participant_id,month,{column}\n{rows}")


def test_healthy_peoples_low_scores_are_no_other_scale(space):
    assert space.table("participant_id,month,faq,cdr_sb,adas13\na,0,0,0,2.33\na,6,1,0.5,3.67\na,9,0,1,1\n").issues == {}


def test_an_age_that_is_only_a_bound_grows_with_time_and_cannot_order_visits(space):
    space.table("participant_id,month,age,mmse\na,0,88,29\na,24,89+,28\nb,0,89+,27\nb,24,89+,24\nb,60,>89,19\n")
    assert space.visits("age") == [(88,), (90,), (89,), (91,), (94,)]
    with space.refusing("only a bound"):
        space.table("participant_id,age,mmse\nc,89+,27\nc,89+,24\n", "ages.csv")


def test_a_person_keeps_their_stored_id_through_a_replacement(space):
    space.table(HEAD + "007,2020-01-20,29\nx,2020-01-20,29\n")
    said = space.table(HEAD + "7,2020-01-20,29\n", ids="same", replace=True)
    assert space.visits("participant_id") == [("007",)] and said.deleted.participants == 1
