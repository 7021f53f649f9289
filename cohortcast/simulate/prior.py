"""The prior: a family of simulated cohorts that differ in what real ones differ in.

Severity is as in `cohort.py`: below 0 in health, and 1 at the onset of dementia. All cohorts are drawn at once, and
each person and visit carries its cohort's settings as columns.
"""

import numpy as np
import pandas as pd

from cohortcast.simulate.prior_measures import measure, record
from cohortcast.simulate.prior_settings import draw_settings

PEOPLE_PER_COHORT = 50
_MOST_VISITS = 12
# Deaths and dropouts are drawn over this many years from entry, in steps of one.
_LIFE_YEARS = 45


def simulate_prior(cohorts: int, seed: int | list[int] = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Some cohorts' visits twice, as a panel has them: what was recorded, and what every test would have found.

    The second also has `onset_month` and `death_month`, whether or not the person was followed so far.
    """
    random = np.random.default_rng(seed)
    settings = draw_settings(cohorts, random).rename_axis("cohort_number")
    people = _people(settings.loc[settings.index.repeat(PEOPLE_PER_COHORT)].reset_index(), random)
    visits = _visits(people, random)
    complete = measure(visits, random)
    fates = {f"{name}_month": 12 * visits[name] for name in ("onset", "death")}
    return record(complete, visits, random), complete.assign(**fates)


def _people(people: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    count = len(people)

    def chance(share: pd.Series | float) -> np.ndarray:
        return random.random(count) < np.asarray(share)

    age = np.where(people["all_ages"], random.uniform(18, 92, count), random.normal(people["age"], people["age_sd"]))
    age, volunteers = age.clip(18, 100), people["volunteers"] & ~people["clinic"]
    referred = chance(people["referred"] * np.interp(age, [45, 60], [0, 1]) * ~volunteers)
    stable = chance(np.where(referred, people["stable_among_referred"], people["stable_mci"] * (age > 55)))
    other, patient = chance(people["other_dementia"]), referred & ~stable
    apoe4 = random.binomial(2, people["e4_share"] * np.where(patient & ~other, people["e4_ratio"], 1))
    schooling = random.normal(people["education"], 3).round().clip(0, 22)
    pace = random.lognormal(0, people["pace_sd"])
    # Gompertz's law, in someone who is free of dementia at entry. A patient comes within a few years of its onset.
    growth = np.log(2) / people["incidence_doubling"]
    incidence = people["incidence_at_73"] * np.exp(growth * (age - 73)) * people["e4_ratio"] ** (apoe4 - 0.4)
    incidence *= people["schooling_ratio"] ** (schooling - 11) * people["volunteer_ratio"] ** volunteers
    onset = np.log1p(random.exponential(size=count) * growth / incidence) / growth
    people = people.assign(
        entry_age=age,
        male=chance(people["male_share"]),
        married=chance(np.interp(age, [20, 35, 70, 95], [0.2, 0.75, 0.7, 0.25])),
        schooling=schooling,
        apoe4=apoe4,
        other=other,
        pace=pace,
        onset=np.where(patient, random.triangular(-5, 0, 6, count) / np.sqrt(pace), onset),
        health=np.where(stable, random.uniform(-0.1, 0.65, count), -0.3 - random.gamma(4, 0.2, count)),
    )
    people = people.assign(**_departures(people, random))
    # A study of healthy volunteers turns the impaired away.
    people = people[~(volunteers & (_severity(people, np.zeros(1))[:, 0] > 0.1))].reset_index(drop=True)
    return people.assign(person=people.index)


def _severity(people: pd.DataFrame, years: np.ndarray) -> np.ndarray:
    """By person and time: level for years, then bending into a steady rise that passes 1 at the onset."""
    onset, pace, lead, bend, health = (
        people[[name]].to_numpy() for name in ("onset", "pace", "lead", "bend", "health")
    )
    risen = np.logaddexp(0, ((years - onset) * pace + lead) / bend) / np.logaddexp(0, lead / bend)
    # Whoever starts out impaired has less far to go, and goes on at the usual rate.
    return health + (1 - health) * risen.clip(max=1) + 2 * (risen - 1).clip(0)


def _departures(people: pd.DataFrame, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The years until death, and until dropping out. Illness hastens both."""
    middles = np.arange(_LIFE_YEARS) + 0.5
    illness = _severity(people, middles).clip(0, 4)

    def own(name: str) -> np.ndarray:
        return people[[name]].to_numpy(float)

    def years_until(rates: np.ndarray) -> np.ndarray:
        before = rates.cumsum(axis=1) - rates
        return ((random.exponential(size=(len(people), 1)) - before) / rates).clip(0, 1).sum(axis=1)

    ageing = 2 ** ((own("entry_age") + middles - 78) / own("deaths_doubling"))
    deaths = own("deaths_at_78") * ageing * own("male_death_ratio") ** (own("male") - 0.5)
    return {
        "death": years_until(deaths * np.exp(own("ill_deaths") * illness)),
        "left": years_until(own("dropout") * np.exp(own("ill_dropout") * illness)),
    }


def _visits(people: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    gaps = people[["gap"]].to_numpy() * random.lognormal(0, 0.25, (len(people), _MOST_VISITS))
    gaps[:, 0] = 0
    years = gaps.cumsum(axis=1)
    drift = (random.normal(size=gaps.shape) * np.sqrt(gaps)).cumsum(axis=1) * people[["drift"]].to_numpy()
    course = _severity(people, years)
    # Health wanders less than illness does.
    severity = course + drift * np.interp(course, [-1, 0, 2], [0.4, 1, 1.5])
    rate = _severity(people, years + 1) - course
    person, visit = np.nonzero(years <= people[["death", "left", "follow_up"]].min(axis=1).to_numpy()[:, None])
    return (
        people.iloc[person]
        .reset_index(drop=True)
        .assign(
            visit=visit,
            years=years[person, visit],
            severity=severity[person, visit],
            rate=rate[person, visit].clip(0, 0.6),
        )
    )
