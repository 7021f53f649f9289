"""An export as the user gave it: a file, a folder or a zip, and how its cells are to be read."""

import hashlib
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from cohortcast.errors import UserError

TEXT = (".csv", ".tsv", ".txt", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (*TEXT, *WORKBOOKS, ".parquet")
MAX_FILE_BYTES = 8 << 30
MAX_UNPACKED_BYTES = 16 << 30


@dataclass
class File:
    """One file on disk, or one member of a zip."""

    name: str
    path: Path
    member: str | None = None

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            if self.member is None:
                with self.path.open("rb") as stream:
                    yield stream
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as stream:
                    yield stream
        except (OSError, zipfile.BadZipFile, RuntimeError) as error:
            raise UserError(f"Cannot read {self.name}: {error}") from None

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as stream:
            while block := stream.read(1 << 22):
                digest.update(block)
        return digest.hexdigest()


@dataclass
class Export:
    """What an adapter reads. `notes` collects what the user should hear about."""

    path: Path
    files: list[File]
    options: dict[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    # The order that the cohort's files have used so far. A file that proves another one overrules it.
    usual_date_order: str | None = None
    notes: list[str] = field(default_factory=list)


def list_files(path: Path, suffixes: tuple[str, ...] = TABLES) -> list[File]:
    """The files with these endings in a folder or zip, at any depth, in natural order; or the one file."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if path.is_file() and path.suffix.lower() != ".zip":
        _require_size(path.name, path.stat().st_size, MAX_FILE_BYTES)
        return [File(path.name, path)]
    files: list[File] = []
    for found in [path] if path.is_file() else _walk(path):
        name = found.name if found == path else found.relative_to(path).as_posix()
        if found.suffix.lower() == ".zip":
            files += _members(name, found, suffixes)
        elif _wanted(name, suffixes) and found.is_file():
            _require_size(name, found.stat().st_size, MAX_FILE_BYTES)
            files.append(File(name, found))
    return sorted(files, key=lambda file: natural(file.name))


def natural(name: str) -> str:
    """A sort key under which `week2` comes before `week10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower())


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [f for f in folders if not f.startswith(".") and Path(parent, f).resolve() not in seen]
        yield from (Path(parent, name) for name in names)


def _wanted(name: str, suffixes: tuple[str, ...]) -> bool:
    # Office lock files and macOS resource forks carry their owner's ending.
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in name.split("/"))
    return name.lower().endswith(suffixes) and not hidden


def _members(name: str, path: Path, suffixes: tuple[str, ...]) -> list[File]:
    with File(name, path).open() as stream, zipfile.ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if _wanted(member.filename, suffixes)]
    _require_size(f"{name}, unpacked,", sum(member.file_size for member in members), MAX_UNPACKED_BYTES)
    for member in members:
        _require_size(f"{name}/{member.filename}", member.file_size, MAX_FILE_BYTES)
    return [File(f"{name}/{member.filename}", path, member.filename) for member in members]


def _require_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{name} is {size / (1 << 30):.1f} GB, past the limit of {limit >> 30} GB. "
            "Export fewer columns, or split it."
        )
