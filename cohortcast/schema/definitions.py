"""Measures that are worked out from others at the same visit. Their values are kept in `markers`."""

import json
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from cohortcast.errors import UserError, require_known, some
from cohortcast.schema.catalogue import CATALOGUE, COVARIATES, MARKER_NAME, RESERVED, Measure
from cohortcast.schema.connections import Connection, column, identifier, rows
from cohortcast.schema.expressions import checked_sql
from cohortcast.schema.measures import all_measures, as_row, levels_of, sql_types, with_measures
from cohortcast.schema.templates import render

_CONTEXT = {name: CATALOGUE[name] for name in ("age", "month", *COVARIATES)}


class Definition(NamedTuple):
    name: str
    sql: str
    inputs: list[str]
    minimum: float | None
    maximum: float | None


def stored_definitions(con: Connection) -> list[Definition]:
    """Each after those that it reads."""
    found = {
        row["name"]: Definition(
            row["name"], row["checked_sql"], json.loads(row["inputs"]), row["minimum"], row["maximum"]
        )
        for row in rows(con, "FROM defined_measures ORDER BY name")
    }
    try:
        order = list(TopologicalSorter({name: found[name].inputs for name in found}).static_order())
    except CycleError as error:
        raise UserError(f"A measure cannot be worked out from itself: {' <- '.join(error.args[1])}.") from None
    return [found[name] for name in order if name in found]


def work_out(
    con: Connection,
    definitions: list[Definition],
    whose: str = "true",
    *,
    timepoints: str = "timepoints",
    participants: str = "participants",
    markers: str = "markers",
) -> None:
    """Add their values to `markers`, for the people who meet the condition `whose`.

    A visit has none if it has no input, or if the result is an error, infinite, or out of range.
    """
    visits = f"(FROM {timepoints} JOIN {participants} USING (cohort, participant_id) WHERE {whose})"
    for name, sql, inputs, minimum, maximum in definitions:
        measured = [name for name in inputs if name not in _CONTEXT] or inputs
        con.execute(
            f"""INSERT INTO {markers} BY NAME
            FROM (
                SELECT cohort, participant_id, month, $name AS marker, TRY({sql}::DOUBLE) AS value
                FROM ({with_measures(con, visits, inputs, markers)})
                WHERE {" OR ".join(f"{identifier(name)} IS NOT NULL" for name in measured)}
            )
            WHERE isfinite(value) AND value BETWEEN coalesce($minimum, value) AND coalesce($maximum, value)""",
            {"name": name, "minimum": minimum, "maximum": maximum},
        )


def define(con: Connection, measure: Measure, expression: str) -> None:
    """Store a definition, or replace it, and renew the values of all that rest on it."""
    name = measure.name
    if not MARKER_NAME.fullmatch(name):
        raise UserError(
            f"A measure's name is up to 63 lower-case letters, digits and _, the first a letter, unlike {name!r}."
        )
    if name in {*RESERVED, *CATALOGUE} or column(con, "SELECT 1 FROM declared_measures WHERE name = ?", name):
        raise UserError(f"There is a measure or column '{name}' already. Choose another name.")
    known = all_measures(con) | _CONTEXT
    checked = checked_sql(expression, sql_types(known), "number", levels_of(known))
    if not checked.names:
        raise UserError(f"{expression!r} reads no measure. 'FROM measures' lists them.")
    row = as_row(measure) | {"expression": expression, "checked_sql": checked.sql, "inputs": json.dumps(checked.names)}
    meaning = "SELECT (checked_sql, minimum, maximum) FROM defined_measures WHERE name = ?"
    if column(con, meaning, name) not in ([], [(checked.sql, row["minimum"], row["maximum"])]):
        _require_unused(con, name, resting_on(con, name))
    del row["levels"], row["categorical"]
    marks = ", ".join("?" * len(row))
    con.execute(f"INSERT OR REPLACE INTO defined_measures ({', '.join(row)}) VALUES ({marks})", [*row.values()])
    renewed = resting_on(con, name)
    con.execute("DELETE FROM markers WHERE list_contains(?, marker)", [[each.name for each in renewed]])
    work_out(con, renewed)
    # A model from another database may have been forecasting without it.
    people = "(FROM (SELECT DISTINCT run, model FROM standing_forecasts WHERE list_contains(?, run)), participants)"
    stale = f"SELECT * EXCLUDE (selection) FROM ({render('followed', people=people)})"
    con.execute(f"INSERT OR IGNORE INTO stale_forecasts {stale}", [_runs_reading(con, renewed)])


def undefine(con: Connection, name: str) -> None:
    require_known("defined measure", name, column(con, "SELECT name FROM defined_measures ORDER BY name"))
    affected = resting_on(con, name)
    if others := [each.name for each in affected if each.name != name]:
        raise UserError(f"{some(others)} cannot be worked out without '{name}'. Delete that first.")
    _require_unused(con, name, affected)
    con.execute("DELETE FROM markers WHERE marker = ?", [name])
    con.execute("DELETE FROM defined_measures WHERE name = ?", [name])


def resting_on(con: Connection, name: str) -> list[Definition]:
    """A definition, and those that read it directly or through others."""
    found: dict[str, Definition] = {}
    for each in stored_definitions(con):
        if each.name == name or found.keys() & each.inputs:
            found[each.name] = each
    return list(found.values())


def _require_unused(con: Connection, name: str, affected: list[Definition]) -> None:
    """A trained model would take the new values for what it learnt."""
    if runs := _runs_reading(con, affected):
        raise UserError(
            f"The run '{runs[0]}' was trained with '{name}' as it is. Choose another name, or delete that run."
        )


def _runs_reading(con: Connection, definitions: list[Definition]) -> list[str]:
    names = {each.name for each in definitions}
    runs = {row["run"]: json.loads(row["settings"]) for row in rows(con, "SELECT run, settings FROM runs ORDER BY run")}
    return [run for run, own in runs.items() if names & {*(own.get("markers") or ()), *(own.get("targets") or ())}]


def count_values(con: Connection, name: str) -> dict[str, tuple[int, int]]:
    """How many timepoints and people of each cohort have a value."""
    query = (
        "SELECT cohort, count(*), count(DISTINCT participant_id) FROM markers WHERE marker = ? GROUP BY 1 ORDER BY 1"
    )
    return {cohort: (visits, people) for cohort, visits, people in con.execute(query, [name]).fetchall()}
