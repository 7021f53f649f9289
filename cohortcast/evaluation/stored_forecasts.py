"""A finished benchmark's test visits and forecasts, read back from its tables. No later ingest changes them."""

import numpy as np
import pandas as pd

from cohortcast.dataset.selections import PERSON
from cohortcast.errors import UserError
from cohortcast.evaluation.slices import Answer, Slice, truth_of
from cohortcast.evaluation.splits import EXTERNAL
from cohortcast.evaluation.values import in_rows
from cohortcast.models.paper import stored_task
from cohortcast.models.task import Task
from cohortcast.schema.catalogue import DIAGNOSES
from cohortcast.schema.run_tables import OWN_COLUMNS
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

VISIT = [*PERSON, "month"]


def stored_slices(con: Connection, record: dict) -> tuple[list[pd.DataFrame], list[Slice]]:
    """Each cohort's target visits, in a design's order, and its overall slice with every model's forecasts."""
    settings, task = record["settings"], stored_task(record["settings"])
    tested, slices, people = [], [], 0
    for name in settings["train"] + settings["test"]:
        rows, external = _rows(con, record["run"], name, task), name in settings["test"]
        targets = _targets(rows, task)
        targets["person"] = people + targets.groupby(PERSON, sort=False).ngroup()
        targets["group"] = EXTERNAL if external else targets["fold"]
        people = targets["person"].max() + 1
        by_model = dict(list(rows.groupby("model")))
        models = [model for model in settings["models"] if model in by_model]
        answers = {model: as_answer(by_model[model], len(targets), task.outputs) for model in models}
        tested.append(targets)
        slices.append(Slice(name, "overall", "all", external, truth_of(targets, task), answers, task))
    return tested, slices


def as_answer(rows: pd.DataFrame, visits: int, columns: list[str]) -> Answer:
    """`rows` are in order of visit, and then of fold."""
    return {name: np.ascontiguousarray(rows[name].to_numpy(float).reshape(visits, -1).T) for name in columns}


def _rows(con: Connection, run: str, selection: str, task: Task) -> pd.DataFrame:
    query = render("stored_forecasts", others=in_rows(task))
    rows = con.execute(query, {"run": run, "selection": selection}).df()
    if rows.empty:
        raise UserError(f"The people of '{selection}' have been removed, so no model can join the run '{run}'.")
    return rows


def _targets(rows: pd.DataFrame, task: Task) -> pd.DataFrame:
    """A row per visit, with its true values under the names that they have in a design."""
    found = {f"true_{name}": name for name in ("diagnosis", *OWN_COLUMNS)}
    found |= {f"true_{target.name}": target.column for target in in_rows(task)}
    # A model that does not forecast a target has not stored its truth, so take the first that is there.
    targets = rows.groupby(VISIT, sort=False)[["fold", "visit_date", "horizon", *found]].first()
    targets = targets.reset_index().rename(columns=found)
    codes = {name: code for code, name in enumerate(DIAGNOSES)}
    return targets.assign(dx=targets["diagnosis"].map(codes).astype(float))
