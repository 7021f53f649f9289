"""Checking the answers of a model that was built elsewhere, and scoring them beside a run's models."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.dataset.features import read_visits
from cohortcast.dataset.selections import PERSON
from cohortcast.errors import UserError, some
from cohortcast.etl.adapter import read_table
from cohortcast.etl.loading.withdrawals import without_withdrawn
from cohortcast.evaluation.holdout import ANSWERS, DECIMALS, answer_columns, blank_rows
from cohortcast.evaluation.joining import add_models
from cohortcast.evaluation.results import judge, prediction_rows
from cohortcast.evaluation.scores import explain_gaps
from cohortcast.evaluation.slices import Slice, all_slices
from cohortcast.evaluation.stored_forecasts import as_answer, stored_slices
from cohortcast.models.task import ENDS, LEVELS, PROBABILITIES, Target, Task
from cohortcast.schema.store import Connection

_KEY = ["fold", *PERSON, "month"]
# How far probabilities may sum from 1, as when they were rounded.
_ROUNDING = 0.02
# The share of a target's range by which a forecast may pass it and be clipped, as every model's is.
_OVERSHOOT = 0.1


def read_answers(path: Path, task: Task) -> pd.DataFrame:
    """The file's key and forecast columns, with the `line` of each row."""
    intervals = [target.name + end for target in task.continuous for end in ENDS]
    numbers = ["fold", "month", *answer_columns(task), *intervals]
    columns = {f"_{name}": {"from": name, "kind": "number"} for name in numbers}
    columns |= {"participant_id": {"from": "participant_id"}, "_cohort": {"from": "cohort", "kind": "text"}}
    table = {"columns": columns, "needs": _KEY, "lenient": True}
    advice = f"Fill in the {ANSWERS} that 'cohortcast holdout' wrote, and keep its columns {some(_KEY)}."
    rows = read_table(path, "answers", table, advice).rename(columns=lambda name: name.removeprefix("_"))
    rows = rows.reindex(columns=["line", *PERSON, *numbers]).astype(dict.fromkeys(PERSON, object))
    return rows.assign(month=rows["month"].round(DECIMALS))


def submit_answers(con: Connection, record: dict, model: str, file: str, given: pd.DataFrame) -> None:
    """Add the answers to the run. They must be for all its test visits, and for no others."""
    folds, (tested, slices) = record["settings"]["folds"], stored_slices(con, record)
    wanted = [blank_rows(targets, folds)[_KEY] for targets in tested]
    given = _matched(con, file, given, pd.concat(wanted).drop_duplicates())
    task = slices[0].task
    for target in task.targets:
        _check_values(file, given, target)
    if not (answered := [target for target in task.targets if given[target.outputs].notna().any(axis=None)]):
        raise UserError(f"{file} has no forecast. Fill in {some(answer_columns(task), 10)}, or some of these targets.")
    for rows, part in zip(wanted, slices, strict=True):
        own = rows.merge(given, how="left")
        _require_complete(file, own, part, answered)
        forecast = task.frame(own.reindex(columns=PROBABILITIES), dict(own.dropna(axis=1).items()))
        part.answers[model] = as_answer(forecast, len(part.truth["person"]), list(forecast.columns))
    people = pd.concat(tested).drop_duplicates("person")[PERSON]
    visits = read_visits(con, list(people["cohort"].unique()), task=task)
    for targets, part in zip(tested, slices, strict=True):
        part.truth["origin_dx"] = _origin_diagnoses(targets, visits)
    first_visits = people.merge(visits.drop_duplicates("person"), how="left")
    judged = judge(all_slices(slices, first_visits), [model], folds, record["seed"])
    own_slices = [part.of([model]) for part in slices]
    tables = [*prediction_rows(tested, own_slices), *judged.items()]
    notes = [note for part in own_slices for note in explain_gaps(part)]
    add_models(con, record, [model], tables, notes, {"submitted": [model]})


def _matched(con: Connection, file: str, given: pd.DataFrame, wanted: pd.DataFrame) -> pd.DataFrame:
    """The rows with the run's own keys, one for each that is wanted."""
    given = given.assign(cohort=_respelt(given["cohort"], wanted["cohort"]))
    for cohort, ids in wanted.groupby("cohort")["participant_id"]:
        theirs = given["cohort"] == cohort
        given.loc[theirs, "participant_id"] = _respelt(given.loc[theirs, "participant_id"], ids)
    # Someone may have withdrawn since the folds were written.
    given = without_withdrawn(con, given)
    keys, expected = pd.MultiIndex.from_frame(given[_KEY]), pd.MultiIndex.from_frame(wanted)
    _refuse(file, given, ~keys.isin(expected), f"the run has no test visit with this {some(_KEY)}")
    _refuse(file, given, keys.duplicated(), "an earlier row is for the same fold and visit")
    if len(lacking := expected[~expected.isin(keys)]):
        first = ", ".join(f"{name} {value}" for name, value in zip(_KEY, lacking[0], strict=True))
        raise UserError(
            f"{file} lacks {len(lacking):,} of the {len(expected):,} rows, such as that of {first}. "
            "Models are compared on the same visits, so each needs an answer."
        )
    return given


def _respelt(given: pd.Series, names: pd.Series) -> pd.Series:
    """The names that these came back for: R reads 007 as 7 and 1.10 as 1.1, and we write =1 as '=1."""
    own = pd.Series(names.unique(), names.unique())
    numbers = pd.to_numeric(own, errors="coerce").dropna().drop_duplicates(keep=False)
    by_number = pd.to_numeric(given, errors="coerce").map(dict(zip(numbers, numbers.index, strict=True)))
    spelt = given.map({**own.add_prefix("'"), **own}).astype(object)
    return spelt.where(spelt.notna(), by_number.where(by_number.notna(), given))


def _check_values(file: str, rows: pd.DataFrame, target: Target) -> None:
    if target.kind == "ordinal":
        shares = rows[PROBABILITIES].to_numpy(float)
        is_wrong = ~(np.abs(shares.sum(axis=1) - 1) <= _ROUNDING) | (shares < 0).any(axis=1)
        problem = f"{some(PROBABILITIES)} must be three probabilities that sum to 1"
        _refuse(file, rows, is_wrong & ~np.isnan(shares).all(axis=1), problem)
        return
    values = rows[target.name].to_numpy(float)
    low, high = target.minimum, target.maximum
    span = rows[target.name].std() if low is None or high is None else high - low
    problem = f"{target.name} is far outside its range, {low} to {high}. Check its unit, and any code for missing"
    _refuse(file, rows, np.isinf(values) | (np.abs(values - target.clip(values)) > _OVERSHOOT * span), problem)
    for level in LEVELS:
        names = [f"{target.name}_{side}{level}" for side in ("lower", "upper")]
        lower, upper = rows[names].to_numpy(float).T
        if rows[names].notna().any(axis=None):
            is_wrong = ~(np.isfinite(upper - lower) & (lower <= upper)) & ~np.isnan(values)
            _refuse(file, rows, is_wrong, f"{names[0]} and {names[1]} must both be given, and in that order")


def _require_complete(file: str, rows: pd.DataFrame, part: Slice, answered: list[Target]) -> None:
    """A target may be blank in a cohort that has nothing to score it on."""
    for target in (target for target in answered if not np.isnan(part.truth[target.column]).all()):
        problem = f"{target.name} has no forecast. Models are compared on the same visits, so each needs one"
        _refuse(file, rows, rows[target.outputs[0]].isna().to_numpy(), problem)


def _refuse(file: str, rows: pd.DataFrame, is_wrong: np.ndarray, problem: str) -> None:
    if len(lines := rows["line"][is_wrong]):
        raise UserError(f"{file}, line {lines.min()}: {problem}. {len(lines):,} row(s) are like this.")


def _origin_diagnoses(targets: pd.DataFrame, visits: pd.DataFrame) -> np.ndarray:
    """For each target, the latest diagnosis by the visit that it was forecast from."""
    origins = targets.assign(origin=targets["month"] - targets["horizon"]).drop_duplicates("person")
    known = origins[["person", *PERSON, "origin"]].merge(visits[[*PERSON, "month", "dx"]])
    latest = known[known["month"] <= known["origin"] + 1e-6].groupby("person")["dx"].last()
    return targets["person"].map(latest).to_numpy(float)
