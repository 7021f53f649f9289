"""Progress goes to standard error. `logging.getLogger("cohortcast").setLevel("WARNING")` silences it."""

import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


log = logging.getLogger("cohortcast")
log.addHandler(_AboveBars())
log.setLevel(log.level or logging.INFO)
# Kept from the root logger, which Prefect takes over.
log.propagate = False


def shown() -> bool:
    return log.isEnabledFor(logging.INFO)


def counted(items: Iterable[T], title: str, total: int) -> Iterable[T]:
    """The items, with a bar once they have taken a while."""
    return tqdm(items, title, total, leave=False, delay=2, mininterval=1, disable=not shown())
