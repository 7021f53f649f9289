"""The linear mixed model, against a hand-worked case and against statsmodels."""

import numpy as np
import pytest

from cohortcast.models.parts.growth import Growth, Sums


@pytest.fixture(scope="module")
def drawn():
    draws, people = np.random.default_rng(0), 120
    x = np.column_stack([np.ones(people), draws.normal(size=people)])
    owner = np.repeat(np.arange(people), draws.integers(1, 7, people))
    years = draws.uniform(0, 6, len(owner))
    lines = x @ [[1, -0.5], [0.7, 0.2]] + draws.multivariate_normal([0, 0], [[1, 0.1], [0.1, 0.09]], people)
    values = lines[owner, 0] + lines[owner, 1] * years + draws.normal(0, 0.5, len(owner))
    return x, owner, years, values


def test_the_fit_is_statsmodels_maximum_likelihood(drawn):
    statsmodels = pytest.importorskip("statsmodels.regression.mixed_linear_model")
    x, owner, years, values = drawn
    ours = Growth.fit(x, Sums.of(owner, years, values, len(x)))
    fixed, random = np.hstack([x[owner], x[owner] * years[:, None]]), np.column_stack([np.ones(len(owner)), years])
    theirs = statsmodels.MixedLM(values, fixed, owner, random).fit(reml=False)
    np.testing.assert_allclose(ours.fixed.ravel(), theirs.fe_params, atol=1e-3)
    np.testing.assert_allclose(ours.noise_variance, theirs.scale, rtol=5e-3)
    np.testing.assert_allclose(ours.factor @ ours.factor.T * ours.noise_variance, theirs.cov_re, atol=5e-3)


def test_a_forecast_is_the_conditional_normal_worked_by_hand():
    # The line 10 - t, with variances of 4 for the intercept and 1 for the slope and the noise. Someone scores 15 at
    # t = 0: four fifths of the gap of 5 is theirs, and the intercept's variance falls to 4 - 16 / 5.
    growth = Growth(np.array([[10.0], [-1]]), np.diag([2.0, 1]), np.array(1.0))
    sums = Sums.of(np.array([0, 1]), np.zeros(2), np.array([15, np.nan]), 2)
    mean, sd = growth.predict(np.ones((2, 1)), sums, np.array([0, 1]), np.array([2.0, 2]))
    np.testing.assert_allclose(mean, [12, 8])
    np.testing.assert_allclose(sd**2, [0.8 + 4 + 1, 4 + 4 + 1])
