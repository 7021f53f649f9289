"""The files of FreeSurfer, FastSurfer and SynthSeg, read into one set of labels such as `left_amygdala_volume`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from cohortcast.errors import UserError
from cohortcast.etl.files.listing import Export, File
from cohortcast.etl.files.sheets import Header, candidate_headers, read_body, simplify

ASEG, SYNTHSEG = "aseg.stats", "SynthSeg's volumes"
APARC = ("lh.aparc.stats", "rh.aparc.stats")
_MAPPED = ("lh.aparc.dktatlas.mapped.stats", "rh.aparc.dktatlas.mapped.stats")
# FastSurfer's first step. In newer versions the second name is a link to the first.
_SEGMENTED = ("aseg+dkt.vinn.stats", "aseg+dkt.stats")
STATS = (ASEG, *APARC, *_MAPPED, *_SEGMENTED)
# The first header of a stats2table file says what it holds.
_CORTEX_TABLE = re.compile(r"([lr]h)_aparc_(dktatlas_mapped_)?(volume|thickness|area)")
_CORTEX_COLUMNS = {"GrayVol": "volume", "ThickAvg": "thickness", "SurfArea": "area"}
_CORTEX_MEASURES = {"MeanThickness": "thickness", "WhiteSurfArea": "area"}
# What is measured for the whole head, or already says what it is.
_COMPLETE = re.compile(r"vol|tiv$|^icv$|holes$|^[lr]h_.*_(thickness|area)$")
_SPELLINGS = {
    "total_intracranial": "icv",
    "inferior_lateral_ventricle": "inf_lat_vent",
    "thalamus_proper": "thalamus",
    "ventral_dc": "ventraldc",
    "ctx_": "",
    "3rd": "third",
    "4th": "fourth",
    "5th": "fifth",
}
Wanted = Callable[[str], bool]


class Output(NamedTuple):
    """A file of measures. `kind` is the stats file that it is or stands for, and a table has a `header`."""

    kind: str
    file: File
    header: Header | None = None
    quantity: str = "volume"


@dataclass
class Cells:
    """A scan's texts by label, and the file and line of each."""

    texts: dict[str, str] = field(default_factory=dict)
    places: dict[str, tuple[str, int]] = field(default_factory=dict)


class Piece(NamedTuple):
    """What one file has on one scan: a table's row, or a stats file that is opened only if it is needed."""

    output: Output
    line: int | None = None
    texts: dict[str, str] | None = None


# A scan's pieces, by kind and quantity.
Pieces = dict[tuple[str, str], Piece]


def sort_outputs(export: Export, wanted: Wanted) -> tuple[list[Output], list[str], Export]:
    """The files of wanted measures, the programs' other files, and all else."""
    outputs, unwanted, others = [], [], []
    for file in export.files:
        if (name := file.name.rpartition("/")[2].lower()) in STATS:
            outputs.append(Output(name, file))
        elif name.endswith(".stats"):
            unwanted.append(file.name)
        elif not (header := next(filter(_is_output, candidate_headers(file, export.encoding)), None)):
            others.append(file)
        elif (output := _as_output(header)) and (output.quantity == "volume" or _has_wanted(header, wanted)):
            outputs.append(output)
        else:
            unwanted.append(file.name)
    return outputs, unwanted, replace(export, files=others)


def _is_output(header: Header) -> bool:
    return len(header.names) > 1 and (
        bool(re.match(r"measure_|[lr]h_aparc_", simplify(header.names[0]))) or _is_synthseg(header)
    )


def _is_synthseg(header: Header) -> bool:
    return bool(header.matches("total intracranial|left inferior lateral ventricle"))


def _as_output(header: Header) -> Output | None:
    first = simplify(header.names[0])
    if found := _CORTEX_TABLE.fullmatch(first):
        return Output((_MAPPED if found[2] else APARC)[found[1] == "rh"], header.file, header, found[3])
    # A table of wmparc has the same first header as one of aseg.
    if first == "measure_volume" and not header.matches("wm_lh_*|wm_rh_*"):
        return Output(ASEG, header.file, header)
    return Output(SYNTHSEG, header.file, header) if _is_synthseg(header) else None


def _has_wanted(header: Header, wanted: Wanted) -> bool:
    return any(wanted(label) for label in map(_label, header.names[1:]) if label.startswith(("lh_", "rh_")))


@cache
def _label(name: str) -> str:
    label = simplify(name)
    for theirs, ours in _SPELLINGS.items():
        label = label.replace(theirs, ours)
    return label if _COMPLETE.search(label) else f"{label}_volume"


def scan_name(text: str) -> str:
    """A table names a scan as it was typed, perhaps as the path of its folder or image."""
    name = text.strip().replace("\\", "/").rstrip("/").rpartition("/")[2]
    return name.removesuffix(".gz").removesuffix(".nii").removesuffix(".mgz")


def find_scans(outputs: list[Output], export: Export, wanted: Wanted) -> dict[str, Pieces]:
    scans: dict[str, Pieces] = {}
    for output in outputs:
        found = _table_rows(output, output.header, export, wanted) if output.header else [("", Piece(output))]
        for name, piece in found:
            scan = name or _subject_folder(output.file)
            first = scans.setdefault(scan, {}).setdefault((output.kind, output.quantity), piece)
            if first.output is not output:
                raise UserError(
                    f"Both {first.output.file.name} and {output.file.name} describe the scan '{scan}'. "
                    "Keep one of them."
                )
            if first.texts != piece.texts:
                raise UserError(
                    f"{output.file.name}, line {piece.line}: the scan '{scan}' is there twice, with different values."
                )
    return scans


def _subject_folder(file: File) -> str:
    folder = (PurePosixPath(file.member) if file.member else file.path).parent
    return scan_name((folder.parent if folder.name == "stats" else folder).name)


def _table_rows(output: Output, header: Header, export: Export, wanted: Wanted) -> Iterator[tuple[str, Piece]]:
    (key, *_) = header.matches("subject") or [0]
    labels = {at: label for at, label in enumerate(map(_label, header.names)) if at != key and wanted(label)}
    body = read_body(header, [key, *labels], export.encoding)
    if body.overlong:
        raise UserError(f"{header.name}, line {min(body.overlong)} has more cells than the header.")
    # Within a subject's folder, SynthSeg gives every scan's image the same name.
    in_folder = output.file.name.lower().endswith("stats/synthseg.vol.csv")
    for line, scan, *texts in zip(body.lines.tolist(), *(c.to_pylist() for c in body.columns.values()), strict=True):
        if scan.strip() and scan != header.names[key]:
            piece = Piece(output, line, dict(zip(labels.values(), texts, strict=True)))
            yield "" if in_folder else scan_name(scan), piece


def one_run(pieces: Pieces) -> list[Piece]:
    """The pieces of a single program's run, so that no scan has one's regions with another's ICV."""
    kinds = {kind for kind, _ in pieces}
    atlas = APARC if kinds & set(APARC) else _MAPPED
    alone = [kind for kind in (*_SEGMENTED, SYNTHSEG) if kind in kinds and ASEG not in kinds]
    # Newer aparc tables repeat aseg's global measures, so aseg comes last.
    return [piece for kind in alone[:1] or (*atlas, ASEG) for key, piece in pieces.items() if key[0] == kind]


def read_run(run: list[Piece], pieces: Pieces, wanted: Wanted) -> Cells:
    """The cells of a run, with the program under the label `version`."""
    cells, version = Cells(), None
    for piece in run:
        if piece.texts is None:
            version = _read_stats(piece.output, cells, wanted)
        else:
            cells.texts |= piece.texts
            cells.places |= dict.fromkeys(piece.texts, (piece.output.file.name, piece.line or 0))
    cells.texts["version"] = _program(run[-1].output, pieces, version)
    return cells


def _program(main: Output, pieces: Pieces, version: str | None) -> str:
    if main.kind == SYNTHSEG:
        return "SynthSeg"
    beside = (piece.output for piece in pieces.values() if piece.output.kind in (*_MAPPED, *_SEGMENTED))
    if not any(other.file.name.rpartition("/")[0] == main.file.name.rpartition("/")[0] for other in beside):
        return version or "FreeSurfer, version unknown"
    # An older FastSurfer has FreeSurfer's programs write its files, which then give FreeSurfer's version.
    program = version if version and version.startswith("FastSurfer") else "FastSurfer, version unknown"
    return f"{program}, segmentation only" if main.kind in _SEGMENTED else program


def _read_stats(output: Output, cells: Cells, wanted: Wanted) -> str | None:
    """Add a stats file's cells, and return the program and version that it names."""
    name, side = output.file.name, output.kind[:3] if output.kind in (*APARC, *_MAPPED) else ""
    with output.file.open() as stream:
        lines = stream.read().decode("utf-8-sig", "replace").splitlines()
    version, columns, rows, quantities = None, list[str](), 0, dict[int, str]()
    # An atlas may lose a small region or two in a real brain, but not many.
    expected, spare = (34 if output.kind in APARC else 31, 3) if side else (1, 0)

    def add(title: str, text: str, line: int) -> None:
        if wanted(label := _label(title)):
            cells.texts[label], cells.places[label] = text, (name, line)

    for number, line in enumerate(lines, 1):
        if line.startswith("# TableCol"):
            continue
        match words := line.split():
            case ["#", "ColHeaders", *titles] if "StructName" in titles:
                columns, kinds = titles, _CORTEX_COLUMNS if side else {"Volume_mm3": ""}
                quantities = {at: kinds[title] for at, title in enumerate(columns) if title in kinds}
            case ["#", "NRows", count] if count.isdigit():
                expected = int(count)
            case ["#", "Measure", *_] if len(parts := line.split(",")) > 3:
                if not side:
                    add(parts[1], parts[-2], number)
                elif quantity := _CORTEX_MEASURES.get(parts[1].strip()):
                    add(f"{side}{parts[1]} {quantity}", parts[-2], number)
            case ["#", "cvs_version", first, *rest]:
                # Before version 7 this line gives only the revision of the program that wrote the file.
                version = f"FreeSurfer {' '.join(rest[:2]) if first == '$Id:' else first}"
            case ["#", "FastSurfer_version", first, *_]:
                version = f"FastSurfer {first}"
            case [first, *_] if len(words) == len(columns) and not first.startswith("#"):
                structure, rows = words[columns.index("StructName")], rows + 1
                for at, quantity in quantities.items():
                    add(f"{side}{structure} {quantity}", words[at], number)
    if rows < expected - spare:
        raise UserError(f"{name} is incomplete: it has {rows} of {expected} structures. Copy it again.")
    return version
