"""starter: the pretrained network as it is. It learnt from simulated cohorts only, and no run moves it."""

from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from cohortcast.models.fnn import softmax_among
from cohortcast.models.hazards import Origins
from cohortcast.models.panel import Panel, years_ahead
from cohortcast.models.paper import STARTER_TASK
from cohortcast.models.parts import pretrained
from cohortcast.models.parts.change import Change, as_arrays, from_arrays
from cohortcast.models.parts.course_network import part, prefixed
from cohortcast.models.parts.curves import KNOTS, QUANTILES, basis, curves, persistence
from cohortcast.models.parts.history import states
from cohortcast.models.parts.pretrained import Pretrained
from cohortcast.models.protocol import ABOUT, Forecaster
from cohortcast.models.task import PROBABILITIES, Task
from cohortcast.models.training.hardware import torch_settings


class Starter(Forecaster):
    name = "starter"
    defaults: ClassVar = {"trend": True}
    cost = (0.02, 0.02)
    uses_gpu = False

    def fit(self, train: Panel, validation: Panel) -> None:
        self.task = train.task
        self.start_from(pretrained.packaged())
        self.params[ABOUT] = str(pretrained.packaged().arrays[ABOUT])

    def fit_hazards(self, train: Origins, validation: Origins) -> None:
        self.fit(train.landmark, validation.landmark)

    def start_from(self, network: Pretrained) -> None:
        changes = [network.change_of(target) or Change(target, np.nan, 1, 0, 0) for target in self.task.continuous]
        self.arrays = prefixed("prior.", network.for_targets(self.task.continuous)) | as_arrays(changes)
        self.arrays |= {"knots": KNOTS, "classes": np.ones(3, bool)}

    @classmethod
    def gives_courses(cls, task: Task) -> bool:
        return any(own.name == known.name for own in task.targets for known in STARTER_TASK.targets)

    @property
    def infers(self) -> bool:
        return "prior.course" in self.arrays

    def forecast(self, panel: Panel) -> pd.DataFrame:
        return self._rounded(self._raw(panel))

    def hazards(self, panel: Panel) -> np.ndarray:
        return self._prior.hazards(panel)

    @property
    def _prior(self) -> Pretrained:
        return Pretrained(part(self.arrays, "prior."))

    @property
    def _changes(self) -> list[Change]:
        return from_arrays(self.task.continuous, self.arrays)

    def _coefficients(self, state: pd.DataFrame) -> np.ndarray:
        return self._prior.coefficients(self._prior.features(state))

    def _raw(self, panel: Panel) -> pd.DataFrame:
        state, row = states(panel, trend=self.params["trend"])
        years, knots = years_ahead(panel.pairs), self.arrays["knots"]
        time, start = basis(years, knots), persistence(state["dx.value"].to_numpy()[row], years)
        with torch_settings(self.plan.threads), torch.no_grad():
            coefficients = torch.from_numpy(self._coefficients(state)).unflatten(1, (-1, len(knots)))[row]
            found = curves(coefficients, *(torch.from_numpy(own[:, None]) for own in (time, start)))
        logits, quantiles = (own[:, 0].double().numpy() for own in found)
        columns: dict[str, np.ndarray] = {}
        for k, change in enumerate(self._changes):
            values = change.moved(change.anchors(state)[row, None], quantiles[:, k])
            columns |= {change.target.name + end: own for end, own in zip(QUANTILES, values.T, strict=True)}
        shares = softmax_among(logits, self.arrays["classes"])
        return pd.DataFrame(shares / shares.sum(axis=1, keepdims=True), columns=PROBABILITIES).assign(**columns)

    def _rounded(self, forecast: pd.DataFrame) -> pd.DataFrame:
        """The quantiles of whole scores are whole scores, which matters most near a scale's end."""
        found = self.task.frame(forecast[PROBABILITIES], dict(forecast.items()))
        for change in (change for change in self._changes if change.step):
            names = [change.target.name + end for end in QUANTILES]
            found[names] = change.target.clip((found[names].to_numpy() / change.step).round() * change.step)
        return found
