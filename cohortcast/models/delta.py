"""l2c-delta: the forecasts of `starter`, corrected by small networks that learn from the training cohort."""

import json
import re
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from cohortcast.models import calibration
from cohortcast.models.fnn import run_in_chunks
from cohortcast.models.hazards import Origins
from cohortcast.models.panel import Panel, years_ahead
from cohortcast.models.paper import MODALITIES, TYPICAL_CHANGE
from cohortcast.models.parts import correction, pretrained
from cohortcast.models.parts.change import Change, as_arrays
from cohortcast.models.parts.course_network import (
    Arrays,
    course_rows,
    part,
    prefixed,
    scaled_inputs,
    scales,
)
from cohortcast.models.parts.curves import KNOTS
from cohortcast.models.parts.hazard_network import CorrectedHazards
from cohortcast.models.parts.history import states
from cohortcast.models.privacy.pooling import FEWEST, where_known
from cohortcast.models.starter import Starter
from cohortcast.models.task import PROBABILITIES, Target, Task
from cohortcast.models.training.batches import as_table
from cohortcast.schema.catalogue import MARKER

# The prior's weight over the cohort's, where the validation people show that it should give way.
_LOOSE_ODDS = 0.5


class L2CDelta(Starter):
    name = "l2c-delta"
    defaults: ClassVar = {
        "members": 4,
        "widths": [96, 96],
        "dropout": 0.1,
        "slope": 0.05,
        "rate": 1e-2,
        # That of a small cohort. It falls as the cohort grows.
        "decay": 3.0,
        "batch": 256,
        # The share of training rows that are drawn from the copy with modalities hidden.
        "hide": 0.2,
        "even": True,
        "trend": True,
        # How many people the prior counts as. With none, it is only where learning starts.
        "prior_people": 400,
        # Events are few, so the hazards' networks learn less.
        "hazards": {"widths": [32], "rate": 2e-3, "decay": 2.0, "ridge": 10},
    }
    cost = (0.6, 0.6)
    uses_gpu = True

    @property
    def hardware(self) -> str:
        return self.plan.hardware()

    def fit(self, train: Panel, validation: Panel) -> None:
        self.task = train.task
        self.start_from(pretrained.packaged())
        state, row = states(train, trend=self.params["trend"])
        self.arrays |= scales(state, train.pairs["person"].groupby(row).first(), train.fewest)
        self.arrays |= as_arrays([_change(target, train) for target in self.task.continuous])
        self.arrays["saw_diagnoses"] = np.array((train.target_shares() > 0).any())
        # A measure that too few people have must not shape the weights.
        state.loc[:, np.isnan(self.arrays["centre"])] = np.nan
        rows, head = self._rows(train, state, row), self.arrays["prior.course"]
        learn = partial(correction.learn, rows, head, train, self.plan, len(state))
        odds = self.params["prior_people"] / train.pairs["person"].nunique()
        self.arrays |= learn(self.params, odds)
        # Few people justify a large move where the prior is plainly wrong, or a marker plainly tells. One network
        # is enough to find that out.
        if odds > 1 and self._is_better(learn(self.params | {"members": 1}, _LOOSE_ODDS), validation):
            self.arrays |= learn(self.params, _LOOSE_ODDS)
        fitted = calibration.calibrate(self._raw(validation), validation.pairs, self.task, shift=False)
        self.arrays["calibration"] = np.array(json.dumps(fitted))

    def fit_hazards(self, train: Origins, validation: Origins) -> None:
        if not self.arrays:
            self.start_from(pretrained.packaged())
        hazards = self._hazards
        hazards.fit(train, validation)
        self.arrays |= prefixed("hazard.", hazards.arrays)

    @classmethod
    def gives_courses(cls, task: Task) -> bool:
        return bool(task.targets)

    def forecast(self, panel: Panel) -> pd.DataFrame:
        found = calibration.apply(json.loads(str(self.arrays["calibration"])), self._raw(panel), panel.pairs, self.task)
        rounded = self._rounded(found)
        if self.infers:
            return rounded
        # Release 0.1.0 rounded only the median.
        medians = [target.name for target in self.task.continuous]
        return found.assign(**{n: rounded[n].clip(found[f"{n}_lower_50"], found[f"{n}_upper_50"]) for n in medians})

    def hazards(self, panel: Panel) -> np.ndarray:
        return self._hazards(panel)

    def remarks(self, panel: Panel) -> dict[str, int]:
        unlearnt = self.task.has_diagnosis and not self.arrays.get("saw_diagnoses", True)
        words = "get a diagnosis that was learnt from simulations only, as too few training people have one"
        return {words: panel.pairs["person"].nunique()} if unlearnt else {}

    def load(self, folder: Path) -> None:
        super().load(folder)
        if not self.infers:
            # Release 0.1.0 had no prior, no logits and a knot less, and said only whether its first value was whole.
            steps, units = np.array([self.arrays["whole_scores"], 0], float), np.array([*TYPICAL_CHANGE.values()])
            self.arrays |= {"knots": KNOTS[:-1], "steps": steps, "units": units, "margins": np.zeros(2)}
            self.arrays["kept"] = np.zeros(1, np.float32)

    def _is_better(self, learnt: Arrays, validation: Panel) -> bool:
        """Whether with it the validation people's losses fall by more than two standard errors."""
        other = copy(self)
        other.arrays = self.arrays | learnt
        gains = self._losses(validation) - other._losses(validation)
        return len(gains) >= FEWEST and gains.mean() > 2 * gains.sem()

    def _losses(self, panel: Panel) -> pd.Series:
        """By person: the Brier score, plus each value's error in units of its usual change."""
        forecast, pairs = self._raw(panel), panel.pairs
        truth = where_known(panel.diagnoses[:, None] == np.arange(3), panel.diagnoses[:, None])
        losses = [np.square(forecast[PROBABILITIES].to_numpy() - truth).sum(axis=1)]
        for change in self._changes:
            made, found = (own.to_numpy() for own in (forecast[change.target.name], pairs[change.target.answer]))
            losses.append(np.abs(change.linear(made) - change.linear(found)) / change.unit)
        return pd.Series(np.nansum(losses, axis=0)).groupby(pairs["person"]).mean()

    @property
    def _hazards(self) -> CorrectedHazards:
        params = self.params | self.params["hazards"]
        return CorrectedHazards(self._prior, params, self.plan, part(self.arrays, "hazard."))

    def _inputs(self, state: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """What the networks see, and the coefficients that they correct."""
        scaled = scaled_inputs(state, self.arrays)
        if not self.infers:
            return scaled, np.zeros(1, np.float32)
        features = self._prior.features(state)
        return np.hstack([scaled, features]), self._prior.coefficients(features)

    def _coefficients(self, state: pd.DataFrame) -> np.ndarray:
        x, prior = self._inputs(state)
        output = run_in_chunks(as_table(part(self.arrays, "weight.")), torch.from_numpy(x), self.params["slope"])
        return self.arrays["kept"] * prior + output.mean(0).numpy()

    def _rows(self, train: Panel, state: pd.DataFrame, row: np.ndarray) -> Arrays:
        """Every history twice, as it is and with some modalities hidden, and then the prior's people."""
        pairs, random, hide = train.pairs, np.random.default_rng(self.plan.seed), self.params["hide"]
        # People weigh evenly, though their pairs grow with the square of their visits.
        own_pairs = pairs.groupby("person")["person"].transform("size").to_numpy()
        chance = train.balanced(pairs["person"], 1 / own_pairs if self.params["even"] else 1.0) / len(pairs)
        later = pairs[[target.answer for target in self.task.continuous]]
        later = later.assign(years=years_ahead(pairs), dx=train.diagnoses, history=row, chance=chance * (1 - hide))
        if hide:
            later = pd.concat([later, later.assign(history=row + len(state), chance=chance * hide)])
            state = pd.concat([state, self._hidden(state, random)], ignore_index=True)
        history, rows = course_rows(state, later, self._changes, random)
        x, prior = self._inputs(state)
        simulated = pretrained.packaged().histories.reindex(columns=state.columns)
        return correction.with_prior(rows | {"x": x[history], "prior": prior[history]}, *self._inputs(simulated))

    def _hidden(self, state: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
        """The histories with some modalities hidden, as other cohorts lack them."""
        # Each history has a rate of its own, so that lacking nearly everything is as common as lacking little.
        hidden, rate = state.copy(), random.uniform(0.1, 1, len(state))
        # A user's target is hidden on its own, so that it can be inferred from the other markers.
        own = [target.column for target in self.task.continuous if target.column.startswith(MARKER)]
        measures = {name: name.partition(".")[0] for name in state}
        for pattern, readiness in (MODALITIES | dict.fromkeys(own, 1)).items():
            lacking = [
                name
                for name, measure in measures.items()
                if (measure == pattern if measure in own else re.fullmatch(pattern, measure))
            ]
            hidden.loc[random.random(len(state)) < rate * readiness, lacking] = np.nan
        return hidden


def _change(target: Target, train: Panel) -> Change:
    """As the prior measures it, if it does. A target that too few training people have is not forecast."""
    own, known = Change.learn(target, train), pretrained.packaged().change_of(target)
    return replace(known, step=own.step) if known and not np.isnan(own.typical) else own
