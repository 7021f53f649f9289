"""Simulated sites, and slow, plain versions of what harmonising does."""

import numpy as np
import pandas as pd

import cohortcast
from cohortcast.dataset.combat import Scans


def simulate_sites(people=120, sites=3, visits=1, measures=4, upgraded=0.0, seed=0):
    """Scans with each person's true `rate`. Later sites are older, and a share of people change scanner half way."""
    random = np.random.default_rng(seed)
    person, visit = np.divmod(np.arange(people * visits), visits)
    home, years = person % sites, visit * random.uniform(0.8, 1.2, people)[person]
    site = np.where((random.random(people) < upgraded)[person] & (visit >= visits / 2), sites + home, home)
    age = random.normal(68, 5, people)[person] + 8 * home / sites + years
    male, rate = random.integers(2, size=people)[person], random.normal(-0.03, 0.015, people)[person]
    shift, scale = random.normal(0, 0.2, (2 * sites, measures)), random.uniform(0.7, 1.4, (2 * sites, measures))
    own, noise = random.normal(0, 0.2, (people, measures))[person], random.normal(0, 0.01, (len(person), measures))
    expected = 3 - 0.01 * (age - years - 70) + 0.1 * male + rate * years
    values = expected[:, None] + shift[site] + scale[home] * own + scale[site] * noise
    scans = pd.DataFrame(
        {"participant_id": [f"p{n:05}" for n in person], "month": 12 * years, "site": [f"s{n}" for n in site]}
    ).assign(age=age, sex=np.where(male, "M", "F"), rate=rate)
    return scans.join(pd.DataFrame(values, columns=[f"r{n}_thickness" for n in range(measures)]))


def as_scans(frame):
    covariates = pd.DataFrame({"age": frame["age"], "sex": frame["sex"] == "M"})
    person = pd.factorize(frame["participant_id"])[0]
    return Scans(person, frame["month"].to_numpy() / 12, pd.Categorical(frame["site"]), covariates)


def adjusted(values, scans, fit):
    """The harmonised values, a row per measure, where nothing is missing."""
    site, first = scans.site.codes.astype(int), np.searchsorted(scans.person, scans.person)
    x, home, found = scans.covariates.to_numpy(float)[first], site[first], np.empty_like(values)
    for at, row in enumerate(found):
        np.subtract(values[at], fit.shift[at][site], out=row)
        row += (row[first] - fit.intercept[at] - x @ fit.coefficients[at]) * (1 / fit.scale[at] - 1)[home]
    return found


def rates(frame, column):
    """Each person's change per year, by least squares."""
    by_person = frame.groupby("participant_id")
    years = (frame["month"] - by_person["month"].transform("mean")) / 12
    return (years * frame[column]).groupby(frame["participant_id"]).sum() / (years**2).groupby(
        by_person.ngroup()
    ).sum().values


def explained_by_site(frame, column):
    """The share of the variance that site explains beyond age and sex."""
    kept = np.column_stack([np.ones(len(frame)), frame["age"], frame["sex"] == "M"])
    with_site = np.column_stack([kept, pd.get_dummies(frame["site"], drop_first=True)])
    left = [np.linalg.lstsq(design, frame[column], rcond=None)[1][0] for design in (kept, with_site)]
    return (left[0] - left[1]) / (frame[column].var(ddof=0) * len(frame))


def ingest_sites(db, frame, name="scans.csv", cohort="c"):
    """Every column but the person's is a measure."""
    fields = [field for field in ("participant_id", "month", "site", "age", "sex", "diagnosis") if field in frame]
    columns = "".join(f'{field} = "{field}"\n' for field in fields)
    mapping = db.with_name(f"{name}.toml")
    mapping.write_text(f'[tables.visits.columns]\n{columns}[tables.visits.markers]\n"*" = {{}}\n')
    frame.to_csv(db.with_name(name), index=False)
    return cohortcast.ingest(mapping, db.with_name(name), cohort, db=db)
