"""Metrics and tests, against scikit-learn, scipy and brute force."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, roc_auc_score

from cohortcast.evaluation import significance
from cohortcast.evaluation.paper_table import chi_square
from cohortcast.evaluation.scores import score
from cohortcast.models.task import DIAGNOSIS, PROBABILITIES, Task
from cohortcast.models.training import metrics


def forecasts(random, classes, skill=1.0, folds=1, noise=0):
    scores = np.exp(skill * np.eye(3)[classes] + noise + random.normal(size=(folds, len(classes), 3)))
    return scores / scores.sum(axis=2, keepdims=True)


def scored(classes, p):
    truth, forecast = {"person": np.arange(len(p)), "dx": classes}, dict(zip(PROBABILITIES, p.T, strict=True))
    return {own.metric: own.value for own in score(truth, forecast, Task((DIAGNOSIS,)), full=True)}


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_scikit_learn_with_ties(seed):
    random = np.random.default_rng(seed)
    classes = random.integers(3, size=200)
    counts = random.multinomial(6, forecasts(random, classes)[0])
    p, truth = counts / 6, classes.astype(float)
    assert metrics.mauc(truth, p) == pytest.approx(roc_auc_score(classes, p, multi_class="ovo"))
    assert metrics.bca(truth, p) == pytest.approx(
        np.mean([balanced_accuracy_score(classes == k, p.argmax(1) == k) for k in range(3)])
    )
    assert scored(truth, p)["brier"] == pytest.approx(brier_score_loss(classes, p))
    assert scored(truth, p)["mauc"] == pytest.approx(metrics.mauc(truth, p))


def test_metrics_with_an_absent_class_worked_by_hand():
    classes, p = np.array([0, 0, 2, 2, np.nan]), np.array([[9, 0, 1], [4, 0, 6], [5, 1, 4], [2, 0, 8], [1, 1, 8]]) / 10
    assert metrics.mauc(classes, p) == 0.75
    assert metrics.bca(classes, p) == pytest.approx((0.5 + 0.75 + 0.5) / 3)
    assert np.isnan(metrics.mauc(classes[:2], p[:2]))
    errors = [scored(classes, p)[f"calibration_error{name}"] for name in ("_cn", "_mci", "_dem", "")]
    assert errors == pytest.approx([(0.1 + 0.6 + 0.5 + 0.2) / 4, 0.1 / 4, (0.1 + 0.6 + 0.6 + 0.2) / 4, 3 / 12])
    assert metrics.person_means(np.array([1, 1, 2, 3]), np.array([1, 3, 6, np.nan])).tolist() == [2, 6]


def test_the_t_tests():
    a, b = np.random.default_rng(0).normal(size=(2, 20))
    ours, theirs = significance.t_test(a - b), stats.ttest_rel(a, b)
    assert ours[1:] == pytest.approx((*theirs.confidence_interval(), theirs.statistic, theirs.pvalue))
    corrected = significance.t_test(a - b, overlap=1 / 18)
    assert corrected.statistic == pytest.approx(theirs.statistic / np.sqrt(1 + 20 / 18))
    assert corrected.p_value == pytest.approx(2 * stats.t.sf(abs(corrected.statistic), 19))
    assert significance.t_test(np.zeros(5)).p_value == 1


def swap_test(classes, person, a, b, count=significance.PERMUTATIONS):
    parts = significance.mauc_parts(significance.Ranked(classes, a), significance.Ranked(classes, b), len(classes))
    weights, influence = (np.bincount(person, values)[:, None] for values in parts)
    return weights[:, 0], significance.swap_tests(weights, influence, 0, count)[0]


def test_the_permutation_test_equals_brute_force_over_every_swap():
    random = np.random.default_rng(1)
    person, classes = np.repeat(np.arange(7), 2), random.permutation(np.arange(14) % 3)
    a, b = forecasts(random, classes, 2, folds=2).round(1), forecasts(random, classes, 0, folds=2).round(1)
    weights, result = swap_test(classes, person, a, b)
    differences = []
    for swaps in product([False, True], repeat=7):
        gaps = []
        for fold, (i, j) in product(range(2), metrics.class_pairs(classes)):
            rows = np.isin(classes, [i, j])
            ranks, swapped = [stats.rankdata(m[fold, rows, i]) for m in (a, b)], np.array(swaps)[person[rows]]
            sides = [np.where(swapped, *order) for order in (ranks[::-1], ranks)]
            wins = [
                stats.mannwhitneyu(s[classes[rows] == i], s[classes[rows] == j], method="asymptotic").statistic
                for s in sides
            ]
            gaps.append((wins[0] - wins[1]) / (classes == i).sum() / (classes == j).sum())
        differences.append(np.mean(gaps))
        assert differences[-1] == pytest.approx(weights @ np.where(swaps, -1, 1))
    assert result.difference == pytest.approx(
        np.mean([metrics.mauc(classes, x) - metrics.mauc(classes, y) for x, y in zip(a, b, strict=True)])
    )
    assert result.p_value == pytest.approx(np.mean(np.abs(differences) >= abs(differences[0]) - 1e-9), abs=0.01)


def null_rejections(rescale, trials):
    """How often two equally good models are called different, and how often the interval misses 0."""
    random, found = np.random.default_rng(0), []
    for _ in range(trials):
        person = np.repeat(np.arange(80), random.integers(1, 5, 80))
        classes = random.choice(3, 80, p=[0.6, 0.25, 0.15])[person]
        a, b = (forecasts(random, classes, noise=random.normal(size=(80, 3))[person]) for _ in range(2))
        result = swap_test(classes, person, a, rescale(b), 400)[1]
        found.append((result.p_value < 0.05, not result.ci_lower < 0 < result.ci_upper))
    return np.mean(found, axis=0)


@pytest.mark.parametrize("rescale", [lambda p: p, lambda p: 0.3 + p / 10, lambda p: p**8])
def test_the_permutation_test_keeps_its_level_whatever_the_scale(rescale):
    assert (null_rejections(rescale, 500) < 0.08).all()


def test_the_cohort_tests():
    assert chi_square((1135, 976), (286, 364)) == pytest.approx(1.6e-5, rel=0.03)
    assert chi_square((745, 995, 371), (319, 48, 35)) == pytest.approx(8.4e-60, rel=0.01)
    random = np.random.default_rng(0)
    for a, b in [
        (random.normal(0.8, size=9), random.normal(size=6)),
        (random.poisson(3.4, 200), random.poisson(3, 150)),
    ]:
        theirs = stats.permutation_test(
            (a, b), lambda x, y, axis: abs(x.mean(axis) - y.mean(axis)), alternative="greater", rng=0
        )
        assert significance.mean_difference_test(a, b, 0) == pytest.approx(theirs.pvalue, abs=0.015)
