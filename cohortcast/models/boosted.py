"""L2C-XGBnw and L2C-XGBw (FROG): XGBoost on the L2C features, without and with forecast windows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import xgboost as xgb

from cohortcast.models import paper
from cohortcast.models.panel import Objective, Panel, coarse, last_or_typical
from cohortcast.models.privacy.leaves import Rows, with_pooled_leaves
from cohortcast.models.privacy.pooling import Pooled, class_shares
from cohortcast.models.protocol import Forecaster
from cohortcast.models.task import Target
from cohortcast.models.training.search import Fold, Params, Plan, Tuned
from cohortcast.schema.catalogue import MARKER

# The published settings for each kind of target.
PUBLISHED: dict[str, Params] = {
    "ordinal": {"objective": "multi:softprob", "num_class": 3, "lambda": 0.01, "alpha": 0},
    "continuous": {"objective": "reg:squarederror", "eval_metric": "mae", "lambda": 0.1, "alpha": 0.1},
}
UNTUNED: Params = {"max_depth": 4, "subsample": 0.8, "eta": 0.1}
# A second booster needs more than this many training rows whose last diagnosis is CN or MCI.
MILD_ROWS = 1200
# A window needs this many rows for a booster, and as many validation rows to stop early on.
FEWEST_ROWS = 30
# A booster's progress is its rounds times eta. It stops early after this much with no gain.
_PATIENCE = 2.0
# Under the tuned budget, trials race at equal progress, and this much counts as a unit of work.
_UNIT_PROGRESS = 0.2
# The rows of `transitions` are the last diagnosis. Its final row, for those with none, has the overall shares.
_CN, _DEMENTIA, _NO_DIAGNOSIS = 0, 2, 3


@dataclass
class _TrainingSet:
    """One booster's rows, quantised once for all of a fold's trials."""

    rounds: int
    rows: Rows
    train: xgb.DMatrix
    validation: xgb.DMatrix | None


class _Race(xgb.callback.TrainingCallback):
    """Reports a booster's best validation loss so far, and stops it when `should_prune` says so."""

    def __init__(self, should_prune: Callable[[float], bool], eta: float) -> None:
        self._should_prune, self._rounds, self.lost = should_prune, round(_UNIT_PROGRESS / eta), False

    def after_iteration(self, model: xgb.Booster, epoch: int, evals_log: dict) -> bool:
        (losses,) = evals_log["validation"].values()
        self.lost = len(losses) % self._rounds == 0 and self._should_prune(min(losses))
        return self.lost


class L2CXGBnw(Forecaster):
    """Each target is tuned on its own, so `params` holds a target's settings under its column's name.

    The paper's targets are forecast as published. For any other, the trees give the change from its last value, over
    that change's usual size, so that the published penalties suit a measure of any size.
    """

    name = "l2c-xgbnw"
    space: ClassVar = {
        "max_depth": range(3, 9),
        "subsample": [0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0],
        "eta": [0.01, 0.05, 0.1, 0.2],
    }
    start: ClassVar = UNTUNED | {"eta": 0.05}
    paper_trials = 100
    searches = len(paper.PAPER.targets)
    cost = (0.6, 6.0)
    uses_gpu = xgb.build_info()["USE_CUDA"]
    windowed: ClassVar[bool] = False

    def __init__(self, params: Params | None = None, plan: Plan | None = None) -> None:
        super().__init__(params, plan)
        self.boosters: dict[str, xgb.Booster] = {}

    def fit(self, train: Panel, validation: Panel) -> None:
        self.task, self.arrays, self.boosters, cuts = train.task, self.statistics(train), {}, self._cuts(train)
        for target in self.task.targets:
            self.params.setdefault(target.column, UNTUNED)
            sets = self._training_sets(target, train, validation, cuts)
            self._boost(target, sets)
            self._pool(target, sets)

    @classmethod
    def tune(cls, folds: list[Fold], plan: Plan) -> list[Tuned]:
        tuned = []
        for fold in folds:
            train, validation, whole, trials = fold.train, fold.validation, cls(None, plan), []
            whole.task, whole.arrays, cuts = train.task, whole.statistics(train), whole._cuts(train)
            for target in train.task.targets:
                key, sets = target.column, whole._training_sets(target, train, validation, cuts)
                search = cls.search(plan, fold, key.removeprefix(MARKER))
                objective = Objective(train.visits, validation, [target])
                untuned = whole.params.setdefault(key, UNTUNED)
                while sets and (trial := search.ask_new()):
                    part = cls({key: trial.params or untuned}, plan)
                    part.task, part.arrays, trial.params = whole.task, whole.arrays, part.params[key]
                    with search.attempt(trial):
                        race = _Race(partial(search.should_prune, trial), trial.params["eta"])
                        part._boost(target, sets, race if plan.budget == "tuned" else None)
                        search.tell(trial, objective(part.forecast(validation)), None if race.lost else part.to_archive)
                if sets:
                    best = cls.from_archive(search.best, plan)
                    whole.params[key] = best.params[key]
                    whole.boosters |= best.boosters
                    whole._pool(target, sets)
                    trials += search.finished
            tuned.append(Tuned(whole.to_archive(), trials))
        return tuned

    def forecast(self, panel: Panel) -> pd.DataFrame:
        pairs, features = panel.pairs, self._matrix(panel)
        last_dx = pairs["mr_dx"].fillna(_NO_DIAGNOSIS).to_numpy(int)
        shares, values = self.arrays["transitions"][last_dx], {}
        for target in self.task.targets:
            found = shares
            if target.kind == "continuous":
                found = values[target.name] = self._last(target, pairs)
            scale = self.arrays.get(f"scale.{target.column}")
            last = found.copy()
            for key, rows in self._windows(target, pairs).items():
                # The booster for people without dementia takes over where the last diagnosis is CN.
                for name, chosen in [(key, rows), (f"{key}-mild", rows & (last_dx == _CN))]:
                    if name in self.boosters and chosen.any():
                        output = self.boosters[name].inplace_predict(features if chosen.all() else features[chosen])
                        found[chosen] = output if scale is None else last[chosen] + output * scale
        return self.task.frame(shares * (self.arrays["transitions"][_NO_DIAGNOSIS] > 0), values)

    def save(self, folder: Path) -> None:
        super().save(folder)
        for name, booster in self.boosters.items():
            booster.save_model(folder / f"{name}.ubj")

    def load(self, folder: Path) -> None:
        super().load(folder)
        settings = {"nthread": self.plan.threads}
        self.boosters = {path.stem: xgb.Booster(settings, model_file=path) for path in folder.glob("*.ubj")}

    def remarks(self, panel: Panel) -> dict[str, int]:
        """Too small a training set gives no trees at all, which should not pass for XGBoost's own result."""
        people = 0 if self.boosters else panel.pairs["person"].nunique()
        return {"get a forecast from their last values alone, as training had too few people for trees": people}

    def statistics(self, train: Panel) -> dict[str, np.ndarray]:
        """For the rows that no booster covers."""
        pairs, overall = train.pairs, train.target_shares()
        given = np.array(
            [
                class_shares(np.where(pairs["mr_dx"] == k, train.diagnoses, np.nan), pairs["person"], train.fewest)
                for k in range(3)
            ]
        )
        # A diagnosis that too few people start from is taken to persist, more often than not.
        given = np.where(np.isnan(given), (np.eye(3) + overall) / 2, given)
        medians = {name: np.array(value) for name, value in train.typical_targets().items()}
        scales = {
            f"scale.{target.column}": np.array(train.typical_change(target))
            for target in train.task.continuous
            if target not in paper.PAPER.targets
        }
        return medians | scales | {"transitions": np.vstack([given, overall])}

    def _last(self, target: Target, pairs: pd.DataFrame) -> np.ndarray:
        return last_or_typical(pairs[f"mr_{target.column}"].to_numpy(), self.arrays[target.column])

    def _labels(self, target: Target, pairs: pd.DataFrame) -> np.ndarray:
        truth, scale = pairs[target.answer].to_numpy(), self.arrays.get(f"scale.{target.column}")
        return truth if scale is None else (truth - self._last(target, pairs)) / scale

    def _cuts(self, train: Panel) -> xgb.DMatrix:
        """A matrix whose only values are the places where a tree may split."""
        person = train.pairs["person"].to_numpy()
        # A run of equal values is a group of its own, so there can be twice as many as were asked for.
        cuts = [Pooled(column, person, train.fewest, self._bins // 2).cuts() for column in self._matrix(train).T]
        rows = np.column_stack([np.resize(own, self._bins) for own in cuts])
        return xgb.QuantileDMatrix(rows, max_bin=self._bins, nthread=self.plan.threads)

    @staticmethod
    def _matrix(panel: Panel) -> np.ndarray:
        features = coarse(panel.pairs[panel.features].to_numpy(np.float32))
        milder = features[:, panel.features.index("time_since_milder")]
        milder[np.isnan(milder)] = 999
        return features

    def _windows(self, target: Target, pairs: pd.DataFrame) -> dict[str, np.ndarray]:
        name = target.column
        if not self.windowed:
            return {name: np.ones(len(pairs), bool)}
        since, edges = pairs[f"time_since_mr_{name}"].to_numpy(), paper.WINDOWS.get(name, paper.WINDOWS[paper.TYPICAL])
        return {f"{name}-{k}": (since > edges[k]) & (since <= edges[k + 1]) for k in range(len(edges) - 1)}

    def _training_sets(
        self, target: Target, train: Panel, validation: Panel, cuts: xgb.DMatrix
    ) -> dict[str, _TrainingSet]:
        def groups(panel: Panel) -> dict[str, np.ndarray]:
            known = ~np.isnan(self._labels(target, panel.pairs))
            found = {key: rows & known for key, rows in self._windows(target, panel.pairs).items()}
            mild = panel.pairs["mr_dx"].to_numpy() < _DEMENTIA
            return found | {
                f"{key}-mild": rows & mild for key, rows in found.items() if target.column in paper.MILD_ROUNDS
            }

        sets, held_out, threads = {}, groups(validation), self.plan.threads
        x, y = self._matrix(train), self._labels(target, train.pairs)
        x_held, y_held = self._matrix(validation), self._labels(target, validation.pairs)
        for key, rows in groups(train).items():
            mild, person = key.endswith("-mild"), train.pairs["person"][rows]
            least_rows = MILD_ROWS + 1 if mild else FEWEST_ROWS if self.windowed else 1
            # With fewer people than two leaves need, trees could only give everyone the same forecast.
            if rows.sum() >= least_rows and person.nunique() >= 2 * train.fewest:
                own = Rows(x[rows], y[rows], train.balanced(person), person.to_numpy(), train.fewest)
                matrix = xgb.QuantileDMatrix(
                    own.x, own.y, weight=own.weight, ref=cuts, max_bin=self._bins, nthread=threads
                )
                check = None
                if self.plan.stops_early and held_out[key].sum() >= FEWEST_ROWS:
                    check = xgb.DMatrix(x_held[held_out[key]], y_held[held_out[key]], nthread=threads)
                rounds = (paper.MILD_ROUNDS if mild else paper.ROUNDS).get(target.column, paper.ROUNDS[paper.TYPICAL])
                sets[key] = _TrainingSet(rounds, own, matrix, check)
        return sets

    @property
    def _bins(self) -> int:
        return 128 if self.plan.stops_early else 512

    def _settings(self, target: Target) -> Params:
        shared = {"seed": self.plan.seed, "nthread": self.plan.threads, "max_bin": self._bins}
        return PUBLISHED[target.kind] | self.params[target.column] | {"colsample_bytree": 0.75} | shared

    def _pool(self, target: Target, sets: dict[str, _TrainingSet]) -> None:
        for key, own in sets.items():
            self.boosters[key] = with_pooled_leaves(self.boosters[key], own.rows, self._settings(target))

    def _boost(self, target: Target, sets: dict[str, _TrainingSet], race: _Race | None = None) -> None:
        """The booster with the most rows runs the race. If it loses, the others are not grown."""
        plan, settings = self.plan, self._settings(target)
        if plan.device == "cuda" and self.uses_gpu:
            settings["device"] = "cuda"
        for place, (key, own) in enumerate(sorted(sets.items(), key=lambda item: -len(item[1].rows.y))):
            if race and race.lost:
                break
            if own.validation is not None:
                stopping = xgb.callback.EarlyStopping(rounds=round(_PATIENCE / settings["eta"]))
                booster = xgb.train(
                    settings,
                    own.train,
                    own.rounds,
                    evals=[(own.validation, "validation")],
                    verbose_eval=False,
                    callbacks=[stopping, race] if race and not place else [stopping],
                )
                booster = booster[: booster.best_iteration + 1]
            else:
                # With too few validation rows to stop on, it takes a moderate length.
                rounds = min(own.rounds, round(5 / settings["eta"])) if plan.stops_early else own.rounds
                booster = xgb.train(settings, own.train, rounds)
            booster.set_param("device", "cpu")
            self.boosters[key] = booster


class L2CXGBw(L2CXGBnw):
    name = "l2c-xgbw"
    cost = (0.9, 10.0)
    windowed = True
