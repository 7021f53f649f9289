"""Turning a benchmark's fold results into the rows of its tables."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cohortcast.dataset.selections import PERSON
from cohortcast.errors import UserError
from cohortcast.evaluation.cohorts import describe_cohorts
from cohortcast.evaluation.comparisons import compare_slice, with_q_values
from cohortcast.evaluation.design import Design
from cohortcast.evaluation.folds import FoldResult
from cohortcast.evaluation.importance import importances
from cohortcast.evaluation.scores import explain_gaps, score_slice
from cohortcast.evaluation.slices import Slice, all_slices, whole_slices
from cohortcast.evaluation.values import in_rows, value_columns
from cohortcast.schema.run_tables import OWN_COLUMNS, PREDICTED

Results = dict[str, list[FoldResult]]


def tabulate(design: Design, results: Results) -> tuple[list[tuple[str, pd.DataFrame]], list[str]]:
    """Each table's name with rows for it, and the notes for the user."""
    seed = design.layout.seed
    whole, scores, comparisons = whole_slices(design, results), [], []
    for part in all_slices(design, whole):
        if len(scored := score_slice(part)):
            scores.append(scored)
            comparisons += compare_slice(part, scored, design.work.folds, seed) if part.analysis != "importance" else []
    if not scores:
        names = ", ".join(target.name for target in design.task.targets)
        raise UserError(
            f"Nothing could be scored. No target visit has a value of {names}, or too few people have one to train on."
        )
    scored = pd.concat(scores)
    overall = {at: part for at, part in enumerate(whole) if part.analysis == "overall"}
    folds = [fold for model in results.values() for fold in model]
    tables = [
        ("splits", design.splits()),
        ("trials", pd.DataFrame([row for fold in folds for row in _trials(fold)])),
        ("fitted_models", pd.DataFrame(map(_fitted, folds))),
        *_predictions(design, overall),
        ("scores", scored[scored["analysis"] != "importance"]),
        ("importances", importances(scored, design.task.metrics)),
        ("comparisons", with_q_values(comparisons)),
        ("cohort_comparisons", describe_cohorts(design.visits, [part.cohort for part in overall.values()], seed)),
    ]
    notes = [note for at, part in overall.items() for note in (*explain_gaps(part), *_remarks(results, at, part))]
    return tables, [*_failed_trials(results), *notes, *design.notes]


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


def _predictions(design: Design, overall: dict[int, Slice]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Under each person's own cohort and id. Someone in two test sets has the same rows in both, and is stored once."""
    names = {"horizon": "horizon_months"} | {name: f"true_{name}" for name in ("diagnosis", *OWN_COLUMNS)}
    repeated = design.people.index[design.people.duplicated(PERSON)]
    for at, part in overall.items():
        targets = design.questions[at].targets
        visits = targets[[*PERSON, "month", "visit_date", *names]].rename(columns=names)
        for model, answer in part.answers.items():
            copies = len(answer["p_cn"])
            fold = np.repeat(np.arange(copies), len(visits)) if part.external else part.truth["group"]
            rows = pd.concat([visits] * copies, ignore_index=True).assign(model=model, fold=fold)
            is_new = np.tile(~targets["person"].isin(repeated), copies)
            yield "predictions", rows.assign(**{k: v.ravel() for k, v in answer.items() if k in PREDICTED})[is_new]
            for target in in_rows(design.task):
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
