"""The one protocol that every model follows."""

import io
import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from cohortcast.models.hazards import YEARS, Origins
from cohortcast.models.panel import Objective, Panel
from cohortcast.models.paper import PAPER
from cohortcast.models.task import PROBABILITIES, Task
from cohortcast.models.training.failures import ModelError
from cohortcast.models.training.search import Fold, Params, Plan, Search, Trial, Tuned

_PARAMS_FILE = "cohortcast-params.json"
_TASK_FILE = "cohortcast-task.json"
# A setting of this name is a sentence that is shown wherever the model is used.
ABOUT = "about"


class Forecaster:
    """Subclass this and write `fit` and `forecast`. Whatever `fit` puts in `self.arrays` is saved for you;
    for anything else, also write `save` and `load`.
    """

    name: ClassVar[str] = ""
    # The settings of an untuned run, and the values that tuning chooses from.
    defaults: ClassVar[Params] = {}
    space: ClassVar[dict[str, Sequence[Any]]] = {}
    paper_trials: ClassVar[int] = 50
    tuned_trials: ClassVar[int] = 12
    # The choices from which the tuned budget starts, so that a short search has a sound trial to beat.
    start: ClassVar[Params] = {}
    # How many separate searches a fold runs.
    searches: ClassVar[int] = 1
    # Rough core-seconds per trial and 10,000 training pairs, with early stopping and without.
    cost: ClassVar[tuple[float, float]] = (1.0, 1.0)
    # If not, it is given the CPU, and runs on every core while other models have the GPU.
    uses_gpu: ClassVar[bool] = True
    # True if all folds should go to one GPU together.
    stacks: ClassVar[bool] = False
    # What it was trained for, which is saved with it.
    task: Task = PAPER

    def __init__(self, params: Params | None = None, plan: Plan | None = None) -> None:
        self.params = {**self.defaults, **(params or {})}
        self.plan = plan or Plan()
        self.arrays: dict[str, np.ndarray] = {}

    def fit(self, train: Panel, validation: Panel) -> None:
        """Learn from `train`. `validation` may decide when to stop, or calibrate."""
        raise NotImplementedError

    def forecast(self, panel: Panel) -> pd.DataFrame:
        """One row for each of `panel.pairs`, in order; see `as_forecast`."""
        raise NotImplementedError

    def fit_hazards(self, train: Origins, validation: Origins) -> None:
        """For the target `dementia`. It follows `fit`, if the run has other targets, and adds to the same model."""
        raise NotImplementedError

    def hazards(self, panel: Panel) -> np.ndarray:
        """For each of `panel.pairs`, the rates of dementia and of death without it, in each of the next ten years."""
        raise NotImplementedError

    @classmethod
    def gives_courses(cls, task: Task) -> bool:
        """Whether it forecasts any of the task's values at later visits."""
        return bool(task.targets) and (cls.forecast is not Forecaster.forecast or not cls.has_hazards())

    @classmethod
    def has_hazards(cls) -> bool:
        return cls.hazards is not Forecaster.hazards

    @property
    def infers(self) -> bool:
        """Whether it can forecast anyone, from whatever is known of them, with intervals to match.

        If not, `cohortcast forecast` withholds what was never measured, and what makes no sense.
        """
        return False

    @property
    def hardware(self) -> str:
        """What it was trained on, for the run's record."""
        return self.plan.device

    def save(self, folder: Path) -> None:
        np.savez(folder / "arrays.npz", **self.arrays)  # type: ignore[arg-type]

    def load(self, folder: Path) -> None:
        with np.load(folder / "arrays.npz", allow_pickle=False) as saved:
            self.arrays = dict(saved)

    def remarks(self, panel: Panel) -> dict[str, int]:
        """Counts of people that a user should hear of, under words that follow "N people"."""
        return {}

    @classmethod
    def unavailable(cls) -> str | None:
        """Why the model cannot be trained here, if it cannot."""
        return None

    @classmethod
    def suggest(cls, choose: Callable[[str, Sequence[Any]], Any]) -> Params:
        """One trial's settings."""
        return {name: choose(name, values) for name, values in cls.space.items()}

    @classmethod
    def trial_count(cls, plan: Plan) -> int:
        """How many trials a fold gets; 0 means one fit with the defaults."""
        if not cls.space:
            return 0
        by_budget = {"quick": 0, "tuned": cls.tuned_trials, "paper": cls.paper_trials}
        return by_budget[plan.budget] if plan.trials is None else plan.trials

    @classmethod
    def lead(cls, finished: list[Trial]) -> Params | None:
        """Under the tuned budget: the choices to try next, or None to leave them to the sampler."""
        return None if finished else cls.start

    @classmethod
    def search(cls, plan: Plan, fold: Fold, target: str = "all") -> Search:
        lead = cls.lead if plan.budget == "tuned" else None
        return Search(cls.suggest, cls.trial_count(plan), plan, f"{fold.number}-{target}", target, lead)

    @classmethod
    def tune(cls, folds: list[Fold], plan: Plan) -> list[Tuned]:
        """Each fold's best model. A model overrides this to share work between trials or folds."""
        tuned = []
        for fold in folds:
            train, validation, search = fold.train, fold.validation, cls.search(plan, fold)
            objective = Objective(train.visits, validation)
            while trial := search.ask_new():
                with search.attempt(trial):
                    model = cls(trial.params, plan)
                    model.task = train.task
                    model.fit(train, validation)
                    forecast = model.forecast(validation.blind())
                    _require_targets(forecast, train.task)
                    search.tell(trial, objective(forecast.reindex(columns=train.task.outputs)), model.to_archive)
            tuned.append(Tuned(search.best, search.finished))
        return tuned

    def to_archive(self) -> bytes:
        """The settings and the saved files, as a zip."""
        buffer = io.BytesIO()
        with (
            TemporaryDirectory() as folder,
            zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_,
        ):
            self.save(Path(folder))
            Path(folder, _PARAMS_FILE).write_text(json.dumps(self.params))
            Path(folder, _TASK_FILE).write_text(json.dumps(self.task.to_dict()))
            for path in sorted(Path(folder).rglob("*")):
                zip_.write(path, path.relative_to(folder))
        return buffer.getvalue()

    @classmethod
    def from_archive(cls, archive: bytes, plan: Plan | None = None) -> Self:
        with TemporaryDirectory() as folder, zipfile.ZipFile(io.BytesIO(archive)) as zip_:
            zip_.extractall(folder)
            model = cls(saved_params(archive), plan)
            # Release 0.1.0 saved no task, since it knew only the paper's.
            if (saved := Path(folder, _TASK_FILE)).exists():
                model.task = Task.from_dict(json.loads(saved.read_text()))
            model.load(Path(folder))
        return model


def saved_params(archive: bytes) -> Params:
    with zipfile.ZipFile(io.BytesIO(archive)) as zip_:
        return json.loads(zip_.read(_PARAMS_FILE))


def checked_forecast(name: str, model: Forecaster, panel: Panel) -> pd.DataFrame:
    """A model's forecast, made without the answers. It must cover every row of a target, or none."""
    task = panel.task
    if panel.pairs.empty:
        return pd.DataFrame(columns=task.outputs, dtype=float)
    given = model.forecast(panel.blind())
    if not isinstance(given, pd.DataFrame) or len(given) != len(panel.pairs) or not set(given) & set(task.outputs):
        raise ModelError(f"The model {name} must return one row for each of panel.pairs; build it with as_forecast.")
    _require_targets(given, task)
    shares = given.reindex(columns=PROBABILITIES).to_numpy(float)
    forecast = task.frame(shares, dict(given.items()))
    gaps = forecast.isna()
    if (
        (gaps.any() & ~gaps.all()).any()
        or (shares < 0).any()
        or np.isinf(shares).any()
        or np.isinf(forecast).any(axis=None)
    ):
        raise ModelError(
            f"The model {name} left some visits without a valid forecast, so it cannot be scored on the same "
            "visits as the others. If it diverged, give it more --trials."
        )
    return forecast


def checked_hazards(name: str, model: Forecaster, panel: Panel) -> np.ndarray:
    """A model's hazards, made without what followed. A rate may be unknown for everyone, or for nobody."""
    if panel.pairs.empty:
        return np.empty((0, 2, YEARS))
    given = np.asarray(model.hazards(panel.blind()), float)
    if given.shape != (len(panel.pairs), 2, YEARS):
        raise ModelError(f"The hazards of {name} must have the shape (len(panel.pairs), 2, {YEARS}).")
    gaps = np.isnan(given)
    if (gaps != gaps[0]).any() or (given < 0).any() or np.isinf(given).any():
        raise ModelError(f"The model {name} left some people without valid hazards, so it cannot be scored on all.")
    return given


def _require_targets(forecast: pd.DataFrame, task: Task) -> None:
    """A model that was written for the paper's task knows nothing of other targets."""
    unknown = [name for name in task.outputs if name not in PAPER.outputs and name not in forecast]
    if unknown:
        raise ModelError(
            f"It gives no forecast of {', '.join(unknown)}. Leave it out of this run, or make it follow panel.task."
        )
