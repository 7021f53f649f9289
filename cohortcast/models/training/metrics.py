"""Accuracy metrics, in numpy alone, shared by tuning and scoring. One that cannot be computed is NaN."""

from itertools import permutations

import numpy as np


def placements(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of the others that each score is above, a tie counting as half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / (2 * len(others))


def class_pairs(classes: np.ndarray) -> list[tuple[int, int]]:
    """The ordered pairs of the classes that occur."""
    return list(permutations([k for k in range(3) if (classes == k).any()], 2))


def mauc(classes: np.ndarray, probabilities: np.ndarray) -> float:
    """Hand and Till's multiclass AUC over the pairs of classes present. A NaN class is left out."""
    pairs = class_pairs(classes)
    if not pairs or np.isnan(probabilities).any():
        return np.nan
    areas = [placements(probabilities[classes == i, i], probabilities[classes == j, i]).mean() for i, j in pairs]
    return float(np.mean(areas))


def bca_credits(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each visit's share of the BCA, leaving out the undefined rates. Every class must be known."""
    credits = np.zeros(len(classes))
    called = probabilities.argmax(axis=1)
    for k in range(3):
        for group, right in [(classes == k, called == k), (classes != k, called != k)]:
            credits += (group & right) / (6 * max(group.sum(), 1))
    return credits


def bca(classes: np.ndarray, probabilities: np.ndarray) -> float:
    """TADPOLE's balanced classification accuracy, in which an undefined rate counts as 0.5."""
    known = ~np.isnan(classes)
    if not class_pairs(classes) or np.isnan(probabilities).any():
        return np.nan
    absent = sum(not (classes == k).any() for k in range(3))
    return float(bca_credits(classes[known], probabilities[known]).sum() + absent * 0.5 / 6)


def person_means(person: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of each person's known values, for the people who have any, in order of person."""
    known = ~np.isnan(values)
    _, index, counts = np.unique(person[known], return_inverse=True, return_counts=True)
    return np.bincount(index, values[known], len(counts)) / counts


def pooled_mae(truth: np.ndarray, forecast: np.ndarray) -> float:
    known = ~np.isnan(truth)
    return float(np.abs(truth - forecast)[known].mean()) if known.any() else np.nan
