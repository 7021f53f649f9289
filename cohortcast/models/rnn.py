"""MinimalRNN: a recurrent network on a monthly grid, which fills what is missing with its own forecasts."""

from typing import ClassVar

import numpy as np
import pandas as pd

from cohortcast.models.panel import Panel
from cohortcast.models.paper import RNN_MEASURES
from cohortcast.models.parts.rnn_cell import CLASSES
from cohortcast.models.parts.rnn_training import Recurrent
from cohortcast.models.privacy.pooling import Pooled, class_shares, where_known
from cohortcast.models.training.failures import ModelError
from cohortcast.models.training.networks import Columns, Encoded, NetworkForecaster
from cohortcast.schema.catalogue import L2C_MEASURES, MARKER

_DROPOUTS = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]


class MinimalRNN(NetworkForecaster):
    name = "minimal-rnn"
    network = Recurrent
    defaults: ClassVar = {
        "width": 64,
        "layers": 1,
        "input_dropout": 0.0,
        "recurrent_dropout": 0.1,
        "rate": 3e-3,
        "decay": 1e-5,
        "batch": 128,
        "epochs": 80,
    }
    space: ClassVar = {
        "width": [128, 256, 512],
        "layers": [1, 2, 3],
        "input_dropout": _DROPOUTS,
        "recurrent_dropout": _DROPOUTS,
        "rate": [1e-5, 1e-4, 1e-3, 1e-2],
        "decay": [1e-7, 1e-6, 1e-5, 1e-4],
    }
    start: ClassVar = defaults | {"width": 128, "rate": 1e-3}
    paper_trials = 60
    cost = (5.0, 35.0)
    patience = 25

    @property
    def measures(self) -> dict[str, str]:
        """What it reads and forecasts each month, with each one's column: the published measures, then the task's."""
        extra = {name: MARKER + name for name in self.task.extra_inputs if name not in RNN_MEASURES}
        return {name: name for name in RNN_MEASURES} | extra

    def statistics(self, train: Panel) -> dict[str, np.ndarray]:
        visits, person = train.visits, train.visits["person"]
        pooled = [Pooled(visits[name], person, train.fewest) for name in self.measures.values()]
        mean = np.array([own.mean() for own in pooled])
        # A measure in which few people differ is scaled by its size.
        sd = np.array([own.spread() or abs(centre) / 10 or 1 for own, centre in zip(pooled, mean, strict=True)])
        shares = np.nan_to_num(class_shares(visits["dx"], person, train.fewest))
        start = np.concatenate([shares, where_known(0, mean)])
        return {"mean": mean, "sd": np.nan_to_num(sd, nan=1), "start": start.astype(np.float32)}

    def prepare(self, train: Panel) -> tuple[Columns, pd.DataFrame]:
        self.arrays = self.statistics(train)
        rows = self._grid(train.visits)
        followed = rows["steps"].max(axis=1) > 0
        if not followed.any():
            raise ModelError("It needs training people with visits at least a month apart.")
        rows |= train.chances(train.visits["person"].drop_duplicates())
        return {name: values[followed] for name, values in rows.items()}, train.visits

    def encode(self, panel: Panel) -> Encoded:
        """A row for each person, with the months that are `asked`, and the longest first."""
        grid, firsts = self._grid(panel.visits), panel.visits.groupby("person")["month"].min()
        person = firsts.index.get_indexer(panel.pairs["person"])
        slot, last = panel.pairs.groupby("person").cumcount().to_numpy(), grid["steps"].max(axis=1)
        asked = grid["asked"] = np.zeros((len(firsts), slot.max(initial=0) + 1), np.int64)
        steps = _whole_months(panel.pairs["target_month"] - firsts.to_numpy()[person])
        asked[person, slot] = np.maximum(steps, last[person] + 1)
        order = np.argsort(-np.maximum(last, asked.max(axis=1)), kind="stable")
        return {name: own[order] for name, own in grid.items()}, (np.argsort(order)[person], slot)

    def decode(self, output: np.ndarray) -> Columns:
        start = self.arrays["start"]
        values = dict(
            zip(self.measures, (output[:, CLASSES:] * self.arrays["sd"] + self.arrays["mean"]).T, strict=True)
        )
        probabilities = output[:, :CLASSES] * (start[:CLASSES] > 0)
        ratios = [
            target.name for target in self.task.continuous if target.name in L2C_MEASURES and target.name not in values
        ]
        values |= {name: values[name.removesuffix("_icv")] / values["icv"] for name in ratios}
        return self.task.columns(probabilities, values)

    def _grid(self, visits: pd.DataFrame) -> Columns:
        """Each person's visits by whole month. Where two share a month, the later value wins."""
        step = _whole_months(visits["month"] - visits.groupby("person")["month"].transform("min"))
        columns = list(self.measures.values())
        monthly = visits[["dx", *columns]].groupby([visits["person"].to_numpy(), step]).last()
        dx = monthly["dx"].to_numpy()[:, None]
        classes = np.where(np.isnan(dx) | ~self.arrays["start"][:CLASSES].any(), np.nan, dx == np.arange(CLASSES))
        values = np.hstack([classes, (monthly[columns].to_numpy() - self.arrays["mean"]) / self.arrays["sd"]])
        person, slot = monthly.index.codes[0], monthly.groupby(level=0).cumcount().to_numpy()
        shape = (person.max(initial=-1) + 1, slot.max(initial=0) + 1)
        grid: Columns = {
            "start": np.tile(self.arrays["start"], (shape[0], 1)),
            "steps": np.zeros(shape, np.int64),
            "values": np.zeros((*shape, values.shape[1]), np.float32),
            "seen": np.zeros((*shape, values.shape[1]), np.float32),
        }
        grid["steps"][person, slot] = monthly.index.get_level_values(1)
        grid["values"][person, slot], grid["seen"][person, slot] = np.nan_to_num(values), ~np.isnan(values)
        return grid


def _whole_months(months: pd.Series) -> np.ndarray:
    return np.floor(months.to_numpy() + 0.5).astype(np.int64)
