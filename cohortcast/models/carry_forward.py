"""The baseline: nothing changes."""

import numpy as np
import pandas as pd

from cohortcast.models.panel import CEILINGS, Panel, as_forecast, class_shares
from cohortcast.models.protocol import Forecaster


class CarryForward(Forecaster):
    """Repeats the last value; for something never measured, the training median or class frequencies."""

    name = "carry-forward"
    cost = (0.01, 0.01)

    def fit(self, train: Panel, validation: Panel) -> None:
        self.arrays = {name: np.array(train.visits[name].dropna().median(), float) for name in CEILINGS}
        self.arrays["shares"] = class_shares(train.visits["dx"])

    def forecast(self, panel: Panel) -> pd.DataFrame:
        last = panel.pairs["mr_dx"].to_numpy()[:, None]
        values = [panel.pairs[f"mr_{name}"].fillna(float(self.arrays[name])).to_numpy() for name in CEILINGS]
        return as_forecast(np.where(np.isnan(last), self.arrays["shares"], last == np.arange(3)), *values)
