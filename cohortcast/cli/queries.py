"""The command that runs a user's SQL."""

import sys
from itertools import chain

import click

from cohortcast.cli.common import (
    argument,
    command,
    option,
)
from cohortcast.console import printing

TABLE_ROWS = 1000


@command
@argument("query")
@option("--format", "format_", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
def sql(query: str, format_: str, db: str | None) -> None:
    """Run read-only SQL, such as "FROM leaderboard" or "SHOW TABLES"."""
    from cohortcast.schema.queries import executed

    with executed(query, db) as result:
        columns = [column[0] for column in result.description or ()]
        if format_ == "table":
            click.echo(printing.as_text(columns, result.fetchmany(TABLE_ROWS)))
            if result.fetchone():
                click.echo(f"Only the first {TABLE_ROWS:,} rows are shown. --format csv gives all.", err=True)
        else:
            rows = chain.from_iterable(iter(lambda: result.fetchmany(10_000), []))
            (printing.write_csv if format_ == "csv" else printing.write_json)(sys.stdout, columns, rows)
