"""Scoring forecasts and classifications, fold by fold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.evaluation.slices import Slice
from cohortcast.models.paper import wording
from cohortcast.models.task import LEVELS, PROBABILITIES, Target, Task
from cohortcast.models.training import metrics

Columns = dict[str, np.ndarray]
# A metric's name, its value, and the number of people behind it.
Score = tuple[str, float, int]


def score_slice(part: Slice) -> pd.DataFrame:
    """A row per model, fold and metric. A metric that cannot be computed has none."""
    rows = [
        (model, fold, metric, value, people)
        for model in part.answers
        for fold, truth, forecast in part.by_fold(model)
        for metric, value, people in score(truth, forecast, part.task, full=part.analysis in ("overall", "year"))
        if np.isfinite(value)
    ]
    return pd.DataFrame(rows, columns=["model", "fold", "metric", "value", "people"]).assign(**part.labels)


def score(truth: Columns, forecast: Columns, task: Task, *, full: bool = False) -> Iterator[Score]:
    """`truth` has `person` and each target's column. `full` adds the metrics of uncertainty."""
    for target in task.targets:
        yield from (_of_classes if target.kind == "ordinal" else _of_values)(target, truth, forecast, full)


def _of_classes(target: Target, truth: Columns, forecast: Columns, full: bool) -> Iterator[Score]:
    known = ~np.isnan(truth[target.column])
    if known.any():
        classes, people = truth[target.column][known], len(np.unique(truth["person"][known]))
        probabilities = np.column_stack([forecast[name][known] for name in PROBABILITIES])
        yield "mauc", metrics.mauc(classes, probabilities), people
        yield "bca", metrics.bca(classes, probabilities), people
        if full:
            yield "brier", metrics.brier(classes, probabilities), people
            yield "calibration_error", metrics.calibration_error(classes, probabilities), people


def _of_values(target: Target, truth: Columns, forecast: Columns, full: bool) -> Iterator[Score]:
    name, found = target.name, truth[target.column]
    errors = metrics.person_means(truth["person"], np.abs(forecast[name] - found))
    if not len(errors):
        return
    yield target.metric, errors.mean(), len(errors)
    seen = ~np.isnan(found)
    for suffix in (suffix for suffix in LEVELS if full and f"{name}_lower{suffix}" in forecast):
        lower, upper = (forecast[f"{name}_{side}{suffix}"][seen] for side in ("lower", "upper"))
        inside = np.where(np.isnan(lower), np.nan, (lower <= found[seen]) & (found[seen] <= upper))
        yield target.metric_of(f"coverage{suffix}"), inside.mean(), len(errors)
        yield target.metric_of(f"width{suffix}"), (upper - lower).mean(), len(errors)


def classification_scores(y: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    """The conversion study's five metrics, with pMCI as the positive class; none unless both classes are there."""
    if np.isnan(probability).any() or y.all() or not y.any():
        return {}
    right = (probability > 0.5) == y
    rates = {"sensitivity": right[y == 1].mean(), "specificity": right[y == 0].mean()}
    auc = metrics.auc(probability[y == 1], probability[y == 0])
    return {"balanced_accuracy": sum(rates.values()) / 2, "auc": auc, "accuracy": right.mean(), **rates}


def explain_gaps(overall: Slice) -> Iterator[str]:
    """Why a cohort or a model has no score for a target."""
    for target in overall.task.targets:
        truth, lacks = overall.truth[target.column], f"{overall.cohort} has no {target.metric}"
        if np.isnan(truth).all():
            yield f"{lacks}: no target visit has a {wording(target).finding}."
        elif target.kind == "ordinal" and not metrics.class_pairs(truth):
            yield f"{lacks}: its target visits have only one diagnosis."
        elif silent := [model for model, own in overall.answers.items() if np.isnan(own[target.outputs[0]]).any()]:
            yield (
                f"{lacks}, in some or all folds, for {', '.join(silent)}: the training data lacks what the model "
                "needs to forecast it, or the model does not give it."
            )
