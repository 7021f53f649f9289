"""Ids that differ only in spelling, such as 007 and 7. Whether they are one person is the user's to say."""

from itertools import groupby
from typing import NamedTuple

import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.schema import store
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render


class _Spelling(NamedTuple):
    """An id as one table has it."""

    key: str
    id: str
    is_new: bool
    source: int
    reading: int
    file: str


def define_key(con: Connection) -> None:
    """Give this connection's SQL the function `id_key`."""
    con.execute(render("id_key"))


def settle_spellings(
    con: Connection, ours: dict, choice: str | None, *, with_earlier: bool
) -> tuple[list[str], set[str]]:
    """Refuse, keep apart or unite the incoming ids that the cohort spells in several ways.

    Returns the notes, and the files whose ids were respelt.
    `with_earlier` says whether the source's earlier reading still counts. With "same" it always does, so
    that a person keeps their stored id.
    """
    with_earlier |= choice == "same"
    found = con.execute(render("spellings"), ours | {"with_earlier": with_earlier}).fetchall()
    apart, doubtful, united = [], [], dict[str, str]()
    for _, rows in groupby(map(_Spelling._make, found), lambda spelling: spelling.key):
        group = list(rows)
        ids, tables = {spelling.id for spelling in group}, dict[tuple, set[str]]()
        for spelling in group:
            tables.setdefault((spelling.source, spelling.reading, spelling.file), set()).add(spelling.id)
        most = max(map(len, tables.values()))
        if most == len(ids) or choice == "different":
            apart.append(group)
        elif choice == "same" and most == 1:
            united |= {spelling.id: group[0].id for spelling in group if spelling.is_new and spelling.id != group[0].id}
        else:
            doubtful.append(group)
    if doubtful:
        raise UserError(_question(doubtful, choice))
    respelt = _respell(con, united)
    notes = (
        [f"{len(united):,} id(s) are taken as other spellings of the cohort's, as --ids same says."] if united else []
    )
    if apart and choice != "different":
        notes.append(
            f"Some ids differ only in spelling but share a table, so they are different people: {_pairs(apart)}."
        )
    return notes, respelt


def _respell(con: Connection, united: dict[str, str]) -> set[str]:
    files = set[str]()
    if united:
        con.register("_united", pd.DataFrame({"spelling": list(united), "id": list(united.values())}))
        for table in ("incoming", "incoming_issues"):
            update = f"UPDATE {table} SET participant_id = id FROM _united WHERE participant_id = spelling"
            files.update(store.column(con, f"{update} RETURNING file"))
        con.unregister("_united")
    return files


def _pairs(groups: list[list[_Spelling]]) -> str:
    return some((" and ".join(map(repr, dict.fromkeys(spelling.id for spelling in group))) for group in groups), 3)


def _question(doubtful: list[list[_Spelling]], choice: str | None) -> str:
    first = doubtful[0][0]
    other = next(spelling for spelling in doubtful[0] if spelling.id != first.id)
    more = f" There are {len(doubtful):,} such ids." if len(doubtful) > 1 else ""
    if choice == "same":
        remedy = "A table has two of its spellings as two people, so it is not clear who is who. Spell them alike."
    else:
        remedy = "Pass --ids same if such ids are one person, or --ids different if they are not."
    return f"{first.file} has the id '{first.id}' and {other.file} has '{other.id}', spelt otherwise.{more} {remedy}"


def other_spellings(con: Connection, cohort: str, ids: list[str]) -> list[str]:
    """The cohort's ids that are spelt like these, but are not these."""
    query = """SELECT DISTINCT participant_id FROM stored_records
        WHERE cohort = $1 AND id_key(participant_id) IN (SELECT id_key(id) FROM unnest($2::VARCHAR[]) AS given (id))
            AND NOT list_contains($2, participant_id) ORDER BY 1"""
    return store.column(con, query, cohort, ids)
