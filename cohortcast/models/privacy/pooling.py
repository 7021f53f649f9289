"""Training statistics that rest on ten or more people, so that a model can be shared as it was trained.

A measure that fewer people have gives NaN, which makes it unknown to the model.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

FEWEST = 10
_MOST_GROUPS = 256
# The share of a diagnosis that too few people have to give their own.
_RARE_SHARE = 0.01


class Pooled:
    """A column's distribution, known only by the means of groups of ten or more people with neighbouring values."""

    def __init__(
        self, values: ArrayLike, person: ArrayLike, fewest: int = FEWEST, most_groups: int = _MOST_GROUPS
    ) -> None:
        values, self.fewest = np.asarray(values, float), fewest
        known = np.isfinite(values)
        self._values, (self._owner, people) = values[known], pd.factorize(np.asarray(person)[known])
        self.people, self.missing = len(people), 1 - known.sum() / max(len(known), 1)
        self.known = self.people >= self.fewest
        self._groups = int(np.clip(self.people // self.fewest, 2, most_groups))

    def mean(self) -> float:
        """The mean over people, each of whom counts once."""
        return _blurred_mean(self._by_person(self._values)) if self.known else np.nan

    def median(self) -> float:
        return float(self.quantiles(0.5, reach=0))

    def spread(self) -> float:
        """About the standard deviation, to the nearest half octave. The farthest few count as the next one does."""
        if not self.known:
            return np.nan
        distances = np.sort(self._by_person(np.abs(self._values - np.median(self._values))))
        spread = 1.25 * distances.clip(max=distances[-min(self.fewest, (self.people + 1) // 2)]).mean()
        return float(half_octaves(spread)) if spread else 0.0

    def quantiles(self, shares: ArrayLike, reach: float = 1.5) -> np.ndarray:
        return np.interp(np.asarray(shares), *self.curve(reach)) if self.known else np.full(np.shape(shares), np.nan)

    def curve(self, reach: float = 1.5) -> tuple[np.ndarray, np.ndarray]:
        """The quantile function's corners, as shares and values. It ends `reach` spreads beyond the outer groups."""
        corners, start = [], 0.0
        for share, mean, tied in self._grouped():
            corners += [(start, mean), (start + share, mean)] if tied else [(start + share / 2, mean)]
            start += share
        shares, values = np.array(corners).T
        beyond = reach * self.spread() if reach else 0
        values = np.maximum.accumulate(values)
        # A value that a whole group has, such as a scale's ceiling, is an end already.
        lowest = values[0] - beyond if shares[0] > 0 else values[0]
        highest = values[-1] + beyond if shares[-1] < start else values[-1]
        return np.concatenate([[0], shares / start, [1]]), np.concatenate([[lowest], values, [highest]])

    def cuts(self) -> np.ndarray:
        """The lowest group's mean, and then a point between each two groups."""
        means = np.unique([mean for _, mean, _ in self._grouped()]) if self.known else np.zeros(1)
        return np.concatenate([means[:1], (means[1:] + means[:-1]) / 2])

    def _by_person(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._owner, values) / np.bincount(self._owner)

    def _grouped(self) -> list[tuple[float, float, bool]]:
        """Each group's share of the rows, its mean, and whether its values are all the same."""
        order = np.argsort(self._values)
        values, owner = self._values[order], self._owner[order]
        # Groups may end on either side of a run of equal values, never inside it.
        marks = values[np.arange(1, self._groups) * len(values) // self._groups]
        candidates = np.unique([np.searchsorted(values, marks, side) for side in ("left", "right")])
        starts, seen = [0], np.zeros(self.people, bool)
        # Up to this row, ten people are still to come.
        last_rows = np.zeros(self.people, int)
        last_rows[owner] = np.arange(len(owner))
        latest, previous = np.sort(last_rows)[-self.fewest], 0
        for end in candidates[candidates <= latest]:
            seen[owner[previous:end]], previous = True, end
            if np.count_nonzero(seen) >= self.fewest:
                starts.append(end)
                seen[:] = False
        groups = []
        for own, who in zip(np.split(values, starts[1:]), np.split(owner, starts[1:]), strict=True):
            counts, tied = np.bincount(who), own[0] == own[-1]
            mean = own[0] if tied else _blurred_mean(np.bincount(who, own)[counts > 0] / counts[counts > 0])
            groups.append((len(own) / len(values), mean, tied))
        return groups


def class_shares(dx: ArrayLike, person: ArrayLike, fewest: int) -> np.ndarray:
    """How often each diagnosis occurs, to a twentieth. A rare one gets a fixed share, and an absent one 0."""
    rows, person = np.asarray(dx, float)[:, None] == np.arange(3), np.asarray(person)
    if len(pd.unique(person[rows.any(axis=1)])) < fewest:
        return np.full(3, np.nan)
    people = np.array([len(pd.unique(person[own])) for own in rows.T])
    counts = np.where(people >= fewest, rows.sum(axis=0), 0)
    return rounded_shares(counts / max(counts.sum(), 1), people > 0)


def rounded_shares(shares: np.ndarray, present: np.ndarray) -> np.ndarray:
    shares = np.maximum(np.round(shares * 20) / 20, _RARE_SHARE) * present
    return shares / shares.sum()


def on_grid(values: ArrayLike, finest: ArrayLike) -> np.ndarray:
    """Values rounded to the largest power of two within `finest`; where that is 0, as they are."""
    step = 2 ** np.floor(np.log2(np.maximum(finest, 1e-30)))
    return np.round(values / step) * step


def where_known(values: ArrayLike, statistic: ArrayLike) -> np.ndarray:
    """The values, and NaN wherever the statistic is NaN."""
    return np.where(np.isnan(statistic), np.nan, values)


def half_octaves(values: ArrayLike) -> np.ndarray:
    return 2 ** (np.round(2 * np.log2(values)) / 2)


def _blurred_mean(values: np.ndarray) -> float:
    """Rounded by as much as one person can move it, or two folds' means would give those who are in only one."""
    mean = values.sum() / len(values)
    return float(on_grid(mean, np.abs(values - mean).sum() / len(values) * min(0.5, 5 / len(values))))
