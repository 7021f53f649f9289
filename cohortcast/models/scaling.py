"""Rank-based scaling to a normal distribution, kept as small tables that do not hold the training set."""

import numpy as np
import torch

MAX_KNOTS = 1000
# scikit-learn's QuantileTransformer stops here, at z = 5.199.
_TAIL = 1e-7


def normal_scores(shares: np.ndarray) -> np.ndarray:
    return torch.special.ndtri(torch.from_numpy(np.clip(shares, _TAIL, 1 - _TAIL))).numpy()


def quantile_knots(values: np.ndarray) -> np.ndarray:
    """Evenly spaced quantiles of a column that has no missing value."""
    count = len(values)
    positions = np.linspace(0, count - 1, min(count, MAX_KNOTS))
    return np.interp(positions, np.arange(count), np.sort(values))


def to_normal(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """As `QuantileTransformer(output_distribution="normal")`: ties take their mid-rank."""
    distinct, index = np.unique(values, return_inverse=True)
    shares = np.linspace(0, 1, len(knots))
    ranks = (np.interp(distinct, knots, shares) - np.interp(-distinct, -knots[::-1], -shares[::-1])) / 2
    ranks[distinct >= knots[-1]] = 1
    ranks[distinct <= knots[0]] = 0
    return normal_scores(ranks)[index]


def rank_targets(values: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each value's z, with ties in seeded random order, and the (z, value) table that undoes it."""
    known = random.permutation(np.flatnonzero(~np.isnan(values)))
    ordered = known[np.argsort(values[known], kind="stable")]
    z = np.full(len(values), np.nan)
    z[ordered] = normal_scores((np.arange(len(known)) + 0.5) / max(len(known), 1))
    knots = ordered[np.linspace(0, len(known) - 1, min(len(known), MAX_KNOTS)).round().astype(int)]
    return z, np.array([z[knots], values[knots]])


def from_ranks(z: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Values for z scores, clamped to the table's ends; NaN if training had no such target."""
    return np.interp(z, *table) if table.size else np.full(len(z), np.nan)
