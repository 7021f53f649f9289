"""An export as the user gave it: a file, a folder or a zip, and how its cells are to be read."""

import hashlib
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING

from cohortcast.errors import UserError
from cohortcast.etl.files.ignoring import IGNORED, Ignoring
from cohortcast.etl.memos import Memo
from cohortcast.etl.unread import Unread

if TYPE_CHECKING:
    from cohortcast.etl.files.typed import Typed

TEXT = (".csv", ".tsv", ".txt", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# The files of statistics programs, each with its program. A .sas7bcat holds the value labels of the tables beside it.
LAB_FILES = {
    **dict.fromkeys([".sav", ".zsav", ".por"], "SPSS"),
    ".dta": "Stata",
    **dict.fromkeys([".sas7bdat", ".sas7bcat", ".xpt"], "SAS"),
    **dict.fromkeys([".rds", ".rda", ".rdata"], "R"),
}
TABLES = (*TEXT, *WORKBOOKS, ".parquet", *LAB_FILES)
# Formats that hold tables, and that no built-in adapter opens.
FOREIGN = {
    **dict.fromkeys([".gz", ".bz2", ".xz", ".7z", ".tar", ".tgz", ".rar"], "a compressed file other than a zip"),
    ".numbers": "a Numbers file",
}
# More files of one other kind than this, such as images, are named together.
_MOST_NAMED = 20
MAX_FILE_BYTES = 8 << 30
MAX_UNPACKED_BYTES = 16 << 30


@dataclass
class File:
    """One file on disk, or one member of a zip."""

    name: str
    path: Path
    member: str | None = None
    size: int = 0
    # Its tables by name, once it has been opened, if it is neither text nor a workbook.
    tables: "dict[str, Typed] | None" = field(default=None, repr=False, compare=False)
    catalogue: "File | None" = None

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
        except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise UserError(f"Cannot read {self.name}: {error}") from None

    @cached_property
    def sha256(self) -> str:
        with self.open() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]

    @cached_property
    def start(self) -> bytes:
        with self.open() as stream:
            return stream.read(1 << 11)

    @cached_property
    def open_line(self) -> bytes:
        """What follows the last line break."""
        with self.open() as stream:
            stream.seek(max(0, self.size - (1 << 14)))
            return re.split(rb"[\r\n]", stream.read().replace(b"\0", b""))[-1]


@dataclass
class DateHabits:
    """What is known of how an export writes its dates: orders such as "dmy", and origins such as "excel"."""

    given: set[str] = field(default_factory=set)
    # What the export's own dates have shown. Until every file has had its turn, the next may contradict it.
    proven: set[str] = field(default_factory=set)
    all_seen: bool = True
    # The adapter's usual order, and the pattern of the dates that it is known for.
    layout: tuple[str, str] | None = None
    # The orders of this source's earlier reading, else of the cohort's other sources.
    remembered: set[str] = field(default_factory=set)


@dataclass
class Export:
    """What an adapter reads. `notes` collects what the user should hear about, and `unread` what was left out."""

    path: Path
    files: list[File]
    options: dict[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    decimal: str | None = None
    dates: DateHabits = field(default_factory=DateHabits)
    ignores: Ignoring = field(default_factory=Ignoring)
    notes: list[str] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    # The files and sheets that are stored as they are now, by name.
    memos: dict[str, Memo] = field(default_factory=dict)


def list_files(path: Path, suffixes: tuple[str, ...] = TABLES) -> list[File]:
    return sort_files(path, suffixes)[0]


def sort_files(
    path: Path, suffixes: tuple[str, ...], db: Path | None = None, ignores: Ignoring | None = None
) -> tuple[list[File], list[Unread]]:
    """The one file, or those with these endings anywhere in a folder or zip, in natural order; and the rest."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if path.is_file() and path.suffix.lower() != ".zip":
        return [_file(path.name, path)], []
    files: list[File] = []
    others: list[str] = []
    ignores, ignored = ignores or Ignoring(), []
    for found in [path] if path.is_file() else _walk(path):
        name = found.name if found == path else found.relative_to(path).as_posix()
        if _is_litter(name) or (db and _is_of_database(found, db)):
            continue
        if ignores.file(name):
            ignored.append(name)
        elif found.suffix.lower() == ".zip" and found.is_file():
            members = _members(name, found, suffixes, others)
            ignored += [member.name for member in members if ignores.file(member.name)]
            files += [member for member in members if not ignores.file(member.name)]
        elif name.lower().endswith(suffixes) and found.is_file():
            files.append(_file(name, found))
        else:
            others.append(name)
    unread = _as_unread(sorted(others)) + [Unread(name, IGNORED) for name in sorted(ignored)]
    _pair_catalogues(files)
    return sorted(files, key=lambda file: natural(file.name)), unread


def _pair_catalogues(files: list[File]) -> None:
    """A SAS table's value labels are in the catalogue of its own name, else in its folder's only one."""
    catalogues = {PurePosixPath(file.name): file for file in files if file.suffix == ".sas7bcat"}
    for file in (file for file in files if file.suffix == ".sas7bdat"):
        name = PurePosixPath(file.name)
        beside = [catalogue for path, catalogue in catalogues.items() if path.parent == name.parent]
        file.catalogue = beside[0] if len(beside) == 1 else catalogues.get(name.with_suffix(".sas7bcat"))


def _is_of_database(path: Path, db: Path) -> bool:
    """The database, and the files and folders that are named after it. A table beside it never is."""
    is_table = path.parent == db.parent and path.suffix.lower() in (*TABLES, ".zip")
    return path == db or (str(path).startswith(f"{db}.") and not is_table)


def foreign_format(name: str) -> str | None:
    return FOREIGN.get(PurePosixPath(name).suffix.lower())


def unreadable(file: File, cause: object) -> UserError:
    """The refusal of a statistics program's file that its library cannot read."""
    program = LAB_FILES[file.suffix]
    if file.start[8:17] == b"ENCRYPTED":
        return UserError(f"{file.name} is protected by a password. Save it from {program} without one.")
    if isinstance(cause, UnicodeError) and file.suffix == ".xpt":
        return UserError(f"{file.name} has text that is not UTF-8. Name its encoding with --encoding, such as cp1252.")
    return UserError(
        f"{file.name} is damaged, protected by a password, or no {program} data file ({cause}). Copy it again, or "
        f"save it from {program} without a password. In a folder, --ignore '{file.name}' leaves it unread."
    )


def _as_unread(names: list[str]) -> list[Unread]:
    kinds = Counter(PurePosixPath(name).suffix for name in names)
    shown = (f"*{kind}" if kinds[kind := PurePosixPath(name).suffix] > _MOST_NAMED else name for name in names)
    return [
        Unread(name, f"the adapter does not open {foreign_format(name) or 'such a file'}")
        for name in dict.fromkeys(shown)
    ]


def _file(name: str, path: Path) -> File:
    size = path.stat().st_size
    _require_size(name, size, MAX_FILE_BYTES)
    return File(name, path, size=size)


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


def _is_litter(name: str) -> bool:
    """Hidden files, and what editors and file browsers leave about."""
    return any(part.startswith((".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")) for part in name.split("/"))


def _members(name: str, path: Path, suffixes: tuple[str, ...], others: list[str]) -> list[File]:
    with File(name, path).open() as stream, zipfile.ZipFile(stream) as archive:
        held = [member for member in archive.infolist() if not member.is_dir() and not _is_litter(member.filename)]
    members = [member for member in held if member.filename.lower().endswith(suffixes)]
    others += [f"{name}/{member.filename}" for member in held if not member.filename.lower().endswith(suffixes)]
    _require_size(f"{name}, unpacked,", sum(member.file_size for member in members), MAX_UNPACKED_BYTES)
    for member in members:
        _require_size(f"{name}/{member.filename}", member.file_size, MAX_FILE_BYTES)
    return [File(f"{name}/{member.filename}", path, member.filename, member.file_size) for member in members]


def _require_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{name} is {size / (1 << 30):.1f} GB, past the limit of {limit >> 30} GB. "
            "Export fewer columns, or split it."
        )
