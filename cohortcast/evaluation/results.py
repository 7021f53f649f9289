"""Turning a benchmark's fold results into the rows of its tables."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pandas as pd

from cohortcast.dataset.features import measured
from cohortcast.dataset.selections import PERSON
from cohortcast.errors import UserError
from cohortcast.evaluation.comparisons import compare_slice, with_q_values
from cohortcast.evaluation.design import Design
from cohortcast.evaluation.folds import FoldResult
from cohortcast.evaluation.importance import importances
from cohortcast.evaluation.paper_table import describe_cohorts
from cohortcast.evaluation.risk_results import risk_rows
from cohortcast.evaluation.scores import explain_gaps, score_slice
from cohortcast.evaluation.slices import Slice, all_slices
from cohortcast.evaluation.values import in_rows, value_columns
from cohortcast.schema.run_tables import OWN_COLUMNS, PREDICTED

Results = dict[str, list[FoldResult]]
Tables = list[tuple[str, pd.DataFrame]]


def tabulate(design: Design, results: Results, whole: list[Slice], rivals: Results) -> tuple[Tables, list[str]]:
    """The rows of the models in `results`, and the notes for the user. The slices may hold the `rivals` too."""
    folds = [fold for model in results.values() for fold in model]
    tables = [
        ("trials", pd.DataFrame([row for fold in folds for row in _trials(fold)])),
        ("fitted_models", pd.DataFrame(map(_fitted, folds))),
    ]
    notes, comparisons = [*_failed_trials(results)], []
    if courses := {name: own for name, own in results.items() if own[0].forecasts}:
        first_visits = design.visits.drop_duplicates("person")
        judged = judge(all_slices(whole, first_visits), courses, design.setup.folds, design.setup.seed)
        scored, overall = (
            judged.pop("scores"),
            {at: p.of(courses) for at, p in enumerate(whole) if p.analysis == "overall"},
        )
        comparisons.append(judged.pop("comparisons"))
        tables += [
            *prediction_rows([design.test_sets[at].targets for at in overall], overall.values()),
            ("scores", scored[scored["analysis"] != "importance"]),
            ("importances", importances(scored, design.task.metrics)),
            *judged.items(),
        ]
        notes += [note for at, part in overall.items() for note in (*explain_gaps(part), *_remarks(courses, at, part))]
    hazards = {name: [f.hazards for f in own if f.hazards is not None] for name, own in (rivals | results).items()}
    if design.risks and any(hazards[name] for name in results):
        given = {name: own for name, own in hazards.items() if own}
        found, gaps = risk_rows(design.risks, design.setup.train + design.setup.test, given, results)
        comparisons.append(with_q_values(found.pop("comparisons", pd.DataFrame()).to_dict("records")))
        tables, notes = [*tables, *found.items()], notes + gaps
    return [*tables, *(("comparisons", rows) for rows in comparisons)], notes + design.notes


def design_rows(design: Design) -> Tables:
    """The rows that are about the people, whatever the models."""
    described = describe_cohorts(measured(design.visits), design.setup.train + design.setup.test, design.setup.seed)
    return [("splits", design.splits()), ("cohort_comparisons", described)]


def hardware(results: Results) -> dict[str, str]:
    return {name: " and ".join(sorted({fold.hardware for fold in folds})) for name, folds in results.items()}


def judge(parts: Iterable[Slice], models: Collection[str], folds: int, seed: int) -> dict[str, pd.DataFrame]:
    """By table: these models' scores, and their comparisons with each other and with those before them in a slice."""
    scores, intervals, comparisons = [], [], []
    for part in parts:
        scored, ends = score_slice(part)
        if len(own := scored[scored["model"].isin(list(models))]):
            scores.append(own)
            if part.analysis != "importance":
                intervals.append(ends[ends["model"].isin(list(models))])
                comparisons += compare_slice(part, scored, folds, seed)
    if not scores:
        names = ", ".join(target.name for target in part.task.targets)
        raise UserError(
            f"Nothing could be scored. No target visit has a value of {names}, or too few people have one to train on."
        )
    compared = with_q_values([row for row in comparisons if row["model_b"] in models])
    return {"scores": pd.concat(scores), "score_intervals": pd.concat(intervals), "comparisons": compared}


def _trials(fold: FoldResult) -> Iterator[dict]:
    for number, trial in enumerate(fold.tuned.trials):
        labels = {"model": fold.name, "fold": fold.fold, "trial": number, "target": trial.target}
        yield labels | {
            "parameters": json.dumps(trial.params or fold.params),
            "score": trial.score,
            # A failed trial is one that was cut short with no score.
            "state": "pruned" if trial.state == "failed" else trial.state,
        }


def _failed_trials(results: Results) -> Iterator[str]:
    for model, folds in results.items():
        states = [trial.state for fold in folds for trial in fold.tuned.trials]
        if failed := states.count("failed"):
            yield f"{model}: {failed:,} of {len(states):,} trials failed, and have no score in the table trials."


def _fitted(fold: FoldResult) -> dict:
    labels = {"model": fold.name, "fold": fold.fold, "parameters": json.dumps(fold.params)}
    return labels | {"validation_score": fold.validation_score, "seconds": fold.seconds, "archive": fold.tuned.archive}


def prediction_rows(tested: Iterable[pd.DataFrame], overall: Iterable[Slice]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Under each person's own cohort and id. Someone in two test sets has the same rows in both, and is stored once."""
    names = {"horizon": "horizon_months"} | {name: f"true_{name}" for name in ("diagnosis", *OWN_COLUMNS)}
    stored = set[tuple[str, str]]()
    for targets, part in zip(tested, overall, strict=True):
        people = pd.MultiIndex.from_frame(targets[PERSON])
        is_repeated = people.isin(stored)
        stored.update(people.unique())
        visits = targets[[*PERSON, "month", "visit_date", *names]].rename(columns=names)
        for model, answer in part.answers.items():
            copies = len(answer["p_cn"])
            fold = np.repeat(np.arange(copies), len(visits)) if part.external else part.truth["group"]
            rows = pd.concat([visits] * copies, ignore_index=True).assign(model=model, fold=fold)
            is_new = np.tile(~is_repeated, copies)
            yield "predictions", rows.assign(**{k: v.ravel() for k, v in answer.items() if k in PREDICTED})[is_new]
            for target in in_rows(part.task):
                values = {name: answer[column].ravel() for name, column in value_columns(target, answer).items()}
                own = rows[["model", "fold", *PERSON, "month", "horizon_months"]].assign(
                    target=target.name, truth=np.tile(part.truth[target.column], copies), **values
                )
                yield "other_predictions", own[is_new].dropna(subset="value")


def _remarks(results: Results, at: int, part: Slice) -> Iterator[str]:
    """The models' counts of people: summed over a training cohort's folds, which share nobody."""
    for model, folds in results.items():
        counts = Counter[str]()
        for fold in folds[:1] if part.external else folds:
            counts.update(fold.remarks[at])
        yield from (f"{model}, {part.cohort}: {count:,} people {what}." for what, count in counts.items() if count)
