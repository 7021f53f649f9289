"""Storing what a source says of its own measures. One name must mean one thing in a database."""

import json

import pandas as pd

from cohortcast.errors import UserError
from cohortcast.schema import store
from cohortcast.schema.catalogue import MARKER, Measure
from cohortcast.schema.measures import as_row
from cohortcast.schema.store import Connection

_OURS = "cohort = $cohort AND source = $source"


def declare(con: Connection, ours: dict, measures: list[Measure], *, appends: bool) -> None:
    """With `appends`, the source's earlier values stay, and so must what they mean."""
    if not appends:
        con.execute(f"DELETE FROM declared_measures WHERE {_OURS}", ours)
    if not measures:
        return
    defined = set(store.column(con, "SELECT name FROM defined_measures"))
    known: dict[str, list[dict]] = {}
    for row in store.rows(con, "FROM declared_measures"):
        known.setdefault(row["name"], []).append(row)
    declared: dict[str, dict] = {}
    for measure in measures:
        name = measure.name.removeprefix(MARKER)
        if name in defined:
            raise UserError(f"The measure '{name}' is defined from others. Give the mapping's marker another name.")
        row = as_row(measure) | ours | {"name": name}
        for other in [*known.get(name, []), *filter(None, [declared.get(name)])]:
            _require_agreement(row, other)
        declared[name] = row
    con.execute(
        f"DELETE FROM declared_measures WHERE {_OURS} AND list_contains($names, name)", ours | {"names": [*declared]}
    )
    store.insert(con, "declared_measures", pd.DataFrame(declared.values(), dtype=object))


def _require_agreement(row: dict, other: dict) -> None:
    mine, theirs = (json.loads(each["levels"]) if each["categorical"] else None for each in (row, other))
    # A category is stored by its place, so one list may only go on where the other ends.
    same_levels = all(a == b for a, b in zip(mine, theirs, strict=False)) if mine and theirs else mine == theirs
    if not same_levels or len({row["unit"], other["unit"]} - {None}) > 1:
        raise UserError(
            f"The mapping gives '{row['name']}' as {_kind(row)}, and the cohort '{other['cohort']}' has it as "
            f"{_kind(other)}. Declare it alike (new levels go last), or give it another name."
        )


def _kind(row: dict) -> str:
    return f"the levels {row['levels']}" if row["categorical"] else " in ".join(filter(None, ["a number", row["unit"]]))
