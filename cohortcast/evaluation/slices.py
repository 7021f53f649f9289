"""Cutting a benchmark's forecasts into the strata that are scored and compared."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cohortcast.evaluation.design import Design, Question
from cohortcast.evaluation.folds import FoldResult
from cohortcast.models.task import Task
from cohortcast.schema.catalogue import DIAGNOSES

YEARS = 6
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


def whole_slices(design: Design, results: dict[str, list[FoldResult]]) -> list[Slice]:
    """One slice for each of the design's questions."""
    slices = []
    for at, question in enumerate(design.questions):
        truth = {
            name: question.targets[name].to_numpy()
            for name in ("person", "group", "horizon", *(target.column for target in design.task.targets))
        }
        answers = {name: _answer(question, [fold.forecasts[at] for fold in folds]) for name, folds in results.items()}
        slices.append(
            Slice(question.cohort, question.analysis, question.stratum, question.external, truth, answers, design.task)
        )
    return slices


def all_slices(design: Design, whole: list[Slice]) -> Iterator[Slice]:
    """The whole slices, and the overall ones cut by year and by subgroup."""
    subgroups = _subgroups(design.visits)
    for part in whole:
        yield part
        if part.analysis != "overall":
            continue
        years = np.ceil(np.round(part.truth["horizon"] / 12, 9))
        cuts = [(years == year, "year", str(year)) for year in range(1, YEARS + 1)]
        for name, labels in subgroups.items():
            own = labels.iloc[part.truth["person"]]
            cuts += [
                ((own == label).to_numpy(), "subgroup", f"{name}={label}") for label in sorted(own.dropna().unique())
            ]
        yield from (part.where(*cut) for cut in cuts if cut[0].any())


def _answer(question: Question, forecasts: list[pd.DataFrame]) -> Answer:
    columns = max((list(forecast.columns) for forecast in forecasts), key=len)
    arrays = [forecast.reindex(columns=columns).to_numpy(float).T for forecast in forecasts]
    if question.external:
        return dict(zip(columns, np.stack(arrays, 1), strict=True))
    merged = np.empty((len(columns), 1, len(question.targets)))
    for fold, array in enumerate(arrays):
        merged[:, 0, question.targets["group"].to_numpy() == fold] = array
    return dict(zip(columns, merged, strict=True))


def _subgroups(visits: pd.DataFrame) -> pd.DataFrame:
    """Each person's subgroups, as they were at their first usable visit."""
    first = visits.drop_duplicates("person").reset_index(drop=True)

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
