"""Scoring a model that is built elsewhere, on a finished benchmark's folds."""

import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cohortcast.errors import UserError, require_name
from cohortcast.evaluation.design import Setup
from cohortcast.evaluation.holdout import ANSWERS, write_holdout
from cohortcast.evaluation.joining import require_new
from cohortcast.evaluation.leaderboard import Benchmarked, summarise
from cohortcast.evaluation.reading import read_design
from cohortcast.evaluation.stored_runs import read_benchmark, require_same_data
from cohortcast.evaluation.submissions import read_answers, submit_answers
from cohortcast.flows.outputs import require_outside_sources
from cohortcast.models.paper import stored_task
from cohortcast.models.registry import BUILT_IN
from cohortcast.runtime.arguments import checked
from cohortcast.schema import access, store


@dataclass
class HeldOut:
    """`answers` is the file to fill in. The folder's README.txt describes the others."""

    folder: Path
    answers: Path
    folds: int
    rows: int

    def __str__(self) -> str:
        return f"Wrote {self.folds} folds to {self.folder}, and {self.rows:,} rows to fill in to {self.answers.name}."


@checked
def holdout(run: str, directory: str | os.PathLike[str], *, db: store.Database = None) -> HeldOut:
    """Write each fold's training data and inputs, and the blank answer rows, into a new or empty folder.

    Examples
    --------
    >>> blank = pandas.read_csv(cohortcast.holdout("first", "folds").answers)
    """
    folder = Path(directory).expanduser().resolve()
    with store.read_current(db) as con:
        record = read_benchmark(con, run)
    _require_courses(record)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder, so nothing was written. Give another name.")
    require_outside_sources(db, folder / ANSWERS)
    # Answers are scored in each cohort's own units, so the inputs are written in those.
    design = read_design(db, Setup.of_run(record["settings"] | {"harmonise": False}), stored_task(record["settings"]))
    require_same_data(record, design.fingerprint)
    # The files hold participant data, so nobody may read them who may not read the database.
    access.make_folder(folder, store.locate(db))
    with TemporaryDirectory(dir=folder) as draft:
        rows = write_holdout(design, record, Path(draft))
        for path in Path(draft).rglob("*"):
            access.share(path, store.locate(db))
        for path in list(Path(draft).iterdir()):
            path.rename(folder / path.name)
    return HeldOut(folder, folder / ANSWERS, design.setup.folds, rows)


@checked
def submit(run: str, model: str, file: str | os.PathLike[str], *, db: store.Database = None) -> Benchmarked:
    """Score the filled-in answers of `holdout` under the name `model`, and compare them with the run's models.

    Examples
    --------
    >>> cohortcast.submit("first", "lcmm", "folds/answers.csv").leaderboard
    """
    require_name("model", model)
    if model in BUILT_IN:
        raise UserError(f"'{model}' is a built-in model. Give yours another name.")
    with store.read_current(db) as con:
        record = read_benchmark(con, run)
    require_new(record, model)
    _require_courses(record)
    path = Path(file).expanduser()
    answers = read_answers(path, stored_task(record["settings"]))
    with store.write(db) as con:
        submit_answers(con, read_benchmark(con, run), model, path.name, answers)
    return summarise(db, [run], {})


def _require_courses(record: dict) -> None:
    if not stored_task(record["settings"]).targets:
        raise UserError(
            f"The run '{record['run']}' forecasts only dementia, and answers from elsewhere are for the diagnosis and "
            "numeric targets. Write a model with hazards as a Python class."
        )
