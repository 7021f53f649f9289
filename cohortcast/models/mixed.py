"""The linear mixed-effects baseline: a line for each person and target, drawn towards that of similar people."""

import json

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from cohortcast.models import calibration
from cohortcast.models.panel import COVARIATES, Panel, coarse
from cohortcast.models.parts.growth import Growth, Sums
from cohortcast.models.privacy.pooling import Pooled, class_shares
from cohortcast.models.protocol import Forecaster
from cohortcast.models.task import LEVELS, Target
from cohortcast.schema.catalogue import MARKER

# Covariates are standardised, and count for no more than this many spreads.
_FARTHEST = 4
_PENALTY = 1.0


class Mixed(Forecaster):
    """The diagnosis is a line through its codes 0, 1 and 2, whose predictive distribution is cut at 0.5 and 1.5."""

    name = "mixed"
    cost = (0.05, 0.05)
    uses_gpu = False

    def fit(self, train: Panel, validation: Panel) -> None:
        self.task, visits = train.task, train.visits
        self.arrays = {"classes": class_shares(visits["dx"], visits["person"], train.fewest) > 0}
        for target in self.task.targets:
            self.arrays |= {f"{target.column}.{key}": value for key, value in self._fitted(target, train).items()}
        fitted = calibration.calibrate(self._raw(validation), validation.pairs, self.task, shift=False)
        self.arrays["calibration"] = np.array(json.dumps(fitted))

    def forecast(self, panel: Panel) -> pd.DataFrame:
        return calibration.apply(json.loads(str(self.arrays["calibration"])), self._raw(panel), panel.pairs, self.task)

    def _fitted(self, target: Target, train: Panel) -> dict[str, np.ndarray]:
        """Nothing, if too few people have the target."""
        visits = train.visits[train.visits.groupby("person")[target.column].transform("count") > 0]
        pooled = Pooled(target.to_linear(visits[target.column]), visits["person"], train.fewest)
        if not pooled.known:
            return {}
        baseline = self._baseline(target, visits)
        covariates = [Pooled(values, baseline.index, train.fewest) for _, values in baseline.items()]
        scales = {
            "level": coarse([pooled.mean(), pooled.spread() or 1]),
            "centre": coarse([own.mean() for own in covariates]),
            # A covariate in which too few people differ has no spread, and stays unknown to the model.
            "spread": coarse([own.spread() or np.nan for own in covariates]),
        }
        return scales | vars(Growth.fit(*self._design(target, visits, scales), _PENALTY))

    def _baseline(self, target: Target, visits: pd.DataFrame) -> pd.DataFrame:
        """Each person's covariates, with the first diagnosis and the first value of each marker."""
        markers = [MARKER + name for name in self.task.markers if name != target.name]
        first = visits.groupby("person")[["age", *COVARIATES, *markers, "dx"]].first()
        dx = first.pop("dx")
        return first.assign(impaired=dx.clip(upper=1), demented=(dx - 1).clip(lower=0))

    def _design(self, target: Target, visits: pd.DataFrame, scales: dict[str, np.ndarray]) -> tuple[np.ndarray, Sums]:
        baseline = self._baseline(target, visits)
        scaled = (baseline.to_numpy(float) - scales["centre"]) / scales["spread"]
        x = np.column_stack([np.ones(len(scaled)), np.nan_to_num(scaled).clip(-_FARTHEST, _FARTHEST)])
        years = (visits["month"] - visits.groupby("person")["month"].transform("min")).to_numpy() / 12
        owner = baseline.index.get_indexer(visits["person"])
        values = (
            target.to_linear(visits[target.column].to_numpy()) - _origins(target, visits, scales["level"][0])[owner]
        )
        return x, Sums.of(owner, years, values / scales["level"][1], len(x))

    def _predicted(self, target: Target, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation at each pair, on the scale of `Target.to_linear`."""
        prefix = f"{target.column}."
        own = {key.removeprefix(prefix): value for key, value in self.arrays.items() if key.startswith(prefix)}
        if not own:
            return np.full(len(panel.pairs), np.nan), np.ones(len(panel.pairs))
        starts = panel.visits.groupby("person")["month"].min()
        owner = starts.index.get_indexer(panel.pairs["person"])
        years = (panel.pairs["target_month"].to_numpy() - starts.to_numpy()[owner]) / 12
        growth = Growth(own["fixed"], own["factor"], own["noise_variance"])
        mean, sd = growth.predict(*self._design(target, panel.visits, own), owner, years)
        return _origins(target, panel.visits, own["level"][0])[owner] + own["level"][1] * mean, own["level"][1] * sd

    def _raw(self, panel: Panel) -> pd.DataFrame:
        shares, values = None, {}
        for target in self.task.targets:
            mean, sd = self._predicted(target, panel)
            if target.kind == "ordinal":
                below = ndtr((np.array([-np.inf, 0.5, 1.5, np.inf]) - mean[:, None]) / sd[:, None])
                shares = np.diff(below).clip(1e-6) * self.arrays["classes"]
                continue
            natural = np.exp if target.proportional else np.asarray
            values[target.name] = natural(mean)
            for suffix, level in LEVELS.items():
                reach = sd * ndtri((1 + level) / 2)
                values[f"{target.name}_lower{suffix}"] = natural(mean - reach)
                values[f"{target.name}_upper{suffix}"] = natural(mean + reach)
        return self.task.frame(shares, values)


def _origins(target: Target, visits: pd.DataFrame, mean: float) -> np.ndarray:
    """What each person's values count from: the training mean, but for the diagnosis their own first one.

    A cohort in which everyone starts healthy cannot show that those who start ill stay so.
    """
    if target.kind == "ordinal":
        return visits.groupby("person")["dx"].first().fillna(mean).to_numpy()
    return np.full(visits["person"].nunique(), mean)
