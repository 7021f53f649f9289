"""Ordinary mistakes from Python get a `UserError`."""

import os
import stat

import numpy as np
import pandas as pd
import pytest

import cohortcast
from cohortcast import UserError
from cohortcast.console.printing import replacing


@pytest.mark.parametrize(
    ("verb", "arguments", "message"),
    [
        ("benchmark", {"train": "c", "folds": "5"}, "folds must be a whole number, not '5'"),
        ("benchmark", {"train": "c", "seed": 1.5}, "seed must be a whole number"),
        ("benchmark", {"train": "c", "importance": "no"}, "importance must be True or False"),
        ("benchmark", {"train": pd.DataFrame({"id": ["P1"]})}, "train must be text or a list.*not DataFrame"),
        ("forecast", {"cohort": ["a", "b"], "run": "r"}, "cohort must be text"),
        ("forecast", {"cohort": "c", "from_": 3}, "from_ must be text or a path"),
        ("conversion", {"cohort": "c", "splits": None}, "splits must be a whole number"),
        ("schedule", {"cron": 5}, "cron must be text"),
        ("query", {"sql": None}, "must be text"),
        ("query", {"sql": "-- to do"}, "only comments"),
        ("query", {"sql": "SELECT ?", "parameters": 5}, "must be a list"),
        ("query", {"sql": "SELECT 1", "db": 5}, "must be the path"),
        ("query", {"sql": "SELECT 1", "db": "~no-such-account/x.duckdb"}, "Check --db"),
        ("forecast", {"cohort": "c", "from_": "~no-such-account/m.zip"}, "home folder of no account"),
        ("schedule", {"cron": "@daily", "db": "x" * 300}, "too long"),
    ],
)
def test_a_wrong_argument_is_named(space, verb, arguments, message):
    with pytest.raises(UserError, match=message):
        getattr(cohortcast, verb)(**{"db": space.db} | arguments)


def test_numpys_numbers_and_arrays_are_taken_as_pythons(simulated):
    run = cohortcast.benchmark(
        np.array(["adni"]), None, {"carry-forward"}, folds=np.int64(3), seed=2.0, workers=1, db=simulated.db
    )
    assert len(run.leaderboard) == 1 and simulated.one("SELECT seed FROM runs") == 2
    assert cohortcast.query("SELECT ? || ? AS s", simulated.db, parameters=pd.Series(["a", "b"]))["s"][0] == "ab"


@pytest.mark.skipif(os.name == "nt", reason="uses modes and pipes")
def test_an_output_keeps_its_mode_and_never_replaces_a_pipe(tmp_path):
    private, pipe = tmp_path / "private.html", tmp_path / "pipe"
    private.touch(0o600)
    with replacing(private) as draft:
        draft.write_text("new")
    assert (private.read_text(), stat.S_IMODE(private.stat().st_mode)) == ("new", 0o600)
    os.mkfifo(pipe)
    with pytest.raises(UserError, match="no ordinary file"), replacing(pipe) as draft:
        draft.write_text("new")


def test_a_path_that_the_system_rejects_is_named(simulated):
    with pytest.raises(UserError, match=r"Cannot use x+: File name too long"):
        cohortcast.forecast("adni", from_="x" * 300, db=simulated.db)
