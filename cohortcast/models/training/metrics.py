"""Accuracy metrics, in numpy alone, shared by tuning and scoring. One that cannot be computed is NaN."""

from itertools import permutations

import numpy as np


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive scores above a negative, a tie counting as half."""
    if not (len(positives) and len(negatives)):
        return np.nan
    ordered = np.sort(negatives)
    beaten = np.searchsorted(ordered, positives, "left").sum() + np.searchsorted(ordered, positives, "right").sum()
    return float(beaten / (2 * len(positives) * len(negatives)))


def class_pairs(classes: np.ndarray) -> list[tuple[int, int]]:
    """The ordered pairs of the classes that occur."""
    return list(permutations([k for k in range(3) if (classes == k).any()], 2))


def mauc(classes: np.ndarray, probabilities: np.ndarray) -> float:
    """Hand and Till's multiclass AUC over the pairs of classes present. A NaN class is left out."""
    pairs = class_pairs(classes)
    if not pairs or np.isnan(probabilities).any():
        return np.nan
    return float(np.mean([auc(probabilities[classes == i, i], probabilities[classes == j, i]) for i, j in pairs]))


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


def brier(classes: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean squared distance from the probabilities to the truth, from 0 to 2."""
    return float(((probabilities - (classes[:, None] == np.arange(3))) ** 2).sum(axis=1).mean())


def calibration_error(classes: np.ndarray, probabilities: np.ndarray) -> float:
    """How far the confidence in the likeliest class is from its hit rate, averaged over ten equal bins."""
    if np.isnan(probabilities).any():
        return np.nan
    confidence = probabilities.max(axis=1)
    gaps = np.bincount(
        np.minimum(confidence * 10, 9).astype(int), confidence - (probabilities.argmax(axis=1) == classes)
    )
    return float(np.abs(gaps).sum() / len(classes))


def person_means(person: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of each person's known values, for the people who have any, in order of person."""
    known = ~np.isnan(values)
    _, index, counts = np.unique(person[known], return_inverse=True, return_counts=True)
    return np.bincount(index, values[known], len(counts)) / counts


def pooled_mae(truth: np.ndarray, forecast: np.ndarray) -> float:
    known = ~np.isnan(truth)
    return float(np.abs(truth - forecast)[known].mean()) if known.any() else np.nan
