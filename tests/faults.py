"""Kills and concurrent use, for the tests and, at greater length, for benchmarks/faults.py."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import duckdb
from support import COMMAND, Workspace

import cohortcast
from cohortcast.simulate import simulate_cohort

VERBS = {
    "migration": "ingest('table', 'extra.csv', 'd')",
    "ingest": "ingest('table', 'extra.csv', 'd')",
    "refresh": "refresh()",
    "benchmark": "benchmark('c', models='carry-forward', folds=3, run='second', workers=1)",
}
STATE = ["timepoints", "l2c_features", "forecasts", "monitoring", "predictions"]
# Imports once, then runs each line that it is sent in a child, so that kills fall within the work itself.
_SERVER = """
import os, sys
import cohortcast.forecasting.standing, cohortcast.migrations, duckdb_sqlalchemy, scipy.stats, torch
from cohortcast import benchmark, ingest, refresh
for line in sys.stdin:
    if not (child := os.fork()):
        eval(line)
        os._exit(0)
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def state(space):
    if not space.db.exists():
        return None
    return [
        space.one(f"SELECT count(*), bit_xor(hash(t)) FROM (SELECT COLUMNS(c -> c <> 'recorded_at') FROM {table}) t")
        for table in STATE
    ]


def prepare(folder):
    """A database with a standing forecast, whose source has since grown."""
    space, truth = Workspace(folder), simulate_cohort("aibl", scale=0.2)
    truth.groupby("participant_id").head(2).to_csv(folder / "visits.csv", index=False)
    space.ingest("table", "visits.csv")
    cohortcast.benchmark("c", models="carry-forward", folds=3, run="first", workers=1, db=space.db)
    cohortcast.forecast("c", "first", months=36, db=space.db)
    for name in ("visits.csv", "extra.csv"):
        truth.to_csv(folder / name, index=False)
    return space, shutil.copy(space.db, folder / "start")


def kill_at_random(folder, kills, seed=0):
    """Returns how many kills left the old state and how many the new, and the most files that were left over."""
    (space, start), draws, outcomes, litter = prepare(folder), random.Random(seed), {"old": 0, "new": 0}, 0
    files = len(list(folder.rglob("*")))
    with subprocess.Popen(
        [sys.executable, "-c", _SERVER], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:

        def reset(verb):
            space.db.unlink(missing_ok=True)
            if verb != "migration":
                shutil.copy(start, space.db)

        def attempt(verb, delay=None):
            print(VERBS[verb], file=server.stdin, flush=True)
            child, started = int(server.stdout.readline()), time.monotonic()
            if delay is not None:
                time.sleep(delay)
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
            status = int(server.stdout.readline())
            assert status in (0, signal.SIGKILL)
            return status, time.monotonic() - started

        for verb in VERBS:
            reset(verb)
            old, duration, new, landed = state(space), attempt(verb)[1], state(space), 0
            assert old != new
            while landed < kills // len(VERBS):
                reset(verb)
                killed, found = attempt(verb, draws.uniform(0, 1.05 * duration))[0], state(space)
                assert found in (old, new), verb
                landed += bool(killed)
                outcomes["old" if found == old else "new"] += bool(killed)
                litter = max(litter, len(list(folder.rglob("*"))) - files)
            reset(verb)
            assert attempt(verb)[0] == 0 and state(space) == new
    assert len(list(folder.rglob("*"))) == files
    return outcomes, litter


def read_and_write_together(folder, rounds, writers=2):
    """Each round, writers add a person each while readers query. Returns the number of reads."""
    space, reads = Workspace(folder), 0
    space.table("participant_id,month,mmse\nfirst,0,29\nfirst,6,28\n")

    def write(name):
        space.write(f"{name}.csv", f"participant_id,month,mmse\n{name},0,29\n{name},6,28\n")
        subprocess.run(
            [*COMMAND, "ingest", "table", f"{name}.csv", "--cohort", "c"], cwd=folder, check=True, capture_output=True
        )

    with duckdb.connect(space.db, read_only=True) as notebook, ThreadPoolExecutor(writers) as pool:
        for number in range(rounds):
            running = [pool.submit(write, f"r{number}w{k}") for k in range(writers)]
            while not all(future.done() for future in running):
                people, visits, pairs = space.one(
                    "SELECT "
                    + ", ".join(f"(SELECT count(*) FROM {t})" for t in ("participants", "timepoints", "l2c_features"))
                )
                assert visits == 2 * people == 2 * pairs and people > number * writers
                assert notebook.execute("SELECT count(*) FROM participants").fetchone() == (1,)
                reads += 1
                time.sleep(0.05)
            for future in running:
                future.result()
    assert space.one("SELECT count(*) FROM participants") == 1 + rounds * writers
    return reads
