"""The least calibration error that forecasts are consistent with.

Chance leaves a gap in every bin, and these do not cancel, so the error that is found overstates the true one. The lower
end of its interval is therefore found by a test: how large would it come out, if the true error were so much?
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

BINS = 10
_STEPS = 65
_PEOPLE_AT_ONCE = 2000
_TINY = 1e-30


class Binned(NamedTuple):
    """One fold's probabilities of the class numbered `of`, visit by visit. A gap is a probability less the outcome."""

    of: int
    person: np.ndarray
    probability: np.ndarray
    gaps: np.ndarray

    @property
    def bins(self) -> np.ndarray:
        return np.minimum(self.probability * BINS, BINS - 1).astype(int)


def least_error(parts: Sequence[Binned], found: float, margin: float) -> float:
    """The lower end for the parts' mean error, whose upper end is `margin` above what was `found`."""
    # A row for each visit of each part. A cell is one bin of one part.
    person, probability, gaps = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
    weight = np.concatenate([np.full(len(part.gaps), 1 / len(part.gaps) / len(parts)) for part in parts])
    cell = np.concatenate([at * BINS + part.bins for at, part in enumerate(parts)])
    places = tuple(np.unique(index, return_inverse=True)[1] for index in (person, cell))
    own_weight, own_gaps, own_spread = (
        sparse.csr_array((weight * values, places)) for values in (1, gaps, np.sqrt(probability * (1 - probability)))
    )
    # A true error is taken to lie in the bins as the gaps do, when the folds are pooled.
    pooled = np.concatenate([part.of * BINS + part.bins for part in parts])
    pattern = np.bincount(places[1], weight * np.bincount(pooled, gaps)[pooled] / np.bincount(pooled)[pooled])
    errors, covariance = np.linspace(0, found, _STEPS), _covariance(own_gaps, own_spread)
    # The squared gaps hold the true error too, which is no noise.
    noise = np.sqrt((1 - errors**2 * own_weight.power(2).sum() / covariance.trace()).clip(0.1))
    mean, variance = _sum_of_sizes(np.outer(errors / noise, pattern / (np.abs(pattern).sum() + _TINY)), covariance)
    # What would be found has about a gamma distribution.
    shape, rate = mean**2 / variance, mean / variance / noise
    as_large = special.gammaincc(shape, rate * found)
    # The upper end cannot miss a small error, so there the lower end has all of the 5% (Feldman and Cousins 1998).
    upper_misses = special.gammainc(shape, rate * (errors - margin).clip(0)).clip(max=0.025)
    return float(np.interp(0.05, np.maximum.accumulate(as_large + upper_misses), errors))


def _covariance(gaps: sparse.csr_array, spread: sparse.csr_array) -> np.ndarray:
    """Of the cells' gaps. Both tables have a row per person; `spread` is what the probabilities themselves imply."""
    blocks = (gaps[start : start + _PEOPLE_AT_ONCE].toarray() for start in range(0, gaps.shape[0], _PEOPLE_AT_ONCE))
    covariance = np.asarray(sum(block.T @ block for block in blocks))
    seen, implied = covariance.diagonal() + _TINY, spread.power(2).sum(axis=0)
    # A bin in which a rare class happens not to occur looks certain, so the probabilities have half the say.
    variance = (seen + implied / implied.sum() * seen.sum()) / 2 if implied.any() else seen
    covariance *= np.sqrt(np.outer(variance / seen, variance / seen))
    np.fill_diagonal(covariance, variance)
    return covariance


def _sum_of_sizes(means: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of means, the mean and variance of the sum of some normal variables' absolute values."""
    sd = np.sqrt(covariance.diagonal())
    slope = special.erf(means / sd / np.sqrt(2))
    sizes = means * slope + sd * np.sqrt(2 / np.pi) * np.exp(-((means / sd) ** 2) / 2)
    # A size varies along a line, and by a rest that is about quadratic, whose correlations are the squares.
    rest = np.sqrt((means**2 + sd**2 - sizes**2 - (slope * sd) ** 2).clip(0)) / sd**2
    variance = ((slope @ covariance) * slope + (rest @ covariance**2) * rest).sum(axis=1)
    return sizes.sum(axis=1), variance.clip(_TINY)
