"""Saying what an export is, without writing anything."""

import os
from dataclasses import dataclass
from pathlib import Path

from cohortcast.errors import UserError, some
from cohortcast.etl.adapter import Survey
from cohortcast.etl.draft import draft_mapping
from cohortcast.etl.files.listing import Export, sort_files
from cohortcast.etl.mapping import Option
from cohortcast.etl.registry import adapter_names, get_adapter
from cohortcast.etl.source import require_encoding
from cohortcast.runtime.arguments import checked
from cohortcast.schema.catalogue import CATALOGUE

# These use the `table` adapter's column names, so they fit only when the user says so.
_UNRECOGNISABLE = ("table", "macc")


@dataclass
class Inspected:
    """The adapter that fits best, if any, what it found, and a draft mapping where that would read more."""

    adapter: str | None
    survey: Survey
    options: dict[str, Option]
    draft: str | None = None

    def __str__(self) -> str:
        survey = self.survey
        lines = [f"Adapter: {self.adapter}" if self.adapter else "No adapter fits."]
        lines += [f"Found {table}: {some(files, 3)}" for table, files in survey.found.items()]
        lines += [
            f"Missing {table}, which would add: {some(adds, 14) or 'dates'}" for table, adds in survey.missing.items()
        ]
        lines += [f"Not recognised: {some(survey.unused, 8)}"] if survey.unused and self.adapter else []
        lines += [f"Problem: {survey.problem}"] if survey.problem else []
        lines += [
            f"Option {name}={o.default} (or {', '.join(o.choices[1:])}): {o.help}" for name, o in self.options.items()
        ]
        if not self.draft:
            return "\n".join(lines)
        lines.append(
            "Below is a draft mapping. Save all of this as a .toml file, check it, and pass it as the ADAPTER."
        )
        return "\n".join([*(f"# {part}" for line in lines for part in line.splitlines()), self.draft])


@checked
def inspect(path: str | os.PathLike[str], *, encoding: str = "utf-8") -> Inspected:
    """Say which adapter fits a file, folder or zip, which tables it has and lacks, and what each would add."""
    path = Path(path).expanduser().resolve()
    adapters = {name: get_adapter(name)[1] for name in adapter_names()}
    require_encoding(encoding)
    listed = {suffixes: sort_files(path, suffixes) for suffixes in {adapter.suffixes for adapter in adapters.values()}}
    exports = {
        name: Export(path, listed[a.suffixes][0], encoding=encoding, unread=listed[a.suffixes][1])
        for name, a in adapters.items()
    }
    surveys = {name: adapter.survey(exports[name]) for name, adapter in adapters.items()}
    for name, survey in surveys.items():
        survey.unused += [part.file for part in exports[name].unread]
    fitting = [name for name, survey in surveys.items() if survey.found and name not in _UNRECOGNISABLE]
    if fitting:
        # On a tie the adapter with fewer tables missing is the more particular one.
        best = max(fitting, key=lambda name: (len(surveys[name].found), -len(surveys[name].missing)))
        return Inspected(best, surveys[best], adapters[best].options)
    table = surveys["table"]
    if not exports["table"].files:
        raise UserError(str(table.problem))
    draft, header, fields = draft_mapping(exports["table"])
    if not table.found:
        return Inspected(None, Survey(), {}, draft)
    named = sum(bool(header.matches(name)) for name in CATALOGUE)
    return Inspected("table", table, {}, draft if fields > named else None)
