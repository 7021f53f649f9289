"""Writing a trained model to a file that someone without the training data can use."""

import os

from cohortcast.flows.outputs import output_path
from cohortcast.forecasting.shareable import shareable
from cohortcast.forecasting.sharing import write_model
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.registry import Model
from cohortcast.runtime.arguments import checked
from cohortcast.schema import store


@checked
def export(run: str, model: Model | None, file: str | os.PathLike[str], *, db: store.Database = None) -> dict:
    """Write a run's fold models of one model (None: the best in cross-validation), and return the model card.

    Examples
    --------
    >>> cohortcast.export("first", "l2c-delta", "model.zip")
    """
    with store.read_current(db) as con:
        path = output_path(db, file, ".zip")
        return write_model(con, shareable(con, StoredModel.read(con, run, model)), path)
