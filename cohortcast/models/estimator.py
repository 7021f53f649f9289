"""A scikit-learn estimator as a model.

A fitted estimator can only be pickled. So it is loaded only for a caller who passes the estimator again, never by name,
and the exported file, which takes no pickle, cannot hold it.
"""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from cohortcast.errors import UserError, require_name
from cohortcast.models.panel import Panel, last_or_typical
from cohortcast.models.protocol import Forecaster
from cohortcast.models.task import Target
from cohortcast.models.training.failures import ModelError

PICKLE = "estimators.pickle"


@runtime_checkable
class Estimator(Protocol):
    """A scikit-learn regressor, classifier or pipeline."""

    def fit(self, X: Any, y: Any) -> Any: ...

    def get_params(self, deep: bool = True) -> dict: ...


class Wrapped(Forecaster):
    """A regressor gives each continuous target's change from its last value, and a classifier the diagnosis.

    Both read the L2C features, with gaps filled by the training medians, standardised.
    """

    estimator: ClassVar[Any]
    uses_gpu = False

    def fit(self, train: Panel, validation: Panel) -> None:
        from sklearn.base import is_classifier

        self.task, self.fitted = train.task, dict[str, Any]()
        kind = "ordinal" if is_classifier(self.estimator) else "continuous"
        if not (targets := [target for target in self.task.targets if target.kind == kind]):
            raise ModelError("A classifier forecasts only the diagnosis, and a regressor only numeric measures.")
        self.arrays = {column: np.array(median) for column, median in train.typical_targets().items()}
        for target in targets:
            labels = train.pairs[target.answer].to_numpy()
            if kind == "continuous":
                scale = self.arrays[f"scale.{target.column}"] = np.array(train.typical_change(target))
                labels = (labels - self._last(target, train)) / scale
            known = ~np.isnan(labels)
            if train.pairs["person"][known].nunique() >= train.fewest:
                self.fitted[target.name] = self._pipeline().fit(train.pairs.loc[known, train.features], labels[known])

    def forecast(self, panel: Panel) -> pd.DataFrame:
        features, shares, values = panel.pairs[panel.features], np.zeros((len(panel.pairs), 3)), {}
        for target in (target for target in self.task.targets if target.name in self.fitted):
            fitted = self.fitted[target.name]
            if target.kind == "ordinal":
                shares[:, fitted.classes_.astype(int)] = fitted.predict_proba(features)
            else:
                change = np.ravel(fitted.predict(features)) * self.arrays[f"scale.{target.column}"]
                values[target.name] = self._last(target, panel) + change
        return self.task.frame(shares, values)

    def save(self, folder: Path) -> None:
        import cloudpickle

        super().save(folder)
        (folder / PICKLE).write_bytes(cloudpickle.dumps(self.fitted))

    def load(self, folder: Path) -> None:
        super().load(folder)
        if not (saved := (folder / PICKLE).read_bytes()):
            raise ModelError(
                f"The fitted {self.name} was deleted when one of its training people withdrew, since an estimator "
                "may keep their values. Run 'benchmark' again, and use that run."
            )
        self.fitted = pickle.loads(saved)

    def _last(self, target: Target, panel: Panel) -> np.ndarray:
        return last_or_typical(panel.pairs[f"mr_{target.column}"].to_numpy(), self.arrays[target.column])

    def _pipeline(self) -> Any:
        from sklearn.base import clone
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        own = clone(self.estimator)
        unseeded = [key for key, value in own.get_params().items() if key.endswith("random_state") and value is None]
        own.set_params(**dict.fromkeys(unseeded, self.plan.seed))
        # Frames go from step to step, so that the user's own steps can pick features by name.
        filling = SimpleImputer(strategy="median", keep_empty_features=True).set_output(transform="pandas")
        return make_pipeline(filling, StandardScaler().set_output(transform="pandas"), own)


def is_estimator(model: object) -> bool:
    """Whether it is an estimator, alone or after a name."""
    if isinstance(model, tuple) and len(model) == 2 and isinstance(model[0], str):
        model = model[1]
    return hasattr(model, "get_params") and hasattr(model, "fit") and not isinstance(model, type)


def holds_estimator(archive: bytes) -> bool:
    file = io.BytesIO(archive)
    return zipfile.is_zipfile(file) and PICKLE in zipfile.ZipFile(file).namelist()


def without_estimators(archive: bytes) -> bytes:
    """The same archive with an empty pickle, so that loading it can say why there is no model."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            new.writestr(name, b"" if name == PICKLE else old.read(name))
    return buffer.getvalue()


def wrap(model: Any) -> type[Forecaster]:
    """The model of an estimator. Unless it comes after a name, it has its class's, or a pipeline's last step's."""
    from sklearn.base import is_classifier, is_regressor
    from sklearn.pipeline import Pipeline

    name, estimator = model if isinstance(model, tuple) else (None, model)
    name = name or type(estimator[-1] if isinstance(estimator, Pipeline) else estimator).__name__
    require_name("model", name)
    if not (is_regressor(estimator) or (is_classifier(estimator) and hasattr(estimator, "predict_proba"))):
        raise UserError(f"{name} cannot forecast: pass a regressor, or a classifier that has predict_proba.")
    return type(name, (Wrapped,), {"name": name, "estimator": estimator})
