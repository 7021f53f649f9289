"""The output of FreeSurfer and its kin. It holds no dates, so a list says whose scan each is and when."""

from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.etl.adapter import MappingAdapter, Survey
from cohortcast.etl.cohorts import segmentations
from cohortcast.etl.cohorts.segmentations import APARC, ASEG, STATS, Cells, Output, Pieces, Wanted
from cohortcast.etl.files.listing import TABLES, Export
from cohortcast.etl.files.sheets import simplify
from cohortcast.etl.gathered import apply_gathered
from cohortcast.etl.mapping import Mapping, Table
from cohortcast.etl.rows import Issue, Rows, has_any
from cohortcast.etl.unread import NO_RULE, Unread
from cohortcast.schema.catalogue import MARKER, REGIONS, TIMES

_LONG = ".long."
_NO_LIST = (
    "FreeSurfer's files do not say whose scan each is. Put a table with the columns scan (the subject folder's name), "
    "participant_id and visit_date (or month, days or age) in the folder, or name it with --scans."
)
# The rows of one frame hold the measures of so many lines. More would leave it nearly all blanks.
_LINES_A_FRAME = 16


class FreeSurfer(MappingAdapter):
    suffixes = (*TABLES, ".table", *STATS)
    supplements = True

    def __init__(self, mapping: Mapping) -> None:
        super().__init__(mapping)
        self._list = MappingAdapter(
            mapping.model_copy(update={"tables": {"scans": mapping.tables["scans"]}, "advice": _NO_LIST})
        )

    def survey(self, export: Export) -> Survey:
        return self._survey(export, *segmentations.sort_outputs(export, _labels_of(self._tables(export), set())))

    def _tables(self, export: Export) -> dict[str, Table]:
        """The usual volumes, and the families of measures that the user has asked for."""
        regions, choice = self.mapping.tables["regions"], export.options.get("regions", "none")
        markers = {name: marker for name, marker in regions.markers.items() if choice in ("all", name.lstrip("*_"))}
        columns = {c: r for c, r in regions.columns.items() if "*" not in c or c.removeprefix(MARKER) in markers}
        asked = {"regions": regions.model_copy(update={"markers": markers, "columns": columns})} if markers else {}
        return {"volumes": self.mapping.tables["volumes"], **asked}

    def _survey(self, export: Export, outputs: list[Output], unwanted: list[str], others: Export) -> Survey:
        survey, listed = Survey(unused=unwanted), self._list.survey(others)
        for output in outputs:
            survey.found.setdefault(output.kind, []).append(output.file.name)
        if set(survey.found) <= {ASEG, *APARC}:
            for kind in (kind for kind in (ASEG, *APARC) if kind not in survey.found):
                firsts = _first_labels(self.mapping.tables["volumes"], ["icv", *REGIONS])
                survey.missing[kind] = [n for n in firsts if firsts[n][0].startswith("lh_") == (kind in APARC)]
        if unwanted and not outputs:
            survey.problem = (
                f"{some(unwanted)}: not volumes of the aparc atlas. Write them again with aparcstats2table --parc "
                "aparc --meas volume, or asegstats2table --meas volume. For thickness, pass --option regions=thickness."
            )
        elif not outputs:
            held = some([*(part.file for part in export.unread), *(file.name for file in export.files)])
            survey.problem = (
                f"{export.path.name} holds no stats file, stats2table file or table of SynthSeg's volumes. It has: "
                f"{held or 'nothing'}. Another program's volumes can be read with a mapping file."
            )
        elif listed.problem:
            survey.problem = listed.problem if others.files else _NO_LIST
        return replace(survey, found=survey.found | listed.found if outputs else {})

    def read(self, export: Export) -> list[Rows]:
        tables, unused = self._tables(export), set[str]()
        wanted = _labels_of(tables, unused)
        outputs, unwanted, others = segmentations.sort_outputs(export, _labels_of(tables, set()))
        if problem := self._survey(export, outputs, unwanted, others).problem:
            raise UserError(problem)
        export.unread += [Unread(name, "it holds no volumes of aseg or the aparc atlas") for name in unwanted]
        scans = segmentations.find_scans(outputs, export, wanted)
        if not scans:
            raise UserError(f"{outputs[0].file.name} has a header but no rows. Write it again.")
        (listed,) = self._list.read(others)
        _drop_untimed(listed)
        owners = _owners(listed, scans, export)
        cells = [_read_scan(name, scans[name], export, wanted) for name in owners["_scan"]]
        # Thousands of files have the same labels.
        export.unread += [Unread("the files of measures", NO_RULE, None, label) for label in sorted(unused)]
        export.notes += _notes(cells, tables["volumes"])
        found = [rows for table in tables.values() for rows in _records(table, cells, owners, export)]
        if not found:
            raise UserError(f"{export.path.name} holds none of the labels that make up the stored volumes.")
        found[0].issues += listed.issues
        found[0].unread += listed.unread
        found[0].notes += listed.notes
        return found


def _labels_of(tables: dict[str, Table], unused: set[str]) -> Wanted:
    """Says whether a rule reads a label, and adds the others to `unused`."""
    names = {simplify(name) for table in tables.values() for each in table.every_column() for name in each.split("|")}

    @cache
    def wanted(label: str) -> bool:
        if not (found := any(fnmatchcase(label, name) for name in names)):
            unused.add(label)
        return found

    return wanted


def _first_labels(table: Table, measures: list[str]) -> dict[str, list[str]]:
    """The names under which each measure's first part may stand."""
    return {
        measure: [simplify(name) for rule in rules for first in rule.inputs[:1] for name in first.split("|")]
        for measure, rules in table.columns.items()
        if measure in measures
    }


def _drop_untimed(listed: Rows) -> None:
    if len(untimed := listed.frame[~has_any(listed.frame, TIMES)]) == len(listed.frame):
        raise UserError(f"{listed.shapes[0].header.name} gives no scan a date, month, days or age. Fill them in.")
    listed.issues += [
        Issue(file, line, "visit_date", None, "the scan has no date, month or age", "no_time", "dropped", None, who)
        for file, line, who in untimed[["file", "line", "participant_id"]].to_numpy()
    ]
    listed.frame = listed.frame.drop(untimed.index)


def _owners(listed: Rows, scans: dict[str, Pieces], export: Export) -> pd.DataFrame:
    """The list's rows that have output, with its name as `_scan`. The others, and other output, are accounted for."""
    frame = listed.frame.assign(_scan=listed.frame["_scan"].map(segmentations.scan_name, na_action="ignore"))
    owners = frame.drop_duplicates([c for c in frame if c != "line"]).dropna(subset="_scan")
    if len(twice := owners["_scan"][owners["_scan"].duplicated()]):
        raise UserError(f"{frame['file'].iloc[0]} lists the scan {some(twice)} twice, with different details.")
    names = set(owners["_scan"])
    outputs = _outputs_of(names, scans, export.options["stream"])
    if not outputs:
        raise UserError(
            f"No scan in {some(set(frame['file']))} is among FreeSurfer's, which are named {some(scans)}. "
            "List each scan by that name."
        )
    people = dict(zip(frame["line"], frame["participant_id"], strict=True))
    listed.issues = [i._replace(participant_id=people.get(i.line, i.participant_id)) for i in listed.issues]
    found = owners["_scan"].isin(list(outputs))
    listed.issues += [
        Issue(file, line, "scan", scan, "there is no FreeSurfer output for it", "unmatched_scan", "dropped", None, who)
        for file, line, scan, who in owners.loc[~found, ["file", "line", "_scan", "participant_id"]].to_numpy()
    ]
    unnamed = frame.loc[frame["_scan"].isna(), ["file", "line"]].to_numpy()
    export.unread += [Unread(file, "it names no scan", line) for file, line in unnamed]
    for scan in sorted(set(scans) - set(outputs.values())):
        why = "--option stream takes its other run" if _scan_of(scan) in names else "it is not in the list"
        export.unread += [Unread(piece.output.file.name, why, piece.line) for piece in scans[scan].values()]
    owners = owners[found].assign(_scan=owners["_scan"][found].map(outputs))
    # Merged value by value, two runs would give one's regions with the other's ICV.
    repeated = owners.duplicated([name for name in ("participant_id", *TIMES) if name in owners], keep="last")
    why = "a later line lists another scan of the same person and time"
    export.unread += [Unread(file, why, line) for file, line in owners.loc[repeated, ["file", "line"]].to_numpy()]
    return owners[~repeated].reset_index(drop=True)


def _scan_of(output: str) -> str:
    """The longitudinal stream calls the scan `s1` `s1.long.BASE`."""
    return segmentations.scan_name(output.partition(_LONG)[0])


def _outputs_of(names: set[str], scans: dict[str, Pieces], stream: str) -> dict[str, str]:
    """The output for each listed name. A scan with only one run gives that, whichever stream is preferred."""
    outputs, longitudinal = {name: name for name in names if name in scans}, dict[str, str]()
    for scan in (scan for scan in scans if _LONG in scan and scan not in names):
        name = _scan_of(scan)
        is_needed = name in names and (stream == "longitudinal" or name not in outputs)
        if is_needed and (first := longitudinal.setdefault(name, scan)) != scan:
            raise UserError(f"Both {first} and {scan} are runs of the scan '{name}'. List one by its whole name.")
    return outputs | longitudinal


def _read_scan(name: str, pieces: Pieces, export: Export, wanted: Wanted) -> Cells:
    run = segmentations.one_run(pieces)
    why = "the scan's volumes come from another program or step"
    export.unread += [Unread(p.output.file.name, why, p.line) for p in pieces.values() if p not in run]
    cells = segmentations.read_run(run, pieces, wanted)
    cells.texts["version"] += ", longitudinal" * (_LONG in name)
    # The rules need an id and a place, even for a scan that has no value.
    cells.texts["participant_id"] = "x"
    cells.places["version"] = run[-1].output.file.name, run[-1].line or 1
    return cells


def _notes(scans: list[Cells], volumes: Table) -> list[str]:
    notes, programs = [], Counter(cells.texts["version"] for cells in scans)
    if len(programs) > 1:
        counts = some(f"{program} ({count:,})" for program, count in programs.items())
        notes.append(f"These volumes are not on one scale, and mri_software tells them apart: {counts}.")
    labels = _first_labels(volumes, ["icv"]).get("icv", [])
    if lacking := sum(cells.texts.keys().isdisjoint(labels) for cells in scans):
        notes.append(f"{lacking:,} scan(s) have no ICV, so the models, which divide by it, cannot use their volumes.")
    return notes


def _records(table: Table, scans: list[Cells], owners: pd.DataFrame, export: Export) -> list[Rows]:
    """A record for each line of the files, so that every value leads to the line of its first part."""
    starts = [cells.places["version"] for cells in scans]
    rows, table = apply_gathered("volumes", table, [cells.texts for cells in scans], starts, export)
    at = {start: number for number, start in enumerate(starts)}
    for number, issue in enumerate(rows.issues):
        scan = at[issue.file, issue.line]
        file, line = scans[scan].places.get(issue.column_name or "", starts[scan])
        rows.issues[number] = issue._replace(file=file, line=line, participant_id=owners["participant_id"][scan])
    values = rows.frame.drop(columns=["file", "line", "participant_id"])
    lines: dict[tuple, list[str]] = {}
    measured = [name for name in values if name in ("icv", *REGIONS) or name.startswith(MARKER)]
    for name, labels in _first_labels(table, measured).items():
        lines.setdefault(_places(scans, labels), []).append(name)
    who = owners[[name for name in ("participant_id", *TIMES, "site", "scanner") if name in owners]]
    records = []
    for places, names in lines.items():
        is_scan = not all(name.startswith(MARKER) for name in names)
        marks = values.filter(["mri_software"]) if is_scan else pd.DataFrame({"joins_visit": True}, who.index)
        frame = pd.concat([who, pd.DataFrame(list(places), columns=["file", "line"]), values[names], marks], axis=1)
        records.append(frame.dropna(subset=names, how="all"))
    found = [
        Rows(pd.concat(records[at : at + _LINES_A_FRAME], ignore_index=True), table="volumes", measures=rows.measures)
        for at in range(0, len(records), _LINES_A_FRAME)
    ]
    if found:
        found[0].issues, found[0].notes = rows.issues, rows.notes
    return found


def _places(scans: list[Cells], labels: list[str]) -> tuple[tuple[str, int], ...]:
    places = [cells.places["version"] for cells in scans]
    for label in reversed(labels):
        places = [cells.places.get(label, place) for cells, place in zip(scans, places, strict=True)]
    return tuple(places)
