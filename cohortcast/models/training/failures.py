"""Why a model could not be trained, in words for the user and in words that may be shared."""

import errno
from dataclasses import dataclass

from cohortcast.errors import UserError


class ModelError(UserError):
    """A model's failure in our own words, which quote no data."""


@dataclass
class Failure:
    """A model's failure in one fold. Only `cause` may be stored or shared, since `detail` may quote data."""

    name: str
    fold: int
    cause: str
    detail: str = ""

    @classmethod
    def of(cls, name: str, fold: int, doing: str, error: BaseException) -> "Failure":
        if isinstance(error, ModelError):
            return cls(name, fold, str(error))
        return cls(name, fold, f"It raised {type(error).__name__} while {doing}.", str(error))


def is_models_own(error: BaseException) -> bool:
    """A full disk is not the model's fault: it stops the run, which can then be resumed."""
    return not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS))
