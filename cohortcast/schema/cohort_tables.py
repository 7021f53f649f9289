"""The tables that hold cohorts: what arrived, and what is derived from it."""

import sqlalchemy as sa

from cohortcast.schema.catalogue import (
    CATALOGUE,
    COVARIATES,
    DATE_ORDERS,
    L2C_FEATURES,
    L2C_TARGETS,
    LATER_FIELDS,
    SETTINGS,
    VISIT_FIELDS,
)
from cohortcast.schema.columns import cohort, column, measure, person, table

_SOURCE = "The source's number in its cohort; a higher one wins"
_READING = "Which reading of the source gave this row"
_LINE = "The row's number in the file, as a spreadsheet shows it"
_FILE = "The file's name within its source"


class _NumbersByName(sa.types.UserDefinedType):
    cache_ok = True

    def get_col_spec(self, **_: object) -> str:
        return "MAP(VARCHAR, DOUBLE)"


def _field(name: str) -> sa.Column:
    """DuckDB cannot add a CHECK to a table that exists, so a later field's limits hold only at ingest."""
    return column(name, CATALOGUE[name].kind, CATALOGUE[name].comment) if name in LATER_FIELDS else measure(name)


table(
    "cohorts",
    "One row per cohort",
    "cohort",
    cohort(),
    column("simulated", "boolean", "True if the data came from the simulator", required=True),
    column("date_order", "text", "How its files write dates such as 01/02/2020", levels=DATE_ORDERS),
    column("options", "text", "The judgement calls in force, as JSON", required=True),
    column("ids", "text", "Whether ids that differ only in spelling are the same person; NULL until the user says"),
    column("rules", "integer", "The version of the rules by which its timepoints were derived"),
)

table(
    "sources",
    "One row per file or folder that was ingested into a cohort",
    "cohort source",
    cohort(),
    column("source", "integer", _SOURCE),
    column("path", "text", "Where it is", required=True),
    column("adapter", "text", "The adapter's name, or the mapping file's path", required=True),
    column("settings", "text", "The options that it is read with, as JSON", required=True),
    column(
        "on_vanish",
        "text",
        "What a new reading does about visits that are no longer in the source",
        required=True,
        levels=("refuse", "replace", "append"),
    ),
    column("watched", "boolean", "Whether refresh reads it", required=True),
    column("reading", "integer", "How many times it has been loaded", required=True),
    column("fingerprint", "text", "A hash of its files, its adapter and its options", required=True),
    column("notes", "text", "What the adapter assumed or left out, as a JSON list", required=True),
    column("read_at", "timestamp", "When it was last loaded, in UTC", required=True),
    column("home", "text", "The database's folder when the paths were stored; what lies under it moves with it"),
    column("own_date_order", "text", "The order of dates that it proved, or that the user gave"),
    column("from_simulator", "boolean", "True if the data came from the simulator"),
    column("rules", "integer", "The version of the rules by which it was read"),
)

table(
    "source_files",
    "One row per file and reading that still gives records",
    "cohort source reading file",
    cohort(),
    column("source", "integer", _SOURCE),
    column("reading", "integer", _READING),
    column("file", "text", _FILE),
    column("sha256", "text", "The hash of the file's bytes", required=True),
    column("read_at", "timestamp", "When it was read, in UTC", required=True),
    column("arrival", "integer", "The file's place in the order in which its source's files arrived"),
    column("size", "number", "The file's size in bytes"),
    column("fields", "text", "The fields that it has columns for, separated by spaces"),
    column("memo", "text", "What lets the next reading take over its rows, as JSON; NULL if it must be read again"),
)

table(
    "unread",
    "One row per file, sheet, column, row or cell of a source that was left out, though nothing is wrong with it",
    "",
    cohort(),
    column("source", "integer", _SOURCE, required=True),
    column("file", "text", f"{_FILE}, or a pattern that stands for many", required=True),
    column("line", "integer", f"{_LINE}; NULL for a whole file or column"),
    column("column_name", "text", "The column; NULL for a whole file or row"),
    column("reason", "text", "Why it was left out", required=True),
)

STORED_RECORDS = table(
    "stored_records",
    "One row per visit, scan or person as it arrived, checked but not merged, and one for its measures of your own",
    "cohort source position",
    *person(),
    column("source", "integer", _SOURCE),
    column("position", "integer", "The row's place in its source; a higher one wins"),
    column("reading", "integer", _READING, required=True),
    column("file", "text", _FILE, required=True),
    column("line", "integer", _LINE, required=True),
    *(_field(name) for name in CATALOGUE if name != "participant_id"),
    sa.Column("marker_values", _NumbersByName(), comment="The measures that a mapping declares", info={"check": None}),
    column("source_table", "text", "The adapter's table that the row belongs to"),
    column("cells", "text", "The cells that were decoded or converted, as they were: a line of field=text for each"),
)

table(
    "data_issues",
    "One row per rejected cell or row, per finding of the checks across rows, and per value overruled or deleted",
    "",
    cohort(),
    column("file", "text", _FILE),
    column("line", "integer", _LINE),
    column("column_name", "text", "The column; NULL if the whole row is at fault"),
    column("value", "text", "What the cell held"),
    column("problem", "text", "What is wrong", required=True),
    column(
        "action",
        "text",
        "blanked: stored as missing; dropped: the row or value is unused; flagged: kept as it is; "
        "overruled: a later file's value is used; deleted: it was stored, and a new reading no longer has it",
        required=True,
        levels=("blanked", "dropped", "flagged", "overruled", "deleted"),
    ),
    column("kind", "text", "The check that found it", required=True),
    column("participant_id", "text", "Whose row it is, where known"),
    column("source", "integer", _SOURCE, required=True),
    column("reading", "integer", "The reading that found it; NULL for a check across rows"),
)

table(
    "participants",
    "One row per person",
    "cohort participant_id",
    *person(),
    *map(measure, COVARIATES),
    column("died", "boolean", "False if no death is recorded; NULL if the cohort records none, or it is unreadable"),
    column("death_month_earliest", "number", "The earliest month in which they can have died; NULL if not known"),
    column("death_month_latest", "number", "The latest such month; the same, if the time is exact"),
    column("last_contact_month_earliest", "number", "The last month at which they were surely alive"),
    column("last_contact_month_latest", "number", "The latest month in which the last contact or visit can have been"),
)

table(
    "timepoints",
    "One row per visit, with its scans and samples merged in",
    "cohort participant_id month",
    *person(),
    column("month", "number", "Months (days / 30.4375) since the first timepoint", limits=(0, 4000)),
    measure("visit_date"),
    measure("age"),
    *map(_field, VISIT_FIELDS + SETTINGS),
    measure("visit_code"),
    column(
        "clock_day",
        "number",
        "Days since 1970, month 0 or birth; it holds when an earlier visit arrives",
        required=True,
    ),
)

table(
    "markers",
    "One row per timepoint and measure of the user's own: declared by a mapping, or defined",
    # A key's index would cost more time and memory than the values themselves.
    "",
    *person(),
    column("month", "number", "The timepoint's month", required=True),
    column("marker", "text", "The measure's name", required=True),
    column("value", "number", "Its value; for a category, its place among the levels, from 0", required=True),
)

table(
    "withdrawals",
    "One row per person who was withdrawn and is kept out of later ingests",
    "cohort id_sha256",
    cohort(),
    column("id_sha256", "text", "The hash of the person's id"),
    column("withdrawn_at", "timestamp", "When, in UTC", required=True),
    column("key_sha256", "text", "The hash of what all spellings of the id share; NULL if it is not known"),
)

table(
    "withdrawal_origins",
    "One row per path and file of a cohort with withdrawals, by which its data is known under another name",
    "cohort sha256",
    cohort(),
    column("sha256", "text", "The hash of the path, or of the file's bytes"),
)

table(
    "l2c_features",
    "One row per pair of a history and a later visit",
    # No key, as in `markers`.
    "",
    *person(),
    column("history_month", "number", "Month of the last visit in the history", required=True),
    *(column(name, "number", comment, required=name == "target_month") for name, comment in L2C_FEATURES.items()),
    measure("diagnosis", prefix="target_"),
    *(column(f"target_{name}", "number", each.comment, limits=each.limits) for name, each in L2C_TARGETS.items()),
)
