"""The baseline: nothing changes."""

import numpy as np
import pandas as pd

from cohortcast.models.panel import CEILINGS, Panel, as_forecast
from cohortcast.models.privacy.pooling import Pooled, class_shares
from cohortcast.models.protocol import Forecaster


class CarryForward(Forecaster):
    """Repeats the last value; for something never measured, the training median or class frequencies."""

    name = "carry-forward"
    cost = (0.01, 0.01)

    def fit(self, train: Panel, validation: Panel) -> None:
        self.arrays = self.statistics(train)

    def statistics(self, train: Panel) -> dict[str, np.ndarray]:
        visits, person = train.visits, train.visits["person"]
        medians = {name: np.array(Pooled(visits[name], person, train.fewest).median()) for name in CEILINGS}
        return medians | {"shares": class_shares(visits["dx"], person, train.fewest)}

    def forecast(self, panel: Panel) -> pd.DataFrame:
        last = panel.pairs["mr_dx"].to_numpy()[:, None]
        values = [panel.pairs[f"mr_{name}"].fillna(float(self.arrays[name])).to_numpy() for name in CEILINGS]
        found = as_forecast(np.where(np.isnan(last), self.arrays["shares"], last == np.arange(3)), *values)
        # With no training value to fall back on, a target is forecast for everyone or for nobody.
        return found.dropna(axis=1).reindex(columns=found.columns)
