"""Sharing out a benchmark's models and folds as tasks, with progress, and keeping what has finished."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from cohortcast.console.progress import log, shown
from cohortcast.evaluation.design import CrossValidation
from cohortcast.evaluation.folds import FoldResult, FoldTask, done_file, run_folds
from cohortcast.models.protocol import Forecaster
from cohortcast.models.training.failures import Failure
from cohortcast.models.training.search import Plan, Tuned
from cohortcast.runtime.workers import WorkerDiedError, require_dask, run_tasks, worth_starting
from cohortcast.schema import access


def train_all(
    cv: CrossValidation,
    models: dict[str, type[Forecaster]],
    plan: Plan,
    folder: Path,
    workers: int | None,
    cluster: str | None,
) -> tuple[dict[str, list[FoldResult]], dict[str, list[Failure]]]:
    """Each model's results or its failures, in order of fold. Models are compared on the same folds, so one that
    fails in any has no results.
    """
    tasks = _tasks(cv, models, plan, folder)
    progress = _Progress(cv, tasks)
    workers = worth_starting(workers, progress.seconds, len(tasks))
    # The longest go first, so that no core is left with one at the end.
    tasks.sort(key=progress.estimate, reverse=True)
    progress.start(workers)

    def run(some: list[FoldTask]) -> Generator:
        if cluster:
            return _on_cluster(cluster, cv, some, progress)
        return run_tasks(run_folds, cv, some, workers, progress.tick, in_turn=lambda task: task.plan.device != "cpu")

    results: dict[str, list[FoldResult]] = {name: [] for name in models}
    failures: dict[str, list[Failure]] = {name: [] for name in models}
    checkpoints = {task.name: task.plan.checkpoints or folder for task in tasks}
    with closing(progress.bar), closing(_outliving_workers(run, tasks)) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                failures[outcome.name].append(outcome)
            else:
                outcome.tuned.write(done_file(checkpoints[outcome.name], outcome.fold))
                results[outcome.name].append(outcome)
            progress.finish(outcome)
    in_order = partial(sorted, key=lambda outcome: outcome.fold)
    return (
        {name: in_order(folds) for name, folds in results.items() if not failures[name]},
        {name: in_order(folds) for name, folds in failures.items() if folds},
    )


def _outliving_workers(run: Callable[[list[FoldTask]], Generator], tasks: list[FoldTask]) -> Generator:
    """Each fold's outcome. A dead worker does not say whose task killed it, so the models then go on one at a time."""
    left = {(task.name, task.folds[0]): task for task in tasks}
    try:
        with closing(run(tasks)) as finished:
            for outcomes in finished:
                del left[outcomes[0].name, outcomes[0].fold]
                yield from outcomes
    except WorkerDiedError as error:
        names = dict.fromkeys(task.name for task in left.values())
        if len(names) > 1:
            for name in names:
                yield from _outliving_workers(run, [task for task in left.values() if task.name == name])
        else:
            yield from (Failure(task.name, fold, str(error)) for task in left.values() for fold in task.folds)


def _on_cluster(address: str, cv: CrossValidation, tasks: list[FoldTask], progress: "_Progress") -> Generator:
    require_dask()
    from cohortcast.runtime.cluster import run_on_cluster

    return run_on_cluster(address, run_folds, cv, tasks, progress.tick)


def _tasks(cv: CrossValidation, models: dict[str, type[Forecaster]], plan: Plan, folder: Path) -> list[FoldTask]:
    tasks, folds = [], list(range(cv.folds))
    for number, (name, model) in enumerate(models.items()):
        own = folder / str(number)
        access.make_folder(own, folder)
        # On a CPU a task is one fold on one thread, so results do not depend on the number of cores.
        own_plan = replace(plan, checkpoints=own, threads=1, device=plan.device if model.uses_gpu else "cpu")
        together = model.stacks and own_plan.device == "cuda"
        for group in [folds] if together else [[fold] for fold in folds]:
            done = {fold: tuned for fold in group if (tuned := Tuned.read(done_file(own, fold)))}
            tasks.append(FoldTask(name, model, group, own_plan, done))
    return tasks


class _Progress:
    """A bar in estimated seconds of work, which advances trial by trial."""

    def __init__(self, cv: CrossValidation, tasks: list[FoldTask]) -> None:
        self._pairs = len(cv.histories.pairs) * (cv.folds - 2) / cv.folds
        self._open = {(task.name, fold): task for task in tasks for fold in task.folds if fold not in task.done}
        self._folds, self._banked = cv.folds, 0.0
        self.seconds = sum(self.estimate(task) for task in tasks)
        if resumed := sum(len(task.done) for task in tasks):
            log.info(f"Resuming: {resumed} model folds are already finished.")

    def estimate(self, task: FoldTask) -> float:
        return self._per_fold(task) * (len(task.folds) - len(task.done))

    def start(self, workers: int) -> None:
        if self.seconds / workers > 60:
            log.info(f"Estimated time on {workers} CPU core(s): about {tqdm.format_interval(self.seconds / workers)}.")
        layout = "{percentage:3.0f}% |{bar:20}| {elapsed} gone, {remaining} left"
        # Without a terminal, the lines about each fold are the progress.
        hidden = None if shown() else True
        self.bar = tqdm(total=self.seconds or 1, bar_format=layout, smoothing=0, leave=False, disable=hidden)
        self._started = time.monotonic()

    def finish(self, result: FoldResult | Failure) -> None:
        if task := self._open.pop((result.name, result.fold), None):
            self._banked += self._per_fold(task)
            left = (time.monotonic() - self._started) * max(0, self.seconds / (self._banked or 1) - 1)
            fold = f"fold {result.fold + 1} of {self._folds} {'failed' if isinstance(result, Failure) else 'done'}"
            log.info(f"{result.name}: {fold}; about {tqdm.format_interval(left)} left.")

    def tick(self) -> None:
        if self.bar.disable:
            return
        partly = 0.0
        for (_, fold), task in list(self._open.items()):
            count = task.model.trial_count(task.plan) * task.model.searches
            for path in task.plan.checkpoints.glob(f"{fold}-*.trials") if task.plan.checkpoints else ():
                tuned = Tuned.read(path, with_model=False)
                partly += self._per_fold(task) * len(tuned.trials) / count if tuned else 0
        self.bar.update(min(self._banked + partly, self.bar.total) - self.bar.n)

    def _per_fold(self, task: FoldTask) -> float:
        trials = task.model.trial_count(task.plan)
        return task.model.cost[0 if task.plan.stops_early else 1] * max(trials, 1) * (0.2 + self._pairs / 10_000)
