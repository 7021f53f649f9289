"""What an adapter hands over, and the checks that every adapter's rows then pass."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from cohortcast.errors import UserError, require_known
from cohortcast.schema.catalogue import CATALOGUE, MARKER, REGIONS, TIMES, VISIT_FIELDS
from cohortcast.schema.checks import invalid_cells

_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


class Issue(NamedTuple):
    """A row of `data_issues`. `field` is the catalogued name of the column."""

    file: str
    line: int
    column_name: str | None
    value: str | None
    problem: str
    kind: str
    action: str
    field: str | None = None

    @classmethod
    def overlong(cls, file: str, line: int) -> "Issue":
        return cls(file, line, None, None, "more cells than the header: an unquoted separator?", "overlong", "dropped")


@dataclass
class Rows:
    """One table's rows: `file`, `line`, `participant_id` and any other catalogued fields, in stored units."""

    frame: pd.DataFrame
    issues: list[Issue] = field(default_factory=list)
    # The header and the text behind a field of a row, where a single cell gave it.
    cell: Callable[[str, int], tuple[str, str] | None] = lambda name, row: None

    def keep(self, wanted: pd.Series | np.ndarray) -> None:
        """Leave out the other rows, and the issues of their cells."""
        lines = set(self.frame["line"][~wanted])
        self.frame = self.frame[wanted].copy()
        self.issues = [issue for issue in self.issues if issue.line not in lines]


def checked(rows: Rows) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to store, with bad cells blanked, and their issues. A mostly bad table is refused."""
    frame = rows.frame[[name for name in rows.frame if not name.startswith("_")]]
    for name in (name for name in frame if not name.startswith(MARKER)):
        require_known("column from the adapter", name, [*CATALOGUE, "file", "line"])
    if lacking := {"file", "line", "participant_id"} - set(frame):
        raise UserError(f"The adapter's rows need the columns {', '.join(sorted(lacking))}.")
    frame, invalid = invalid_cells(frame if frame.index.is_unique else frame.reset_index(drop=True))
    issues = list(rows.issues)
    for name, values in invalid.items():
        measure, places = CATALOGUE[name], frame.loc[values.index, ["file", "line"]]
        problem = f"not a valid {name}: {measure.comment}"
        for (row, value), (file, line) in zip(values.items(), places.to_numpy(), strict=True):
            header, text = rows.cell(name, row) or (name, f"{value:.12g}" if isinstance(value, float) else str(value))
            issues.append(Issue(file, line, header, text, problem, "out_of_range", "blanked", name))
    _refuse_bad_columns(frame, issues)
    if "mri_software" in frame:
        frame["mri_software"] = frame["mri_software"].where(has_any(frame, ["icv", *REGIONS]), None)
    kept, issues = _drop_unplaceable(frame, issues)
    found = pd.DataFrame(issues, columns=Issue._fields).drop(columns="field")
    if issues:
        owners = frame[["file", "line", "participant_id"]].drop_duplicates(["file", "line"])
        found = found.merge(owners, how="left", on=["file", "line"])
    return _markers_apart(kept), found


def _markers_apart(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each value of a user's own measures a record of its own."""
    own = [name for name in frame if name.startswith(MARKER)]
    if not own:
        return frame
    place = [name for name in ("file", "line", "participant_id", "visit_code", *TIMES) if name in frame]
    values = frame.melt(place, own, "marker", "marker_value").dropna(subset="marker_value")
    values["marker"] = values["marker"].str.removeprefix(MARKER)
    return pd.concat([frame.drop(columns=own), values]).sort_values("line", kind="stable")


def has_any(frame: pd.DataFrame, names: list[str]) -> pd.Series:
    return frame[[name for name in names if name in frame]].notna().any(axis=1)


def _mostly(bad: int, good: int) -> bool:
    # One bad cell is a slip, even in a file of one row.
    return bad > max(good, 1)


def _refuse_bad_columns(frame: pd.DataFrame, issues: list[Issue]) -> None:
    blanked = {(issue.field, issue.file, issue.line): issue for issue in issues if issue.action == "blanked"}
    for name, bad in Counter(name for name, _, _ in blanked).items():
        if name in frame and _mostly(bad, good := frame[name].count()):
            first = next(issue for issue in blanked.values() if issue.field == name)
            raise UserError(
                f"{first.file}: {bad:,} of {bad + good:,} values in the column '{first.column_name}' are out of "
                f"range or unreadable. On line {first.line}, '{first.value}' is {first.problem}. Is it the right "
                "column, in the right unit? A mapping file can declare units, codes and missing codes."
            )


def _drop_unplaceable(frame: pd.DataFrame, issues: list[Issue]) -> tuple[pd.DataFrame, list[Issue]]:
    """Drop the rows with no id, and those with measurements but no time."""
    ids = frame["participant_id"]
    # A spreadsheet's row of totals is nobody.
    nameless = ids.isna() | ids.isin([spelt for word in _TOTALS for spelt in (word, word.title(), word.upper())])
    timeless = ~has_any(frame, [*TIMES, "visit_code"]) & ~nameless
    if timeless.any():
        timeless &= has_any(frame, [*VISIT_FIELDS, *(name for name in frame if name.startswith(MARKER))])
    for kind, lost, fields in [("no_id", nameless, ["participant_id"]), ("no_time", timeless, TIMES)]:
        places = set(zip(frame["file"][lost], frame["line"][lost], strict=True))
        causes = {at for at, i in enumerate(issues) if i.field in fields and (i.file, i.line) in places}
        issues = [i._replace(action="dropped") if at in causes else i for at, i in enumerate(issues)]
        unexplained = sorted(places - {(issues[at].file, issues[at].line) for at in causes})
        problem = "the row has no participant id" if kind == "no_id" else "the row has no date, month or age"
        issues += [Issue(file, line, fields[0], None, problem, kind, "dropped") for file, line in unexplained]
    kept = frame[~(nameless | timeless)]
    dropped = [issue for issue in issues if issue.action == "dropped" and issue.kind != "unmatched_scan"]
    if _mostly(len(dropped), len(kept)) or (dropped and kept.empty):
        raise UserError(
            f"{dropped[0].file}: {len(dropped):,} of {len(dropped) + len(kept):,} rows cannot be used. "
            f"On line {dropped[0].line}: {dropped[0].problem}. Mend the file and ingest it again."
        )
    return kept, issues
