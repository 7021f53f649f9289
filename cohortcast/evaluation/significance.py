"""Significance tests of paired differences."""

from typing import NamedTuple

import numpy as np
from scipy import special

from cohortcast.models.training import metrics

PERMUTATIONS = 10_000
_SIGNS_AT_ONCE = 1 << 22


class Result(NamedTuple):
    """A difference with its 95% interval, and its two-sided test."""

    difference: float
    ci_lower: float
    ci_upper: float
    statistic: float
    p_value: float


def t_test(differences: np.ndarray, overlap: float = 0) -> Result:
    """The paired t-test. With `overlap`, test size over training size, it is the corrected resampled one."""
    count, mean = len(differences), float(differences.mean())
    error = float(np.sqrt((1 / count + overlap) * differences.var(ddof=1)))
    statistic = mean / error if error else float(np.copysign(np.inf, mean)) if mean else 0.0
    margin = special.stdtrit(count - 1, 0.975) * error
    return Result(mean, mean - margin, mean + margin, statistic, 2 * special.stdtr(count - 1, -abs(statistic)))


def swap_tests(weights: np.ndarray, influence: np.ndarray, seed: int, count: int = PERMUTATIONS) -> list[Result]:
    """Permutation tests that swap two models person by person, one for each column.

    `weights` is each person's part of the difference, which a swap negates. The interval comes from
    each person's `influence`, which sums to zero.
    """
    people, observed = len(weights), weights.sum(axis=0)
    random, reached, narrow = np.random.default_rng(seed), np.zeros(len(observed), int), weights.astype(np.float32)
    # Exact ties count as reaching the observed value, so leave room for rounding.
    bar = np.abs(observed) - 1e-5 * np.abs(weights).sum(axis=0)
    size = max(1, _SIGNS_AT_ONCE // people)
    for start in range(0, count, size):
        bits = random.integers(256, size=(min(size, count - start), -(-people // 8)), dtype=np.uint8)
        swapped = np.unpackbits(bits, axis=1, count=people).astype(np.float32) @ narrow
        reached += (np.abs(observed - 2 * swapped) >= bar).sum(axis=0)
    margins = special.stdtrit(people - 1, 0.975) * np.sqrt((influence**2).sum(axis=0) * people / (people - 1))
    return [
        Result(d, d - m, d + m, d, (1 + n) / (1 + count)) for d, m, n in zip(observed, margins, reached, strict=True)
    ]


class Ranked:
    """One model's probabilities (fold, visit, class) as ranks within each pair of classes.

    Ranks, unlike raw probabilities, keep the test independent of the scale that each model uses.
    """

    def __init__(self, classes: np.ndarray, probabilities: np.ndarray) -> None:
        self.sides = []
        for i, j in metrics.class_pairs(classes):
            rows = np.flatnonzero(classes == i), np.flatnonzero(classes == j)
            ranks = np.split(_doubled_ranks(probabilities[:, np.concatenate(rows), i]), [len(rows[0])], axis=1)
            # A table per fold, indexed by rank, of the share of the other class that this rank wins against.
            span = 2 * (len(rows[0]) + len(rows[1]))
            places = [part + span * np.arange(len(probabilities))[:, None] for part in ranks]
            counts = [np.bincount(part.ravel(), minlength=span * len(part)).reshape(-1, span) for part in places]
            below = [(count.cumsum(1) - count / 2).ravel() / len(own) for count, own in zip(counts, rows, strict=True)]
            for own, place, table in zip(rows, places, [below[1], 1 - below[0]], strict=True):
                self.sides.append((own, place, table, table[place].mean(0)))


def mauc_parts(a: Ranked, b: Ranked, visits: int) -> tuple[np.ndarray, np.ndarray]:
    """Each visit's part of mAUC(a) - mAUC(b), averaged over folds, and its DeLong influence.

    A swap changes each AUC quadratically, but the quadratic terms of the two models cancel. The
    difference is therefore exactly linear in the swaps, with these parts as its weights.
    """
    weights, influence = np.zeros(visits), np.zeros(visits)
    for (rows, place_a, table_a, own_a), (_, place_b, table_b, own_b) in zip(a.sides, b.sides, strict=True):
        direct = own_a - own_b
        weights[rows] += (direct + (table_b[place_a] - table_a[place_b]).mean(0)) / (2 * len(rows))
        influence[rows] += (direct - direct.mean()) / len(rows)
    pairs = len(a.sides) / 2
    return weights / pairs, influence / pairs


def _doubled_ranks(scores: np.ndarray) -> np.ndarray:
    """Twice each score's mid-rank in its row, from 0: a whole number."""
    ranks = np.empty(scores.shape, np.int64)
    for row, values in zip(ranks, scores, strict=True):
        _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        row[:] = (2 * counts.cumsum() - counts - 1)[index]
    return ranks


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    from scipy.stats import false_discovery_control

    return false_discovery_control(p_values)


def mean_difference_test(a: np.ndarray, b: np.ndarray, seed: int, count: int = PERMUTATIONS) -> float:
    """The two-sided permutation p-value for a difference in means between two samples."""
    random, pooled, size = np.random.default_rng(seed), np.concatenate([a, b]), min(len(a), len(b))
    pooled = pooled - pooled.mean()
    bar = abs(pooled[: len(a)].sum()) - 1e-9 * np.abs(pooled).sum()
    # How many of each distinct value a random sample holds is all that its mean depends on.
    values, counts = np.unique(pooled, return_counts=True)
    method, reached = "marginals" if 10 * len(values) < size else "count", 0
    for draws in np.diff([*range(0, count, max(1, _SIGNS_AT_ONCE // len(values))), count]):
        samples = random.multivariate_hypergeometric(counts, size, draws, method)  # type: ignore[arg-type]
        reached += (np.abs(samples @ values) >= bar).sum()
    return (1 + reached) / (1 + count)
