"""Writing a file so that nobody finds half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the path's place. After an error the path is as it was."""
    draft = path.with_name(f".cohortcast-{os.urandom(4).hex()}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
