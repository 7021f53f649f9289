"""Reading one source into checked rows, without touching the database."""

import codecs
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from cohortcast.errors import UserError, require_known
from cohortcast.etl.export import Export, list_files
from cohortcast.etl.registry import get_adapter
from cohortcast.etl.rows import checked
from cohortcast.schema.catalogue import DATE_ORDERS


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


class Source:
    """A file or folder with its adapter. `read` fills `records`, `issues` and the export's notes."""

    def __init__(self, adapter: str, path: Path, settings: Settings) -> None:
        self.adapter_name, self.adapter = get_adapter(adapter)
        self.path, self.settings = path, settings
        if settings.date_order:
            require_known("date order", settings.date_order, DATE_ORDERS)
        if settings.decimal:
            require_known("decimal mark", settings.decimal, [".", ","])
        try:
            codecs.lookup(settings.encoding)
        except LookupError:
            raise UserError(f"Unknown encoding '{settings.encoding}'. Try utf-8, cp1252 or utf-16.") from None
        for name, choice in settings.options.items():
            option = self.adapter.options[require_known("option", name, self.adapter.options)]
            require_known(f"choice for {name}", choice, option.choices)
        self.files = list_files(path, self.adapter.suffixes)
        if settings.scans and all(str(file.path) != settings.scans for file in self.files):
            self.files += list_files(Path(settings.scans))
        self._as_listed = self._status()
        self.records: list[pd.DataFrame] = []
        self.issues: list[pd.DataFrame] = []
        self.notes: list[str] = []
        self.date_order: str | None = None

    def inherit(self, options: dict[str, str]) -> None:
        """Settle each option: the one given, else the cohort's, else the adapter's default."""
        chosen = options | self.settings.options
        self.settings.options = {name: chosen.get(name, o.default) for name, o in self.adapter.options.items()}

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two sources that must give the same rows, wherever they lie."""
        settings = asdict(self.settings) | {"strict": None, "scans": None}
        parts = [self.adapter.version or self.adapter_name, settings, [file.sha256 for file in self.files]]
        if len(self.files) > 1:
            # Among several files, a name can say whose rows they are.
            parts.append([file.name for file in self.files])
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def read(self, usual_date_order: str | None) -> None:
        given = self.settings
        export = Export(
            self.path, self.files, given.options, given.encoding, given.decimal, given.date_order, usual_date_order
        )
        with ThreadPoolExecutor(1) as pool:
            hashing = pool.submit(lambda: self.fingerprint)
            for rows in self.adapter.read(export):
                records, issues = checked(rows)
                self.records.append(records)
                self.issues.append(issues)
            hashing.result()
        if self._status() != self._as_listed:
            raise UserError(f"{self.path} changed while it was being read. Wait until it is written, and retry.")
        self.notes, self.date_order = list(dict.fromkeys(export.notes)), export.usual_date_order

    def _status(self) -> list[tuple[int, int] | None]:
        paths = dict.fromkeys(file.path for file in self.files)
        return [(path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None for path in paths]
