"""Scoring forecasts and classifications, fold by fold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.evaluation.calibration import Binned
from cohortcast.evaluation.intervals import Score, averaged, interval, mean_score, summed
from cohortcast.evaluation.slices import Slice
from cohortcast.models.paper import wording
from cohortcast.models.task import LEVELS, PROBABILITIES, Target, Task
from cohortcast.models.training import metrics
from cohortcast.schema.catalogue import DIAGNOSES

Columns = dict[str, np.ndarray]
OF_CLASSES = {f"calibration_error_{name.lower()}": name for name in DIAGNOSES}
OF_DIAGNOSIS = ["mauc", "bca", "brier", "calibration_error", *OF_CLASSES]


def score_slice(part: Slice) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row per model, fold and metric, and one per model and metric with its interval over people.

    A metric that cannot be computed has none.
    """
    rows, found = [], dict[tuple[str, str], list[Score]]()
    for model in part.answers:
        for fold, truth, forecast in part.by_fold(model):
            for own in score(truth, forecast, part.task, full=part.analysis in ("overall", "year")):
                rows.append((model, fold, own.metric, own.value, own.people))
                found.setdefault((model, own.metric), []).append(own)
    scores = pd.DataFrame(rows, columns=["model", "fold", "metric", "value", "people"])
    intervals = pd.DataFrame([{"model": key[0], "metric": key[1]} | interval(folds) for key, folds in found.items()])
    return scores.assign(**part.labels), intervals.assign(**part.labels)


def score(truth: Columns, forecast: Columns, task: Task, *, full: bool = False) -> Iterator[Score]:
    """`truth` has `person` and each target's column. `full` adds the metrics of uncertainty."""
    for target in task.targets:
        known = ~np.isnan(truth[target.column])
        given = {name: values[known] for name, values in forecast.items() if name.startswith(tuple(target.outputs))}
        if known.any() and not any(np.isnan(given[name]).any() for name in target.outputs):
            scorer = _of_classes if target.kind == "ordinal" else _of_values
            yield from scorer(target, truth["person"][known], truth[target.column][known], given, full)


def _of_classes(_: Target, person: np.ndarray, classes: np.ndarray, forecast: Columns, full: bool) -> Iterator[Score]:
    probabilities = np.column_stack([forecast[name] for name in PROBABILITIES])
    if pairs := metrics.class_pairs(classes):
        areas = [_auc(person, probabilities[:, i], classes == i, classes == j) for i, j in pairs]
        yield averaged("mauc", areas)
        credits = metrics.bca_credits(classes, probabilities)
        groups = [classes == k for k in np.unique(classes)]
        parts = [mean_score("", person[rows], credits[rows] * rows.sum(), "share") for rows in groups]
        yield summed("bca", parts)._replace(value=metrics.bca(classes, probabilities))
    if full:
        gaps = probabilities - (classes[:, None] == np.arange(len(DIAGNOSES)))
        yield mean_score("brier", person, (gaps**2).sum(axis=1), "size")
        errors = [
            _calibration(name, Binned(k, person, probabilities[:, k], gaps[:, k])) for k, name in enumerate(OF_CLASSES)
        ]
        yield from (averaged("calibration_error", errors), *errors)


def _of_values(target: Target, person: np.ndarray, found: np.ndarray, forecast: Columns, full: bool) -> Iterator[Score]:
    errors = metrics.person_means(person, np.abs(forecast[target.name] - found))
    yield mean_score(target.metric, np.unique(person), errors, "size")
    for suffix in (suffix for suffix in LEVELS if full and f"{target.name}_lower{suffix}" in forecast):
        lower, upper = (forecast[f"{target.name}_{side}{suffix}"] for side in ("lower", "upper"))
        if not np.isnan(upper - lower).any():
            inside = (lower <= found) & (found <= upper)
            yield mean_score(target.metric_of(f"coverage{suffix}"), person, inside, "share")
            yield mean_score(target.metric_of(f"width{suffix}"), person, upper - lower, "size")
            # Gneiting and Raftery's interval score, which is least for the true quantiles.
            missed = (lower - found).clip(0) + (found - upper).clip(0)
            price = upper - lower + 2 / (1 - LEVELS[suffix]) * missed
            yield mean_score(target.metric_of(f"interval_score{suffix}"), person, price, "size")


def classification_scores(person: np.ndarray, y: np.ndarray, probability: np.ndarray) -> list[Score]:
    """The conversion study's five metrics, with pMCI as the positive class; none unless both classes are there."""
    if np.isnan(probability).any() or y.all() or not y.any():
        return []
    right = (probability > 0.5) == y
    rates = [
        mean_score(name, person[y == label], right[y == label], "share")
        for name, label in [("sensitivity", 1), ("specificity", 0)]
    ]
    area, accuracy = _auc(person, probability, y == 1, y == 0), mean_score("accuracy", person, right, "share")
    return [averaged("balanced_accuracy", rates), area, accuracy, *rates]


def _auc(person: np.ndarray, scores: np.ndarray, cases: np.ndarray, controls: np.ndarray) -> Score:
    """With DeLong's influence: how each case does against all controls, and each control against all cases."""
    wins = mean_score("", person[cases], metrics.placements(scores[cases], scores[controls]), "share")
    losses = mean_score("", person[controls], 1 - metrics.placements(scores[controls], scores[cases]), "share")
    return summed("auc", [wins, losses])._replace(value=wins.value)


def _calibration(metric: str, visits: Binned) -> Score:
    """How far a class's probability is from its frequency, averaged over equal bins."""
    signs = np.sign(np.bincount(visits.bins, visits.gaps))[visits.bins]
    return mean_score(metric, visits.person, signs * visits.gaps, "plain")._replace(binned=(visits,))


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
