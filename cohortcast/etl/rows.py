"""What an adapter hands over."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from cohortcast.etl.files.sheets import Header
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import Measure

# The prefix of a column that holds a field's cells as they were.
CELL = "cell_"
# The column of checked records that holds a user's own measures, by name.
MARKER_VALUES = "marker_values"


class Issue(NamedTuple):
    """A row of `data_issues`. `field` is the catalogued name of the column. The row's own id need not be given."""

    file: str
    line: int
    column_name: str | None
    value: str | None
    problem: str
    kind: str
    action: str
    field: str | None = None
    participant_id: str | None = None

    @classmethod
    def overlong(cls, file: str, line: int) -> "Issue":
        return cls(file, line, None, None, "more cells than the header: an unquoted separator?", "overlong", "dropped")


@dataclass
class Shape:
    """How a header meets its table: the fields that it gives and lacks, and where its unread columns are."""

    header: Header
    table: str
    given: set[str]
    # Each field that it lacks, with the headers that the mapping looks for.
    absent: dict[str, list[str]]
    others: list[int]
    # In a wide table, each wave's visit code with each field that it has no column for.
    gaps: set[tuple[str, str]] = field(default_factory=set)


@dataclass
class Rows:
    """One table's rows: `file`, `line`, `participant_id` and any other catalogued fields, in stored units."""

    frame: pd.DataFrame
    issues: list[Issue] = field(default_factory=list)
    # The header and the text behind a field of a row, where a single cell gave it.
    cell: Callable[[str, int], tuple[str, str] | None] = lambda name, row: None
    # The adapter's name for the table. Of two tables, the one that is handed over later wins.
    table: str = ""
    shapes: list[Shape] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # What each `marker_` column is.
    measures: dict[str, Measure] = field(default_factory=dict)
    # How often each pattern among a rule's codes matched each text.
    matched: Counter[tuple[str, str]] = field(default_factory=Counter)
    # For a `Memo`, if they rest on one file alone. With `is_stored` that was not read, and the frame is empty.
    layout: str = ""
    proved: set[str] = field(default_factory=set)
    is_stored: bool = False

    def keep(self, wanted: pd.Series | np.ndarray, why: str | None = "the adapter leaves them out") -> None:
        """Leave out the other rows, and the issues of their cells. With no `why`, they have served another row."""
        places = list(zip(self.frame["file"][~wanted], self.frame["line"][~wanted].tolist(), strict=True))
        gone = set(places)
        self.frame = self.frame[wanted].copy()
        self.issues = [issue for issue in self.issues if (issue.file, issue.line) not in gone]
        self.unread = [part for part in self.unread if (part.file, part.line) not in gone]
        self.unread += [Unread(file, why, line) for file, line in places] if why else []

    def blank(self, name: str, rows: pd.Series | np.ndarray, why: str) -> None:
        """Leave out these rows' values of a field."""
        rows = rows & self.frame[name].notna()
        places = zip(self.frame["file"][rows], self.frame["line"][rows].tolist(), strict=True)
        self.unread += [Unread(file, why, line, name) for file, line in places]
        self.frame[name] = self.frame[name].mask(rows)


def has_any(frame: pd.DataFrame, names: list[str]) -> pd.Series:
    return frame[[name for name in names if name in frame]].notna().any(axis=1)
