"""How often the scores' 95% intervals hold a known truth.

Run as: python benchmarks/intervals.py [scores] [calibration] [risks] [conversion] [noise]
"""

import sys

import numpy as np
import pandas as pd
from common import show
from known_truth import coverage, risk_coverage
from scipy.special import expit

from cohortcast.conversion_study.classifiers import logistic
from cohortcast.conversion_study.risk import Cases, estimate_risks
from cohortcast.evaluation.intervals import cross_validated_interval
from cohortcast.evaluation.scores import classification_scores
from cohortcast.evaluation.splits import stratified_splits

TRIALS = 2000
DESIGNS = {
    f"{people} people, {'external' if external else 'five folds'}": {"people": people, "external": external}
    for people in (60, 400)
    for external in (False, True)
}
FAULTS = {
    "none": {},
    "dementia's odds times 1.5": {"exaggeration": 1.5},
    "dementia's odds times 6": {"exaggeration": 6},
    "too confident": {"confidence": 1.6},
    "too shy": {"confidence": 0.5},
}


def conversion_coverage(people: int, trials: int = TRIALS, signal: float = 1, splits: int = 25) -> pd.Series:
    """The truth is what the splits' classifiers score, on average, on 5,000 new people."""
    random, held = np.random.default_rng(people), []
    for trial in range(trials):
        x = random.normal(size=(people + 5000, 4))
        y = (random.random(len(x)) < expit(signal * x @ [1, 0.7, 0.3, 0] - 0.8)).astype(int)
        new, found, truths = np.arange(people, len(x)), [], []
        for train, test in stratified_splits(y[:people], splits, trial):
            probability = logistic(x, y, train, np.concatenate([test, new]))
            found.append(classification_scores(test, y[test], probability[: len(test)]))
            truths.append([own.value for own in classification_scores(new, y[new], probability[len(test) :])])
        for folds, truth in zip(zip(*found, strict=True), np.mean(truths, axis=0), strict=True):
            ends = cross_validated_interval(folds)
            held.append((folds[0].metric, ends["ci_lower"] <= truth <= ends["ci_upper"]))
    return pd.DataFrame(held).groupby(0)[1].mean()


def noise_cohort(people: int, seed: int) -> Cases:
    """Four features that say nothing of who converts, dies or drops out."""
    random = np.random.default_rng(seed)
    x, (onset, death) = random.normal(size=(people, 4)), random.exponential([[2], [8]], (2, people))
    dropout = random.uniform(0, 4, people)
    watched = np.minimum(death, dropout).clip(max=1)
    y = np.where(onset <= watched, 1, np.where(watched == 1, 0, np.nan))
    death = np.where(death < np.minimum(dropout, onset), death, np.nan)
    return Cases(x, y, np.minimum(onset, watched), death, np.ones(people, bool), 0)


def scores() -> None:
    table = {name: coverage(TRIALS, **design) for name, design in DESIGNS.items()}
    show(f"A benchmark's intervals, over {TRIALS:,} trials", pd.DataFrame(table).reset_index())


def calibration(trials: int = 1000) -> None:
    for fault, faults in FAULTS.items():
        table = {name: coverage(trials, **design, **faults).filter(like="calib") for name, design in DESIGNS.items()}
        show(
            f"Calibration errors over {trials:,} trials. The model's fault: {fault}", pd.DataFrame(table).reset_index()
        )


def risks() -> None:
    table = {f"{people} people": risk_coverage(TRIALS, people) for people in (300, 2000)}
    show("Those of ten-year risks", pd.DataFrame(table).reset_index())


def conversion() -> None:
    show("A conversion study's", pd.DataFrame({n: conversion_coverage(n) for n in (100, 400)}).reset_index())


def noise(trials: int = 600) -> None:
    table = {name: conversion_coverage(200, trials, signal) for name, signal in [("noise", 0), ("weak", 0.4)]}
    show("A conversion study's, where the features say little", pd.DataFrame(table).reset_index())
    checks = [estimate_risks(noise_cohort((150, 400)[seed % 2], seed))[2] for seed in range(trials)]
    show("The check of risks on noise", [{"passed": np.mean([check["auc_lower"] > 0.5 for check in checks])}])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["scores", "calibration", "risks", "conversion", "noise"]:
        globals()[part]()
