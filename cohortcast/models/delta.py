"""l2c-delta: an ensemble of small networks that forecast change from the last value, with intervals.

A network sees only the history, and gives each target's course as a piecewise-linear curve in time. So
intervals can only widen with the horizon, and 120 months cost one pass.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from cohortcast.models import calibration
from cohortcast.models.cox import Cox
from cohortcast.models.fnn import Perceptron, by_target, run_in_chunks, softmax_among, value_count
from cohortcast.models.hazards import YEARS, Origins, baseline_rates, within_follow_up, without_idle_years
from cohortcast.models.panel import Panel, coarse, last_or_typical, years_ahead
from cohortcast.models.paper import MODALITIES, TYPICAL, TYPICAL_CHANGE
from cohortcast.models.parts import hazard_network
from cohortcast.models.parts.history import states
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.protocol import Forecaster
from cohortcast.models.task import PROBABILITIES
from cohortcast.models.training.stack import Stack, Tensors, Trainer, torch_settings
from cohortcast.schema.catalogue import MARKER

# The years at which a curve may bend. Past the last, it goes on at half its slope.
KNOTS = np.array([0, 1, 2.5, 5, 9])
# Each quantile under the suffix of its column, in the order of the network's outputs, and their weights in the loss.
QUANTILES = {"": 0.5, "_lower_50": 0.25, "_lower": 0.05, "_upper_50": 0.75, "_upper": 0.95}
_LOSS_WEIGHTS = [0.5 if suffix else 2 for suffix in QUANTILES]
# The steps in which a score may go, the coarsest first.
SCORE_STEPS = (1.0, 0.5)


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
    """Log probabilities (..., class) and quantiles of change (..., value, quantile), from (..., curve, knot).

    The free curves come first: the logit of impairment, that of dementia (its constant only), and each value's change.
    Then the rising ones: the logit of dementia, and for each value four distances to its quantiles.
    """
    values = (coefficients.shape[-2] - 3) // 5
    free, rising = coefficients.split([2 + values, 1 + 4 * values], -2)
    free, rising = ((part * time[..., None, :]).sum(-1) for part in (free, softplus(rising - 1)))
    # The diagnosis is ordinal: impaired or not, and then demented or not. The odds of dementia can only rise.
    impaired, demented = free[..., 0] + start[..., 0], coefficients[..., 1, 0] + rising[..., 0] + start[..., 1]
    spared = logsigmoid(-demented)
    classes = torch.stack([spared + logsigmoid(-impaired), spared + logsigmoid(impaired), logsigmoid(demented)], -1)
    steps = rising[..., 1:].unflatten(-1, (values, 2, 2)).cumsum(-1)
    offsets = torch.cat([torch.zeros_like(steps[..., 0, :1]), -steps[..., 0, :], steps[..., 1, :]], -1)
    return classes, free[..., 2:, None] + offsets


class Member(Perceptron):
    optimiser = "adamw"

    def __init__(self, data: Tensors, params: dict, seed: int | Sequence[int]) -> None:
        super().__init__(data, params, seed)
        # Start from "nothing changes".
        for name in ("head", "head_bias"):
            self.weights[name] *= 0.1

    @staticmethod
    def outputs(values: int) -> int:
        return (3 + 5 * values) * len(KNOTS)

    def order(self) -> np.ndarray:
        return self.draw(self.params["steps"] * self.params["batch"])

    def rates(self, steps: int) -> np.ndarray:
        """One cycle: a short rise, then a cosine fall."""
        done = (np.arange(steps) + 0.5) / steps
        return self.params["rate"] * np.minimum(done / 0.1, (1 + np.cos(np.pi * (done - 0.1) / 0.9)) / 2)

    @staticmethod
    def loss(stack: Stack, batch: Tensors, present: Tensor) -> Tensor:
        output = Perceptron.training_output(stack, batch["x"])
        logits, quantiles = curves(output.unflatten(2, (-1, len(KNOTS))), batch["time"], batch["start"])
        count = value_count(batch["y"])
        classes, change, weight = batch["y"].split([3, count, count], 2)
        levels, errors = quantiles.new_tensor(list(QUANTILES.values())), change[..., None] - quantiles
        pinball = torch.maximum(levels * errors, (levels - 1) * errors) @ quantiles.new_tensor(_LOSS_WEIGHTS)
        return (pinball * weight).sum(2).mean(1) - (classes * logits).sum(2).mean(1)


class HazardMember(Member):
    @staticmethod
    def outputs(values: int) -> int:
        return hazard_network.OUTPUTS

    @staticmethod
    def loss(stack: Stack, batch: Tensors, present: Tensor) -> Tensor:
        return hazard_network.poisson_loss(stack, batch)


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
        # Events are few, so the hazards' networks learn less.
        "hazards": {"widths": [32], "rate": 2e-3, "decay": 2.0},
    }
    cost = (0.6, 0.6)

    def fit(self, train: Panel, validation: Panel) -> None:
        state, row = states(train, trend=self.params["trend"])
        self.task, self.arrays = train.task, self.statistics(train, state, row)
        self._train(Member, self._examples(train, state, row), self.params, len(state), "weight.")
        fitted = calibration.calibrate(self._raw(validation), validation.pairs, self.task, shift=False)
        self.arrays["calibration"] = np.array(json.dumps(fitted))

    def forecast(self, panel: Panel) -> pd.DataFrame:
        found = calibration.apply(json.loads(str(self.arrays["calibration"])), self._raw(panel), panel.pairs, self.task)
        for target, step in zip(self.task.continuous, self.arrays["steps"], strict=True):
            # The median of whole scores is a whole score, which matters most near a scale's end.
            if step:
                name = target.name
                nearest = (found[name].to_numpy() / step).round() * step
                found[name] = np.clip(nearest, found[f"{name}_lower_50"], found[f"{name}_upper_50"])
        return found

    def fit_hazards(self, train: Origins, validation: Origins) -> None:
        """Each visit is an origin to learn from. The yearly rates are then set for the people at the landmark."""
        start, visits = Cox(), train.visits
        start.fit_hazards(Origins(visits, visits), validation)
        self.arrays |= {f"cox.{name}": values for name, values in start.arrays.items()}
        state, person = self._at_origins(visits), visits.pairs["person"]
        self.arrays |= {f"hazard.{name}": values for name, values in _scales(state, person, visits.fewest).items()}
        examples = {
            "x": self._inputs(state, "hazard."),
            "y": hazard_network.outcomes(visits.pairs, start.hazards(visits)),
            "chance": visits.balanced(person),
        }
        self._train(HazardMember, examples, self.params | self.params["hazards"], len(state), "hazard.weight.")
        # Onset is put between two visits, so its timing after a visit is not that after a landmark.
        self.arrays["cox.rates"] = np.ones((2, YEARS))
        panels = [own.landmark for own in (train, validation) if len(own.landmark.pairs)]
        relative = np.concatenate([self.hazards(panel) for panel in panels])
        rates = baseline_rates(relative, pd.concat(panel.pairs for panel in panels))
        self.arrays["cox.rates"] = without_idle_years(rates) * within_follow_up(train.landmark)

    def hazards(self, panel: Panel) -> np.ndarray:
        start = Cox()
        start.arrays = self._part("cox.")
        x = self._inputs(self._at_origins(panel), "hazard.")
        with torch_settings(self.plan.threads):
            factors = hazard_network.factors(self._weights("hazard.weight."), x, self.params["slope"])
        return start.hazards(panel) * factors

    def _at_origins(self, panel: Panel) -> pd.DataFrame:
        state, row = states(panel, trend=self.params["trend"])
        return state.iloc[row].assign(**{"age.value": panel.pairs["target_age"].to_numpy()})

    def load(self, folder: Path) -> None:
        super().load(folder)
        # Release 0.1.0 had the paper's two values, and said only whether the first was whole.
        if "whole_scores" in self.arrays and "steps" not in self.arrays:
            self.arrays["steps"] = np.array([self.arrays["whole_scores"], 0], float)
            self.arrays["units"] = np.array(list(TYPICAL_CHANGE.values()), np.float32)

    @staticmethod
    def statistics(train: Panel, state: pd.DataFrame, row: np.ndarray) -> dict[str, np.ndarray]:
        person = train.pairs["person"].groupby(row).first()
        targets = train.task.continuous
        units = [TYPICAL_CHANGE.get(target.name) or train.typical_change(target, linear=True) for target in targets]
        return _scales(state, person, train.fewest) | {
            "steps": np.array([_score_step(train.pairs[target.answer].dropna()) for target in targets]),
            "units": np.array(units, np.float32),
            "classes": train.target_shares() > 0,
            "typical": coarse(list(train.typical_targets().values())),
        }

    def _examples(self, train: Panel, state: pd.DataFrame, row: np.ndarray) -> dict[str, np.ndarray]:
        """Every pair twice: as it is, and with some modalities hidden, as other cohorts lack them."""
        pairs, hidden, random = train.pairs, state.copy(), np.random.default_rng(self.plan.seed)
        # Each history has a rate of its own, so that lacking nearly everything is as common as lacking little.
        rate = random.uniform(0.1, 1, len(state))
        # A target's own history is seldom hidden.
        own = [target.column for target in self.task.continuous if target.column.startswith(MARKER)]
        measures = {name: name.partition(".")[0] for name in state}
        for pattern, readiness in (MODALITIES | dict.fromkeys(own, MODALITIES[TYPICAL])).items():
            lacking = [
                name
                for name, measure in measures.items()
                if (measure == pattern if measure in own else re.fullmatch(pattern, measure))
            ]
            hidden.loc[random.random(len(state)) < rate * readiness, lacking] = np.nan
        both, rows = pd.concat([state, hidden], ignore_index=True), np.concatenate([row, row + len(state)])
        anchors = self._anchors(both)[rows]
        change, weight = np.empty_like(anchors), np.ones_like(anchors)
        for k, target in enumerate(self.task.continuous):
            truth, last = np.tile(pairs[target.answer].to_numpy(), 2), anchors[:, k]
            change[:, k] = (np.log(truth / last) if target.proportional else truth - last) / self.arrays["units"][k]
            if target.proportional:
                # An error in the logarithm counts in proportion to the volume's size.
                weight[:, k] = (last / self.arrays["typical"][k]).clip(0.3, 3)
        weight[np.isnan(change)] = 0
        classes = np.tile(train.diagnoses[:, None] == np.arange(3), (2, 1))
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

    def _train(self, kind: type[Member], examples: dict, params: dict, histories: int, prefix: str) -> None:
        data = {
            name: torch.from_numpy(np.ascontiguousarray(rows)).to(self.plan.device) for name, rows in examples.items()
        }
        params = {"steps": int(np.clip(histories / 20, 150, 4000))} | params
        members = [kind(data, params, [self.plan.seed, number]) for number in range(params["members"])]
        with torch_settings(self.plan.threads):
            Trainer(self.plan.precision).train_epoch(members)
        for name in members[0].weights:
            self.arrays[prefix + name] = torch.stack([member.weights[name] for member in members]).cpu().numpy()

    def _part(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): values for name, values in self.arrays.items() if name.startswith(prefix)}

    def _weights(self, prefix: str) -> Tensors:
        return {name: torch.from_numpy(values) for name, values in self._part(prefix).items()}

    def _inputs(self, state: pd.DataFrame, prefix: str = "") -> np.ndarray:
        """Robustly scaled values, 0 where missing, and a flag for each measure that is there."""
        centre, spread = self.arrays[f"{prefix}centre"], self.arrays[f"{prefix}spread"]
        scaled = np.arcsinh((state.to_numpy(np.float32) - centre) / spread)
        values = [name.endswith(".value") for name in state]
        return np.hstack(
            [np.nan_to_num(scaled).clip(-3, 3), np.isnan(scaled[:, values]) & ~np.isnan(spread[values])],
            dtype=np.float32,
        )

    def _anchors(self, state: pd.DataFrame) -> np.ndarray:
        """The value of each continuous target from which its change counts."""
        last = [
            (np.exp if target.proportional else np.asarray)(state[f"{target.column}.value"].to_numpy())
            for target in self.task.continuous
        ]
        return last_or_typical(by_target(last, len(state)), self.arrays["typical"])

    def _raw(self, panel: Panel) -> pd.DataFrame:
        state, row = states(panel, trend=self.params["trend"])
        weights = self._weights("weight.")
        with torch_settings(self.plan.threads), torch.no_grad():
            output = run_in_chunks(weights, torch.from_numpy(self._inputs(state)), self.params["slope"])
            years = years_ahead(panel.pairs)
            time, start = basis(years), persistence(state["dx.value"].to_numpy()[row], years)
            coefficients = output.mean(0).unflatten(1, (-1, len(KNOTS)))[row]
            logits, quantiles = curves(coefficients, torch.from_numpy(time), torch.from_numpy(start))
        anchors, change = self._anchors(state)[row], quantiles.double().numpy() * self.arrays["units"][:, None]
        columns = {
            target.name + end: target.moved(anchors[:, k], change[:, k, quantile])
            for k, target in enumerate(self.task.continuous)
            for quantile, end in enumerate(QUANTILES)
        }
        shares = softmax_among(logits.double().numpy(), self.arrays["classes"])
        return pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), columns=PROBABILITIES).assign(**columns)


def _scales(state: pd.DataFrame, person: pd.Series, fewest: int) -> dict[str, np.ndarray]:
    pooled = [Pooled(state[name], person, fewest, most_groups=16) for name in state]
    # A measure in which too few people differ has no spread, and stays unknown to the model.
    spreads = [own.spread() or np.nan for own in pooled]
    return {"centre": coarse([own.median() for own in pooled]), "spread": coarse(spreads)}


def _score_step(values: pd.Series) -> float:
    """The step in which these scores go, or 0 if they are continuous."""
    return next((step for step in SCORE_STEPS if (values % step == 0).all()), 0.0)
