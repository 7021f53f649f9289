"""Rank-based scaling to a normal distribution, kept as small tables that do not hold the training set."""

import numpy as np
import torch

from cohortcast.models.privacy.pooling import Pooled

MAX_KNOTS = 1000
# scikit-learn's QuantileTransformer stops here, at z = 5.199.
_TAIL = 1e-7


def normal_scores(shares: np.ndarray) -> np.ndarray:
    return torch.special.ndtri(torch.from_numpy(np.clip(shares, _TAIL, 1 - _TAIL))).numpy()


def quantile_knots(pooled: Pooled, *, ceilings: bool = False) -> tuple[float, np.ndarray]:
    """A column's pooled median, and its evenly spaced quantiles once that fills the gaps: a knot per ten people.

    Whoever reaches an end gets z = 5.2, so the ends lie beyond nearly everyone. With `ceilings`, an extreme that many
    people share is an end itself, as it was for the networks that release 0.1.0 trained.
    """
    missing = pooled.missing
    if not pooled.known:
        return np.nan, np.empty(0)
    shares, corners = pooled.curve(2.5 if ceilings else 1.5)
    places = np.linspace(0, 1, np.clip(pooled.people // pooled.fewest + 1, 3, MAX_KNOTS))
    # The gaps take up the middle of the ranks.
    among_known = 0.5 + np.sign(places - 0.5) * (np.abs(places - 0.5) - missing / 2).clip(0) / (1 - missing)
    knots = np.interp(among_known, shares, corners)
    if not ceilings:
        knots[[0, -1]] += pooled.spread() * np.array([-1, 1])
    return float(np.interp(0.5, shares, corners)), knots


def to_normal(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """As `QuantileTransformer(output_distribution="normal")`: ties take their mid-rank."""
    distinct, index = np.unique(values, return_inverse=True)
    shares = np.linspace(0, 1, len(knots))
    ranks = (np.interp(distinct, knots, shares) - np.interp(-distinct, -knots[::-1], -shares[::-1])) / 2
    ranks[distinct >= knots[-1]] = 1
    ranks[distinct <= knots[0]] = 0
    return normal_scores(ranks)[index]


def rank_targets(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each value's z, with ties in seeded random order."""
    known = random.permutation(np.flatnonzero(~np.isnan(values)))
    ordered = known[np.argsort(values[known], kind="stable")]
    z = np.full(len(values), np.nan)
    z[ordered] = normal_scores((np.arange(len(known)) + 0.5) / max(len(known), 1))
    return z


def rank_table(pooled: Pooled) -> np.ndarray:
    """The (z, value) table that undoes `rank_targets`; empty if too few people have the target."""
    if not pooled.known:
        return np.empty((2, 0))
    shares, corners = pooled.curve()
    tail = 0.25 / pooled.people
    return np.array([normal_scores(shares.clip(tail, 1 - tail)), corners])


def from_ranks(z: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Values for z scores, clamped to the table's ends; NaN if training had no such target."""
    return np.interp(z, *table) if table.size else np.full(len(z), np.nan)
