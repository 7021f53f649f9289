"""l2c-delta's hazards: the prior's, corrected by a Cox model of the last values and then by an ensemble of networks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cohortcast.models.cox import Cox
from cohortcast.models.fnn import run_in_chunks
from cohortcast.models.hazards import YEARS, Origins, baseline_rates, person_years, within_follow_up, without_idle_years
from cohortcast.models.panel import Panel
from cohortcast.models.parts.course_network import (
    Arrays,
    Member,
    part,
    prefixed,
    scaled_inputs,
    scales,
    steps_for,
    train_ensemble,
)
from cohortcast.models.parts.history import states
from cohortcast.models.parts.pretrained import Pretrained
from cohortcast.models.training.batches import Batch, as_table
from cohortcast.models.training.hardware import torch_settings
from cohortcast.models.training.search import Plan
from cohortcast.models.training.stack import Stack

# What the history says can hold throughout, or fade with the years.
_BASIS = np.stack([np.ones(YEARS), np.exp(-(np.arange(YEARS) + 0.5) / 3)]).astype(np.float32)
# A Cox model has one relative hazard for a person, which is taken over this many years.
_OFFSET_YEARS = 5


def _log_factors(output: Tensor, years: Tensor) -> Tensor:
    return (output.unflatten(-1, (2, len(_BASIS))) @ years).clamp(-5, 5)


class _Corrector(Member):
    @staticmethod
    def loss(stack: Stack, batch: Batch) -> Tensor:
        """The likelihood of piecewise-constant hazards, given the events that were expected without it."""
        factors = _log_factors(Member.training_output(stack, batch["x"]), stack.constant("years", _BASIS))
        return (batch["expected"] * factors.exp() - batch["events"] * factors).sum((2, 3)).mean(1)


@dataclass
class CorrectedHazards:
    prior: Pretrained
    params: dict
    plan: Plan
    arrays: Arrays

    def fit(self, training: Origins, validation: Origins) -> None:
        """Each visit is an origin to learn from. The yearly rates are then set for the people at the landmark."""
        visits, cox = training.visits, Cox({"ridge": self.params["ridge"]})
        cox.fit_beyond(visits, np.log(self.prior.hazards(visits)[..., :_OFFSET_YEARS].mean(axis=2)))
        state, person = self._at_origins(visits), visits.pairs["person"]
        self.arrays = prefixed("cox.", cox.arrays | {"rates": np.ones((2, YEARS))}) | scales(
            state, person, visits.fewest
        )
        relative, (events, exposure) = self._by_cox(visits), person_years(visits.pairs)
        rows = {
            "x": scaled_inputs(state, self.arrays),
            "events": events.astype(np.float32),
            "expected": (relative * baseline_rates(relative, visits.pairs) * exposure).astype(np.float32),
            "chance": visits.balanced(person),
        }
        params = {"steps": steps_for(len(state)), "outputs": 2 * len(_BASIS)} | self.params
        self.arrays |= prefixed("weight.", train_ensemble(_Corrector, rows, params, self.plan))
        # Onset is put between two visits, so its timing after a visit is not that after a landmark.
        panels = [own.landmark for own in (training, validation) if len(own.landmark.pairs)]
        rates = baseline_rates(np.concatenate([self(own) for own in panels]), pd.concat(own.pairs for own in panels))
        self.arrays["cox.rates"] = without_idle_years(rates) * within_follow_up(training.landmark)

    def __call__(self, panel: Panel) -> np.ndarray:
        x = torch.from_numpy(scaled_inputs(self._at_origins(panel), self.arrays))
        with torch_settings(self.plan.threads), torch.no_grad():
            output = run_in_chunks(as_table(part(self.arrays, "weight.")), x, self.params["slope"]).mean(0)
        return self._by_cox(panel) * _log_factors(output, torch.from_numpy(_BASIS)).exp().double().numpy()

    def _by_cox(self, panel: Panel) -> np.ndarray:
        cox = Cox()
        cox.arrays = part(self.arrays, "cox.")
        return self.prior.hazards(panel) * cox.hazards(panel)

    def _at_origins(self, panel: Panel) -> pd.DataFrame:
        state, row = states(panel, trend=self.params["trend"])
        return state.iloc[row].assign(**{"age.value": panel.pairs["target_age"].to_numpy()})
