"""Adapters, and the one that a mapping file makes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from cohortcast.errors import UserError, nearest, some
from cohortcast.etl.cells import DateOrderError, Sheet
from cohortcast.etl.export import TABLES, Export, File, list_files
from cohortcast.etl.mapping import Mapping, Option, Table
from cohortcast.etl.rows import Rows, has_any
from cohortcast.etl.rules import apply_table
from cohortcast.etl.sheets import Header, candidate_headers, read_body
from cohortcast.schema.catalogue import TIMES, VISIT_FIELDS


@dataclass
class Survey:
    """What an adapter finds in an export, judging by headers alone."""

    found: dict[str, list[str]] = field(default_factory=dict)
    # Each absent table, with the fields that it would add.
    missing: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    # Why the export cannot be read as it is.
    problem: str | None = None


class Adapter:
    """Turns an export into rows. A plug-in subclasses this and implements `read`."""

    description = ""
    # The endings of the files that it looks for in a folder or zip.
    suffixes: tuple[str, ...] = TABLES
    options: dict[str, Option] = {}  # noqa: RUF012
    # Changing this makes `refresh` read the sources again.
    version = ""
    # True if it only adds to a cohort that exists.
    supplements = False

    def read(self, export: Export) -> Iterable[Rows]:
        raise NotImplementedError

    def survey(self, export: Export) -> Survey:
        return Survey()


class MappingAdapter(Adapter):
    def __init__(self, mapping: Mapping) -> None:
        self.mapping, self.description, self.options = mapping, mapping.description, mapping.options
        self.version = mapping.model_dump_json()

    def refine(self, tables: dict[str, list[Rows]], export: Export) -> None:
        """A subclass's chance to change the mapped tables in place, for what rules cannot say."""

    def read(self, export: Export) -> list[Rows]:
        headers, survey = self._match(export)
        if survey.problem:
            raise UserError(survey.problem)
        export.usual_date_order = export.usual_date_order or self.mapping.date_order
        export.notes += self.mapping.notes
        if survey.unused:
            export.notes.append(f"Not recognised, so not read: {some(survey.unused)}.")
        jobs = [(name, header) for name in headers for header in headers[name]]
        read: dict[int, Rows] = {}
        # A file whose dates are ambiguous gets a second turn, after the others have shown their order.
        for last_turn in (False, True):
            for at, (name, header) in enumerate(jobs):
                try:
                    if at not in read:
                        read[at] = self._read_table(self.mapping.tables[name], header, export)
                except DateOrderError:
                    if last_turn or len(jobs) == 1:
                        raise
        tables = {name: [read[at] for at, job in enumerate(jobs) if job[0] == name] for name in self.mapping.tables}
        self.refine(tables, export)
        everything = [rows for group in tables.values() for rows in group]
        if self.mapping.drop_empty_visits:
            _drop_empty_visits(everything)
        return everything

    def survey(self, export: Export) -> Survey:
        return self._match(export)[1]

    def _read_table(self, table: Table, header: Header, export: Export) -> Rows:
        positions = sorted({p for name in set(table.every_column()) for p in header.matches(name)})
        body = read_body(header, positions, export.encoding, keep_overlong=table.keep_overlong)
        rows = apply_table(table, Sheet(header, body, export))
        if table.people and (times := [name for name in TIMES if name in rows.frame]):
            # The last row wins, and it must be the earliest.
            rows.frame = rows.frame.sort_values(times, ascending=False, na_position="first").drop(columns=times)
        name = header.file.name
        if rows.frame.empty:
            export.notes.append(f"{name} has a header but no rows to use.")
        if absent := [c for c in table.columns if c in VISIT_FIELDS and c not in (*rows.frame, "mri_software")]:
            others = [text for p, text in enumerate(header.names) if p not in positions and text.strip()]
            if len(self.mapping.tables) > 1:
                export.notes.append(f"{name} has no column for: {some(absent, 12)}.")
            elif others:
                export.notes.append(f"{name}: columns not read: {some(others, 12)}.")
        return rows

    def _match(self, export: Export) -> tuple[dict[str, list[Header]], Survey]:
        """Recognise each file by its header. A file may serve several tables."""
        tables, survey = self.mapping.tables, Survey()
        headers: dict[str, list[Header]] = {name: [] for name in tables}
        unused = []
        for file in export.files:
            allowed = [name for name, table in tables.items() if _allows(table, file, export)]
            fitting: dict[str, str] = {}
            for header in candidate_headers(file, export.encoding) if allowed else ():
                if header.worksheet in fitting.values():
                    continue
                for name in (name for name in allowed if not _lacks(tables[name], header)):
                    if fitting.setdefault(name, header.worksheet) != header.worksheet:
                        sheets = f"'{fitting[name]}' and '{header.worksheet}'"
                        survey.problem = f"In {file.name}, both {sheets} fit. Save each as a file of its own."
                    headers[name].append(header)
            if not fitting:
                unused.append(file)
        for name, table in tables.items():
            found = headers[name] = _without_copies(headers[name])
            if not found:
                survey.missing[name] = [c for c in table.columns if c[0] != "_" and c not in _PLACE]
                continue
            survey.found[name] = [header.file.name for header in found]
            if len(found) > 1 and not table.many and not survey.problem:
                survey.problem = (
                    f"There are several candidates for the table '{name}': {some(survey.found[name])}. "
                    "Keep one of them in the folder (or, in your own mapping, set many = true)."
                )
        survey.unused = [file.name for file in unused]
        survey.problem = survey.problem or self._shortfall(export, survey, unused)
        return headers, survey

    def _shortfall(self, export: Export, survey: Survey, unused: list[File]) -> str | None:
        tables = self.mapping.tables
        absent = {name: tables[name] for name in survey.missing if tables[name].required}
        if not absent and not survey.found:
            absent = tables
        if not absent and all(table.many for table in tables.values()):
            # In a folder that collects files of one kind, a file that does not fit is a fault.
            unused = [f for f in unused if f.suffix != ".txt" and any(_allows(t, f, export) for t in tables.values())]
            absent = tables if unused else {}
        if not absent:
            return None
        if not export.files:
            return f"{export.path} holds no table ({', '.join(self.suffixes)}). Check the path."
        return f"{_explain(absent, unused, export)} {self.mapping.advice or _ADVICE}"


def read_table(path: Path, name: str, table: dict, advice: str) -> pd.DataFrame:
    """One small table that is not a cohort's, by a mapping's rules. Any bad cell refuses it."""
    mapping = Mapping.model_validate({"tables": {name: table}, "advice": advice})
    (rows,) = MappingAdapter(mapping).read(Export(path, list_files(path)))
    if rows.issues:
        raise UserError(f"{path.name}, line {rows.issues[0].line}: {rows.issues[0].problem}.")
    return rows.frame


_ADVICE = "'cohortcast inspect' says which adapter fits, or drafts a mapping."
_PLACE = ("participant_id", "visit_code", *TIMES)


def _allows(table: Table, file: File, export: Export) -> bool:
    def named(patterns: list[str]) -> bool:
        return any(fnmatchcase(Path(file.name).name.lower(), pattern.lower()) for pattern in patterns)

    outright = file.path == export.path and not file.member
    return (outright or not table.files or named(table.files)) and not named(table.not_files)


def _drop_empty_visits(everything: list[Rows]) -> None:
    """Drop the visits for which no table has a value. Such rows still lend their dates to the others."""
    timed = [rows for rows in everything if {"visit_code", "visit_date"} & set(rows.frame)]
    filled = [has_any(rows.frame, [*VISIT_FIELDS, "age"]) for rows in timed]
    if all(own.all() for own in filled):
        return
    keys = [rows.frame.reindex(columns=["participant_id", "visit_code"]).astype(object) for rows in timed]
    measured = pd.MultiIndex.from_frame(pd.concat(key[own] for key, own in zip(keys, filled, strict=True)).dropna())
    for rows, key, own in zip(timed, keys, filled, strict=True):
        rows.frame = rows.frame[own | pd.MultiIndex.from_frame(key).isin(measured)]


def _lacks(table: Table, header: Header) -> list[str]:
    """The columns that keep a header from being this table's."""

    def absent(*fields: str) -> list[str]:
        options = [rule.needs for name in fields for rule in table.columns.get(name, [])]
        gaps = [[name for name in needs if not header.matches(name)] for needs in options]
        return ["|".join(gap[0] for gap in gaps)] if gaps and all(gaps) else []

    lacking = [*absent("participant_id"), *(name for name in table.needs if not header.matches(name))]
    if not table.lenient:
        lacking += [gap for name in table.columns if name != "participant_id" for gap in absent(name)]
    return lacking + [f"no {name}" for name in table.lacks if header.matches(name)]


def _without_copies(headers: list[Header]) -> list[Header]:
    """Leave out byte-for-byte copies, such as a zip beside its unpacked files."""
    first: dict[str, File] = {}
    if len(headers) < 2:
        return headers
    return [header for header in headers if first.setdefault(header.file.sha256, header.file) is header.file]


def _explain(absent: dict[str, Table], files: list[File], export: Export) -> str:
    """Name what is missing, and how the nearest file falls short of it."""
    attempts = [
        (name, header, _lacks(table, header))
        for file in files[:50]
        for header in candidate_headers(file, export.encoding)
        for name, table in absent.items()
        if _allows(table, file, export)
    ]
    wanted = f"{export.path.name} lacks the table {some(absent, 3)}."
    if not attempts:
        return f"{files[0].name} is empty." if len(export.files) == len(files) == 1 else wanted
    name, header, lacking = min(attempts, key=lambda a: (len(a[2]), -sum(map(bool, a[1].names))))
    if len(absent) > 3:
        return f"{export.path.name} holds none of this adapter's tables, such as {some(absent, 6)}."
    if any("\0" in text for text in header.names):
        return f"{header.file.name} is not {export.encoding} text. Save it as CSV UTF-8, or pass --encoding utf-16."
    columns = some((" or ".join(f"'{n}'" for n in gap.split("|")) for gap in lacking), 6)
    hint = nearest(lacking[0].split("|")[0], header.names)
    return f"{header.file.name} has no column {columns}, so it is not the table '{name}'.{hint}"
