"""The command line. It only parses and prints: each command calls the Python verb of the same name."""

import atexit
import gc
import sys

import click

# Each of these adds its commands.
from cohortcast.cli import data, forecasts, harmonising, queries, scales, scans, studies  # noqa: F401
from cohortcast.cli.common import cli
from cohortcast.console import printing
from cohortcast.errors import UserError


def main() -> None:
    # Searching all the libraries' objects for garbage at the exit is a tenth of a small command.
    atexit.register(gc.freeze)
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
