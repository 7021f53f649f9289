"""The command line. It only parses and prints: each command calls the Python verb of the same name."""

import shlex
import sys
from collections.abc import Callable
from itertools import chain
from typing import Any

import click

import cohortcast
from cohortcast.console import printing
from cohortcast.errors import UserError, require_known

TABLE_ROWS = 1000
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


def show(result: object, next_step: str = "") -> None:
    click.echo(printing.printable(str(result)))
    if next_step:
        click.echo(f"Next: {next_step}", err=True)


def _pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in text for text in texts):
        raise click.BadParameter("write it as NAME=CHOICE")
    return dict(text.split("=", 1) for text in texts)


seed = option("--seed", default=0, show_default=True, help="Seeds everything that is random.")
new_run = option("--run", metavar="NAME", help="The name to store the results under.")
stored_run = option("--run", required=True, metavar="NAME", help="The benchmark that trained the model.")
stored_model = option("--model", metavar="M", help="[default: the run's best in validation]")
device = option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
workers = option("--workers", type=int, help="Processes to use.  [default: one per core]")


@command
def demo(**arguments: Any) -> None:
    """Run everything on small simulated cohorts. It needs no data and no network."""
    show(cohortcast.demo(**arguments))


@command
@argument("path")
@option("--encoding", default="utf-8", show_default=True, help="The text encoding, such as cp1252.")
def inspect(path: str, encoding: str, db: str | None) -> None:
    """Say which adapter fits an export and which tables it has, or draft a mapping. Writes nothing."""
    found = cohortcast.inspect(path, encoding=encoding)
    ready = found.adapter and not found.survey.problem and not found.draft
    show(found, shlex.join(["cohortcast", "ingest", str(found.adapter), path, "--cohort", "NAME"]) if ready else "")


@command
@argument("adapter")
def mapping(adapter: str, db: str | None) -> None:
    """Print a built-in adapter's mapping, to read or to adapt."""
    from cohortcast.etl.registry import MAPPINGS

    click.echo(MAPPINGS[require_known("mapping", adapter, MAPPINGS)].read_text(encoding="utf-8"), nl=False)


@command
@argument("adapter")
@argument("path")
@option("--cohort", required=True, metavar="NAME", help="The cohort to create or add to.")
@option("--replace", is_flag=True, help="This once, drop the visits and measures that this source no longer has.")
@option("--always", is_flag=True, help="With --replace: drop such visits at every later reading too.")
@option("--append", is_flag=True, help="Keep the visits that this source no longer has.")
@option("--in-place-of", metavar="PATH", help="An earlier source, which this one replaces.")
@option("--ids", type=click.Choice(["same", "different"]), help="Whether ids such as 007 and 7 are one person.")
@option("--ignore", multiple=True, metavar="NAME", help="A file, folder, sheet or column to leave unread. Repeatable.")
@option("--strict", is_flag=True, help="Refuse the source if any cell or row is bad.")
@option("--option", "options", multiple=True, callback=_pairs, metavar="NAME=CHOICE", help="A judgement call.")
@option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read dates such as 01/02/2020.")
@option(
    "--date-origin", type=click.Choice(["excel", "sas", "unix"]), help="Whose day 0 dates such as 21612 count from."
)
@option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where numbers such as 1,234 leave doubt.")
@option("--encoding", help="The text encoding, such as cp1252.  [default: utf-8]")
@option("--scans", metavar="FILE", help="For freesurfer: the list of whose scan each is, if not in the folder.")
@option("--simulated", is_flag=True, help="Label the cohort, and all results on it, as simulated.")
def ingest(**arguments: Any) -> None:
    """Load an export into a cohort.

    ADAPTER is table, adni, aibl, oasis2, oasis3, nacc, macc, bids, freesurfer, paquid, an installed
    plug-in, or the path of a mapping file. PATH is a file, a folder or a zip.
    """
    cohort = shlex.quote(arguments["cohort"])
    show(
        cohortcast.ingest(**arguments),
        f"cohortcast benchmark --train {cohort}, or forecast --cohort {cohort} --from FILE",
    )


@command
@argument("name")
@argument("expression", required=False)
@option("--description", metavar="TEXT")
@option("--unit", metavar="TEXT")
@option("--minimum", type=float, help="A lower result is missing.")
@option("--maximum", type=float, help="A higher result is missing.")
@option("--delete", is_flag=True, help="Remove the definition and its values.")
def define(**arguments: Any) -> None:
    """Work out a measure in SQL from others at the same visit, such as "adas_memory + adas_language".

    'cohortcast sql "FROM measures"' lists the names. Put -- before an expression that starts with a minus.
    """
    show(cohortcast.define(**arguments))


@command
@argument("name")
@option("--from", "from_", required=True, metavar="A[,B]", help="The cohorts, or selections, to choose from.")
@option("--where", multiple=True, metavar="CONDITION", help="SQL over a person's baseline. Repeatable.")
def select(**arguments: Any) -> None:
    """Name a group of people, and count who is left after each condition.

    NAME then works wherever a cohort's does. A condition reads the measures at the first timepoint with a
    diagnosis, as in --where "diagnosis = 'MCI'" --where "age < 80".
    """
    show(cohortcast.select(**arguments), f"cohortcast benchmark --train {shlex.quote(arguments['name'])}")


@command
@option("--train", required=True, metavar="A[,B]", help="The cohorts or selections to cross-validate on.")
@option("--test", default="", metavar="X,Y", help="The cohorts that every fold's model forecasts.")
@option("--models", metavar="M,N", help="The models.  [default: all that are built in]")
@new_run
@option("--budget", type=click.Choice(["quick", "paper"]), default="quick", show_default=True)
@option("--folds", type=int, help="[default: 5 for quick, 20 for paper]")
@option("--trials", type=int, help="Tuning trials per fold.  [default: none for quick, as published for paper]")
@seed
@device
@option("--targets", default="", metavar="T,U", help="diagnosis, or any numeric measures.  [default: the paper's]")
@option("--markers", default="", metavar="A,B", help="More measures for the L2C features, such as adas13,fdg.")
@option("--landmark", type=float, metavar="MONTHS", help="What is known by then predicts the rest.  [default: half]")
@option("--importance", is_flag=True, help="Also measure each measure's permutation importance.")
@option("--leave-one-out", is_flag=True, help="One run per training cohort, tested on it and trained on the rest.")
@option("--precision", type=click.Choice(["auto", "float32"]), default="auto", help="auto: bfloat16 where native.")
@option("--cluster", metavar="ADDRESS", help="A Dask scheduler to run the folds on.")
@option("--in-flight", default=1, show_default=True, help="Trials of one fold that a network trains at once.")
@workers
def benchmark(**arguments: Any) -> None:
    """Train and compare models, and print the leaderboard.

    The models are carry-forward, l2c-xgbnw, l2c-xgbw, l2c-fnn, minimal-rnn, ad-map, l2c-delta, mixed and any
    installed plug-in. An interrupted run resumes when the same command is given again.
    """
    show(cohortcast.benchmark(**arguments), "cohortcast report -o report.html, or cohortcast forecast")


@command
@option("--cohort", required=True, metavar="NAME", help="Whom to forecast: a cohort or a selection.")
@option("--run", metavar="NAME", help="The benchmark whose fold models are averaged.")
@stored_model
@option("--from", "from_", metavar="FILE", help="An exported model, in place of --run.")
@option("--months", default=120, show_default=True, help="How far ahead of each person's last visit.")
@option("--as-of", metavar="YYYY-MM-DD", help="Use only what was recorded by this date, and count the months from it.")
def forecast(**arguments: Any) -> None:
    """Store monthly forecasts from each person's whole history."""
    show(cohortcast.forecast(**arguments), 'cohortcast sql "FROM dementia_risk", or "FROM forecast_values"')


@command
@stored_run
@stored_model
@argument("file")
def export(**arguments: Any) -> None:
    """Write a trained model to one file, for someone who lacks the training data."""
    card = cohortcast.export(**arguments)
    show(
        f"Wrote {card['model']} ({len(card['folds'])} fold models) to {arguments['file']}.",
        "cohortcast forecast --from FILE --cohort NAME",
    )


@command
@option("--cohort", required=True, metavar="NAME", help="Whom to forecast: a cohort or a selection.")
@stored_run
@stored_model
@option("-o", "--output", required=True, metavar="FILE", help="Such as TADPOLE_Submission_Team.csv.")
@option("--start", metavar="YYYY-MM", help="The first month.  [default: after the cohort's last visit]")
@option("--months", default=60, show_default=True)
@option("--truth", metavar="FILE", help="Later visits in the layout of TADPOLE's D4, to score against.")
def tadpole(**arguments: Any) -> None:
    """Write forecasts in TADPOLE's submission layout, and give its BCA, WES and CPA."""
    scores = cohortcast.tadpole(**arguments)
    show(printing.as_text(["metric", "value"], scores.items()) if scores else f"Wrote {arguments['output']}.")


@command
@option("--cohort", required=True, metavar="NAME", help="The cohort or selection to cross-validate on.")
@option("--horizon", default="36", show_default=True, metavar="MONTHS", help="One, or several as in 12,24,36.")
@option("--features", metavar="SET,SET", help="Feature sets to compare.  [default: base,base+ravlt]")
@option("--splits", default=250, show_default=True, help="Stratified 80/20 splits.")
@option("--test", default="", metavar="X,Y", help="Cohorts that every split's classifiers are applied to.")
@option("--images", metavar="DIR", help="A Clinica CAPS folder, or a table of NIfTI paths.")
@option(
    "--image-filter",
    default="",
    metavar="WORDS",
    help="What a CAPS path must hold, where the default maps will not do, such as group-mine,fwhm-8mm.",
)
@option("--smooth", default=0.0, metavar="MM", help="Smooth the maps by this FWHM; the paper used 4.")
@option("--paper-tables", is_flag=True, help="Run the paper's Tables 2 to 8, beside its figures.")
@new_run
@seed
@workers
def conversion(**arguments: Any) -> None:
    """Study who with MCI reaches AD dementia.

    A feature set joins these with +: base, ravlt, logmem, adas, apoe, amyloid, volumes, t1-score,
    fdg-score, scores, or any numeric column of timepoints, as in base+ravlt+plasma_ptau217.
    """
    show(cohortcast.conversion(**arguments), "cohortcast report -o report.html")


@command
@option("--run", metavar="NAME[,NAME]", help="[default: the latest benchmark and the latest conversion study]")
@option("-o", "--output", required=True, metavar="FILE.html")
@option("--participants", default="", metavar="ID,ID", help="Also plot these people, as ID or COHORT:ID.")
@option("--files", metavar="DIR", help="Also save each figure as SVG and PDF, and each table as CSV.")
def report(**arguments: Any) -> None:
    """Write one self-contained page. With no run in the database it is a data-quality report."""
    show(f"Wrote {cohortcast.report(**arguments)}")


@command
@option("--cohort", required=True, metavar="NAME", help="The cohort to adapt the model to.")
@option("--from", "from_", required=True, metavar="FILE", help="An exported model.")
@option("-o", "--output", required=True, metavar="FILE", help="The adapted model.")
@option("--share", default=0.5, show_default=True, help="The share of people to fit on; the rest are scored.")
@seed
def recalibrate(**arguments: Any) -> None:
    """Adapt an exported model to a cohort, and show its scores there before and after."""
    show(cohortcast.recalibrate(**arguments), "cohortcast forecast --from FILE --cohort NAME")


@command
def refresh(db: str | None) -> None:
    """Re-read the sources that changed, and renew the forecasts that they affect."""
    show(cohortcast.refresh(db=db))


@command
@option("--cron", required=True, metavar="EXPR", help="When to refresh, such as '30 2 * * *' or @daily.")
@option("--timezone", metavar="ZONE", help="Such as Europe/Paris.  [default: this machine's]")
def schedule(**arguments: Any) -> None:
    """Serve refresh as a scheduled Prefect deployment, until interrupted."""
    cohortcast.schedule(**arguments)


@command
@option("--cohort", required=True, metavar="NAME")
@argument("ids", metavar="ID...", nargs=-1, required=True)
def withdraw(**arguments: Any) -> None:
    """Remove people and all their rows, and keep them out of later ingests."""
    show(f"Withdrew {cohortcast.withdraw(**arguments):,} participant(s). Backups and source files still hold them.")


@command
@option("--cohort", required=True, metavar="NAME")
@option("--source", metavar="PATH", help="Only what this source gave, as 'cohortcast sources' lists it.")
def remove(**arguments: Any) -> None:
    """Delete a cohort or a selection, or what one source gave a cohort. Finished runs keep their results."""
    show(cohortcast.remove(**arguments))


@command
@option("--delete", metavar="NAME", help="Remove this run, with its results and forecasts.")
def runs(**arguments: Any) -> None:
    """List the runs, finished or not."""
    show(printing.frame_as_text(cohortcast.runs(**arguments)))


@command
@option("--forget", metavar="PATH", help="Keep this source's data, but stop refresh from reading it.")
def sources(**arguments: Any) -> None:
    """List the files and folders that were ingested."""
    show(printing.frame_as_text(cohortcast.sources(**arguments)))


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


def main() -> None:
    try:
        cli()
    except UserError as error:
        sys.exit(f"Error: {printing.printable(str(error))}")
    except (OSError, UnicodeEncodeError) as error:
        click.echo(f"Error: {error}. Check the disk and the path, or set PYTHONUTF8=1.", err=True)
        # Otherwise the exit fails again, on what is still unwritten.
        sys.stdout = None  # type: ignore[assignment]
        sys.exit(1)
    except RuntimeError as error:
        # This is how DuckDB passes on Ctrl-C.
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        sys.exit("Aborted!")
