"""Site, scanner, death and last contact."""

from dataclasses import replace

import pytest
from reading import read, values

import cohortcast
from cohortcast import UserError
from cohortcast.dataset.features import read_visits
from cohortcast.etl.files.dates import partial_date
from cohortcast.etl.loading.cohort import Cohort
from cohortcast.etl.loading.reading import read_source
from cohortcast.etl.source import Settings, Source
from cohortcast.models.paper import PAPER
from cohortcast.schema import store

MONTH = 30.4375
VISITS = """participant_id,visit_date,age,mmse,icv,site,scanner,died,death_date,death_age,last_contact_date
exact,2020-01-01,70.5,29,,A,,,,,
exact,2021-01-01,,28,,,,,2021-03-02,,
year,2020-01-01,,29,,,,,2022,,
year,2021-01-01,,29,,B,,,2022,,
narrowed,2020-01-01,,29,,A,,,2021,,
narrowed,2021-02-01,,29,,B,,,2021-02,,
narrowed,2021-02-10,,,1500000,,Prisma,,,,
aged,2020-01-01,70.5,29,,,,,,72,
sometime,2020-01-01,,29,,,,yes,,,
alive,2020-01-01,,29,,,,,,,2020-03
unreadable,2020-01-01,,29,,,,,soon,,
twice,2020-01-01,,29,,,,,2020-06-01,,
twice,,,,,C,,,2020-07-01,,
late,2020-01-01,,29,,,,,2020-02-01,,2020-01-15
late,2021-01-01,,29,,,,,,,
"""


def test_each_time_keeps_its_precision_and_contradictions_are_listed(space):
    space.table(VISITS, cohort="one")
    days = ", ".join(
        f"round({name}_month_{end} * {MONTH})" for name in ("death", "last_contact") for end in ("earliest", "latest")
    )
    assert {row[0]: row[1:] for row in space.rows(f"SELECT participant_id, died, {days} FROM participants")} == {
        "exact": (True, 426, 426, 366, 366),
        "year": (True, 731, 1095, 366, 366),
        "narrowed": (True, 397, 424, 397, 397),
        "aged": (True, 548, 913, 0, 0),
        "sometime": (True, None, None, 0, 0),
        "alive": (False, None, None, 60, 90),
        "unreadable": (None, None, None, 0, 0),
        "twice": (True, 182, 182, 0, 0),
        "late": (True, 31, 31, 366, 366),
    }
    assert space.rows("SELECT participant_id, kind, value FROM data_issues ORDER BY ALL") == [
        ("late", "visit_after_death", "2020-02-01"),
        ("late", "visit_after_last_contact", "2020-01-15"),
        ("twice", "deaths_disagree", "2020-06-01"),
        ("unreadable", "unreadable_death", "soon"),
    ]
    assert space.rows(
        "SELECT participant_id, list(site ORDER BY month), list(scanner ORDER BY month) FROM timepoints "
        "WHERE site IS NOT NULL GROUP BY 1 ORDER BY 1"
    ) == [
        ("exact", ["A", "A"], [None, None]),
        ("narrowed", ["A", "B"], [None, "Prisma"]),
        ("twice", ["C"], [None]),
        ("year", ["B", "B"], [None, None]),
    ]
    cohortcast.select("at_a", "one", ["site = 'A'"], db=space.db)
    assert space.rows("SELECT participant_id FROM selection_members ORDER BY 1") == [("exact",), ("narrowed",)]
    for name in ("died", "death_age", "death_month_latest"):
        with pytest.raises(UserError, match=name):
            cohortcast.select("hindsight", "one", [f"{name} IS NULL"], db=space.db)


def test_a_register_of_the_dead_says_that_the_others_are_alive(space):
    space.table("participant_id,month,mmse\na,6,29\na,18,28\nb,0,27\n", cohort="one")
    fates = "SELECT died, death_month_earliest, last_contact_month_earliest FROM participants ORDER BY participant_id"
    assert space.rows(fates) == [(None, None, 12), (None, None, 0)]
    space.table("participant_id,death_month\na,30\n", "deaths.csv", cohort="one")
    assert space.rows(fates) == [(True, 24, 12), (False, None, 0)]
    assert len(space.rows("FROM timepoints")) == 3
    cohortcast.remove("one", space.folder / "deaths.csv", db=space.db)
    assert space.rows(fates) == [(None, None, 12), (None, None, 0)]


def test_a_mapping_joins_a_year_and_a_month_and_keeps_its_own_measure_of_a_later_name(space):
    mapping = space.write(
        "m.toml",
        """[tables.visits]
        markers = { plasma_nfl = "N", site = "S" }
        [tables.visits.columns]
        participant_id = "id"
        visit_date = "day"
        death_date = { join = ["Y", "M"], missing = [88, 99, 8888] }""",
    )
    rows = "id,day,Y,M,N,S\na,2019-01-01,2020,3,5000,1\nb,2019-01-01,2020,99,7,2\nc,2019-01-01,8888,88,9,2\n"
    cohortcast.ingest(str(mapping), space.write("v.csv", rows), cohort="one", db=space.db)
    deaths = "SELECT max(death_date) FROM records GROUP BY participant_id ORDER BY participant_id"
    assert space.rows(deaths) == [("2020-03",), ("2020",), (None,)]
    assert space.rows("SELECT built_in FROM measures WHERE name IN ('site', 'plasma_nfl')") == [(False,), (False,)]
    cohortcast.select("some", "one", ["site = 2 AND plasma_nfl > 8"], db=space.db)
    assert space.rows("SELECT participant_id FROM selection_members") == [("c",)]
    with store.read(space.db) as con:
        visits = read_visits(con, ["one"], task=replace(PAPER, markers=("plasma_nfl",)))
    assert list(visits["marker_plasma_nfl"]) == [5000, 7, 9]


def test_an_older_table_that_means_something_else_by_a_later_name_is_read_as_before(space):
    path = space.write("v.csv", "participant_id,month,mmse,died\na,0,29,2019\nb,0,28,2020\n")

    def read(rules):
        before = {"rules": rules, "own_date_order": None}
        return read_source(Source("table", path, Settings(), space.db), Cohort("c"), before, space.db)

    source = read(1)
    assert source.settings.ignore == ["died"] and "died stay unread" in source.notes[0]
    assert source.fingerprint == Source("table", path, Settings(ignore=["died"]), space.db).fingerprint
    with pytest.raises(UserError, match="'died' are out of range or unreadable"):
        read(2)


def test_partial_dates():
    for expected, texts in {
        "2019": ["2019", "2019.0", "2019-99", "2019--15", "2019-UN-UN", "--/--/2019", "UN-UNK-2019"],
        "2019-03": [
            "2019-3",
            "2019/03",
            "03/2019",
            "Mar 2019",
            "March, 2019",
            "2019-03-00",
            "03/--/2019",
            "UN-MAR-2019",
        ],
        None: ["9999", "1900", "2019-03-01", "01/03/2019", "2019.3", "2019-13", "43000", "1 Mar 2019", "died 2019"],
    }.items():
        assert {text: partial_date(text) for text in texts} == dict.fromkeys(texts, expected)


def test_a_family_takes_no_death_for_a_measure(tmp_path):
    (tmp_path / "v.csv").write_text("id,age,grip,Age at death,died\na,70,28,80,1\n")
    mapping = '[tables.v]\ncolumns = { participant_id = "id", age = "age" }\nmarkers = { "*" = {} }'
    source = read(tmp_path / "v.csv", mapping)
    assert [part.column_name for part in source.unread] == ["Age at death", "died"]


def test_a_site_in_another_letter_case_is_the_same_site(tmp_path):
    (tmp_path / "v.csv").write_text("participant_id,age,site\na,70,york\nb,70,York\nc,70,\nd,70,York\n")
    assert values(read(tmp_path / "v.csv"), "site") == ["York", "York", None, "York"]
