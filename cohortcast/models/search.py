"""One fold's search for settings, with Optuna, which survives being interrupted."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cohortcast.models.panel import Panel

if TYPE_CHECKING:
    import optuna

Params = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """How to train. `quick` allows early stopping; `trials` overrides the budget's count."""

    quick: bool = True
    trials: int | None = None
    seed: int = 0
    device: str = "cpu"
    # How many of a fold's trials a network trains at once.
    in_flight: int = 1
    threads: int = 1
    # The number format of a network's products during training.
    precision: str = "float32"
    # Where finished trials are kept until the run ends.
    checkpoints: Path | None = None


@dataclass(frozen=True)
class Fold:
    """A fold's people. Its panels are cut out when asked for, so that folds take no memory."""

    number: int
    histories: Panel
    halves: Panel
    train_people: np.ndarray
    validation_people: np.ndarray

    @property
    def train(self) -> Panel:
        return self.histories.of(self.train_people)

    @property
    def validation(self) -> Panel:
        return self.halves.of(self.validation_people)


@dataclass
class Trial:
    number: int
    params: Params
    target: str
    score: float | None = None
    state: str = "complete"
    # For Optuna: each choice as (position, number of values), and the score after each epoch.
    choices: dict[str, list[int]] = field(default_factory=dict)
    curve: list[float] = field(default_factory=list)


@dataclass
class Tuned:
    """A fold's best model, as an archive, and its trials."""

    archive: bytes
    trials: list[Trial]

    def write(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        with zipfile.ZipFile(draft, "w") as zip_:
            zip_.writestr("model.zip", self.archive)
            zip_.writestr("trials.json", json.dumps([vars(trial) for trial in self.trials]))
        draft.replace(path)

    @classmethod
    def read(cls, path: Path, *, with_model: bool = True) -> Tuned | None:
        """What was written, or None if nothing whole was."""
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as zip_:
            trials = [Trial(**trial) for trial in json.loads(zip_.read("trials.json"))]
            return cls(zip_.read("model.zip") if with_model else b"", trials)
        return None


class Search:
    """Ask for a trial, train it, tell its score. With `count` 0 the only trial is the defaults."""

    def __init__(self, suggest: Callable[..., Params], count: int, plan: Plan, label: str, target: str) -> None:
        self._suggest, self._count, self._seed, self._target = suggest, count, plan.seed, target
        # A cluster's worker may not see the folder; its finished folds are then kept by the client.
        self._file = (
            plan.checkpoints / f"{label}.trials" if count and plan.checkpoints and plan.checkpoints.is_dir() else None
        )
        earlier = (self._file and Tuned.read(self._file)) or Tuned(b"", [])
        self.best, self.finished = earlier.archive, earlier.trials
        self._running: dict[int, optuna.Trial | None] = {}
        self._study = self._resume() if count else None

    def ask_new(self) -> Trial | None:
        """The next trial with untried settings: for a model that its seed determines, a repeat's score is known."""
        while trial := self.ask():
            same = next((other for other in self.finished if other.choices == trial.choices), None)
            if same is None or same.score is None:
                return trial
            trial.params = same.params
            self.tell(trial, same.score, lambda: self.best)
        return None

    def ask(self) -> Trial | None:
        taken = {trial.number for trial in self.finished} | set(self._running)
        number = next((n for n in range(max(self._count, 1)) if n not in taken), None)
        if number is None:
            return None
        trial, asked = Trial(number, {}, self._target), None
        if self._study:
            import optuna

            # A sampler per trial makes each suggestion depend on the history alone, so a resumed search repeats.
            self._study.sampler = optuna.samplers.TPESampler(seed=(self._seed * 100_003 + number) % 2**32)
            started = asked = self._study.ask()

            def choose(name: str, values: Sequence[Any]) -> Any:
                trial.choices[name] = [started.suggest_int(name, 0, len(values) - 1), len(values)]
                return values[trial.choices[name][0]]

            trial.params = self._suggest(choose)
        self._running[number] = asked
        return trial

    def should_prune(self, trial: Trial, score: float) -> bool:
        """Report an epoch's score to the median pruner."""
        trial.curve.append(score)
        if asked := self._running[trial.number]:
            asked.report(score, len(trial.curve) - 1)
            return asked.should_prune()
        return False

    def tell(self, trial: Trial, score: float, archive: Callable[[], bytes] | None) -> None:
        """End a trial. `archive` saves its model, and is None if the trial was pruned."""
        trial.score, trial.state = score, "complete" if archive else "pruned"
        scores = [other.score for other in self.finished if other.state == "complete" and other.score is not None]
        if archive and score < min(scores, default=np.inf):
            self.best = archive()
        self.finished.append(trial)
        if (asked := self._running.pop(trial.number)) and self._study:
            self._study.tell(asked, score if archive else None, self._state(trial))
        if self._file:
            Tuned(self.best, self.finished).write(self._file)

    def _resume(self) -> optuna.Study:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=10))
        for trial in self.finished:
            study.add_trial(
                optuna.trial.create_trial(
                    state=self._state(trial),
                    value=trial.score,
                    params={name: position for name, (position, _) in trial.choices.items()},
                    distributions={
                        name: optuna.distributions.IntDistribution(0, size - 1)
                        for name, (_, size) in trial.choices.items()
                    },
                    intermediate_values=dict(enumerate(trial.curve)),
                )
            )
        return study

    @staticmethod
    def _state(trial: Trial) -> optuna.trial.TrialState:
        import optuna

        return optuna.trial.TrialState[trial.state.upper()]
