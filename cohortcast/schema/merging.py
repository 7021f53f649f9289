"""The steps from records to timepoints, which storing and cutting a history share."""

from cohortcast.schema.catalogue import PERSON_FIELDS, VISIT_FIELDS
from cohortcast.schema.connections import Connection, filled_columns
from cohortcast.schema.templates import render

# Once `merge` has run, the query of each name gives that table's rows.
MERGED_TABLES = ("participants", "timepoints", "markers")


def temporary(con: Connection, name: str, query: str, parameters: object = None) -> None:
    con.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}", parameters)


def merge(con: Connection, placed: str | None = None) -> list[str]:
    """Place the records of the temporary table `batch`, or take these places, and merge them.

    Returns the fields that are present.
    """
    present = filled_columns(con, "batch", [*VISIT_FIELDS, *PERSON_FIELDS, "unstaged"])
    if "unstaged" in present:
        present = list(dict.fromkeys([*present[:-1], "diagnosis"]))
    temporary(con, "placed", placed or render("placed", records="batch"))
    temporary(con, "merged", render("merged", present=present))
    temporary(con, "contested", render("contested"))
    return present
