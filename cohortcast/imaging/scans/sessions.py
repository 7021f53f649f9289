"""When each session was, and which are a person's baseline."""

import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.console.progress import log
from cohortcast.errors import UserError, require_known
from cohortcast.etl.files.listing import Export, list_files
from cohortcast.etl.registry import get_adapter
from cohortcast.imaging.scans.bids import Scan
from cohortcast.schema.catalogue import DAYS_PER_MONTH

_TIMES = ["visit_date", "month", "age"]
_BASELINES = ("", "bl", "baseline", "sc", "screening")
Key = tuple[str, str]


@dataclass
class Session:
    """`times` place it as the `bids` adapter would. `days` count from the person's entry, and are NaN if unknown."""

    code: str
    times: dict[str, object]
    days: float
    is_baseline: bool = False


def read_sessions(bids: Path, scans: list[Scan], baseline: list[str], baseline_days: float) -> dict[Key, Session]:
    """By person and label. `baseline` names the labels that are the baseline, in place of the rules."""
    # A session with no scan counts too: the scans that follow it are not the baseline.
    keys = {(path.parent.name, path.name.removeprefix("ses-")) for path in bids.glob("sub-*/ses-*") if path.is_dir()}
    keys |= {(scan.participant_id, scan.session) for scan in scans}
    stated, labels = _stated_times(bids), {label for _, label in keys}
    chosen = [require_known("session", label.removeprefix("ses-"), sorted(labels)) for label in baseline]
    by_person: dict[str, list[str]] = {}
    for person, label in keys:
        by_person.setdefault(person, []).append(label)
    everyone = by_person.keys() | stated.keys()
    first = _first_labels([{*map(str.lower, by_person.get(who, [])), *stated.get(who, {})} for who in everyone])
    sessions = {}
    for person, own in by_person.items():
        for label, session in _of_person(own, stated.get(person, {})).items():
            by_rule = label.lower() in first if np.isnan(session.days) else session.days <= baseline_days
            session.is_baseline = label in chosen if chosen else by_rule
            sessions[person, label] = session
    return sessions


def _stated_times(bids: Path) -> dict[str, dict[str, dict]]:
    """What the sessions files say, by person and visit code."""
    files = [file for path in sorted(bids.glob("sub-*/sub-*_sessions.tsv")) for file in list_files(path)]
    try:
        tables = get_adapter("bids")[1].read(Export(bids, files, {"uncertain": "missing"})) if files else []
    except UserError as error:
        log.warning(f"Sessions are timed by their labels alone, since the sessions files cannot be read: {error}")
        tables = []
    stated: dict[str, dict[str, dict]] = {}
    for row in (row for rows in tables for row in rows.frame.dropna(subset="visit_code").to_dict("records")):
        times = {name: row[name] for name in _TIMES if pd.notna(row.get(name))}
        stated.setdefault(row["participant_id"], {})[row["visit_code"]] = times
    return stated


def _of_person(labels: list[str], stated: dict[str, dict]) -> dict[str, Session]:
    # As in the adapter, ses-M048 is the visit 48.
    codes = {label: re.sub(r"^m0*(?=\d)", "", label.lower()) for label in labels}
    times = stated if any(stated.values()) else {code: _times_in(label) for label, code in codes.items()}
    entry = min((own["visit_date"] for own in times.values() if "visit_date" in own), default=None)
    sessions = {}
    for label, code in codes.items():
        own = times.get(code, {})
        # A month counts from entry into the study, which may lie before the first date that the folder knows.
        month = (own | _times_in(label)).get("month", np.nan)
        days = (own["visit_date"] - entry).days if np.isnan(month) and "visit_date" in own else month * DAYS_PER_MONTH
        sessions[label] = Session(code, own, days)
    return sessions


def _times_in(label: str) -> dict:
    """The time that a label such as M012, d0365 or 20210304 states."""
    if counted := re.fullmatch(r"([md])(\d+)", label.lower()):
        return {"month": int(counted[2]) / (1 if counted[1] == "m" else DAYS_PER_MONTH)}
    if label.lower() in ("", "bl", "baseline"):
        return {"month": 0}
    try:
        return {"visit_date": pd.Timestamp(date.fromisoformat(label))}
    except ValueError:
        return {}


def _first_labels(people: list[set[str]]) -> set[str]:
    """Of the labels that people have, those that begin a study. They decide for sessions with no time."""
    labels = set[str]().union(*people)
    if len(labels) == 1:
        return labels
    # Beside a label of another kind, as in bl and v1, a series may be of follow-ups.
    mixed = {_series(label) for own in people if len(set(map(_series, own))) > 1 for label in own}
    numbers: dict[str, dict[str, int]] = {}
    for label in labels:
        if (series := _series(label)) != label and series not in mixed:
            numbers.setdefault(series, {})[label] = int(label.removeprefix(series))
    first = labels.intersection(_BASELINES)
    for own in numbers.values():
        if (lowest := min(own.values())) <= 1 or own.keys() == labels:
            first |= {label for label, number in own.items() if number == lowest}
    return first


def _series(label: str) -> str:
    return label.rstrip("0123456789")
