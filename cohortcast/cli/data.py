"""The commands that bring data in, keep it current and take it out again."""

import shlex
from typing import Any

import click

import cohortcast
from cohortcast.cli.common import (
    argument,
    command,
    imported,
    option,
    show,
)
from cohortcast.console import printing
from cohortcast.errors import require_known


def _pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in text for text in texts):
        raise click.BadParameter("write it as NAME=CHOICE")
    return dict(text.split("=", 1) for text in texts)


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

    ADAPTER is table, adni, aibl, oasis2, oasis3, nacc, macc, bids, freesurfer, paquid, paq1000,
    paquid2561, threec, an installed plug-in, or the path of a mapping file. PATH is a file, a folder or a zip.
    """
    cohort = shlex.quote(arguments["cohort"])
    show(
        imported("ingest")(**arguments),
        f"cohortcast benchmark --train {cohort}, or forecast --cohort {cohort} --from FILE",
    )


@command
def refresh(db: str | None) -> None:
    """Re-read the sources that changed, and renew the forecasts that they affect."""
    show(imported("refresh")(db=db))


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
@option("--forget", metavar="PATH", help="Keep this source's data, but stop refresh from reading it.")
def sources(**arguments: Any) -> None:
    """List the files and folders that were ingested."""
    show(printing.frame_as_text(cohortcast.sources(**arguments)))
