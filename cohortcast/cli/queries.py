"""The command that runs a user's SQL."""

import sys

import click

import cohortcast
from cohortcast.cli.common import argument, command, option, show
from cohortcast.console import printing
from cohortcast.errors import UserError

TABLE_ROWS = 1000


@command
@argument("query")
@option("-o", "--output", metavar="FILE", help="Write a .csv, .parquet, .xlsx, .dta (Stata) or .sav (SPSS) file.")
@option("--format", "format_", type=click.Choice(["table", "csv", "json"]), help="How to print.  [default: table]")
def sql(query: str, output: str | None, format_: str | None, db: str | None) -> None:
    """Run read-only SQL, such as "FROM leaderboard" or "SHOW TABLES"."""
    from cohortcast.schema.queries import column_names, executed, streamed_rows

    if output is not None:
        if format_ and (format_ != "csv" or not output.lower().endswith(".csv")):
            raise UserError("With -o, the file's suffix gives the format. Leave out --format.")
        show(cohortcast.sql(query, output, db=db))
        return
    with executed(query, db) as result:
        columns = column_names(result)
        if format_ in (None, "table"):
            click.echo(printing.as_text(columns, result.fetchmany(TABLE_ROWS)))
            if result.fetchone():
                click.echo(f"Only the first {TABLE_ROWS:,} rows are shown. --format csv or -o gives all.", err=True)
        else:
            (printing.write_csv if format_ == "csv" else printing.write_json)(
                sys.stdout, columns, streamed_rows(result)
            )
