"""The TADPOLE challenge's submission layout, and its metrics as the organisers' final scorer computes them."""

import numpy as np
import pandas as pd

from cohortcast.models.task import PROBABILITIES, Task
from cohortcast.models.training import metrics
from cohortcast.schema.catalogue import DIAGNOSES
from cohortcast.schema.store import Connection

# A target that is not forecast stays blank, which the scorer reads as left out. It ignores the MMSE columns.
NAMES = {"adas13": "ADAS13", "ventricles_icv": "Ventricles_ICV", "mmse": "MMSE"}
TARGETS = ["diagnosis", "adas13", "ventricles_icv"]
_CLASSES = [f"{name} relative probability" for name in ("CN", "MCI", "AD")]
_ERRORS = """
    SELECT target, median(horizon_months) AS horizon_months, median(abs(value - truth)) AS error
    FROM predicted_values SEMI JOIN splits USING (run, cohort, participant_id)
    WHERE run = ? AND model = ? GROUP BY target, least(ceil(horizon_months / 12), 6) ORDER BY ALL"""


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


def median_errors(con: Connection, run: str, model: str) -> pd.DataFrame:
    return con.execute(_ERRORS, [run, model]).df()


def with_intervals(forecast: pd.DataFrame, horizons: np.ndarray, errors: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Give a model that has no 50% intervals its median cross-validated `error` of each `target` at each horizon."""
    for target in task.continuous:
        name, known = target.name, errors[errors["target"] == target.name].dropna()
        if f"{name}_lower_50" not in forecast and len(known):
            least = (target.maximum or 1) * 1e-6
            margin = np.interp(horizons, known["horizon_months"], known["error"].cummax().clip(lower=least))
            ends = {f"{name}_{side}_50": forecast[name] + sign * margin for side, sign in [("lower", -1), ("upper", 1)]}
            forecast = forecast.assign(**{column: target.clip(values) for column, values in ends.items()})
    return forecast


def score_submission(table: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """Score each true visit against the forecast nearest in date.

    `truth` has participant_id, visit_date, diagnosis, mmse, adas13, scan_date and ventricles_icv, of people
    who are in `table`.
    """
    diagnoses, forecasts = _paired(table, truth, "diagnosis", "visit_date")
    scores = _diagnosis_scores(np.array([*map(DIAGNOSES.index, diagnoses)], float), forecasts[_CLASSES].to_numpy(float))
    for name, date, stem in [
        ("mmse", "visit_date", "mmse"),
        ("adas13", "visit_date", "adas13"),
        ("ventricles_icv", "scan_date", "ventricles"),
    ]:
        found, forecasts = _paired(table, truth, name, date)
        columns = [NAMES[name], *(f"{NAMES[name]} 50% CI {side}" for side in ("lower", "upper"))]
        if forecasts[NAMES[name]].notna().any():
            own = _value_scores(found.astype(float), *forecasts[columns].to_numpy(float).T)
            scores |= {f"{stem}_{metric}": value for metric, value in own.items()}
    return {name: float(value) for name, value in scores.items() if np.isfinite(value)}


def _paired(table: pd.DataFrame, truth: pd.DataFrame, name: str, date: str) -> tuple[np.ndarray, pd.DataFrame]:
    """A target's true values in the file's order, and the row of the submission for each."""
    found = truth.reindex(columns=["participant_id", date, name]).dropna()
    people = pd.Index(table["RID"].unique())
    months = pd.to_datetime(table["Forecast Date"][: len(table) // len(people)]).to_numpy()
    gaps = np.abs(pd.to_datetime(found[date]).to_numpy()[:, None] - months)
    # A day midway between two months goes where this sort puts it, as in the scorer; argmin would differ.
    nearest = gaps.argsort(axis=1)[:, 0]
    return found[name].to_numpy(), table.iloc[people.get_indexer(found["participant_id"]) * len(months) + nearest]


def _diagnosis_scores(classes: np.ndarray, relative: np.ndarray) -> dict[str, float]:
    probabilities = relative / relative.sum(axis=1, keepdims=True)
    fair = metrics.mauc(classes, probabilities)
    scores = {"mauc": fair, "bca": metrics.bca(classes, probabilities)}
    # The scorer ranks equal probabilities by their order in the truth file, where the rest of cohortcast halves them.
    by_order = metrics.mauc(classes, probabilities.argsort(axis=0, kind="stable").argsort(axis=0))
    if np.isfinite(fair) and not np.isclose(fair, by_order, rtol=0, atol=1e-12):
        scores |= {"mauc": by_order, "mauc_ties_halved": fair}
    return scores


def _value_scores(found: np.ndarray, forecast: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
    errors, widths = np.abs(forecast - found), np.abs(upper - lower)
    # An interval with no width would take all the weight, so then all weigh the same, as they do with no intervals.
    weights = 1 / widths if (widths > 0).all() else None
    inside = (lower < found) & (found < upper)
    return {"mae": errors.mean(), "wes": np.average(errors, weights=weights), "cpa": abs(inside.mean() - 0.5)}
