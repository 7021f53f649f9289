"""Experiments that share one set of people and splits, and their scores and tests."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import StratifiedShuffleSplit

from cohortcast.conversion_study.classifiers import Svm, forests, logistic, tuned_svm
from cohortcast.evaluation.significance import t_test
from cohortcast.models.training import metrics

TEST_SHARE = 0.2
# A classifier and a feature set.
Experiment = tuple[str, str]


def stratified_splits(y: np.ndarray, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedShuffleSplit(count, test_size=TEST_SHARE, random_state=seed).split(y, y))


@dataclass
class Population:
    """Labelled people as numbers: first the training cohort's `inside` rows, then the test cohorts'."""

    y: np.ndarray
    inside: int
    tables: dict[str, np.ndarray]
    splits: list[tuple[np.ndarray, np.ndarray]]
    seed: int
    kernels: dict[str, np.ndarray] = field(default_factory=dict)
    # The transfer SVMs' probabilities, which no split changes.
    transferred: dict[str, np.ndarray] = field(default_factory=dict)

    def tested(self, split: int) -> np.ndarray:
        return np.concatenate([self.splits[split][1], np.arange(self.inside, len(self.y))])


@dataclass
class SplitResult:
    population: int
    split: int
    # For the rows of `Population.tested`; NaN where a test cohort lacks a feature.
    probabilities: dict[Experiment, np.ndarray]
    svms: dict[str, Svm]


def run_split(populations: list[Population], task: tuple[int, int]) -> SplitResult:
    people, (_, split) = populations[task[0]], task
    train, test, seed = people.splits[split][0], people.tested(split), people.seed + split
    filled = {name: np.nan_to_num(table) for name, table in people.tables.items()}
    found = {
        ("forest", name): row
        for name, row in zip(filled, forests([*filled.values()], people.y, train, test, seed), strict=True)
    }
    found |= {("logistic", name): logistic(table, people.y, train, test) for name, table in filled.items()}
    for (_, name), values in found.items():
        values[np.isnan(people.tables[name][test]).any(axis=1)] = np.nan
    svms = {
        name: tuned_svm(kernel[: people.inside, : people.inside], people.y, train, seed)
        for name, kernel in people.kernels.items()
    }
    for name, svm in svms.items():
        found["svm", name] = expit(svm.slope * svm.score(people.kernels[name][test, : people.inside]))
    found |= {("transfer-svm", name): values[test] for name, values in people.transferred.items()}
    return SplitResult(*task, found, svms)


def classification_scores(y: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    """The paper's five metrics, with pMCI as the positive class; none unless both classes are there."""
    if np.isnan(probability).any() or y.all() or not y.any():
        return {}
    right = (probability > 0.5) == y
    rates = {"sensitivity": right[y == 1].mean(), "specificity": right[y == 0].mean()}
    auc = metrics.auc(probability[y == 1], probability[y == 0])
    return {"balanced_accuracy": sum(rates.values()) / 2, "auc": auc, "accuracy": right.mean(), **rates}


def compare(scores: pd.DataFrame, people: Population) -> Iterator[dict]:
    """The corrected resampled t-test between feature sets of one classifier, and between classifiers on one set."""
    train, test = people.splits[0]
    for metric in ("auc", "balanced_accuracy"):
        table = scores[scores["metric"] == metric].pivot(index="split", columns=["model", "features"], values="value")
        columns = dict(zip(table.columns, table.to_numpy().T, strict=True))
        for a, b in combinations(columns, 2):
            if len(table) > 1 and (a[0] == b[0] or a[1] == b[1]):
                names = dict(zip(["model_a", "features_a", "model_b", "features_b"], (*a, *b), strict=True))
                result = t_test(columns[a] - columns[b], overlap=len(test) / len(train))
                yield names | {
                    "metric": metric,
                    "test": "corrected resampled t",
                    "people": people.inside,
                    **result._asdict(),
                }
