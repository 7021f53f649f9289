"""Which of an export's files and sheets is which of a mapping's tables, judging by their headers."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import PurePosixPath

from cohortcast.errors import nearest, some
from cohortcast.etl.arrivals import is_later
from cohortcast.etl.files.ignoring import IGNORED
from cohortcast.etl.files.listing import LAB_FILES, Export, File
from cohortcast.etl.files.sheets import Header, candidate_headers
from cohortcast.etl.headers import fields_in
from cohortcast.etl.mapping import WAVE, Mapping, Table
from cohortcast.etl.redcap import Project
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import PERSON_FIELDS, VISIT_FIELDS

_DESCRIBES = "it only describes other files"
_ADVICE = "'cohortcast inspect' says which adapter fits, or drafts a mapping."


@dataclass
class Survey:
    """What an adapter finds in an export, judging by headers alone."""

    found: dict[str, list[str]] = field(default_factory=dict)
    # Each absent table, with the fields that it would add.
    missing: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    # Why the export cannot be read as it is.
    problem: str | None = None


class Recognition:
    """Each table's `headers`, what stays `unread`, and the `survey`. A file may serve several tables."""

    def __init__(self, mapping: Mapping, export: Export) -> None:
        self._mapping, self._export = mapping, export
        self.headers: dict[str, list[Header]] = {name: [] for name in mapping.tables}
        self.unread: list[Unread] = []
        # The files and sheets that fit no table, each with its rows that could be a header.
        self._misfits: list[tuple[File, list[Header]]] = []
        self._project = Project(export)
        for file in export.files:
            self._sort(file)
        self.survey = self._survey()

    def _sort(self, file: File) -> None:
        headers = list(candidate_headers(file, self._export.encoding))
        if file.tables == {} or self._project.is_described_by(headers):
            why = "it holds no data frame" if LAB_FILES.get(file.suffix) == "R" else _DESCRIBES
            self.unread.append(Unread(file.name, why))
            return
        if not any(name.strip() for header in headers for name in header.names):
            self.unread.append(Unread(file.name, "it is empty"))
            self._misfits.append((file, []))
            return
        for name, group in groupby(headers, lambda header: header.name):
            rows = list(map(self._project.explained, group))
            if rows[0].hidden or (rows[0].worksheet and self._export.ignores(name, rows[0].worksheet)):
                self.unread.append(Unread(name, "the sheet is hidden" if rows[0].hidden else IGNORED))
            elif not self._place(rows):
                self.unread.append(Unread(name, "it is none of the adapter's tables"))
                self._misfits.append((file, rows))

    def _place(self, rows: list[Header]) -> bool:
        """The first row that fits a table is the header."""
        allowed = {name: table for name, table in self._mapping.tables.items() if self._allows(table, rows[0])}
        for at, header in enumerate(rows):
            if fitting := [name for name, table in allowed.items() if not _lacks(table, header)]:
                for name in fitting:
                    self.headers[name].append(header)
                titles = (row for row in rows[:at] if any(map(str.strip, row.names)))
                self.unread += [Unread(header.name, "it is above the header", row.line) for row in titles]
                return True
        return False

    def _allows(self, table: Table, header: Header) -> bool:
        def named(patterns: list[str]) -> bool:
            names = (PurePosixPath(header.file.name).name, header.worksheet)
            return any(fnmatchcase(name.lower(), pattern.lower()) for name in names if name for pattern in patterns)

        outright = header.file.path == self._export.path and not header.file.member
        return (outright or not table.files or named(table.files)) and not named(table.not_files)

    def _survey(self) -> Survey:
        survey = Survey(unused=[part.file for part in self.unread if part.line is None and part.reason != _DESCRIBES])
        for name, table in self._mapping.tables.items():
            if not (found := self._without_copies(name)):
                survey.missing[name] = [c for c in table.columns if c in (*PERSON_FIELDS, *VISIT_FIELDS)]
                continue
            survey.found[name] = [header.name for header in found]
            if len(found) > 1 and not table.many and not survey.problem:
                survey.problem = (
                    f"There are several candidates for the table '{name}': {some(survey.found[name])}. Keep one of "
                    "them, or pass --ignore with the others' names (or, in your own mapping, set many = true)."
                )
        survey.problem = survey.problem or self._shortfall(survey)
        return survey

    def _without_copies(self, table: str) -> list[Header]:
        """Leave out byte-for-byte copies, such as a zip beside its unpacked files. A later week is no copy."""
        headers, many = self.headers[table], self._mapping.tables[table].many
        if len(headers) > 1:
            alike: dict[tuple[str, str], list[str]] = {}
            self.headers[table] = []
            for header in self._without_twins(headers):
                earlier = alike.setdefault((header.file.sha256, header.worksheet), [])
                if not earlier or (many and any(is_later(header.name, name) for name in earlier)):
                    self.headers[table].append(header)
                else:
                    self.unread.append(Unread(header.name, "it is a copy of another file"))
                earlier.append(header.name)
        return self.headers[table]

    def _without_twins(self, headers: list[Header]) -> list[Header]:
        """Labs keep a table both as a statistics program's file and, under the same name, in a plain format."""
        plain = {_stem(header): header for header in headers if header.file.suffix not in LAB_FILES}
        twins = {h.name: plain[_stem(h)] for h in headers if h.file.suffix in LAB_FILES and _stem(h) in plain}
        self.unread += [Unread(name, f"its table is read from the {h.file.suffix} file") for name, h in twins.items()]
        return [header for header in headers if header.name not in twins]

    def _shortfall(self, survey: Survey) -> str | None:
        tables, export = self._mapping.tables, self._export
        advice = self._mapping.advice or _ADVICE
        absent = {name: tables[name] for name in survey.missing if tables[name].required}
        if not export.files or (not self._misfits and not survey.found):
            unread = [*export.unread, *self.unread]
            others = "".join(f" {part.file} was not read, as {part.reason}." for part in unread[:3])
            return f"{export.path} holds no table that this adapter reads.{others or ' Check the path.'}"
        if absent or not survey.found:
            return f"{self._explain(absent or tables, self._misfits)} {advice}"
        collecting = {name: table for name, table in tables.items() if table.many}
        is_fault = self._is_fault if collecting == tables else self._is_near_miss
        if faults := list(filter(is_fault, self._misfits)):
            name = faults[0][1][0].name if faults[0][1] else faults[0][0].name
            return f"{self._explain(collecting, faults[:1])} Mend it, or pass --ignore '{name}' to leave it unread."
        return None

    def _is_fault(self, misfit: tuple[File, list[Header]]) -> bool:
        """Where files of one kind collect, one that does not fit is a fault. Notes and cover sheets are not."""
        file, rows = misfit
        if rows and not any(self._allows(table, rows[0]) for table in self._mapping.tables.values()):
            return False
        may_be_prose = file.suffix == ".txt" or any(row.worksheet for row in rows)
        return not may_be_prose or any(len(fields_in(row)) > 1 and row.delimiter != " " for row in rows)

    def _is_near_miss(self, misfit: tuple[File, list[Header]]) -> bool:
        """Among tables of other kinds, a file that has most of a collecting table's columns is a fault."""
        strict = [table for table in self._mapping.tables.values() if table.many and not table.lenient]
        return any(
            self._allows(table, row) and 2 * len(_lacks(table, row)) < len(table.columns)
            for table in strict
            for row in misfit[1]
            if not table.needs and not table.lacks
        )

    def _explain(self, absent: dict[str, Table], misfits: list[tuple[File, list[Header]]]) -> str:
        """Name what is missing, and how the nearest file falls short of it."""
        export = self._export
        attempts = [
            (name, header, _lacks(table, header))
            for _, rows in misfits[:50]
            for header in rows
            for name, table in absent.items()
            if self._allows(table, header)
        ]
        empty = "".join(f"{file.name} is empty. " for file, rows in misfits[:3] if not rows)
        if not attempts:
            return empty.strip() or f"{export.path.name} lacks the table {some(absent, 3)}."
        name, header, lacking = min(attempts, key=lambda a: (len(a[2]), -sum(map(bool, a[1].names))))
        if any("\0" in text for text in header.names):
            return f"{header.name} is not {export.encoding} text. Save it as CSV UTF-8, or pass --encoding utf-16."
        if len(absent) > 3:
            return f"{empty}{export.path.name} holds none of this adapter's tables, such as {some(absent, 6)}."
        columns = some((" or ".join(f"'{n}'" for n in gap.split("|")) for gap in lacking), 6)
        hint = nearest(lacking[0].split("|")[0], header.names)
        return f"{empty}{header.name} has no column {columns}, so it is not the table '{name}'.{hint}"


def _stem(header: Header) -> str:
    return header.file.name.lower().removesuffix(header.file.suffix)


def _lacks(table: Table, header: Header) -> list[str]:
    """The columns that keep a header from being this table's."""

    def absent(field: str) -> list[str]:
        needs = [rule.needs for rule in table.columns.get(field, [])]
        gaps = [[name for name in names if not header.matches(name.replace(WAVE, "*"))] for names in needs]
        return ["|".join(gap[0] for gap in gaps)] if gaps and all(gaps) else []

    lacking = absent("participant_id")
    unmet = [name for name in table.needs if not header.matches(name)]
    if unmet and table.or_people and not lacking:
        given = set(table.usable_rules(header.matches))
        unmet = [] if given & set(PERSON_FIELDS) and not given & set(VISIT_FIELDS) else unmet
    if not table.lenient:
        unmet += [gap for name in table.columns if name != "participant_id" for gap in absent(name)]
    return lacking + unmet + [f"no {name}" for name in table.lacks if header.matches(name)]
