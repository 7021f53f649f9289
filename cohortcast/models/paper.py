"""The task of Zhang et al. (2024), and every setting that belongs to one of its measures."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cohortcast.models.task import DIAGNOSIS, Target, Task
from cohortcast.schema.catalogue import CATALOGUE, L2C_REGIONS

MMSE = Target("mmse", minimum=0, maximum=30, unit="points")
VENTRICLES = Target("ventricles_icv", minimum=0, maximum=1, proportional=True, stem="ventricles")
PAPER = Task((DIAGNOSIS, MMSE, VENTRICLES))

# What the prior teaches beyond the paper's targets. A user's measure cannot have one of these names.
STARTER_SCORES = ("cdr_sb", "moca", "adas13", "faq", "ravlt_immediate", "logmem_immediate", "logmem_delayed")
STARTER_TASK = Task(
    (
        *PAPER.targets,
        *(Target(f"{region}_icv", minimum=0, maximum=1, proportional=True) for region in L2C_REGIONS[1:]),
        *(Target(name, minimum=0, maximum=max(CATALOGUE[name].limits or ()), unit="points") for name in STARTER_SCORES),
    ),
    dementia=True,
)

# XGBoost's rounds, and the edges of its windows in months since the target was last measured.
ROUNDS = {"dx": 500, "mmse": 750, "ventricles_icv": 900}
WINDOWS = {
    "dx": [0, 8, 15, 27, 39, 60, 500],
    "mmse": [0, 9, 15, 27, 39, 54, 500],
    "ventricles_icv": [0, 9, 15, 30, 500],
}
# The rounds of the second booster, for people without dementia, which only the MMSE has.
MILD_ROUNDS = {"mmse": 350}
# The target whose settings any other measure borrows.
TYPICAL = "mmse"

# MinimalRNN's volumes are raw: a region is divided by ICV only after both are forecast.
RNN_MEASURES = ["mmse", "cdr_global", *L2C_REGIONS, "icv"]

# AD-Map's scores, each with its value in health and at its worst; its volumes; and those that grow with disease.
COURSE_SCORES = {"mmse": (30, 0), "cdr_global": (0, 3)}
COURSE_VOLUMES = [f"{region}_icv" for region in L2C_REGIONS]
GROWING = ["ventricles_icv"]

# The size of a typical change in release 0.1.0's l2c-delta: MMSE points, and the logarithm of the ventricles' growth.
TYPICAL_CHANGE = {"mmse": 2.0, "ventricles_icv": 0.1}
# The measures that a cohort or a person tends to lack together, and how readily l2c-delta's training hides each.
MODALITIES = {r"(?!marker_).*icv": 1, "marker_.*": 1, "dx": 0.3, "mmse": 0.15}
MODALITIES |= dict.fromkeys(["cdr_global", "apoe4", "education_years", "married"], 1)

# A score that is healthy; and how far it may lie from a recent value next month, or fall in the young and healthy.
HEALTHY_SCORE = 27
NEAR = {"mmse": 3.0}

# The measures whose training ranges a model's card gives, besides its targets.
PROFILED = ["age", "education_years", "mmse", "hippocampus_icv", "ventricles_icv", "whole_brain_icv", "icv"]
# How far pooling may move a released model's forecasts on average: a probability, points, and a share of the volume.
MOST_CHANGE = {"diagnosis": 0.05, "mmse": 0.7, "ventricles": 0.05}


class Wording(NamedTuple):
    """How a target reads in a heading, in its score's label, in a sentence, and as what a visit may have."""

    title: str
    score: str
    in_full: str
    finding: str


_WORDING = {
    "diagnosis": Wording("diagnosis", "diagnosis mAUC", "diagnosis", "diagnosis"),
    "mmse": Wording("MMSE", "MMSE error", "MMSE", "MMSE"),
    "ventricles_icv": Wording(
        "ventricles", "ventricle error", "ventricle volume over intracranial volume", "scan with ventricles and ICV"
    ),
}


def wording(target: Target) -> Wording:
    name = target.name
    return _WORDING.get(name) or Wording(name, f"{name} error", name, f"value of {name}")


def stored_task(settings: dict) -> Task:
    """The task of a stored run, or of a model's card. Release 0.1.0 recorded only its markers."""
    if "task" in settings:
        return Task.from_dict(settings["task"])
    return Task(PAPER.targets, tuple(settings["markers"]), markers_make_visits=False)


def as_forecast(
    probabilities: np.ndarray | None = None,
    mmse: np.ndarray | None = None,
    ventricles_icv: np.ndarray | None = None,
    **others: np.ndarray,
) -> pd.DataFrame:
    """A forecast frame: probabilities that sum to 1, values within range, NaN for what is not given.

    Any other target goes under its name, as in `cdr_sb=`, and an interval as in `cdr_sb_lower=`.
    """
    given = {"mmse": mmse, "ventricles_icv": ventricles_icv, **others}
    values = {name: np.asarray(own, float) for name, own in given.items() if own is not None}
    frame = PAPER.frame(probabilities, values)
    return frame.assign(**{name: own for name, own in values.items() if name not in frame})
