"""Who is trained on and who is tested, and which of a person's visits predict which."""

import numpy as np
import pandas as pd

from cohortcast.models.privacy.pooling import FEWEST

# The fold of someone in a test cohort, whom every fold's model forecasts.
EXTERNAL = -1
TEST_SHARE = 0.2


def assign_folds(cohorts: pd.Series, train: list[str], folds: int, seed: int) -> np.ndarray:
    """Shuffle each training cohort's people and cut them into consecutive groups."""
    groups = np.full(len(cohorts), EXTERNAL)
    for cohort in train:
        shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(cohorts == cohort))
        for number, part in enumerate(np.array_split(shuffled, folds)):
            groups[part] = number
    return groups


def roles_in(groups: np.ndarray, fold: int, folds: int) -> dict[str, np.ndarray]:
    """The people of the training cohorts whom a fold trains on, validates on and tests."""
    validation, test = groups == (fold + 1) % folds, groups == fold
    roles = {"train": ~validation & ~test & (groups != EXTERNAL), "validation": validation, "test": test}
    return {role: np.flatnonzero(people) for role, people in roles.items()}


def fewest_to_pool(groups: np.ndarray, folds: int) -> int:
    """If one fold trains on too few people to pool, no fold is held to it."""
    trained = min(len(roles_in(groups, fold, folds)["train"]) for fold in range(folds))
    return FEWEST if trained >= FEWEST else 1


def stratified_splits(y: np.ndarray, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Random training and test rows, each with the classes in proportion."""
    # A benchmark need not wait for this import.
    from sklearn.model_selection import StratifiedShuffleSplit

    return list(StratifiedShuffleSplit(count, test_size=TEST_SHARE, random_state=seed).split(y, y))


def half_split(visits: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each person's first floor(n / 2) visits, and the rest."""
    people = visits.groupby("person")["month"]
    first_half = people.cumcount() < people.transform("size") // 2
    return visits[first_half], visits[~first_half]
