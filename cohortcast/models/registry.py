"""Finding a model by name: built in, or installed as a plug-in."""

from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from cohortcast.errors import UserError, require_known
from cohortcast.models.estimator import Estimator, is_estimator, wrap
from cohortcast.models.protocol import Forecaster

BUILT_IN = {
    "carry-forward": "carry_forward:CarryForward",
    "l2c-xgbnw": "boosted:L2CXGBnw",
    "l2c-xgbw": "boosted:L2CXGBw",
    "l2c-fnn": "fnn:L2CFNN",
    "minimal-rnn": "rnn:MinimalRNN",
    "ad-map": "ad_map:ADMap",
    "l2c-delta": "delta:L2CDelta",
    "mixed": "mixed:Mixed",
    "cox": "cox:Cox",
    "starter": "starter:Starter",
}
# The exported model that ships in the package. `cohortcast pretrain` writes it.
STARTER_FILE = Path(__file__).with_name("starter.zip")
# A name, a class, a scikit-learn estimator, or an estimator after the name that it should have.
Model = str | type[Forecaster] | Estimator | tuple[str, Estimator]


def get_model(model: Model) -> tuple[str, type[Forecaster]]:
    """A model's name and class."""
    if is_estimator(model):
        model = wrap(model)
    if isinstance(model, str) and model in BUILT_IN:
        module, _, class_name = BUILT_IN[model].partition(":")
        return model, getattr(import_module(f"cohortcast.models.{module}"), class_name)
    found: object = model
    if isinstance(model, str):
        plug_ins = entry_points(group="cohortcast.models")
        plug_in = plug_ins[require_known("model", model, [*BUILT_IN, *sorted(plug_ins.names)])]
        try:
            found = plug_in.load()
        except Exception as error:
            raise UserError(
                f"The plug-in of the model '{model}' cannot be imported: {error!r}. Reinstall it."
            ) from None
    if not (isinstance(found, type) and issubclass(found, Forecaster)):
        raise UserError(
            f"{found!r} is not a model: pass a name, a subclass of cohortcast.models.Forecaster, or a "
            "scikit-learn estimator such as Ridge()."
        )
    if isinstance(model, str):
        return model, found
    # A subclass does not inherit its parent's name, under which its results would pass as the parent's.
    name = vars(found).get("name") or found.__name__
    if name in BUILT_IN and get_model(name)[1] is not found:
        raise UserError(f"'{name}' is a built-in model. Give your class another name.")
    return name, found
