"""The unit of work: tune one model on some folds, and forecast everyone that they are tested on."""

import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cohortcast.evaluation.design import Work
from cohortcast.models.panel import Objective
from cohortcast.models.protocol import Forecaster, checked_forecast
from cohortcast.models.search import Params, Plan, Tuned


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
    validation_score: float
    seconds: float
    # For each of the work's panels: the forecasts of the people that this fold is tested on.
    forecasts: list[pd.DataFrame]
    remarks: list[dict[str, int]]


def done_file(checkpoints: Path, fold: int) -> Path:
    return checkpoints / f"{fold}.done"


def run_folds(work: Work, task: FoldTask) -> list[FoldResult]:
    started, tuned = time.perf_counter(), dict(task.done)
    if pending := [work.fold(number) for number in task.folds if number not in tuned]:
        tuned |= zip((fold.number for fold in pending), task.model.tune(pending, task.plan), strict=True)
    seconds, results = (time.perf_counter() - started) / len(task.folds), []
    for number in task.folds:
        # Results come from the saved model, so they are what anyone who loads it will get.
        model, fold = task.model.from_archive(tuned[number].archive, task.plan), work.fold(number)
        train_visits = work.histories.visits[work.histories.visits["person"].isin(fold.train_people)]
        score = Objective(train_visits, fold.validation)(checked_forecast(task.name, model, fold.validation))
        panels = [panel.of(work.tested_by(number)) for panel in work.panels]
        forecasts = [checked_forecast(task.name, model, panel) for panel in panels]
        remarks = [model.remarks(panel) if len(panel.pairs) else {} for panel in panels]
        results.append(FoldResult(task.name, number, tuned[number], model.params, score, seconds, forecasts, remarks))
    return results
