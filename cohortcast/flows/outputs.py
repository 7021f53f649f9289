"""Where a command may write: never over the user's data, nor where `refresh` would take its output for data."""

import json
import os
from pathlib import Path

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import FOREIGN, TABLES, list_files
from cohortcast.etl.loading.cohort import stored_sources
from cohortcast.schema import store

_DATA = (*TABLES, *FOREIGN, ".zip", ".toml", ".duckdb", ".db", ".stats", ".nii")


def output_path(db: store.Database, file: str | os.PathLike[str], suffix: str) -> Path:
    """The path of a file that the user named. `suffix` is the usual ending of what will be written."""
    path, db = Path(file).expanduser().resolve(), store.locate(db)
    if path == db or path.name.startswith(f"{db.name}.") or path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write to {path}. Give a file name, other than the database's, in an existing folder.")
    require_outside_sources(db, path)
    if path.exists() and path.suffix.lower() in _DATA and path.suffix.lower() != suffix:
        raise UserError(f"{path} exists, and is not a {suffix} file, so it is not overwritten. Give another name.")
    return path


def require_outside_sources(db: store.Database, path: Path) -> None:
    with store.read_current(db) as con:
        sources = stored_sources(con, store.locate(db))
    for source in sources:
        names = source["path"], source["adapter"], json.loads(source["settings"])["scans"]
        own = [Path(name) for name in names if name]
        if any(part.is_absolute() and part.exists() and path.exists() and path.samefile(part) for part in own):
            raise UserError(f"{path} is a source of the cohort '{source['cohort']}'. Give the output another name.")
        is_read = path.suffix.lower() in TABLES or (path.suffix.lower() == ".zip" and _holds_tables(path))
        if is_read and path.is_relative_to(own[0]):
            raise UserError(
                f"{path} lies in a source of the cohort '{source['cohort']}', where it would be taken for data. "
                "Write it to another folder."
            )


def _holds_tables(path: Path) -> bool:
    return path.exists() and bool(list_files(path))
