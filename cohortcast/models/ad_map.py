"""AD Course Map: logistic curves of decline, shifted and sped up for each person."""

from importlib.util import find_spec
from typing import ClassVar

import numpy as np
import pandas as pd

from cohortcast.models.panel import FAILED_SCORE, Panel
from cohortcast.models.paper import COURSE_SCORES, COURSE_VOLUMES, GROWING
from cohortcast.models.parts.course import Course
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.protocol import Forecaster
from cohortcast.models.training.search import Params, Trial
from cohortcast.schema.catalogue import MARKER

# The tuned budget's successive halving: at each number of iterations, how many numbers of sources are still tried.
_LADDER = {500: 5, 1500: 2, 4500: 1}


class ADMap(Forecaster):
    """leaspy fits the population; only its population parameters are kept, and forecasting needs no leaspy."""

    name = "ad-map"
    # With fewer sources, a fit may give up on a volume and treat its differences between people as noise.
    defaults: ClassVar = {"sources": 5, "iterations": 500}
    space: ClassVar = {"sources": range(1, 6), "iterations": range(500, 5001, 500)}
    paper_trials, tuned_trials = 50, sum(_LADDER.values())
    cost = (3.0, 12.0)
    uses_gpu = False

    @classmethod
    def unavailable(cls) -> str | None:
        return (
            None
            if find_spec("leaspy")
            else 'it needs leaspy: install cohortcast with the extra, pip install ".[leaspy]"'
        )

    @classmethod
    def lead(cls, finished: list[Trial]) -> Params | None:
        ranked = list(cls.space["sources"])[::-1]
        for iterations, kept in _LADDER.items():
            rung, finished = finished[:kept], finished[kept:]
            if len(rung) < kept:
                return {"sources": ranked[len(rung)], "iterations": iterations}
            rung = sorted(rung, key=lambda trial: FAILED_SCORE if trial.score is None else trial.score)
            ranked = [trial.params["sources"] for trial in rung]
        return None

    def fit(self, train: Panel, validation: Panel) -> None:
        from cohortcast.models.parts.course_fit import fit_course

        self.task = train.task
        self.arrays = self.statistics(train)
        if self.arrays["usable"].any():
            scaled = self._scaled(train.visits)
            course = fit_course(scaled, self.params["sources"], self.params["iterations"], self.plan)
            self.arrays |= {f"course.{name}": value for name, value in vars(course).items()}

    @property
    def features(self) -> list[str]:
        """The published ones, then the task's."""
        extra = [MARKER + name for name in self.task.extra_inputs] + [target.column for target in self.task.continuous]
        return list(dict.fromkeys([*COURSE_SCORES, *COURSE_VOLUMES, *extra]))

    def statistics(self, train: Panel) -> dict[str, np.ndarray]:
        visits = train.visits
        ends = np.array([_ends(train, name) for name in self.features], float)
        people = visits[visits["age"].notna()].groupby("person")[self.features]
        # A marker that never changes within a person, such as a genetic score, has no course.
        markers = np.array([name.startswith(MARKER) for name in self.features])
        followed = np.where(markers, people.max() > people.min(), people.count() > 1).sum(axis=0)
        varied = (ends[:, 0] != ends[:, 1]) & (visits[self.features].nunique().to_numpy() > 1)
        usable = (followed >= train.fewest) & varied
        ages = _ages_at_zero(visits)
        return {
            "ends": ends,
            "usable": usable,
            "typical_age": np.array(Pooled(ages, ages.index, train.fewest).median()),
        }

    def forecast(self, panel: Panel) -> pd.DataFrame:
        usable, pairs = self.arrays["usable"], panel.pairs
        values = np.full((len(pairs), len(self.features)), np.nan)
        if usable.any():
            # A person with no age is taken to have entered at the training cohort's median age.
            at_zero = _ages_at_zero(panel.visits).fillna(float(self.arrays["typical_age"]))
            visits = panel.visits.assign(age=_ages(panel.visits, at_zero))
            scaled, last = self._scaled(visits), visits.groupby("person")[["month", "age"]].last()
            person = last.index.get_indexer(pairs["person"])
            ages = last["age"].to_numpy()[person] + (pairs["target_month"] - last["month"].to_numpy()[person]) / 12
            owner = last.index.get_indexer(scaled.index.get_level_values("ID"))
            effects = self.course.personalise(
                owner, scaled.index.get_level_values("TIME").to_numpy(), scaled.to_numpy(), len(last)
            )
            values[:, usable] = self.course.curves(effects[person], ages.to_numpy())
        ends = self.arrays["ends"]
        found = dict(zip(self.features, (ends[:, 0] + values * (ends[:, 1] - ends[:, 0])).T, strict=True))
        targets = {target.name: found[target.column] for target in self.task.continuous}
        return self.task.frame(stage_probabilities(found["cdr_global"]), targets)

    def remarks(self, panel: Panel) -> dict[str, int]:
        people = panel.visits.groupby("person")
        counts = {
            "have no usable value and get the population curve": people[self._names].count().sum(axis=1).eq(0).sum(),
            "have no age and are given the training cohort's median": people["age"].count().eq(0).sum(),
        }
        for name in (name for name in self.task.markers if MARKER + name not in self._names):
            words = f"have {name}, which it cannot use: it changes in too few training people"
            counts[words] = people[MARKER + name].count().gt(0).sum()
        return {what: int(count) for what, count in counts.items() if self._names}

    @property
    def course(self) -> Course:
        return Course(**{k.removeprefix("course."): v for k, v in self.arrays.items() if k.startswith("course.")})

    @property
    def _names(self) -> list[str]:
        return [name for name, usable in zip(self.features, self.arrays["usable"], strict=True) if usable]

    def _scaled(self, visits: pd.DataFrame) -> pd.DataFrame:
        """The features in [0, 1], rising with disease, by person and age. At one age the later value wins."""
        ends = self.arrays["ends"][self.arrays["usable"]]
        scaled = ((visits[self._names] - ends[:, 0]) / (ends[:, 1] - ends[:, 0])).clip(0, 1)
        ages = _ages(visits, _ages_at_zero(visits)).round(3)
        return scaled.groupby([visits["person"].rename("ID"), ages.rename("TIME")]).last().dropna(how="all")


def _ends(train: Panel, name: str) -> np.ndarray:
    """A feature's value in health and at its worst. One that the paper lacks worsens in the way that it drifts."""
    if name in COURSE_SCORES:
        return np.array(COURSE_SCORES[name])
    visits = train.visits
    ends = Pooled(visits[name], visits["person"], train.fewest).quantiles([0.01, 0.99])
    if name in COURSE_VOLUMES:
        return ends.clip(0) if name in GROWING else ends.clip(0)[::-1]
    own = visits.groupby("person")[name]
    return ends if (own.last() - own.first()).mean() >= 0 else ends[::-1]


def stage_probabilities(cdr: np.ndarray) -> np.ndarray:
    """The paper's rule: linear between CN at CDR 0, MCI at 0.5 and dementia at 1."""
    shares = np.column_stack([1 - 2 * cdr, 1 - np.abs(2 * cdr - 1), 2 * cdr - 1])
    return np.clip(shares, 1e-6, 1)


def _ages_at_zero(visits: pd.DataFrame) -> pd.Series:
    return (visits["age"] - visits["month"] / 12).groupby(visits["person"]).first()


def _ages(visits: pd.DataFrame, at_zero: pd.Series) -> pd.Series:
    """Ages that follow the clock, since recorded ages are often whole years."""
    return visits["person"].map(at_zero) + visits["month"] / 12
