"""DataFrames as a source. They have no file, so the source is known by its cohort and the frames' names."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import pandas as pd

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import File
from cohortcast.etl.files.typed import frame_table

Frames = pd.DataFrame | dict[str, pd.DataFrame]
IN_MEMORY = "DataFrame"


@dataclass
class _Frame(File):
    sha256: str = ""

    @property
    def suffix(self) -> str:
        return ""

    def open(self) -> NoReturn:  # type: ignore[override]
        raise UserError("This adapter reads files, not a DataFrame. Save it, and give the file's path.")


def _digest(frame: pd.DataFrame) -> str:
    digest = hashlib.sha256(repr(list(frame.dtypes.items())).encode())
    for name, column in frame.items():
        try:
            # A cell may hold a list, which has no hash.
            values = column.astype(str) if column.dtype == object else column
            digest.update(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes())
        except UnicodeError:
            raise UserError(f"The column {name!r} holds broken text. Read it with its right encoding.") from None
    return digest.hexdigest()


def as_files(frames: object, cohort: str = "") -> tuple[Path, list[File]]:
    """The name of their source, and each frame as a file of it: one alone, or several as in a folder."""
    named: dict = frames if isinstance(frames, dict) else {IN_MEMORY: frames}
    if not named or not all(isinstance(n, str) and isinstance(f, pd.DataFrame) for n, f in named.items()):
        raise UserError(
            f"path must be a path, a pandas DataFrame, or a dictionary of those by name, not {type(frames).__name__}."
        )
    names = ["+".join(sorted(named))] * isinstance(frames, dict)
    # With the cohort in it, withdrawals do not take another study's frame for the same source.
    path = Path(":".join([IN_MEMORY, cohort, *names]))
    files: list[File] = []
    for name, frame in named.items():
        keys = [level for level in frame.index.names if level is not None and level not in frame.columns]
        frame = frame.reset_index(keys) if keys else frame
        # A file that is given outright need not have the name that a mapping expects.
        place = path / name if isinstance(frames, dict) else path
        files.append(_Frame(name, place, tables={"": frame_table(frame)}, sha256=_digest(frame)))
    return path, files
