"""Cutting a benchmark's forecasts into the strata that are scored and compared."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cohortcast.evaluation.design import Design, TestSet
from cohortcast.evaluation.folds import FoldResult
from cohortcast.models.task import Task
from cohortcast.schema.catalogue import DIAGNOSES

YEARS = 6
WITHOUT_DEMENTIA = "without_dementia"
# A model's forecast columns, each as (fold, target). In a training cohort a target has one fold, so one row.
Answer = dict[str, np.ndarray]


@dataclass
class Slice:
    """Target visits of one cohort and stratum, with every model's forecasts for them."""

    cohort: str
    analysis: str
    stratum: str
    external: bool
    truth: dict[str, np.ndarray]
    answers: dict[str, Answer]
    task: Task

    @property
    def labels(self) -> dict[str, str]:
        return {"cohort": self.cohort, "analysis": self.analysis, "stratum": self.stratum}

    def where(self, rows: np.ndarray, analysis: str, stratum: str) -> "Slice":
        answers = {name: {k: v[:, rows] for k, v in answer.items()} for name, answer in self.answers.items()}
        truth = {k: v[rows] for k, v in self.truth.items()}
        return replace(self, analysis=analysis, stratum=stratum, truth=truth, answers=answers)

    def of(self, models: Collection[str]) -> "Slice":
        return replace(self, answers={name: answer for name, answer in self.answers.items() if name in models})

    def by_fold(self, model: str) -> Iterator[tuple[int, dict[str, np.ndarray], dict[str, np.ndarray]]]:
        """Each fold's number, truth and forecast."""
        answer = self.answers[model]
        if self.external:
            for fold in range(len(answer["p_cn"])):
                yield fold, self.truth, {k: v[fold] for k, v in answer.items()}
        else:
            for fold in np.unique(self.truth["group"]).tolist():
                rows = self.truth["group"] == fold
                yield fold, {k: v[rows] for k, v in self.truth.items()}, {k: v[0, rows] for k, v in answer.items()}


def truth_of(targets: pd.DataFrame, task: Task) -> dict[str, np.ndarray]:
    names = ("person", "group", "horizon", *(target.column for target in task.targets))
    return {name: targets[name].to_numpy() for name in (*names, "origin_dx") if name in targets}


def whole_slices(design: Design, results: dict[str, list[FoldResult]]) -> list[Slice]:
    """One slice for each of the design's test sets."""
    slices = []
    for at, own in enumerate(design.test_sets):
        answers = {
            name: _answer(own, [fold.forecasts[at] for fold in folds])
            for name, folds in results.items()
            if folds[0].forecasts
        }
        truth = truth_of(own.targets, design.task)
        slices.append(Slice(own.cohort, own.analysis, own.stratum, own.external, truth, answers, design.task))
    return slices


def all_slices(whole: list[Slice], first_visits: pd.DataFrame) -> Iterator[Slice]:
    """The whole slices, and the overall ones cut by year, diagnosis at the origin and subgroup.

    `first_visits` has a row per `person`.
    """
    subgroups = _subgroups(first_visits)
    for part in whole:
        yield part
        if part.analysis != "overall":
            continue
        years = np.ceil(np.round(part.truth["horizon"] / 12, 9))
        cuts = [(years == year, "year", str(year)) for year in range(1, YEARS + 1)]
        # Telling that dementia stays is easy, and flatters the overall score.
        cuts.append((part.truth["origin_dx"] < DIAGNOSES.index("DEM"), WITHOUT_DEMENTIA, "all"))
        for name, labels in subgroups.items():
            own = labels.iloc[part.truth["person"]]
            cuts += [
                ((own == label).to_numpy(), "subgroup", f"{name}={label}") for label in sorted(own.dropna().unique())
            ]
        yield from (part.where(*cut) for cut in cuts if cut[0].any())


def _answer(test_set: TestSet, forecasts: list[pd.DataFrame]) -> Answer:
    columns = max((list(forecast.columns) for forecast in forecasts), key=len)
    arrays = [forecast.reindex(columns=columns).to_numpy(float).T for forecast in forecasts]
    if test_set.external:
        return dict(zip(columns, np.stack(arrays, 1), strict=True))
    merged = np.empty((len(columns), 1, len(test_set.targets)))
    for fold, array in enumerate(arrays):
        merged[:, 0, test_set.targets["group"].to_numpy() == fold] = array
    return dict(zip(columns, merged, strict=True))


def _subgroups(first: pd.DataFrame) -> pd.DataFrame:
    """Each person's subgroups, as they were at their first usable visit."""

    def bands(values: pd.Series, edges: list[float], labels: list[str]) -> pd.Series:
        return pd.cut(values, [-np.inf, *edges, np.inf], right=False, labels=labels).astype(object)

    return pd.DataFrame(
        {
            "sex": first["male"].map({1: "M", 0: "F"}),
            "age": bands(first["age"], [65, 75, 85], ["under 65", "65-74", "75-84", "85 and over"]),
            "apoe4": first["apoe4"].map({0: "0", 1: "1", 2: "2"}),
            "education": bands(first["education_years"], [13, 17], ["12 or less", "13-16", "17 or more"]),
            "diagnosis": first["dx"].map(dict(enumerate(DIAGNOSES))),
        }
    )
