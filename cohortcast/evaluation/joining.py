"""Adding models to a finished benchmark, with the results that they would have had in it from the start."""

import json
from contextlib import suppress
from dataclasses import asdict

import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.evaluation.comparisons import with_q_values
from cohortcast.evaluation.design import Design, Setup
from cohortcast.evaluation.folds import FoldResult, FoldTask, run_folds
from cohortcast.evaluation.results import Results, Tables, tabulate
from cohortcast.evaluation.slices import whole_slices
from cohortcast.evaluation.stored_forecasts import stored_slices
from cohortcast.evaluation.stored_runs import read_benchmark
from cohortcast.models.protocol import Forecaster
from cohortcast.models.registry import get_model
from cohortcast.models.training.search import Plan, Tuned
from cohortcast.schema import store
from cohortcast.schema.store import Connection


def require_agreeing(record: dict, asked: Setup, budget: str) -> None:
    """What is left at its default is taken from the run. Anything else must be the run's own."""
    stated = {name: value for name, value in asdict(asked).items() if value or name == "landmark"}
    stated["budget"] = None if budget == "quick" else budget
    if other := [name for name, value in stated.items() if value not in (None, record["settings"].get(name))]:
        raise UserError(
            f"There is already a finished run named '{record['run']}', with other settings ({some(other, 10)}). "
            "Leave those out to add the models to it, or choose another --run name."
        )


def forecast_again(
    db: store.Database, record: dict, design: Design, given: dict[str, type[Forecaster]], plan: Plan
) -> Results:
    """The run's models that can be loaded, on every test set. Only their overall forecasts were stored."""
    results, query = {}, "SELECT archive FROM fitted_models WHERE run = ? AND model = ? ORDER BY fold"
    for name in record["settings"]["models"]:
        with store.read(db) as con:
            done = {at: Tuned(archive, []) for at, archive in enumerate(store.column(con, query, record["run"], name))}
        with suppress(UserError):
            kind = given.get(name) or get_model(name)[1]
            outcomes = run_folds(design.cv, FoldTask(name, kind, list(done), plan, done)) if done else []
            if folds := [outcome for outcome in outcomes if isinstance(outcome, FoldResult)]:
                results[name] = folds
    return results


def join(
    db: store.Database, before: dict, design: Design, earlier: Results, results: Results, plan: dict, notes: list[str]
) -> None:
    """Score and store newly trained models. `plan` has what they add to the run's settings."""
    whole = whole_slices(design, earlier | results)
    with store.write(db) as con:
        record = read_benchmark(con, before["run"])
        stored = stored_slices(con, record)[1] if whole else []
        overall = [part for part in whole if part.analysis == "overall"]
        sizes = [[len(part.truth["person"]) for part in parts] for parts in (stored, overall)]
        if record["started_at"] != before["started_at"] or sizes[0] != sizes[1]:
            raise UserError(f"The run '{record['run']}' or its people changed meanwhile. Make a new run.")
        for part, kept in zip(overall, stored, strict=True):
            part.answers = kept.answers | part.of(results).answers
        tables, gaps = tabulate(design, results, whole, earlier)
        if unloaded := [name for name in record["settings"]["models"] if name not in earlier]:
            gaps.append(f"{some(results)}: not compared with {some(unloaded)} by input visits or on AD alone.")
        add_models(con, record, list(results), tables, [*notes, *gaps], plan)


def require_new(record: dict, model: str) -> None:
    if model in record["settings"]["models"]:
        raise UserError(f"The run '{record['run']}' already has a model named '{model}'. Give this one another name.")


def add_models(con: Connection, record: dict, models: list[str], tables: Tables, notes: list[str], more: dict) -> None:
    """Store the models' rows. `more` extends the run's settings that are lists or dictionaries of models."""
    run, settings = record["run"], record["settings"]
    for model in models:
        require_new(record, model)
    for name, added in {"models": models, **more}.items():
        known = settings.get(name, type(added)())
        settings[name] = known | added if isinstance(added, dict) else list(dict.fromkeys(known + added))
    notes = list(dict.fromkeys([*record["notes"], *notes]))
    con.execute("UPDATE runs SET settings = ?, notes = ? WHERE run = ?", [json.dumps(settings), json.dumps(notes), run])
    for table, rows in tables:
        stored = _with_earlier_tests(con, run, rows) if table == "comparisons" else rows
        store.insert(con, table, stored.assign(run=run))


def _with_earlier_tests(con: Connection, run: str, added: pd.DataFrame) -> pd.DataFrame:
    """More tests in a family change all its q-values, so the earlier ones are taken out to be stored again."""
    earlier = store.rows(con, "DELETE FROM comparisons WHERE run = ? RETURNING *", run)
    return with_q_values(earlier + added.to_dict("records"))
