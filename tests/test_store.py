import gzip
import os
import stat
import subprocess
import sys

import duckdb
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import cohortcast
from cohortcast import UserError
from cohortcast.schema import store
from cohortcast.schema.tables import metadata
from cohortcast.schema.upgrading import write_empty

ONE_VISIT = "participant_id,month,mmse\na,0,29\n"
CONSTRAINTS = "SELECT table_name, constraint_text FROM duckdb_constraints() WHERE table_name <> 'alembic_version'"


def engine_for(path):
    return sa.create_engine(f"duckdb:///{path}", poolclass=sa.NullPool)


def test_migrations_and_table_definitions_agree(space):
    with engine_for(space.db).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        migrated = sorted(connection.exec_driver_sql(CONSTRAINTS).fetchall())
    # Alembic overlooks keys and checks, so those are compared with a database made from the definitions.
    with engine_for(space.folder / "defined.duckdb").begin() as connection:
        metadata.create_all(connection)
        assert sorted(connection.exec_driver_sql(CONSTRAINTS).fetchall()) == migrated


def test_a_new_database_is_what_the_migrations_make(space, new_space):
    migrated = new_space()
    write_empty(migrated.db)
    migrated.db.write_bytes(gzip.decompress(migrated.db.read_bytes()))
    for query in (
        "FROM alembic_version",
        "SELECT sql, comment, estimated_size FROM duckdb_tables()",
        "SELECT sql, comment FROM duckdb_views() WHERE NOT internal",
        "SELECT table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal",
    ):
        stale = set(space.rows(query)) ^ set(migrated.rows(query))
        assert not stale, "run: python -m cohortcast.schema.upgrading"


@pytest.mark.parametrize("copied", [0, 5000])
def test_a_write_goes_on_where_the_systems_own_copy_fails(space, monkeypatch, copied):
    def stop(source, target, _):
        os.write(target, os.read(source, copied))
        raise OSError("not supported")

    space.table(ONE_VISIT)
    monkeypatch.setattr(os, "copy_file_range", stop, raising=False)
    space.table(ONE_VISIT, cohort="d")
    assert space.one("SELECT count(*) FROM timepoints") == 2


def test_every_table_view_and_column_has_a_comment(space):
    ours = "NOT internal AND comment IS NULL"
    assert space.rows(f"SELECT table_name FROM duckdb_tables() WHERE {ours}") == []
    assert space.rows(f"SELECT view_name FROM duckdb_views() WHERE {ours}") == []
    assert space.rows(f"SELECT table_name, column_name FROM duckdb_columns() WHERE {ours}") == []


def test_every_view_works_in_a_plain_client_under_another_file_name(benchmarked):
    with duckdb.connect(benchmarked.db.rename(benchmarked.folder / "other.db"), read_only=True) as con:
        views = [name for (name,) in con.execute("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()]
        counts = {view: con.execute(f"SELECT count(*) FROM {view}").fetchone()[0] for view in views}
    assert counts["leaderboard"] == 6 and counts["cohort_summary"] == 2


@pytest.mark.parametrize("values", ["('c', 'a', 0, 20)", "('c', 'b', 0, 31)", "('c', NULL, 0, 20)"])
def test_keys_and_ranges_are_constraints(space, values):
    space.table(ONE_VISIT)
    with pytest.raises(duckdb.ConstraintException), store.write(space.db) as con:
        con.execute(f"INSERT INTO timepoints (cohort, participant_id, month, mmse) VALUES {values}")


def test_a_newer_database_is_refused_by_name(space):
    with duckdb.connect(space.db) as con:
        con.execute("UPDATE alembic_version SET version_num = '9999'")
    for attempt in (lambda: space.table(ONE_VISIT), lambda: space.frame("SELECT 1")):
        with pytest.raises(UserError, match=r"cohortcast\.duckdb was written by a newer cohortcast \(format 9999"):
            attempt()


def test_a_failed_write_changes_nothing_and_leaves_nothing(space):
    space.table(ONE_VISIT)
    before = space.db.read_bytes()
    with pytest.raises(ZeroDivisionError), store.write(space.db) as con:
        con.execute("DELETE FROM timepoints")
        print(1 / 0)
    assert space.db.read_bytes() == before
    assert not list(space.folder.glob("*.draft*"))


def test_the_file_keeps_its_mode_and_the_users_own_tables(space):
    with duckdb.connect(space.db) as con:
        con.execute("CREATE TABLE mine AS SELECT 7")
    space.db.chmod(0o640)
    space.table(ONE_VISIT)
    assert stat.S_IMODE(space.db.stat().st_mode) == 0o640
    assert space.one("FROM mine") == 7


def holder(db, read_only, statement="SELECT 1"):
    """A client in another process, which answers a count each time that it is sent a line."""
    script = (
        f"import duckdb, sys; con = duckdb.connect({str(db)!r}, read_only={read_only}); con.execute({statement!r})\n"
        "for _ in sys.stdin: print(con.execute('SELECT count(*) FROM timepoints').fetchone()[0], flush=True)"
    )
    process = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    ask(process)
    return process


def ask(process):
    print(file=process.stdin, flush=True)
    return int(process.stdout.readline())


def test_a_read_only_client_keeps_working_through_a_write(space):
    with holder(space.db, True) as reader, duckdb.connect(space.db, read_only=True) as notebook:
        space.table(ONE_VISIT)
        assert ask(reader) == notebook.execute("SELECT count(*) FROM timepoints").fetchone()[0] == 0
        assert space.one("SELECT count(*) FROM timepoints") == 1


def test_a_read_write_client_gets_the_writer_a_message_and_loses_nothing(space):
    with holder(space.db, False, "CREATE TABLE mine AS SELECT 7") as client:
        with pytest.raises(UserError, match="open for writing"):
            space.table(ONE_VISIT)
        # Killed, it leaves its committed table in the write-ahead log only.
        client.kill()
    assert store.beside(space.db, "wal").exists()
    space.table(ONE_VISIT)
    assert space.one("FROM mine") == 7
    with duckdb.connect(space.db), pytest.raises(UserError, match="open for writing"):
        space.table(ONE_VISIT, cohort="d")


def test_a_file_that_is_no_database_is_left_alone(space):
    space.db.write_text("participant_id,age\n")
    with pytest.raises(UserError, match="Cannot open"):
        space.table(ONE_VISIT)
    assert space.db.read_text() == "participant_id,age\n"


def test_a_reader_in_the_way_of_a_dead_clients_log_is_named_as_the_cause(space):
    with holder(space.db, False, "CREATE TABLE mine AS SELECT 7") as client:
        client.kill()
    with holder(space.db, True) as reader, pytest.raises(UserError) as refusal:
        space.table(ONE_VISIT)
    assert f"PID {reader.pid}" in str(refusal.value) and "cohortcast.duckdb.wal" in str(refusal.value)
    assert "open it read-only" not in str(refusal.value)
    space.table(ONE_VISIT)
    assert space.one("FROM mine") == 7


def test_a_damaged_block_is_refused_by_readers_and_writers(simulated):
    blocks = simulated.rows("SELECT DISTINCT block_id FROM pragma_storage_info('timepoints') WHERE block_id >= 0")
    with simulated.db.open("r+b") as file:
        for (block,) in blocks:
            file.seek(3 * 4096 + block * 262144 + 100)
            file.write(b"rot")
    before = simulated.db.read_bytes()
    for attempt in (
        lambda: cohortcast.report(simulated.folder / "report.html", db=simulated.db),
        lambda: simulated.frame("FROM timepoints"),
        lambda: rewrite(simulated.db),
    ):
        with pytest.raises(UserError, match=r"cohortcast\.duckdb.*damaged.*backup"):
            attempt()
    assert simulated.db.read_bytes() == before
    os.truncate(simulated.db, len(before) // 2)
    with pytest.raises(UserError, match="damaged"):
        simulated.frame("FROM timepoints")


def rewrite(db):
    with store.write(db, rewrite=True):
        pass


def test_a_dropped_table_is_named(space):
    with duckdb.connect(space.db) as con:
        con.execute("DROP TABLE runs; DROP TABLE l2c_features")
    with pytest.raises(UserError, match="'runs' has been dropped"):
        cohortcast.runs(db=space.db)


def test_a_write_removes_dead_writers_drafts_and_nothing_of_the_users(space):
    for suffix in ("draft", "draft.wal", "draft-0a1b2c3d", "draft-0a1b2c3d.tmp/fresh", "draft-notes.txt"):
        space.write(f"{space.db.name}.{suffix}", "rows")
    with store.write(space.db):
        pass
    assert [path.suffix for path in space.folder.glob("*.draft*")] == [".txt"]


def test_an_ingest_into_a_new_database_loads_no_sqlalchemy(space):
    space.db.unlink()
    space.write("a.csv", ONE_VISIT)
    script = "import sys, cohortcast; cohortcast.ingest('table', 'a.csv', 'c'); print('sqlalchemy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=space.folder, text=True) == "False\n"
