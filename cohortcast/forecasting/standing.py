"""Standing forecasts: making them from a stored run, and renewing them for the people who changed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
from joblib import cpu_count

from cohortcast.console.progress import counted
from cohortcast.dataset.features import months_ahead, panel_for, read_visits
from cohortcast.errors import UserError, require_known, some
from cohortcast.models import calibration
from cohortcast.models.ensemble import average_forecast
from cohortcast.models.panel import Panel
from cohortcast.models.protocol import Forecaster
from cohortcast.models.registry import get_model
from cohortcast.models.training.search import Plan
from cohortcast.schema import store
from cohortcast.schema.store import Connection

_ROWS_AT_ONCE = 120_000
_OURS = "run = $run AND model = $model AND cohort = $cohort"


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
    def read(cls, con: Connection, run: str, model: str | type[Forecaster] | None) -> "StoredModel":
        """With no `model`, the one with the best validation score among those that forecast the most."""
        require_known("run", run, store.column(con, "SELECT run FROM runs WHERE kind <> 'conversion' ORDER BY run"))
        ranking = """SELECT model FROM fitted_models WHERE run = ? GROUP BY model
            ORDER BY round(avg(validation_score), 9), model"""
        names = store.column(con, ranking, run)
        name, kind = (model or names[0], None) if isinstance(model, str | None) else get_model(model)
        record = store.rows(con, "FROM runs WHERE run = ?", run)[0]
        if name not in names and name in json.loads(record["settings"]).get("requested", ()):
            raise UserError(f"{name} failed in the run '{run}', so it was not stored. Choose from: {some(names, 20)}.")
        require_known(f"model of the run '{run}'", name, names)
        archives = "SELECT archive FROM fitted_models WHERE run = ? AND model = ? ORDER BY fold"
        return cls(run, name, record, store.column(con, archives, run, name), kind)

    @property
    def settings(self) -> dict:
        return json.loads(self.record["settings"])

    @property
    def profile(self) -> dict:
        return json.loads(self.record["training_profile"])

    def find_kind(self) -> type[Forecaster]:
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
        return panel_for(visits, targets, self.settings["markers"])

    def forecast(self, visits: pd.DataFrame, targets: pd.DataFrame) -> pd.DataFrame:
        panel, recalibration = self.panel(visits, targets), self.settings.get("recalibration")
        with self._named_failure("forecasting"):
            forecast = average_forecast(self.name, self.members, panel)
        return calibration.apply(recalibration["numbers"], forecast, panel.pairs) if recalibration else forecast


def renew(con: Connection, model: StoredModel, cohort: str, months: int, *, everyone: bool) -> pd.DataFrame:
    """Replace the forecasts of a cohort, or of its people who changed. Returns the visits that were used."""
    key = {"run": model.run, "model": model.name, "cohort": cohort}
    among = "timepoints"
    if everyone:
        con.execute(
            "INSERT OR REPLACE INTO standing_forecasts VALUES ($run, $model, $cohort, $months)",
            key | {"months": months},
        )
    else:
        stale = f"SELECT cohort, participant_id FROM stale_forecasts WHERE {_OURS}"
        con.execute(f"CREATE OR REPLACE TEMP TABLE stale AS {stale}", key)
        among = "timepoints SEMI JOIN stale USING (cohort, participant_id)"
    whose = "true" if everyone else "participant_id IN (SELECT participant_id FROM stale)"
    con.execute(f"DELETE FROM forecasts WHERE {_OURS} AND {whose}", key)
    con.execute(f"DELETE FROM stale_forecasts WHERE {_OURS}", key)
    visits = read_visits(con, [cohort], among=among, markers=model.settings["markers"])
    parts = visits.groupby(visits["person"] // (_ROWS_AT_ONCE // months))
    for _, part in counted(parts, "Forecasting", parts.ngroups):
        last = part.drop_duplicates("person", keep="last")
        origins = last[["participant_id", "month", "visit_date", "clock_day"]].set_axis(
            ["participant_id", "origin_month", "origin_date", "origin_day"], axis=1
        )
        rows = pa.Table.from_pandas(origins.assign(**key), preserve_index=False).take(
            np.repeat(np.arange(len(last)), months)
        )
        horizons = np.arange(1, months + 1)
        forecast = model.forecast(part, months_ahead(part, horizons)).assign(
            horizon_months=np.tile(horizons, len(last))
        )
        for name, values in forecast.items():
            rows = rows.append_column(name, pa.array(values.to_numpy(), from_pandas=True))
        store.insert(con, "forecasts", rows)
    return visits
