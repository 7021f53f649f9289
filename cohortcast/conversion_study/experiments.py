"""Experiments that share one set of people and splits."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from cohortcast.conversion_study.classifiers import Svm, forests, logistic, tuned_svm

# Rough core-seconds for one split of a forest and of an SVM, to decide whether worker processes pay.
FOREST_SECONDS, SVM_SECONDS = 0.03, 0.2
# A classifier and a feature set.
Experiment = tuple[str, str]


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
