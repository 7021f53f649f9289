"""Calibrating any model's forecasts on people that it was not trained on."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from cohortcast.models.panel import years_ahead
from cohortcast.models.paper import PAPER
from cohortcast.models.parts.change import score_step
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.models.task import LEVELS, PROBABILITIES, Target, Task

# A few named numbers, which can be stored as JSON.
Calibration = dict[str, list[float]]


def calibrate(forecast: pd.DataFrame, pairs: pd.DataFrame, task: Task = PAPER, *, shift: bool) -> Calibration:
    """Fit a temperature and the intervals' widths; with `shift`, also offsets for a cohort that differs.

    A target that fewer than ten people have is left as it is.
    """
    found: Calibration = {}
    rows = pairs["target_dx"].notna().to_numpy() & forecast["p_cn"].notna().to_numpy()
    if pairs["person"][rows].nunique() >= FEWEST:
        found["dx"] = _fit_classes(_logits(forecast)[rows], pairs["target_dx"].to_numpy()[rows].astype(int), shift)
    for target in task.continuous:
        name, truth = target.name, pairs[target.answer].to_numpy()
        rows = ~np.isnan(truth) & forecast[name].notna().to_numpy()
        if (people := pairs["person"][rows].nunique()) < FEWEST:
            continue
        if shift:
            found[name] = _fit_shift(target, forecast[name].to_numpy()[rows], truth[rows], years_ahead(pairs)[rows])
            # An interval of whole scores can end at its median, and no factor would widen it.
            found[f"{name}_least_reach"] = [score_step(pairs[target.answer]) / 2]
        moved = apply(found, forecast, pairs, task)[rows]
        for suffix, level in LEVELS.items():
            if f"{name}_lower{suffix}" in moved:
                error = truth[rows] - moved[name]
                reach = moved[f"{name}_upper{suffix}"].where(error > 0, moved[f"{name}_lower{suffix}"]) - moved[name]
                ratios = error.abs() / reach.abs().clip(lower=1e-9)
                # The conformal quantile, which allows for the size of the sample. One person's visits err alike.
                share = min(1.0, level * (1 + 1 / people))
                found[f"{name}_width{suffix}"] = [float(np.clip(np.quantile(ratios, share), 0.3, 5))]
    return found


def apply(calibration: Calibration, forecast: pd.DataFrame, pairs: pd.DataFrame, task: Task = PAPER) -> pd.DataFrame:
    probabilities, values = forecast[PROBABILITIES].to_numpy(), {}
    if "dx" in calibration:
        probabilities = softmax(_rescaled(_logits(forecast), np.array(calibration["dx"])), axis=1) * (probabilities > 0)
    for target in task.continuous:
        name, centre = target.name, forecast[target.name].to_numpy()
        moved = values[name] = _shifted(target, centre, years_ahead(pairs), np.array(calibration.get(name, [0, 0])))
        for side in (side for side in ("lower", "upper") if f"{name}_{side}" in forecast):
            sign, least = -1 if side == "lower" else 1, calibration.get(f"{name}_least_reach", [0])[0]
            reach = {
                suffix: np.maximum(sign * (forecast[f"{name}_{side}{suffix}"].to_numpy() - centre), least)
                * calibration.get(f"{name}_width{suffix}", [1])[0]
                for suffix in LEVELS
                if f"{name}_{side}{suffix}" in forecast
            }
            if "_50" in reach:
                reach["_50"] = np.minimum(reach["_50"], reach[""])
            values |= {f"{name}_{side}{suffix}": moved + sign * distance for suffix, distance in reach.items()}
    return task.frame(probabilities, values)


def _logits(forecast: pd.DataFrame) -> np.ndarray:
    return np.log(forecast[PROBABILITIES].to_numpy().clip(1e-12))


def _rescaled(logits: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    log_sharpness, offsets = numbers[0], numbers[1:]
    return logits * np.exp(log_sharpness) + offsets


def _fit_classes(logits: np.ndarray, classes: np.ndarray, shift: bool) -> list[float]:
    """The logarithm of one over the temperature, then each class's offset, which stays 0 without `shift`."""
    free = np.array([True, shift, shift, shift])

    def cost(numbers: np.ndarray) -> float:
        likelihood = log_softmax(_rescaled(logits, numbers * free), axis=1)[np.arange(len(classes)), classes]
        # The prior keeps a small sample from moving things far, and the floor keeps one outlier from doing so.
        return -likelihood.clip(-12).sum() + 10 * numbers[0] ** 2 + 2 * (numbers[1:] ** 2).sum()

    return (minimize(cost, np.zeros(4), method="L-BFGS-B").x * free).tolist()


def _shifted(target: Target, values: np.ndarray, years: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """A score moves in its own unit and a volume by per cent, at once and per year. The trend stops at ten years."""
    at_once, per_year = numbers
    change = at_once + per_year * years.clip(max=10)
    return target.moved(values, change / 100 if target.proportional else change)


def _fit_shift(target: Target, values: np.ndarray, truth: np.ndarray, years: np.ndarray) -> list[float]:
    scale = np.abs(truth - values).mean() or 1
    # The prior expects a shift of about one unit: a per cent, a point of the paper's score, or half the mean error.
    unit = 1 if target.proportional or target in PAPER.targets else scale / 2

    def cost(numbers: np.ndarray) -> float:
        errors = np.abs(target.clip(_shifted(target, values, years, numbers * unit)) - truth)
        return errors.sum() / scale + numbers[0] ** 2 + 4 * numbers[1] ** 2

    best = minimize(cost, np.zeros(2), method="Nelder-Mead", options={"initial_simplex": [[0, 0], [1, 0], [0, 0.3]]})
    return (best.x * unit).tolist()
