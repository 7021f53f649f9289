"""The group of commands, and the options that several of them share."""

import gc
from collections.abc import Callable
from typing import Any

import click

import cohortcast
from cohortcast.console import printing

option, argument = click.option, click.argument


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="cohortcast")
def cli() -> None:
    """From dementia cohort exports to a validated database, compared models and forecasts.

    Start with 'cohortcast demo', or with 'cohortcast inspect' on your export.
    """


def command(function: Callable[..., Any]) -> click.Command:
    with_db = option("--db", metavar="PATH", help="The database.  [default: COHORTCAST_DB, or cohortcast.duckdb]")
    return with_db(cli.command()(function))


def imported(verb: str) -> Callable[..., Any]:
    """A verb whose start-up matters. Imports make no garbage, and looking for some takes a fifth of their time."""
    gc.disable()
    try:
        return getattr(cohortcast, verb)
    finally:
        gc.freeze()
        gc.enable()


def show(result: object, next_step: str = "") -> None:
    click.echo(printing.printable(str(result)))
    if next_step:
        click.echo(f"Next: {next_step}", err=True)


seed = option("--seed", default=0, show_default=True, help="Seeds everything that is random.")
new_run = option("--run", metavar="NAME", help="The name to store the results under.")
stored_run = option("--run", required=True, metavar="NAME", help="The benchmark that trained the model.")
stored_model = option("--model", metavar="M", help="[default: the run's best in cross-validation]")
device = option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
workers = option("--workers", type=int, help="Processes to use.  [default: one per core]")
