"""Saying what an export is, without writing anything."""

import os
from dataclasses import dataclass
from pathlib import Path

from cohortcast.errors import UserError, some
from cohortcast.etl.adapter import Adapter, Survey
from cohortcast.etl.draft import Draft
from cohortcast.etl.files.listing import Export, File, sort_files
from cohortcast.etl.frames import Frames, as_files
from cohortcast.etl.mapping import Option
from cohortcast.etl.registry import adapter_names, get_adapter
from cohortcast.etl.source import require_encoding
from cohortcast.runtime.arguments import checked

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
def inspect(path: str | os.PathLike[str] | Frames, *, encoding: str = "utf-8") -> Inspected:
    """Say which adapter fits an export, which tables it has and lacks, and what each would add; or draft a mapping.

    Parameters
    ----------
    path
        A file, folder or zip; a DataFrame, or a dictionary of them by name.
    encoding
        That of text files, such as "cp1252".

    Examples
    --------
    >>> Path("clinic.toml").write_text(str(cohortcast.inspect("clinic.sav")), encoding="utf-8")
    """
    adapters = {name: get_adapter(name)[1] for name in adapter_names()}
    require_encoding(encoding)
    exports = _exports(path, adapters, encoding)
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
    draft = Draft(exports["table"])
    if not table.found:
        return Inspected(None, Survey(), {}, draft.text)
    return Inspected("table", table, {}, None if draft.is_plain else draft.text)


def _exports(given: str | os.PathLike[str] | Frames, adapters: dict[str, Adapter], encoding: str) -> dict[str, Export]:
    """What each adapter would be given. They share the files, so that an R data file is parsed once."""
    if not isinstance(given, str | os.PathLike):
        path, files = as_files(given)
        return {name: Export(path, files) for name in adapters}
    path, shared = Path(given).expanduser().resolve(), dict[str, File]()
    listed = {suffixes: sort_files(path, suffixes) for suffixes in {adapter.suffixes for adapter in adapters.values()}}
    exports = {}
    for name, adapter in adapters.items():
        files, unread = listed[adapter.suffixes]
        exports[name] = Export(path, [shared.setdefault(f.name, f) for f in files], encoding=encoding, unread=unread)
    return exports
