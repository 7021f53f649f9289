"""A run's fold models as one forecaster, and what it knows of its training data."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cohortcast.models.panel import CEILINGS, FORECAST, Panel
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.protocol import Forecaster, checked_forecast
from cohortcast.schema.catalogue import DIAGNOSES

_PROFILED = ["age", "education_years", "mmse", "hippocampus_icv", "ventricles_icv", "whole_brain_icv", "icv"]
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
    return pd.DataFrame(dict.fromkeys(FORECAST, np.nan) | means, index=panel.pairs.index)


def training_profile(train: Panel) -> dict:
    """Pooled summaries of the training visits, which may be shared."""
    visits = train.visits
    months = visits.groupby("person")["month"]
    spans = months.max() - months.min()
    ranges = {
        name: pooled.quantiles([0.01, 0.99]).clip(0, CEILINGS.get(name))
        for name in _PROFILED
        if (pooled := Pooled(visits[name], visits["person"], train.fewest)).known
    }
    return {
        "people": months.ngroups,
        "visits": len(visits),
        "follow_up_months": round(float(Pooled(spans, spans.index, train.fewest).quantiles(0.99, reach=0))),
        "diagnoses": [name for code, name in enumerate(DIAGNOSES) if (visits["dx"] == code).any()],
        "ranges": {name: [float(f"{end:.3g}") for end in ends] for name, ends in ranges.items()},
    }


def departures(profile: dict, visits: pd.DataFrame, months: int) -> Iterator[str]:
    """How a cohort lies outside the training data."""
    last = visits.groupby("person")[[*profile["ranges"], "dx"]].last()
    for name, (low, high) in profile["ranges"].items():
        values = last[name].dropna()
        if len(values) and (share := 1 - values.between(low, high).mean()) > _FAR_SHARE:
            yield (
                f"Caution: this cohort lies far outside the training data. For {share:.0%} of its people, {name} is "
                f"outside {low:g} to {high:g}, which holds about 98% of the training visits."
            )
    for code, name in enumerate(DIAGNOSES):
        if name not in profile["diagnoses"] and (count := (last["dx"] == code).sum()):
            yield f"Caution: {count:,} people have the diagnosis {name}, which is outside the training data."
    if months > profile.get("follow_up_months", months):
        yield (
            f"Forecasts past month {profile['follow_up_months']} go beyond the follow-up of nearly all training people."
        )
