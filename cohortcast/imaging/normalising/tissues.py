"""How much of each voxel is fluid, grey matter and white matter.

A voxel is one tissue, or a mixture of two in quarters, plus Gaussian noise. The template's priors tell grey matter from
the equally bright mixture of white matter and fluid. The tissues' levels, the noise and the bias field are fitted
together by expectation-maximisation.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import PolynomialFeatures

_PURE = np.eye(3, dtype=np.float32)
_PAIRS = list(combinations(_PURE, 2))
_MIXTURES = np.array([*_PURE, *(share * a + (1 - share) * b for a, b in _PAIRS for share in (0.25, 0.5, 0.75))])
# A mixture's prior is the geometric mean of its tissues' priors, times a weight.
_EXPONENTS = (_MIXTURES > 0) / (_MIXTURES > 0).sum(1, keepdims=True, dtype=np.float32)
_WEIGHTS = np.where(_MIXTURES.max(1) == 1, 1, 0.25).astype(np.float32)
# No tissue is ruled out anywhere, and least of all fluid, which is what atrophy leaves.
_LEAST_PRIORS = np.array([[0.03], [0.002], [0.01]], np.float32)
_ROUNDS, _SAMPLE, _BIAS_DEGREE = 15, 50_000, 4


class Tissues(NamedTuple):
    """`shares` has a row each for fluid, grey and white. `levels` are their intensities without the `bias`."""

    shares: np.ndarray
    bias: np.ndarray
    levels: np.ndarray
    noise: float


def segment(
    values: np.ndarray, priors: np.ndarray, points: np.ndarray, levels: np.ndarray, rough: np.ndarray
) -> Tissues:
    """For the brain's voxels, starting from `levels` and a `rough` bias field. The level of fluid stays as given."""
    log_priors = _EXPONENTS @ np.log(np.maximum(priors, _LEAST_PRIORS)) + np.log(_WEIGHTS)[:, None]
    terms = _polynomial(points)
    sample = np.random.default_rng(0).permutation(len(values))[:_SAMPLE]
    start = np.linalg.lstsq(terms[:, sample].T, np.log(rough[sample]), rcond=None)[0]
    levels, noise, bias = _fit(values[sample], log_priors[:, sample], terms[:, sample], levels, start)
    bias = np.exp(bias @ terms)
    return Tissues(_MIXTURES.T @ _posteriors(values / bias, log_priors, levels, noise), bias, levels, noise)


def _fit(
    values: np.ndarray, log_priors: np.ndarray, terms: np.ndarray, levels: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    levels, noise = levels.astype(np.float32), float(levels[2] - levels[1]) / 4
    for _ in range(_ROUNDS):
        corrected = values / np.exp(bias @ terms)
        posteriors = _posteriors(corrected, log_priors, levels, noise)
        # Vessels and fat are brighter than any tissue, and must not pull at the fit.
        pure = posteriors[1:3] * (corrected < 2 * levels[2] - levels[1])
        levels[1:] = pure @ corrected / pure.sum(1)
        errors = corrected - levels[1:, None]
        noise = max(float(np.sqrt((pure * errors**2).sum() / pure.sum())), 0.02 * float(levels[2]))
        weighted = terms * (levels[1:] ** 2 @ pure)
        bias += np.linalg.solve(weighted @ terms.T, terms @ (levels[1:] @ (pure * errors)))
    return levels, noise, bias


def _posteriors(values: np.ndarray, log_priors: np.ndarray, levels: np.ndarray, noise: float) -> np.ndarray:
    distances = (values - (_MIXTURES @ levels)[:, None]) / noise
    logs = log_priors - distances**2 / 2
    odds = np.exp(np.maximum(logs - logs.max(0), -30))
    return odds / odds.sum(0)


def _polynomial(points: np.ndarray) -> np.ndarray:
    return PolynomialFeatures(_BIAS_DEGREE, order="F").fit_transform((points.T - points.mean(1)) / 80).T
