"""The commands that pose a question, and run and report a study."""

import shlex
from typing import Any

import click

import cohortcast
from cohortcast.cli.common import (
    argument,
    command,
    device,
    new_run,
    option,
    seed,
    show,
    workers,
)
from cohortcast.console import printing


@command
def demo(**arguments: Any) -> None:
    """Run everything on small simulated cohorts. It needs no data and no network."""
    show(cohortcast.demo(**arguments))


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
@option("--train", default="", metavar="A[,B]", help="The cohorts or selections to cross-validate on.")
@option("--test", default="", metavar="X,Y", help="The cohorts that every fold's model forecasts.")
@option("--models", metavar="M,N", help="The models.  [default: all that are built in]")
@new_run
@option("--budget", type=click.Choice(["quick", "tuned", "paper"]), default="quick", show_default=True)
@option("--folds", type=int, help="[default: 5 for quick, otherwise 20]")
@option("--trials", type=int, help="Tuning trials per fold.  [default: the budget's; none for quick]")
@seed
@device
@option("--targets", default="", metavar="T,U", help="diagnosis, dementia, or any numeric measures.")
@option("--markers", default="", metavar="A,B", help="More measures for the L2C features, such as adas13,fdg.")
@option("--landmark", type=float, metavar="MONTHS", help="What is known by then predicts the rest.  [default: half]")
@option("--harmonise", is_flag=True, help="Put the test cohorts' volumes on the training scale, by first scans.")
@option("--importance", is_flag=True, help="Also measure each measure's permutation importance.")
@option("--leave-one-out", is_flag=True, help="One run per training cohort, tested on it and trained on the rest.")
@option("--precision", type=click.Choice(["auto", "float32"]), default="auto", help="auto: bfloat16 where native.")
@option("--in-flight", default=1, show_default=True, help="Trials of one fold that a network trains at once.")
@option("--cluster", metavar="ADDRESS", help="A Dask scheduler to run the folds on.")
@workers
def benchmark(**arguments: Any) -> None:
    """Train and compare models, and print the leaderboard.

    The models are carry-forward, l2c-xgbnw, l2c-xgbw, l2c-fnn, minimal-rnn, ad-map, l2c-delta, mixed, cox,
    starter (which learnt from simulated cohorts only) and any installed plug-in. An interrupted run resumes when
    the same command is given again. With a finished --run, the --models that it lacks join it, under its own settings.
    """
    show(cohortcast.benchmark(**arguments), "cohortcast report -o report.html, or cohortcast forecast")


@command
@option("--run", required=True, metavar="NAME", help="The finished benchmark.")
@argument("directory", metavar="DIR")
def holdout(**arguments: Any) -> None:
    """Write each fold's training data, inputs and blank answer rows, for a model built elsewhere."""
    found = cohortcast.holdout(**arguments)
    show(found, shlex.join(["cohortcast", "submit", "--run", arguments["run"], "--model", "NAME", str(found.answers)]))


@command
@option("--run", required=True, metavar="NAME", help="The benchmark that the answers are for.")
@option("--model", required=True, metavar="NAME", help="The name to store them under.")
@argument("file")
def submit(**arguments: Any) -> None:
    """Score the filled-in answers of holdout, and compare them with the run's models."""
    show(cohortcast.submit(**arguments), "cohortcast report -o report.html")


@command
@option("--cohort", required=True, metavar="NAME", help="The cohort or selection to cross-validate on.")
@option("--horizon", default="36", show_default=True, metavar="MONTHS", help="One, or several as in 12,24,36.")
@option("--features", metavar="SET,SET", help="Feature sets to compare.  [default: base,base+ravlt]")
@option("--splits", default=250, show_default=True, help="Stratified 80/20 splits.")
@option("--test", default="", metavar="X,Y", help="Cohorts that every split's classifiers are applied to.")
@option("--images", metavar="DIR", help="The folder of preprocess, a Clinica CAPS folder, or a table of NIfTI paths.")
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
@option("-o", "--output", required=True, metavar="FILE.html")
@option("--run", metavar="NAME[,NAME]", help="[default: the latest benchmark and the latest conversion study]")
@option("--participants", default="", metavar="ID,ID", help="Also plot these people, as ID or COHORT:ID.")
@option("--files", metavar="DIR", help="Also save each figure as SVG and PDF, and each table as CSV.")
def report(**arguments: Any) -> None:
    """Write one self-contained page. With no run in the database it is a data-quality report."""
    show(f"Wrote {cohortcast.report(**arguments)}")


@command
@option("--delete", metavar="NAME", help="Remove this run, with its results and forecasts.")
def runs(**arguments: Any) -> None:
    """List the runs, finished or not."""
    show(printing.frame_as_text(cohortcast.runs(**arguments)))
