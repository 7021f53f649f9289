"""Keeping withdrawn people out. Only a hash of each id is stored."""

import hashlib

import pandas as pd

from cohortcast.schema.store import Connection


def digest(participant_id: str) -> str:
    return hashlib.sha256(participant_id.encode()).hexdigest()


def without_withdrawn(con: Connection, frame: pd.DataFrame) -> pd.DataFrame:
    """The rows that may be stored. They are filtered first, since deleted rows can linger in the file."""
    withdrawn = set(con.execute("SELECT cohort, id_sha256 FROM withdrawals").fetchall())
    if not withdrawn or "participant_id" not in frame:
        return frame
    people = pd.MultiIndex.from_frame(frame[["cohort", "participant_id"]].astype(object))
    gone = [
        (cohort, id_) for cohort, id_ in people.unique() if pd.notna(id_) and (cohort, digest(str(id_))) in withdrawn
    ]
    return frame[~people.isin(gone)] if gone else frame
