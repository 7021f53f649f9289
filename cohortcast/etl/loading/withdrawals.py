"""Keeping withdrawn people out, however their id is spelt and their cohort named. Only hashes are stored."""

import hashlib
import re
from collections.abc import Iterable

import pandas as pd

from cohortcast.schema import store
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

# An id in a file's name may itself have this many words, and numbers, as OAS2_0001 has three.
_MOST_WORDS = 12


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def without_withdrawn(con: Connection, frame: pd.DataFrame) -> pd.DataFrame:
    """A run's rows that may be stored. They are filtered first, since deleted rows can linger in the file."""
    withdrawn = set(con.execute("SELECT cohort, id_sha256 FROM withdrawals").fetchall())
    if not withdrawn or "participant_id" not in frame:
        return frame
    people = pd.MultiIndex.from_frame(frame[["cohort", "participant_id"]].astype(object))
    gone = [
        (cohort, id_) for cohort, id_ in people.unique() if pd.notna(id_) and (cohort, digest(str(id_))) in withdrawn
    ]
    return frame[~people.isin(gone)] if gone else frame


def files_of(con: Connection, cohort: str, source: int | None = None) -> set[str]:
    """The hashes of the files that a cohort, or one of its sources, was read from."""
    query = "SELECT sha256 FROM source_files WHERE cohort = $1 AND coalesce(source = $2, true)"
    return set(store.column(con, query, cohort, source))


def origins_of(con: Connection, cohort: str, source: int | None = None) -> set[str]:
    """Those, and the hashes of its paths."""
    query = "SELECT sha256(path) FROM sources WHERE cohort = $1 AND coalesce(source = $2, true)"
    return files_of(con, cohort, source) | set(store.column(con, query, cohort, source))


def remember_origins(con: Connection, cohort: str, origins: Iterable[str]) -> None:
    """Keep the hashes by which a cohort's data is known, if anyone was withdrawn from it."""
    con.execute(
        """INSERT OR IGNORE INTO withdrawal_origins SELECT DISTINCT $1, unnest($2::VARCHAR[])
        WHERE $1 IN (SELECT cohort FROM withdrawals)""",
        [cohort, list(origins)],
    )


def is_data_of(con: Connection, cohort: str, origins: set[str], rows: str, **parameters: object) -> bool:
    """Whether some records, with these origins, are a cohort's data again."""
    remembered = store.column(con, "SELECT sha256 FROM withdrawal_origins WHERE cohort = ?", cohort)
    if origins & {*remembered, *origins_of(con, cohort)}:
        return True
    return bool(con.execute(render("same_data", rows=rows), {"cohort": cohort, **parameters}).fetchall()[0][0])


def binding_cohorts(con: Connection, cohort: str, path: str, files: Iterable[str]) -> list[str]:
    """The cohorts whose withdrawals hold for the incoming rows: their own, and any that had the same data."""
    paths, found = store.column(con, "SELECT path FROM sources WHERE cohort = ?", cohort), []
    origins = {*files, *files_of(con, cohort), *(digest(f"{cohort}:{own}") for own in [path, *paths])}
    # A path may hold another study by now. That is reason to keep a person out, but never to delete one.
    origins |= set() if paths else {digest(path)}
    for other in store.column(con, "SELECT DISTINCT cohort FROM withdrawals ORDER BY 1"):
        if other == cohort or is_data_of(con, other, origins, "incoming"):
            remember_origins(con, other, [digest(path), digest(f"{cohort}:{path}")] if other != cohort else [])
            found.append(other)
    return found


def withdrawn_among_incoming(con: Connection, cohort: str, cohorts: list[str]) -> list[str]:
    if not cohorts:
        return []
    return [row[0] for row in con.execute(render("withdrawn"), {"cohort": cohort, "cohorts": cohorts}).fetchall()]


def naming_withdrawn(con: Connection, cohorts: list[str], names: Iterable[str]) -> set[str]:
    """Those of the files whose name or folder has a withdrawn id in it."""
    if not cohorts:
        return set()
    pieces = pd.DataFrame([(name, piece) for name in names for piece in _pieces(name)], columns=["name", "piece"])
    con.register("_pieces", pieces.astype(object))
    query = """SELECT DISTINCT name FROM _pieces
        SEMI JOIN (FROM withdrawals WHERE list_contains(?, cohort))
        ON sha256(id_key(piece::VARCHAR)) = coalesce(key_sha256, id_sha256) OR sha256(piece::VARCHAR) = id_sha256"""
    found = set(store.column(con, query, cohorts))
    con.unregister("_pieces")
    return found


def _pieces(name: str) -> set[str]:
    """Every run of a few words and numbers. A short number counts only as a file's or folder's whole name."""
    found = set()
    for part in name.split("/"):
        words = list(re.finditer(r"[^\W\d_]+|\d+", part))
        runs = {part[a.start() : b.end()] for at, a in enumerate(words) for b in words[at : at + _MOST_WORDS]}
        found |= {run for run in runs if len(run) > 2 or not run.isdigit() or run == part.partition(".")[0]}
    return found
