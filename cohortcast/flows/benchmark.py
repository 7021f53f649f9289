"""Cross-validating models on the training cohorts, and applying them to the test cohorts."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import cast

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.console.progress import log
from cohortcast.errors import UserError, require_between, require_known
from cohortcast.evaluation import run_record
from cohortcast.evaluation.design import Layout, read_design
from cohortcast.evaluation.leaderboard import read_leaderboard
from cohortcast.evaluation.results import tabulate
from cohortcast.evaluation.training import train_all
from cohortcast.models.ensemble import training_profile
from cohortcast.models.estimator import is_estimator
from cohortcast.models.paper import stored_task
from cohortcast.models.protocol import Forecaster
from cohortcast.models.registry import BUILT_IN, Model, get_model
from cohortcast.models.training.failures import Failure
from cohortcast.models.training.search import Plan
from cohortcast.runtime.arguments import as_list, check_numbers
from cohortcast.runtime.engine import step, verb
from cohortcast.schema import store

FOLDS = {"quick": 5, "paper": 20}
Names = str | Sequence[str]


@dataclass
class Benchmarked:
    """`failures` has each failed model's error in full. It may quote data, so the stored `notes` hold only its kind."""

    run: str
    leaderboard: pd.DataFrame
    simulated: bool
    notes: list[str]
    failures: dict[str, str]

    def __str__(self) -> str:
        title = f"Run '{self.run}'" + (f": {SIMULATED}" if self.simulated else "")
        board = self.leaderboard if "," in self.run else self.leaderboard.drop(columns="run")
        notes = [note for note in self.notes if not any(text.startswith(note) for text in self.failures.values())]
        return "\n".join([title, frame_as_text(board), *self.failures.values(), *notes])


@verb
def benchmark(
    train: Names,
    test: Names = (),
    models: Model | Sequence[Model] | None = None,
    *,
    run: str | None = None,
    budget: str = "quick",
    folds: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    device: str = "auto",
    targets: Names = (),
    markers: Names = (),
    landmark: float | None = None,
    importance: bool = False,
    leave_one_out: bool = False,
    precision: str = "auto",
    in_flight: int = 1,
    cluster: str | None = None,
    workers: int | None = None,
    db: store.Database = None,
) -> Benchmarked:
    """Cross-validate on the training cohorts, then forecast each test cohort with every fold's model.

    Parameters
    ----------
    train, test
        Cohorts or selections, as a list or separated by commas.
    models
        Model names, `Forecaster` subclasses or scikit-learn estimators; by default every built-in model that is
        installed. In a list, `("name", estimator)` gives an estimator a name.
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
    targets
        What to forecast: "diagnosis", or any numeric measure. By default, those of the paper's three that the
        training cohorts have.
    markers
        More measures for the L2C features: catalogued ones, or those that a mapping declares.
    landmark
        A month since each person's first timepoint. What had been recorded by then predicts all that follows, in
        place of the half split.
    importance
        Also fill `importances`, by shuffling each measure between the test people.
    leave_one_out
        Make one run per training cohort, named RUN-without-COHORT, which trains on the others and tests on it.
    precision
        "float32", or "auto": networks train in bfloat16 on a CPU that has it.
    cluster
        The address of a Dask scheduler to run the folds on.
    in_flight
        How many of a fold's trials a network trains at once. It changes what the tuner sees.
    workers
        The number of processes; by default one per core. It does not change the results.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.
    """
    require_known("budget", budget, FOLDS)
    check_numbers(folds=folds, trials=trials, seed=seed, in_flight=in_flight, workers=workers)
    if landmark is not None:
        require_between("--landmark", landmark, 0, 1200)
    layout = Layout(
        as_list(train),
        as_list(test),
        folds or FOLDS[budget],
        seed,
        as_list(markers),
        importance,
        landmark,
        as_list(targets),
    )
    _check_cohorts(layout.train, layout.test, leave_one_out)
    layouts = _leaving_out(layout, run or "benchmark") if leave_one_out else {run: layout}
    # A series that was interrupted goes on with its unfinished runs.
    done = [name for name in layouts if leave_one_out and name in run_record.finished(db)]
    for name in layouts.keys() - done or layouts:
        run_record.require_free(db, name)
    chosen, notes = _choose_models(models)
    plan = Plan(budget == "quick", trials, seed, in_flight=in_flight)
    published, errors = [], dict[str, str]()
    for name, own in layouts.items():
        design = step("design", read_design, db, own)
        plan = _with_hardware(plan, device, precision, remote=bool(cluster))
        trial_counts = {key: model.trial_count(plan) for key, model in chosen.items()}
        settings = asdict(own) | {
            "targets": design.trained_targets,
            "task": design.task.to_dict(),
            "requested": list(chosen),
            "trials": trial_counts,
            "pooled_over": design.work.histories.fewest,
        }
        settings |= {"budget": budget, "in_flight": in_flight, "device": plan.device, "precision": plan.precision}
        if name in done:
            published.append(run_record.require_same(db, str(name), settings, run_record.fingerprint(design.visits)))
            continue
        with run_record.begin(db, name, "benchmark", settings, run_record.fingerprint(design.visits)) as record:
            log.info(f"Run '{record.name}': {len(chosen)} model(s), {own.folds} folds, {len(design.people):,} people.")
            record.training_profile = training_profile(design.work.histories)
            training = partial(train_all, design.work, chosen, plan, record.folder, workers, cluster)
            # On a cluster each fold is a task of its own.
            results, failures = training() if cluster else step("train", training)
            failed = [_explained(folds, own.folds) for folds in failures.values()]
            errors |= {key: _explained(folds, own.folds, in_full=True) for key, folds in failures.items()}
            if not results:
                raise UserError("\n".join(["No model could be trained, so nothing was stored.", *errors.values()]))
            record.settings["models"] = list(results)
            tables, gaps = step("score", tabulate, design, results)
            step("publish", record.publish, db, tables, failed + notes + gaps, design.selections)
        published.append(record.name)
    return _summary(db, published, errors)


def _explained(failures: list[Failure], folds: int, *, in_full: bool = False) -> str:
    first = failures[0]
    detail = f" {first.detail}" if in_full and first.detail else ""
    return f"{first.name} failed in {len(failures)} of {folds} folds, and is left out. {first.cause}{detail}"


def _leaving_out(layout: Layout, stem: str) -> dict[str | None, Layout]:
    return {
        f"{stem}-without-{cohort}": replace(
            layout, train=[c for c in layout.train if c != cohort], test=[cohort, *layout.test]
        )
        for cohort in layout.train
    }


def _summary(db: store.Database, names: list[str], errors: dict[str, str]) -> Benchmarked:
    with store.read(db) as con:
        records = store.rows(con, "FROM runs WHERE list_contains(?, run) ORDER BY started_at", names)
        board = read_leaderboard(con, names, stored_task(json.loads(records[0]["settings"])))
    notes = dict.fromkeys(note for record in records for note in json.loads(record["notes"]))
    return Benchmarked(",".join(names), board, any(record["simulated"] for record in records), list(notes), errors)


def _check_cohorts(train: list[str], test: list[str], leave_one_out: bool) -> None:
    if leave_one_out and len(train) < 2:
        raise UserError("--leave-one-out needs two or more cohorts in --train.")
    if not train:
        raise UserError("Name at least one cohort with --train.")
    if both := set(train) & set(test):
        raise UserError(f"'{min(both)}' is in --train and in --test. A training cohort is already cross-validated.")


def _choose_models(
    models: Model | Sequence[Model] | None,
) -> tuple[dict[str, type[Forecaster]], list[str]]:
    chosen, notes = {}, []
    # A pipeline or a forest can be iterated over too.
    is_one = not isinstance(models, Iterable | None) or (is_estimator(models) and not isinstance(models, tuple))
    try:
        asked: list = [models] if is_one else as_list(cast(Iterable, models))
    except TypeError:
        raise UserError("benchmark: models must be a model, or a flat list of models.") from None
    for name, model in map(get_model, asked or BUILT_IN):
        if name in chosen:
            raise UserError(
                f"Two models are named '{name}'. Give each class its own name, or pass ('name', estimator)."
            )
        if not (reason := model.unavailable()):
            chosen[name] = model
        elif asked:
            raise UserError(f"Cannot train {name}: {reason}")
        else:
            notes.append(f"{name} was left out: {reason}")
    return chosen, notes


def _with_hardware(plan: Plan, device: str, precision: str, *, remote: bool) -> Plan:
    """The plan with "auto" settled for this machine. A cluster uses GPUs only when told to."""
    require_known("device", device, ["auto", "cpu", "cuda"])
    require_known("precision", precision, ["auto", "float32"])
    import torch

    from cohortcast.models.training.stack import fastest_precision

    if device == "cuda" and not remote and not torch.cuda.is_available():
        raise UserError("torch finds no CUDA GPU here. Use --device cpu or --device auto.")
    if device == "auto":
        device = "cuda" if not remote and torch.cuda.is_available() else "cpu"
    return replace(plan, device=device, precision=fastest_precision(device) if precision == "auto" else precision)
