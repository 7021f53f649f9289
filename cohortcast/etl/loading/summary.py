"""What `ingest` and `refresh` tell the user about a source."""

import json
from dataclasses import dataclass, field

from cohortcast.etl.loading.losses import Deleted
from cohortcast.etl.source import Source
from cohortcast.etl.unread import Unread, describe
from cohortcast.schema.scales import describe_equivalents
from cohortcast.schema.store import Connection


@dataclass
class Ingested:
    """The cohort after an ingest. `issues` counts its rows in `data_issues` by what was done."""

    cohort: str
    changed: bool
    participants: int
    timepoints: int
    issues: dict[str, int]
    options: dict[str, str]
    notes: list[str]
    # What this reading took away from the source's earlier one.
    deleted: Deleted = field(default_factory=Deleted)

    def __str__(self) -> str:
        lines = [f"{self.cohort}: {self.participants:,} participants, {self.timepoints:,} timepoints"]
        lines[0] += "." if self.changed else ", unchanged."
        counts = ", ".join(f"{count:,} {action}" for action, count in self.issues.items())
        total = sum(self.issues.values())
        lines.append(
            f"{total:,} data issue(s)" + (f': {counts}. See: cohortcast sql "FROM data_issues"' if total else ".")
        )
        lines += filter(None, [str(self.deleted)])
        lines += [f"Option {name}={choice}." for name, choice in self.options.items()]
        return "\n".join(lines + self.notes)


def sizes(con: Connection, cohort: str) -> tuple[int, int]:
    """A cohort's participants and timepoints."""
    query = "SELECT count(DISTINCT participant_id), count(*) FROM timepoints WHERE cohort = ?"
    return con.execute(query, [cohort]).fetchall()[0]


def summarise(
    con: Connection,
    cohort: str,
    source: Source,
    notes: list[str],
    *,
    changed: bool = True,
    deleted: Deleted | None = None,
) -> Ingested:
    issues = "SELECT action, count(*) FROM data_issues WHERE cohort = ? GROUP BY ALL ORDER BY ALL"
    counts = dict(con.execute(issues, [cohort]).fetchall())
    notes = [*notes, *describe_equivalents(con, [cohort])]
    return Ingested(cohort, changed, *sizes(con, cohort), counts, source.settings.options, notes, deleted or Deleted())


def as_before(con: Connection, stored: dict, source: Source) -> Ingested:
    """The summary of an export that was read already, with what was said of it then."""
    query = "SELECT file, reason, line, column_name FROM unread WHERE cohort = ? AND source = ?"
    unread = map(Unread._make, con.execute(query, [stored["cohort"], stored["source"]]).fetchall())
    notes = [*json.loads(stored["notes"]), *describe(unread)]
    if stored["path"] != str(source.path):
        notes.append(f"This is the same export as {stored['path']}, which stays the source that refresh reads.")
    return summarise(con, stored["cohort"], source, notes, changed=False)
