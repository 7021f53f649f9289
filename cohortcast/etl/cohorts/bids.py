"""A BIDS folder, in which every person has a sessions file of their own and every test a file in phenotype/."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from cohortcast.errors import UserError
from cohortcast.etl.adapter import MappingAdapter, Survey, shape_of, unread_columns, used_columns
from cohortcast.etl.cohorts.bids_sessions import SCANS, SIDECAR, read_scanners, time_phenotypes
from cohortcast.etl.families import spelt_out
from cohortcast.etl.files.dates import readings
from cohortcast.etl.files.listing import Export, File
from cohortcast.etl.files.sheets import Header, candidate_headers, read_body, simplify
from cohortcast.etl.gathered import apply_gathered
from cohortcast.etl.mapping import Mapping, Table
from cohortcast.etl.rows import Issue, Rows, Shape
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import TIMES

_SESSIONS = "_sessions.tsv"
_NOT_RAW = re.compile(r"(.*?/)??(derivatives|sourcedata|code)/")
_NOT_OF_RAW = "it is not of the raw data"


@dataclass
class _Files:
    """The files of the raw data, by what they are."""

    participants: list[File] = field(default_factory=list)
    sessions: list[File] = field(default_factory=list)
    phenotype: list[File] = field(default_factory=list)
    scans: list[File] = field(default_factory=list)
    sidecars: list[File] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)


@dataclass
class _Gathering:
    """The rows of many files, which make one table."""

    name: str
    table: Table
    export: Export
    cells: list[dict[str, str]] = field(default_factory=list)
    places: list[tuple[str, int]] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    _fits: dict[tuple[str, ...], tuple[Shape, list[int]]] = field(default_factory=dict)

    def fit(self, header: Header) -> tuple[Shape, list[int]]:
        """How a header meets the table, and the positions to read. Thousands of files may have the same."""
        if (names := tuple(header.names)) not in self._fits:
            table = spelt_out(self.table, header, self.export)
            self._fits[names] = (
                shape_of(self.name, table, header, self.export),
                used_columns(table, header, self.export),
            )
        return self._fits[names]

    def add(self, header: Header, **constants: str) -> list[dict[str, str]]:
        """Returns the file's rows, which can still be changed."""
        shape, positions = self.fit(header)
        self.shapes.append(replace(shape, header=header))
        body, name, before = read_body(header, positions, self.export.encoding), header.file.name, len(self.cells)
        columns = {simplify(header.names[p]): texts.to_pylist() for p, texts in body.columns.items()}
        self.issues += [Issue.overlong(name, line) for line in body.overlong]
        for at, line in enumerate(body.lines.tolist()):
            if any((row := {title: texts[at] for title, texts in columns.items()}).values()):
                self.cells.append(row | constants)
                self.places.append((name, line))
        if len(self.cells) == before:
            self.export.unread.append(Unread(name, "it has a header but no rows"))
        elif _is_better_timed_by_age(self.cells[before:]):
            for row in self.cells[before:]:
                del row["acq_time"]
            self.export.unread.append(Unread(name, "not every session has a true date", None, "acq_time"))
        return self.cells[before:]

    def rows(self, schooling: dict[str, str]) -> Rows:
        for row in self.cells:
            row["years_of_schooling"] = schooling.get(row["participant_id"], "")
        rows, _ = apply_gathered(self.name, self.table, self.cells, self.places, self.export)
        rows.issues, rows.shapes = rows.issues + self.issues, self.shapes
        return rows


class Bids(MappingAdapter):
    suffixes = (".tsv", SIDECAR)

    def __init__(self, mapping: Mapping) -> None:
        super().__init__(mapping)
        self._people = MappingAdapter(
            mapping.model_copy(update={"tables": {"participants": mapping.tables["participants"]}, "date_order": None})
        )

    def survey(self, export: Export) -> Survey:
        return self._survey(export, _sort(export))

    def _survey(self, export: Export, files: _Files) -> Survey:
        if not files.sessions and not files.phenotype:
            lacking = f"no sub-*/sub-*{_SESSIONS} file and no phenotype/*.tsv"
            return Survey(problem=f"{export.path.name} holds {lacking}. Point at the BIDS folder.")
        survey = Survey(missing={"participants": ["sex", "apoe4"]})
        if files.participants:
            survey = self._people.survey(replace(export, files=files.participants))
        for name, found in [("sessions", files.sessions), ("phenotype", files.phenotype)]:
            survey.found |= {name: [file.name for file in found]} if found else {}
        return survey

    def read(self, export: Export) -> list[Rows]:
        files = _sort(export)
        if problem := self._survey(export, files).problem:
            raise UserError(problem)
        _refuse_two_datasets(files.sessions)
        export.unread += files.unread
        people = self._people.read(replace(export, files=files.participants)) if files.participants else []
        schooling = _schooling(people)
        sessions = [self._read_sessions(files, schooling, export)] if files.sessions else []
        phenotypes = self._read_phenotypes(files.phenotype, schooling, export)
        dating = {file for rows in phenotypes for file in time_phenotypes(rows, sessions, files.scans, export)}
        if any(file.name not in dating for file in files.scans):
            export.unread.append(Unread(f"*{SCANS}", "they are read only to date a session that has no other time"))
        if files.sidecars and not sessions:
            export.unread.append(Unread(f"*{SIDECAR}", "they are read only for the sessions of a sessions file"))
        return [*people, *phenotypes, *sessions]

    def _read_sessions(self, files: _Files, schooling: dict[str, str], export: Export) -> Rows:
        found = _Gathering("sessions", self.mapping.tables["sessions"], export)
        scanners = read_scanners(files.sidecars, export)
        for file in files.sessions:
            if not (header := _header(file, "session_id", export)):
                raise UserError(f"{file.name} has no column 'session_id'. Mend it, or pass --ignore with its name.")
            person = PurePosixPath(file.name).name[: -len(_SESSIONS)]
            for row in found.add(header, participant_id=person):
                if scanner := scanners.get((person, row["session_id"].strip().removeprefix("ses-"))):
                    row.setdefault("scanner", scanner)
        if not found.cells:
            first = files.sessions[0].name
            raise UserError(f"The sessions files in {export.path.name}, such as {first}, hold no rows.")
        if any("dx1" in row for row in found.cells):
            export.notes.append("Clinica's OASIS-3 converter may give a session someone else's scores; prefer oasis3.")
        slashed = (row for row in found.cells if "/" in row.get("examination_date", "").replace("n/a", ""))
        if self.mapping.date_order and all(row["participant_id"].startswith("sub-AIBL") for row in slashed):
            export.dates.layout = self.mapping.date_order, self.mapping.date_pattern.pattern
        rows = found.rows(schooling)
        export.dates.layout = None
        # Thousands of files have the same columns.
        unread = unread_columns(rows.shapes, export)
        rows.unread += dict.fromkeys(part._replace(file=f"*{_SESSIONS}") for part in unread)
        return rows

    def _read_phenotypes(self, files: list[File], schooling: dict[str, str], export: Export) -> list[Rows]:
        tables = []
        for file in files:
            found = _Gathering("phenotype", self.mapping.tables["phenotype"], export)
            header = _header(file, "participant_id", export)
            if not header or found.fit(header)[0].given <= {"participant_id", "visit_code", *TIMES}:
                export.unread.append(Unread(file.name, "the adapter has a rule for none of its measures"))
            elif found.add(header):
                # Each file has a test of its own, so what it lacks has not been renamed.
                found.shapes[0].absent.clear()
                tables.append(rows := found.rows(schooling))
                rows.unread += unread_columns(rows.shapes, export)
        return tables


def _sort(export: Export) -> _Files:
    files = _Files()
    kinds = {
        "participants.tsv": files.participants,
        _SESSIONS: files.sessions,
        SCANS: files.scans,
        SIDECAR: files.sidecars,
    }
    others = dict[Unread, None]()
    for file in export.files:
        *folders, name = file.name.lower().split("/")
        if derived := _NOT_RAW.match(file.name):
            others[Unread(f"{derived[0]}*", _NOT_OF_RAW)] = None
        elif folders[-1:] == ["phenotype"] and name.endswith(".tsv"):
            files.phenotype.append(file)
        elif (found := next((found for end, found in kinds.items() if name.endswith(end)), None)) is not None:
            found.append(file)
        else:
            # Every recording may have its table of events.
            shown = f"*_{name.rpartition('_')[2]}" if name.startswith("sub-") else file.name
            others[Unread(shown, "it is none of the adapter's tables")] = None
    top = min((file.name.count("/") for file in files.participants), default=0)
    others |= {Unread(file.name, _NOT_OF_RAW): None for file in files.participants if file.name.count("/") > top}
    files.participants = [file for file in files.participants if file.name.count("/") == top]
    files.unread = list(others)
    return files


def _header(file: File, column: str, export: Export) -> Header | None:
    return next((header for header in candidate_headers(file, export.encoding) if header.matches(column)), None)


def _schooling(people: list[Rows]) -> dict[str, str]:
    frames = (rows.frame.dropna(subset="education_years") for rows in people if "education_years" in rows.frame)
    return {
        who: str(years) for f in frames for who, years in zip(f["participant_id"], f["education_years"], strict=True)
    }


def _refuse_two_datasets(sessions: list[File]) -> None:
    first: dict[str, File] = {}
    for file in sessions:
        other = first.setdefault(PurePosixPath(file.name).name, file)
        if other is not file and other.sha256 != file.sha256:
            raise UserError(
                f"{other.name} and {file.name} differ, so they may be two people. Point at one BIDS folder, or pass "
                "--ignore with the other's name."
            )


def _is_better_timed_by_age(rows: list[dict[str, str]]) -> bool:
    """`acq_time` may be withheld or shifted for anonymity, and a person's sessions need one kind of time."""
    if "acq_time" not in rows[0] or "examination_date" in rows[0]:
        return False
    others = [name for name in ("age", "age_at_session", "source_session_id") if name in rows[0]]
    rows = [row for row in rows if row.get("session_id") != ""]
    undated = not all(readings(row["acq_time"]) for row in rows)
    return undated and any(all(re.search(r"\d", row[name]) for row in rows) for name in others)
