"""Making sure that a model holds nothing about one person before it is written to a file."""

from cohortcast.errors import UserError
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.estimator import holds_estimator
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.models.training.failures import ModelError
from cohortcast.schema.store import Connection


def shareable(con: Connection, model: StoredModel) -> StoredModel:
    """The model as it may be exported, or a refusal."""
    if holds_estimator(model.archives[0]):
        raise UserError(
            f"{model.name} of '{model.run}' is a scikit-learn estimator, which cannot be shared: loading one can run "
            "code, and some keep their training rows. Write it as a Forecaster that saves only its coefficients."
        )
    pooled_over = model.settings.get("pooled_over")
    if (pooled_over or _fewest_trained_on(model)) < FEWEST:
        raise UserError(
            f"The model {model.name} of '{model.run}' cannot be shared: a fold trained on fewer than {FEWEST} people, "
            "whose values could be read from it. Train it on more people, or with more --folds."
        )
    if pooled_over:
        return model
    # Imported late, since it brings in every model's libraries.
    from cohortcast.forecasting.repooling import pooled_copy

    try:
        return pooled_copy(con, model, _fewest_trained_on(model))
    except ModelError as error:
        who = "Ask its authors to" if model.record["kind"] == "import" else "To share it,"
        raise UserError(
            f"The model {model.name} of '{model.run}' was trained by release 0.1.0, and holds values of single "
            f"training people. They cannot be taken out, since {error}. It still forecasts here. {who} run "
            "'cohortcast benchmark' again with this release, and export that run."
        ) from None


def _fewest_trained_on(model: StoredModel) -> int:
    """A fold leaves out two groups of each cohort. With several cohorts this is a lower bound."""
    people, cohorts = model.profile["people"], len(model.settings["train"])
    group, larger = divmod(people, model.settings["folds"])
    return people - 2 * group - min(2, larger) - 2 * (cohorts - 1)
