"""Forecasts whose true scores are known, for the tests and for benchmarks/intervals.py."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cohortcast.evaluation.intervals import interval
from cohortcast.evaluation.risk_scores import Outcome, calibration_slope, risk_scores
from cohortcast.evaluation.scores import OF_CLASSES, score_slice
from cohortcast.evaluation.slices import Slice
from cohortcast.models.paper import MMSE
from cohortcast.models.task import DIAGNOSIS, PROBABILITIES, Task

TASK = Task((DIAGNOSIS, MMSE))


def class_shares(severity, exaggeration=1.0, confidence=1.0):
    """The true probabilities, unless dementia's odds are exaggerated, or all are too confident or too shy."""
    odds = np.exp(confidence * (np.outer(severity, [-1.5, 0, 1.5]) + np.array([0.5, 0, -1]))) * [1, 1, exaggeration]
    return odds / odds.sum(axis=1, keepdims=True)


def true_calibration_errors(**faults):
    """By integration, since the error of any sample is too high."""
    severity = ndtri((np.arange(100_000) + 0.5) / 100_000)
    given, errors = class_shares(severity, **faults), {}
    for name, probability, gaps in zip(OF_CLASSES, given.T, (given - class_shares(severity)).T, strict=True):
        errors[name] = pd.Series(gaps).groupby(np.floor(10 * probability)).sum().abs().sum() / len(gaps)
    return pd.Series({"calibration_error": np.mean([*errors.values()]), **errors})


def simulated_slice(random, people, folds=5, *, external=False, **faults):
    """People have one to six visits that err alike. The forecasts are calibrated, but for `faults`."""
    person = np.repeat(np.arange(people), random.integers(1, 7, people))

    def shared(draw):
        """A value for each visit, which is the person's own at two thirds of them."""
        return np.where(random.random(len(person)) < 2 / 3, draw(people)[person], draw(len(person)))

    severity = shared(lambda count: random.normal(size=count))
    classes = (shared(random.random)[:, None] > class_shares(severity).cumsum(axis=1)).sum(axis=1).astype(float)
    found = 25 + (1.5 + (severity > 0.5)) * shared(lambda count: random.standard_t(5, count))
    answer = dict(zip(PROBABILITIES, class_shares(severity, **faults).T, strict=True))
    reach = 3 + (severity > 0)
    answer |= {"mmse": np.full(len(person), 25.0), "mmse_lower": 25.0 - reach, "mmse_upper": 25.0 + reach}
    answer = {name: np.tile(values, (folds if external else 1, 1)) for name, values in answer.items()}
    truth = {"person": person, "group": person % folds, "dx": classes, "mmse": found}
    return Slice("c", "overall", "all", external, truth, {"m": answer}, TASK)


def intervals(*arguments, **options):
    return score_slice(simulated_slice(*arguments, **options))[1].set_index("metric")


def coverage(trials, people, *, external=False, **faults):
    """The share of trials in which each metric's interval holds its value among 200,000 people."""
    random = np.random.default_rng(people)
    truth = true_calibration_errors(**faults).combine_first(intervals(random, 200_000, 1, **faults)["value"])
    found = pd.concat(intervals(random, people, external=external, **faults) for _ in range(trials))
    truths = truth[found.index].to_numpy()
    return ((found["ci_lower"] <= truths) & (truths <= found["ci_upper"])).groupby("metric").mean()


def competing(random, people, factor=1.0):
    """Constant hazards of dementia, which `x` raises, and of death. Follow-up ends at random within 20 years."""
    x = random.normal(size=people)
    rates = np.array([np.full(people, np.nan), 0.025 * factor * np.exp(0.9 * x), np.full(people, 0.07)])
    times = np.vstack([random.uniform(0.2, 20, people), random.exponential(1 / rates[1:])])
    found = {"target_years": times.min(axis=0), "target_event": times.argmin(axis=0), "target_deaths_known": True}
    return pd.DataFrame({"person": range(people), "x": x, "dementia": rates[1], "death": rates[2], **found})


def risk_intervals(random, people, years=10, *, ignoring_death=False):
    truth = competing(random, people)
    total = truth["dementia"] + (0 if ignoring_death else truth["death"])
    risk, outcome = (truth["dementia"] / total * -np.expm1(-total * years)).to_numpy(), Outcome.after(years, truth)
    return pd.DataFrame(
        {own.metric: interval([own]) for own in risk_scores(outcome, risk) + calibration_slope(outcome, risk)}
    ).T


def risk_coverage(trials, people, **options):
    """The share of trials in which each interval holds the score of the true risks among 300,000 people."""
    random = np.random.default_rng(people)
    truth = risk_intervals(random, 300_000)["value"]
    found = pd.concat(risk_intervals(random, people, **options) for _ in range(trials))
    truths = truth[found.index].to_numpy()
    return ((found["ci_lower"] <= truths) & (truths <= found["ci_upper"])).groupby(level=0).mean()
