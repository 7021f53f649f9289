"""The commands that put tests on one scale."""

from typing import Any

import cohortcast
from cohortcast.cli.common import argument, command, option, show
from cohortcast.console import printing


@command
@argument("from_measure", metavar="FROM")
@argument("to_measure", metavar="TO")
@argument("file", required=False)
@option("--reference", metavar="TEXT", help="Where it was published.")
@option("--off", is_flag=True, help="Stop using this crosswalk.")
@option("--delete", is_flag=True, help="Forget your own crosswalk or --off, so that any built-in one holds again.")
def crosswalk(**arguments: Any) -> None:
    """Let the measure FROM stand in for TO in histories. FILE has a column named after each.

    'cohortcast sql "FROM crosswalks"' lists those in use.
    """
    show(cohortcast.crosswalk(**arguments), "cohortcast refresh, to renew any forecasts")


@command
@argument("measure")
@argument("value", type=float, required=False)
@option("--delete", is_flag=True, help="Go back to the published cut-off.")
def cutoff(**arguments: Any) -> None:
    """Change the value at which av45, pib, centiloid or csf_abeta42 counts as amyloid-positive."""
    show(printing.frame_as_text(cohortcast.cutoff(**arguments)))
