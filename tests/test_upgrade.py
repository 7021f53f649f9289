"""The database that release 0.1.0 wrote opens whole, and the next refresh puts right what that release misread."""

import duckdb
import pytest

import cohortcast
from cohortcast import UserError
from cohortcast.schema import store
from cohortcast.schema.views import VIEWS

WEEK = "participant_id,visit_date,mmse\n"


def rounded(rows):
    return [[f"{cell:.9g}" if isinstance(cell, float) else cell for cell in row] for row in rows]


def test_every_stored_row_is_still_there_after_the_migration(released, released_folder):
    with store.read_current(released.db) as con:
        con.execute(f"ATTACH {store.literal(released_folder / released.db.name)} AS old (READ_ONLY)")
        tables = """SELECT table_name, list(column_name) FROM duckdb_columns()
            WHERE database_name = 'old' AND NOT internal GROUP BY 1"""
        for table, columns in con.execute(tables).fetchall():
            # A remembered --replace is forgotten, and provenance follows today's rules for joining visits.
            if table not in ("alembic_version", "provenance"):
                listed = ", ".join(f'"{name}"' for name in columns if name != "on_vanish")
                # The view now leaves out the diagnosed, whose rows stay in the table behind it.
                now, then = (
                    con.execute(f"SELECT {listed} FROM {name} ORDER BY ALL").fetchall()
                    for name in ("risk_forecasts" if table == "dementia_risk" else table, f"old.{table}")
                )
                # A view's means are summed in whatever order the threads finish.
                assert now == then or (table in VIEWS and rounded(now) == rounded(then)), table
        assert store.column(
            con, "SELECT on_vanish FROM sources WHERE cohort IN ('clinic', 'weekly') ORDER BY cohort"
        ) == ["refuse", "append"]
    assert cohortcast.forecast("clinic", "base", "l2c-fnn", months=2, db=released.db).people == 51


def test_the_next_refresh_puts_right_what_was_misread_and_leaves_the_rest(released):
    def visits(cohort, columns="mmse"):
        return released.rows(
            f"SELECT {columns} FROM timepoints WHERE cohort = '{cohort}' ORDER BY participant_id, month"
        )

    stored = ", ".join(row[0] for row in released.rows("DESCRIBE timepoints"))
    sound = {cohort: visits(cohort, stored) for cohort in ("adni", "clinic", "weekly")}
    monitoring = released.rows("FROM monitoring ORDER BY ALL")
    assert (visits("events"), len(visits("future")), len(visits("oasis3"))) == ([(20,)], 3, 3)
    # 0.1.0 did not keep the order in which files arrived.
    with pytest.raises(UserError, match=r"(?s)^Could not refresh \S*corrected .*which is later.*Everything else was"):
        released.refresh()
    assert (visits("events"), visits("future")) == ([(27,), (20,)], [(29,), (28,)])
    assert visits("oasis3", "mmse, logmem_immediate") == [(29, 12), (28, None)]
    assert {cohort: visits(cohort, stored) for cohort in sound} == sound
    assert released.rows("FROM monitoring ORDER BY ALL") == monitoring
    assert released.rows("SELECT value FROM markers ORDER BY month") == [(0.9,), (0.7,)]
    (released.folder / "corrected/week1 corrected.csv").rename(released.folder / "corrected/week2.csv")
    released.refresh()
    assert visits("corrected") == [(29,)] and str(released.refresh()) == "Nothing has changed."
    # Its withdrawals hold against other spellings too.
    assert released.table(WEEK + "p17,2021-01-20,25\n", "more.csv", cohort="future").participants == 1
    assert released.table(WEEK + "007,2021-01-20,25\n", "more.csv", cohort="clinic").participants == 51


def test_someone_whom_the_release_let_back_in_goes_again(released):
    released.write("future.csv", WEEK + "a,2020-01-01,29\na,2021-01-01,28\np017,2020-01-01,25\n")
    with duckdb.connect(released.db) as con:
        for table, place in [("records", "99 AS position"), ("timepoints", "0 AS month")]:
            copy = f"SELECT * REPLACE ('p017' AS participant_id, {place}) FROM {table} WHERE cohort = 'future' LIMIT 1"
            con.execute(f"INSERT INTO {table} {copy}")
        con.execute("DELETE FROM records WHERE year(visit_date) = 2062")
    with pytest.raises(UserError, match="Everything else was"):
        released.refresh()
    assert b"p017" not in released.db.read_bytes()


def test_someone_who_goes_in_the_upgrade_leaves_no_derived_row(released):
    rows = "participant_id,visit_date,mmse,died\nb,2020-01-01,29,2019\nb,2021-01-01,29,2019\n"
    assert "died stay unread" in str(released.table(rows, "future.csv", cohort="future", replace=True))
    for table in ("participants", "timepoints", "l2c_features"):
        assert not released.rows(f"FROM {table} WHERE cohort = 'future' AND participant_id = 'a'")


def test_a_users_column_outlives_the_remaking_of_its_table(released):
    with duckdb.connect(released.db) as con:
        con.execute(
            "ALTER TABLE l2c_features ADD mine INTEGER DEFAULT 7; COMMENT ON COLUMN l2c_features.mine IS 'Jo''s'"
        )
    cohortcast.runs(db=released.db)
    assert released.one("SELECT DISTINCT mine FROM l2c_features") == 7
    assert released.one("SELECT comment FROM duckdb_columns() WHERE column_name = 'mine'") == "Jo's"


def test_a_users_column_with_a_later_fields_name_is_named(released):
    with duckdb.connect(released.db) as con:
        con.execute("ALTER TABLE timepoints ADD site VARCHAR")
    with released.refusing("your own column site"):
        released.refresh()
