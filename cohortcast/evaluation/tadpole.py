"""The TADPOLE challenge's submission layout and metrics, with MMSE in the place of ADAS13."""

import numpy as np
import pandas as pd

from cohortcast import metrics
from cohortcast.models.panel import CEILINGS, PROBABILITIES
from cohortcast.schema.catalogue import DIAGNOSES

NAMES = {"mmse": "MMSE", "ventricles_icv": "Ventricles_ICV"}
_CLASSES = [f"{name} relative probability" for name in ("CN", "MCI", "AD")]


def submission(ids: np.ndarray, dates: pd.DatetimeIndex, forecast: pd.DataFrame) -> pd.DataFrame:
    """`forecast` has a row per person and date, with 50% intervals."""
    columns = {
        "RID": np.repeat(ids, len(dates)),
        "Forecast Month": np.tile(np.arange(1, len(dates) + 1), len(ids)),
        "Forecast Date": np.tile(dates.strftime("%Y-%m"), len(ids)),
        **{title: forecast.get(name) for title, name in zip(_CLASSES, PROBABILITIES, strict=True)},
    }
    for name, title in NAMES.items():
        columns[title] = forecast.get(name)
        columns |= {f"{title} 50% CI {side}": forecast.get(f"{name}_{side}_50") for side in ("lower", "upper")}
    return pd.DataFrame(columns)


def with_intervals(forecast: pd.DataFrame, horizons: np.ndarray, errors: pd.DataFrame) -> pd.DataFrame:
    """Give a model that has no 50% intervals its median cross-validated error at each horizon."""
    for name, ceiling in CEILINGS.items():
        known = errors.dropna(subset=name)
        if name in forecast and f"{name}_lower_50" not in forecast and len(known):
            margin = np.interp(horizons, known["horizon_months"], known[name].cummax().clip(lower=ceiling * 1e-6))
            ends = {f"{name}_{side}_50": forecast[name] + sign * margin for side, sign in [("lower", -1), ("upper", 1)]}
            forecast = forecast.assign(**{column: values.clip(0, ceiling) for column, values in ends.items()})
    return forecast


def score_submission(table: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """Score each true visit against the forecast nearest in date.

    `truth` has participant_id, visit_date, diagnosis, mmse, scan_date and ventricles_icv.
    """
    forecasts = table.assign(
        date=pd.to_datetime(table["Forecast Date"]).astype("datetime64[s]"), RID=table["RID"].astype(object)
    )

    def nearest(value: str, date: str) -> pd.DataFrame:
        found = (
            truth.reindex(columns=["participant_id", date, value]).dropna().set_axis(["RID", "date", "truth"], axis=1)
        )
        found = found[found["RID"].isin(table["RID"])].astype({"RID": object, "date": "datetime64[s]"})
        return pd.merge_asof(
            found.sort_values("date"), forecasts.sort_values("date"), on="date", by="RID", direction="nearest"
        )

    rows = nearest("diagnosis", "visit_date")
    classes, probabilities = rows["truth"].map(DIAGNOSES.index).to_numpy(float), rows[_CLASSES].to_numpy(float)
    scores = {"mauc": metrics.mauc(classes, probabilities), "bca": metrics.bca(classes, probabilities)}
    for name, date, stem in [("mmse", "visit_date", "mmse"), ("ventricles_icv", "scan_date", "ventricles")]:
        if len(rows := nearest(name, date)):
            columns = ["truth", NAMES[name], *(f"{NAMES[name]} 50% CI {side}" for side in ("lower", "upper"))]
            found, forecast, lower, upper = rows[columns].to_numpy(float).T
            errors, confidence = np.abs(forecast - found), 1 / np.maximum(upper - lower, 1e-12)
            inside = np.where(np.isnan(lower), np.nan, (lower < found) & (found < upper))
            scores[f"{stem}_mae"], scores[f"{stem}_wes"] = errors.mean(), (confidence * errors).sum() / confidence.sum()
            scores[f"{stem}_cpa"] = abs(inside.mean() - 0.5)
    return {name: float(value) for name, value in scores.items() if np.isfinite(value)}
