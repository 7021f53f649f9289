"""The pool of worker processes."""

import os
import sys
import time

import pytest
from support import wait_until

from cohortcast.runtime.workers import run_tasks


@pytest.mark.skipif(sys.platform == "win32", reason="os.kill would end the process")
def test_a_worker_that_grows_keeps_its_data_and_ends_with_the_call():
    """loky restarts a worker that has grown by 300 MB since its first task, unless a private setting is raised."""

    def grow(held, _):
        held.append(b"x" * 320_000_000 if len(held) == 1 else b"")
        # loky looks once a second.
        time.sleep(1.1 if len(held) == 2 else 0)
        return os.getpid(), len(held)

    results = list(run_tasks(grow, [], range(7), workers=2))
    pids = {pid for pid, _ in results}
    assert len(pids) <= 2 and max(tasks for _, tasks in results) >= 4
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_tasks_that_go_in_turn_have_one_worker_beside_the_others(tmp_path):
    def meet(folder, number):
        """The first of each kind waits for the other kind, so the two must run side by side."""
        (folder / str(number % 2)).touch()
        wait_until(lambda: len(list(folder.iterdir())) == 2)
        return number % 2, os.getpid()

    results = set(run_tasks(meet, tmp_path, [0, 2, 4, 6, 8, 1, 3, 5], workers=2, in_turn=lambda number: number % 2))
    in_turn, others = ({pid for kind, pid in results if kind == own} for own in (1, 0))
    assert len(in_turn) == 1 and not in_turn & others
