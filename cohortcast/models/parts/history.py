"""l2c-delta's inputs: a person's state at their last visit, whatever the target time."""

import numpy as np
import pandas as pd

from cohortcast.models.panel import COVARIATES, Panel
from cohortcast.models.privacy.pooling import where_known
from cohortcast.schema.catalogue import L2C_MEASURES

# Older values count half as much for each of these spans of months.
HALF_LIFE = 24
_VOLUMES = [name for name in L2C_MEASURES if name.endswith("icv")]


def states(panel: Panel, *, trend: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """One row per history in the panel, and for each pair the row of its history.

    A column is named `measure.summary`. Volumes are logarithms, so that a slope is a growth rate.
    """
    pairs = panel.pairs
    new = (pairs[["person", "history_month"]].diff() != 0).any(axis=1).to_numpy()
    first = pairs[new].reset_index(drop=True)
    ahead = first["target_month"] - first["history_month"]
    visit = pd.MultiIndex.from_frame(panel.visits[["person", "month"]]).get_indexer(
        pd.MultiIndex.from_frame(first[["person", "history_month"]])
    )
    person, month = panel.visits["person"].to_numpy(), panel.visits["month"].to_numpy()
    columns = {f"{name}.value": first[name] for name in COVARIATES}
    columns["age.value"] = panel.visits["age"].to_numpy()[visit]
    volumes = [*_VOLUMES, *(target.column for target in panel.task.continuous if target.proportional)]
    for name in (name.removeprefix("time_since_mr_") for name in panel.features if name.startswith("time_since_mr_")):
        scale = np.log if name in volumes else np.asarray
        last = scale(first[f"mr_{name}"].to_numpy())
        own = {"value": last, "stale": _log_years(first[f"time_since_mr_{name}"] - ahead)}
        if trend:
            summaries = _trend(person, month, scale(panel.visits[name].to_numpy(float)))
            own |= {key: where_known(values[visit], last) for key, values in summaries.items()}
            own |= {key: own[key] - last for key in ("mean", "level")}
        if name == "dx":
            own |= {"best": first["best_dx"] - last, "worst": first["worst_dx"] - last}
            own |= {"mci": where_known(last == 1, last), "settled": _log_years(first["time_since_milder"] - ahead)}
        columns |= {f"{name}.{key}": values for key, values in own.items()}
    return pd.DataFrame(columns), np.cumsum(new) - 1


def _log_years(months: pd.Series) -> np.ndarray:
    return np.log1p(months.to_numpy().round(6).clip(0) / 12)


def _trend(person: np.ndarray, month: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
    """At each visit, a line through all the person's values so far, in which older ones weigh less.

    Its slope is shrunk towards 0 while the values span little time, since it is then mostly noise.
    """
    known = ~np.isnan(values)
    weight, years, filled = (
        known * 2 ** (month.clip(max=100 * HALF_LIFE) / HALF_LIFE),
        month / 12,
        np.nan_to_num(values),
    )
    terms = np.column_stack(
        [known, weight, weight * years, weight * filled, weight * years**2, weight * years * filled]
    )
    count, total, *sums = pd.DataFrame(terms).groupby(person).cumsum().to_numpy().T
    time, mean, squares, products = (part / np.where(total > 0, total, np.nan) for part in sums)
    spread = (squares - time**2).clip(0)
    slope = (products - time * mean) / (spread + 0.1)
    latest = pd.Series(np.where(known, years, np.nan)).groupby(person).ffill().to_numpy()
    count = np.where(count > 0, count, np.nan)
    return {
        "mean": mean,
        "level": mean + slope * (latest - time),
        "slope": slope,
        "span": np.sqrt(spread.round(9)),
        "count": np.log(count),
    }
