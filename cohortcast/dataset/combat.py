"""ComBat's estimates of each site's shift and scale (Johnson, Li and Rabinovic 2007; Fortin et al. 2018).

Repeated visits get a random intercept for each person, as in longitudinal ComBat (Beer et al. 2020). With one scan per
person, the same steps are plain ComBat. The view `harmonised` applies the estimates.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from cohortcast.errors import some

# The mean of fewer people says more about them than about their site.
FEWEST_PEOPLE = 5
_ZERO = 1e-10
_MOST_RATIO = 1e4
_ROUNDS = 1000


@dataclass(frozen=True)
class Scans:
    """One row per scan, sorted by `person`, a number from 0, and then by time. `covariates` may hold NaN."""

    person: np.ndarray
    years: np.ndarray
    site: pd.Categorical
    covariates: pd.DataFrame


@dataclass
class Fit:
    """One row per measure. The last three have a column per site, and are NaN for a site with too few people.

    A value is expected to be `intercept` + `coefficients` . covariates + `shift`, and its site spreads people about
    that by `scale` times `spread`. A measure that could not be fitted is NaN throughout, and `failures` says why.
    """

    intercept: np.ndarray
    coefficients: np.ndarray
    spread: np.ndarray
    people: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    failures: dict[int, str]


class _UnfitError(Exception):
    """Why a measure cannot be harmonised."""


def fit_combat(values: np.ndarray, scans: Scans, reference: str | None = None) -> Fit:
    """`values` has a row per measure and a column per scan, with NaN for what is missing."""
    measures, sites = len(values), len(scans.site.categories)
    shapes = [measures, (measures, scans.covariates.shape[1]), measures, *[(measures, sites)] * 3]
    fit = Fit(*(np.full(shape, np.nan) for shape in shapes), failures={})  # type: ignore[misc]
    weight = np.full((measures, sites), np.nan)
    target = None if reference is None else scans.site.categories.get_loc(reference)
    known, alike = ~np.isnan(values), defaultdict(list)
    for measure in range(measures):
        alike[np.packbits(known[measure]).tobytes()].append(measure)
    for group in alike.values():
        try:
            model = _MixedModel(scans, known[group[0]], target)
        except _UnfitError as error:
            fit.failures |= dict.fromkeys(group, str(error))
            continue
        for measure in group:
            try:
                weight[measure, model.sites] = model.fit_into(fit, measure, values[measure])
            except _UnfitError as error:
                fit.failures[measure] = str(error)
    for site in range(sites):
        if (has := ~np.isnan(weight[:, site])).any():
            at, spread = (has, site), fit.spread[has]
            shift, variance = _shrunk(fit.shift[at] / spread, fit.scale[at] ** 2, fit.people[at], weight[at])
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
        self.sites, self.site = np.unique(scans.site.codes[self.rows], return_inverse=True)
        if len(self.sites) < 2:
            raise _UnfitError(f"fewer than two sites have it for {FEWEST_PEOPLE} people with the kept covariates")
        if reference is not None and reference not in self.sites:
            raise _UnfitError(f"the reference has it for fewer than {FEWEST_PEOPLE} people with the kept covariates")
        self.reference = None if reference is None else np.searchsorted(self.sites, reference)
        self.person = pd.factorize(first)[0]
        self.visits = np.bincount(self.person)
        # Each person counts once towards a site's size and spread.
        self.once = np.flatnonzero(_is_new(self.person, self.site))
        self.people = np.bincount(self.site[self.once])

        self.centre, self.unit = covariates[first].mean(axis=0), covariates[first].std(axis=0)
        self.unit[self.unit <= _ZERO * np.abs(self.centre)] = np.inf
        terms, names = (covariates[first] - self.centre) / self.unit, list(scans.covariates.columns)
        if (since := (scans.years[self.rows] - scans.years[first])[:, None]).any():
            terms, names = np.hstack([terms, since, since * terms]), names + ["time"] * (len(names) + 1)
        self.terms, self.of_site = terms, _indicators(self.site)
        design = sparse.hstack([self.of_site.T, sparse.csr_array(terms)], format="csr")
        gram = (design.T @ design).toarray()
        idle = _null_space(gram)
        _require_separable(idle, scans.site.categories[self.sites], names)
        # This sets what the data leave open, such as the effect of a level that nobody has, to zero.
        self.gram = gram + idle @ idle.T * len(self.rows)
        self.is_repeated = len(self.visits) < len(self.rows)
        if self.is_repeated:
            self.totals = _indicators(self.person) @ design
            within = gram - self._between(1 / self.visits)
            still = _null_space(within, gram)
            self.within = np.linalg.inv(within + still @ still.T * len(self.rows))
            self.within_freedom = len(self.rows) - len(self.visits) - (len(gram) - still.shape[1])
            self.freedom = len(self.rows) - (len(gram) - idle.shape[1])
            self.inverse = np.linalg.inv(self.gram)
            self.between_freedom = len(self.rows) - (self.inverse * self._between(np.ones(len(self.visits)))).sum()

    def _between(self, weights: np.ndarray) -> np.ndarray:
        return (self.totals.T @ (self.totals * weights[:, None])).toarray()

    def fit_into(self, fit: Fit, measure: int, values: np.ndarray) -> np.ndarray:
        """Store a measure's estimates before shrinking. Returns how many people each site's shift is worth."""
        y, sites = values[self.rows], len(self.sites)
        y = y - (mean := y.mean())
        gram, products, ratio = self.gram, np.concatenate([self.of_site @ y, y @ self.terms]), 0.0
        if self.is_repeated:
            totals = np.bincount(self.person, y)
            ratio = self._variance_ratio(y, totals, products)
            shares = ratio / (1 + ratio * self.visits)
            gram, products = gram - self._between(shares), products - (shares * totals) @ self.totals
        levels, slopes = np.split(np.linalg.solve(gram, products), [sites])
        residuals, site = (y - levels[self.site] - self.terms @ slopes)[self.once], self.site[self.once]
        squares = np.bincount(site, residuals**2)
        standard = self.people * (1 if self.reference is None else np.arange(sites) == self.reference)
        spread = np.sqrt(np.average(squares / self.people, weights=standard))
        if spread <= 1e-7 * (abs(mean) + y.std()):
            raise _UnfitError("it does not vary beyond site and the kept covariates")
        variances = (squares - np.bincount(site, residuals) ** 2 / self.people) / (self.people - 1) / spread**2
        level, at = np.average(levels, weights=standard), (measure, self.sites)
        fit.coefficients[measure] = slopes[: len(self.unit)] / self.unit
        fit.intercept[measure] = mean + level - fit.coefficients[measure] @ self.centre
        fit.spread[measure], fit.people[at], fit.shift[at] = spread, self.people, levels - level
        fit.scale[at] = np.sqrt(np.where(variances > _ZERO, variances, 1))
        return (1 + ratio) * gram.diagonal()[:sites]

    def _variance_ratio(self, y: np.ndarray, totals: np.ndarray, products: np.ndarray) -> float:
        """The variance between people over that within one, by Henderson's method III."""
        inner = products - (totals / self.visits) @ self.totals
        within = y @ y - totals @ (totals / self.visits) - inner @ self.within @ inner
        noise = max(within, 0) / max(self.within_freedom, 1)
        between = (y @ y - products @ self.inverse @ products - self.freedom * noise) / max(self.between_freedom, 1)
        return between / max(noise, between / _MOST_RATIO) if between > 0 else 0.0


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


def _indicators(group: np.ndarray) -> sparse.csr_array:
    """The matrix that sums rows by group."""
    return sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))


def _null_space(gram: np.ndarray, size: np.ndarray | None = None) -> np.ndarray:
    """The combinations of a design's columns that are zero in every row, up to rounding in numbers of this `size`."""
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values < _ZERO * (gram if size is None else size).diagonal().max()]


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
