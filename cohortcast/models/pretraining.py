"""Training the network of `starter` on simulated histories, with their later visits and their fates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from cohortcast.models.hazards import person_years
from cohortcast.models.panel import Panel
from cohortcast.models.parts.change import Change, as_arrays
from cohortcast.models.parts.course_network import Arrays, Member, course_rows, scaled_inputs, scales, train_ensemble
from cohortcast.models.parts.curves import KNOTS, basis, course_loss, curve_count
from cohortcast.models.parts.pretrained import LOG_RATE, SLOPE, Pretrained
from cohortcast.models.training.batches import Batch
from cohortcast.models.training.search import Plan
from cohortcast.models.training.stack import Stack
from cohortcast.schema.catalogue import MAIN_SCORE

SETTINGS = {"members": 1, "widths": [192, 192, 128], "dropout": 0, "slope": SLOPE, "rate": 3e-3, "decay": 0.05}
SETTINGS |= {"batch": 512, "steps": 250}
# How many histories are kept, for l2c-delta to hold on to what was learnt.
KEPT_HISTORIES = 4000
# The other values count less than the one that most cohorts have.
_OTHER_VALUES = 0.15
_HAZARD_YEARS = int(KNOTS[-1])
_HAZARD_BASIS = basis(np.arange(_HAZARD_YEARS) + 0.5).T
_HAZARD_OUTPUTS = 2 * len(KNOTS)
# Scales need no more people than this.
_SCALED_ON = 20_000


@dataclass
class Histories:
    """`state` and `fates` have a row for each history; `later` is as `course_rows` takes it."""

    state: pd.DataFrame
    fates: pd.DataFrame
    later: pd.DataFrame

    @classmethod
    def joined(cls, parts: list["Histories"]) -> "Histories":
        starts = np.cumsum([0, *(len(own.state) for own in parts[:-1])])
        later = [
            own.later.assign(history=own.later["history"] + start) for own, start in zip(parts, starts, strict=True)
        ]
        frames = [own.state for own in parts], [own.fates for own in parts], later
        return cls(*(pd.concat(own, ignore_index=True) for own in frames))


class _Learner(Member):
    @staticmethod
    def loss(stack: Stack, batch: Batch) -> Tensor:
        output = Member.training_output(stack, batch["x"])
        courses = course_loss(stack, output[..., :-_HAZARD_OUTPUTS], batch)
        hazards = output[..., -_HAZARD_OUTPUTS:].unflatten(-1, (2, -1))
        log_rates = hazards @ stack.constant("years", _HAZARD_BASIS) + LOG_RATE
        poisson = batch["exposure"] * log_rates.clamp(max=3).exp() - batch["events"] * log_rates
        return (courses + 0.5 * poisson.sum((-2, -1))).mean(1)


def pretrain(histories: Histories, sample: Panel, plan: Plan, epochs: int, counted: Iterable) -> Pretrained:
    """`sample` sets the sizes of the targets' changes. `counted` goes through the epochs, and may show them."""
    changes = [Change.learn(target, sample) for target in sample.task.continuous]
    state, random = histories.state, np.random.default_rng(plan.seed)
    scale = scales(state.head(_SCALED_ON), state.head(_SCALED_ON).index.to_series(), fewest=1)
    history, courses = course_rows(state, histories.later, changes, random)
    courses["y"][..., -len(changes) :] *= [1 if own.target.name == MAIN_SCORE else _OTHER_VALUES for own in changes]
    # Whoever never came back has a fate too, and leaving them out would hide the early deaths.
    rows = {name: np.zeros((len(state), *own.shape[1:]), np.float32) for name, own in courses.items()}
    for name, own in courses.items():
        rows[name][history] = own
    events, exposure = (own.astype(np.float32) for own in person_years(histories.fates, _HAZARD_YEARS))
    rows |= {"x": scaled_inputs(state, scale), "events": events, "exposure": exposure, "chance": np.ones(len(state))}
    outputs = curve_count(len(changes)) * len(KNOTS) + _HAZARD_OUTPUTS
    weights = train_ensemble(_Learner, rows, SETTINGS | {"outputs": outputs, "epochs": epochs}, plan, counted)
    found: Arrays = {name: own[0].astype(np.float16) for name, own in weights.items()}
    head = np.vstack([found.pop("head"), found.pop("head_bias")])
    found |= {"course": head[:, :-_HAZARD_OUTPUTS], "hazard": head[:, -_HAZARD_OUTPUTS:]}
    kept = state.sample(min(KEPT_HISTORIES, len(state)), random_state=plan.seed).to_numpy(np.float16)
    return Pretrained(found | scale | as_arrays(changes) | {"columns": np.array(state.columns, str), "histories": kept})
