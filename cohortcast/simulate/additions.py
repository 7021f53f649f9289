"""Sites, scanners, deaths and further tests. They add columns to simulated visits, and move no visit.

A site or a scanner is only a label here: it shifts no measure.
"""

import numpy as np
import pandas as pd

from cohortcast.simulate.measures import moca_beside
from cohortcast.simulate.profiles import Profile

SCANNERS = ("GE-Signa", "GE-Discovery", "Siemens-Trio", "Siemens-Prisma", "Philips-Achieva", "Philips-Ingenia")
# From this day on, a cohort that changes its forms has the MoCA and the Craft Story in place of the older tests.
NEWER_FORMS = pd.Timestamp("2002-01-01")
_LAST_NEWS = pd.Timestamp("2025-06-30")


def add_to(frame: pd.DataFrame, profile: Profile, amyloid: pd.Series, random: np.random.Generator) -> pd.DataFrame:
    person = frame["participant_id"].astype(int).to_numpy() - 1
    frame = frame.assign(**_settings(frame, person, profile.sites, random), **_fates(frame, person, random))
    if "plasma" in profile.extras:
        frame = frame.assign(**_biomarkers(frame, amyloid, random))
    if "moca" in profile.extras:
        moca = moca_beside(frame["mmse"]) + random.normal(0, 1.3, len(frame))
        frame["moca"] = (moca - (frame["education_years"] <= 12)).clip(0, 30).round()
    return _change_forms(frame, amyloid, random) if "newer_forms" in profile.extras else frame


def _settings(frame: pd.DataFrame, person: np.ndarray, sites: int, random: np.random.Generator) -> dict:
    """Sites differ in size. Each has one maker's scanner, and replaces it once."""
    site = random.choice(sites, person.max() + 1, p=random.dirichlet(np.full(sites, 4)))[person]
    replaced = pd.Timestamp("2000-01-01") + pd.to_timedelta(random.integers(0, 2500, sites)[site], "D")
    scanner = np.array(SCANNERS, object)[2 * (site % 3) + (frame["visit_date"].to_numpy() >= replaced)]
    return {"site": (site + 1).astype(str), "scanner": pd.Series(scanner).where(frame["icv"].notna())}


def _fates(frame: pd.DataFrame, person: np.ndarray, random: np.random.Generator) -> dict:
    """There is news of each person for up to three years after their last visit, unless they die first."""
    last = frame.drop_duplicates("participant_id", keep="last")
    demented = (frame["diagnosis"] == "DEM").groupby(person).any().to_numpy()
    deaths_a_year = 0.05 * np.exp(0.1 * (last["age"].to_numpy() - 78)) * np.where(demented, 3, 1)
    to_death = np.ceil(365.25 * random.exponential(1 / deaths_a_year))
    to_contact = np.minimum(
        random.integers(180, 1096, len(last)), (_LAST_NEWS - last["visit_date"]).dt.days.clip(lower=0)
    )
    end = (last["visit_date"] + pd.to_timedelta(np.minimum(to_death, to_contact), "D")).to_numpy()[person]
    died = (to_death <= to_contact).to_numpy()[person]
    return {"death_date": pd.Series(end).where(died), "last_contact_date": pd.Series(end).where(~died)}


def _biomarkers(frame: pd.DataFrame, amyloid: pd.Series, random: np.random.Generator) -> dict:
    """Blood is tested where p-tau217 is, and tau PET goes with amyloid PET."""
    severity, years, noise = frame["severity"].clip(-1, 4), frame["age"] - 73, random.normal(size=(3, len(frame)))
    blood, scanned = frame["plasma_ptau217"].notna(), frame["av45"].notna()
    return {
        "tau_pet": (1.18 + 0.25 * amyloid * (severity + 0.5).clip(lower=0) + 0.06 * noise[0]).round(4).where(scanned),
        "plasma_nfl": np.exp(2.9 + 0.15 * severity + 0.03 * years + 0.3 * noise[1]).round(2).where(blood),
        "plasma_gfap": np.exp(4.9 + 0.4 * amyloid + 0.025 * years + 0.35 * noise[2]).round(2).where(blood),
    }


def _change_forms(frame: pd.DataFrame, amyloid: pd.Series, random: np.random.Generator) -> pd.DataFrame:
    newer, noise = frame["visit_date"] >= NEWER_FORMS, random.normal(size=(2, len(frame)))
    scanned = newer & frame["icv"].notna() & (random.random(len(frame)) < 0.6)
    return frame.assign(
        **{name: frame[name].mask(newer) for name in ("mmse", "logmem_immediate", "logmem_delayed")},
        moca=frame["moca"].where(newer),
        craft_immediate=(frame["logmem_immediate"] + 1.5 + noise[0]).clip(0, 25).round().where(newer),
        centiloid=(amyloid * (60 + 15 * frame["severity"].clip(-1, 3)) + 9 * noise[1]).round(1).where(scanned),
    )
