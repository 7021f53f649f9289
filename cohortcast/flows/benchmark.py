"""Cross-validating models on the training cohorts, and applying them to the test cohorts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Literal

from cohortcast.console.progress import log
from cohortcast.errors import UserError, require_between, some
from cohortcast.evaluation import joining, run_record
from cohortcast.evaluation.choices import choose_models, with_hardware
from cohortcast.evaluation.design import Design, Setup
from cohortcast.evaluation.leaderboard import Benchmarked, summarise
from cohortcast.evaluation.reading import read_design
from cohortcast.evaluation.results import Results, design_rows, hardware, tabulate
from cohortcast.evaluation.slices import whole_slices
from cohortcast.evaluation.stored_runs import read_runs, require_same_data
from cohortcast.evaluation.training import train_all
from cohortcast.models.ensemble import training_profile
from cohortcast.models.paper import PAPER, stored_task
from cohortcast.models.protocol import ABOUT, Forecaster
from cohortcast.models.registry import Model
from cohortcast.models.task import TIME_TO_DEMENTIA, Task
from cohortcast.models.training.failures import Failure
from cohortcast.models.training.search import Budget, Plan
from cohortcast.runtime.arguments import as_list, check_numbers
from cohortcast.runtime.engine import step, verb
from cohortcast.schema import store

FOLDS = {"quick": 5, "tuned": 20, "paper": 20}
Names = str | Sequence[str]


@verb
def benchmark(
    train: Names = (),
    test: Names = (),
    models: Model | Sequence[Model] | None = None,
    *,
    run: str | None = None,
    budget: Budget = "quick",
    folds: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    targets: Names = (),
    markers: Names = (),
    landmark: float | None = None,
    harmonise: bool = False,
    importance: bool = False,
    leave_one_out: bool = False,
    precision: Literal["auto", "float32"] = "auto",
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
        The name to store the results under. An interrupted run of that name is resumed. A finished one is joined
        by those of `models` that it lacks, under its own settings.
    budget
        "quick": 5 folds, fixed settings and early stopping. "tuned": 20 folds, and a short search of the published
        spaces by successive halving. "paper": the published protocol.
    folds, trials
        Override the budget's numbers of folds, and of tuning trials per fold.
    seed
        Seeds the folds, the tuning and the training.
    device
        "auto", "cpu" or "cuda".
    targets
        What to forecast: "diagnosis", "dementia" (the time to it), or any numeric measure. By default, the paper's
        three and "dementia", as far as the training cohorts and the models allow.
    markers
        More measures for the L2C features: catalogued ones, or those that a mapping declares.
    landmark
        A month since each person's first timepoint. What had been recorded by then predicts all that follows, in
        place of the half split. "dementia" is always judged from a landmark, 0 by default.
    harmonise
        Put each test cohort's volumes on the training scale, by its people's first scans. Errors stay in its own units.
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

    Examples
    --------
    >>> result = cohortcast.benchmark("adni", "aibl", ["carry-forward", "l2c-delta"], run="sb", targets="cdr_sb")
    >>> result.leaderboard
    >>> cohortcast.benchmark(models="mixed", run="sb")
    """
    check_numbers(folds=folds, trials=trials, seed=seed, in_flight=in_flight, workers=workers)
    if landmark is not None:
        require_between("--landmark", landmark, 0, 1200)
    asked = Setup(
        as_list(train),
        as_list(test),
        folds or 0,
        seed,
        as_list(markers),
        importance,
        landmark,
        as_list(targets),
        harmonise,
    )
    chosen, notes = choose_models(models)
    plan = Plan(budget, trials, seed, in_flight=in_flight)
    training = _Training(chosen, plan, device, precision, workers, cluster, notes)
    with store.read_current(db) as con:
        finished = read_runs(con, ["benchmark"])
    series = _leaving_out(asked, run or "benchmark") if leave_one_out else {run: asked}
    if models is not None and series.keys() <= finished.keys():
        joined = [(finished[str(name)], own) for name, own in series.items()]
        if lacking := [(record, own) for record, own in joined if chosen.keys() - _settled(record, leave_one_out)]:
            for record, own in lacking:
                joining.require_agreeing(record, own, budget)
            for record, _ in lacking:
                _join(db, record, replace(training))
            return summarise(db, [record["run"] for record, _ in joined], training.errors)
    _check_cohorts(asked.train, asked.test, leave_one_out)
    if harmonise and not (asked.test or leave_one_out):
        raise UserError("--harmonise moves the volumes of other cohorts. Name one with --test, or leave it out.")
    setups = {name: replace(own, folds=folds or FOLDS[budget]) for name, own in series.items()}
    # A series that was interrupted goes on with its unfinished runs.
    for name in setups.keys() - finished.keys() or setups:
        run_record.require_free(db, name)
    names = [_run(db, name, own, training, is_done=name in finished) for name, own in setups.items()]
    return summarise(db, names, training.errors)


@dataclass
class _Training:
    """The models to train and how, and what went wrong."""

    models: dict[str, type[Forecaster]]
    plan: Plan
    device: str
    precision: str
    workers: int | None
    cluster: str | None
    notes: list[str]
    errors: dict[str, str] = field(default_factory=dict)

    def for_task(self, task: Task) -> "_Training":
        """Without the models that forecast none of its targets."""
        able = {
            name: model
            for name, model in self.models.items()
            if model.gives_courses(task) or (task.dementia and model.has_hazards())
        }
        if not able:
            raise UserError(f"{some(self.models)} cannot forecast any of this run's targets. Choose other --models.")
        idle = [name for name in self.models if name not in able]
        note = f"Left out, as forecasting none of this run's targets: {some(idle, 20)}."
        return replace(self, models=able, notes=self.notes + [note] * bool(idle))

    def settle(self) -> dict:
        """Settle the hardware, and return what a run records of the training."""
        # That imports torch, which only the models that can use a GPU have reason to wait for.
        if self.device == "cuda" or any(model.uses_gpu for model in self.models.values()):
            self.plan = with_hardware(self.plan, self.device, self.precision, remote=bool(self.cluster))
        plan = self.plan
        return {
            "requested": list(self.models),
            "trials": {name: model.trial_count(plan) for name, model in self.models.items()},
            "trials_asked": plan.trials,
            "budget": plan.budget,
            "in_flight": plan.in_flight,
            "device": plan.device,
            "precision": plan.precision,
        }

    def run(self, design: Design, record: run_record.Run) -> tuple[Results, list[str]]:
        """The results, and the notes on the models."""
        folds = design.setup.folds
        log.info(f"Run '{record.name}': {len(self.models)} model(s), {folds} folds, {len(design.people):,} people.")
        train = partial(train_all, design.cv, self.models, self.plan, record.folder, self.workers, self.cluster)
        # On a cluster each fold is a task of its own.
        results, failures = train() if self.cluster else step("train", train)
        self.errors.update({name: _explained(own, folds, in_full=True) for name, own in failures.items()})
        if not results:
            raise UserError("\n".join(["No model could be trained, so nothing was stored.", *self.errors.values()]))
        about = [own[0].params[ABOUT] for own in results.values() if ABOUT in own[0].params]
        return results, [*(_explained(own, folds) for own in failures.values()), *about, *self.notes]


def _settled(record: dict, in_series: bool) -> list[str]:
    """The models that a run need not train. One that failed may be tried again, but not when a series resumes."""
    return record["settings"]["models"] + (record["settings"].get("requested", []) if in_series else [])


def _run(db: store.Database, name: str | None, setup: Setup, training: _Training, *, is_done: bool) -> str:
    hazards = any(model.has_hazards() for model in training.models.values())
    # A run of models with nothing but hazards has no other target.
    if not setup.targets and not any(model.gives_courses(PAPER) for model in training.models.values()):
        setup = replace(setup, targets=[TIME_TO_DEMENTIA])
    design = step("design", read_design, db, setup, hazards=hazards)
    training = training.for_task(design.task)
    if design.task.targets and not any(model.gives_courses(design.task) for model in training.models.values()):
        names = some(target.name for target in design.task.targets)
        raise UserError(f"None of these models forecasts {names}. Add one to --models, or pass --targets dementia.")
    settings = asdict(setup) | training.settle()
    settings |= {"targets": design.trained_targets, "task": design.task.to_dict()}
    settings |= {"pooled_over": design.cv.histories.fewest, "crosswalks": design.crosswalks}
    if is_done:
        return run_record.require_same(db, str(name), settings, design.fingerprint)
    with run_record.begin(db, name, "benchmark", settings, design.fingerprint) as record:
        record.training_profile = training_profile(design.cv.histories)
        results, notes = training.run(design, record)
        record.settings |= {"models": list(results), "hardware": hardware(results)}
        tables, gaps = step("score", tabulate, design, results, whole_slices(design, results), {})
        step("publish", record.publish, db, [*design_rows(design), *tables], notes + gaps, design.selections)
    return record.name


def _join(db: store.Database, finished: dict, training: _Training) -> None:
    own, given = finished["settings"], training.models
    design = step("design", read_design, db, Setup.of_run(own), stored_task(own))
    require_same_data(finished, design.fingerprint)
    trials = own["trials_asked"] if training.plan.trials is None else training.plan.trials
    training.plan = Plan(own["budget"], trials, own["seed"], in_flight=own["in_flight"])
    training.models = {name: model for name, model in given.items() if name not in own["models"]}
    training = training.for_task(design.task)
    settings, data = own | training.settle() | {"models": list(training.models)}, finished["data_fingerprint"]
    log.info(f"Adding {some(training.models)} to the run '{finished['run']}', under its {own['budget']} budget.")
    # Until they have joined, their finished folds are kept as those of a run of their own.
    with run_record.begin(db, "+".join([finished["run"], *training.models]), "benchmark", settings, data) as record:
        results, notes = training.run(design, record)
        earlier = step("forecast again", joining.forecast_again, db, finished, design, given, training.plan)
        added = {key: settings[key] for key in ("requested", "trials")} | {"hardware": hardware(results)}
        step("publish", joining.join, db, finished, design, earlier, results, added, notes)
        record.discard()


def _explained(failures: list[Failure], folds: int, *, in_full: bool = False) -> str:
    first = failures[0]
    detail = f" {first.detail}" if in_full and first.detail else ""
    return f"{first.name} failed in {len(failures)} of {folds} folds, and is left out. {first.cause}{detail}"


def _leaving_out(setup: Setup, stem: str) -> dict[str | None, Setup]:
    return {
        f"{stem}-without-{cohort}": replace(
            setup, train=[c for c in setup.train if c != cohort], test=[cohort, *setup.test]
        )
        for cohort in setup.train
    }


def _check_cohorts(train: list[str], test: list[str], leave_one_out: bool) -> None:
    if leave_one_out and len(train) < 2:
        raise UserError("--leave-one-out needs two or more cohorts in --train.")
    if not train:
        raise UserError("Name at least one cohort with --train, or a finished --run and the --models to add to it.")
    if both := set(train) & set(test):
        raise UserError(f"'{min(both)}' is in --train and in --test. A training cohort is already cross-validated.")
