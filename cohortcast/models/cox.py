"""The baseline for risks: cause-specific Cox models of the last values at the landmark."""

from typing import ClassVar

import numpy as np
import pandas as pd

from cohortcast.models.hazards import Origins, within_follow_up, without_idle_years
from cohortcast.models.panel import COVARIATES, Panel, coarse
from cohortcast.models.parts.proportional import fit_causes, hazards_at
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.protocol import Forecaster

# A value counts as no more than this many spreads from the mean.
_FARTHEST = 5


class Cox(Forecaster):
    """It forecasts `dementia` alone. A missing value counts as the mean."""

    name = "cox"
    defaults: ClassVar = {"ridge": 1.0}
    cost = (0.01, 0.01)
    uses_gpu = False

    def fit_hazards(self, train: Origins, validation: Origins) -> None:
        self.fit_beyond(train.landmark, 0.0)

    def fit_beyond(self, panel: Panel, offsets: np.ndarray | float) -> None:
        """Fit what these log relative hazards, by row and cause, leave unexplained."""
        values = last_values(panel)
        pooled = [Pooled(values[name], panel.pairs["person"], panel.fewest) for name in values]
        self.arrays["centre"] = coarse([own.mean() for own in pooled])
        # A measure in which too few people differ has no spread, and stays unknown to the model.
        self.arrays["spread"] = coarse([own.spread() or np.nan for own in pooled])
        coefficients, rates = fit_causes(self._scaled(values), panel.pairs, self.params["ridge"], offsets)
        self.arrays |= {"coefficients": coefficients, "rates": without_idle_years(rates) * within_follow_up(panel)}

    def hazards(self, panel: Panel) -> np.ndarray:
        return hazards_at(self._scaled(last_values(panel)), self.arrays["coefficients"], self.arrays["rates"])

    def _scaled(self, values: pd.DataFrame) -> np.ndarray:
        scaled = (values.to_numpy(float) - self.arrays["centre"]) / self.arrays["spread"]
        return np.nan_to_num(scaled).clip(-_FARTHEST, _FARTHEST)


def last_values(panel: Panel) -> pd.DataFrame:
    """The age at the origin, the covariates, and the latest diagnosis and value of each measure."""
    latest = [name.removeprefix("time_since_") for name in panel.features if name.startswith("time_since_mr_")]
    return panel.pairs[["target_age", *COVARIATES, *latest]]
