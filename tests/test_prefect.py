"""The verbs as flows, the schedule and the cluster, against a real Prefect server on the loopback address."""

import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
from support import COMMAND, Workspace, free_port, wait_until

SECRETS = ("PERSON-7Q", "CELL-9Z", "1523456")
VISITS = "participant_id,month,mmse,icv\nPERSON-7Q,{},29,1523456\n"
BAD = "participant_id,month,mmse\nPERSON-7Q,40,CELL-9Z\nPERSON-7Q,50,CELL-9Z\n"


class Served(Workspace):
    """`cohortcast schedule` with a server of its own, which the other tests use too."""

    def stored(self, query):
        with closing(sqlite3.connect(self.folder / "home/prefect.db", timeout=30)) as con:
            return con.execute(query).fetchall()

    def leaks(self):
        files = [path for path in (self.folder / "home").rglob("*") if path.is_file()] + [self.folder / "schedule.out"]
        return [(path.name, secret) for path in files for secret in SECRETS if secret.encode() in path.read_bytes()]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    space = Served(tmp_path_factory.mktemp("served"))
    space.write("inbox/week1.csv", VISITS.format(0))
    space.ingest("table", "inbox")
    space.write("inbox/week2.csv", VISITS.format(12))
    output, environment = space.folder / "schedule.out", os.environ | {"PREFECT_HOME": str(space.folder / "home")}
    with output.open("w") as stream:
        process = subprocess.Popen(
            [*COMMAND, "schedule", "--cron", "* * * * *"],
            cwd=space.folder,
            env=environment,
            stdout=stream,
            stderr=stream,
        )
    try:
        wait_until(lambda: "Refreshing" in output.read_text() or process.poll() is not None)
        space.address, password = re.search(r"server at (\S+); its password is (\S+)", output.read_text()).groups()
        space.environment = environment | {
            "PREFECT_API_URL": f"{space.address}/api",
            "PREFECT_API_AUTH_STRING": password,
        }
        space.process = process
        yield space
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(60)


def test_the_local_server_is_on_loopback_and_wants_its_password(served):
    assert served.address.startswith("http://127.0.0.1:")
    assert httpx.post(f"{served.address}/api/deployments/filter").status_code == 401


def test_with_an_api_the_verbs_run_as_flows_and_tell_it_nothing_about_people(served, new_space, simulated):
    plain = new_space()
    plain.table(VISITS.format(0))

    def run(*arguments):
        return simulated.run(*arguments, env=served.environment)

    # This command finds the API in files, of which .env outranks the others.
    simulated.write(".env", f"PREFECT_API_URL={served.address}/api\n")
    elsewhere = f"http://127.0.0.1:{free_port()}/api"
    simulated.write("pyproject.toml", f"[tool.prefect.api]\nurl = '{elsewhere}'\n")
    unnamed = {name: value for name, value in served.environment.items() if name != "PREFECT_API_URL"}
    first = simulated.run("ingest", "table", simulated.write("a.csv", VISITS.format(0)), "--cohort", "c", env=unnamed)
    assert first.returncode == 0 and "cohortcast-ingest" in first.stderr
    assert simulated.rows("FROM timepoints WHERE cohort = 'c'") == plain.rows("FROM timepoints")
    failed = run("ingest", "table", simulated.write("bad.csv", BAD), "--cohort", "c")
    assert failed.returncode == 1 and "CELL-9Z" in failed.stderr and "Traceback" not in failed.stderr
    script = (
        "import cohortcast as c; c.benchmark('adni', models='carry-forward', run='r'); c.forecast('c', 'r')\n"
        "c.conversion('adni', splits=2)\n"
        "import pandas; c.ingest('table', pandas.DataFrame({'participant_id': ['PERSON-7Q'], 'month': [0.5]}), 'f')\n"
        "import prefect, cohortcast.flows as f; assert isinstance(f.refresh_flow, prefect.Flow)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=simulated.folder, env=served.environment, check=True)
    states = served.stored("SELECT flow.name, state_type FROM flow_run JOIN flow ON flow.id = flow_id")
    assert {(f"cohortcast-{verb}", "COMPLETED") for verb in ("ingest", "benchmark", "forecast", "conversion")} <= set(
        states
    )
    assert ("cohortcast-ingest", "FAILED") in states
    wait_until(lambda: served.stored("SELECT 1 FROM task_run WHERE name LIKE 'publish%'"))
    assert served.leaks() == []


def test_a_cluster_gives_the_same_results_even_when_a_worker_is_killed(served, simulated):
    distributed = pytest.importorskip("distributed")
    pytest.importorskip("prefect_dask")
    arguments = [
        "benchmark",
        "--train",
        "adni",
        "--test",
        "macc",
        "--models",
        "l2c-xgbnw,l2c-fnn",
        "--folds",
        "3",
        "--run",
    ]
    assert simulated.run(*arguments, "here").returncode == 0
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, env=served.environment
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = client.run(os.getpid)
        command = [*COMMAND, *arguments, "there", "--cluster", cluster.scheduler_address]
        with subprocess.Popen(command, cwd=simulated.folder, env=served.environment) as process:
            wait_until(lambda: any(client.processing().values()) or process.poll() is not None)
            os.kill(next(workers[address] for address, tasks in client.processing().items() if tasks), signal.SIGKILL)
        assert process.returncode == 0
    query = "SELECT * EXCLUDE (run) FROM predictions WHERE run = '{}' ORDER BY ALL"
    assert simulated.rows(query.format("there")) == simulated.rows(query.format("here")) != []


def test_preprocessing_on_a_cluster_tells_it_nothing_about_scans(served, space):
    distributed = pytest.importorskip("distributed")
    pytest.importorskip("nilearn")
    space.write("bids/sub-PERSON-7Q/anat/sub-PERSON-7Q_T1w.nii", "CELL-9Z")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "env": served.environment}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster:
        result = space.run("preprocess", "bids", "out", "--cluster", cluster.scheduler_address, env=served.environment)
    assert "sub-PERSON-7Q_T1w failed: It cannot be read" in result.stdout
    wait_until(lambda: served.stored("SELECT 1 FROM task_run WHERE name LIKE 'tables%'"))
    assert served.leaks() == []


def test_a_scheduled_run_picks_up_a_new_file_and_leaks_nothing(served):
    wait_until(lambda: served.one("SELECT count(*) FROM timepoints") == 2, 180)
    runs = "SELECT 1 FROM flow_run WHERE auto_scheduled AND state_type = 'COMPLETED'"
    wait_until(lambda: served.stored(runs))
    assert served.stored('SELECT "limit" FROM concurrency_limit_v2') == [(1,)]
    # The served flow, called as the scheduler calls it, now fails on a bad file.
    served.write("inbox/week3.csv", BAD)
    script = f"from cohortcast.flows.served import scheduled_refresh; scheduled_refresh({str(served.db)!r})"
    failed = subprocess.run([sys.executable, "-c", script], env=served.environment, capture_output=True, text=True)
    assert failed.returncode and "CELL-9Z" not in failed.stderr
    assert "CELL-9Z" in (served.folder / "cohortcast.duckdb.refresh.log").read_text()
    assert served.leaks() == []


def test_killing_the_schedule_ends_its_server(served):
    """This comes last, since it takes the server from the others."""

    def gone():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", httpx.URL(served.address).port)) != 0

    assert not gone()
    served.process.kill()
    wait_until(gone, 30)
