"""Tuning a network forecaster: every fold's trials train together, and a pruned trial gives up its place."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from cohortcast.models.panel import FAILED_SCORE, Objective, Panel
from cohortcast.models.protocol import Forecaster
from cohortcast.models.training.search import Fold, Plan, Search, Trial, Tuned
from cohortcast.models.training.stack import Network, Tensors, Trainer, torch_settings

_WEIGHT = "weight."


class NetworkForecaster(Forecaster):
    """A forecaster whose weights come from the stacked trainer. Scalers and weights live in `arrays`."""

    stacks = True
    network: ClassVar[type[Network]]
    # The published settings that are not searched.
    published: ClassVar[dict] = {"batch": 512, "epochs": 100}
    # Under the quick budget, training stops after this many epochs without a better validation score.
    patience: ClassVar[int] = 8

    def prepare(self, train: Panel) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
        """Fit the scalers. Returns the training rows, and the frame whose spread scales the objective."""
        raise NotImplementedError

    def encode(self, panel: Panel) -> Any:
        """What `decode` needs to know of a panel; it does not depend on the weights."""
        raise NotImplementedError

    def decode(self, weights: Tensors, encoded: Any) -> pd.DataFrame:
        """The forecast of a stack of one member."""
        raise NotImplementedError

    def idle(self, network: Network) -> bool:
        """Whether further epochs would leave the weights as they are."""
        return False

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
        weights = {
            k.removeprefix(_WEIGHT): self.tensor(v)[None] for k, v in self.arrays.items() if k.startswith(_WEIGHT)
        }
        with torch_settings(self.plan.threads), torch.no_grad():
            return self.decode(weights, self.encode(panel))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.plan.device)


class _FoldSearch:
    """One fold's data, prepared once for all of its trials."""

    def __init__(self, model: NetworkForecaster, search: Search, train: Panel, validation: Panel) -> None:
        model.task = train.task
        rows, spread = model.prepare(train)
        self.model, self.search = model, search
        self.data = {name: model.tensor(values) for name, values in rows.items()}
        self.encoded, self.objective = model.encode(validation), Objective(spread, validation)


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

    @classmethod
    def start(cls, fold: _FoldSearch, trial: Trial) -> "_RunningTrial":
        base = fold.model
        model = type(base)(base.published | trial.params if trial.params else base.params, base.plan)
        model.task, model.arrays = base.task, base.arrays
        if base.plan.quick and not trial.params:
            # A small cohort gets smaller batches, or an epoch would be only a step or two.
            rows = len(next(iter(fold.data.values())))
            model.params["batch"] = min(model.params["batch"], max(32, 1 << (rows // 16).bit_length()))
        return cls(fold, trial, model, model.network(fold.data, model.params, [base.plan.seed, trial.number]))

    def advance(self) -> bool:
        """Score the epoch that just ended, and say whether the trial goes on."""
        model, search, weights = self.model, self.fold.search, self.network.weights
        with torch.no_grad():
            score = self.fold.objective(model.decode({k: w[None] for k, w in weights.items()}, self.fold.encoded))
        epoch = len(self.trial.curve) + 1
        if not model.plan.quick:
            self.score, self.weights = score, weights
        elif score <= self.score:
            self.score, self.weights, self.best_epoch = score, {k: w.clone() for k, w in weights.items()}, epoch
        # Epochs that cannot change the weights are reported to the pruner, but not computed.
        settled = score == FAILED_SCORE or model.idle(self.network)
        for _ in range(model.params["epochs"] - epoch + 1 if settled else 1):
            if search.should_prune(self.trial, score):
                search.tell(self.trial, score, None)
                return False
        if (
            settled
            or epoch == model.params["epochs"]
            or (model.plan.quick and epoch - self.best_epoch >= model.patience)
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
        self.epoch += 1
        last = self.epoch >= self.recorded.epochs
        for score in curve[self.epoch - 1 : None if last else self.epoch]:
            search.should_prune(self.trial, score)
        if last:
            self.trial.epochs = self.recorded.epochs
            search.repeat(self.trial, self.recorded)
        return not last


def _train(folds: list[_FoldSearch], plan: Plan) -> None:
    trainer, in_flight = Trainer(plan.precision), list[_RunningTrial | _ReplayedTrial]()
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
