"""Comparing every pair of models or experiments, by the test that suits it."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import TypeVar

import numpy as np
import pandas as pd

from cohortcast.evaluation.intervals import Score, averaged
from cohortcast.evaluation.significance import Ranked, Result, benjamini_hochberg, mauc_parts, swap_tests, t_test
from cohortcast.evaluation.slices import Slice
from cohortcast.models.task import PROBABILITIES
from cohortcast.models.training import metrics

# Model a, model b, the metric, the test, the number of people, and the result.
Row = tuple[str, str, str, str, int, Result]
Name = TypeVar("Name")
_RESAMPLED = "corrected resampled t"


def compare_slice(part: Slice, scores: pd.DataFrame, folds: int, seed: int) -> list[dict]:
    found = [*_errors(part), *_diagnoses(part, seed)] if part.external else _within(part, scores, folds)
    family = {"overall": "cross-cohort" if part.external else "within-cohort"}.get(part.analysis, part.analysis)
    return [
        # The paper's families hold its three metrics, so BCA forms families of its own.
        {"model_a": a, "model_b": b, "metric": metric, "test": test, "people": people}
        | {"family": f"{family} bca" if metric == "bca" else family, **part.labels, **result._asdict()}
        for a, b, metric, test, people, result in found
    ]


def with_q_values(rows: list[dict]) -> pd.DataFrame:
    """The rows as a frame, with Benjamini-Hochberg q-values within each `family`."""
    frame = pd.DataFrame(rows)
    if rows:
        frame["q_value"] = frame.groupby("family")["p_value"].transform(benjamini_hochberg)
    return frame


def compare_experiments(scores: pd.DataFrame, train: int, test: int) -> Iterator[dict]:
    """Between the feature sets of one classifier, and between classifiers on one set, over splits of these sizes."""
    for metric in ("auc", "balanced_accuracy"):
        table = scores[scores["metric"] == metric].pivot(index="split", columns=["model", "features"], values="value")
        for a, b, _, result in _resampled(dict(zip(table.columns, table.to_numpy().T, strict=True)), test / train):
            if a[0] == b[0] or a[1] == b[1]:
                names = dict(zip(["model_a", "features_a", "model_b", "features_b"], (*a, *b), strict=True))
                yield names | {"metric": metric, "test": _RESAMPLED, "people": train + test, **result._asdict()}


def compare_risks(scored: dict[str, dict[int, list[Score]]], folds: int, *, external: bool) -> Iterator[dict]:
    """Each pair of models, from their scores by fold."""
    for (a, b), metric in product(combinations(scored, 2), ("auc", "brier")):
        first, second = ([own for fold in scored[m].values() for own in fold if own.metric == metric] for m in (a, b))
        if external and first:
            one, other = averaged(metric, first), averaged(metric, second)
            influence = np.bincount(one.person, one.influence - other.influence)[np.unique(one.person)]
            test, people, result = "paired t", one.people, t_test(one.value - other.value + influence * one.people)
        elif len(first) > 1:
            differences = np.array([one.value - other.value for one, other in zip(first, second, strict=True)])
            test, people, result = _RESAMPLED, averaged(metric, first).people, t_test(differences, 1 / (folds - 2))
        else:
            continue
        yield {"model_a": a, "model_b": b, "metric": metric, "test": test, "people": people, **result._asdict()}


def _resampled(scores: dict[Name, np.ndarray], overlap: float) -> Iterator[tuple[Name, Name, np.ndarray, Result]]:
    """Each pair, the folds in which both have a score, and the test of their differences there."""
    for a, b in combinations(scores, 2):
        differences = scores[a] - scores[b]
        if (both := ~np.isnan(differences)).sum() > 1:
            yield a, b, both, t_test(differences[both], overlap)


def _within(part: Slice, scores: pd.DataFrame, folds: int) -> Iterator[Row]:
    models, compared = list(part.answers), ["mauc", "bca", *(target.metric for target in part.task.continuous)]
    values, people = np.full((2, len(compared), len(models), folds), np.nan)
    for model, fold, metric, value, count in scores[["model", "fold", "metric", "value", "people"]].to_numpy():
        if metric in compared:
            at = compared.index(metric), models.index(model), fold
            values[at], people[at] = value, count
    for metric, own, counts in zip(compared, values, people, strict=True):
        for a, b, both, result in _resampled(dict(zip(models, own, strict=True)), 1 / (folds - 2)):
            yield a, b, metric, _RESAMPLED, int(counts[models.index(a), both].sum()), result


def _errors(part: Slice) -> Iterator[Row]:
    for target in part.task.continuous:
        truth = part.truth[target.column]
        errors = {
            model: metrics.person_means(part.truth["person"], np.abs(answer[target.name] - truth).mean(axis=0))
            for model, answer in part.answers.items()
        }
        for a, b in combinations([model for model in errors if len(errors[model]) > 1], 2):
            yield a, b, target.metric, "paired t", len(errors[a]), t_test(errors[a] - errors[b])


def _diagnoses(part: Slice, seed: int) -> Iterator[Row]:
    if not part.task.has_diagnosis:
        return
    known = ~np.isnan(part.truth["dx"])
    classes = part.truth["dx"][known]
    people, owner = np.unique(part.truth["person"][known], return_inverse=True)
    forecasts = {
        model: np.stack([answer[p][:, known] for p in PROBABILITIES], 2) for model, answer in part.answers.items()
    }
    forecasts = {model: values for model, values in forecasts.items() if not np.isnan(values).any()}
    if not metrics.class_pairs(classes) or len(people) < 2 or len(forecasts) < 2:
        return
    ranked = {model: Ranked(classes, values) for model, values in forecasts.items()}
    credits = {
        model: np.mean([metrics.bca_credits(classes, f) for f in values], 0) for model, values in forecasts.items()
    }
    tests, parts = [], []
    for a, b in combinations(forecasts, 2):
        gain = credits[a] - credits[b]
        centred = gain - pd.Series(gain).groupby(classes).transform("mean").to_numpy()
        tests += [(a, b, "mauc"), (a, b, "bca")]
        parts += [mauc_parts(ranked[a], ranked[b], len(classes)), (gain, centred)]
    weights, influence = np.array([[np.bincount(owner, values) for values in pair] for pair in parts]).transpose(
        1, 2, 0
    )
    for test, result in zip(tests, swap_tests(weights, influence, seed), strict=True):
        yield *test, "permutation", len(people), result
