"""Courses as piecewise-linear curves in time: two logits of the diagnosis, and five quantiles of each value's change.

A network sees only the history, and gives the curves' coefficients. So intervals can only widen with the horizon, and
120 months cost one pass.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from cohortcast.models.training.batches import Batch
from cohortcast.models.training.stack import Stack

# The years at which a curve may bend. Past the last, it goes on at half its slope.
KNOTS = np.array([0, 1, 2.5, 5, 9, 15])
# Each quantile under the suffix of its column, in the order of the network's outputs, and their weights in the loss.
QUANTILES = {"": 0.5, "_lower_50": 0.25, "_lower": 0.05, "_upper_50": 0.75, "_upper": 0.95}
_LOSS_WEIGHTS = [0.5 if suffix else 2 for suffix in QUANTILES]


def curve_count(values: int) -> int:
    return 3 + len(QUANTILES) * values


def curves_of(places: Sequence[int | None], values: int) -> np.ndarray:
    """Among the curves of so many values, those of the diagnosis and of the values at these places; -1 for a None."""
    medians = [-1 if place is None else 2 + place for place in places]
    distances = [-1 if place is None else 3 + values + 4 * place + k for place in places for k in range(4)]
    return np.array([0, 1, *medians, 2 + values, *distances])


def by_coefficient(diagnosis: float, values: Sequence[float]) -> np.ndarray:
    """A number for the diagnosis and one for each value, repeated for each of their coefficients."""
    by_curve = [diagnosis, diagnosis, *values, diagnosis, *np.repeat(values, len(QUANTILES) - 1)]
    return np.array(by_curve, np.float32).repeat(len(KNOTS))


def persistence(last_dx: np.ndarray, years: np.ndarray) -> np.ndarray:
    """A head start for the last diagnosis on both steps' logits: the odds of a change begin in proportion to time."""
    sides = np.nan_to_num(np.sign(last_dx[:, None] - [0.5, 1.5]))
    return (sides * np.log1p(10 / (years[:, None] + 0.1))).astype(np.float32)


def basis(years: np.ndarray, knots: np.ndarray = KNOTS) -> np.ndarray:
    """A constant, and a ramp for each span between knots."""
    ramps = np.clip(years[:, None] - knots[:-1], 0, np.diff(knots)) / np.diff(knots) ** 0.5
    ramps[:, -1] += (years - knots[-1]).clip(0) / 2 / np.diff(knots)[-1] ** 0.5
    return np.column_stack([np.ones(len(years)), ramps]).astype(np.float32)


def curves(coefficients: Tensor, time: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Log probabilities (..., visit, class) and quantiles of change (..., visit, value, quantile).

    `coefficients` is (..., curve, knot), and `time` (..., visit, knot). The free curves come first: the logit of
    impairment, that of dementia (its constant only), and each value's change. Then the rising ones: the logit of
    dementia, and for each value four distances to its quantiles.
    """
    values = (coefficients.shape[-2] - 3) // 5
    free, rising = coefficients.split([2 + values, 1 + 4 * values], -2)
    free, rising = (time @ part.mT for part in (free, softplus(rising - 1)))
    # The diagnosis is ordinal: impaired or not, and then demented or not. The odds of dementia can only rise.
    impaired, demented = free[..., 0] + start[..., 0], coefficients[..., 1, :1] + rising[..., 0] + start[..., 1]
    spared = logsigmoid(-demented)
    classes = torch.stack([spared + logsigmoid(-impaired), spared + logsigmoid(impaired), logsigmoid(demented)], -1)
    steps = rising[..., 1:].unflatten(-1, (values, 2, 2)).cumsum(-1)
    offsets = torch.cat([torch.zeros_like(steps[..., 0, :1]), -steps[..., 0, :], steps[..., 1, :]], -1)
    return classes, free[..., 2:, None] + offsets


def course_loss(stack: Stack, output: Tensor, batch: Batch) -> Tensor:
    """By member and row: the pinball loss plus the cross-entropy. `y` has the classes, changes and weights."""
    logits, quantiles = curves(output.unflatten(-1, (-1, len(KNOTS))), batch["time"], batch["start"])
    count = quantiles.shape[-2]
    classes, change, weight = batch["y"].split([3, count, count], -1)
    levels, errors = stack.constant("levels", [*QUANTILES.values()]), change[..., None] - quantiles
    pinball = (errors * (levels - (errors < 0).float())) @ stack.constant("loss weights", _LOSS_WEIGHTS)
    return (pinball * weight).sum((-2, -1)) - (classes * logits).sum((-2, -1))
