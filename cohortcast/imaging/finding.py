"""Finding each person's baseline maps, in the folder of `preprocess`, a Clinica CAPS folder or a table of paths."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from cohortcast.console.progress import log
from cohortcast.errors import UserError, require_known, some
from cohortcast.etl.adapter import read_table
from cohortcast.imaging import caps
from cohortcast.imaging.scans import layout

Person = tuple[str, str]
# For each modality, each (cohort, participant_id)'s map.
Paths = dict[str, dict[Person, Path]]
_COLUMNS = {
    "_cohort": "cohort",
    "_t1": "t1|t1_path|gm",
    "_fdg": "fdg|fdg_path",
    "_modality": "modality",
    "_path": "path",
}


def find_images(
    source: Path, cohort: str, people: pd.MultiIndex, words: list[str], wanted: Collection[str] = ()
) -> Paths:
    """The maps of the `wanted` modalities, or else of all. `words` choose among a CAPS folder's."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Check --images.")
    if (source / layout.DIGESTS).exists() and not (source / layout.MAPS).exists():
        raise UserError(f"preprocess has not finished with {source}. Wait for it, or give its command again.")
    if (source / layout.MAPS).exists() and not any(source.glob("sub*/")):
        source /= layout.MAPS
    if words and not source.is_dir():
        raise UserError(f"--image-filter chooses in a CAPS folder, and {source.name} is a table. Leave it out.")
    wanted, known = wanted or list(caps.PATTERNS), set(people)
    listed = _from_caps(source, cohort, known, words, wanted) if source.is_dir() else _from_table(source, cohort, known)
    found = {name: _of_people(source, name, paths, known) for name, paths in listed.items() if paths and name in wanted}
    if not found:
        raise UserError(
            f"{source} holds no baseline {' or '.join(wanted)} map. Give --images the folder that preprocess wrote, a "
            "CAPS folder with subjects/sub-*/ses-M000, or a table with the columns participant_id and t1, fdg or both."
        )
    return found


def describe_maps(paths: Paths, smooth: float) -> dict[str, str]:
    """How each modality's maps were processed, where their names say. Smoothing them a second time is refused."""
    described = {}
    for modality, own in paths.items():
        if smooth and (smoothed := [path for path in own.values() if "_fwhm-" in path.name]):
            raise UserError(
                f"{smoothed[0]} is smoothed already, and --smooth would smooth it again. Leave out --smooth, or "
                "choose maps with no fwhm in their names."
            )
        kinds = {" ".join(caps.kind_of(path.name)) for path in own.values()}
        if text := "; ".join(sorted(kinds - {""})):
            described[modality] = text
        log.info(f"Found {len(own):,} {modality} maps, such as {next(iter(own.values()))}.")
    return described


def _of_people(source: Path, modality: str, paths: dict[Person, Path], people: set[Person]) -> dict[Person, Path]:
    """The maps of the study's people. The others are named, and refused if they look like a mistake."""
    strangers = [who for who in paths if who not in people]
    lacking = {_loosely(who): who for who in people if who not in paths}
    for who in strangers:
        if meant := lacking.get(_loosely(who)):
            raise UserError(
                f"{source} has a {modality} map of '{':'.join(who)}', where the database has '{':'.join(meant)}'. "
                "Give --images a table that spells the ids as the database does, and lists nobody else."
            )
    named = some(map(":".join, strangers), 20)
    if len(strangers) == len(paths):
        raise UserError(
            f"No {modality} map in {source} is of anyone in the study, whose ids are like {':'.join(min(people))}. "
            f"They are of: {named}. Check the cohort, or give --images a table with the database's ids."
        )
    if strangers:
        log.warning(f"{len(strangers):,} {modality} map(s) are unused, as the study has nobody with the id: {named}.")
    return {who: path for who, path in paths.items() if who in people}


def _loosely(who: Person) -> Person:
    """Without what spreadsheets and converters change: case, punctuation, padding, a prefix and a decimal point."""
    name = re.sub(r"^sub-|\.0+$", "", who[1].casefold())
    return who[0].casefold(), re.sub(r"(?<!\d)0+(?=\d)", "", _label(name))


def _label(participant_id: str) -> str:
    """BIDS allows only letters and digits in a subject's label."""
    return re.sub(r"[\W_]", "", participant_id)


class _Subjects:
    """Who a BIDS subject, such as sub-P017, is among the study's people."""

    def __init__(self, people: set[Person]) -> None:
        self._people, self._by_label = people, dict[Person, list[str]]()
        for cohort, participant_id in people:
            self._by_label.setdefault((cohort, _label(participant_id)), []).append(participant_id)

    def person(self, cohort: str, subject: str) -> Person:
        ids, unpunctuated = _possible_ids(subject), self._by_label.get((cohort, subject.removeprefix("sub-")), [])
        ids = unpunctuated + ids if len(unpunctuated) == 1 else ids
        return next(((cohort, id_) for id_ in ids if (cohort, id_) in self._people), (cohort, ids[-1]))


def _from_caps(folder: Path, cohort: str, people: set[Person], words: list[str], wanted: Collection[str]) -> Paths:
    listed, subjects = caps.list_maps(folder), _Subjects(people)
    own_words = caps.words_by_modality(words, listed) if any(listed.values()) else {}
    found: Paths = {modality: {} for modality in wanted if listed[modality]}
    for modality, paths in found.items():
        for subject, path in caps.choose_maps(modality, listed[modality], own_words[modality]).items():
            person = subjects.person(cohort, subject)
            if paths.setdefault(person, path) != path:
                raise UserError(f"'{person[1]}' has two {modality} maps: {paths[person]} and {path}. Keep one.")
    return found


def _possible_ids(subject: str) -> list[str]:
    """Clinica's name for a person, and the ids that the cohorts' own tables use."""
    number = re.fullmatch(r"sub-(?:ADNI\d{3}S|AIBL)(\d+)", subject)
    return [subject, subject.removeprefix("sub-"), *([str(int(number[1]))] if number else [])]


def _from_table(path: Path, cohort: str, people: set[Person]) -> Paths:
    table = {"columns": {"participant_id": "participant_id", **_COLUMNS}, "lenient": True}
    advice = "--images takes a folder of maps, or a table with the columns participant_id and t1, fdg or both."
    found: Paths = {modality: {} for modality in caps.PATTERNS}
    owners: dict[Path, tuple[Person, str]] = {}
    subjects = _Subjects(people)
    for row in read_table(path, "images", table, advice).to_dict("records"):
        given = {key: value for key, value in row.items() if pd.notna(value)}
        files = {modality: given[f"_{modality}"] for modality in found if f"_{modality}" in given}
        if "_path" in given:
            files[require_known("modality", given.get("_modality", "").lower(), found)] = given["_path"]
        for modality, name in files.items():
            person, file = (given.get("_cohort", cohort), given.get("participant_id", "")), path.parent / name
            if person not in people and person[1].startswith("sub-"):
                person = subjects.person(*person)
            if found[modality].setdefault(person, file) != file:
                raise UserError(
                    f"{path.name}, line {row['line']}: a second {modality} map of '{person[1]}'. List only "
                    "the baseline's."
                )
            if owners.setdefault(file, (person, modality)) != (person, modality):
                raise UserError(f"{path.name}, line {row['line']}: {name} is listed twice. Give each its own map.")
    return found
