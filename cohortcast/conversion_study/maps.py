"""A study's maps: finding them, scoring them, and writing its weight maps."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

from cohortcast.console.printing import replacing
from cohortcast.console.progress import log
from cohortcast.conversion_study.experiments import SVM_SECONDS
from cohortcast.conversion_study.image_scores import load_modality, transfer_cost
from cohortcast.conversion_study.people import SCORES
from cohortcast.conversion_study.study import Study
from cohortcast.errors import UserError, some
from cohortcast.evaluation import run_record
from cohortcast.imaging.finding import Paths, find_images
from cohortcast.runtime.workers import map_tasks


def find_maps(
    images: str | os.PathLike[str] | None, study: Study, words: list[str], smooth: float, sets: dict[str, list[str]]
) -> Paths:
    """The maps of the modalities whose scores the sets name, or of all if they name none."""
    if not images and (words or smooth):
        raise UserError("--image-filter and --smooth apply to maps. Pass --images too, or leave them out.")
    named = [name for name, score in SCORES.items() if any(score in columns for columns in sets.values())]
    paths: Paths = {}
    if images:
        # Among several cohorts an id alone names nobody, so a table must then give each one's cohort.
        cohorts = study.selections[0].cohorts
        home = study.cohorts[0] if cohorts[1:] else cohorts[0]
        paths = find_images(Path(images).expanduser(), home, study.features.index, words, named)
    if lacking := [name for name in named if name not in paths]:
        raise UserError(
            f"The image scores need {some(lacking)} maps. Pass --images, with a folder or table that has them."
        )
    return paths


def add_images(study: Study, paths: Paths, record: run_record.Run, scratch: ExitStack, workers: int | None) -> None:
    groups, settings, modalities = study.imaged_groups(), record.settings, []
    for name, own in paths.items():
        if len(absent := groups.index[~groups.index.isin(list(own))]):
            # The notes reach reports, so the ids go to a table and to the terminal only.
            log.warning(f"No {name} map for: {some(map(':'.join, absent), 20)}.")
            study.notes.append(f"{len(absent):,} people have no {name} map; missing_images names them.")
            study.tables.append(("missing_images", absent.to_frame(index=False).assign(modality=name)))
        file = scratch.enter_context(TemporaryFile(dir=record.folder))  # noqa: SIM115
        found = load_modality(name, own, study.features, groups, settings["smooth"], file, study.notes)
        modalities += [found] if found else []
    tasks = [task for modality in modalities for task in modality.transfer_tasks(settings["splits"], settings["seed"])]
    kernels = {modality.name: modality.maps.kernel for modality in modalities}
    costs = map_tasks("Transfer SVM", transfer_cost, kernels, tasks, workers, len(tasks) * SVM_SECONDS / 2)
    for modality in modalities:
        if modality.can_transfer:
            modality.fit_transfer([cost for name, cost in costs if name == modality.name], settings["seed"])
        study.add_images(modality)


def write_maps(study: Study, folder: Path, run: str) -> None:
    target = folder / (re.sub(r"[^\w-]", "_", run) + "-maps")
    maps = [row for table, rows in study.tables if table == "weight_maps" for row in rows.itertuples()]
    for row in maps:
        target.mkdir(exist_ok=True)
        with replacing(target / f"{row.features}_{row.model}_{row.horizon_months}m.nii.gz") as draft:
            draft.write_bytes(row.nifti)
    study.notes += [f"The weight maps are in the folder {target.name}, beside the database."] if maps else []
