"""A run's fold models as one forecaster, and what it knows of its training data."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cohortcast.models.panel import Panel
from cohortcast.models.paper import PAPER, PROFILED
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.protocol import Forecaster, checked_forecast
from cohortcast.models.task import Target
from cohortcast.models.training_scale import describe_scale
from cohortcast.schema.catalogue import DIAGNOSES, MARKER

# A cohort like the training data has about 2% of its values outside their central 98%.
_FAR_SHARE = 0.15


def average_forecast(name: str, models: Sequence[Forecaster], panel: Panel) -> pd.DataFrame:
    """The mean of the models' forecasts, over those that give each column."""
    total: dict[str, np.ndarray] = {}
    counts: dict[str, int] = {}
    for model in models:
        for column, values in checked_forecast(name, model, panel).dropna(axis=1).items():
            total[column], counts[column] = total.get(column, 0) + values.to_numpy(), counts.get(column, 0) + 1
    means = {column: total[column] / counts[column] for column in total}
    return pd.DataFrame(dict.fromkeys(panel.task.outputs, np.nan) | means, index=panel.pairs.index)


def training_profile(train: Panel) -> dict:
    """Pooled summaries of the training visits, which may be shared."""
    visits = train.visits
    months = visits.groupby("person")["month"]
    spans = months.max() - months.min()
    profiled = {name: Target(name, minimum=0) for name in PROFILED}
    profiled |= {MARKER + name: Target(name) for name in train.task.markers}
    profiled |= {target.column: target for target in (*PAPER.continuous, *train.task.continuous)}
    ranges = {
        name: measure.clip(pooled.quantiles([0.01, 0.99]))
        for name, measure in profiled.items()
        if (pooled := Pooled(visits[name], visits["person"], train.fewest)).known
    }
    return {
        "people": months.ngroups,
        "visits": len(visits),
        "follow_up_months": round(float(Pooled(spans, spans.index, train.fewest).quantiles(0.99, reach=0))),
        "diagnoses": [name for code, name in enumerate(DIAGNOSES) if (visits["dx"] == code).any()],
        "ranges": {name: [float(f"{end:.3g}") for end in ends] for name, ends in ranges.items()},
        "scale": describe_scale(visits),
    }


def outside_training(profile: dict, visits: pd.DataFrame) -> pd.DataFrame:
    """By person and measure, whether the last value lies outside the training data's range; NaN if there is none."""
    last = visits.groupby("person")[list(profile["ranges"])].last()
    outside = {name: 1.0 - last[name].dropna().between(*ends) for name, ends in profile["ranges"].items()}
    return pd.DataFrame(outside, index=last.index, dtype=float)


def departures(profile: dict, visits: pd.DataFrame, months: int) -> Iterator[str]:
    """How a cohort lies outside the training data."""
    last, shares = visits.groupby("person")["dx"].last(), outside_training(profile, visits).mean()
    for name, (low, high) in profile["ranges"].items():
        if (share := shares[name]) > _FAR_SHARE:
            yield (
                f"Caution: this cohort lies far outside the training data. For {share:.0%} of its people, "
                f"{name.removeprefix(MARKER)} is outside {low:g} to {high:g}, which holds about 98% of the training "
                "visits."
            )
    for code, name in enumerate(DIAGNOSES):
        if name not in profile["diagnoses"] and (count := (last == code).sum()):
            yield f"Caution: {count:,} people have the diagnosis {name}, which is outside the training data."
    if months > profile.get("follow_up_months", months):
        yield (
            f"Forecasts past month {profile['follow_up_months']} go beyond the follow-up of nearly all training people."
        )
