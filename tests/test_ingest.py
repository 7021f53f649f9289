"""The rules under which sources become a cohort."""

from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cohortcast import UserError

HEAD = "participant_id,visit_date,mmse,icv,fdg\n"


def day(number):
    return date(2020, 1, 1) + timedelta(number)


def lines(*rows):
    return HEAD + "".join(f"{person},{day(number)},{rest}\n" for person, number, rest in rows)


def test_ids_are_text_and_months_count_from_the_first_timepoint(space):
    space.table("participant_id,visit_date,age,mmse\n007,2020-01-01,70,29\n7,2020-01-01,,28\n007,2021-01-01,,27\n")
    assert space.visits("participant_id, month, age, mmse") == [
        ("007", 0, 70, 29),
        ("007", 366 / 30.4375, pytest.approx(70 + 366 / 365.25), 27),
        ("7", 0, None, 28),
    ]


def test_month_and_age_serve_as_the_time(space):
    space.table("participant_id,month,mmse\na,18,27\na,6,29\n")
    space.table("participant_id,age,mmse\nb,70.5,29\nb,72,27\n", "ages.csv")
    assert space.visits("participant_id, month, mmse") == [("a", 0, 29), ("a", 12, 27), ("b", 0, 29), ("b", 18, 27)]
    space.table("participant_id,month,mmse\na,0,30\n", "earlier.csv")
    assert space.visits("month")[:3] == [(0,), (6,), (18,)]


def test_a_later_source_wins_value_by_value_and_a_blank_erases_nothing(space):
    first = "participant_id,month,mmse,cdr_global,sex\na,0,29,0,F\n"
    space.table(first)
    space.table("participant_id,month,mmse,cdr_global,sex\na,0,25,,\n", "fix.csv")
    assert space.visits("mmse, cdr_global") == [(25, 0)]
    # Reading the first again does not make it the later one.
    space.table(first.replace(",0,F", ",0.5,F"))
    assert space.visits("mmse, cdr_global") == [(25, 0.5)]
    assert space.one("SELECT sex FROM participants") == "F"


def test_a_visit_code_identifies_a_visit_whose_date_is_corrected(space):
    space.table("participant_id,visit_code,visit_date,mmse,icv\na,bl,2020-01-01,29,1500000\n")
    space.table("participant_id,visit_code,visit_date,cdr_global\na,BL,2020-03-01,0\n", "fix.csv")
    assert space.visits("visit_date, mmse, icv, cdr_global") == [(date(2020, 3, 1), 29, 1.5e6, 0)]


def test_the_same_export_twice_changes_nothing_even_under_another_name(space):
    text = lines(("a", 0, "29,,"))
    space.table(text)
    space.table(lines(("a", 0, "20,,")), "fix.csv")
    before = space.db.read_bytes()
    assert not space.table(text).changed
    assert not space.table(text, "copy.csv").changed
    assert space.db.read_bytes() == before


def test_vanishing_visits_are_refused_with_a_count_and_both_remedies(space):
    space.table(lines(("a", 0, "29,,"), ("a", 400, "28,,"), ("b", 0, "27,,")))
    with pytest.raises(UserError, match=r"2 visit\(s\).*--replace.*--append"):
        space.table(lines(("a", 0, "29,,"), ("a", 410, "28,,")))
    assert len(space.visits("1")) == 3


def test_replace_touches_one_source_and_with_always_is_remembered(space):
    space.table(lines(("z", 0, "20,,")), "other.csv")
    space.table(lines(("a", 0, "29,,"), ("a", 400, "28,,"), ("b", 0, "27,,")))
    space.table(lines(("a", 0, "29,,"), ("a", 410, "28,,")), replace=True, always=True)
    assert space.visits("participant_id, visit_date") == [("a", day(0)), ("a", day(410)), ("z", day(0))]
    space.table(lines(("a", 0, "29,,")))
    assert space.rows("SELECT participant_id FROM participants ORDER BY 1") == [("a",), ("z",)]
    assert space.rows("FROM l2c_features") == []


def test_append_keeps_old_visits_and_replaces_those_that_come_again(space):
    space.table(lines(("a", 0, "29,,"), ("b", 0, "99,,"), ("c", 0, "27,,"), ("d", 0, "26,,")))
    space.table(lines(("a", 400, "28,,"), ("c", 0, ",,")), append=True)
    # A late scan on an old visit's date must not erase its score.
    space.table(lines(("a", 0, ",1500000,")))
    assert space.visits("participant_id, mmse, icv") == [
        ("a", 29, 1.5e6),
        ("a", 28, None),
        ("b", None, None),
        ("c", None, None),
        ("d", 26, None),
    ]
    assert space.rows("SELECT value, action FROM data_issues ORDER BY 1") == [("27.0", "deleted"), ("99", "blanked")]


@pytest.mark.parametrize(
    ("scans", "expected"),
    [
        ([183], [(0, 1), (400, None)]),
        ([-184], [(-184, 1), (0, None), (400, None)]),
        ([250], [(0, None), (400, 1)]),
        ([30, 10], [(0, 2), (30, 1), (400, None)]),
        ([10, -10], [(0, 2), (10, 1), (400, None)]),
    ],
)
def test_a_scan_joins_the_nearest_visit_within_183_days(space, scans, expected):
    space.table(lines(*(("a", at, f",{1_500_001 + n},") for n, at in enumerate(scans))), "scans.csv")
    space.table(lines(("a", 0, "29,,"), ("a", 400, "28,,")))
    assert space.visits("visit_date, icv - 1500000") == [(day(at), scan) for at, scan in expected]


def test_a_tie_goes_to_the_earlier_visit_and_kinds_of_scan_merge_separately(space):
    space.table(lines(("a", 0, "29,,"), ("a", 200, "28,,"), ("a", 100, ",1500000,"), ("a", 20, ",,1.2")))
    assert space.visits("mmse, icv, fdg") == [(29, 1.5e6, 1.2), (28, None, None)]


def test_a_visits_own_scan_is_not_displaced_or_mixed_with_another(space):
    space.table("participant_id,month,mmse,icv,ventricles\na,0,29,1500000,\na,1,,,30000\n")
    assert space.visits("month, icv, ventricles") == [(0, 1.5e6, None), (1, None, 30000)]


row = st.tuples(
    st.sampled_from("ab"),
    st.sampled_from([0, 90, 100, 183, 200, 400, 584]),
    st.sampled_from(["29,,", "20,,", ",1500000,", ",1550000,1.1", "25,1450000,", ",,1.3"]),
)


@settings(max_examples=8)
@given(st.lists(row, min_size=3, max_size=10, unique_by=lambda r: r[:2]), st.randoms(use_true_random=False))
def test_a_cohort_that_arrived_in_pieces_equals_one_that_arrived_whole(new_space, rows, random):
    whole, pieces = new_space(), new_space()
    whole.table(lines(*rows))
    random.shuffle(rows)
    for number in range(3):
        pieces.table(lines(*rows[number::3]), f"piece{number}.csv")
    assert pieces.derived() == whole.derived()


def test_bad_cells_are_missing_and_listed_unless_strict(space):
    text = "participant_id,month,mmse,sex\na,0,31,F\na,6,abc,F\nb,0,28,M\nb,6,27,X\nb,9,26,M\n,3,25,M\nc,,25,M\n"
    with pytest.raises(UserError, match=r"--strict found 5 .*\n.*line 2: mmse '31'"):
        space.table(text, strict=True)
    assert space.visits("1") == []
    assert space.table(text).issues == {"blanked": 3, "dropped": 2}
    assert space.visits("mmse") == [(None,), (None,), (28,), (27,), (26,)]
    assert space.rows("SELECT file, line, column_name, value FROM data_issues ORDER BY line") == [
        ("visits.csv", 2, "mmse", "31"),
        ("visits.csv", 3, "mmse", "abc"),
        ("visits.csv", 5, "sex", "X"),
        ("visits.csv", 7, "participant_id", None),
        ("visits.csv", 8, "visit_date", None),
    ]
    with pytest.raises(UserError, match="--strict"):
        space.table(text, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,month,mmse\na,0,29\n", "no column 'participant_id'"),
        ("participant_id,mmse\na,29\n", "no column 'visit_date' or 'month' or 'age'"),
        ("participant_id,month,mmse\na,,29\nb,,28\n", "2 of 2 rows cannot be used"),
        ("participant_id,month,icv\na,0,1500\nb,0,1400\n", "column 'icv' are out of range.*right unit"),
        ("participant_id,visit_date\na,01/02/2020\n", "line 2.*day-first or month-first.*--date-order"),
        ("participant_id,visit_date\na,13/02/2020\nb,02/13/2020\n", "--date-order"),
        ("participant_id,month,mmse,MMSE\na,0,29,28\n", "two different columns"),
        ("participant_id,month,mmse\n", "no visit"),
        ("", "is empty"),
        ("participant_id,month,mmse,icv\na,0,29,1500000\na,6,2", "stops in the middle of line 3"),
        ('participant_id,month,note,mmse\na,0,"oops,29\nb,0,x,28\n', "quotation mark"),
        ("participant_id,month\n" + "".join(f"a,{n}\n" for n in range(501)), "501 visits, past the limit of 500"),
    ],
)
def test_a_bad_file_is_refused_whole(space, text, message):
    before = space.db.read_bytes()
    with pytest.raises(UserError, match=message):
        space.table(text)
    assert space.db.read_bytes() == before


def test_the_date_order_is_remembered_for_the_cohorts_later_files(space):
    space.table("participant_id,visit_date,mmse\na,01/02/2020,29\n", date_order="dmy")
    space.table("participant_id,visit_date,mmse\na,03/04/2021,28\n", "later.csv")
    assert space.visits("visit_date") == [(date(2020, 2, 1),), (date(2021, 4, 3),)]


def test_files_on_different_clocks_are_refused_in_either_order(new_space):
    files = ["participant_id,visit_date,mmse\na,2020-01-01,29\n", "participant_id,age,mmse\na,71,28\n"]
    for first, second in (files, files[::-1]):
        space = new_space()
        space.table(first)
        with pytest.raises(UserError, match="same kind of time"):
            space.table(second, "second.csv")


def test_covariates_come_from_the_earliest_visit(space):
    space.table("participant_id,month,married,mmse\na,24,no,25\na,0,yes,29\n")
    assert space.one("SELECT married FROM participants") is True


def test_checks_across_rows_flag_or_blank(space):
    space.table("""
        participant_id,month,age,sex,apoe4,mmse,icv,whole_brain
        a,0,70,F,0,29,1500000,1000000
        a,12,80,M,1,28,1800000,1900000
        a,12,,,,22,,
        """)
    assert space.rows("SELECT kind, line, column_name, action FROM data_issues ORDER BY kind") == [
        ("age_disagrees", 3, "age", "flagged"),
        ("apoe4_changes", 3, "apoe4", "flagged"),
        ("conflicting_duplicate", 3, "mmse", "dropped"),
        ("icv_jump", 3, "icv", "flagged"),
        ("region_too_large", 3, "whole_brain", "blanked"),
        ("sex_changes", 3, "sex", "flagged"),
    ]
    assert space.visits("age, mmse, icv, whole_brain")[1] == (80, 22, 1.8e6, None)
    assert space.one(
        "SELECT participants, timepoints, mean_follow_up_years, missing_diagnosis FROM cohort_summary"
    ) == (1, 2, 1, 1)


def test_provenance_leads_from_a_value_to_its_file_and_line(space):
    space.table("Export\n\nparticipant_id,month,mmse,sex\na,0,29,F\n\na,12,28,\n")
    space.table("participant_id,month,mmse,icv\na,12,27,\na,13,,1500000\n", "fix.csv")
    assert space.rows("SELECT month, column_name, value, file, line FROM provenance ORDER BY 1, 2") == [
        (0, "mmse", "29.0", "visits.csv", 4),
        (12, "icv", "1500000.0", "fix.csv", 3),
        (12, "mmse", "27.0", "fix.csv", 2),
        (None, "sex", "F", "visits.csv", 4),
    ]
    assert space.one("SELECT bool_and(length(sha256) = 64 AND read_at IS NOT NULL) FROM provenance")


def test_users_text_stays_text(space):
    name = "o'x\"; DROP TABLE timepoints; --"
    space.table("participant_id,month,mmse\n=1+1,0,29\n", "it's {{ x }}.csv", cohort=name)
    assert space.visits("cohort, participant_id") == [(name, "=1+1")]
