"""Listing the T1 and FDG scans of a BIDS folder."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from cohortcast.console.progress import log
from cohortcast.errors import UserError, some
from cohortcast.etl.files.listing import natural

_PATTERNS = {"t1": "anat/[!.]*_T1w.nii*", "fdg": "pet/[!.]*_pet.nii*"}
_FDG = re.compile(r"fdg|fluorodeoxy|fludeoxy", re.IGNORECASE)
# Phase images, T1 with a contrast agent, and PET with no attenuation correction.
_UNSUITED = re.compile(r"_(part-(phase|real|imag)|ce-|rec-nac)")


@dataclass
class Scan:
    """`name` is the file's without its suffix. `problem` says why it cannot be processed."""

    name: str
    path: Path
    modality: str
    participant_id: str
    session: str
    durations: list[float] = field(default_factory=list)
    problem: str = ""


def list_scans(bids: Path) -> list[Scan]:
    if not bids.is_dir():
        raise UserError(f"{bids} is no folder. Give the BIDS folder, which holds the sub-* folders.")
    scans: dict[str, Scan] = {}
    others = []
    for modality, pattern in _PATTERNS.items():
        paths = [path for parent in ("sub-*", "sub-*/ses-*") for path in bids.glob(f"{parent}/{pattern}")]
        for path in sorted(paths, key=lambda path: natural(str(path))):
            if not (scan := _scan(bids, path, modality)):
                others.append(path.name)
                continue
            if scan.name in scans:
                scan.problem = scan.problem or "It is there both as .nii and as .nii.gz. Keep one"
            if scan.problem:
                scan.name = path.relative_to(bids).as_posix()
            scans[scan.name] = scan
    if others:
        log.info(f"Passed over, as neither plain T1 nor FDG by name or TracerName: {some(others)}.")
    if not scans:
        raise UserError(
            f"{bids} holds no sub-*/[ses-*/]anat/*_T1w.nii[.gz] and no FDG scan in pet/. Give the BIDS folder; "
            "DICOM needs converting first, as with dcm2niix."
        )
    return list(scans.values())


def _scan(bids: Path, path: Path, modality: str) -> Scan | None:
    name, _, suffix = path.name.rpartition(".nii")
    if suffix not in ("", ".gz") or _UNSUITED.search(name):
        return None
    folders = path.relative_to(bids).parts[:-2]
    scan = Scan(name, path, modality, folders[0], folders[1].removeprefix("ses-") if folders[1:] else "")
    if tuple(part for part in name.split("_") if part.startswith(("sub-", "ses-"))) != folders:
        scan.problem = "Its name and its folder give different people or sessions. Correct one"
    if modality == "fdg":
        try:
            fields = _sidecar_fields(bids, scan)
            durations = fields.get("FrameDuration", [])
            scan.durations = [float(own) for own in (durations if isinstance(durations, list) else [durations])]
        except (OSError, ValueError, TypeError):
            scan.problem = "Its JSON sidecar cannot be read. Mend it"
            return scan
        entities = dict(re.findall(r"_(trc|acq)-([^_]+)", name))
        if not _FDG.search(entities.get("trc") or str(fields.get("TracerName") or entities.get("acq"))):
            return None
    return scan


def _sidecar_fields(bids: Path, scan: Scan) -> dict:
    """A scan inherits from the sidecars above it whose names it fits, and the nearest wins."""
    fields: dict = {}
    for folder in reversed(scan.path.relative_to(bids).parents):
        for file in sorted((bids / folder).glob("*pet.json"), key=lambda file: len(file.name)):
            if set(file.stem.split("_")) <= set(scan.name.split("_")):
                fields |= json.loads(file.read_bytes())
    return fields
