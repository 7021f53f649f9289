"""Cox's proportional hazards, for each cause."""

import numpy as np
import pandas as pd

from cohortcast.models.hazards import DEATH, DEMENTIA, YEARS

_STEPS = 50


def fit_causes(
    x: np.ndarray, pairs: pd.DataFrame, ridge: float, offsets: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each cause's coefficients, and its yearly rates at x = 0. The other cause counts as censoring.

    `offsets` has, by row and cause, the log relative hazard that is known already.
    """
    years, event = pairs["target_years"].to_numpy(), pairs["target_event"].to_numpy()
    watched = {DEMENTIA: np.ones(len(x), bool), DEATH: pairs["target_deaths_known"].to_numpy() > 0}
    fits = [
        fit_cox(x[rows], years[rows], event[rows] == cause, ridge, offset[rows])
        for (cause, rows), offset in zip(watched.items(), np.broadcast_to(offsets, (len(x), 2)).T, strict=True)
    ]
    coefficients, rates = zip(*fits, strict=True)
    return np.array(coefficients), np.array(rates)


def hazards_at(x: np.ndarray, coefficients: np.ndarray, rates: np.ndarray) -> np.ndarray:
    return np.exp((x @ coefficients.T).clip(-20, 20))[:, :, None] * rates


def fit_cox(
    x: np.ndarray, years: np.ndarray, happened: np.ndarray, ridge: float, offset: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method on the partial likelihood, with Breslow's rule for ties and his baseline."""
    beta = np.zeros(x.shape[1])
    if not happened.any():
        return beta, np.zeros(YEARS)
    order = np.argsort(-years, kind="stable")
    x, years, happened, offset = x[order], years[order], happened[order], np.broadcast_to(offset, len(x))[order]
    # With the longest first, those at risk at an event are the rows up to its last tie.
    last = np.searchsorted(-years, -years[happened], "right") - 1
    for _ in range(_STEPS):
        weights = np.exp((x @ beta + offset).clip(-20, 20))
        at_risk = weights.cumsum()[last]
        means = (weights[:, None] * x).cumsum(axis=0)[last] / at_risk[:, None]
        expected = weights * np.bincount(last, 1 / at_risk, len(x))[::-1].cumsum()[::-1]
        information = (x.T * expected) @ x - means.T @ means + ridge * np.eye(len(beta))
        step = np.linalg.solve(information, x.T @ (happened - expected) - ridge * beta)
        if np.abs(step).max(initial=0) < 1e-8:
            break
        # A long step can overshoot where one person stands far out.
        beta += step / max(1, np.abs(step).max())
    return beta, np.bincount(np.ceil(years[happened]).astype(int), 1 / at_risk, YEARS + 1)[1 : YEARS + 1]
