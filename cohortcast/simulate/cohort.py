"""People, their visits, and the hidden severity that drives every measure.

Severity is below 0 in health, between 0 and 1 in MCI, and above 1 in dementia.
"""

import numpy as np
import pandas as pd

from cohortcast.errors import require_known
from cohortcast.simulate.additions import add_to
from cohortcast.simulate.measures import observe
from cohortcast.simulate.profiles import PROFILES, Profile

PROCESSES = ("gradual", "stepwise")
# Longer than the 183 days over which a scan joins a visit, so that every timepoint stays its own.
_SHORTEST_GAP_DAYS = 186


def simulate_cohort(name: str, *, scale: float = 1, seed: int = 0, process: str = "gradual") -> pd.DataFrame:
    """A cohort in the layout of the `table` adapter, with its hidden `severity` and `pace` as extra columns.

    `process` is "gradual" (accelerating decline) or "stepwise" (plateaus, sudden drops, practice
    effects, heavy-tailed noise and scanner changes).
    """
    profile = PROFILES[require_known("simulated cohort", name, PROFILES)]
    random = np.random.default_rng([seed, list(PROFILES).index(name)])
    people = _people(profile, max(8, round(profile.people * scale)), random)
    visits = _visits(profile, people, random)
    stepwise = require_known("process", process, PROCESSES) == "stepwise"
    visits["severity"] = (_stepwise if stepwise else _gradual)(visits, random)
    observed = observe(profile, visits, random, stepwise=stepwise)
    # A stream of its own, so that these draws and the ones above never shift each other.
    return add_to(observed, profile, visits["amyloid"], random.spawn(1)[0])


def _people(profile: Profile, count: int, random: np.random.Generator) -> pd.DataFrame:
    edges = np.cumsum(profile.mix) / sum(profile.mix)
    stage = random.permutation(np.searchsorted(edges, (np.arange(count) + 0.5) / count))
    apoe4 = random.binomial(2, np.array([0.15, 0.29, 0.42])[stage])
    age = np.clip(random.normal(np.array(profile.age)[stage], profile.age_sd), 45, 94)
    start = np.choose(
        stage, [-0.1 - random.gamma(3, 0.3, count), random.beta(2, 2.4, count), 1.05 + random.gamma(2, 0.17, count)]
    )
    odds = np.array([-0.9, -1.3, 2.5])[stage] + 0.8 * apoe4 + 0.05 * (age - 73) + np.where(stage == 1, 2.2, 0.5) * start
    declining = random.random(count) < 1 / (1 + np.exp(-odds))
    reverting = ~declining & (stage == 1) & (random.random(count) < 0.2)
    rate = np.where(declining, profile.pace * random.lognormal(-1.65, 0.5, count), random.normal(0.015, 0.02, count))
    other = random.random(count) < profile.other_dementia
    return pd.DataFrame(
        {
            "person": np.arange(count),
            "stage": stage,
            "start": start,
            "rate": np.where(reverting, -0.15, rate),
            "amyloid": (declining & ~other & (random.random(count) < 0.93)) | (random.random(count) < 0.15),
            "other": other,
            "entry_age": age,
            "entry_day": random.integers(0, 3000, count),
            "male": random.random(count) < np.array(profile.male)[stage],
            "apoe4": apoe4,
            "education": np.clip(random.normal(profile.education, 3, count).round(), 0, 20),
            "married": random.random(count) < 0.75,
        }
    )


def _visits(profile: Profile, people: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    mean, sd = profile.visits
    counts = np.sort(2 + np.round(random.gamma(((mean - 2) / sd) ** 2, sd**2 / (mean - 2), len(people))).astype(int))
    # Those who are ill, old or declining fast drop out soonest.
    frailty = (
        people["start"].clip(lower=0)
        + 2 * people["rate"]
        + people["entry_age"] / 25
        + random.normal(0, 0.8, len(people))
    )
    visits = people.loc[people.index.repeat(counts.clip(max=24)[np.argsort(np.argsort(-frailty.to_numpy()))])]
    visits = visits.reset_index(drop=True)
    visits["visit"] = visits.groupby("person").cumcount()
    usual = profile.years * 365.25 / (mean - 1)
    gaps = np.maximum(_SHORTEST_GAP_DAYS, random.lognormal(np.log(usual) - 0.04, 0.25, len(visits)).round())
    visits["gap"] = np.where(visits["visit"] > 0, gaps, 0) / 365.25
    visits["day"] = (visits["gap"] * 365.25).groupby(visits["person"]).cumsum().round().astype(int)
    visits["years"] = visits["day"] / 365.25
    return visits


def _gradual(visits: pd.DataFrame, random: np.random.Generator) -> pd.Series:
    years = visits["years"]
    trend = np.where(visits["rate"] > 0, years * (1 + 0.05 * years), years.clip(upper=4)) * visits["rate"]
    drift = (random.normal(0, 0.07, len(visits)) * np.sqrt(visits["gap"])).groupby(visits["person"]).cumsum()
    return visits["start"] + trend + drift


def _stepwise(visits: pd.DataFrame, random: np.random.Generator) -> pd.Series:
    drops = random.poisson(visits["rate"].clip(lower=0) * visits["gap"] / 0.35)
    change = (
        random.gamma(2 * drops, 0.175) + (0.2 * visits["rate"] + 0.5 * visits["rate"].clip(upper=0)) * visits["gap"]
    )
    return visits["start"] + change.groupby(visits["person"]).cumsum()
