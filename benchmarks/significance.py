"""The tests' rejection rates under a true null, and the permutation test's speed and memory."""

import tracemalloc

import numpy as np
from common import seconds, show
from sklearn.metrics import roc_auc_score
from test_statistics import forecasts, null_rejections, swap_test

from cohortcast.evaluation.significance import PERMUTATIONS, mean_difference_test, t_test
from cohortcast.models.training import metrics

TRIALS = 2000


def raw_swap_rejects(random: np.random.Generator) -> bool:
    """The test as the paper suggests it, on raw probabilities, for two equal models on different scales."""
    classes = random.choice(3, 200, p=[0.6, 0.25, 0.15])
    a, b = forecasts(random, classes)[0], 0.3 + forecasts(random, classes)[0] / 10
    swaps = np.vstack([np.zeros(200, bool), random.random((99, 200)) < 0.5])[..., None]
    gaps = np.abs([metrics.mauc(classes, np.where(s, b, a)) - metrics.mauc(classes, np.where(s, a, b)) for s in swaps])
    return np.mean(gaps >= gaps[0]) <= 0.05


def corrected_rejects(random: np.random.Generator) -> bool:
    """Two equally good regressions, cross-validated over 20 folds as in a benchmark."""
    x, group = random.normal(size=(2, 400)), np.arange(400) % 20
    y, gaps = x.sum(0) + random.normal(size=400), []
    for fold in range(20):
        train, test = ~np.isin(group, [fold, (fold + 1) % 20]), group == fold
        errors = [np.abs(y[test] - own[test] * (own[train] @ y[train]) / (own[train] @ own[train])).mean() for own in x]
        gaps.append(errors[0] - errors[1])
    return t_test(np.array(gaps), 1 / 18).p_value < 0.05


def levels() -> None:
    random = np.random.default_rng(0)
    rates = {
        "corrected resampled t": np.mean([corrected_rejects(random) for _ in range(TRIALS)]),
        "paired t, skewed errors": np.mean(
            [t_test(np.subtract(*random.gamma(1.5, 1, (2, 150)))).p_value < 0.05 for _ in range(TRIALS)]
        ),
        "mAUC permutation, same scale": null_rejections(lambda p: p, TRIALS)[0],
        "mAUC permutation, one model compressed": null_rejections(lambda p: 0.3 + p / 10, TRIALS)[0],
        "swapping raw probabilities, one model compressed (not used)": np.mean(
            [raw_swap_rejects(random) for _ in range(200)]
        ),
        "cohort means, permutation": np.mean(
            [mean_difference_test(*np.split(random.gamma(2, 1, 90), [60]), n, 199) <= 0.05 for n in range(TRIALS)]
        ),
    }
    show("True nulls rejected at p < 0.05", [{"test": name, "%": 100 * rate} for name, rate in rates.items()])


def speed(people: int) -> dict:
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(people), random.integers(1, 7, people))
    classes = random.choice(3, len(person), p=[0.6, 0.25, 0.15])
    a, b = (forecasts(random, classes, folds=20) for _ in range(2))

    def one_permutation() -> None:
        swapped = (random.random(people) < 0.5)[person, None]
        for first, second in zip(a, b, strict=True):
            for scores in (np.where(swapped, second, first), np.where(swapped, first, second)):
                roc_auc_score(classes, scores, multi_class="ovo")

    ours, theirs = seconds(lambda: swap_test(classes, person, a, b)), PERMUTATIONS * seconds(one_permutation, 2)
    tracemalloc.start()
    swap_test(classes, person, a, b)
    peak = tracemalloc.get_traced_memory()[1] / 1e9
    tracemalloc.stop()
    return {
        "people": people,
        "ours s": ours,
        "scikit-learn loop s": theirs,
        "ratio": theirs / ours,
        "allocated GB": peak,
    }


def main() -> None:
    levels()
    show("10,000 permutations of 20 models' mAUC (the loop: one permutation timed)", [speed(1260), speed(12_600)])
