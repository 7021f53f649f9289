"""The commands that remove site effects."""

from typing import Any

import click

import cohortcast
from cohortcast.cli.common import argument, command, option, show
from cohortcast.console import printing


@command
@argument("name")
@option("--cohorts", required=True, metavar="A[,B]", help="Cohorts or selections.")
@option("--measures", required=True, metavar="M,N", help="Numeric measures, or families such as '*_thickness'.")
@option("--by", type=click.Choice(["site", "scanner", "cohort"]), default="site", show_default=True)
@option("--keep", default="age,sex", show_default=True, metavar="C,D", help="The covariates whose effects stay.")
@option("--reference", metavar="SITE", help="The site whose scale the others take.  [default: a common one]")
def harmonise(**arguments: Any) -> None:
    """Remove site effects by ComBat, now and from visits that arrive later. The raw values stay."""
    show(cohortcast.harmonise(**arguments), 'cohortcast sql "FROM harmonised"')


@command
@option("--delete", metavar="NAME", help="Delete this one.")
def harmonisations(**arguments: Any) -> None:
    """List the harmonisations."""
    listed = cohortcast.harmonisations(**arguments)
    show(printing.frame_as_text(listed.map(lambda value: ",".join(value) if isinstance(value, list) else value)))
