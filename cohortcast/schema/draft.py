"""The copy that a writer changes, and the rename that publishes it."""

import gzip
import os
import re
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import duckdb

from cohortcast.errors import UserError
from cohortcast.schema import access
from cohortcast.schema.connections import UNLOGGED, Connection, literal, scratch, use

# What the migrations make of no file, which would take longer than a small ingest. See `upgrading.write_empty`.
EMPTY = Path(__file__).with_name("empty_database.gz")


class Draft:
    """A file beside the database, with a folder for whatever else DuckDB writes while changing it."""

    def __init__(self, live: Path) -> None:
        self.live = live
        # A name of its own, so that a writer whose lock file was replaced cannot publish another's half-made draft.
        self.path = live.with_name(f"{live.name}.draft-{os.urandom(4).hex()}")
        self.folder = self.path.with_name(f"{self.path.name}.tmp")
        self._seen = self._signature()

    def begin(self, held: ExitStack) -> None:
        """Copy the database, or else the empty one. Its descriptor stays open until `held` is closed."""
        self.discard()
        access.make_folder(self.folder, self.live)
        access.create(self.path, self.live)
        with self.path.open("wb") as target:
            if self.live.exists():
                _copy(held.enter_context(self.live.open("rb", buffering=0)), target)
            else:
                target.write(gzip.decompress(EMPTY.read_bytes()))

    def open_on(self, con: Connection) -> None:
        use(con, self.path, UNLOGGED)
        con.execute("DETACH memory")
        # Else a few deleted rows can make DuckDB write a whole table anew, if that has no key.
        con.execute("SET max_vacuum_tasks = 0")
        self._spill_here(con)

    def rewrite(self) -> None:
        """Leave behind the deleted rows, which stay in a DuckDB file until their space is reused."""
        from cohortcast.schema.rewrite import copy_database

        fresh = self.folder / "fresh"
        try:
            with scratch() as con:
                self._spill_here(con)
                copy_database(con, self.path, fresh)
        except (duckdb.ProgrammingError, duckdb.IntegrityError) as error:
            raise UserError(
                f"{self.live} is unchanged: it must be copied afresh, and DuckDB cannot copy something that you added "
                f"to it. Drop that, or make it again, in a DuckDB client.\n({error})"
            ) from None
        access.share(fresh, self.path)
        fresh.replace(self.path)

    def publish(self) -> None:
        if self._signature() != self._seen:
            raise UserError(f"Another program changed {self.live} meanwhile. Close it and run this again.")
        with self.path.open("r+b") as file:
            os.fsync(file.fileno())
        self.path.replace(self.live)
        # The change has been made, so a folder that cannot be synced is no failure.
        with suppress(OSError), ExitStack() as opened:
            folder = os.open(self.live.parent, os.O_RDONLY)
            opened.callback(os.close, folder)
            os.fsync(folder)

    def discard(self) -> None:
        """Remove this draft, and any that a killed writer left, since they hold rows that may be deleted later."""
        ours = re.compile(re.escape(self.live.name) + r"\.draft(-[0-9a-f]{8}|\.fresh)?(\.wal|\.tmp)?")
        for path in self.live.parent.iterdir():
            if ours.fullmatch(path.name):
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)

    def _spill_here(self, con: Connection) -> None:
        con.execute(f"SET temp_directory = {literal(self.folder)}")

    def _signature(self) -> tuple[object, ...]:
        status = self.live.stat() if self.live.exists() else None
        return (status and (status.st_ino, status.st_mtime_ns, status.st_size), Path(f"{self.live}.wal").exists())


def _copy(source: IO[bytes], target: IO[bytes]) -> None:
    """Btrfs, XFS and ZFS share the blocks, and a file server copies them on its own side."""
    if sys.platform == "linux":
        # Where the system cannot, or stops early, the plain copy goes on from the same place.
        with suppress(OSError, AttributeError):
            while os.copy_file_range(source.fileno(), target.fileno(), 1 << 30):
                pass
    shutil.copyfileobj(source, target, 1 << 22)
