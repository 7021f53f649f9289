"""Adapters, and the one that a mapping file makes."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.etl.families import spelt_out
from cohortcast.etl.files.cells import DateOrderError, Sheet
from cohortcast.etl.files.ignoring import IGNORED
from cohortcast.etl.files.listing import TABLES, Export, list_files
from cohortcast.etl.files.sheets import Header, read_body
from cohortcast.etl.labels import declared
from cohortcast.etl.mapping import Mapping, Option, Table
from cohortcast.etl.memos import digest
from cohortcast.etl.recognition import Recognition, Survey
from cohortcast.etl.redcap import repeat_columns
from cohortcast.etl.rows import CELL, Rows, Shape, has_any
from cohortcast.etl.rules import apply_table
from cohortcast.etl.unread import NO_RULE, Unread
from cohortcast.etl.waves import apply_waves, by_wave, gaps_in, joined
from cohortcast.schema.catalogue import CATALOGUE, MARKER, TIMES, VISIT_FIELDS

__all__ = ["Adapter", "MappingAdapter", "Survey", "read_table"]
_NO_ROWS = pd.DataFrame()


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
        recognised = Recognition(self.mapping, export)
        if recognised.survey.problem:
            raise UserError(recognised.survey.problem)
        if self.mapping.date_order:
            export.dates.layout = self.mapping.date_order, self.mapping.date_pattern.pattern
        export.notes += self.mapping.notes
        export.unread += recognised.unread
        jobs = [(name, header) for name, headers in recognised.headers.items() for header in headers]
        read = self._read_all(jobs, export)
        export.unread += unread_columns([shape for rows in read for shape in rows.shapes], export)
        tables = {name: [rows for rows in read if rows.table == name] for name in self.mapping.tables}
        self.refine(tables, export)
        everything = [rows for group in tables.values() for rows in group]
        if self.mapping.drop_empty_visits:
            _drop_empty_visits(everything)
        return everything

    def survey(self, export: Export) -> Survey:
        return Recognition(self.mapping, export).survey

    def _read_all(self, jobs: list[tuple[str, Header]], export: Export) -> list[Rows]:
        """A file whose dates are ambiguous gets a second turn, after all the others have shown their order."""
        read: dict[int, Rows] = {}
        waiting: dict[int, Sheet] = {}
        export.dates.all_seen = len(jobs) == 1
        tables = [_fitted(self.mapping.tables[name], header, export) for name, header in jobs]
        layouts = self._layouts(jobs)
        for at, ((name, header), waves) in enumerate(zip(jobs, tables, strict=True)):
            table = joined(waves)
            if (memo := export.memos.get(header.name)) and memo.layout == layouts.get(header.name):
                read[at] = _as_stored(name, table, header, export)
                continue
            positions = used_columns(table, header, export)
            sheet = Sheet(
                header, read_body(header, positions, export.encoding, keep_overlong=table.keep_overlong), export
            )
            try:
                read[at] = self._apply(name, waves, sheet)
            except DateOrderError:
                waiting[at] = sheet
        export.dates.all_seen = True
        read |= {at: self._apply(jobs[at][0], tables[at], sheet) for at, sheet in waiting.items()}
        for at, (_, header) in enumerate(jobs):
            read[at].layout = layouts.get(header.name, "")
        return [read[at] for at in range(len(jobs))]

    def _layouts(self, jobs: list[tuple[str, Header]]) -> dict[str, str]:
        """A hash of all that each header says, with its dictionary. There is none if files bear on each other."""
        is_wide = any(table.is_wide for table in self.mapping.tables.values())
        if type(self) is not MappingAdapter or self.mapping.drop_empty_visits or is_wide:
            return {}
        layouts: dict[str, str] = {}
        for name, header in jobs:
            layouts[header.name] = digest(
                layouts.get(header.name), name, header.names, header.variables, header.aliases
            )
        return layouts

    def _apply(self, name: str, waves: list[Table], sheet: Sheet) -> Rows:
        table, written = joined(waves), self.mapping.tables[name]
        rows = apply_waves(name, written, waves, sheet) if written.is_wide else apply_table(name, table, sheet)
        rows.shapes, rows.proved = [shape_of(name, table, sheet.header, sheet.export)], sheet.proven
        if written.is_wide:
            rows.shapes[0].gaps = gaps_in(waves, sheet)
        if table.people and (times := [name for name in TIMES if name in rows.frame]):
            # The last row wins, and it must be the earliest.
            ordered = rows.frame.sort_values(times, ascending=False, na_position="first")
            rows.frame = ordered.drop(columns=[*times, *(CELL + time for time in times)], errors="ignore")
        if rows.frame.empty and not rows.unread:
            rows.notes.append(f"{sheet.name} has a header but no rows to use.")
        absent = [c for c in table.columns if c in VISIT_FIELDS and c not in (*rows.frame, "mri_software")]
        if absent and len(self.mapping.tables) > 1:
            rows.notes.append(f"{sheet.name} has no column for: {some(absent, 12)}.")
        return rows


def _as_stored(name: str, table: Table, header: Header, export: Export) -> Rows:
    """All that reading a stored file's table would give, except for its rows and their issues."""
    memo = export.memos[header.name]
    export.dates.proven.update(memo.proved)
    return Rows(
        _NO_ROWS,
        table=name,
        shapes=[shape_of(name, table, header, export)],
        unread=memo.unread,
        notes=memo.notes[name],
        measures={field: table.measure(field) for field in memo.fields[name] if field.startswith(MARKER)},
        proved=set(memo.proved),
        is_stored=True,
    )


def _fitted(table: Table, header: Header, export: Export) -> list[Table]:
    """A table's rules for this header: one set, or one for each wave."""
    return [declared(spelt_out(wave, header, export), header) for wave in by_wave(table, header, export)]


def used_columns(table: Table, header: Header, export: Export) -> list[int]:
    """The positions that a table's rules read."""

    def places(name: str) -> list[int]:
        return [p for p in header.matches(name) if not export.ignores(header.names[p])]

    names = {*table.every_column(places), *repeat_columns(table, header)}
    return sorted({p for name in names for p in places(name)})


def shape_of(name: str, table: Table, header: Header, export: Export) -> Shape:
    used = set(used_columns(table, header, export))
    fields = {c for c in table.columns if c.startswith(MARKER) or (c in CATALOGUE and CATALOGUE[c].part != "mark")}
    given = fields & set(table.usable_rules(lambda column: used.intersection(header.matches(column))))
    others = [p for p, text in enumerate(header.names) if p not in used and (text.strip() or any(header.sample(p)))]
    absent = {
        c: [n for rule in table.columns[c] for names in rule.inputs for n in names.split("|")] for c in fields - given
    }
    return Shape(header, name, given, absent, others)


def unread_columns(shapes: list[Shape], export: Export) -> list[Unread]:
    """The columns that none of a file's tables reads. The shapes are left with only those."""
    others: dict[str, set[int]] = {}
    for shape in shapes:
        others[shape.header.name] = others.get(shape.header.name, set(shape.others)) & set(shape.others)
    found = []
    for shape in shapes:
        shape.others = sorted(others[shape.header.name])
        names = (shape.header.names[p].strip() or f"column {p + 1}" for p in shape.others)
        found += [Unread(shape.header.name, IGNORED if export.ignores(n) else NO_RULE, None, n) for n in names]
    return list(dict.fromkeys(found))


def read_table(path: Path, name: str, table: dict, advice: str) -> pd.DataFrame:
    """One small table that is not a cohort's, by a mapping's rules. Any bad cell refuses it."""
    mapping = Mapping.model_validate({"tables": {name: table}, "advice": advice})
    (rows,) = MappingAdapter(mapping).read(Export(path, list_files(path)))
    if rows.issues:
        raise UserError(f"{path.name}, line {rows.issues[0].line}: {rows.issues[0].problem}.")
    return rows.frame[[column for column in rows.frame if not column.startswith(CELL)]]


def _drop_empty_visits(everything: list[Rows]) -> None:
    """Drop the visits for which no table has a value. Such rows still lend their dates to the others."""
    timed = [rows for rows in everything if {"visit_code", "visit_date"} & set(rows.frame)]
    filled = [has_any(rows.frame, [*VISIT_FIELDS, "age", *rows.measures]) for rows in timed]
    if all(own.all() for own in filled):
        return
    keys = [rows.frame.reindex(columns=["participant_id", "visit_code"]).astype(object) for rows in timed]
    measured = pd.MultiIndex.from_frame(pd.concat(key[own] for key, own in zip(keys, filled, strict=True)).dropna())
    for rows, key, own in zip(timed, keys, filled, strict=True):
        # A visit is also empty if its cells were bad, and those issues stay.
        issues, wanted = rows.issues, own | pd.MultiIndex.from_frame(key).isin(measured)
        owners = dict(zip(rows.frame["line"][~wanted], rows.frame["participant_id"][~wanted], strict=True))
        rows.keep(wanted, "no table has a value for the visit")
        rows.issues = [issue._replace(participant_id=owners.get(issue.line, issue.participant_id)) for issue in issues]
