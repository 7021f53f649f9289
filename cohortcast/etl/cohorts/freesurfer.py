"""FreeSurfer's own output. It holds no dates, so a list says whose scan each is and when."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.etl.adapter import MappingAdapter, Survey
from cohortcast.etl.files.listing import TABLES, Export, File
from cohortcast.etl.files.sheets import Header, candidate_headers, read_body, simplify
from cohortcast.etl.gathered import apply_gathered
from cohortcast.etl.mapping import Mapping
from cohortcast.etl.rows import Issue, Rows, has_any
from cohortcast.etl.unread import NO_RULE, Unread
from cohortcast.schema.catalogue import REGIONS, TIMES

_STATS = ("aseg.stats", "lh.aparc.stats", "rh.aparc.stats")
# The first header of a stats2table file says what it holds.
_TABLE_KINDS = dict(zip(["measure_volume", "lh_aparc_volume", "rh_aparc_volume"], _STATS, strict=True))
_ADDS = {
    "aseg": ["icv", "hippocampus", "ventricles", "whole_brain"],
    "aparc": ["entorhinal", "fusiform", "mid_temporal"],
}
_NO_LIST = (
    "FreeSurfer's files do not say whose scan each is. Put a table with the columns scan (the subject folder's name), "
    "participant_id and visit_date (or month, days or age) in the folder, or name it with --scans."
)


@dataclass
class _Cell:
    text: str
    file: str
    line: int


# Each scan's cells by simplified label.
Scans = dict[str, dict[str, _Cell]]
# A file of volumes: which stats file it is or stands for, and its header if it is a table.
Output = tuple[str, File, Header | None]


class FreeSurfer(MappingAdapter):
    suffixes = (*TABLES, ".table", *_STATS)
    supplements = True

    def __init__(self, mapping: Mapping) -> None:
        super().__init__(mapping)
        self._list = MappingAdapter(
            mapping.model_copy(update={"tables": {"scans": mapping.tables["scans"]}, "advice": _NO_LIST})
        )

    def survey(self, export: Export) -> Survey:
        return self._survey(export, *_sort_files(export))

    def _survey(self, export: Export, outputs: list[Output], other_measures: list[str], others: Export) -> Survey:
        survey, listed = Survey(unused=other_measures), self._list.survey(others)
        for kind, file, _ in outputs:
            survey.found.setdefault(kind, []).append(file.name)
        survey.missing = {kind: _ADDS[kind.split(".")[-2]] for kind in _STATS if kind not in survey.found}
        if other_measures and not outputs:
            survey.problem = (
                f"{some(other_measures)}: not volumes of the aparc atlas. Write them again with "
                "aparcstats2table --parc aparc --meas volume, or asegstats2table --meas volume."
            )
        elif not outputs:
            held = some([*(part.file for part in export.unread), *(file.name for file in export.files)])
            survey.problem = (
                f"{export.path.name} holds no aseg.stats, aparc.stats or stats2table file. It has: {held or 'nothing'}."
                " Another program's volumes can be read with a mapping file."
            )
        elif listed.problem:
            survey.problem = listed.problem if others.files else _NO_LIST
        return replace(survey, found=survey.found | listed.found if outputs else {})

    def read(self, export: Export) -> list[Rows]:
        outputs, other_measures, others = _sort_files(export)
        if problem := self._survey(export, outputs, other_measures, others).problem:
            raise UserError(problem)
        export.unread += [Unread(name, "it holds no volumes of aseg or the aparc atlas") for name in other_measures]
        wanted = {
            simplify(name) for names in self.mapping.tables["volumes"].every_column() for name in names.split("|")
        }
        scans: Scans = {}
        seen: dict[tuple[str, str], str] = {}
        for kind, file, header in outputs:
            read = _read_table(header, export) if header else _read_stats(file, kind)
            unused = dict.fromkeys(label for cells in read.values() for label in cells if label not in wanted)
            export.unread += [Unread(file.name if header else f"*/{kind}", NO_RULE, None, label) for label in unused]
            for scan, cells in read.items():
                if (first := seen.setdefault((scan, kind), file.name)) != file.name:
                    raise UserError(f"Both {first} and {file.name} describe the scan '{scan}'. Keep one of them.")
                # Newer aparc tables repeat aseg's global measures, which aseg keeps.
                scans[scan] = cells | scans.get(scan, {}) if "aparc" in kind else scans.get(scan, {}) | cells
        (listed,) = self._list.read(others)
        if len(untimed := listed.frame[~has_any(listed.frame, TIMES)]) == len(listed.frame):
            raise UserError(f"{listed.shapes[0].header.name} gives no scan a date, month, days or age. Fill them in.")
        listed.issues += [
            Issue(file, line, "visit_date", None, "the scan has no date, month or age", "no_time", "dropped", None, who)
            for file, line, who in untimed[["file", "line", "participant_id"]].to_numpy()
        ]
        listed.frame = listed.frame.drop(untimed.index)
        return self._join(listed, scans, export)

    def _join(self, listed: Rows, scans: Scans, export: Export) -> list[Rows]:
        frame = listed.frame.assign(_scan=listed.frame["_scan"].map(_folder_name, na_action="ignore"))
        owners = frame.drop_duplicates([c for c in frame if c != "line"]).dropna(subset="_scan")
        if len(twice := owners["_scan"][owners["_scan"].duplicated()]):
            raise UserError(f"{frame['file'].iloc[0]} lists the scan {some(twice)} twice, with different details.")
        found = owners["_scan"].isin(list(scans))
        if not found.any():
            raise UserError(
                f"No scan in {some(set(frame['file']))} is among FreeSurfer's, which are named {some(scans)}. "
                "List each scan by that whole name, also where it is of the longitudinal stream."
            )
        people = dict(zip(frame["line"], frame["participant_id"], strict=True))
        issues = [
            issue._replace(participant_id=people.get(issue.line, issue.participant_id)) for issue in listed.issues
        ]
        issues += [
            Issue(
                file, line, "scan", scan, "there is no FreeSurfer output for it", "unmatched_scan", "dropped", None, who
            )
            for file, line, scan, who in owners.loc[~found, ["file", "line", "_scan", "participant_id"]].to_numpy()
        ]
        unnamed = frame.loc[frame["_scan"].isna(), ["file", "line"]].to_numpy()
        export.unread += [Unread(file, "it names no scan", line) for file, line in unnamed]
        unlisted, owners = sorted(set(scans) - set(owners["_scan"])), owners[found]
        # Merged value by value, two runs would give one's regions with the other's ICV.
        repeated = owners.duplicated([name for name in ("participant_id", *TIMES) if name in owners], keep="last")
        why = "a later line lists another scan of the same person and time"
        export.unread += [Unread(file, why, line) for file, line in owners.loc[repeated, ["file", "line"]].to_numpy()]
        owners = owners[~repeated].reset_index(drop=True)
        for cells in (scans[scan] for scan in unlisted):
            first = next(iter(cells.values()))
            export.unread.append(Unread(first.file, "the scan is not in the list", first.line))
        chosen, table = [scans[scan] for scan in owners["_scan"]], self.mapping.tables["volumes"]
        texts = [{label: cell.text for label, cell in cells.items()} | {"participant_id": "x"} for cells in chosen]
        starts = [(cell.file, cell.line) for cell in (next(iter(cells.values())) for cells in chosen)]
        volumes = apply_gathered(self.mapping, "volumes", texts, starts, export)
        whose = dict(zip(starts, owners["participant_id"], strict=True))
        issues += [issue._replace(participant_id=whose[issue.file, issue.line]) for issue in volumes.issues]
        who = owners[[name for name in ("participant_id", *TIMES) if name in owners]]
        records = []
        # A record per measure, so that each value leads to the line of its first part.
        for name in (name for name in ("icv", *REGIONS) if name in volumes.frame):
            labels = [simplify(label) for label in table.columns[name][0].inputs[0].split("|")]
            firsts = [next((cells[k] for k in labels if k in cells), None) for cells in chosen]
            places = pd.DataFrame(
                [(cell.file, cell.line) if cell else (None, 0) for cell in firsts], columns=["file", "line"]
            )
            values = volumes.frame[[column for column in (name, "mri_software") if column in volumes.frame]]
            records.append(pd.concat([who, places, values], axis=1).dropna(subset=name))
        if not records:
            raise UserError(f"{export.path.name} holds none of the labels that make up the stored volumes.")
        frame = pd.concat(records, ignore_index=True)
        return [Rows(frame, issues, table="volumes", unread=listed.unread, notes=listed.notes)]


def _sort_files(export: Export) -> tuple[list[Output], list[str], Export]:
    """FreeSurfer's volume files with their kinds, its files of other measures, and all else."""
    outputs: list[Output] = []
    refused, others = [], []
    for file in export.files:
        if (name := PurePosixPath(file.name).name.lower()) in _STATS:
            outputs.append((name, file, None))
        elif name.endswith(".stats"):
            refused.append(file.name)
        else:
            firsts = ((simplify(h.names[0]), h) for h in candidate_headers(file, export.encoding) if len(h.names) > 1)
            first, header = next((f for f in firsts if re.match(r"measure_|[lr]h_aparc_", f[0])), ("", None))
            # A table of wmparc has the same first header as one of aseg.
            if header and first in _TABLE_KINDS and not header.matches("wm_lh_*|wm_rh_*"):
                outputs.append((_TABLE_KINDS[first], file, header))
            elif first:
                refused.append(file.name)
            else:
                others.append(file)
    return outputs, refused, replace(export, files=others)


def _folder_name(text: str) -> str:
    """stats2table writes a subject as it was typed, perhaps as a path."""
    return PurePosixPath(text.strip().replace("\\", "/")).name


def _read_table(header: Header, export: Export) -> Scans:
    body, name = read_body(header, list(range(len(header.names))), export.encoding), header.file.name
    if body.overlong:
        raise UserError(f"{name}, line {min(body.overlong)} has more cells than the header.")
    labels, scans = [simplify(label) for label in header.names[1:]], Scans()
    for line, scan, *texts in zip(body.lines.tolist(), *(c.to_pylist() for c in body.columns.values()), strict=True):
        if scan.strip():
            cells = {label: _Cell(text, name, line) for label, text in zip(labels, texts, strict=True)}
            earlier = scans.setdefault(_folder_name(scan), cells)
            if [cell.text for cell in earlier.values()] != texts:
                raise UserError(f"{name}, line {line}: the scan '{scan}' is there twice, with different values.")
    return scans


def _read_stats(file: File, kind: str) -> Scans:
    with file.open() as stream:
        lines = stream.read().decode("utf-8", "replace").splitlines()
    cells, columns, rows, expected = {}, list[str](), 0, 34 if "aparc" in kind else 1
    for number, line in enumerate(lines, 1):
        words = line.split()
        if words[:2] == ["#", "ColHeaders"]:
            columns = words[2:]
        elif words[:2] == ["#", "NRows"]:
            expected = int(words[2])
        elif words[:2] == ["#", "Measure"] and "aseg" in kind and len(parts := line.split(",")) > 3:
            cells[simplify(parts[1])] = _Cell(parts[-2], file.name, number)
        elif words[:2] == ["#", "cvs_version"] and "aseg" in kind:
            # Before version 7 this line gives only the revision of the program that wrote the file.
            version = " ".join(words[3:5]) if words[2] == "$Id:" else words[2]
            cells["version"] = _Cell(f"FreeSurfer {version}", file.name, number)
        elif words[:2] == ["#", "FastSurfer_version"] and "aseg" in kind:
            cells["version"] = _Cell(" ".join(["FastSurfer", *words[2:3]]), file.name, number)
        elif len(words) == len(columns) > 0 and not line.startswith("#"):
            row, rows = dict(zip(columns, words, strict=True)), rows + 1
            label = row.get("StructName", "") if "aseg" in kind else f"{kind[:2]}_{row.get('StructName')}_volume"
            cells[simplify(label)] = _Cell(row.get("Volume_mm3") or row.get("GrayVol", ""), file.name, number)
    # An atlas may lose a small region or two in a real brain, but not many.
    if rows < expected - 3 * ("aparc" in kind):
        raise UserError(f"{file.name} is incomplete: it has {rows} of {expected} structures. Copy it again.")
    folder = (PurePosixPath(file.member) if file.member else file.path).parent
    return {(folder.parent if folder.name == "stats" else folder).name: cells}
