"""Scoring forecasts, fold by fold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.evaluation.slices import Slice
from cohortcast.models.task import LEVELS, PROBABILITIES
from cohortcast.models.training import metrics

# The word for each forecast value in a metric's name.
STEMS = {"mmse": "mmse", "ventricles_icv": "ventricles"}
Columns = dict[str, np.ndarray]


def score_slice(part: Slice) -> pd.DataFrame:
    """A row per model, fold and metric. A metric that cannot be computed has none."""
    rows = [
        (model, fold, metric, value, people)
        for model in part.answers
        for fold, truth, forecast in part.by_fold(model)
        for metric, value, people in score(truth, forecast, full=part.analysis in ("overall", "year"))
        if np.isfinite(value)
    ]
    return pd.DataFrame(rows, columns=["model", "fold", "metric", "value", "people"]).assign(**part.labels)


def score(truth: Columns, forecast: Columns, *, full: bool = False) -> Iterator[tuple[str, float, int]]:
    """Each metric's name, its value, and the number of people behind it. `full` adds those of uncertainty."""
    known = ~np.isnan(truth["dx"])
    if known.any():
        classes, people = truth["dx"][known], len(np.unique(truth["person"][known]))
        probabilities = np.column_stack([forecast[name][known] for name in PROBABILITIES])
        yield "mauc", metrics.mauc(classes, probabilities), people
        yield "bca", metrics.bca(classes, probabilities), people
        if full:
            yield "brier", metrics.brier(classes, probabilities), people
            yield "calibration_error", metrics.calibration_error(classes, probabilities), people
    for name, stem in STEMS.items():
        errors = metrics.person_means(truth["person"], np.abs(forecast[name] - truth[name]))
        if len(errors):
            yield f"{stem}_mae", errors.mean(), len(errors)
        for suffix in (suffix for suffix in LEVELS if full and len(errors) and f"{name}_lower{suffix}" in forecast):
            seen = ~np.isnan(truth[name])
            lower, upper = (forecast[f"{name}_{side}{suffix}"][seen] for side in ("lower", "upper"))
            inside = np.where(np.isnan(lower), np.nan, (lower <= truth[name][seen]) & (truth[name][seen] <= upper))
            yield f"{stem}_coverage{suffix}", inside.mean(), len(errors)
            yield f"{stem}_width{suffix}", (upper - lower).mean(), len(errors)


def explain_gaps(overall: Slice) -> Iterator[str]:
    """Why a cohort or a model has no score for a target."""
    for column, target, metric, what in [
        ("p_cn", "dx", "mauc", "diagnosis"),
        ("mmse", "mmse", "mmse_mae", "MMSE"),
        ("ventricles_icv", "ventricles_icv", "ventricles_mae", "scan with ventricles and ICV"),
    ]:
        truth = overall.truth[target]
        if np.isnan(truth).all():
            yield f"{overall.cohort} has no {metric}: no target visit has a {what}."
        elif target == "dx" and not metrics.class_pairs(truth):
            yield f"{overall.cohort} has no {metric}: its target visits have only one diagnosis."
        elif silent := [model for model, answer in overall.answers.items() if np.isnan(answer[column]).any()]:
            yield (
                f"{overall.cohort} has no {metric}, in some or all folds, for {', '.join(silent)}: "
                "the training data lacks what the model needs to forecast it."
            )
