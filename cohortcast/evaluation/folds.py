"""The unit of work: tune one model on some folds, and forecast everyone that they are tested on."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cohortcast.evaluation.design import CrossValidation
from cohortcast.models.panel import Objective
from cohortcast.models.protocol import Forecaster, checked_forecast, checked_hazards
from cohortcast.models.training.failures import Failure, is_models_own
from cohortcast.models.training.search import Params, Plan, Tuned
from cohortcast.models.training_scale import on_own_scale


@dataclass
class FoldTask:
    name: str
    model: type[Forecaster]
    folds: list[int]
    plan: Plan
    # The folds that an earlier, interrupted run finished.
    done: dict[int, Tuned]


@dataclass
class FoldResult:
    name: str
    fold: int
    tuned: Tuned
    params: Params
    hardware: str
    validation_score: float | None
    seconds: float
    # For each test set: the forecasts of the people that this fold is tested on.
    forecasts: list[pd.DataFrame]
    remarks: list[dict[str, int]]
    # Of those at the landmark whom this fold is tested on.
    hazards: np.ndarray | None


def done_file(checkpoints: Path, fold: int) -> Path:
    return checkpoints / f"{fold}.done"


def run_folds(cv: CrossValidation, task: FoldTask) -> list[FoldResult] | list[Failure]:
    """A failure is returned, not raised, so that it reaches the caller alike from any process, and Prefect never."""
    # On a busy machine, threads that wait for each other make small matrices ten times slower.
    with threadpool_limits(task.plan.threads, "blas"):
        return _run_folds(cv, task)


def _run_folds(cv: CrossValidation, task: FoldTask) -> list[FoldResult] | list[Failure]:
    started, tuned, doing = time.perf_counter(), dict(task.done), "training"
    try:
        if pending := [number for number in task.folds if number not in tuned]:
            tuned |= zip(pending, _trained(cv, task, pending), strict=True)
        seconds, results = (time.perf_counter() - started) / len(task.folds), []
        for number in task.folds:
            # Results come from the saved model, so they are what anyone who loads it will get.
            doing = "loading"
            model = task.model.from_archive(tuned[number].archive, task.plan)
            doing = "forecasting"
            results.append(_tested(cv, task.name, model, number, tuned[number], seconds))
    # A plug-in's library may even call sys.exit.
    except (Exception, SystemExit) as error:
        if not is_models_own(error):
            raise
        return [Failure.of(task.name, number, doing, error) for number in task.folds]
    return results


def _trained(cv: CrossValidation, task: FoldTask, numbers: list[int]) -> Iterator[Tuned]:
    kind, courses = task.model, task.model.gives_courses(cv.histories.task)
    tuned = (
        kind.tune([cv.fold(number) for number in numbers], task.plan) if courses else [Tuned(b"", [])] * len(numbers)
    )
    for number, own in zip(numbers, tuned, strict=True):
        if cv.risks and kind.has_hazards():
            model = kind.from_archive(own.archive, task.plan) if courses else kind(None, task.plan)
            model.task = cv.histories.task
            model.fit_hazards(*cv.risks.fold(number)[:2])
            own = Tuned(model.to_archive(), own.trials)
        yield own


def _tested(cv: CrossValidation, name: str, model: Forecaster, number: int, tuned: Tuned, seconds: float) -> FoldResult:
    hazards = checked_hazards(name, model, cv.risks.fold(number)[2]) if cv.risks and model.has_hazards() else None
    # Settings that cannot be stored fail here, as this model's fault.
    params = json.loads(json.dumps(model.params))
    result = FoldResult(name, number, tuned, params, model.hardware, None, seconds, [], [], hazards)
    if not model.gives_courses(cv.histories.task):
        return result
    fold = cv.fold(number)
    train_visits = cv.histories.visits[cv.histories.visits["person"].isin(fold.train_people)]
    result.validation_score = Objective(train_visits, fold.validation)(checked_forecast(name, model, fold.validation))
    for panel in (panel.of(cv.tested_by(number)) for panel in cv.panels):
        forecast = checked_forecast(name, model, panel)
        result.forecasts.append(on_own_scale(forecast, panel.pairs["person"], cv.factors, panel.task))
        counts = model.remarks(panel) if len(panel.pairs) else {}
        result.remarks.append({what: int(count) for what, count in counts.items()})
    return result
