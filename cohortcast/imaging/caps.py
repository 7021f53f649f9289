"""Choosing each modality's maps in a Clinica CAPS folder, which holds several kinds of them."""

import re
from collections.abc import Collection
from pathlib import Path

from cohortcast.console.progress import log
from cohortcast.errors import UserError, some

# The grey-matter map under t1/spm/segmentation has a similar name, but is not in the group's space.
PATTERNS = {
    "t1": ["t1/spm/dartel/group-*/[!.]*_segm-graymatter_space-*_probability.nii*"],
    "fdg": [f"pet/preprocessing/group-*/[!.]*_{tracer}_*_suvr-*_pet.nii*" for tracer in ("trc-18FFDG", "acq-fdg")],
}
# The parts of a path that say how a map was processed. Every modality has the first three.
_SHARED, _OWN = ("group-", "space-", "fwhm-"), ("modulated-", "pvc-", "suvr-", "mask-")
# The paper's processing, and where it is silent that of Clinica's own classifiers. Smoothing is left to --smooth.
_PREFERRED = ["modulated-on", "suvr-pons", "!pvc-.*", "!fwhm-.*", "mask-brain"]
# A subject's maps, each with its path from the session's folder.
Maps = dict[Path, str]
Kind = tuple[str, ...]


def list_maps(folder: Path) -> dict[str, dict[str, Maps]]:
    """Each modality's baseline maps, by subject."""
    found: dict[str, dict[str, Maps]] = {modality: {} for modality in PATTERNS}
    for session in sorted((folder / "subjects" if (folder / "subjects").is_dir() else folder).glob("sub-*/ses-*")):
        # A later session would show the very future that is to be predicted.
        if re.fullmatch(r"ses-M0+", session.name):
            for modality, patterns in PATTERNS.items():
                for path in sorted(path for pattern in patterns for path in session.glob(pattern)):
                    found[modality].setdefault(session.parent.name, {})[path] = path.relative_to(session).as_posix()
    return found


def kind_of(name: str) -> Kind:
    """How Clinica processed a map, as far as its name says."""
    return tuple(part for part in re.split("[/_]", name) if part.startswith(_SHARED + _OWN))


def words_by_modality(words: list[str], found: dict[str, dict[str, Maps]]) -> dict[str, list[str]]:
    """The filter's words for each modality. One such as modulated-on says nothing about PET."""
    names = {modality: [name for maps in own.values() for name in maps.values()] for modality, own in found.items()}
    shared = {part for own in names.values() for name in own for part in kind_of(name) if part.startswith(_SHARED)}
    chosen: dict[str, list[str]] = {modality: [] for modality in found}
    for word in words:
        having = [modality for modality, own in names.items() if any(word in name for name in own)]
        if not having and not word.startswith("!"):
            kinds = _listed({kind_of(name) for own in names.values() for name in own})
            raise UserError(f"No baseline map's path holds '{word}'. Check --image-filter; the maps are: {kinds}.")
        for modality in having if having and not any(word in part for part in shared) else found:
            chosen[modality].append(word)
    return chosen


def choose_maps(modality: str, subjects: dict[str, Maps], words: list[str]) -> dict[str, Path]:
    """One map a subject, all of one kind, since a classifier would learn any difference in processing."""
    names = {path: name for maps in subjects.values() for path, name in maps.items()}
    kinds = {path: kind_of(name) for path, name in names.items() if all(_matches(word, name) for word in words)}
    if not kinds:
        raise UserError(
            f"--image-filter {','.join(words)} leaves no {modality} map. Change it, or name only another modality's "
            f"score in --features. The {modality} maps are: {_listed(set(map(kind_of, names.values())))}."
        )
    kind, chosen = _preferred(modality, set(kinds.values())), {}
    for subject, maps in subjects.items():
        if len(paths := [path for path in maps if kinds.get(path) == kind]) > 1:
            raise UserError(
                f"{subject} has several {modality} maps: {some(map(maps.get, paths), 4)}. Keep one, or exclude the "
                "others with --image-filter, as in !run-02."
            )
        if paths:
            chosen[subject] = paths[0]
    if others := [subject for subject in subjects if subject not in chosen]:
        log.warning(f"Left out, as they have only other {modality} maps than {' '.join(kind)}: {some(others, 20)}.")
    return chosen


def _preferred(modality: str, kinds: set[Kind]) -> Kind:
    # Groups have different templates, and nothing says which is the right one.
    if len({kind[0] for kind in kinds}) == 1:
        for wish in _PREFERRED:
            part, wanted = re.compile(wish.lstrip("!")), not wish.startswith("!")
            kinds = {kind for kind in kinds if any(map(part.fullmatch, kind)) == wanted} or kinds
    if len(kinds) > 1:
        raise UserError(
            f"There are several {modality} maps: {_listed(kinds)}. Choose with --image-filter, such as "
            "group-mine,fwhm-8mm; a leading ! excludes, as in !group-old."
        )
    return kinds.pop()


def _matches(word: str, name: str) -> bool:
    return word[1:] not in name if word.startswith("!") else word in name


def _listed(kinds: Collection[Kind]) -> str:
    return some(sorted(map(" ".join, kinds)), 10)
