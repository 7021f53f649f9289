"""l2c-delta: an ensemble of small networks that forecast change from the last value, with intervals.

A network sees only the history, and gives each target's course as a piecewise-linear curve in time. So
intervals can only widen with the horizon, and 120 months cost one pass.
"""

import json
import re
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from cohortcast.models import calibration
from cohortcast.models.fnn import Perceptron, run_in_chunks, softmax_among
from cohortcast.models.panel import CEILINGS, PROBABILITIES, Panel, coarse, years_ahead
from cohortcast.models.parts.history import states
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.protocol import Forecaster
from cohortcast.models.training.stack import Stack, Tensors, Trainer, torch_settings

# The years at which a curve may bend. Past the last, it goes on at half its slope.
KNOTS = np.array([0, 1, 2.5, 5, 9])
# Free curves: the logit of impairment, that of dementia (its constant only), and each value's change.
# Rising ones: the logit of dementia, and for each value four distances to its quantiles.
FREE, CURVES = 4, 4 + 9
QUANTILES = (0.5, 0.25, 0.05, 0.75, 0.95)
# The size of a typical change: MMSE points, and the logarithm of the ventricles' growth.
UNITS = np.array([2.0, 0.1], np.float32)
# The measures that a cohort or a person tends to lack together, and how readily training hides each.
MODALITIES = {r"(?!marker_).*icv": 1, "marker_.*": 1, "dx": 0.3, "mmse": 0.15}
MODALITIES |= dict.fromkeys(["cdr_global", "apoe4", "education_years", "married"], 1)


def persistence(last_dx: np.ndarray, years: np.ndarray) -> np.ndarray:
    """A head start for the last diagnosis on both steps' logits: the odds of a change begin in proportion to time."""
    sides = np.nan_to_num(np.sign(last_dx[:, None] - [0.5, 1.5]))
    return (sides * np.log1p(10 / (years[:, None] + 0.1))).astype(np.float32)


def basis(years: np.ndarray) -> np.ndarray:
    """A constant, and a ramp for each span between knots."""
    ramps = np.clip(years[:, None] - KNOTS[:-1], 0, np.diff(KNOTS)) / np.diff(KNOTS) ** 0.5
    ramps[:, -1] += (years - KNOTS[-1]).clip(0) / 2 / np.diff(KNOTS)[-1] ** 0.5
    return np.column_stack([np.ones(len(years)), ramps]).astype(np.float32)


def curves(coefficients: Tensor, time: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Log probabilities (..., class) and quantiles of change (..., value, quantile), from (..., curve, knot)."""
    free, rising = coefficients.split([FREE, CURVES - FREE], -2)
    free, rising = ((part * time[..., None, :]).sum(-1) for part in (free, softplus(rising - 1)))
    # The diagnosis is ordinal: impaired or not, and then demented or not. The odds of dementia can only rise.
    impaired, demented = free[..., 0] + start[..., 0], coefficients[..., 1, 0] + rising[..., 0] + start[..., 1]
    spared = logsigmoid(-demented)
    classes = torch.stack([spared + logsigmoid(-impaired), spared + logsigmoid(impaired), logsigmoid(demented)], -1)
    steps = rising[..., 1:].unflatten(-1, (2, 2, 2)).cumsum(-1)
    offsets = torch.cat([torch.zeros_like(steps[..., 0, :1]), -steps[..., 0, :], steps[..., 1, :]], -1)
    return classes, free[..., 2:, None] + offsets


class Member(Perceptron):
    optimiser = "adamw"
    outputs = CURVES * len(KNOTS)

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        super().__init__(data, params, seed)
        # Start from "nothing changes".
        for name in ("head", "head_bias"):
            self.weights[name] *= 0.1

    def order(self) -> np.ndarray:
        return self.draw(self.params["steps"] * self.params["batch"])

    def rates(self, steps: int) -> np.ndarray:
        """One cycle: a short rise, then a cosine fall."""
        done = (np.arange(steps) + 0.5) / steps
        return self.params["rate"] * np.minimum(done / 0.1, (1 + np.cos(np.pi * (done - 0.1) / 0.9)) / 2)

    @staticmethod
    def loss(stack: Stack, batch: Tensors, present: Tensor) -> Tensor:
        output = Perceptron.training_output(stack, batch["x"])
        logits, quantiles = curves(output.unflatten(2, (CURVES, -1)), batch["time"], batch["start"])
        classes, change, weight = batch["y"].split([3, 2, 2], 2)
        levels, errors = quantiles.new_tensor(QUANTILES), change[..., None] - quantiles
        pinball = torch.maximum(levels * errors, (levels - 1) * errors) @ quantiles.new_tensor([2, 0.5, 0.5, 0.5, 0.5])
        return (pinball * weight).sum(2).mean(1) - (classes * logits).sum(2).mean(1)


class L2CDelta(Forecaster):
    name = "l2c-delta"
    defaults: ClassVar = {
        "members": 8,
        "widths": [96, 96],
        "dropout": 0.15,
        "slope": 0.05,
        "rate": 8e-3,
        "decay": 0.7,
        "batch": 256,
        # The share of training rows that are drawn from the copy with modalities hidden.
        "hide": 0.3,
        "even": True,
        "trend": True,
    }
    cost = (0.6, 0.6)

    def fit(self, train: Panel, validation: Panel) -> None:
        state, row = states(train, trend=self.params["trend"])
        self.arrays = self.statistics(train, state, row)
        self._train(self._examples(train, state, row), len(state))
        fitted = calibration.calibrate(self._raw(validation), validation.pairs, shift=False)
        self.arrays["calibration"] = np.array(json.dumps(fitted))

    def forecast(self, panel: Panel) -> pd.DataFrame:
        found = calibration.apply(json.loads(str(self.arrays["calibration"])), self._raw(panel), panel.pairs)
        if self.arrays["whole_scores"]:
            # The median of whole scores is a whole score, which matters most near the ceiling.
            found["mmse"] = np.clip(found["mmse"].round().to_numpy(), found["mmse_lower_50"], found["mmse_upper_50"])
        return found

    @staticmethod
    def statistics(train: Panel, state: pd.DataFrame, row: np.ndarray) -> dict[str, np.ndarray]:
        person = train.pairs["person"].groupby(row).first()
        pooled = [Pooled(state[name], person, train.fewest, most_groups=16) for name in state]
        return {
            "centre": coarse([own.median() for own in pooled]),
            # A measure in which too few people differ has no spread, and stays unknown to the model.
            "spread": coarse([own.spread() or np.nan for own in pooled]),
            "whole_scores": np.array((train.pairs["target_mmse"].dropna() % 1 == 0).all()),
            "classes": train.target_shares() > 0,
            "typical": coarse(list(train.typical_targets().values())),
        }

    def _examples(self, train: Panel, state: pd.DataFrame, row: np.ndarray) -> dict[str, np.ndarray]:
        """Every pair twice: as it is, and with some modalities hidden, as other cohorts lack them."""
        pairs, hidden, random = train.pairs, state.copy(), np.random.default_rng(self.plan.seed)
        # Each history has a rate of its own, so that lacking nearly everything is as common as lacking little.
        rate = random.uniform(0.1, 1, len(state))
        for pattern, readiness in MODALITIES.items():
            lacking = [name for name in state if re.fullmatch(pattern, name.partition(".")[0])]
            hidden.loc[random.random(len(state)) < rate * readiness, lacking] = np.nan
        both, rows = pd.concat([state, hidden], ignore_index=True), np.concatenate([row, row + len(state)])
        truth, anchors = (
            np.tile(pairs[[f"target_{name}" for name in CEILINGS]].to_numpy(), (2, 1)),
            self._anchors(both)[rows],
        )
        change = np.column_stack([truth[:, 0] - anchors[:, 0], np.log(truth[:, 1] / anchors[:, 1])]) / UNITS
        weight = (~np.isnan(change)).astype(float)
        # An error in the logarithm counts in proportion to the ventricles' size.
        weight[:, 1] *= np.nan_to_num(anchors[:, 1] / self.arrays["typical"][1]).clip(0.3, 3)
        classes = np.tile(pairs["target_dx"].to_numpy()[:, None] == np.arange(3), (2, 1))
        # People weigh evenly, though their pairs grow with the square of their visits.
        own_pairs = pairs.groupby("person")["person"].transform("size").to_numpy()
        chance = train.balanced(pairs["person"], 1 / own_pairs if self.params["even"] else 1.0)
        return {
            "x": self._inputs(both)[rows],
            "start": persistence(both["dx.value"].to_numpy()[rows], np.tile(years_ahead(pairs), 2)),
            "time": np.tile(basis(years_ahead(pairs)), (2, 1)),
            "y": np.hstack([classes, np.nan_to_num(change), weight], dtype=np.float32),
            "chance": np.outer([1 - self.params["hide"], self.params["hide"]], chance).ravel(),
        }

    def _train(self, examples: dict[str, np.ndarray], histories: int) -> None:
        data = {
            name: torch.from_numpy(np.ascontiguousarray(rows)).to(self.plan.device) for name, rows in examples.items()
        }
        params = self.params | {"steps": int(np.clip(histories / 20, 150, 4000))}
        members = [Member(data, params, [self.plan.seed, number]) for number in range(params["members"])]
        with torch_settings(self.plan.threads):
            Trainer(self.plan.precision).train_epoch(members)
        for name in members[0].weights:
            self.arrays[f"weight.{name}"] = torch.stack([member.weights[name] for member in members]).cpu().numpy()

    def _inputs(self, state: pd.DataFrame) -> np.ndarray:
        """Robustly scaled values, 0 where missing, and a flag for each measure that is there."""
        scaled = np.arcsinh((state.to_numpy(np.float32) - self.arrays["centre"]) / self.arrays["spread"])
        values = [name.endswith(".value") for name in state]
        return np.hstack(
            [np.nan_to_num(scaled).clip(-3, 3), np.isnan(scaled[:, values]) & ~np.isnan(self.arrays["spread"][values])],
            dtype=np.float32,
        )

    def _anchors(self, state: pd.DataFrame) -> np.ndarray:
        """The last values, or the training medians for someone who has none."""
        last = np.column_stack([state["mmse.value"], np.exp(state["ventricles_icv.value"])])
        return np.where(np.isnan(last), self.arrays["typical"], last) + 0 * self.arrays["typical"]

    def _raw(self, panel: Panel) -> pd.DataFrame:
        state, row = states(panel, trend=self.params["trend"])
        weights = {
            k.removeprefix("weight."): torch.from_numpy(v) for k, v in self.arrays.items() if k.startswith("weight.")
        }
        with torch_settings(self.plan.threads), torch.no_grad():
            output = run_in_chunks(weights, torch.from_numpy(self._inputs(state)), self.params["slope"])
            years = years_ahead(panel.pairs)
            time, start = basis(years), persistence(state["dx.value"].to_numpy()[row], years)
            coefficients = output.mean(0).unflatten(1, (CURVES, -1))[row]
            logits, quantiles = curves(coefficients, torch.from_numpy(time), torch.from_numpy(start))
        anchors, change = self._anchors(state)[row], quantiles.double().numpy() * UNITS[:, None]
        values = [anchors[:, :1] + change[:, 0], anchors[:, 1:] * np.exp(change[:, 1].clip(-5, 5))]
        ends = ["", "_lower_50", "_lower", "_upper_50", "_upper"]
        columns = {
            name + end: own[:, k] for name, own in zip(CEILINGS, values, strict=True) for k, end in enumerate(ends)
        }
        shares = softmax_among(logits.double().numpy(), self.arrays["classes"])
        return pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), columns=PROBABILITIES).assign(**columns)
