"""A database that a lab shares, used under numeric ids that belong to no account."""

import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import Workspace

from cohortcast import UserError
from cohortcast.evaluation import run_record
from cohortcast.schema import store

pytestmark = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root, to act as others")
ANN, BEN, LAB = 61001, 61002, 61100


@contextmanager
def acting_as(uid, groups=(LAB,), umask=0o022):
    own_groups, own_gid, own_umask = os.getgroups(), os.getgid(), os.umask(umask)
    os.setgroups(groups)
    os.setresgid(uid, uid, own_gid)
    os.setresuid(uid, uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(own_gid, own_gid, own_gid)
        os.setgroups(own_groups)
        os.umask(own_umask)


def give(path, uid, gid, mode):
    os.chown(path, uid, gid)
    path.chmod(mode)


def rights(path):
    return path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)


def add_cohort(space, name, **options):
    with store.write(space.db, **options) as con:
        con.execute("INSERT INTO cohorts (cohort, simulated, options) VALUES (?, false, '{}')", [name])


@pytest.fixture(scope="module")
def started_db(tmp_path_factory, empty_db):
    """Also imports what is imported late, since others may be unable to read this Python."""
    space = Workspace(tmp_path_factory.mktemp("started"))
    shutil.copy(empty_db, space.db)
    add_cohort(space, "first", rewrite=True)
    return space.db


@pytest.fixture
def lab(started_db):
    # pytest's own folders are closed to others.
    with tempfile.TemporaryDirectory() as folder:
        space = Workspace(Path(folder))
        shutil.copy(started_db, space.db)
        give(space.folder, 0, LAB, 0o775)
        give(space.db, ANN, LAB, 0o660)
        yield space


@pytest.mark.parametrize("old_lock", [None, 0o644, 0o600])
def test_members_write_in_turn_and_the_group_and_mode_survive(lab, old_lock):
    if old_lock:
        give(lab.write("cohortcast.duckdb.lock", ""), ANN, ANN, old_lock)
        give(lab.write("cohortcast.duckdb.draft", "left by a kill"), ANN, ANN, 0o660)
    for name, member, rewrite in [("b", BEN, False), ("a", ANN, not old_lock)]:
        with acting_as(member, umask=0o077):
            add_cohort(lab, name, rewrite=rewrite)
        assert {rights(path) for path in lab.folder.iterdir()} == {(LAB, 0o660)}
    assert lab.one("SELECT count(*) FROM cohorts") == 3


def test_root_keeps_the_owner_and_nothing_is_more_open_during_a_write(lab):
    lab.db.chmod(0o600)
    with store.write(lab.db) as con:
        with store.attempt(con):
            con.execute("UPDATE cohorts SET simulated = true")
        con.execute("COMMIT; BEGIN")
        during = {(path.stat().st_uid, path.stat().st_mode & 0o077) for path in lab.folder.rglob("*")}
    assert during == {(ANN, 0)} and lab.db.stat().st_uid == ANN


def test_an_access_list_survives(lab):
    # Ben may write and the group may do nothing, although the mode reads 660.
    entries = [(0x01, 6, -1), (0x02, 6, BEN), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(lab.db, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    for name, member in [("a", ANN), ("b", BEN)]:
        with acting_as(member):
            add_cohort(lab, name, rewrite=True)
    assert os.getxattr(lab.db, "system.posix_acl_access") == acl


def test_a_colleagues_leftover_log_is_taken_in(lab):
    script = (
        "import duckdb, os, sys; c = duckdb.connect(sys.argv[1]); c.sql('CREATE TABLE mine AS SELECT 7'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, lab.db], check=True)
    give(store.beside(lab.db, "wal"), ANN, ANN, 0o644)
    with acting_as(BEN):
        add_cohort(lab, "b")
    assert lab.one("FROM mine") == 7


def test_a_colleague_resumes_and_deletes_an_unfinished_run(lab):
    def work(member, fold):
        with acting_as(member, umask=0o077), run_record.begin(lab.db, "long", "benchmark", {}, "data") as run:
            (run.folder / "0").mkdir(exist_ok=True)
            (run.folder / "0" / f"{fold}.done").write_text(str(fold))
            return sorted(path.read_text() for path in run.folder.glob("0/*.done"))

    assert work(ANN, 0) == ["0"] and work(BEN, 1) == ["0", "1"]
    assert {rights(path) for path in lab.folder.rglob("*")} == {(LAB, 0o660), (LAB, 0o2770)}
    with acting_as(BEN):
        run_record.discard_unfinished(lab.db, "long")
    assert list(lab.folder.iterdir()) == [lab.db]


def test_the_refresh_log_is_the_labs(lab):
    from cohortcast.flows.served import scheduled_refresh

    scheduled_refresh.fn(str(lab.db))
    record = store.beside(lab.db, "refresh.log")
    give(record, ANN, ANN, 0o600)
    with acting_as(BEN):
        scheduled_refresh.fn(str(lab.db))
    assert rights(record) == (LAB, 0o660) and "Nothing has changed" in record.read_text()


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "member", "groups", "cause"),
    [
        (0o640, 0o775, BEN, [LAB], "The file is read-only"),
        (0o660, 0o755, BEN, [LAB], "folder is read-only"),
        (0o660, 0o1775, BEN, [LAB], "sticky bit"),
        (0o660, 0o700, BEN, [LAB], "lacks permission"),
        (0o660, 0o777, ANN, [], f"group {LAB}, which you are not in"),
    ],
)
def test_a_write_that_is_not_allowed_gives_the_true_cause(lab, file_mode, folder_mode, member, groups, cause):
    lab.db.chmod(file_mode)
    lab.folder.chmod(folder_mode)
    before = lab.db.read_bytes()
    with acting_as(member, groups), pytest.raises(UserError, match=cause):
        add_cohort(lab, "b")
    assert lab.db.read_bytes() == before and rights(lab.db) == (LAB, file_mode)
