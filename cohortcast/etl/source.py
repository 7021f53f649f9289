"""Reading one source into checked rows, without touching the database."""

import codecs
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cohortcast.errors import UserError, require_known, some
from cohortcast.etl.adapter import MappingAdapter
from cohortcast.etl.checking import checked
from cohortcast.etl.files.ignoring import IGNORED, Ignoring
from cohortcast.etl.files.listing import LAB_FILES, TABLES, DateHabits, Export, File, list_files, sort_files
from cohortcast.etl.loading.derive import RULES
from cohortcast.etl.memos import Memo, digest
from cohortcast.etl.plug_ins import read_with_plug_in
from cohortcast.etl.registry import get_adapter
from cohortcast.etl.rows import Rows, Shape
from cohortcast.etl.unread import Unread
from cohortcast.schema.catalogue import DATE_ORDERS, DATE_ORIGINS, Measure


@dataclass
class Settings:
    """How a source is read. They are stored with it, so that it can be read the same way again."""

    options: dict[str, str] = field(default_factory=dict)
    date_order: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    strict: bool = False
    # A file outside the source that belongs to it: FreeSurfer's list of scans.
    scans: str | None = None
    date_origin: str | None = None
    ignore: list[str] = field(default_factory=list)
    # False in what release 0.1.0 stored, which passed over the files of statistics programs.
    reads_lab_files: bool = False

    def check(self) -> None:
        for kind, given, valid in [
            ("date order", self.date_order, DATE_ORDERS),
            ("date origin", self.date_origin, list(DATE_ORIGINS)),
            ("decimal mark", self.decimal, [".", ","]),
        ]:
            if given:
                require_known(kind, given, valid)
        require_encoding(self.encoding)


class Checked(NamedTuple):
    """One table's rows after the checks, the fields that it has columns for, and the files that gave the rows."""

    table: str
    records: pd.DataFrame
    issues: pd.DataFrame
    fields: set[str]
    files: list[str]
    # If so, its one file was not read, and its rows and issues are those of the last reading.
    is_stored: bool = False


class Source:
    """A file, a folder or `frames`, with an adapter. `read` fills `tables`, and what was left out or assumed."""

    def __init__(
        self, adapter: str, path: Path, settings: Settings, db: Path, frames: list[File] | None = None
    ) -> None:
        self.adapter_name, self.adapter = get_adapter(adapter)
        self.path, self.settings = path, settings
        settings.check()
        for name, choice in settings.options.items():
            option = self.adapter.options[require_known("option", name, self.adapter.options)]
            require_known(f"choice for {name}", choice, option.choices)
        self.notes: list[str] = [] if settings.reads_lab_files else self._keep_lab_files_out(db)
        self.ignoring, self.is_in_memory = Ignoring(settings.ignore), bool(frames)
        self.files, others = (frames, []) if frames else sort_files(path, self.adapter.suffixes, db, self.ignoring)
        self._others = [part for part in others if str(path / part.file) not in (self.adapter_name, settings.scans)]
        if settings.scans and all(str(file.path) != settings.scans for file in self.files):
            self.files += list_files(Path(settings.scans))
        self._by_name = {file.name: file for file in self.files}
        self._as_listed = self._status()
        self.tables: list[Checked] = []
        self.shapes: list[Shape] = []
        # The user's own measures, once for each table that gives them.
        self.measures: list[Measure] = []
        self.unread: list[Unread] = []
        # What the patterns among a mapping's codes matched. These quote cells, so they are shown but not stored.
        self.matches: list[str] = []
        self.date_order: str | None = None
        self.memos: dict[str, Memo] = {}

    def _keep_lab_files_out(self, db: Path) -> list[str]:
        """What lay unread in a source stays so, and only the files that arrive from now on are read."""
        self.settings.reads_lab_files = True
        if not set(TABLES) <= set(self.adapter.suffixes):
            return []
        files, _ = sort_files(self.path, self.adapter.suffixes, db, Ignoring(self.settings.ignore))
        names = [file.name for file in files if file.suffix in LAB_FILES]
        self.settings.ignore = [*self.settings.ignore, *names]
        advice = 'These were not read before, and stay ignored until the source is ingested with --ignore "": '
        return [f"{advice}{some(names, 20)}."] * bool(names)

    def inherit(self, options: dict[str, str]) -> None:
        """Settle each option: the one given, else the cohort's, else the adapter's default."""
        chosen = options | self.settings.options
        self.settings.options = {name: chosen.get(name, o.default) for name, o in self.adapter.options.items()}

    def file_of(self, name: str) -> File | None:
        """The file that a record names, alone or with a sheet."""
        return self._by_name.get(name) or self._by_name.get(name.rpartition("[")[0])

    @property
    def ignored(self) -> list[Unread]:
        return [part for part in self.unread if part.reason == IGNORED]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two sources that must give the same rows, wherever they lie."""
        parts = [*self._terms(), [file.sha256 for file in self.files]]
        if self.path.is_dir() or len(self.files) > 1:
            # A name can say whose rows they are, and a file that cannot be opened must still be named to the user.
            parts.append([file.name for file in self.files] + [part.file for part in self._others])
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def _terms(self) -> list[object]:
        settings = asdict(self.settings) | {"strict": None, "scans": None}
        return [RULES, self.adapter.version or self.adapter_name, settings]

    def read(self, usual_date_orders: set[str], memos: dict[str, Memo] | None = None) -> None:
        """The files that are as their `memos` of the last reading say are not read again."""
        given, terms = self.settings, digest(self._terms())
        dates = DateHabits(set(filter(None, [given.date_order, given.date_origin])), remembered=usual_date_orders)
        export = Export(
            self.path,
            self.files,
            given.options,
            given.encoding,
            given.decimal,
            dates,
            self.ignoring,
            [*self.notes],
            [*self._others],
            {name: memo for name, memo in (memos or {}).items() if memo.content == self._content(name, terms)},
        )
        with ThreadPoolExecutor(1) as pool:
            hashing = pool.submit(lambda: self.fingerprint)
            adapted = self._adapted(export)
            orders = (dates.given & set(DATE_ORDERS)) or (dates.proven & set(DATE_ORDERS)) or usual_date_orders
            conventions = sorted(orders) + sorted(dates.proven)
            if any(memo.dates != conventions for memo in export.memos.values()):
                # Doubtful dates may now be read otherwise, or not at all.
                return self.read(usual_date_orders)
            self.tables = [_checked(rows, export) for rows in adapted]
            hashing.result()
        self.shapes = [shape for rows in adapted for shape in rows.shapes]
        self.measures = [measure for rows in adapted for measure in rows.measures.values()]
        self.memos, matched = self._memos(adapted, terms, conventions), Counter[tuple[str, str]]()
        for rows in adapted:
            export.notes += rows.notes
            export.unread += rows.unread
            matched.update(rows.matched)
        if self._status() != self._as_listed:
            raise UserError(f"{self.path} changed while it was being read. Wait until it is written, and retry.")
        self.notes, self.unread = list(dict.fromkeys(export.notes)), list(dict.fromkeys(export.unread))
        self.matches = list(_describe_matches(matched))
        self.date_order = next(iter(orders)) if len(orders) == 1 else None

    def _content(self, name: str, terms: str) -> str:
        return digest(terms, (file := self.file_of(name)) and file.sha256)

    def _memos(self, adapted: list[Rows], terms: str, conventions: list[str]) -> dict[str, Memo]:
        """One for each file that stands alone, and that gave rows to all its tables."""
        memos, rowless = dict[str, Memo](), set[str]()
        for rows, table in zip(adapted, self.tables, strict=True):
            if rows.layout:
                name = rows.shapes[0].header.name
                memo = memos.setdefault(name, Memo(self._content(name, terms), rows.layout, conventions))
                memo.proved = sorted({*memo.proved, *rows.proved})
                memo.fields[rows.table], memo.notes[rows.table] = sorted(table.fields), rows.notes
                if not table.files:
                    rowless.add(name)
        return {name: memo for name, memo in memos.items() if name not in rowless}

    def _adapted(self, export: Export) -> list[Rows]:
        if isinstance(self.adapter, MappingAdapter):
            return self.adapter.read(export)
        return read_with_plug_in(self.adapter, self.adapter_name, export)

    def _status(self) -> list[tuple[int, int] | None]:
        paths = dict.fromkeys(file.path for file in self.files)
        return [(path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None for path in paths]


def _checked(rows: Rows, export: Export) -> Checked:
    if rows.is_stored:
        name = rows.shapes[0].header.name
        return Checked(rows.table, rows.frame, rows.frame, set(export.memos[name].fields[rows.table]), [name], True)
    records, issues = checked(rows)
    return Checked(rows.table, records, issues, set(rows.frame), list(records["file"].unique()))


def require_encoding(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
        "".encode(encoding)
    except LookupError:
        raise UserError(f"Unknown encoding '{encoding}'. Try utf-8, cp1252 or utf-16.") from None


def _describe_matches(matched: Counter[tuple[str, str]]) -> Iterator[str]:
    by_pattern: dict[str, list[str]] = {}
    for (pattern, text), count in matched.most_common():
        by_pattern.setdefault(pattern, []).append(f"'{text}' ({count:,})")
    return (f"{pattern}: {some(texts, 100)}." for pattern, texts in by_pattern.items())
