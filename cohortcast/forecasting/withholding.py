"""Withholding the forecasts that a model cannot support.

A model that has seen one cohort has no rule for people unlike it. Trees, for one, send a missing value that training
never had down an arbitrary branch, and so can take a lack of CDR and diagnosis for worse than dementia.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.models.paper import HEALTHY_SCORE, NEAR
from cohortcast.models.task import ENDS, PROBABILITIES, Target, Task
from cohortcast.schema.catalogue import MAIN_SCORE

# Next month's forecast is compared with the values of so many months, if the last is no older than the second.
_RECENT_MONTHS, _FRESH_MONTHS = 36, 12
# How far it may lie from them: for a volume by this factor, and otherwise by this share of the training range.
_VOLUME_FACTOR, _RANGE_SHARE = 1.5, 1 / 3
# The least chance of keeping a diagnosis for a month, and dementia for good.
_KEPT_A_MONTH, _KEPT_FOR_GOOD = 1 / 3, 0.8
# People under this age and under the training ages, and their greatest chance of dementia.
_YOUNG, _YOUNG_RISK = 55, 0.1

_NEVER = ": it was never measured, and this model cannot infer it"
_FAR = ": this model's value for next month is far from their recent ones"
_REVERSED = " from the month in which this model would take back their dementia"
_DECLINING = " from the month in which they would decline, though healthy and younger than the training people"
# Each cause, and by person and month (or for all of a person's months) where it holds.
Faults = Iterator[tuple[str, np.ndarray]]


def withhold(
    forecast: pd.DataFrame, visits: pd.DataFrame, origins: pd.DataFrame, task: Task, profile: dict
) -> Counter[str]:
    """Blank a target in `forecast`, which has the same months for each origin, from the month in which it goes wrong.

    Counts the people by cause.
    """
    counts, months = Counter[str](), len(forecast) // len(origins)
    origins = origins.set_index("person")
    visits = visits.assign(ago=visits["person"].map(origins["month"]) - visits["month"])
    young = _young_and_healthy(visits, origins, profile)
    for target in (target for target in task.targets if forecast[target.outputs[0]].notna().any()):
        known = visits.dropna(subset=target.column)
        last = known.drop_duplicates("person", keep="last").set_index("person").reindex(origins.index)
        course = forecast[target.outputs].to_numpy().reshape(len(origins), months, -1)
        blank = np.zeros((len(origins), months), bool)
        if target.kind == "ordinal":
            faults = _of_diagnosis(course, last, young)
        else:
            faults = _of_value(course[..., 0], target, known, last, young, profile)
        for cause, wrong in [(_NEVER, last[[target.column]].isna().to_numpy()), *faults]:
            counts[f"{target.name}{cause}"] = int((wrong.any(axis=1) & ~blank.any(axis=1)).sum())
            blank |= np.logical_or.accumulate(wrong, axis=1)
        columns = [*target.outputs, *(target.name + end for end in ENDS if target.name + end in forecast)]
        forecast.loc[blank.ravel(), columns] = np.nan
    return +counts


def _young_and_healthy(visits: pd.DataFrame, origins: pd.DataFrame, profile: dict) -> np.ndarray:
    last = visits.groupby("person")[["dx", MAIN_SCORE]].last()
    impaired = (last["dx"] > 0) | (last[MAIN_SCORE] < HEALTHY_SCORE)
    youngest = profile["ranges"].get("age", [_YOUNG])[0]
    return ((origins["age"] < min(_YOUNG, youngest)) & ~impaired).to_numpy()[:, None]


def _of_diagnosis(course: np.ndarray, last: pd.DataFrame, young: np.ndarray) -> Faults:
    stage, dementia = last[["dx"]].to_numpy(), course[..., PROBABILITIES.index("p_dem")]
    kept = (course[:, 0] * (stage == np.arange(3))).sum(axis=1, keepdims=True)
    yield _FAR, (last[["ago"]].to_numpy() <= _FRESH_MONTHS) & (kept < _KEPT_A_MONTH)
    yield _REVERSED, (stage == 2) & (dementia < _KEPT_FOR_GOOD)
    yield _DECLINING, young & (dementia > _YOUNG_RISK)


def _of_value(
    course: np.ndarray, target: Target, known: pd.DataFrame, last: pd.DataFrame, young: np.ndarray, profile: dict
) -> Faults:
    recent = known[known["ago"] <= _RECENT_MONTHS].groupby("person")[target.column]
    low, high = (own.reindex(last.index).to_numpy()[:, None] for own in (recent.min(), recent.max()))
    if target.proportional:
        low, high = low / _VOLUME_FACTOR, high * _VOLUME_FACTOR
    else:
        reach = NEAR.get(target.name) or _RANGE_SHARE * np.ptp(profile["ranges"].get(target.column, [0, np.inf]))
        low, high = low - reach, high + reach
    yield _FAR, (last[["ago"]].to_numpy() <= _FRESH_MONTHS) & ((course[:, :1] < low) | (course[:, :1] > high))
    if target.name == MAIN_SCORE:
        yield _DECLINING, young & (last[[MAIN_SCORE]].to_numpy() - course > NEAR[MAIN_SCORE])
