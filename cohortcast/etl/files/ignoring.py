"""The files, folders, sheets and columns that the user said to leave unread."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from cohortcast.errors import UserError

IGNORED = "--ignore says so"
_CONCEALED = "sha256:"


def concealed(word: str) -> str:
    """A word that still matches its name, and no longer shows it."""
    return _CONCEALED + hashlib.sha256(word.strip().lower().encode()).hexdigest()


def is_name(word: str) -> bool:
    return "*" not in word and not word.startswith(_CONCEALED)


@dataclass
class Ignoring:
    words: list[str] = field(default_factory=list)
    met: set[str] = field(default_factory=set)

    def __call__(self, *names: str) -> bool:
        fitting = {word for word in self.words for name in names if _fits(name, word)}
        self.met |= fitting
        return bool(fitting)

    def file(self, name: str) -> bool:
        """A file is left out by its own name or by that of a folder above it."""
        paths = [PurePosixPath(name), *PurePosixPath(name).parents[:-1]] if self.words else []
        return self(*(text for path in paths for text in (str(path), path.name)))

    def require_met(self, words: Iterable[str]) -> None:
        """A mistyped name would let in what it should keep out. A pattern may be meant for later files."""
        for word in words:
            if word not in self.met and is_name(word):
                raise UserError(
                    f"--ignore '{word}' names no file, folder, sheet or column of this source. Give a file's name as "
                    "it is inside the source."
                )


def _fits(name: str, word: str) -> bool:
    return word in (name, concealed(name)) or fnmatchcase(name.strip().lower(), word.lower().rstrip("/"))
