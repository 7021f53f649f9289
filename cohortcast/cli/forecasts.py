"""The commands that use a trained model."""

from typing import Any

import cohortcast
from cohortcast.cli.common import argument, command, option, seed, show, stored_model, stored_run
from cohortcast.console import printing

_FROM = "an exported model, or 'starter', which learnt from simulated cohorts only."


@command
@option("--cohort", required=True, metavar="NAME", help="Whom to forecast: a cohort or a selection.")
@option("--run", metavar="NAME", help="The benchmark whose fold models are averaged.")
@stored_model
@option("--from", "from_", metavar="FILE", help=f"In place of --run: {_FROM}")
@option("--months", default=120, show_default=True, help="How far ahead of each person's last visit.")
@option("--as-of", metavar="YYYY-MM-DD", help="Use only what was recorded by this date, and count the months from it.")
@option("--harmonise", is_flag=True, help="Put the cohort's volumes on the training scale, by its first scans.")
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
    written = f"Wrote {card['model']} ({len(card['folds'])} fold models) to {arguments['file']}."
    show(
        "\n".join([written, *card["about"]]),
        "cohortcast forecast --from FILE --cohort NAME",
    )


@command
@option("--cohort", required=True, metavar="NAME", help="Whom to forecast: a cohort or a selection.")
@stored_run
@option("-o", "--output", required=True, metavar="FILE", help="Such as TADPOLE_Submission_Team.csv.")
@stored_model
@option("--start", metavar="YYYY-MM", help="The first month.  [default: after the cohort's last visit]")
@option("--months", default=60, show_default=True)
@option("--truth", metavar="FILE", help="Later visits in the layout of TADPOLE's D4, to score against.")
def tadpole(**arguments: Any) -> None:
    """Write forecasts in TADPOLE's submission layout, and give its BCA, WES and CPA."""
    scores = cohortcast.tadpole(**arguments)
    show(printing.as_text(["metric", "value"], scores.items()) if scores else f"Wrote {arguments['output']}.")


@command
@option("--cohort", required=True, metavar="NAME", help="The cohort to adapt the model to.")
@option("--from", "from_", required=True, metavar="FILE", help=f"What to adapt: {_FROM}")
@option("-o", "--output", required=True, metavar="FILE", help="The adapted model.")
@option("--share", default=0.5, show_default=True, help="The share of people to fit on; the rest are scored.")
@seed
def recalibrate(**arguments: Any) -> None:
    """Adapt an exported model to a cohort, and show its scores there before and after."""
    show(cohortcast.recalibrate(**arguments), "cohortcast forecast --from FILE --cohort NAME")


@command
@argument("file")
@option("--test", required=True, metavar="A,B", help="Real cohorts to score it on. It does not learn from them.")
@option("--cohorts", default=20_000, show_default=True, help="How many simulated cohorts it learns from.")
@option("--epochs", default=100, show_default=True, help="Each has 128,000 histories.")
@seed
def pretrain(**arguments: Any) -> None:
    """Rebuild the model starter from simulated cohorts, and write it as an exported model."""
    show("\n".join(cohortcast.pretrain(**arguments)["about"]), "cohortcast forecast --from FILE --cohort NAME")
