"""The network that learnt from the prior: what it makes of a history, for any task."""

import io
import zipfile
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from cohortcast.models.hazards import YEARS
from cohortcast.models.panel import Panel, years_ahead
from cohortcast.models.paper import STARTER_TASK
from cohortcast.models.parts.change import Change, from_arrays
from cohortcast.models.parts.course_network import Arrays, part, scaled_inputs
from cohortcast.models.parts.curves import KNOTS, basis, curves_of
from cohortcast.models.parts.history import states
from cohortcast.models.registry import STARTER_FILE
from cohortcast.models.task import Target

SLOPE = 0.05
# The prefix of its arrays in the packaged model.
WHOLE = "whole."
# The log rate of either event, before the network has learnt anything.
LOG_RATE = -3.5


@dataclass(frozen=True)
class Pretrained:
    """`arrays` has its input `columns` with their scales, its hidden layers, and the heads `course` and `hazard`.

    The whole of it also has how it measures each target, some `histories`, and what is to be said `about` it.
    """

    arrays: Arrays

    def change_of(self, target: Target) -> Change | None:
        """How it measures a target, if it knows it."""
        known = from_arrays(STARTER_TASK.continuous, self.arrays)
        return next((change for change in known if change.target.name == target.name), None)

    def for_targets(self, targets: list[Target]) -> Arrays:
        """What a model keeps of it, so as not to depend on a later release's. An unknown target's curves are 0."""
        names = [target.name for target in STARTER_TASK.continuous]
        chosen = curves_of([names.index(own.name) if own.name in names else None for own in targets], len(names))
        head = self.arrays["course"].reshape(len(self.arrays["course"]), -1, len(KNOTS))[:, chosen]
        kept = {name: own for name, own in self.arrays.items() if name.startswith("layer")}
        kept |= {name: self.arrays[name] for name in ("columns", "centre", "spread", "hazard")}
        return kept | {"course": (head * (chosen >= 0)[:, None]).reshape(len(head), -1)}

    def features(self, state: pd.DataFrame) -> np.ndarray:
        """The last hidden layer, for each history."""
        x = scaled_inputs(state.reindex(columns=self.arrays["columns"]), self.arrays)
        layers = part(self.arrays, "layer")
        for layer in range(len(layers) // 2):
            x = x @ layers[f"{layer}"].astype(np.float32) + layers[f"{layer}_bias"]
            x = np.maximum(x, SLOPE * x)
        return x

    def coefficients(self, features: np.ndarray) -> np.ndarray:
        return self._head("course", features)

    def hazards(self, panel: Panel) -> np.ndarray:
        """The network's rates count from the last visit, and these from each pair's time."""
        state, row = states(panel, trend=True)
        features = self.features(state)[row]
        middles = years_ahead(panel.pairs)[:, None] + np.arange(YEARS) + 0.5
        time = basis(middles.ravel()).reshape(*middles.shape, -1)
        log_rates = self._head("hazard", features).reshape(len(features), 2, -1) @ time.swapaxes(1, 2)
        return np.exp((log_rates + LOG_RATE).clip(-12, 2), dtype=float)

    def _head(self, name: str, features: np.ndarray) -> np.ndarray:
        """A head's last row is its bias."""
        head = self.arrays[name].astype(np.float32)
        return features @ head[:-1] + head[-1]

    @property
    def histories(self) -> pd.DataFrame:
        """A sample of the prior's people."""
        return pd.DataFrame(self.arrays["histories"].astype(np.float32), columns=self.arrays["columns"])


@cache
def packaged() -> Pretrained:
    with zipfile.ZipFile(STARTER_FILE) as file, zipfile.ZipFile(io.BytesIO(file.read("fold-0.zip"))) as archive:
        arrays = np.load(io.BytesIO(archive.read("arrays.npz")), allow_pickle=False)
        return Pretrained(part(dict(arrays), WHOLE))
