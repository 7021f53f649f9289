"""Tuning a network forecaster: every fold's trials train together, and a pruned trial gives up its place."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from cohortcast.models.panel import FAILED_SCORE, Objective, Panel
from cohortcast.models.protocol import Forecaster
from cohortcast.models.training.batches import Rows, Tensors, as_table, row_count
from cohortcast.models.training.hardware import torch_settings
from cohortcast.models.training.search import FIRST_RUNG, Fold, Plan, Search, Trial, Tuned
from cohortcast.models.training.stack import Network
from cohortcast.models.training.trainer import Trainer

_WEIGHT = "weight."
# Under the tuned budget, work is counted in epochs of a network with this many weights, and a trial gets so much.
_UNIT_WEIGHTS, _MOST_WORK = 35_000, 27 * FIRST_RUNG

Columns = dict[str, np.ndarray]
# A panel as a network's table, and where each of its pairs lies in the network's output.
Encoded = tuple[Columns, tuple[np.ndarray, ...]]


class NetworkForecaster(Forecaster):
    """A forecaster whose weights come from the stacked trainer. Scalers and weights live in `arrays`."""

    stacks = True
    network: ClassVar[type[Network]]
    # The published settings that are not searched.
    published: ClassVar[dict] = {"batch": 512, "epochs": 100}
    # With early stopping, training ends after this many epochs without a better validation score.
    patience: ClassVar[int] = 8

    def prepare(self, train: Panel) -> tuple[Columns, pd.DataFrame]:
        """Fit the scalers. Returns the training rows, and the frame whose spread scales the objective."""
        raise NotImplementedError

    def encode(self, panel: Panel) -> Encoded:
        """It does not depend on the weights."""
        raise NotImplementedError

    def decode(self, output: np.ndarray) -> Columns:
        """The forecast, from the network's output for each pair."""
        raise NotImplementedError

    def idle(self, network: Network) -> bool:
        """Whether further epochs would leave the weights as they are."""
        return False

    @property
    def hardware(self) -> str:
        return self.plan.hardware(wide=self.network.is_wide(self.params))

    def fit(self, train: Panel, validation: Panel) -> None:
        search = Search(self.suggest, 0, self.plan, "", "all")
        with torch_settings(self.plan.threads):
            _train([_FoldSearch(self, search, train, validation)], self.plan)
        self.arrays = self.from_archive(search.best).arrays

    @classmethod
    def tune(cls, folds: list[Fold], plan: Plan) -> list[Tuned]:
        with torch_settings(plan.threads):
            searches = [_FoldSearch(cls(None, plan), cls.search(plan, f), f.train, f.validation) for f in folds]
            _train(searches, plan)
        return [Tuned(fold.search.best, fold.search.finished) for fold in searches]

    def forecast(self, panel: Panel) -> pd.DataFrame:
        (columns, places), device = self.encode(panel), self.plan.device
        saved = {k.removeprefix(_WEIGHT): own[None] for k, own in self.arrays.items() if k.startswith(_WEIGHT)}
        weights, table = {name: own.to(device) for name, own in as_table(saved).items()}, as_table(columns)
        with torch_settings(self.plan.threads):
            (output,) = self.network.outputs(weights, [self.params], Rows([table], device), [table])
        return pd.DataFrame(self.decode(output[places].astype(float)))


class _FoldSearch:
    """One fold's data, prepared once for all of its trials."""

    def __init__(self, model: NetworkForecaster, search: Search, train: Panel, validation: Panel) -> None:
        model.task = train.task
        rows, spread = model.prepare(train)
        self.model, self.search = model, search
        held, self.places = model.encode(validation)
        self.data, self.held, self.objective = as_table(rows), as_table(held), Objective(spread, validation)


@dataclass(eq=False)
class _RunningTrial:
    """A trial that is being trained, with its best epoch so far."""

    fold: _FoldSearch
    trial: Trial
    model: NetworkForecaster
    network: Network
    score: float = np.inf
    weights: Tensors = field(default_factory=dict)
    best_epoch: int = 0
    # For the validation people, after the latest epoch.
    output: np.ndarray = field(init=False)

    @classmethod
    def start(cls, fold: _FoldSearch, trial: Trial) -> "_RunningTrial":
        base = fold.model
        model = type(base)(base.published | trial.params if trial.params else base.params, base.plan)
        model.task, model.arrays = base.task, base.arrays
        is_tuned = base.plan.budget == "tuned"
        if is_tuned or (base.plan.stops_early and not trial.params):
            # A small cohort gets smaller batches, or an epoch would be only a step or two.
            model.params["batch"] = min(base.params["batch"], max(32, 1 << (row_count(fold.data) // 16).bit_length()))
        network = model.network(fold.data, model.params, [base.plan.seed, trial.number])
        if is_tuned:
            # Trials race at equal cost, so a large network is judged after fewer epochs.
            trial.pace = max(1, round(sum(own.numel() for own in network.weights.values()) / _UNIT_WEIGHTS))
            model.params["epochs"] = min(model.params["epochs"], -(-_MOST_WORK // trial.pace))
        return cls(fold, trial, model, network)

    def advance(self) -> bool:
        """Score the epoch that just ended, and say whether the trial goes on."""
        model, search, weights = self.model, self.fold.search, self.network.weights
        score = self.fold.objective(model.decode(self.output[self.fold.places].astype(float)))
        epoch = len(self.trial.curve) + 1
        if not model.plan.stops_early:
            self.score, self.weights = score, weights
        elif score <= self.score:
            self.score, self.weights, self.best_epoch = score, {k: w.clone() for k, w in weights.items()}, epoch
        # Epochs that cannot change the weights are reported to the pruner, but not computed.
        settled = score == FAILED_SCORE or model.idle(self.network)
        for _ in range(model.params["epochs"] - epoch + 1 if settled else 1):
            if search.should_prune(self.trial, self.score if model.plan.budget == "tuned" else score):
                search.tell(self.trial, score, None)
                return False
        if (
            settled
            or epoch == model.params["epochs"]
            or (model.plan.stops_early and epoch - self.best_epoch >= model.patience)
        ):
            model.arrays = model.arrays | {_WEIGHT + k: w.cpu().numpy() for k, w in self.weights.items()}
            search.tell(self.trial, self.score, model.to_archive)
            return False
        return True


@dataclass(eq=False)
class _ReplayedTrial:
    """A trial that finished before an interruption. It keeps its place for as many epochs as it took then, so that
    the trials in flight beside it are suggested and pruned as they would have been.
    """

    fold: _FoldSearch
    trial: Trial
    recorded: Trial
    epoch: int = 0

    def advance(self) -> bool:
        search, curve = self.fold.search, self.recorded.curve
        self.epoch, self.trial.pace = self.epoch + 1, self.recorded.pace
        last = self.epoch >= self.recorded.epochs
        for score in curve[self.epoch - 1 : None if last else self.epoch]:
            search.should_prune(self.trial, score)
        if last:
            self.trial.epochs = self.recorded.epochs
            search.repeat(self.trial, self.recorded)
        return not last


def _train(folds: list[_FoldSearch], plan: Plan) -> None:
    trainer = Trainer(Rows([fold.data for fold in folds], plan.device), plan.precision)
    held, in_flight = Rows([fold.held for fold in folds], plan.device), list[_RunningTrial | _ReplayedTrial]()
    held_beside = {id(fold.data): fold.held for fold in folds}
    while True:
        for fold in folds:
            while sum(each.fold is fold for each in in_flight) < plan.in_flight and (trial := fold.search.ask()):
                with fold.search.attempt(trial):
                    recorded = fold.search.recorded(trial)
                    in_flight.append(
                        _ReplayedTrial(fold, trial, recorded) if recorded else _RunningTrial.start(fold, trial)
                    )
        if not in_flight:
            return
        training = [each for each in in_flight if isinstance(each, _RunningTrial)]
        try:
            for each in training:
                each.trial.epochs += 1
            trainer.train_epoch([each.network for each in training])
            outputs = trainer.outputs(held, lambda network: held_beside[id(network.data)])
            for each in training:
                each.output = outputs[each.network]
        except Exception as error:
            # They share their tensors, so none can be trusted.
            for each in training:
                each.fold.search.fail(each.trial, error)
                in_flight.remove(each)
        in_flight = [each for each in in_flight if _goes_on(each)]


def _goes_on(running: _RunningTrial | _ReplayedTrial) -> bool:
    """False also if it fails."""
    with running.fold.search.attempt(running.trial):
        return running.advance()
    return False
