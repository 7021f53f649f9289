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
            _train([_Study(self, search, train, validation)], self.plan)
        self.arrays = self.from_archive(search.best).arrays

    @classmethod
    def tune(cls, folds: list[Fold], plan: Plan) -> list[Tuned]:
        with torch_settings(plan.threads):
            studies = [_Study(cls(None, plan), cls.search(plan, fold), fold.train, fold.validation) for fold in folds]
            _train(studies, plan)
        return [Tuned(study.search.best, study.search.finished) for study in studies]

    def forecast(self, panel: Panel) -> pd.DataFrame:
        weights = {
            k.removeprefix(_WEIGHT): self.tensor(v)[None] for k, v in self.arrays.items() if k.startswith(_WEIGHT)
        }
        with torch_settings(self.plan.threads), torch.no_grad():
            return self.decode(weights, self.encode(panel))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.plan.device)


class _Study:
    """One fold's data, prepared once for all of its trials."""

    def __init__(self, model: NetworkForecaster, search: Search, train: Panel, validation: Panel) -> None:
        model.task = train.task
        rows, spread = model.prepare(train)
        self.model, self.search = model, search
        self.data = {name: model.tensor(values) for name, values in rows.items()}
        self.encoded, self.objective = model.encode(validation), Objective(spread, validation)


@dataclass(eq=False)
class _Attempt:
    """A trial in flight."""

    study: _Study
    trial: Trial
    model: NetworkForecaster
    network: Network
    score: float = np.inf
    weights: Tensors = field(default_factory=dict)
    best_epoch: int = 0

    @classmethod
    def start(cls, study: _Study, trial: Trial) -> "_Attempt":
        base = study.model
        model = type(base)(base.published | trial.params if trial.params else base.params, base.plan)
        model.task, model.arrays = base.task, base.arrays
        if base.plan.quick and not trial.params:
            # A small cohort gets smaller batches, or an epoch would be only a step or two.
            rows = len(next(iter(study.data.values())))
            model.params["batch"] = min(model.params["batch"], max(32, 1 << (rows // 16).bit_length()))
        return cls(study, trial, model, model.network(study.data, model.params, [base.plan.seed, trial.number]))

    def advance(self) -> bool:
        """Score the epoch that just ended, and say whether the trial goes on."""
        model, search, weights = self.model, self.study.search, self.network.weights
        with torch.no_grad():
            score = self.study.objective(model.decode({k: w[None] for k, w in weights.items()}, self.study.encoded))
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
class _Replay:
    """A trial that finished before an interruption. It keeps its place for as many epochs as it took then, so that
    the trials in flight beside it are suggested and pruned as they would have been.
    """

    study: _Study
    trial: Trial
    recorded: Trial
    epoch: int = 0

    def advance(self) -> bool:
        search, curve = self.study.search, self.recorded.curve
        self.epoch += 1
        last = self.epoch >= self.recorded.epochs
        for score in curve[self.epoch - 1 : None if last else self.epoch]:
            search.should_prune(self.trial, score)
        if last:
            self.trial.epochs = self.recorded.epochs
            search.repeat(self.trial, self.recorded)
        return not last


def _train(studies: list[_Study], plan: Plan) -> None:
    trainer, attempts = Trainer(plan.precision), list[_Attempt | _Replay]()
    while True:
        for study in studies:
            while sum(a.study is study for a in attempts) < plan.in_flight and (trial := study.search.ask()):
                with study.search.attempt(trial):
                    recorded = study.search.recorded(trial)
                    attempts.append(_Replay(study, trial, recorded) if recorded else _Attempt.start(study, trial))
        if not attempts:
            return
        training = [attempt for attempt in attempts if isinstance(attempt, _Attempt)]
        try:
            for attempt in training:
                attempt.trial.epochs += 1
            trainer.train_epoch([attempt.network for attempt in training])
        except Exception as error:
            # They share their tensors, so none can be trusted.
            for attempt in training:
                attempt.study.search.fail(attempt.trial, error)
                attempts.remove(attempt)
        attempts = [each for each in attempts if _goes_on(each)]


def _goes_on(attempt: _Attempt | _Replay) -> bool:
    with attempt.study.search.attempt(attempt.trial):
        return attempt.advance()
    return False
