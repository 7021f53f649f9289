"""Processing the scans that are not up to date, each in a process that may die without ending the others."""

import hashlib
import os
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cohortcast import __version__
from cohortcast.console.progress import counted, log
from cohortcast.errors import UserError
from cohortcast.imaging.normalising.grids import Image
from cohortcast.imaging.normalising.nifti import ScanError, read_image, read_scan
from cohortcast.imaging.scans.bids import Scan
from cohortcast.imaging.scans.records import Record
from cohortcast.runtime.workers import WorkerDiedError, cores, run_tasks

# Raise this with any change to the maps or their figures, so that a study never mixes two methods.
METHOD = 1


@dataclass
class Settings:
    """`folder` has a folder for each scan."""

    folder: Path
    voxel_size: float
    reference: Image | None


@dataclass
class Job:
    scan: Scan
    key: str
    t1: str = ""


def require_extra() -> None:
    if not all(map(find_spec, ("ants", "nilearn"))):
        raise UserError('preprocess needs ANTs: install cohortcast with the extra, pip install ".[images]".')


def read_reference(path: Path, voxel_size: float) -> Image:
    from cohortcast.imaging.normalising.template import load_template

    try:
        mask = read_image(path)
    except ScanError as error:
        raise UserError(f"--reference {path}: {error}.") from None
    template = load_template(voxel_size)
    region = template.region(mask)
    if len(np.unique(mask.values.round(3))) > 2 and mask.values.max() > 1.01:
        raise UserError(f"--reference {path} has several labels or intensities. Give a mask of the one region.")
    if not region.any() or template.brain[region].mean() < 0.8:
        raise UserError(f"--reference {path} is too small, or lies outside the brain. Give a mask in MNI space.")
    return mask


def key_of(scan: Scan, digest: str, settings: Settings, t1_key: str = "") -> str:
    """A checksum of all that a scan's files depend on."""
    key = hashlib.sha256(repr((METHOD, float(settings.voxel_size), digest, scan.durations, t1_key)).encode())
    for array in settings.reference if settings.reference and scan.modality == "fdg" else ():
        key.update(array.tobytes())
    return key.hexdigest()


def process(
    jobs: list[Job], settings: Settings, workers: int | None, cluster: str | None
) -> tuple[dict[str, Record], int]:
    """Each scan's record, and how many had to be made."""
    records = {job.scan.name: Record.read(settings.folder / job.scan.name) or Record() for job in jobs}
    if not (due := [job for job in jobs if records[job.scan.name].key != job.key]):
        return records, 0
    title, width = due[0].scan.modality.upper(), min(workers or cores(), len(due))
    log.info(f"{title}: {len(due):,} scan(s) to process, {len(jobs) - len(due):,} up to date.")

    def run(some: list[Job]) -> Generator:
        if not cluster:
            return run_tasks(_process_scan, settings, some, min(width, len(some)), isolated=True)
        from cohortcast.runtime.cluster import run_on_cluster

        return run_on_cluster(cluster, _process_scan, settings, some, lambda: None)

    for name, record in counted(_outliving_workers(run, due, width), title, len(due)):
        records[name] = record
        if record.error:
            log.warning(f"{name} failed: {record.error}.")
        if not record.key:
            # Nothing has replaced its earlier maps.
            shutil.rmtree(settings.folder / name, ignore_errors=True)
    return records, len(due)


def _outliving_workers(run: Callable[[list[Job]], Generator], jobs: list[Job], width: int) -> Iterator:
    """A dead worker does not say which scan killed it, so those that may have been running go on one at a time."""
    left = {job.scan.name: job for job in jobs}
    while left:
        try:
            with closing(run(list(left.values()))) as results:
                for name, record in results:
                    del left[name]
                    yield name, record
        except WorkerDiedError:
            if len(jobs) == 1:
                yield left.popitem()[0], Record(error="Its process died, perhaps for want of memory")
            for name in list(left)[:width]:
                yield from _outliving_workers(run, [left.pop(name)], 1)


def _process_scan(settings: Settings, job: Job) -> tuple[str, Record]:
    """The scan's folder appears whole or not at all."""
    require_extra()
    if not settings.folder.is_dir():
        raise UserError(f"A worker cannot see {settings.folder}. Both folders must have the same path on each.")
    name, draft = job.scan.name, settings.folder / f".draft-{os.urandom(6).hex()}"
    record = Record(job.key, software=f"cohortcast {__version__}")
    draft.mkdir()
    try:
        record.figures = _write_maps(settings, job, draft)
    except ScanError as error:
        record.error = str(error)
    except (OSError, ImportError) as error:
        raise UserError(f"Cannot go on: {error}. Mend that, and give the same command to resume.") from None
    except Exception as error:  # An odd image can upset any numerical step.
        shutil.rmtree(draft)
        return name, Record(error=f"It could not be processed ({type(error).__name__}: {error}). Look at the scan")
    record.write(draft)
    shutil.rmtree(settings.folder / name, ignore_errors=True)
    draft.rename(settings.folder / name)
    return name, record


def _write_maps(settings: Settings, job: Job, folder: Path) -> dict[str, float]:
    image = read_scan(job.scan.path, job.scan.durations)
    # Only now, and only in a worker, is ANTs loaded.
    from cohortcast.imaging.normalising.writing import write_fdg, write_t1

    if job.scan.modality == "t1":
        return write_t1(image, job.scan.name, folder, settings.voxel_size)
    return write_fdg(image, job.scan.name, folder, settings.voxel_size, settings.folder / job.t1, settings.reference)
