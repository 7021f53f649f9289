"""What a BIDS folder says of a session outside the table that names it: its time, and its scanner."""

import json
import re
from datetime import date

import pandas as pd

from cohortcast.etl.files.dates import readings
from cohortcast.etl.files.listing import Export, File
from cohortcast.etl.files.sheets import candidate_headers, read_body
from cohortcast.etl.rows import Rows, has_any
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import PERSON_FIELDS, TIMES, VISIT_FIELDS

SCANS, SIDECAR = "_scans.tsv", "_t1w.json"
_ENTITIES = re.compile(r"(sub-[^_/]+)(?:_ses-([^_/]+))?_[^/]*$")
_SESSION = ["participant_id", "visit_code"]


def read_scanners(sidecars: list[File], export: Export) -> dict[tuple[str, str], str]:
    """The maker and model of the scanner of each person and session's T1 image."""
    scanners = {}
    for file in sidecars:
        with file.open() as stream:
            try:
                fields = json.load(stream)
                scanner = "-".join(
                    str(fields[key]) for key in ("Manufacturer", "ManufacturersModelName") if key in fields
                )
            except (ValueError, TypeError):
                export.unread.append(Unread(file.name, "it is not a JSON object"))
                continue
        if scanner and (found := _ENTITIES.search(file.name)):
            scanners[found[1], found[2]] = scanner
    return scanners


def time_phenotypes(rows: Rows, sessions: list[Rows], scans: list[File], export: Export) -> set[str]:
    """Put each row of a phenotype file at its session. Returns the names of the scans files that dated one."""
    known = sessions[0].frame if sessions else pd.DataFrame(columns=_SESSION)
    measures = [name for name in rows.frame if name in (*VISIT_FIELDS, *rows.measures)]
    rows.keep(has_any(rows.frame, [*measures, *PERSON_FIELDS]), "it has no value")
    frame = rows.frame
    # BIDS leaves the session out where there is only one.
    only = known.drop_duplicates(_SESSION).drop_duplicates("participant_id", keep=False).set_index("participant_id")
    codes = frame.reindex(columns=["visit_code"])["visit_code"].astype(object)
    is_bare = codes.isna() & ~has_any(frame, TIMES)
    frame["visit_code"] = codes.mask(is_bare, frame["participant_id"].map(only["visit_code"]))
    timed = pd.MultiIndex.from_frame(known.loc[has_any(known, TIMES), _SESSION])
    at_session = pd.Series(pd.MultiIndex.from_frame(frame[_SESSION]).isin(timed), frame.index)
    for name in (name for name in TIMES if name in frame):
        rows.blank(name, at_session, "the sessions file gives the time")
    scanned = {found[1] for file in scans if (found := _ENTITIES.search(file.name)) and found[2]}
    has_sessions = frame["participant_id"].isin({*known["participant_id"], *scanned})
    for name in measures:
        rows.blank(name, frame["visit_code"].isna() & is_bare & has_sessions, "the row names none of the sessions")
    untimed = (
        ~frame["participant_id"].isin(timed.get_level_values(0)) & ~has_any(frame, TIMES) & has_any(frame, measures)
    )
    # A row about the person alone is no visit.
    frame["visit_code"] = frame["visit_code"].where(has_any(frame, measures), None)
    return _date_by_scans(rows, untimed, scans, export) if untimed.any() else set()


def _date_by_scans(rows: Rows, untimed: pd.Series, scans: list[File], export: Export) -> set[str]:
    """A person with no timed session has the dates of their scans. With no sessions at all, they were seen once."""
    frame, files = rows.frame, {}
    for file in scans:
        if found := _ENTITIES.search(file.name):
            # As in the mapping, ses-M048 is the session 48.
            files[found[1], re.sub(r"^m0*(?=\d)", "", (found[2] or "").lower())] = file
    wanted = [files.get((person, code)) for person, code in frame.loc[untimed, _SESSION].fillna("").to_numpy()]
    days = pd.to_datetime(pd.Series([file and _first_day(file, export) for file in wanted], frame.index[untimed]))
    frame["visit_date"] = days.reindex(frame.index).mask(~untimed, frame.get("visit_date", pd.NaT))
    is_once = untimed & frame["visit_code"].isna() & frame["visit_date"].isna()
    frame["month"] = frame.reindex(columns=["month"])["month"].mask(is_once, 0)
    return {file.name for file in wanted if file}


def _first_day(file: File, export: Export) -> date | None:
    header = next((h for h in candidate_headers(file, export.encoding) if h.matches("acq_time")), None)
    columns = read_body(header, header.matches("acq_time"), export.encoding).columns.values() if header else []
    days = [readings(text) for column in columns for text in column.to_pylist()]
    return min((day for day in days if isinstance(day, date)), default=None)
