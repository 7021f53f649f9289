"""MinimalRNN: a recurrent network on a monthly grid, which fills what is missing with its own forecasts."""

from typing import ClassVar

import numpy as np
import pandas as pd

from cohortcast.models.panel import Panel
from cohortcast.models.paper import RNN_MEASURES
from cohortcast.models.parts.rnn_cell import CLASSES, Months, roll_out
from cohortcast.models.parts.rnn_training import Recurrent
from cohortcast.models.privacy.pooling import Pooled, class_shares, where_known
from cohortcast.models.training.failures import ModelError
from cohortcast.models.training.networks import NetworkForecaster
from cohortcast.models.training.stack import Tensors, torch_settings
from cohortcast.schema.catalogue import L2C_MEASURES, MARKER

_DROPOUTS = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
_FORECAST_PEOPLE = 2048
# Threads wait for each other several times a month, which costs more than they save on a few people.
_PEOPLE_PER_THREAD = 256
# Some people's months, which of the panel's pairs are theirs, and where each lies among the months.
Chunk = tuple[Months, np.ndarray, np.ndarray]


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

    def prepare(self, train: Panel) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
        self.arrays = self.statistics(train)
        rows = self._grid(train.visits)
        followed = rows["steps"].max(axis=1) > 0
        if not followed.any():
            raise ModelError("It needs training people with visits at least a month apart.")
        rows["start"] = np.tile(self.arrays["start"], (len(followed), 1))
        rows |= train.chances(train.visits["person"].drop_duplicates())
        return {name: values[followed] for name, values in rows.items()}, train.visits

    def encode(self, panel: Panel) -> list[Chunk]:
        grid, firsts = self._grid(panel.visits), panel.visits.groupby("person")["month"].min()
        person = firsts.index.get_indexer(panel.pairs["person"])
        lengths = grid["steps"].max(axis=1)
        steps = np.maximum(_whole_months(panel.pairs["target_month"] - firsts.to_numpy()[person]), lengths[person] + 1)
        np.maximum.at(lengths, person, steps)
        order, chunks = np.argsort(-lengths, kind="stable"), []
        place = np.argsort(order)[person]
        for first in range(0, len(order), _FORECAST_PEOPLE):
            people = order[first : first + _FORECAST_PEOPLE]
            months = Months.of(*(self.tensor(part[people])[None] for part in (*grid.values(), lengths)))
            pairs = np.flatnonzero((place >= first) & (place < first + len(people)))
            chunks.append((months, pairs, np.cumsum([0, *months.active])[steps[pairs]] + place[pairs] - first))
        return chunks

    def decode(self, weights: Tensors, encoded: list[Chunk]) -> pd.DataFrame:
        start = self.arrays["start"]
        output = np.empty((sum(len(pairs) for _, pairs, _ in encoded), len(start)))
        for months, pairs, places in encoded:
            with torch_settings(min(self.plan.threads, 1 + months.active[0] // _PEOPLE_PER_THREAD)):
                rolled = roll_out(weights, months, self.tensor(start)[None, None])
            output[pairs] = rolled.filled[0, places].cpu().numpy()
        values = dict(
            zip(self.measures, (output[:, CLASSES:] * self.arrays["sd"] + self.arrays["mean"]).T, strict=True)
        )
        probabilities = output[:, :CLASSES] * (start[:CLASSES] > 0)
        ratios = [
            target.name for target in self.task.continuous if target.name in L2C_MEASURES and target.name not in values
        ]
        values |= {name: values[name.removesuffix("_icv")] / values["icv"] for name in ratios}
        return self.task.frame(probabilities, values)

    def _grid(self, visits: pd.DataFrame) -> dict[str, np.ndarray]:
        """Each person's visits by whole month. Where two share a month, the later value wins."""
        step = _whole_months(visits["month"] - visits.groupby("person")["month"].transform("min"))
        columns = list(self.measures.values())
        monthly = visits[["dx", *columns]].groupby([visits["person"].to_numpy(), step]).last()
        dx = monthly["dx"].to_numpy()[:, None]
        classes = np.where(np.isnan(dx) | ~self.arrays["start"][:CLASSES].any(), np.nan, dx == np.arange(CLASSES))
        values = np.hstack([classes, (monthly[columns].to_numpy() - self.arrays["mean"]) / self.arrays["sd"]])
        person, slot = monthly.index.codes[0], monthly.groupby(level=0).cumcount().to_numpy()
        shape = (person.max(initial=-1) + 1, slot.max(initial=0) + 1)
        grid: dict[str, np.ndarray] = {
            "steps": np.zeros(shape, np.int64),
            "values": np.zeros((*shape, values.shape[1]), np.float32),
            "seen": np.zeros((*shape, values.shape[1]), np.float32),
        }
        grid["steps"][person, slot] = monthly.index.get_level_values(1)
        grid["values"][person, slot], grid["seen"][person, slot] = np.nan_to_num(values), ~np.isnan(values)
        return grid


def _whole_months(months: pd.Series) -> np.ndarray:
    return np.floor(months.to_numpy() + 0.5).astype(np.int64)
