"""Which figures make a scan's map doubtful. The limits are wide, since atrophy and low uptake are findings."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cohortcast.imaging.normalising.nifti import ScanError

# Below this fit, what was registered may not be the brain, and so is neither kept nor shown.
_LEAST_FIT = {"t1": 0.55, "fdg": 0.35}
# A smaller study cannot say what is usual.
FEWEST_SCANS, _DEVIATIONS = 20, 5


class Limit(NamedTuple):
    """A value is also an outlier if it is both many deviations and `margin` from the study's median."""

    figure: str
    low: float
    high: float
    meaning: str
    margin: float = np.inf


_LIMITS = {
    "t1": [
        Limit("fit", 0.66, np.inf, "it matches the template poorly", 0.1),
        Limit("cut_cm2", -np.inf, 25, "the field of view cuts the brain"),
        Limit("contrast", 2.5, np.inf, "grey and white matter are hard to tell apart"),
        Limit("conserved", 0.97, 1.03, "the warp gains or loses grey matter"),
        Limit("whole_brain", 550_000, 1_900_000, "the brain's volume is implausible", 650_000),
        Limit("grey_share", 0.4, 0.7, "the share of grey matter is implausible", 0.1),
    ],
    "fdg": [
        Limit("fit", 0.55, np.inf, "it matches the T1 poorly"),
        Limit("coverage", 0.98, np.inf, "the field of view cuts the brain"),
        Limit("grey_suvr", 0.4, 4, "the reference region's uptake is implausible", 0.7),
    ],
}


def require_brain(modality: str, figures: dict[str, float]) -> None:
    if not figures["fit"] >= _LEAST_FIT[modality]:
        raise ScanError(
            f"No brain was found in it (fit {figures['fit']:.2f}). Check that it is {modality.upper()}, and that a "
            "viewer labels its front and top rightly"
        )


def doubts(modality: str, figures: pd.DataFrame) -> dict[str, list[str]]:
    """For each scan, which is a row of figures, what is wrong with it."""
    found: dict[str, list[str]] = {name: [] for name in figures.index}
    for limit in _LIMITS[modality] if len(figures) else ():
        values, low, high = figures[limit.figure], limit.low, limit.high
        if len(values) >= FEWEST_SCANS:
            median = values.median()
            reach = max(limit.margin, _DEVIATIONS * 1.4826 * (values - median).abs().median())
            # Where no value is too high, none is an outlier for being high.
            low, high = max(low, median - reach), min(high, median + reach) if np.isfinite(high) else high
        for name, value in values[~values.between(low, high)].items():
            found[name].append(f"{limit.meaning} ({limit.figure} {value:.3g})")
    return found
