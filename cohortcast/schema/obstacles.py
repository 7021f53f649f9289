"""Why a database cannot be read or written, as a cause and a remedy."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from cohortcast.errors import UserError

# DuckDB gives one type of error many causes, and one cause several types, so the text decides.
_HELD = "Could not set lock|file handle conflict|being used by another process"
_CAUSES = {
    "No space left|Disk quota exceeded|File too large": (
        "The disk, or your quota on it, is full. Each change needs free space for a copy of the database."
    ),
    "Corrupt database file|Could not read enough bytes|Failed to deserialize|Input/output error": (
        "The file is damaged. Restore it from a backup, or ingest your sources again into a new --db."
    ),
    "Failure while replaying WAL": (
        "The .wal file beside it, which another program left, is damaged or belongs to another database. "
        "Move it away, which gives up the changes in it."
    ),
    "not a valid DuckDB database": "It is not a DuckDB file, or its start is damaged. Check --db.",
    "database file with version number": "A newer DuckDB wrote it. Upgrade the duckdb package.",
    "Read-only file system": "Its disk is mounted read-only. Work on a copy in another folder.",
    "Permission denied|Operation not permitted": (
        "Your account lacks permission. Ask the owner of the file named below for it, or work on a copy."
    ),
    "Out of Memory": "There is not enough memory. Close other programs, or use a larger machine.",
    "Violates foreign key constraint|Cannot (alter|drop) entry|main key table": (
        "A table of your own has a foreign key on one of cohortcast's, whose rows and columns must stay free to "
        "change. Make that table again without the key. To find it: "
        'cohortcast sql "SELECT table_name, constraint_text FROM duckdb_constraints() WHERE referenced_table NOTNULL"'
    ),
}


def is_held(error: Exception) -> bool:
    """Whether another connection's lock was in the way."""
    return re.search(_HELD, str(error)) is not None


def holder(error: Exception) -> str:
    found = re.search(r"PID \d+", str(error))
    return f"Another program ({found[0]})" if found else "Another program, or another connection in this one,"


def cause_of(error: Exception) -> str | None:
    """The cause and the remedy, if the error is about the file and not about what was asked of it."""
    return next((cause for pattern, cause in _CAUSES.items() if re.search(pattern, str(error))), None)


@contextmanager
def explained(failure: str, always: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Refuse with `failure` for DuckDB's errors of a known cause, and for any error of the types in `always`."""
    caught: tuple[type[Exception], ...] = (duckdb.Error, *always)
    try:
        yield
    except caught as error:
        if not (cause := cause_of(error) or _dropped(error)) and not isinstance(error, always):
            raise
        raise UserError(f"{failure}. {cause}\n({error})" if cause else f"{failure}: {error}") from None
    except RuntimeError as error:
        # How DuckDB reports Ctrl-C.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


def require_writable(path: Path) -> None:
    """Refuse before any work is done, or any file is left beside a database that we may not change."""
    folder = path.parent
    if not folder.is_dir() or path.is_dir():
        raise UserError(f"Cannot create a database at {path}. Give --db a file name in an existing folder.")
    if path.exists() and not os.access(path, os.W_OK):
        cause = "The file is read-only for you. Get permission to write it"
    elif not os.access(folder, os.W_OK):
        cause = "Its folder is read-only for you, and each change is made on a copy there. Get permission to write it"
    elif path.exists() and _only_others_may_replace(path):
        cause = "Its folder has the sticky bit, so only the file's owner can replace it. Have that removed (chmod -t)"
    else:
        return
    raise UserError(f"Cannot write {path}. {cause}, or give --db a copy in a folder of your own.")


def _dropped(error: Exception) -> str | None:
    if found := re.search(r"Table with name (\w+) does not exist", str(error)):
        from cohortcast.schema import tables, views

        if found[1] in {*tables.metadata.tables, *views.VIEWS}:
            return f"Its '{found[1]}' has been dropped or renamed. Undo that, or restore the file from a backup."
    return None


def _only_others_may_replace(path: Path) -> bool:
    folder = path.parent.stat()
    return bool(folder.st_mode & stat.S_ISVTX) and os.geteuid() not in (0, folder.st_uid, path.stat().st_uid)
