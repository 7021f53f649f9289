"""Tests on one scale: crosswalks, the equivalents that they give, and the amyloid cut-offs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cohortcast.errors import UserError, require_between, require_known
from cohortcast.schema.catalogue import CATALOGUE, SCALES
from cohortcast.schema.connections import Connection, column, rows
from cohortcast.schema.measures import all_measures, with_measures
from cohortcast.schema.templates import render

if TYPE_CHECKING:
    import pandas as pd

Points = list[tuple[float, float]]


@dataclass
class Equivalents:
    """How many `people` of a cohort have one by a crosswalk, and for how many of them education is `unknown`."""

    cohort: str
    measure: str
    from_measure: str
    reference: str | None
    people: int
    unknown: int

    @property
    def crosswalk(self) -> str:
        return f"{self.measure} from {self.from_measure}" + (f", by {self.reference}" if self.reference else "")

    def __str__(self) -> str:
        taken = self.from_measure.replace("moca_adjusted", "their MoCA with the point for education")
        unknown = f" Education is not known for {self.unknown:,} people, whose MoCA is taken as it is."
        return (
            f"{self.cohort} has {self.people:,} people with a visit that lacks {self.measure}, where histories hold "
            f"the equivalent of {taken}. It is never scored; see the table equivalents.{unknown * bool(self.unknown)}"
        )


def convert(con: Connection, whose: str = "true", table: str = "equivalents") -> None:
    """Add the equivalents of the people who meet the condition `whose`. A user's crosswalk goes before ours."""
    visits = f"(FROM timepoints JOIN participants USING (cohort, participant_id) WHERE {whose})"
    crosswalks = """SELECT from_measure, to_measure, list(from_value), list(to_value) FROM crosswalks
        GROUP BY from_measure, to_measure, built_in ORDER BY built_in, from_measure"""
    for from_measure, to_measure, listed, equivalents in con.execute(crosswalks).fetchall():
        names = {"from_measure": from_measure, "to_measure": to_measure}
        query = render("equivalents", visits=with_measures(con, visits, names.values()), table=table, **names)
        con.execute(
            f"INSERT INTO {table} BY NAME {query}",
            {"measure": to_measure, "listed": listed, "equivalents": equivalents},
        )


def measures_converted(con: Connection) -> list[str]:
    return column(con, "SELECT from_measure FROM crosswalks UNION SELECT to_measure FROM crosswalks")


def require_convertible(con: Connection, from_measure: str, to_measure: str) -> None:
    measures, defined = all_measures(con), column(con, "SELECT name FROM defined_measures")
    scores = [name for name, own in measures.items() if own.kind == "number" and own.part != "mri"]
    for name in (from_measure, to_measure):
        if name in defined or (name in measures and name not in scores):
            raise UserError(
                f"A crosswalk links numbers as they were recorded: no volume, category or defined '{name}'."
            )
        require_known("measure", name, scores)
    if from_measure == to_measure:
        raise UserError("A crosswalk links two different measures.")


def set_crosswalk(con: Connection, from_measure: str, to_measure: str, points: Points, reference: str | None) -> None:
    """Add a crosswalk, or replace one. With no `points` it is switched off."""
    if not points:
        _require_listed(con, "crosswalks", from_measure, to_measure)
    elif limits := all_measures(con)[to_measure].limits:
        for _, equivalent in points:
            require_between(f"An equivalent {to_measure}", equivalent, *limits)
    row = [from_measure, to_measure, json.dumps(points), reference]
    con.execute("INSERT OR REPLACE INTO own_crosswalks VALUES (?, ?, ?, ?)", row)


def forget_crosswalk(con: Connection, from_measure: str, to_measure: str) -> None:
    _require_listed(con, "own_crosswalks", from_measure, to_measure)
    con.execute("DELETE FROM own_crosswalks WHERE from_measure = ? AND to_measure = ?", [from_measure, to_measure])


def _require_listed(con: Connection, table: str, from_measure: str, to_measure: str) -> None:
    listed = column(con, f"SELECT DISTINCT from_measure || ' ' || to_measure FROM {table} ORDER BY 1")
    require_known(table.replace("_", " ").removesuffix("s"), f"{from_measure} {to_measure}", listed)


def cohorts_with(con: Connection, measure: str) -> list[str]:
    """Those whose equivalents a crosswalk from this measure can change."""
    names = [measure, measure.removesuffix("_adjusted")]
    return column(con, "SELECT DISTINCT cohort FROM observations WHERE list_contains(?, measure) ORDER BY 1", names)


def count_equivalents(con: Connection, cohorts: list[str], measures: list[str] | None = None) -> list[Equivalents]:
    """For each cohort and crosswalk that gives it any, of these measures or of all."""
    query = """SELECT cohort, measure, from_measure, reference, count(DISTINCT participant_id) AS people
            , count(DISTINCT participant_id) FILTER (education_unknown) AS unknown
        FROM equivalents
        JOIN (SELECT DISTINCT from_measure, to_measure AS measure, reference FROM crosswalks)
            USING (from_measure, measure)
        WHERE list_contains(?, cohort) GROUP BY ALL ORDER BY ALL"""
    return [Equivalents(**row) for row in rows(con, query, cohorts) if measures is None or row["measure"] in measures]


def describe_equivalents(con: Connection, cohorts: list[str], measures: list[str] | None = None) -> list[str]:
    return [*map(str, count_equivalents(con, cohorts, measures))]


def set_cutoff(con: Connection, measure: str, cutoff: float | None) -> None:
    """With no `cutoff`, the published one holds again."""
    require_known("measure of amyloid", measure, SCALES["amyloid"])
    con.execute("DELETE FROM own_cutoffs WHERE measure = ?", [measure])
    if cutoff is not None:
        require_between(f"The cut-off of {measure}", cutoff, *CATALOGUE[measure].limits or ())
        con.execute("INSERT INTO own_cutoffs VALUES (?, ?)", [measure, cutoff])


def read_cutoffs(con: Connection) -> pd.DataFrame:
    return con.execute("SELECT * EXCLUDE (precedence) FROM amyloid_cutoffs").df()


def describe_cutoffs(con: Connection) -> str:
    rules = ["{measure} {positive} {cutoff:g}".format(**row) for row in rows(con, "FROM amyloid_cutoffs")]
    return f"Amyloid is positive by the first of these that a visit has: {', '.join(rules)}."
