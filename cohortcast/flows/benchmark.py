"""Cross-validating models on the training cohorts, and applying them to the test cohorts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cohortcast.errors import UserError, require_known
from cohortcast.evaluation.design import Design
from cohortcast.evaluation.results import tabulate
from cohortcast.features import read_pairs, read_visits, require_markers
from cohortcast.flows import run_record
from cohortcast.flows.arguments import as_list, check_numbers, choose_device
from cohortcast.flows.engine import step, verb
from cohortcast.flows.training import train_all
from cohortcast.models.ensemble import training_profile
from cohortcast.models.protocol import Forecaster
from cohortcast.models.registry import BUILT_IN, get_model
from cohortcast.models.search import Plan
from cohortcast.printing import SIMULATED, frame_as_text
from cohortcast.schema import store

log = logging.getLogger(__name__)
FOLDS = {"quick": 5, "paper": 20}
Names = str | Sequence[str]


@dataclass
class Benchmarked:
    run: str
    leaderboard: pd.DataFrame
    simulated: bool
    notes: list[str]

    def __str__(self) -> str:
        title = f"Run '{self.run}'" + (f": {SIMULATED}" if self.simulated else "")
        return "\n".join([title, frame_as_text(self.leaderboard.drop(columns="run")), *self.notes])


@verb
def benchmark(
    train: Names,
    test: Names = (),
    models: str | Sequence[str | type[Forecaster]] | None = None,
    *,
    run: str | None = None,
    budget: str = "quick",
    folds: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    device: str = "auto",
    markers: Names = (),
    in_flight: int = 1,
    workers: int | None = None,
    db: store.Database = None,
) -> Benchmarked:
    """Cross-validate on the training cohorts, then forecast each test cohort with every fold's model.

    Parameters
    ----------
    train, test
        Cohort names, as a list or separated by commas.
    models
        Model names or `Forecaster` subclasses; by default every built-in model that is installed.
    run
        The name to store the results under. An interrupted run of that name is resumed.
    budget
        "quick": 5 folds, fixed settings and early stopping. "paper": the published protocol.
    folds, trials
        Override the budget's numbers of folds, and of tuning trials per fold.
    seed
        Seeds the folds, the tuning and the training.
    device
        "auto", "cpu" or "cuda".
    markers
        More measures for the L2C features: catalogued ones, or those that a mapping declares.
    in_flight
        How many of a fold's trials a network trains at once. It changes what the tuner sees.
    workers
        The number of processes; by default one per core. It does not change the results.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.
    """
    train, test, markers = as_list(train), as_list(test), as_list(markers)
    require_known("budget", budget, FOLDS)
    folds = FOLDS[budget] if folds is None else folds
    check_numbers(folds=folds, trials=trials, seed=seed, in_flight=in_flight, workers=workers)
    _check_cohorts(train, test)
    run_record.require_free(db, run)
    chosen, notes = _choose_models(models)
    design = step("design", _design, db, train, test, folds, seed, markers)
    plan = Plan(budget == "quick", trials, seed, choose_device(device), in_flight)
    settings = {"train": train, "test": test, "models": list(chosen), "budget": budget, "folds": folds, "seed": seed}
    settings |= {"trials": {name: model.trial_count(plan) for name, model in chosen.items()}}
    settings |= {"device": plan.device, "in_flight": in_flight, "markers": markers}
    with run_record.begin(db, run, "benchmark", settings, run_record.fingerprint(design.visits)) as record:
        log.info(f"Run '{record.name}': {len(chosen)} model(s), {folds} folds, {len(design.people):,} people.")
        record.training_profile = training_profile(design.work.histories.visits)
        results = step("train", train_all, design.work, chosen, plan, record.folder, workers)
        tables, gaps = step("score", tabulate, design, results, seed)
        step("publish", record.publish, db, tables, notes + gaps, train + test)
    with store.read(db) as con:
        board = con.execute("FROM leaderboard WHERE run = ?", [record.name]).df()
    return Benchmarked(record.name, board, record.simulated, notes + gaps)


def _check_cohorts(train: list[str], test: list[str]) -> None:
    if not train:
        raise UserError("Name at least one cohort with --train.")
    if both := set(train) & set(test):
        raise UserError(f"'{min(both)}' is in --train and in --test. A training cohort is already cross-validated.")


def _choose_models(
    models: str | Sequence[str | type[Forecaster]] | None,
) -> tuple[dict[str, type[Forecaster]], list[str]]:
    chosen, notes = {}, []
    for name, model in map(get_model, as_list(models) or BUILT_IN):
        if name in chosen:
            raise UserError(f"Two models are named '{name}'. Give each class its own name.")
        if not (reason := model.unavailable()):
            chosen[name] = model
        elif models:
            raise UserError(f"Cannot train {name}: {reason}")
        else:
            notes.append(f"{name} was left out: {reason}")
    return chosen, notes


def _design(
    db: store.Database, train: list[str], test: list[str], folds: int, seed: int, markers: Sequence[str] = ()
) -> Design:
    with store.read_current(db) as con:
        visits = read_visits(con, train + test, at_least=2, markers=markers)
        require_markers(con, train, markers)
        return Design(visits, read_pairs(con, visits, markers), train, test, folds, seed, markers)
