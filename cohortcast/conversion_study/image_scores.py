"""The image side of the study: kernels, age correction, and the transfer SVM."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from cohortcast.conversion_study.classifiers import Svm, choose_cost, fit_svm, platt_slope
from cohortcast.evaluation.splits import stratified_splits
from cohortcast.imaging.kernels import Maps

FEWEST_IN_GROUP = 5


@dataclass
class Modality:
    """`people` are in the order of the kernel. `groups` is 0 for CN-negative, 1 for AD-positive, else -1."""

    name: str
    people: pd.MultiIndex
    maps: Maps
    groups: np.ndarray
    transfer: Svm | None = None

    @property
    def can_transfer(self) -> bool:
        return min((self.groups == 0).sum(), (self.groups == 1).sum()) >= FEWEST_IN_GROUP

    def transfer_tasks(self, splits: int, seed: int) -> list[tuple[str, np.ndarray, np.ndarray, int]]:
        rows = np.flatnonzero(self.groups >= 0)
        parts = stratified_splits(self.groups[rows], splits, seed) if self.can_transfer else []
        return [(self.name, self.groups, rows[train], seed + number) for number, (train, _) in enumerate(parts)]

    def fit_transfer(self, costs: list[float], seed: int) -> None:
        """Refit on all CN-negative and AD-positive people, at the geometric mean of the splits' costs."""
        rows, kernel = np.flatnonzero(self.groups >= 0), self.maps.kernel
        svm = fit_svm(kernel, self.groups, rows, float(np.exp(np.log(sorted(costs)).mean())))[0]
        self.transfer = svm._replace(
            slope=platt_slope(choose_cost(kernel, self.groups, rows, seed)[1], self.groups[rows])
        )


def transfer_cost(kernels: dict[str, np.ndarray], task: tuple[str, np.ndarray, np.ndarray, int]) -> tuple[str, float]:
    name, groups, rows, seed = task
    return name, choose_cost(kernels[name], groups, rows, seed)[0]


def load_modality(
    name: str,
    paths: dict,
    features: pd.DataFrame,
    groups: pd.Series,
    fwhm: float,
    scratch: IO[bytes],
    notes: list[str],
) -> Modality | None:
    """Read the maps of the people in `groups`."""
    people = groups.index[groups.index.isin(list(paths))]
    ages = features.loc[people, "baseline_age"]
    control_ages = ages[groups[people] == 0].dropna()
    correctable = len(control_ages) >= FEWEST_IN_GROUP and control_ages.nunique() > 1
    if correctable and ages.isna().any():
        notes.append(f"{ages.isna().sum():,} {name} map(s) are left out, since with no age they cannot be corrected.")
        people = people[ages.notna()]
    if not len(people):
        return None
    modality = Modality(
        name, people, Maps([Path(paths[who]) for who in people], fwhm, scratch), groups[people].to_numpy()
    )
    if correctable:
        modality.maps.correct_for_age(ages[people].to_numpy(), modality.groups == 0)
    else:
        notes.append(
            f"The {name} maps are not corrected for age: that needs {FEWEST_IN_GROUP} CN-negative people with one."
        )
    if not modality.can_transfer:
        notes.append(
            f"There is no {name} transfer SVM: it needs {FEWEST_IN_GROUP} CN-negative and as many AD-positive people."
        )
    return modality
