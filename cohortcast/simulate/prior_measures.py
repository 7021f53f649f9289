"""What the tests would find at each visit of the prior, and which of that a cohort records."""

import numpy as np
import pandas as pd
from scipy.special import expit

from cohortcast.models.panel import COVARIATES
from cohortcast.models.paper import STARTER_SCORES
from cohortcast.schema.catalogue import L2C_REGIONS, MARKER, SCALES
from cohortcast.simulate import measures
from cohortcast.simulate.measures import Draws

_RATIOS = [f"{region}_icv" for region in L2C_REGIONS]
# How far scanners and programs set a cohort's volumes apart, as the standard deviation of the logarithm.
_SCANNER_SD = {"ventricles": 0.15, "whole_brain": 0.06, "icv": 0.05}
_OTHER_REGIONS_SD = 0.08
_MOCA_AS_MMSE = next(table["equivalents"] for table in SCALES["crosswalks"] if table["to_measure"] == "mmse")


def measure(visits: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    draw, age = Draws(visits, random, heavy_tails=False), visits["entry_age"] + visits["years"]
    severity = visits["severity"]
    rated = severity + draw.trait(0.15) + draw.noise(visits["rater_noise"]) - visits["mci_from"]
    judged, cdr = severity + draw.noise(visits["rater_noise"]), measures.cdr_global(rated)
    stage = np.where(
        judged > visits["dementia_from"], 2, (judged + rated + visits["mci_from"]) / 2 > visits["mci_from"]
    )
    stage = measures.seldom_reversed(np.where(visits["stage_from_cdr"], (2 * cdr).clip(max=2), stage), severity, draw)
    ability = _ability(visits, age, draw)
    mmse, expected = random.binomial(30, expit(ability + draw.noise(0.15))), 30 * expit(ability)
    felt = visits.assign(severity=severity * visits["score_gain"] + visits["score_shift"] + (age - 73) / 70)
    scores = measures.other_scores(["cdr_sb", *measures.SCORES], felt, rated * visits["score_gain"], draw)
    scores["moca"] = (measures.moca_beside(expected) + draw.trait(1.2) + draw.noise(1.7)).round().clip(0, 30)
    return (
        visits[["person", "cohort_number", "apoe4", "male", "married"]]
        .assign(
            month=12 * visits["years"],
            age=age,
            education_years=visits["schooling"],
            # Where there is no MCI class, "normal" means without dementia.
            dx=stage.mask((stage == 1) & ~visits["mci_label"] & visits["has_dx"], 0),
            mmse=(expected + visits["mmse_noise"] * (mmse - expected)).round().clip(0, 30),
            cdr_global=cdr,
            **{MARKER + name: scores[name] for name in STARTER_SCORES},
            **_scans(visits, draw),
        )
        .astype(float)
        .astype({"person": int, "cohort_number": int})
    )


def _ability(visits: pd.DataFrame, age: pd.Series, draw: Draws) -> pd.Series:
    """The logit of a right answer in the MMSE."""
    years = visits["schooling"]
    schooling = 0.08 * (years - 12) - 0.14 * np.logaddexp(0, 9.5 - years)
    # Those who are impaired gain little from having taken the test before.
    practice = (1 - 0.4 ** visits["visit"]) * np.interp(visits["severity"], [-0.5, 0.3], [1, 0])
    return (
        visits["mmse_ease"]
        + visits["mmse_schooling"] * schooling
        - visits["mmse_ageing"] * 5 * np.logaddexp(0, (age - 65) / 5)
        - visits["mmse_illness"] * np.exp(draw.trait(0.2)) * np.logaddexp(0, 2 * visits["severity"] + 1) / 2
        + visits["mmse_practice"] * practice
        + draw.trait(visits["mmse_trait"])
    )


def _scans(visits: pd.DataFrame, draw: Draws) -> dict[str, pd.Series]:
    # Other dementias spare more of these regions.
    gain = visits["atrophy_gain"] * np.exp(draw.trait(0.3)) * np.where(visits["other"], 0.7, 1)
    atrophy = gain * visits["severity"]
    seen = visits.assign(
        severity=atrophy, start=atrophy.groupby(draw.person).transform("first"), rate=visits["rate"] / 2
    )
    found, cohort = measures.volumes(seen, draw), visits["cohort_number"].to_numpy()
    scans = {}
    for name in ("icv", *L2C_REGIONS):
        scanner = draw.random.normal(0, _SCANNER_SD.get(name, _OTHER_REGIONS_SD), cohort.max() + 1)[cohort]
        noise = draw.noise(visits["scan_noise"] * (0.4 if name in ("icv", "whole_brain") else 1))
        column, volume = (name, found[name]) if name == "icv" else (f"{name}_icv", found[name] / found["icv"])
        scans[column] = volume * np.exp(scanner + noise)
    return scans


def record(complete: pd.DataFrame, visits: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Without what a cohort does not measure, what a person never had, and what a visit missed."""
    draw, cohort = Draws(visits, random, heavy_tails=False), visits["cohort_number"].to_numpy()

    def in_cohorts(share: float) -> np.ndarray:
        return (random.random(cohort.max() + 1) < share)[cohort]

    def taken(missed: pd.Series) -> np.ndarray:
        never = (random.random(draw.person.max() + 1) < 0.03)[draw.person]
        return ~never & ~draw.chance(missed)

    kept = {name: visits[f"has_{name}"] for name in ("age", *COVARIATES)}
    kept |= {name: visits[f"has_{name}"] & taken(visits["missed_tests"]) for name in ("dx", "mmse", "cdr_global")}
    kept |= {MARKER + name: in_cohorts(0.2) & taken(visits["missed_tests"]) for name in STARTER_SCORES}
    kept["icv"] = visits["has_scans"] & taken(visits["missed_scans"])
    every_region = in_cohorts(0.6)
    kept |= {name: kept["icv"] & (every_region | in_cohorts(0.35)) for name in _RATIOS}
    recorded = complete.assign(**{name: complete[name].where(rows) for name, rows in kept.items()})
    # A MoCA enters a history as its MMSE equivalent.
    moca, instead = complete[MARKER + "moca"], visits["moca_only"] & kept["mmse"]
    adjusted = (moca + (complete["education_years"] <= 12)).clip(upper=30).astype(int)
    recorded["mmse"] = recorded["mmse"].mask(instead, np.array(_MOCA_AS_MMSE, float)[adjusted])
    recorded[MARKER + "moca"] = recorded[MARKER + "moca"].mask(instead & in_cohorts(0.7), moca)
    return recorded
