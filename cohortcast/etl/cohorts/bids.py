"""Clinica's BIDS folder, in which every person has a sessions file of their own."""

from dataclasses import replace
from pathlib import PurePosixPath

from cohortcast.errors import UserError
from cohortcast.etl.adapter import MappingAdapter, Survey
from cohortcast.etl.export import Export, File
from cohortcast.etl.gathered import apply_gathered
from cohortcast.etl.mapping import Mapping
from cohortcast.etl.rows import Issue, Rows
from cohortcast.etl.sheets import candidate_headers, read_body, simplify

_SESSIONS = "_sessions.tsv"


class Bids(MappingAdapter):
    suffixes = ("participants.tsv", _SESSIONS)

    def __init__(self, mapping: Mapping) -> None:
        super().__init__(mapping)
        self._people = MappingAdapter(
            mapping.model_copy(update={"tables": {"participants": mapping.tables["participants"]}})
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
        export.usual_date_order = export.usual_date_order or self.mapping.date_order
        cells, places, issues = [], [], []
        for file in sessions:
            header = next((h for h in candidate_headers(file, export.encoding) if h.matches("session_id")), None)
            if header is None:
                raise UserError(f"{file.name} has no column 'session_id'.")
            wanted = {p for name in self._wanted for p in header.matches(name)}
            body, person = (
                read_body(header, sorted(wanted), export.encoding),
                PurePosixPath(file.name).name[: -len(_SESSIONS)],
            )
            columns = {simplify(header.names[p]): texts.to_pylist() for p, texts in body.columns.items()}
            issues += [Issue.overlong(file.name, line) for line in body.overlong]
            for at, line in enumerate(body.lines.tolist()):
                if any((row := {name: texts[at] for name, texts in columns.items()}).values()):
                    cells.append(row | {"participant_id": person})
                    places.append((file.name, line))
        if not cells:
            raise UserError(f"The sessions files in {export.path.name} hold no rows.")
        if any("dx1" in row for row in cells):
            export.notes.append("Clinica's OASIS-3 converter may give a session someone else's scores; prefer oasis3.")
        rows = apply_gathered(self.mapping.tables["sessions"], cells, places, export)
        rows.issues += issues
        return [*(self._people.read(others) if others.files else []), rows]

    @property
    def _wanted(self) -> set[str]:
        return set(self.mapping.tables["sessions"].every_column())


def _split(export: Export) -> tuple[list[File], Export]:
    """The sessions files, and an export of the participants file at the top of the folder."""
    files = [file for file in export.files if "derivatives/" not in file.name]
    sessions = [file for file in files if file.name.lower().endswith(_SESSIONS)]
    people = sorted(
        (file for file in files if file.name.lower().endswith("participants.tsv")), key=lambda f: f.name.count("/")
    )
    return sessions, replace(export, files=people[:1])
