"""Comparing every pair of models on a slice, by the test that suits it."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from cohortcast.evaluation.significance import Ranked, Result, benjamini_hochberg, mauc_parts, swap_tests, t_test
from cohortcast.evaluation.slices import Slice
from cohortcast.models.task import PROBABILITIES
from cohortcast.models.training import metrics

# Model a, model b, the metric, the test, the number of people, and the result.
Row = tuple[str, str, str, str, int, Result]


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


def _within(part: Slice, scores: pd.DataFrame, folds: int) -> Iterator[Row]:
    models, compared = list(part.answers), ["mauc", "bca", *(target.metric for target in part.task.continuous)]
    table = np.full((len(compared), len(models), folds, 2), np.nan)
    for model, fold, metric, value, people in scores[["model", "fold", "metric", "value", "people"]].to_numpy():
        if metric in compared:
            table[compared.index(metric), models.index(model), fold] = value, people
    for metric, values in zip(compared, table, strict=True):
        for a, b in combinations(range(len(models)), 2):
            differences = values[a, :, 0] - values[b, :, 0]
            if (both := ~np.isnan(differences)).sum() > 1:
                result = t_test(differences[both], overlap=1 / (folds - 2))
                yield models[a], models[b], metric, "corrected resampled t", int(values[a, both, 1].sum()), result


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
