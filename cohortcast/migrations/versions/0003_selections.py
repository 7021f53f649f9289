"""Selections, the people of each run, and forecasts as of a date."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_SELECTION = "The selection's name"
# fmt: off


def _key(name: str, comment: str) -> sa.Column:
    return sa.Column(name, sa.String, nullable=False, comment=comment)


def _person() -> list[sa.Column]:
    return [_key("cohort", "The cohort's name"), _key("participant_id", "The person's id in the cohort, as text")]


def _step() -> list[sa.Column]:
    return [
        _key("selection", _SELECTION),
        sa.Column("step", sa.Integer, nullable=False, autoincrement=False, comment="The condition's place; step 0 is everyone"),
        sa.Column("condition", sa.String, comment="The condition as it was given; at step 0, where the people come from"),
        sa.Column("people", sa.Integer, nullable=False, comment="How many are left after it"),
    ]


def upgrade() -> None:
    op.create_table(
        "selections",
        _key("selection", _SELECTION),
        _key("drawn_from", "The cohorts and selections that it chooses from, as a JSON list"),
        _key("conditions", "Each condition's text, checked SQL and inputs, as a JSON list"),
        sa.PrimaryKeyConstraint("selection"),
        comment="One row per named group of people",
    )
    op.create_table(
        "selection_steps",
        *_step(),
        sa.PrimaryKeyConstraint("selection", "step"),
        comment="One row per condition of a selection, after step 0 for everyone",
    )
    op.create_table(
        "selection_members",
        _key("selection", _SELECTION),
        *_person(),
        sa.PrimaryKeyConstraint("selection", "cohort", "participant_id"),
        comment="One row per person who is in a selection now",
    )
    op.create_table(
        "run_steps",
        _key("run", "The run's name"),
        *_step(),
        sa.PrimaryKeyConstraint("run", "selection", "step"),
        comment="One row per step of each selection that a run used, as it was then",
    )
    op.create_table(
        "run_members",
        _key("run", "The run's name"),
        _key("selection", "The cohort or selection that the run was given, under which its scores stand"),
        *_person(),
        sa.PrimaryKeyConstraint("run", "selection", "cohort", "participant_id"),
        comment="One row per person of each cohort or selection that a run used, as it was then",
    )
    op.add_column("standing_forecasts", sa.Column("as_of", sa.Date, comment="The date by which what they use had been recorded; NULL if they use everything"))
    op.add_column("standing_forecasts", sa.Column("asked_at", sa.DateTime, comment="When they were asked for, in UTC; a person in several gets the latest"))
