"""Loading an export into a cohort."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from cohortcast.errors import UserError, require_name
from cohortcast.etl.load import Cohort, load
from cohortcast.etl.source import Settings, Source
from cohortcast.flows.engine import step, verb
from cohortcast.schema import store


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

    def __str__(self) -> str:
        lines = [f"{self.cohort}: {self.participants:,} participants, {self.timepoints:,} timepoints"]
        lines[0] += "." if self.changed else ", unchanged."
        counts = ", ".join(f"{count:,} {action}" for action, count in self.issues.items())
        total = sum(self.issues.values())
        lines.append(
            f"{total:,} data issue(s)" + (f': {counts}. See: cohortcast sql "FROM data_issues"' if total else ".")
        )
        lines += [f"Option {name}={choice}." for name, choice in self.options.items()]
        return "\n".join(lines + self.notes)


@verb
def ingest(
    adapter: str | os.PathLike[str],
    path: str | os.PathLike[str],
    cohort: str,
    *,
    replace: bool = False,
    append: bool = False,
    strict: bool = False,
    options: dict[str, str] | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    scans: str | os.PathLike[str] | None = None,
    simulated: bool = False,
    db: store.Database = None,
) -> Ingested:
    """Load an export into a cohort, and bring its timepoints and features up to date.

    Parameters
    ----------
    adapter
        A built-in adapter, an installed plug-in, or the path of a mapping file.
    path
        The file, folder or zip to read. Reading the same path again replaces what it gave before.
    cohort
        The cohort to create or add to.
    replace, append
        Drop, or keep, the visits that this source gave before and no longer has. Remembered for it.
    strict
        Refuse the source if any cell or row is bad.
    options
        The adapter's judgement calls, by name. They are stored with the cohort.
    date_order, decimal, encoding
        "dmy" or "mdy"; "." or ","; a codec such as "cp1252". Needed only where a file leaves doubt.
    scans
        For `freesurfer`: the list of whose scan each is, if it is not in the folder.
    simulated
        Mark the cohort, and so every result on it, as simulated.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.
    """
    if replace and append:
        raise UserError("Pass either --replace or --append, not both.")
    require_name("cohort", cohort)
    path = Path(path).expanduser().resolve()
    known = _lookup(db, cohort)
    before = known.source_at(path)
    kept = Settings(**json.loads(before["settings"])) if before else Settings()
    settings = Settings(
        dict(options or {}), date_order or kept.date_order, decimal or kept.decimal, encoding or kept.encoding, strict
    )
    settings.scans = str(Path(scans).expanduser().resolve()) if scans else kept.scans
    on_vanish = "replace" if replace else "append" if append else before["on_vanish"] if before else "refuse"
    source = Source(os.fspath(adapter), path, settings)
    source.inherit(known.options)
    twin = _twin(known, source, on_vanish)
    if twin is None or twin["path"] != str(path) and not Path(twin["path"]).exists():  # noqa: RUF021
        step("read", source.read, known.date_order)
        step("load", _load, db, cohort, source, on_vanish, twin, simulated)
        return _summary(db, cohort, source, changed=True)
    if twin["path"] != str(path):
        source.notes.append(f"This is the same export as {twin['path']}, which stays the source that refresh reads.")
    return _summary(db, cohort, source, changed=False)


def _lookup(db: store.Database, cohort: str) -> Cohort:
    if not store.locate(db).is_file():
        return Cohort.lookup(None, cohort)
    with store.read_current(db) as con:
        return Cohort.lookup(con, cohort)


def _twin(known: Cohort, source: Source, on_vanish: str) -> dict | None:
    """The stored source that already gave exactly these rows, if there is one."""
    before = known.source_at(source.path)
    if before and (before["on_vanish"] != on_vanish or not before["watched"]):
        return None
    for other in [before] if before else known.sources:
        unchecked = source.settings.strict and not json.loads(other["settings"])["strict"]
        if other["fingerprint"] == source.fingerprint and not unchecked:
            return other
    return None


def _load(db: store.Database, cohort: str, source: Source, on_vanish: str, moved: dict | None, simulated: bool) -> None:
    with store.write(db) as con:
        if moved:
            # The export has moved: it keeps its place among the sources, under its new path.
            con.execute(
                "UPDATE sources SET path = ? WHERE cohort = ? AND source = ?",
                [str(source.path), cohort, moved["source"]],
            )
            on_vanish = moved["on_vanish"] if on_vanish == "refuse" else on_vanish
        load(con, cohort, source, on_vanish, simulated=simulated)


def _summary(db: store.Database, cohort: str, source: Source, *, changed: bool) -> Ingested:
    with store.read(db) as con:
        sizes = "SELECT count(DISTINCT participant_id), count(*) FROM timepoints WHERE cohort = ?"
        participants, timepoints = con.execute(sizes, [cohort]).fetchall()[0]
        issues = "SELECT action, count(*) FROM data_issues WHERE cohort = ? GROUP BY ALL ORDER BY ALL"
        counts = dict(con.execute(issues, [cohort]).fetchall())
    return Ingested(cohort, changed, participants, timepoints, counts, source.settings.options, source.notes)
