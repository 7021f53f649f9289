"""Finding each person's baseline maps, in a Clinica CAPS folder or in a table of paths."""

import re
from pathlib import Path

import pandas as pd

from cohortcast.errors import UserError, require_known, some
from cohortcast.etl.adapter import read_table

# For each modality, each (cohort, participant_id)'s map.
Paths = dict[str, dict[tuple[str, str], Path]]
# The grey-matter map under t1/spm/segmentation has a similar name, but is not in the group's space.
_CAPS = {
    "t1": ["t1/spm/dartel/group-*/*_segm-graymatter_space-*_probability.nii*"],
    "fdg": [f"pet/preprocessing/group-*/*_{tracer}_*_suvr-*_pet.nii*" for tracer in ("trc-18FFDG", "acq-fdg")],
}
_COLUMNS = {
    "_cohort": "cohort",
    "_t1": "t1|t1_path|gm",
    "_fdg": "fdg|fdg_path",
    "_modality": "modality",
    "_path": "path",
}


def find_images(source: Path, cohort: str, people: pd.MultiIndex, words: list[str]) -> Paths:
    """`words` must all be in a CAPS file's path, to choose among groups and smoothings."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Check --images.")
    found = _from_caps(source, cohort, people, words) if source.is_dir() else _from_table(source, cohort)
    found = {modality: {who: path for who, path in paths.items() if who in people} for modality, paths in found.items()}
    if not any(found.values()):
        raise UserError(
            f"{source} holds no baseline map of anyone in the cohort '{cohort}'. Give a CAPS folder, with "
            "subjects/sub-*/ses-M000, or a table with the columns participant_id and t1, fdg or both."
        )
    return {modality: paths for modality, paths in found.items() if paths}


def _from_caps(folder: Path, cohort: str, people: pd.MultiIndex, words: list[str]) -> Paths:
    found: Paths = {modality: {} for modality in _CAPS}
    for session in sorted((folder / "subjects" if (folder / "subjects").is_dir() else folder).glob("sub-*/ses-*")):
        # A later session would show the very future that is to be predicted.
        if not re.fullmatch(r"ses-M0+", session.name):
            continue
        person = next(((cohort, id_) for id_ in _possible_ids(session.parent.name) if (cohort, id_) in people), None)
        for modality, patterns in _CAPS.items():
            names = [p.relative_to(session).as_posix() for pattern in patterns for p in session.glob(pattern)]
            names = sorted(name for name in names if all(_matches(word, name) for word in words))
            if person and (len(names) > 1 or (names and person in found[modality])):
                raise UserError(
                    f"{session.parent.name} has several {modality} maps: {some(names, 4)}. Choose with "
                    "--image-filter, such as group-mine,fwhm-8mm; a leading ! excludes, as in !fwhm."
                )
            if person and names:
                found[modality][person] = session / names[0]
    return found


def _matches(word: str, name: str) -> bool:
    return word[1:] not in name if word.startswith("!") else word in name


def _possible_ids(subject: str) -> list[str]:
    """Clinica's name for a person, and the ids that the cohorts' own tables use."""
    number = re.fullmatch(r"sub-(?:ADNI\d{3}S|AIBL)(\d+)", subject)
    return [subject, subject.removeprefix("sub-"), *([str(int(number[1]))] if number else [])]


def _from_table(path: Path, cohort: str) -> Paths:
    table = {"columns": {"participant_id": "participant_id", **_COLUMNS}, "lenient": True}
    advice = "--images takes a CAPS folder, or a table with the columns participant_id and t1, fdg or both."
    found: Paths = {modality: {} for modality in _CAPS}
    for row in read_table(path, "images", table, advice).to_dict("records"):
        given = {key: value for key, value in row.items() if pd.notna(value)}
        files = {modality: given[f"_{modality}"] for modality in _CAPS if f"_{modality}" in given}
        if "_path" in given:
            files[require_known("modality", given.get("_modality", "").lower(), _CAPS)] = given["_path"]
        for modality, name in files.items():
            person, file = (given.get("_cohort", cohort), given.get("participant_id", "")), path.parent / name
            if found[modality].setdefault(person, file) != file:
                raise UserError(
                    f"{path.name}, line {row['line']}: a second {modality} map of '{person[1]}'. List only "
                    "the baseline's."
                )
    return found
