"""Keeping a migration from replacing or losing what a user made in the same file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from cohortcast.errors import UserError, some
from cohortcast.schema.connections import Connection, identifier, literal, rows
from cohortcast.schema.tables import metadata
from cohortcast.schema.views import VIEWS

# What each format made, so that everything else in such a database is the user's. The newest format needs no entry.
MADE_BY = {
    "0001": {
        "table": """
            alembic_version cohort_comparisons cohorts comparisons conversion_calibration conversion_comparisons
            conversion_inclusion conversion_labels conversion_predictions conversion_risks conversion_scores
            data_issues fitted_models forecasts importances l2c_features markers missing_images monitoring
            participants predictions records runs scores source_files sources splits stale_forecasts
            standing_forecasts timepoints trials weight_maps withdrawals""",
        "view": """
            baselines cohort_summary conversion_reference conversion_summary dementia_risk leaderboard live_error
            provenance reference_comparison reference_scores""",
    },
}
_OBJECTS = """
    SELECT if(table_type = 'VIEW', 'view', 'table'), table_name FROM information_schema.tables
    WHERE table_catalog = current_database() AND table_schema = 'main' ORDER BY table_name"""


def require_free_names(con: Connection, path: Path, found: str | None) -> None:
    """Refuse if a table or view of the user's has a name that the current format, or one on the way to it, takes."""
    taken = {"alembic_version", *metadata.tables, *VIEWS}
    for format_, made in MADE_BY.items():
        if format_ > (found or ""):
            taken.update(*map(str.split, made.values()))
    clashes = [
        (kind, name)
        for kind, name in con.execute(_OBJECTS).fetchall()
        if name.lower() in taken and name not in _made(found, kind)
    ]
    if clashes:
        kind, name = clashes[0]
        rename = f"ALTER {kind.upper()} {name} RENAME TO my_{name}"
        raise UserError(
            f"{path} {'holds' if found else 'is not a cohortcast database, and holds'} your own "
            f"{some((f'{kind} {name}' for kind, name in clashes), 20)}. cohortcast needs "
            f"{'those names' if clashes[1:] else 'that name'} for itself, and has changed nothing. "
            f"{'Rename' if found else 'Give --db a new file, or rename'} yours in a DuckDB client, as in: {rename}"
        )


@contextmanager
def indexes_set_aside(con: Connection, path: Path, found: str | None) -> Iterator[None]:
    """A user's index on a table of ours would block a change to that table, or be dropped with it."""
    indexes = rows(con, "FROM duckdb_indexes() WHERE schema_name = 'main'")
    indexes = [index for index in indexes if index["table_name"] in _made(found, "table")]
    for index in indexes:
        con.execute(f"DROP INDEX {identifier(index['index_name'])}")
    yield
    for index in indexes:
        name = identifier(index["index_name"])
        try:
            con.execute(index["sql"])
        except duckdb.ProgrammingError:
            raise UserError(
                f"Your index {name} in {path} is on a column that has since changed. Drop it in a DuckDB client."
            ) from None
        if index["comment"] is not None:
            con.execute(f"COMMENT ON INDEX {name} IS {literal(index['comment'])}")


def _made(found: str | None, kind: str) -> list[str]:
    return MADE_BY[found][kind].split() if found else []
