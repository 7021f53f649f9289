"""The output folder, and the record of what each scan's files were made from."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from cohortcast.console.files import atomic_write
from cohortcast.console.progress import counted, log
from cohortcast.errors import UserError, some
from cohortcast.imaging.scans.bids import Scan
from cohortcast.imaging.scans.layout import DIGESTS, MAPPING, MAPS, QUALITY, RECORD, SCANS, SHEET, VOLUMES

_TABLES = (MAPS, VOLUMES, MAPPING, QUALITY, SHEET)


@dataclass
class Record:
    """`key` sums up the inputs and settings. It is empty after a failure that may not recur."""

    key: str = ""
    error: str = ""
    software: str = ""
    figures: dict[str, float] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Record | None":
        """None unless the folder is whole."""
        with suppress(OSError, ValueError, TypeError):
            record = cls(**json.loads((folder / RECORD).read_bytes()))
            if all((folder / name).stat().st_size == size for name, size in record.sizes.items()):
                return record
        return None

    def write(self, folder: Path) -> None:
        self.sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
        (folder / RECORD).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")


def require_apart(bids: Path, out: Path) -> None:
    if out.is_relative_to(bids) or bids.is_relative_to(out / SCANS):
        raise UserError(f"{out} would put files into the input folder, which is never written to. Give another.")
    if not (out / DIGESTS).exists() and (taken := [name for name in (*_TABLES, SCANS) if (out / name).exists()]):
        raise UserError(f"{out} has {some(taken)} already, which preprocess did not write. Give another folder.")


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """The folder, for this command alone."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another preprocess is writing to {out}. Wait for it to end.") from None
    with lock:
        (out / DIGESTS).touch()
        (out / SCANS).mkdir(exist_ok=True)
        yield


def clear_stale(out: Path, scans: list[Scan]) -> None:
    """Remove the files of scans that are gone, what a kill left, and the tables, which return when all is done."""
    made = {folder.name for folder in (out / SCANS).iterdir() if (folder / RECORD).exists()}
    drafts = {folder.name for folder in (out / SCANS).glob(".draft-*")}
    gone = sorted(made - drafts - {scan.name for scan in scans})
    if len(gone) > len(made - drafts) / 2:
        raise UserError(
            f"Most scans in {out} are not in the input folder, such as {some(gone, 3)}. Check both paths. If they "
            f"are meant to go, delete their folders in {out / SCANS}."
        )
    for name in _TABLES:
        (out / name).unlink(missing_ok=True)
    for name in [*gone, *drafts]:
        shutil.rmtree(out / SCANS / name)
    if gone:
        log.warning(f"Removed the maps of {len(gone):,} scan(s) that are no longer in the input: {some(gone, 20)}.")


def digests(out: Path, scans: list[Scan]) -> dict[str, str]:
    """Each scan's SHA-256, or "" if it cannot be read. Only a file that was touched is read again."""
    known: dict[str, list] = {}
    found: dict[str, list] = {}
    with suppress(ValueError):
        known = json.loads((out / DIGESTS).read_bytes())
    for scan in counted(scans, "Checking scans", len(scans)):
        with suppress(OSError):
            status = scan.path.stat()
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            *before, digest = known.get(scan.name, [""])
            if before != stamp:
                with scan.path.open("rb") as stream:
                    digest = hashlib.file_digest(stream, "sha256").hexdigest()
            found[scan.name] = [*stamp, digest]
    with atomic_write(out / DIGESTS) as draft:
        draft.write_text(json.dumps(found), encoding="utf-8")
    return {scan.name: found.get(scan.name, [""])[-1] for scan in scans}
