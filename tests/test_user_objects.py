"""What a user makes in the database, or had in the file before, is never lost."""

import duckdb
import pytest

import cohortcast
from cohortcast import UserError
from cohortcast.schema import store
from cohortcast.schema.tables import metadata
from cohortcast.schema.views import VIEWS

VISITS = "participant_id,month,mmse\nstays,0,29\nZQX-LEAVES,0,21\n"
MINE = """
    CREATE MACRO twice(x) AS 2 * x; CREATE MACRO everyone() AS TABLE FROM participants;
    CREATE TYPE tube AS ENUM ('edta', 'serum'); CREATE SEQUENCE serial START 10;
    CREATE TABLE z_sites (id INT PRIMARY KEY);
    CREATE TABLE "M freezers" (id INT PRIMARY KEY, site INT REFERENCES Z_SITES (id));
    CREATE TABLE a_samples (
        doubled AS (twice(id)), id INT DEFAULT nextval('cohortcast.main.serial') CHECK (twice(id) > 0),
        freezer INT REFERENCES "M freezers" (id), kind tube
    );
    INSERT INTO z_sites VALUES (1); INSERT INTO "M freezers" VALUES (5, 1);
    INSERT INTO a_samples (freezer, kind) VALUES (5, 'serum'), (NULL, 'edta');
    CREATE SCHEMA "our lab"; CREATE SEQUENCE "our lab".serial;
    CREATE TABLE "our lab".staff (
        rowid INT PRIMARY KEY, boss INT REFERENCES "our lab".staff (rowid), n INT DEFAULT nextval('"our lab".serial')
    );
    INSERT INTO "our lab".staff (rowid, boss) VALUES (9, NULL);
    INSERT INTO "our lab".staff (rowid, boss) VALUES (3, 9), (7, NULL);
    INSERT INTO "our lab".staff (rowid, boss) VALUES (1, 3), (8, 7);
    CREATE VIEW "our lab".cold AS FROM cohortcast.main.a_samples WHERE freezer = 5;
    CREATE TABLE gone (a INT); CREATE VIEW broken AS FROM gone; DROP TABLE gone;
    CREATE UNIQUE INDEX by_kind ON a_samples (kind); CREATE INDEX by_score ON timepoints (mmse);
    COMMENT ON TABLE a_samples IS 'a'; COMMENT ON COLUMN a_samples.kind IS 'b'; COMMENT ON INDEX by_score IS 'c';
    COMMENT ON VIEW "our lab".cold IS 'd'; COMMENT ON MACRO twice IS 'e'; COMMENT ON TYPE tube IS 'f';
    COMMENT ON SEQUENCE serial IS 'g'"""
DESCRIBED = {
    "tables": "table_name, comment, sql",
    "views": "view_name, comment, sql",
    "columns": "table_name, column_name, comment",
    "constraints": "table_name, constraint_text",
    "indexes": "index_name, comment, sql",
    "sequences": "sequence_name, comment, sql",
    "types": "type_name, comment, labels",
    "functions": "function_name, comment, macro_definition",
}


def change(db, statements):
    with duckdb.connect(db) as con:
        con.execute(statements)


def own_things(space):
    mine = "WHERE database_name = current_database() ORDER BY ALL"
    queries = [f"SELECT schema_name, {columns} FROM duckdb_{kind}() {mine}" for kind, columns in DESCRIBED.items()]
    queries += [f"FROM {table}" for table in ("z_sites", '"M freezers"', "a_samples", '"our lab".staff')]
    with duckdb.connect(space.db, read_only=True) as con:
        return [con.execute(query).fetchall() for query in queries]


def test_a_withdrawal_keeps_the_users_objects_whole(space):
    space.table(VISITS)
    change(space.db, MINE)
    before = own_things(space)
    assert b"ZQX-LEAVES" in space.db.read_bytes()
    cohortcast.withdraw("c", "ZQX-LEAVES", db=space.db)
    assert b"ZQX-LEAVES" not in space.db.read_bytes()
    assert own_things(space) == before
    assert space.rows('FROM "our lab".cold') == [(20, 10, 5, "serum")]
    for orphaning in ("DELETE FROM z_sites", 'DELETE FROM "our lab".staff WHERE rowid = 9'):
        with pytest.raises(duckdb.ConstraintException):
            change(space.db, orphaning)


def test_a_rewrite_keeps_a_newer_storage_version(tmp_path):
    db = tmp_path / "mine.duckdb"
    with duckdb.connect(db, config={"storage_compatibility_version": "v1.4.0"}) as con:
        con.execute("CREATE MACRO typed(x INTEGER) AS x + 1")
    with store.write(db, rewrite=True):
        pass
    assert cohortcast.query("SELECT typed(1) AS n", db)["n"].tolist() == [2]


def test_a_foreign_key_on_our_rows_is_named_as_the_cause(space):
    space.table(VISITS)
    change(
        space.db,
        "CREATE TABLE notes (c TEXT, p TEXT, FOREIGN KEY (c, p) REFERENCES participants (cohort, participant_id));"
        "INSERT INTO notes VALUES ('c', 'ZQX-LEAVES')",
    )
    with pytest.raises(UserError, match=r"unchanged.*your own has a foreign key"):
        cohortcast.withdraw("c", "ZQX-LEAVES", db=space.db)


@pytest.mark.parametrize(
    ("made", "named"),
    [
        ("CREATE TABLE participants AS SELECT 7", "table participants"),
        ("CREATE TABLE Leaderboard AS SELECT 7", "table Leaderboard"),
        ("CREATE VIEW baselines AS SELECT 7", "view baselines"),
        ("CREATE TABLE alembic_version AS SELECT '0001' AS version_num", "table alembic_version"),
    ],
)
def test_someones_own_file_with_one_of_our_names_is_refused(space, made, named):
    space.db.unlink()
    change(space.db, made)
    before = space.db.read_bytes()
    with pytest.raises(UserError, match=f"your own {named}.*RENAME"), store.write(space.db):
        pass
    with pytest.raises(UserError, match="not a cohortcast database"):
        space.table(VISITS)
    assert space.db.read_bytes() == before


def test_only_a_write_adopts_someones_own_file(space):
    space.db.unlink()
    change(space.db, "CREATE TABLE mine AS SELECT 7 AS n; CREATE SCHEMA s; CREATE TABLE s.participants (a INT)")
    before = space.db.read_bytes()
    with pytest.raises(UserError, match="not a cohortcast database"):
        cohortcast.runs(db=space.db)
    assert space.frame("FROM mine")["n"].tolist() == [7] and not store.exists(space.db)
    assert space.db.read_bytes() == before
    with store.write(space.db):
        pass
    assert store.exists(space.db) and space.one("FROM mine") == 7


@pytest.fixture
def next_format(monkeypatch):
    """A later release, with one more view, whose migration renames a column."""
    from cohortcast.schema import upgrading, user_objects

    def migrate(config, _):
        seen.append("9998")
        config.attributes["connection"].exec_driver_sql("ALTER TABLE missing_images RENAME modality TO kind")

    seen, made = [], {"table": " ".join(["alembic_version", *metadata.tables]), "view": " ".join(VIEWS)}
    monkeypatch.setitem(user_objects.MADE_BY, store.REVISIONS[-1], made)
    monkeypatch.setattr(user_objects, "VIEWS", [*VIEWS, "novel"])
    monkeypatch.setattr(store, "REVISIONS", [*store.REVISIONS, "9998"])
    monkeypatch.setattr(upgrading.command, "upgrade", migrate)
    return seen


@pytest.mark.parametrize("kind", ["table", "view"])
def test_a_later_format_does_not_take_a_name_from_the_user(space, next_format, kind):
    change(space.db, f"CREATE {kind} novel AS SELECT 7")
    with pytest.raises(UserError, match=f"must first upgrade.*your own {kind} novel"):
        cohortcast.runs(db=space.db)
    assert space.one("FROM novel") == 7 and not next_format


def test_a_migration_keeps_the_users_indexes(space, next_format):
    change(space.db, "CREATE INDEX mine ON missing_images (cohort); COMMENT ON INDEX mine IS 'Mine'")
    with store.write(space.db):
        pass
    assert next_format == ["9998"] and space.rows("SELECT kind FROM missing_images") == []
    assert space.rows("SELECT index_name, comment FROM duckdb_indexes()") == [("mine", "Mine")]


def test_each_older_format_lists_what_it_made(released):
    from cohortcast.schema.user_objects import MADE_BY

    assert set(store.REVISIONS[:-1]) <= set(MADE_BY)
    for kind, names in MADE_BY["0001"].items():
        found = released.rows(f"SELECT {kind}_name FROM duckdb_{kind}s() WHERE comment IS NOT NULL")
        assert set(names.split()) <= {name for (name,) in found}
