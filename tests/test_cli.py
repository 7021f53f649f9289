import json
import os
import signal
import subprocess
import sys

import pytest
from support import COMMAND

HEAVY = "{'torch', 'xgboost', 'prefect'}"


@pytest.mark.parametrize(
    "arguments", [["--help"], ["sql", "SELECT 1"], ["ingest", "table", "visits.csv", "--cohort", "c"]]
)
def test_light_commands_import_nothing_heavy(space, arguments):
    space.write("visits.csv", "participant_id,month,mmse\na,0,29\n")
    space.write(".env", "# PREFECT_API_URL=\nEDITOR=vi\n")
    space.write("prefect.toml", "logging.level = 'INFO'\n")
    space.write("pyproject.toml", "[project]\ndependencies = ['prefect']\n")
    assert_light(space, arguments)


def test_a_forecast_imports_only_what_its_model_needs(benchmarked):
    assert_light(benchmarked, ["forecast", "--cohort=macc", "--run=base", "--model=carry-forward", "--months=1"])


def test_a_benchmark_of_trees_imports_no_torch(simulated):
    call = "cohortcast.benchmark('macc', models='carry-forward,l2c-xgbnw,mixed', folds=3, targets='mmse', workers=1)"
    script = f"import sys, cohortcast; {call}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=simulated.folder, text=True) == "False\n"


def assert_light(space, arguments):
    script = (
        f"import atexit, sys; atexit.register(lambda: print({HEAVY} & set(sys.modules))); from cohortcast.cli "
        "import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=space.folder, capture_output=True, text=True, check=True
    )
    assert result.stdout.endswith("set()\n")


def test_sql_formats_keep_text_as_text(space):
    query = "SELECT '=1+1' AS a, '-4' AS b, -4.5 AS c, NULL AS d, DATE '2020-01-31' AS e, chr(27) || '[2J' AS f"
    assert space.run("sql", query, "--format", "csv").stdout == "a,b,c,d,e,f\n'=1+1,-4,-4.5,,2020-01-31,\x1b[2J\n"
    row = {"a": "=1+1", "b": "-4", "c": -4.5, "d": None, "e": "2020-01-31", "f": "\x1b[2J"}
    assert json.loads(space.run("sql", query, "--format", "json").stdout) == [row]
    assert space.run("sql", query).stdout.splitlines()[2].split() == [
        "=1+1",
        "-4",
        "-4.5",
        "NULL",
        "2020-01-31",
        "\\x1b[2J",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sql", "DELETE FROM timepoints"], "read-only"),
        (["sql", "COPY (SELECT 1) TO 'cohortcast.duckdb'"], "disabled"),
        (["sql", "FROM leaderbord"], "leaderboard"),
        (["sql", "SELECT 1", "--db", "absent.duckdb"], "There is no database"),
        (["ingest", "adnii", ".", "--cohort", "c"], "Did you mean 'adni'"),
        (["ingest", "table", "absent.csv", "--cohort", "c"], "does not exist"),
        (["schedule", "--cron", "nightly"], "not a cron expression"),
        (["report", "-o", "cohortcast.duckdb"], "other than the database's"),
    ],
)
def test_a_mistake_is_a_short_message_and_changes_nothing(space, arguments, message):
    before, result = space.db.read_bytes(), space.run(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and "Traceback" not in result.stderr
    assert space.db.read_bytes() == before
    assert [path.name for path in space.folder.iterdir()] == [space.db.name]


def test_the_database_can_be_named_in_the_environment(space, monkeypatch):
    monkeypatch.setenv("COHORTCAST_DB", "other.duckdb")
    space.run("ingest", "table", space.write("visits.csv", "participant_id,month,mmse\na,0,29\n"), "--cohort", "c")
    assert (space.folder / "other.duckdb").exists() and space.visits("1") == []


@pytest.mark.parametrize("format_", ["csv", "json"])
def test_a_closed_pipe_ends_the_command_quietly(space, format_):
    reading, writing = os.pipe()
    os.close(reading)
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [*COMMAND, "sql", "SELECT 1", "--format", format_]
    result = subprocess.run(command, cwd=space.folder, env=buffered, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert result.stderr == b""


@pytest.mark.skipif(sys.platform == "win32", reason="uses signals")
def test_ctrl_c_during_a_query_shows_no_traceback(space):
    script = (
        "import os, threading, cohortcast.cli, cohortcast.schema.queries\n"
        f"threading.Timer(0.5, os.kill, [os.getpid(), {signal.SIGINT:d}]).start(); cohortcast.cli.main()"
    )
    command = [sys.executable, "-c", script, "sql", "SELECT sum(hash(range)) FROM range(1e12::BIGINT)"]
    result = subprocess.run(command, cwd=space.folder, capture_output=True, text=True, timeout=20)
    assert (result.returncode, result.stderr.strip()) == (1, "Aborted!")
