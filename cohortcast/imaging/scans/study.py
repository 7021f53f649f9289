"""All of a study's scans, with what became of each."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.errors import UserError, nearest
from cohortcast.etl.adapter import read_table
from cohortcast.imaging.scans.bids import Scan
from cohortcast.imaging.scans.jobs import Job, Settings, key_of
from cohortcast.imaging.scans.quality import doubts
from cohortcast.imaging.scans.records import Record
from cohortcast.imaging.scans.sessions import Session

_DECISIONS = {"keep": "kept", "exclude": "excluded"}
_MOST_DAYS_APART = 366


@dataclass
class Outcome:
    """`decision` is the user's, and `t1` the scan through which a PET was normalised."""

    scan: Scan
    session: Session
    digest: str
    decision: str | None = None
    record: Record = field(default_factory=Record)
    doubts: list[str] = field(default_factory=list)
    t1: "Outcome | None" = None

    @property
    def status(self) -> str:
        if self.record.error:
            return "failed"
        return _DECISIONS[self.decision] if self.decision else "flagged" if self.doubts else "passed"

    @property
    def is_usable(self) -> bool:
        return self.status in ("passed", "kept")

    @property
    def reason(self) -> str:
        return self.record.error or "; ".join(self.doubts)


def read_review(path: Path, scans: list[Scan]) -> dict[str, str]:
    """The user's decision on each scan that they list."""
    if not path.exists():
        return {}
    advice = f"{path.name} needs the columns scan and decision, which is keep or exclude."
    table = {"columns": {"participant_id": "scan", "_decision": "decision"}, "needs": "decision", "lenient": True}
    names, decisions = {scan.name for scan in scans}, dict[str, str]()
    for row in read_table(path, "review", table, advice).to_dict("records"):
        name, decision = str(row["participant_id"]), str(row["_decision"]).lower()
        if name not in names:
            raise UserError(f"{path}, line {row['line']}: there is no scan '{name}'.{nearest(name, names)}")
        if decision not in _DECISIONS or decisions.setdefault(name, decision) != decision:
            raise UserError(f"{path}, line {row['line']}: give each scan one decision, keep or exclude.")
    return decisions


def plan(outcomes: list[Outcome], modality: str, settings: Settings) -> list[Job]:
    """A job for each scan that can be processed; the others lose any earlier maps. FDG needs the T1s judged."""
    t1s, jobs = defaultdict(list), []
    for t1 in (own for own in outcomes if own.scan.modality == "t1" and not own.record.error):
        t1s[t1.scan.participant_id].append(t1)
    for own in (own for own in outcomes if own.scan.modality == modality):
        if modality == "fdg":
            own.t1 = _nearest_t1(own, t1s[own.scan.participant_id])
        if own.scan.problem or not own.digest:
            own.record = Record(error=own.scan.problem or "It cannot be opened. Check its rights, or where it links to")
        elif modality == "t1":
            jobs.append(Job(own.scan, key_of(own.scan, own.digest, settings)))
        elif own.t1:
            jobs.append(Job(own.scan, key_of(own.scan, own.digest, settings, own.t1.record.key), own.t1.scan.name))
        else:
            own.record = Record(error="The person has no T1 that could be normalised")
        if own.record.error:
            shutil.rmtree(settings.folder / own.scan.name, ignore_errors=True)
    return jobs


def judge(outcomes: list[Outcome], modality: str, records: dict[str, Record]) -> None:
    """Give the scans of a modality their records and their doubts."""
    made, owners = {}, defaultdict(set)
    for own in (own for own in outcomes if own.scan.name in records):
        own.record = records[own.scan.name]
        owners[own.digest].add((own.scan.participant_id, own.scan.session))
        if not own.record.error:
            made[own.scan.name] = own
    figures = pd.DataFrame([own.record.figures for own in made.values()], list(made))
    for name, found in doubts(modality, figures).items():
        own = made[name]
        own.doubts = found + (_doubts_about_t1(own, own.t1) if own.t1 else [])
        if len(owners[own.digest]) > 1:
            own.doubts.append("the same file stands under another person or session")


def _days_apart(first: Outcome, second: Outcome) -> float:
    if first.scan.session == second.scan.session:
        return 0
    days = abs(first.session.days - second.session.days)
    both_baseline = first.session.is_baseline and second.session.is_baseline
    return days if not np.isnan(days) else 1 if both_baseline else np.inf


def _nearest_t1(pet: Outcome, t1s: list[Outcome]) -> Outcome | None:
    return min(t1s, key=lambda t1: (len(_doubts_about_t1(pet, t1)), _days_apart(pet, t1)), default=None)


def _doubts_about_t1(pet: Outcome, t1: Outcome) -> list[str]:
    checks = {
        f"its T1 is {t1.status}": not t1.is_usable,
        "its T1 is over a year away, or at an unknown time": _days_apart(pet, t1) > _MOST_DAYS_APART,
        # The warp would carry later atrophy into a baseline map.
        "its T1 is from after the baseline": pet.session.is_baseline and not t1.session.is_baseline,
    }
    return [doubt for doubt, holds in checks.items() if holds]
