"""What is recorded at each simulated visit: noisy functions of severity, some of them missing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from cohortcast.schema.catalogue import DIAGNOSES, PARTS
from cohortcast.simulate.profiles import Profile

# Each region's share of the ICV in health at 73, and its loss per unit of severity.
_REGIONS = {
    "hippocampus": (0.0047, 0.11),
    "entorhinal": (0.0024, 0.13),
    "fusiform": (0.0118, 0.06),
    "mid_temporal": (0.0131, 0.07),
    "whole_brain": (0.68, 0.022),
}
# Each score's best and worst value, the severity at which it is half way, and its noise.
SCORES: dict[str, dict[str, tuple[float, ...]]] = {
    "ravlt": {"ravlt_immediate": (52, 10, 0.45, 5)},
    "logmem": {"logmem_immediate": (16, 1, 0.5, 2.2), "logmem_delayed": (15, 0, 0.2, 2.2)},
    "adas": {
        "adas_memory": (4, 42, 1.1, 2.5),
        "adas_language": (0, 20, 2.6, 0.8),
        "adas_praxis": (0, 8, 2.4, 0.6),
        "adas_concentration": (0, 5, 1.8, 0.6),
    },
    "faq": {"faq": (0, 30, 1.5, 2)},
}


class Draws:
    """Random values for each visit, or for each person and repeated over their visits."""

    def __init__(self, visits: pd.DataFrame, random: np.random.Generator, heavy_tails: bool) -> None:
        self.random, self.person, self.heavy_tails = random, visits["person"].to_numpy(), heavy_tails

    def noise(self, sd: ArrayLike) -> np.ndarray:
        count = len(self.person)
        return np.asarray(sd) * (
            0.7 * self.random.standard_t(3, count) if self.heavy_tails else self.random.normal(size=count)
        )

    def trait(self, sd: ArrayLike) -> np.ndarray:
        return np.asarray(sd) * self.random.normal(size=self.person.max() + 1)[self.person]

    def chance(self, share: ArrayLike) -> np.ndarray:
        return self.random.random(len(self.person)) < np.asarray(share)


def observe(profile: Profile, visits: pd.DataFrame, random: np.random.Generator, *, stepwise: bool) -> pd.DataFrame:
    draw = Draws(visits, random, stepwise)
    frame = pd.DataFrame(
        {
            "participant_id": (visits["person"] + 1).astype(str),
            "visit_date": pd.Timestamp("1996-01-01") + pd.to_timedelta(visits["entry_day"] + visits["day"], "D"),
            "age": (visits["entry_age"].round(1) + visits["years"]).clip(upper=119),
            "sex": np.where(visits["male"], "M", "F"),
            "apoe4": visits["apoe4"],
            "education_years": visits["education"] if "education" in profile.extras else np.nan,
            "married": visits["married"] if "married" in profile.extras else None,
            **_clinical(profile, visits, draw, stepwise),
            **volumes(visits, draw, profile.icv, profile.hippocampus, profile.ventricles, stepwise=stepwise),
            **_markers(profile, visits, draw),
            "severity": visits["severity"],
            "pace": visits["rate"],
        }
    )
    _lose_values(profile, frame, (visits["visit"] > 0).to_numpy(), draw)
    return frame


def _clinical(profile: Profile, visits: pd.DataFrame, draw: Draws, stepwise: bool) -> dict:
    severity = visits["severity"]
    judged = np.where(visits["visit"] == 0, visits["stage"], np.digitize(severity + draw.noise(0.1), [0, 1]))
    stage = seldom_reversed(judged, severity, draw)
    felt = severity + draw.trait(0.22) - 0.02 * (visits["education"] - profile.education)
    loss = 3.6 * np.logaddexp(0, 2 * (felt - 0.7)) ** 0.9 if stepwise else 29 * expit(1.55 * (felt - 2.35))
    loss = 30 * (1 - (1 - loss.clip(upper=29.9) / 30) ** profile.mmse_loss) + 0.7 * profile.mmse_loss**1.6
    practice = 0.4 * visits["visit"].clip(upper=2) if stepwise else 0
    rated = severity + draw.trait(0.12) + draw.noise(0.12)
    found = {
        "diagnosis": np.array(DIAGNOSES, object)[stage],
        "aetiology": np.where(stage == 2, np.where(visits["other"], "other", "AD"), np.array(None)),
        "mmse": (30 - loss + practice + draw.noise(0.8 + 0.55 * np.sqrt(loss).clip(upper=3))).round().clip(0, 30),
        "cdr_global": cdr_global(rated),
    }
    return found | other_scores(profile.extras, visits, rated, draw)


def seldom_reversed(stage: np.ndarray, severity: pd.Series, draw: Draws) -> pd.Series:
    """Clinicians seldom take back a diagnosis of dementia."""
    stages = pd.Series(stage)
    return stages.mask((stages.groupby(draw.person).cummax() == 2) & (severity > 0.75), 2)


def cdr_global(rated: pd.Series) -> np.ndarray:
    return np.array([0, 0.5, 1, 2, 3])[np.digitize(rated, [0, 1.3, 2.2, 3.1])]


def moca_beside(mmse: ArrayLike) -> np.ndarray:
    """The MoCA is the harder test, and the less so the lower the score."""
    return np.interp(np.asarray(mmse), [0, 6, 15, 24, 28, 30], [0, 1, 8, 17, 23, 28])


def other_scores(tests: Sequence[str], visits: pd.DataFrame, rated: pd.Series, draw: Draws) -> dict:
    """`rated` is the severity as the CDR's rater sees it."""
    severity, found = visits["severity"], {}
    if "cdr_sb" in tests:
        found["cdr_sb"] = (36 * expit(1.6 * (rated - 2.1))).round() / 2
    for name, (best, worst, middle, sd) in (item for key in tests for item in SCORES.get(key, {}).items()):
        value = best + (worst - best) * expit(1.4 * (severity + 1.5 * visits["rate"] + draw.trait(0.4) - middle))
        found[name] = (value + draw.noise(sd)).round().clip(0, max(best, worst))
    if "adas" in tests:
        found["adas13"] = sum(found[name] for name in SCORES["adas"])
    return found


def volumes(
    visits: pd.DataFrame,
    draw: Draws,
    heads: float = 1,
    hippocampi: float = 1,
    fluid: float = 1,
    *,
    stepwise: bool = False,
) -> dict:
    """The three factors set a cohort's ICV, hippocampi and ventricles apart."""
    severity, age = visits["severity"].clip(-1.5, 4), visits["entry_age"] + visits["years"] - 73
    icv = heads * (1.43e6 + 1.7e5 * visits["male"]) * np.exp(draw.trait(0.07))
    scanner = 1 + draw.trait(0.03) * (visits["years"] > 3 + draw.trait(1.5)) if stepwise else 1
    found = {"icv": icv * (1 + draw.noise(0.006).clip(-0.04, 0.04))}
    for name, (share, loss) in _REGIONS.items():
        spread = 0.35 if name == "whole_brain" else 1
        change = -loss * (severity + 2 * visits["rate"]) - 0.005 * age + spread * (draw.trait(0.09) + draw.noise(0.02))
        found[name] = icv * np.minimum(share * np.exp(change), 0.9) * (hippocampi if name == "hippocampus" else 1)
    start = 0.02 * fluid * np.exp(0.028 * (visits["entry_age"] - 73) + 0.14 * visits["start"] + draw.trait(0.4))
    growth = (0.028 + draw.trait(0.012)) * visits["years"] + 0.2 * (severity - visits["start"])
    ventricles = start * (1 + 1.2 * growth).clip(lower=0.5) if stepwise else start * np.exp(growth)
    found["ventricles"] = icv * 0.16 * np.tanh(ventricles / 0.16) * scanner * (1 + draw.noise(0.018).clip(-0.3, 0.3))
    return {name: values.round() for name, values in found.items()}


def _markers(profile: Profile, visits: pd.DataFrame, draw: Draws) -> dict:
    burden = visits["amyloid"] * (0.6 + 0.4 * expit(2 * visits["severity"]))
    lead = visits["severity"].clip(-1, 4) + 2.5 * visits["rate"]
    markers = {
        "fdg": ("fdg", (1.28 - 0.09 * lead + draw.trait(0.09) + draw.noise(0.03)).clip(0.5, 2)),
        "av45": ("av45", (1.0 + 0.45 * burden + draw.trait(0.07) + draw.noise(0.02)).clip(0.6, 3)),
        "plasma": ("plasma_ptau217", np.exp(-2.2 + 1.2 * burden + 2 * visits["rate"] + draw.noise(0.25).clip(-1, 1))),
    }
    taken = (visits["visit"] % 3 == 0).to_numpy()
    return {
        name: v.round(4).where(taken & draw.chance(0.8)) for key, (name, v) in markers.items() if key in profile.extras
    }


def _lose_values(profile: Profile, frame: pd.DataFrame, later: np.ndarray, draw: Draws) -> None:
    """Blank values at the profile's rates. The first visit is complete, and no timepoint is left empty."""
    cdr, mmse, mri, diagnosis = np.array(profile.missing) / later.mean()
    alone = min(cdr, mmse, diagnosis)
    scan_only = later & draw.chance(alone)
    frame.loc[scan_only, [name for name in frame if any(name in PARTS[p] for p in PARTS if p != "mri")]] = None
    losses = [
        (["cdr_global", "cdr_sb"], cdr - alone),
        (["mmse"], mmse - alone),
        (["diagnosis", "aetiology"], diagnosis - alone),
    ]
    clinical = later & ~scan_only
    for names, share in [*losses, (PARTS["mri"], mri)]:
        lost = clinical & draw.chance(share / (1 - alone))
        if names[0] != "hippocampus":
            lost &= frame[["cdr_global", "mmse", "diagnosis"]].notna().sum(axis=1).to_numpy() > 1
        frame.loc[lost, [name for name in names if name in frame]] = None
