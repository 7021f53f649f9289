"""What is remembered of a file's reading, so that the next reading of its source can take over its stored rows."""

import hashlib
import json
from dataclasses import dataclass, field

from cohortcast.etl.unread import Unread


@dataclass
class Memo:
    """One file or sheet. Its stored rows stand for as long as `content`, `layout` and `dates` are the same."""

    # Hashes: of its bytes with the adapter and settings, and of its header with the tables that it serves.
    content: str
    layout: str
    # The conventions of the whole source's dates, by which its doubtful ones were read, and those that it proved.
    dates: list[str] = field(default_factory=list)
    proved: list[str] = field(default_factory=list)
    # For each of its tables.
    fields: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    # Its rows and cells that were left out. These are stored in a table of their own.
    unread: list[Unread] = field(default_factory=list, compare=False)

    def as_json(self) -> str:
        return json.dumps({name: value for name, value in vars(self).items() if name != "unread"})


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
