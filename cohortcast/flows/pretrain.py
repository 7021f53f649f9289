"""Rebuilding the model that ships in the package."""

import os
from collections.abc import Sequence

from cohortcast.console.progress import counted
from cohortcast.dataset.selections import read_selections
from cohortcast.errors import UserError, require_between, some
from cohortcast.evaluation.choices import with_hardware
from cohortcast.flows.outputs import output_path
from cohortcast.forecasting.sharing import write_model
from cohortcast.forecasting.starter_model import starter_model
from cohortcast.models import pretraining
from cohortcast.models.ensemble import training_profile
from cohortcast.models.training.search import Plan
from cohortcast.runtime.arguments import as_list, check_numbers, checked
from cohortcast.schema import store
from cohortcast.simulate.prior_histories import prior_histories

# Each thousand takes about 150 MB.
MOST_COHORTS = 100_000


@checked
def pretrain(
    file: str | os.PathLike[str],
    test: str | Sequence[str],
    *,
    cohorts: int = 20_000,
    epochs: int = 100,
    seed: int = 0,
    db: store.Database = None,
) -> dict:
    """Train `starter` on simulated cohorts, write it as an exported model, and return its card.

    Parameters
    ----------
    file
        Where to write it.
    test
        Real cohorts on which it is scored, for its card. It does not learn from them.
    cohorts, epochs
        How many cohorts of 50 people are simulated, and how many times 128,000 histories are drawn from them.
    seed
        Seeds the simulation and the training.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> cohortcast.pretrain("starter.zip", "paquid,oasis2")["accuracy"]
    """
    require_between("--cohorts", cohorts, 10, MOST_COHORTS)
    require_between("--epochs", epochs, 1, 10_000)
    check_numbers(seed=seed)
    path = output_path(db, file, ".zip")
    with store.read_current(db) as con:
        selections = read_selections(con, as_list(test))
    if simulated := [people.name for people in selections if people.simulated]:
        raise UserError(f"{some(simulated)} is simulated, and the card states accuracy on real cohorts. Name others.")
    histories, sample = prior_histories(cohorts, seed)
    plan = with_hardware(Plan(seed=seed, threads=1), "cpu", "auto", remote=False)
    network = pretraining.pretrain(histories, sample, plan, epochs, counted(range(epochs), "Training", epochs))
    settings = {"seed": seed, "simulated_cohorts": cohorts, "epochs": epochs, "precision": plan.precision}
    with store.read_current(db) as con:
        return write_model(con, starter_model(con, network, training_profile(sample), settings, selections), path)
