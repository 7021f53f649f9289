"""The tables that hold named groups of people, and whom each run found in them."""

import sqlalchemy as sa

from cohortcast.schema.columns import column, person, table
from cohortcast.schema.run_tables import run_name


def _selection(comment: str = "The selection's name") -> sa.Column:
    return column("selection", "text", comment)


def _step() -> list[sa.Column]:
    return [
        _selection(),
        column("step", "integer", "The condition's place; step 0 is everyone"),
        column("condition", "text", "The condition as it was given; at step 0, where the people come from"),
        column("people", "integer", "How many are left after it", required=True),
    ]


table(
    "selections",
    "One row per named group of people",
    "selection",
    _selection(),
    column("drawn_from", "text", "The cohorts and selections that it chooses from, as a JSON list", required=True),
    column("conditions", "text", "Each condition's text, checked SQL and inputs, as a JSON list", required=True),
)

table("selection_steps", "One row per condition of a selection, after step 0 for everyone", "selection step", *_step())

table(
    "selection_members",
    "One row per person who is in a selection now",
    "selection cohort participant_id",
    _selection(),
    *person(),
)

table(
    "run_steps",
    "One row per step of each selection that a run used, as it was then",
    "run selection step",
    run_name(),
    *_step(),
)

table(
    "run_members",
    "One row per person of each cohort or selection that a run used, as it was then",
    "run selection cohort participant_id",
    run_name(),
    _selection("The cohort or selection that the run was given, under which its scores stand"),
    *person(),
)
