"""One fold's search for settings, with Optuna, which survives being interrupted."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cohortcast.console.files import atomic_write
from cohortcast.models.panel import FAILED_SCORE, Panel
from cohortcast.models.training.failures import is_models_own

if TYPE_CHECKING:
    import optuna

Params = dict[str, Any]
Budget = Literal["quick", "tuned", "paper"]
# From the finished trials, the choices to try next by name, or None to leave them to the sampler.
Lead = Callable[[list["Trial"]], Params | None]
# Under the tuned budget a trial is first judged after this much work, and then each time that it has tripled.
FIRST_RUNG = 8
# Spelt out, since Optuna's defaults change between its releases.
_SAMPLER: Params = {"multivariate": False, "constant_liar": False, "n_startup_trials": 10, "n_ei_candidates": 24}


@dataclass(frozen=True)
class Plan:
    """How to train. `trials` overrides the budget's count."""

    budget: Budget = "quick"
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

    @property
    def stops_early(self) -> bool:
        """Whether the validation people decide how long a trial trains. In the published protocol they do not."""
        return self.budget != "paper"

    def hardware(self, *, wide: bool = True) -> str:
        """The device and number format of a network's products. Only a wide one gains from a narrower format."""
        in_full = "tf32" if self.device == "cuda" else "float32"
        return f"{self.device} in {self.precision if wide and self.precision != 'float32' else in_full}"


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
    # Or "pruned", or "failed".
    state: str = "complete"
    # For Optuna: each choice as (position, number of values), and the score after each epoch.
    choices: dict[str, list[int]] = field(default_factory=dict)
    curve: list[float] = field(default_factory=list)
    # The epochs that were computed; the curve also has those that were skipped.
    epochs: int = 0
    # The work between two scores of the curve.
    pace: int = 1


@dataclass
class Tuned:
    """A fold's best model, as an archive, and its trials."""

    archive: bytes
    trials: list[Trial]

    def write(self, path: Path) -> None:
        with atomic_write(path) as draft, zipfile.ZipFile(draft, "w") as zip_:
            zip_.writestr("model.zip", self.archive)
            zip_.writestr("trials.json", json.dumps([vars(trial) for trial in self.trials]))

    @classmethod
    def read(cls, path: Path, *, with_model: bool = True) -> Tuned | None:
        """What was written, or None if nothing whole was."""
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as zip_:
            trials = [Trial(**trial) for trial in json.loads(zip_.read("trials.json"))]
            return cls(zip_.read("model.zip") if with_model else b"", trials)
        return None


class Search:
    """Ask for a trial, train it, tell its score. With `count` 0 the only trial is the defaults.

    A resumed search starts again from its first trial, and replays those that it has a record of. Optuna's journal
    would not do: it leaves an interrupted trial running for ever, holds no model, and is unreadable after a torn line.
    """

    def __init__(
        self, suggest: Callable[..., Params], count: int, plan: Plan, label: str, target: str, lead: Lead | None = None
    ) -> None:
        self._suggest, self._count, self._seed, self._target, self._lead = suggest, count, plan.seed, target, lead
        # A cluster's worker may not see the folder; its finished folds are then kept by the client.
        self._file = (
            plan.checkpoints / f"{label}.trials" if count and plan.checkpoints and plan.checkpoints.is_dir() else None
        )
        earlier = (self._file and Tuned.read(self._file)) or Tuned(b"", [])
        self.best, self.finished = earlier.archive, list[Trial]()
        # The trials that an interrupted search finished. With no model to show for them, they are tried again.
        self._earlier = {trial.number: trial for trial in earlier.trials if earlier.archive}
        self._best_score = min(
            (t.score or 0.0 for t in self._earlier.values() if t.state == "complete"), default=np.inf
        )
        self._running: dict[int, optuna.Trial | None] = {}
        self._study = _new_study(plan.budget) if count else None

    def ask_new(self) -> Trial | None:
        """The next trial to train, of a model that its seed determines: a repeat's score is known."""
        while trial := self.ask():
            tried = (other for other in self.finished if other.choices == trial.choices and other.score is not None)
            if not (same := self.recorded(trial) or next(tried, None)):
                return trial
            for score in same.curve:
                self.should_prune(trial, score)
            self.repeat(trial, same)
        return None

    def recorded(self, trial: Trial) -> Trial | None:
        """How this trial went before the search was interrupted."""
        earlier = self._earlier.get(trial.number)
        return earlier if earlier and earlier.choices == trial.choices else None

    def repeat(self, trial: Trial, same: Trial) -> None:
        """End a trial as an identical one ended."""
        trial.params, trial.score, trial.state = same.params, same.score, same.state
        self._end(trial)

    def ask(self) -> Trial | None:
        taken = {trial.number for trial in self.finished} | set(self._running)
        number = next((n for n in range(max(self._count, 1)) if n not in taken), None)
        if number is None:
            return None
        trial, asked = Trial(number, {}, self._target), None
        if self._study:
            # A sampler per trial makes each suggestion depend on the history alone, so a resumed search repeats.
            self._study.sampler = _optuna().samplers.TPESampler(
                seed=(self._seed * 100_003 + number) % 2**32, **_SAMPLER
            )
            if self._lead and (led := self._lead(self.finished)) and not self._running:
                self._study.enqueue_trial(self._positions(led))
            started = asked = self._study.ask()

            def choose(name: str, values: Sequence[Any]) -> Any:
                # As categories, since Optuna's model of ordered values changes between its releases.
                trial.choices[name] = [started.suggest_categorical(name, range(len(values))), len(values)]
                return values[trial.choices[name][0]]

            trial.params = self._suggest(choose)
        self._running[number] = asked
        return trial

    def _positions(self, chosen: Params) -> dict[str, int]:
        """Of the choices that the space has. A subclass may have changed it."""
        positions = {}

        def choose(name: str, values: Sequence[Any]) -> Any:
            if name in chosen and chosen[name] in values:
                positions[name] = values.index(chosen[name])
            return values[positions.get(name, 0)]

        self._suggest(choose)
        return positions

    def should_prune(self, trial: Trial, score: float) -> bool:
        """Report the score after an epoch, or some boosting rounds, to the pruner."""
        trial.curve.append(score)
        if asked := self._running[trial.number]:
            asked.report(score, len(trial.curve) * trial.pace - 1)
            return asked.should_prune()
        return False

    @contextmanager
    def attempt(self, trial: Trial) -> Iterator[None]:
        """Around a trial's work: an error ends that trial, and the search only if no trial is left to succeed."""
        try:
            yield
        except Exception as error:
            self.fail(trial, error)

    def fail(self, trial: Trial, error: Exception) -> None:
        hopeless = not self.best and len(self.finished) + 1 >= self._count
        if hopeless or not is_models_own(error) or trial.number not in self._running:
            raise error
        trial.score, trial.state = None, "failed"
        self._end(trial)

    def tell(self, trial: Trial, score: float, archive: Callable[[], bytes] | None) -> None:
        """End a trial. `archive` saves its model, and is None if the trial was pruned."""
        trial.score, trial.state = score, "complete" if archive else "pruned"
        if archive and score < self._best_score:
            self.best, self._best_score = archive(), score
        self._end(trial)

    def _end(self, trial: Trial) -> None:
        self.finished.append(trial)
        self._earlier.pop(trial.number, None)
        if (asked := self._running.pop(trial.number)) and self._study:
            # A failed trial counts as a bad one, or Optuna would suggest the same again.
            score = FAILED_SCORE if trial.score is None else trial.score
            if trial.state == "pruned":
                self._study.tell(asked, state=_optuna().trial.TrialState.PRUNED)
            else:
                self._study.tell(asked, score)
        if self._file:
            Tuned(self.best, [*self.finished, *self._earlier.values()]).write(self._file)


def _optuna() -> Any:
    """Imported late, since an untuned model does without it."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def _new_study(budget: Budget) -> optuna.Study:
    pruners = _optuna().pruners
    if budget == "tuned":
        # Steps count from 0.
        pruner = pruners.SuccessiveHalvingPruner(min_resource=FIRST_RUNG - 1, reduction_factor=3)
    else:
        pruner = pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=10)
    return _optuna().create_study(pruner=pruner)
