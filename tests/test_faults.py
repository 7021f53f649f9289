import os
import signal
import subprocess
import sys

import pytest
from faults import kill_at_random, read_and_write_together
from support import COMMAND, wait_until

import cohortcast

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and resource limits")


def test_a_kill_leaves_the_old_state_or_the_new(tmp_path):
    outcomes, litter = kill_at_random(tmp_path, 8)
    assert sum(outcomes.values()) == 8 and litter < 15


def test_concurrent_readers_and_writers_lose_nothing(tmp_path):
    assert read_and_write_together(tmp_path, 2, writers=3) > 0


@pytest.mark.parametrize("room", [0.5, 1.02])
def test_a_full_disk_leaves_the_old_state(simulated, room):
    import resource

    before = simulated.db.read_bytes()
    limit = int(len(before) * room)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    result = simulated.run(
        "ingest", "table", simulated.one("SELECT min(path) FROM sources"), "--cohort", "more", preexec_fn=fill_disk
    )
    assert result.returncode == 1 and "which is unchanged" in result.stderr and "Traceback" not in result.stderr
    assert simulated.db.read_bytes() == before
    assert not list(simulated.folder.glob("*draft*"))


def test_the_database_stays_usable_during_a_benchmark_and_ctrl_c_stops_it(simulated):
    arguments = [
        "benchmark",
        "--train",
        "adni",
        "--models",
        "l2c-fnn",
        "--budget",
        "paper",
        "--run",
        "long",
        "--workers",
        "2",
    ]
    with subprocess.Popen(
        [*COMMAND, *arguments], cwd=simulated.folder, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: list(simulated.folder.glob("*.unfinished/*/*/*.trials")))
            simulated.table("participant_id,month,mmse\na,0,29\n")
            simulated.write("visits.csv", "participant_id,month,mmse\na,0,28\n")
            assert cohortcast.refresh(db=simulated.db).sources
            assert "going on in another process" in simulated.run(*arguments).stderr
        finally:
            os.killpg(process.pid, signal.SIGINT)
        # The pipe closes only when the workers, which share it, are gone too.
        messages = process.communicate(timeout=10)[1]
    assert process.returncode and "Estimated time" in messages and "Traceback" not in messages
    assert cohortcast.runs(db=simulated.db)["status"].tolist() == ["unfinished"]
    assert cohortcast.runs(delete="long", db=simulated.db).empty
