"""Clinica's BIDS folder, in which every person has a sessions file of their own."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from cohortcast.errors import UserError
from cohortcast.etl.adapter import MappingAdapter, Survey, shape_of, unread_columns, used_columns
from cohortcast.etl.files.dates import readings
from cohortcast.etl.files.listing import Export, File
from cohortcast.etl.files.sheets import candidate_headers, read_body, simplify
from cohortcast.etl.gathered import apply_gathered
from cohortcast.etl.mapping import Mapping
from cohortcast.etl.rows import Issue, Rows, Shape
from cohortcast.etl.unread import Unread

_SESSIONS = "_sessions.tsv"
_NOT_RAW = {"derivatives", "sourcedata", "code"}


class Bids(MappingAdapter):
    suffixes = ("participants.tsv", _SESSIONS)

    def __init__(self, mapping: Mapping) -> None:
        super().__init__(mapping)
        self._people = MappingAdapter(
            mapping.model_copy(update={"tables": {"participants": mapping.tables["participants"]}, "date_order": None})
        )

    def survey(self, export: Export) -> Survey:
        sessions, others = _split(export)
        survey = self._people.survey(others) if others.files else Survey(missing={"participants": ["sex", "apoe4"]})
        if not sessions:
            return Survey(problem=f"{export.path.name} holds no sub-*/sub-*{_SESSIONS} file. Point at the BIDS folder.")
        survey.found["sessions"] = [file.name for file in sessions]
        return survey

    def read(self, export: Export) -> list[Rows]:
        if problem := self.survey(export).problem:
            raise UserError(problem)
        sessions, others = _split(export)
        _refuse_two_datasets(sessions)
        read = {file.name for file in (*sessions, *others.files)}
        export.unread += [Unread(f.name, "it is not of the raw data") for f in export.files if f.name not in read]
        return [*(self._people.read(others) if others.files else []), self._read_sessions(sessions, export)]

    def _read_sessions(self, files: list[File], export: Export) -> Rows:
        table, shapes = self.mapping.tables["sessions"], list[Shape]()
        cells, places, issues = list[dict[str, str]](), [], []
        for file in files:
            header = next((h for h in candidate_headers(file, export.encoding) if h.matches("session_id")), None)
            if header is None:
                raise UserError(f"{file.name} has no column 'session_id'. Mend it, or pass --ignore with its name.")
            shapes.append(shape_of("sessions", table, header, export))
            body = read_body(header, used_columns(table, header, export), export.encoding)
            columns = {simplify(header.names[p]): texts.to_pylist() for p, texts in body.columns.items()}
            if _is_better_timed_by_age(columns):
                del columns["acq_time"]
                export.unread.append(Unread(file.name, "not every session has a true date", None, "acq_time"))
            issues += [Issue.overlong(file.name, line) for line in body.overlong]
            person, before = PurePosixPath(file.name).name[: -len(_SESSIONS)], len(cells)
            for at, line in enumerate(body.lines.tolist()):
                if any((row := {name: texts[at] for name, texts in columns.items()}).values()):
                    cells.append(row | {"participant_id": person})
                    places.append((file.name, line))
            if len(cells) == before:
                export.unread.append(Unread(file.name, "it has a header but no rows"))
        if not cells:
            raise UserError(f"The sessions files in {export.path.name}, such as {files[0].name}, hold no rows.")
        if any("dx1" in row for row in cells):
            export.notes.append("Clinica's OASIS-3 converter may give a session someone else's scores; prefer oasis3.")
        slashed = (row["participant_id"] for row in cells if "/" in row.get("examination_date", "").replace("n/a", ""))
        if self.mapping.date_order and all(person.startswith("sub-AIBL") for person in slashed):
            export.dates.layout = self.mapping.date_order, self.mapping.date_pattern.pattern
        rows, _ = apply_gathered("sessions", table, cells, places, export)
        rows.issues, rows.shapes = rows.issues + issues, shapes
        # Thousands of files have the same columns.
        rows.unread += dict.fromkeys(part._replace(file=f"*{_SESSIONS}") for part in unread_columns(shapes, export))
        return rows


def _split(export: Export) -> tuple[list[File], Export]:
    """The sessions files, and an export of the participants file at the top of the folder."""
    files = [file for file in export.files if not _NOT_RAW & set(PurePosixPath(file.name).parts)]
    people = [file for file in files if file.name.lower().endswith("participants.tsv")]
    top = min((file.name.count("/") for file in people), default=0)
    sessions = [file for file in files if file.name.lower().endswith(_SESSIONS)]
    return sessions, replace(export, files=[file for file in people if file.name.count("/") == top])


def _refuse_two_datasets(sessions: list[File]) -> None:
    first: dict[str, File] = {}
    for file in sessions:
        other = first.setdefault(PurePosixPath(file.name).name, file)
        if other is not file and other.sha256 != file.sha256:
            raise UserError(
                f"{other.name} and {file.name} differ, so they may be two people. Point at one BIDS folder, or pass "
                "--ignore with the other's name."
            )


def _is_better_timed_by_age(columns: dict[str, list[str]]) -> bool:
    """`acq_time` may be withheld or shifted for anonymity, and a person's sessions need one kind of time."""
    if "acq_time" not in columns or "examination_date" in columns:
        return False
    others = [columns[name] for name in ("age", "age_at_session", "source_session_id") if name in columns]
    rows = [at for at, session in enumerate(columns["session_id"]) if session]
    undated = [at for at in rows if not readings(columns["acq_time"][at])]
    return bool(undated) and any(all(re.search(r"\d", texts[at]) for at in rows) for texts in others)
