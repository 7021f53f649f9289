"""Which people: a named group of them. A cohort is the simplest one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from cohortcast.errors import UserError, require_known, require_name, some
from cohortcast.schema import store
from cohortcast.schema.catalogue import CATALOGUE, COVARIATES, FORECAST_TABLES, SETTINGS
from cohortcast.schema.expressions import checked_sql
from cohortcast.schema.measures import all_measures, levels_of, sql_types, with_measures
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

PERSON = ["cohort", "participant_id"]
MOST_CONDITIONS = 100


@dataclass
class Selection:
    """Its people as they were when it was read. They keep their own cohort and id; a cohort has no `steps`."""

    name: str
    cohorts: list[str]
    simulated: bool
    members: pd.DataFrame
    steps: pd.DataFrame

    @property
    def people(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(self.members[PERSON])


def selection_names(con: Connection) -> list[str]:
    return store.column(con, "SELECT selection FROM selections ORDER BY 1")


def cohorts_and_selections(con: Connection) -> list[str]:
    return store.column(con, "SELECT cohort FROM cohorts ORDER BY cohort") + selection_names(con)


def require_selections(con: Connection, names: Sequence[str]) -> None:
    named, known = selection_names(con), cohorts_and_selections(con)
    for name in names:
        require_known("cohort or selection" if named else "cohort", name, known)


def read_selections(con: Connection, names: Sequence[str]) -> list[Selection]:
    require_selections(con, names)
    sources, found = _sources(con), []
    for name in names:
        cohorts = _cohorts_of(name, sources)
        (simulated,) = store.column(con, "SELECT bool_or(simulated) FROM cohorts WHERE cohort IN ?", cohorts)
        members, steps = (
            con.execute(f"FROM {rows} WHERE selection = ? ORDER BY ALL", [name]).df()
            for rows in (f"({render('members')})", "selection_steps")
        )
        found.append(Selection(name, cohorts, simulated, members, steps))
    return found


def cohorts_of(selections: Sequence[Selection]) -> list[str]:
    return list(dict.fromkeys(cohort for selection in selections for cohort in selection.cohorts))


def define_selection(con: Connection, name: str, sources: list[str], conditions: list[str]) -> None:
    """Store a selection, or replace the one of that name."""
    require_name("selection", name)
    if store.column(con, "SELECT 1 FROM cohorts WHERE cohort = ?", name):
        raise UserError(f"There is a cohort named '{name}'. Give the selection another name.")
    if not sources:
        raise UserError("Name at least one cohort with --from.")
    if len(conditions) > MOST_CONDITIONS:
        raise UserError(f"A selection has at most {MOST_CONDITIONS} conditions. Join some with AND.")
    require_selections(con, sources)
    measures = all_measures(con) | {key: CATALOGUE[key] for key in ("age", "visit_date", *COVARIATES)}
    types = {"cohort": "VARCHAR", "amyloid": "BOOLEAN"} | sql_types(measures)
    held = "SELECT DISTINCT {0} FROM timepoints WHERE {0} IS NOT NULL ORDER BY 1"
    levels: dict[str, Sequence[object]]
    levels = {key: store.column(con, held.format(key)) for key in SETTINGS if measures[key] == CATALOGUE[key]}
    levels |= levels_of(measures) | {"cohort": store.column(con, "SELECT cohort FROM cohorts ORDER BY 1")}
    checked = [{"text": text, **checked_sql(text, types, "condition", levels)._asdict()} for text in conditions]
    con.execute("INSERT OR REPLACE INTO selections VALUES (?, ?, ?)", [name, json.dumps(sources), json.dumps(checked)])
    renew_selections(con)


def remove_selection(con: Connection, name: str) -> None:
    """Its standing forecasts go too. Finished runs keep their own record of it."""
    _replace_members(con, name, pd.DataFrame(columns=PERSON))
    con.execute("DELETE FROM standing_forecasts WHERE cohort = ?", [name])
    for table in ("selections", "selection_steps"):
        con.execute(f"DELETE FROM {table} WHERE selection = ?", [name])


def stale_forecasts(con: Connection) -> list[dict]:
    """The standing forecasts with people whose data has changed, or who have joined."""
    stale = f"SELECT run, model, selection AS cohort FROM ({render('followed', people='stale_forecasts')})"
    query = f"""SELECT run, model, cohort, months, as_of, factors IS NOT NULL AS harmonise
        FROM standing_forecasts SEMI JOIN ({stale}) USING (run, model, cohort)"""
    return store.rows(con, f"{query} ORDER BY ALL")


def require_unused(con: Connection, name: str) -> None:
    """Refuse to take away a cohort or selection that a selection chooses from."""
    if users := [selection for selection, sources in _sources(con).items() if name in sources]:
        raise UserError(
            f"The selection(s) {some(users, 20)} choose from '{name}'. Define them again without it, or delete them "
            "first with 'cohortcast remove --cohort NAME'."
        )


def measures_read(con: Connection) -> dict[str, str]:
    """Each name that a condition reads, with a selection that does."""
    rows = store.rows(con, "FROM selections ORDER BY selection DESC")
    return {name: row["selection"] for row in rows for each in json.loads(row["conditions"]) for name in each["names"]}


def require_unread(con: Connection, measure: str) -> None:
    """Refuse to take away a measure that a selection's condition reads."""
    if selection := measures_read(con).get(measure):
        raise UserError(f"The selection '{selection}' reads '{measure}'. Change or remove that first.")


def require_no_selection(con: Connection, cohort: str) -> None:
    if cohort in selection_names(con):
        raise UserError(f"'{cohort}' is a selection, and data goes into a cohort. Use another --cohort name.")


def renew_selections(con: Connection) -> None:
    """Bring every selection up to date. Call it in each write that changes people or their measures."""
    sources = _sources(con)
    try:
        order = [name for name in TopologicalSorter(sources).static_order() if name in sources]
    except CycleError as error:
        raise UserError(
            f"A selection cannot choose from itself: {' <- '.join(error.args[1])}. Give it another name."
        ) from None
    for name in order:
        conditions = _conditions(con, name)
        people = _with_conditions_met(con, sources[name], conditions)
        texts = [f"everyone in {', '.join(sources[name])}", *(condition["text"] for condition in conditions)]
        left = [(people["met"] >= step).sum() for step in range(len(texts))]
        con.execute("DELETE FROM selection_steps WHERE selection = ?", [name])
        steps = {"selection": name, "step": range(len(texts)), "condition": texts, "people": left}
        store.insert(con, "selection_steps", pd.DataFrame(steps))
        _replace_members(con, name, people.loc[people["met"] == len(conditions), PERSON])


def failing_members(con: Connection, name: str) -> set[tuple[str, str]]:
    """The members who would not be chosen by the timepoints that the connection sees now."""
    if not (sources := _sources(con).get(name)):
        return set()
    conditions = _conditions(con, name)
    people = _with_conditions_met(con, [name], conditions)
    failing = set(people.loc[people["met"] < len(conditions), PERSON].itertuples(index=False, name=None))
    query = f"SELECT cohort, participant_id FROM ({render('members')}) WHERE selection = ?"
    offered = [set(con.execute(query, [source]).fetchall()) - failing_members(con, source) for source in sources]
    return failing | set(con.execute(query, [name]).fetchall()).difference(*offered)


def _conditions(con: Connection, name: str) -> list[dict]:
    return json.loads(store.column(con, "SELECT conditions FROM selections WHERE selection = ?", name)[0])


def _sources(con: Connection) -> dict[str, list[str]]:
    return {row["selection"]: json.loads(row["drawn_from"]) for row in store.rows(con, "FROM selections ORDER BY 1")}


def _cohorts_of(name: str, sources: dict[str, list[str]]) -> list[str]:
    if name not in sources:
        return [name]
    return list(dict.fromkeys(cohort for source in sources[name] for cohort in _cohorts_of(source, sources)))


def _with_conditions_met(con: Connection, sources: list[str], conditions: list[dict]) -> pd.DataFrame:
    """Each person, with how many conditions in a row they `met`. One that cannot be told is not met."""
    names = {name for condition in conditions for name in condition["names"]} - {"cohort"}
    baseline = f"({render('baseline')})"
    if "amyloid" not in all_measures(con):
        baseline = f"(SELECT *, {render('amyloid')} AS amyloid FROM {baseline})"
        names.discard("amyloid")
    passed = "".join(f"TRY({condition['sql']}) IS TRUE, " for condition in conditions)
    query = f"""SELECT cohort, participant_id, list_position([{passed}false], false) - 1 AS met
        FROM ({with_measures(con, baseline, sorted(names))})"""
    return con.execute(query, {"names": sources}).df()


def _replace_members(con: Connection, name: str, members: pd.DataFrame) -> None:
    """The forecasts of those who join or leave become stale, and go if nothing asks for them any more."""
    before = con.execute("SELECT cohort, participant_id FROM selection_members WHERE selection = ?", [name]).fetchall()
    if not (moved := set(before) ^ set(members.itertuples(index=False, name=None))):
        return
    con.execute("DELETE FROM selection_members WHERE selection = ?", [name])
    store.insert(con, "selection_members", members.assign(selection=name))
    con.register("_moved", pd.DataFrame(sorted(moved), columns=PERSON))
    con.execute(
        """INSERT OR IGNORE INTO stale_forecasts
        SELECT run, model, _moved.* FROM standing_forecasts, _moved WHERE standing_forecasts.cohort = ?""",
        [name],
    )
    con.unregister("_moved")
    key = "(run, model, cohort, participant_id)"
    unwanted = f"FROM stale_forecasts ANTI JOIN ({render('followed', people='stale_forecasts')}) USING {key}"
    for table in (*FORECAST_TABLES, "stale_forecasts"):
        con.execute(f"DELETE FROM {table} WHERE {key} IN (SELECT {key} {unwanted})")
