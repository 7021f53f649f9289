"""Dementia, and death without it, as competing events.

Hazards are an array (row, cause, year) of rates per year, each constant within its year after the origin. A rate is
NaN where it is not known: past the training people's follow-up, or for death where none was recorded.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cohortcast.models.panel import Panel

YEARS = 10
# A follow-up's `event`. The causes are also the hazards' second axis, in this order.
CENSORED, DEMENTIA, DEATH = 0, 1, 2


@dataclass(frozen=True)
class Origins:
    """Times at which people were free of dementia, each a row of a panel's `pairs`.

    Each has the L2C features, and what followed: `target_years` until `target_event`, and `target_deaths_known`.
    """

    # One row for each person, with what had been recorded by the run's landmark.
    landmark: Panel
    # A row for each visit at which something was measured.
    visits: Panel

    def of(self, people: np.ndarray) -> "Origins":
        return Origins(self.landmark.of(people), self.visits.of(people))


def person_years(pairs: pd.DataFrame, count: int = YEARS) -> tuple[np.ndarray, np.ndarray]:
    """The events, and the time at risk of each, in the shape of hazards."""
    years, event = pairs["target_years"].to_numpy()[:, None], pairs["target_event"].to_numpy()
    ends_here = np.ceil(years) == np.arange(1, count + 1)
    watched = np.column_stack([np.ones(len(pairs)), pairs["target_deaths_known"]])[:, :, None]
    events = (event[:, None] == [DEMENTIA, DEATH])[:, :, None] & ends_here[:, None]
    return events.astype(float), watched * (years - np.arange(count)).clip(0, 1)[:, None]


def within_follow_up(panel: Panel) -> np.ndarray:
    """By cause and year: 1 if enough people were followed to its end, and otherwise NaN."""
    whole = person_years(panel.pairs)[1] == 1
    people = pd.DataFrame(whole.reshape(len(whole), -1)).groupby(panel.pairs["person"].to_numpy()).any().sum()
    return np.where(people.to_numpy().reshape(2, YEARS) >= panel.fewest, 1.0, np.nan)


def cumulative_incidence(hazards: np.ndarray) -> np.ndarray:
    """The chance of each event by each year's end. If death's rates are all unknown, nobody is taken to die."""
    unwatched = np.isnan(hazards[:, 1]).all(axis=1)[:, None]
    total = hazards[:, 0] + np.where(unwatched, 0, hazards[:, 1])
    free_before = np.exp(total - total.cumsum(axis=1))
    # The mean time that is spent free of both events within a year, by someone who starts it so.
    stay = -np.expm1(-total.clip(1e-12)) / total.clip(1e-12)
    return (hazards * (free_before * stay)[:, None]).cumsum(axis=2).clip(max=1)


def baseline_rates(relative: np.ndarray, pairs: pd.DataFrame) -> np.ndarray:
    """By cause and year, the rates by which these relative hazards give the events that were seen."""
    events, exposure = person_years(pairs)
    return events.sum(axis=0) / (relative * exposure).sum(axis=0).clip(1e-12)


def without_idle_years(rates: np.ndarray) -> np.ndarray:
    """The timing of visits alone can leave a year with no onset. It shares those of the next year that has some."""
    shared = rates.copy()
    for own in shared:
        for years in np.split(own, np.flatnonzero(own) + 1):
            years[:] = years.sum() / max(len(years), 1)
    return shared


def hazard_factors(hazards: np.ndarray, pairs: pd.DataFrame) -> np.ndarray:
    """By cause, the observed over the expected events. One event is added to each, so that a few move it little."""
    events, exposure = person_years(pairs)
    observed = np.where(np.isnan(hazards), 0, events).sum(axis=(0, 2))
    return (observed + 1) / (np.nansum(hazards * exposure, axis=(0, 2)) + 1)
