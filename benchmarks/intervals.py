"""How often the scores' 95% intervals hold a known truth.

Run as: python benchmarks/intervals.py
"""

import numpy as np
import pandas as pd
from common import show
from known_truth import coverage, risk_coverage
from scipy.special import expit

from cohortcast.conversion_study.classifiers import logistic
from cohortcast.evaluation.intervals import interval
from cohortcast.evaluation.scores import classification_scores
from cohortcast.evaluation.splits import stratified_splits

TRIALS = 2000


def conversion_coverage(people: int, trials: int = 400, splits: int = 25) -> pd.Series:
    """The truth is what the splits' classifiers score, on average, on 5,000 new people."""
    random, held = np.random.default_rng(people), []
    for trial in range(trials):
        x = random.normal(size=(people + 5000, 4))
        y = (random.random(len(x)) < expit(x @ [1, 0.7, 0.3, 0] - 0.8)).astype(int)
        new, found, truths = np.arange(people, len(x)), [], []
        for train, test in stratified_splits(y[:people], splits, trial):
            probability = logistic(x, y, train, np.concatenate([test, new]))
            found.append(classification_scores(test, y[test], probability[: len(test)]))
            truths.append([own.value for own in classification_scores(new, y[new], probability[len(test) :])])
        for folds, truth in zip(zip(*found, strict=True), np.mean(truths, axis=0), strict=True):
            ends = interval(folds)
            held.append((folds[0].metric, ends["ci_lower"] <= truth <= ends["ci_upper"]))
    return pd.DataFrame(held).groupby(0)[1].mean()


if __name__ == "__main__":
    table = {
        f"{people} people, {'external' if external else 'five folds'}": coverage(TRIALS, people, external=external)
        for people in (60, 400)
        for external in (False, True)
    }
    show(f"A benchmark's intervals, over {TRIALS:,} trials", pd.DataFrame(table).reset_index())
    risks = {f"{people} people": risk_coverage(TRIALS, people) for people in (300, 2000)}
    show("Those of ten-year risks", pd.DataFrame(risks).reset_index())
    show("A conversion study's", pd.DataFrame({n: conversion_coverage(n) for n in (100, 400)}).reset_index())
