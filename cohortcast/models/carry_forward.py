"""The baseline: nothing changes."""

import numpy as np
import pandas as pd

from cohortcast.models.panel import Panel
from cohortcast.models.privacy.pooling import Pooled, class_shares
from cohortcast.models.protocol import Forecaster


class CarryForward(Forecaster):
    """Repeats the last value; for something never measured, the training median or class frequencies."""

    name = "carry-forward"
    cost = (0.01, 0.01)
    uses_gpu = False

    def fit(self, train: Panel, validation: Panel) -> None:
        self.task, self.arrays = train.task, self.statistics(train)

    def statistics(self, train: Panel) -> dict[str, np.ndarray]:
        visits, person = train.visits, train.visits["person"]
        medians = {
            target.column: np.array(Pooled(visits[target.column], person, train.fewest).median())
            for target in train.task.continuous
        }
        return medians | {"shares": class_shares(visits["dx"], person, train.fewest)}

    def forecast(self, panel: Panel) -> pd.DataFrame:
        last = panel.pairs["mr_dx"].to_numpy()[:, None]
        values = {
            target.name: panel.pairs[f"mr_{target.column}"].fillna(float(self.arrays[target.column])).to_numpy()
            for target in self.task.continuous
        }
        found = self.task.frame(np.where(np.isnan(last), self.arrays["shares"], last == np.arange(3)), values)
        # With no training value to fall back on, a target is forecast for everyone or for nobody.
        return found.dropna(axis=1).reindex(columns=found.columns)

    def remarks(self, panel: Panel) -> dict[str, int]:
        markers = [name for name in self.task.markers if name not in self.task.outputs]
        words = f"are forecast without {', '.join(markers)}: this model reads only each target's last value"
        return {words: panel.pairs["person"].nunique()} if markers else {}
