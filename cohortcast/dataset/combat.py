"""ComBat's estimates of each site's shift and scale (Johnson, Li and Rabinovic 2007; Fortin et al. 2018).

Repeated visits get a random intercept for each person, as in longitudinal ComBat (Beer et al. 2020). With one scan per
person, the same steps are plain ComBat. The view `harmonised` applies the estimates.
"""

# SciPy then loads its parts only for a fit, and not with every command that writes.
from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from cohortcast.console.progress import counted
from cohortcast.errors import some

# The mean of fewer people says more about them than about their site.
FEWEST_PEOPLE = 5
_ZERO = 1e-10
_MOST_RATIO = 1e4
_ROUNDS = 1000
# This many measures at a time stay in the processor's cache.
_AT_ONCE = 16


@dataclass(frozen=True)
class Scans:
    """One row per scan, sorted by `person`, a number from 0, and then by time. `covariates` may hold NaN."""

    person: np.ndarray
    years: np.ndarray
    site: pd.Categorical
    covariates: pd.DataFrame


@dataclass
class Fit:
    """One row per measure. The last four have a column per site.

    A value is expected to be `intercept` + `coefficients` . covariates + `shift`, and its site spreads people about
    that by `scale` times `spread`. `shift` is NaN for a site with too few people, and for the measures in `failures`.
    """

    failures: dict[int, str]
    intercept: np.ndarray
    coefficients: np.ndarray
    spread: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    people: np.ndarray
    # As how many people the shift counts. Someone who was scanned at two sites tells more than one who was not.
    worth: np.ndarray


class _UnfitError(Exception):
    """Why a measure cannot be harmonised."""


def fit_combat(values: np.ndarray, scans: Scans, reference: str | None = None) -> Fit:
    """`values` has a row per measure and a column per scan, with NaN for what is missing."""
    measures, sites = len(values), len(scans.site.categories)
    shapes = [measures, (measures, scans.covariates.shape[1]), measures, *[(measures, sites)] * 4]
    fit = Fit({}, *(np.full(shape, np.nan) for shape in shapes))
    target = None if reference is None else scans.site.categories.get_loc(reference)
    missing, alike = np.isnan(values), defaultdict(list)
    for measure in range(measures):
        alike[np.packbits(missing[measure]).tobytes()].append(measure)
    for group in counted(alike.values(), "Harmonising", len(alike)):
        try:
            model = _MixedModel(scans, ~missing[group[0]], target)
        except _UnfitError as error:
            fit.failures |= dict.fromkeys(group, str(error))
            continue
        for start in range(0, len(group), _AT_ONCE):
            model.fit_into(fit, np.array(group[start : start + _AT_ONCE]), values)
    for measure in np.flatnonzero(np.isnan(fit.spread)).tolist():
        fit.failures.setdefault(measure, "it does not vary beyond site and the kept covariates")
        fit.shift[measure] = np.nan
    for site in range(sites):
        if (has := ~np.isnan(fit.shift[:, site])).any():
            at, spread = (has, site), fit.spread[has]
            shift, variance = _shrunk(fit.shift[at] / spread, fit.scale[at] ** 2, fit.people[at], fit.worth[at])
            fit.shift[at], fit.scale[at] = (0, 1) if site == target else (shift * spread, np.sqrt(variance))
    return fit


class _MixedModel:
    """The regression on site, covariates and time, for the measures that are known at the same scans.

    The covariates are those of a person's first scan, and each has its own trend with time. So differences between
    people are not confused with change within one, and atrophy is not taken for the effect of a new scanner.
    """

    def __init__(self, scans: Scans, known: np.ndarray, reference: int | None) -> None:
        covariates = scans.covariates.to_numpy(float)
        self.rows, first = _usable(scans, known, ~np.isnan(covariates).any(axis=1))
        self.sites, site = np.unique(scans.site.codes[self.rows], return_inverse=True)
        if len(self.sites) < 2:
            raise _UnfitError(f"fewer than two sites have it for {FEWEST_PEOPLE} people with the kept covariates")
        if reference is not None and reference not in self.sites:
            raise _UnfitError(f"the reference has it for fewer than {FEWEST_PEOPLE} people with the kept covariates")
        self.reference = None if reference is None else np.searchsorted(self.sites, reference)
        # Each person counts once towards a site's size and spread.
        self.once = np.flatnonzero(_is_new(scans.person[self.rows], site))
        self.by_site, self.people = _indicators(site[self.once]), np.bincount(site[self.once])

        self.centre, self.unit = covariates[first].mean(axis=0), covariates[first].std(axis=0)
        self.unit[self.unit <= _ZERO * np.abs(self.centre)] = np.inf
        terms, names = (covariates[first] - self.centre) / self.unit, list(scans.covariates.columns)
        if (since := (scans.years[self.rows] - scans.years[first])[:, None]).any():
            terms, names = np.hstack([terms, since, since * terms]), names + ["time"] * (len(names) + 1)
        self.design = scipy.sparse.hstack([_indicators(site).T, scipy.sparse.csr_array(terms)], format="csr")
        self.design_once = self.design[self.once]
        gram = (self.design.T @ self.design).toarray()
        idle = _null_space(gram)
        _require_separable(idle, scans.site.categories[self.sites], names)
        # This sets what the data leave open, such as the effect of a level that nobody has, to zero.
        self.gram = gram + idle @ idle.T * len(self.rows)
        self.repeats = _Repeats(pd.factorize(first)[0], self.design, gram) if since.any() else None

    def fit_into(self, fit: Fit, measures: np.ndarray, values: np.ndarray) -> None:
        """Store these measures' estimates, before shrinking. In the arrays here, each measure is a column."""
        y, sites = np.ascontiguousarray(values[measures].T[self.rows]), len(self.sites)
        y -= (mean := y.mean(axis=0))
        products = self.design.T @ y
        if self.repeats:
            effects, worth = self.repeats.solve(self.gram, y, products)
        else:
            effects, worth = np.linalg.solve(self.gram, products), self.gram.diagonal()[:, None]
        residuals, people = (y[self.once] if self.repeats else y) - self.design_once @ effects, self.people[:, None]
        squares = self.by_site @ residuals**2
        variances = (squares - (self.by_site @ residuals) ** 2 / people) / (people - 1)
        standard = self.people * (1 if self.reference is None else np.arange(sites) == self.reference)
        level, variance = (np.average(of, 0, standard) for of in (effects[:sites], squares / people))
        # Nothing but rounding is left of a measure that does not vary.
        variance[variance <= _ZERO**2 * (mean**2 + effects[:sites].var(axis=0)) * len(y)] = np.nan
        coefficients, at = effects[sites : sites + len(self.unit)].T / self.unit, np.ix_(measures, self.sites)
        fit.coefficients[measures], fit.intercept[measures] = coefficients, mean + level - coefficients @ self.centre
        fit.spread[measures], fit.people[at], fit.worth[at] = np.sqrt(variance), self.people, worth[:sites].T
        fit.shift[at] = (effects[:sites] - level).T
        fit.scale[at] = np.sqrt(np.where(variances > _ZERO * variance, variances / variance, 1)).T


class _Repeats:
    """Generalised least squares with a random intercept for each person."""

    def __init__(self, person: np.ndarray, design: scipy.sparse.csr_array, gram: np.ndarray) -> None:
        self.by_person, self.visits = _indicators(person), np.bincount(person)
        self.totals = self.by_person @ design
        # People with as many visits weigh the same, so their products are summed once for all measures.
        self.counts = np.unique(self.visits)
        alike = (self.totals[np.flatnonzero(self.visits == count)] for count in self.counts)
        self.grams = scipy.sparse.vstack([(own.T @ own).reshape((1, gram.size)) for own in alike], format="csr").T
        (self.inverse, rank), (self.inverse_within, rank_within) = (
            scipy.linalg.pinvh(matrix, _ZERO * gram.diagonal().max(), return_rank=True)
            for matrix in (gram, gram - self._between(1 / self.counts))
        )
        self.freedom, self.freedom_within = len(person) - rank, max(len(person) - len(self.visits) - rank_within, 1)
        self.freedom_between = max(len(person) - (self.inverse * self._between(np.ones(len(self.counts)))).sum(), 1)

    def _between(self, weights: np.ndarray) -> np.ndarray:
        return (self.grams @ weights).reshape(self.totals.shape[1], -1)

    def solve(self, gram: np.ndarray, y: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The effects, and how many people with one scan the evidence for each is worth."""
        totals = self.by_person @ y
        ratios = self._variance_ratios(_dot(y, y), totals, products)
        products = products - self.totals.T @ (totals * ratios / (1 + ratios * self.visits[:, None]))
        effects, worth = np.empty_like(products), np.empty_like(products)
        for at, ratio in enumerate(ratios):
            own = gram - self._between(ratio / (1 + ratio * self.counts))
            effects[:, at], worth[:, at] = np.linalg.solve(own, products[:, at]), (1 + ratio) * own.diagonal()
        return effects, worth

    def _variance_ratios(self, squares: np.ndarray, totals: np.ndarray, products: np.ndarray) -> np.ndarray:
        """The variance between people over that within one, by Henderson's method III."""
        means = totals / self.visits[:, None]
        inner = products - self.totals.T @ means
        within = (squares - _dot(totals, means) - _dot(inner, self.inverse_within @ inner)) / self.freedom_within
        between = (squares - _dot(products, self.inverse @ products) - self.freedom * within) / self.freedom_between
        return np.divide(between, within.clip(between / _MOST_RATIO), np.zeros_like(between), where=between > 0)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def _usable(scans: Scans, known: np.ndarray, complete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit on, and for each, the person's first row that has every covariate."""
    rows, site = np.flatnonzero(known), scans.site.codes
    while True:
        described = rows[complete[rows]]
        starts = described[np.diff(scans.person[described], prepend=-1) > 0]
        first = np.full(scans.person[-1] + 1, -1)
        first[scans.person[starts]] = starts
        rows = rows[first[scans.person[rows]] >= 0]
        people = np.bincount(site[rows][_is_new(scans.person[rows], site[rows])])
        if (enough := people[site[rows]] >= FEWEST_PEOPLE).all():
            return rows, first[scans.person[rows]]
        rows = rows[enough]


def _is_new(person: np.ndarray, site: np.ndarray) -> np.ndarray:
    """Whether each row is its person's first at its site."""
    return ~pd.Index(person.astype(np.int64) * (int(site.max(initial=0)) + 1) + site).duplicated()


def _indicators(group: np.ndarray) -> scipy.sparse.csr_array:
    """The matrix that sums rows by group."""
    return scipy.sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))


def _null_space(gram: np.ndarray) -> np.ndarray:
    """The combinations of a design's columns that are zero in every row."""
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values < _ZERO * gram.diagonal().max()]


def _require_separable(idle: np.ndarray, sites: pd.Index, terms: list[str]) -> None:
    # What sets some sites apart from most, and can be undone by other columns.
    contrasts = idle[: len(sites)] - np.median(idle[: len(sites)], axis=0)
    if (apart := np.abs(contrasts).max(axis=1, initial=0) > 1e-6).any():
        loadings = np.abs(idle[len(sites) :] @ contrasts.T).max(axis=1)
        names = dict.fromkeys(name for name, loading in zip(terms, loadings, strict=True) if loading > 1e-6)
        if list(names) == ["time"]:
            raise _UnfitError(f"the effect of {some(sites[apart])} cannot be told from that of time")
        names.pop("time", None)
        raise _UnfitError(
            f"{some(sites[apart])} is wholly confounded with {some(names)}, so leave that out of --keep, or those "
            "people out of --cohorts"
        )


def _shrunk(
    shift: np.ndarray, variance: np.ndarray, people: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes: one site's standardised estimates, each drawn towards those of its other measures."""
    if len(shift) == 1:
        return shift, variance
    centre, width = shift.mean(), shift.var(ddof=1)
    mean, spread = variance.mean(), variance.var(ddof=1)
    new_shift, new_variance = shift, variance
    for _ in range(_ROUNDS):
        new_shift = centre + (shift - centre) * width * weight / (width * weight + new_variance)
        squares = (people - 1) * variance + people * (shift - new_shift) ** 2
        # The inverse gamma's posterior mean, multiplied through by `spread`, which may be 0.
        old, new_variance = (
            new_variance,
            (spread * (squares / 2 + mean) + mean**3) / (spread * (people / 2 + 1) + mean**2),
        )
        if np.allclose(old, new_variance, rtol=_ZERO, atol=0):
            break
    return new_shift, new_variance
