"""A trained model, as a run or a file holds it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from joblib import cpu_count

from cohortcast.dataset.features import panel_for
from cohortcast.errors import UserError, require_known, some
from cohortcast.evaluation.leaderboard import ranked_models
from cohortcast.models import calibration
from cohortcast.models.ensemble import average_forecast
from cohortcast.models.estimator import holds_estimator
from cohortcast.models.panel import Panel
from cohortcast.models.paper import stored_task
from cohortcast.models.protocol import ABOUT, Forecaster, checked_hazards, saved_params
from cohortcast.models.registry import Model, get_model
from cohortcast.models.task import Task
from cohortcast.models.training.search import Plan
from cohortcast.schema import store
from cohortcast.schema.store import Connection

_ARCHIVES = "SELECT archive FROM fitted_models WHERE run = ? AND model = ? ORDER BY fold"


@dataclass
class StoredModel:
    """One model of a run: its fold models, and the run's record."""

    run: str
    name: str
    record: dict
    archives: list[bytes]
    kind: type[Forecaster] | None = None
    _members: list[Forecaster] = field(default_factory=list, init=False)

    @classmethod
    def read(cls, con: Connection, run: str, model: Model | None) -> "StoredModel":
        """With no `model`, the best in cross-validation."""
        require_known("run", run, store.column(con, "SELECT run FROM runs WHERE kind <> 'conversion' ORDER BY run"))
        record = store.rows(con, "FROM runs WHERE run = ?", run)[0]
        names = ranked_models(con, run, settings := json.loads(record["settings"]))
        name, kind = (model or names[0], None) if isinstance(model, str | None) else get_model(model)
        if name in settings.get("submitted", ()):
            raise UserError(
                f"{name} was built elsewhere, so only its answers are here. Choose from: {some(names, 20)}."
            )
        if name not in names and name in settings.get("requested", ()):
            raise UserError(f"{name} failed in the run '{run}', so it was not stored. Choose from: {some(names, 20)}.")
        require_known(f"model of the run '{run}'", name, names)
        return cls(run, name, record, store.column(con, _ARCHIVES, run, name), kind)

    def is_stored_in(self, con: Connection) -> bool:
        return store.column(con, _ARCHIVES, self.run, self.name) == self.archives

    @property
    def settings(self) -> dict:
        return json.loads(self.record["settings"])

    @property
    def profile(self) -> dict:
        return json.loads(self.record["training_profile"])

    @property
    def task(self) -> Task:
        return stored_task(self.settings)

    def find_kind(self) -> type[Forecaster]:
        if not self.kind and holds_estimator(self.archives[0]):
            raise UserError(
                f"{self.name} of '{self.run}' is a scikit-learn estimator, and loading one can run code, so it is not "
                "loaded by name. Pass the estimator as model= from Python, or choose another --model."
            )
        try:
            return self.kind or get_model(self.name)[1]
        except UserError:
            raise UserError(
                f"The model '{self.name}' is not installed. Install its plug-in, or pass its class from Python."
            ) from None

    @property
    def members(self) -> list[Forecaster]:
        if not self._members:
            kind, plan = self.find_kind(), Plan(threads=cpu_count(only_physical_cores=True))
            with self._named_failure("loading"):
                self._members = [kind.from_archive(archive, plan) for archive in self.archives]
        return self._members

    @property
    def about(self) -> list[str]:
        """What must be said wherever it is used. A plug-in need not be installed for this."""
        params = saved_params(self.archives[0])
        return [str(params[ABOUT])] if ABOUT in params else []

    @contextmanager
    def _named_failure(self, doing: str) -> Iterator[None]:
        """As a UserError, one model's failure does not stop `refresh` from renewing the others."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"The model {self.name} of '{self.run}' failed while {doing}: {error!r}. Mend it, or use another."
            ) from error

    def panel(self, visits: pd.DataFrame, targets: pd.DataFrame) -> Panel:
        return panel_for(visits, targets, self.task)

    def forecast(self, visits: pd.DataFrame, targets: pd.DataFrame, fold: int = -1) -> pd.DataFrame:
        """The mean of the fold models' forecasts, or those of one `fold`."""
        panel, recalibration = self.panel(visits, targets), self.settings.get("recalibration")
        with self._named_failure("forecasting"):
            forecast = average_forecast(self.name, self.members if fold < 0 else [self.members[fold]], panel)
        return (
            calibration.apply(recalibration["numbers"], forecast, panel.pairs, panel.task)
            if recalibration
            else forecast
        )

    @property
    def gives_courses(self) -> bool:
        return self.members[0].gives_courses(self.task)

    @property
    def gives_risks(self) -> bool:
        return self.task.dementia and self.members[0].has_hazards()

    def hazards(self, origins: Panel, fold: int = -1) -> np.ndarray:
        """The mean of the fold models' hazards, or those of one `fold`."""
        with self._named_failure("forecasting"):
            members = self.members if fold < 0 else [self.members[fold]]
            found = np.mean([checked_hazards(self.name, member, origins) for member in members], axis=0)
        factors = (self.settings.get("recalibration") or {}).get("numbers", {}).get("hazards", [1, 1])
        return found * np.array(factors)[:, None]
