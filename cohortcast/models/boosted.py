"""L2C-XGBnw and L2C-XGBw (FROG): XGBoost on the L2C features, without and with forecast windows."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import xgboost as xgb

from cohortcast.models.panel import CEILINGS, TARGETS, Objective, Panel, as_forecast, coarse
from cohortcast.models.privacy.leaves import Rows, with_pooled_leaves
from cohortcast.models.privacy.pooling import Pooled, class_shares
from cohortcast.models.protocol import Forecaster
from cohortcast.models.training.search import Fold, Params, Plan, Tuned

_REGRESSION = {"objective": "reg:squarederror", "eval_metric": "mae", "lambda": 0.1, "alpha": 0.1}
PUBLISHED: dict[str, Params] = {
    "dx": {"objective": "multi:softprob", "num_class": 3, "lambda": 0.01, "alpha": 0},
    "mmse": _REGRESSION,
    "ventricles_icv": _REGRESSION,
}
ROUNDS = {"dx": 500, "mmse": 750, "mild": 350, "ventricles_icv": 900}
# The second MMSE booster needs more than this many training rows whose last diagnosis is CN or MCI.
MILD_ROWS = 1200
# A window needs this many rows for a booster, and as many validation rows to stop early on.
FEWEST_ROWS = 30
PATIENCE = 20


@dataclass
class _Lesson:
    """One booster's rows, quantised once for all of a fold's trials."""

    rounds: int
    rows: Rows
    train: xgb.DMatrix
    validation: xgb.DMatrix | None


class L2CXGBnw(Forecaster):
    """Each target is tuned on its own, so `params` holds a target's settings under its name."""

    name = "l2c-xgbnw"
    defaults: ClassVar = {target: {"max_depth": 4, "subsample": 0.8, "eta": 0.1} for target in TARGETS}
    space: ClassVar = {
        "max_depth": range(3, 9),
        "subsample": [0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0],
        "eta": [0.01, 0.05, 0.1, 0.2],
    }
    paper_trials = 100
    searches = len(TARGETS)
    cost = (0.6, 6.0)
    # The edges of each target's windows, in months since its last measurement.
    edges: ClassVar[dict[str, list[int]]] = {}

    def __init__(self, params: Params | None = None, plan: Plan | None = None) -> None:
        super().__init__(params, plan)
        self.boosters: dict[str, xgb.Booster] = {}

    def fit(self, train: Panel, validation: Panel) -> None:
        self.arrays, self.boosters, cuts = self.statistics(train), {}, self._cuts(train)
        for target in TARGETS:
            lessons = self._lessons(target, train, validation, cuts)
            self._boost(target, lessons)
            self._pool(target, lessons)

    @classmethod
    def tune(cls, folds: list[Fold], plan: Plan) -> list[Tuned]:
        tuned = []
        for fold in folds:
            train, validation, whole, trials = fold.train, fold.validation, cls(None, plan), []
            whole.arrays, cuts = whole.statistics(train), whole._cuts(train)
            for target in TARGETS:
                lessons, search = whole._lessons(target, train, validation, cuts), cls.search(plan, fold, target)
                objective = Objective(train.visits, validation, [target])
                while lessons and (trial := search.ask_new()):
                    part = cls({target: trial.params or cls.defaults[target]}, plan)
                    part.arrays, trial.params = whole.arrays, part.params[target]
                    with search.attempt(trial):
                        part._boost(target, lessons)
                        search.tell(trial, objective(part.forecast(validation)), part.to_archive)
                if lessons:
                    best = cls.from_archive(search.best, plan)
                    whole.params[target] = best.params[target]
                    whole.boosters |= best.boosters
                    whole._pool(target, lessons)
                    trials += search.finished
            tuned.append(Tuned(whole.to_archive(), trials))
        return tuned

    def forecast(self, panel: Panel) -> pd.DataFrame:
        pairs, features = panel.pairs, self._matrix(panel)
        last_dx = pairs["mr_dx"].fillna(3).to_numpy(int)
        found = {"dx": self.arrays["transitions"][last_dx]}
        for name in CEILINGS:
            median = float(self.arrays[name])
            found[name] = pairs[f"mr_{name}"].fillna(median).to_numpy() + 0 * median
        for target, values in found.items():
            for key, rows in self._windows(target, pairs).items():
                # The booster for people without dementia takes over where the last diagnosis is CN.
                for name, chosen in [(key, rows), (f"{key}-mild", rows & (last_dx == 0))]:
                    if name in self.boosters and chosen.any():
                        subset = features if chosen.all() else features[chosen]
                        values[chosen] = self.boosters[name].inplace_predict(subset)
        return as_forecast(found["dx"] * (self.arrays["transitions"][3] > 0), found["mmse"], found["ventricles_icv"])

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
                class_shares(pairs["target_dx"].where(pairs["mr_dx"] == k), pairs["person"], train.fewest)
                for k in range(3)
            ]
        )
        # A diagnosis that too few people start from is taken to persist, more often than not.
        given = np.where(np.isnan(given), (np.eye(3) + overall) / 2, given)
        medians = {name: np.array(value) for name, value in train.typical_targets().items()}
        return medians | {"transitions": np.vstack([given, overall])}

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

    def _windows(self, target: str, pairs: pd.DataFrame) -> dict[str, np.ndarray]:
        if not self.edges:
            return {target: np.ones(len(pairs), bool)}
        since, edges = pairs[f"time_since_mr_{target}"].to_numpy(), self.edges[target]
        return {f"{target}-{k}": (since > edges[k]) & (since <= edges[k + 1]) for k in range(len(edges) - 1)}

    def _lessons(self, target: str, train: Panel, validation: Panel, cuts: xgb.DMatrix) -> dict[str, _Lesson]:
        def groups(panel: Panel) -> dict[str, np.ndarray]:
            known = panel.pairs[f"target_{target}"].notna().to_numpy()
            found = {key: rows & known for key, rows in self._windows(target, panel.pairs).items()}
            mild = panel.pairs["mr_dx"].to_numpy() < 2
            return found | {f"{key}-mild": rows & mild for key, rows in found.items() if target == "mmse"}

        lessons, held_out, threads = {}, groups(validation), self.plan.threads
        x, y = self._matrix(train), train.pairs[f"target_{target}"].to_numpy()
        x_held, y_held = self._matrix(validation), validation.pairs[f"target_{target}"].to_numpy()
        for key, rows in groups(train).items():
            mild, person = key.endswith("-mild"), train.pairs["person"][rows]
            least_rows = MILD_ROWS + 1 if mild else FEWEST_ROWS if self.edges else 1
            # With fewer people than two leaves need, trees could only give everyone the same forecast.
            if rows.sum() >= least_rows and person.nunique() >= 2 * train.fewest:
                own = Rows(x[rows], y[rows], train.balanced(person), person.to_numpy(), train.fewest)
                matrix = xgb.QuantileDMatrix(
                    own.x, own.y, weight=own.weight, ref=cuts, max_bin=self._bins, nthread=threads
                )
                check = None
                if self.plan.quick and held_out[key].sum() >= FEWEST_ROWS:
                    check = xgb.DMatrix(x_held[held_out[key]], y_held[held_out[key]], nthread=threads)
                lessons[key] = _Lesson(ROUNDS["mild" if mild else target], own, matrix, check)
        return lessons

    @property
    def _bins(self) -> int:
        return 128 if self.plan.quick else 512

    def _settings(self, target: str) -> Params:
        shared = {"seed": self.plan.seed, "nthread": self.plan.threads, "max_bin": self._bins}
        return PUBLISHED[target] | self.params[target] | {"colsample_bytree": 0.75} | shared

    def _pool(self, target: str, lessons: dict[str, _Lesson]) -> None:
        for key, lesson in lessons.items():
            self.boosters[key] = with_pooled_leaves(self.boosters[key], lesson.rows, self._settings(target))

    def _boost(self, target: str, lessons: dict[str, _Lesson]) -> None:
        plan, settings = self.plan, self._settings(target)
        if plan.device == "cuda" and xgb.build_info()["USE_CUDA"]:
            settings["device"] = "cuda"
        for key, lesson in lessons.items():
            if lesson.validation:
                evals = [(lesson.validation, "validation")]
                booster = xgb.train(
                    settings,
                    lesson.train,
                    lesson.rounds,
                    evals=evals,
                    early_stopping_rounds=PATIENCE,
                    verbose_eval=False,
                )
                booster = booster[: booster.best_iteration + 1]
            else:
                # With too few validation rows to stop on, the quick budget takes a moderate length.
                rounds = min(lesson.rounds, round(5 / settings["eta"])) if plan.quick else lesson.rounds
                booster = xgb.train(settings, lesson.train, rounds)
            booster.set_param("device", "cpu")
            self.boosters[key] = booster


class L2CXGBw(L2CXGBnw):
    name = "l2c-xgbw"
    cost = (0.9, 10.0)
    edges: ClassVar = {
        "dx": [0, 8, 15, 27, 39, 60, 500],
        "mmse": [0, 9, 15, 27, 39, 54, 500],
        "ventricles_icv": [0, 9, 15, 30, 500],
    }
