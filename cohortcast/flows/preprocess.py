"""From raw T1 and FDG scans to normalised maps."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cohortcast.errors import require_between, some
from cohortcast.imaging.scans import jobs, layout, records, study, tables
from cohortcast.imaging.scans.bids import list_scans
from cohortcast.imaging.scans.sessions import read_sessions
from cohortcast.reporting.contact_sheet import write_contact_sheet
from cohortcast.runtime.arguments import as_list, check_numbers
from cohortcast.runtime.engine import step, verb
from cohortcast.runtime.workers import require_dask
from cohortcast.schema import store

_MOST_NAMED = 20


@dataclass
class Preprocessed:
    """The frames are the folder's maps.csv, volumes.csv and quality.csv. `processed` counts the scans done anew."""

    folder: Path
    maps: pd.DataFrame
    volumes: pd.DataFrame
    quality: pd.DataFrame
    processed: int

    def __str__(self) -> str:
        quality, lines = self.quality, []
        for modality, statuses in quality.groupby("modality", sort=False)["status"]:
            counts = ", ".join(f"{count:,} {status}" for status, count in statuses.value_counts().items())
            lines.append(f"{modality.upper()}: {counts}; {self.maps[modality].count():,} in {layout.MAPS}.")
        doubtful = quality[quality["status"].isin(["failed", "flagged"])]
        lines += [f"{own.scan} {own.status}: {own.reason}." for own in doubtful.head(_MOST_NAMED).itertuples()]
        if len(doubtful) > _MOST_NAMED:
            lines.append(f"{layout.QUALITY} names the other {len(doubtful) - _MOST_NAMED:,}.")
        at_baseline = quality.groupby("participant_id")["baseline"].any()
        if len(late := at_baseline.index[~at_baseline]):
            lines.append(
                f"Not in {layout.MAPS}, with no scan that is known to be of the baseline: {some(late)}. "
                "--baseline and --baseline-days say which are."
            )
        if 0 < (stripped := self.volumes["icv"].isna().sum()) < len(self.volumes):
            lines.append(f"{stripped:,} T1 scan(s) show no skull. Stripping can trim the cortex, so compare with care.")
        if len(self.volumes):
            lines.append(f"The volumes are in {layout.VOLUMES}, which ingest reads with the mapping {layout.MAPPING}.")
        return "\n".join([*lines, f"Processed {self.processed:,} scan(s). Look at {self.folder / layout.SHEET}."])


@verb
def preprocess(
    bids_dir: str | os.PathLike[str],
    out_dir: str | os.PathLike[str],
    *,
    reference: str | os.PathLike[str] | None = None,
    baseline: str | Sequence[str] = (),
    baseline_days: float = 90,
    voxel_size: float = 1.5,
    cluster: str | None = None,
    workers: int | None = None,
    db: store.Database = None,
) -> Preprocessed:
    """Turn raw T1 and FDG scans into maps in MNI space. Given again, it does only what has changed.

    Parameters
    ----------
    bids_dir, out_dir
        The scans, and a folder outside theirs for the maps.
    reference
        A mask in MNI space to take SUVR against, in place of the pons.
    baseline, baseline_days
        The labels of the sessions whose maps a study takes. By default, those within so many days of entry.
    voxel_size
        Of the maps and of the work, in mm, from 1.5 to 4.
    cluster, workers
        As for `benchmark`. A cluster's workers need both folders at the same paths.
    db
        Not used.

    Examples
    --------
    >>> cohortcast.conversion("adni", images=cohortcast.preprocess("bids", "maps").folder, smooth=4)
    """
    check_numbers(workers=workers)
    require_between("--voxel-size", voxel_size, 1.5, 4)
    require_between("--baseline-days", baseline_days, 0, 3650)
    jobs.require_extra()
    if cluster:
        require_dask()
    bids, out = (Path(path).expanduser().resolve() for path in (bids_dir, out_dir))
    scans = list_scans(bids)
    records.require_apart(bids, out)
    sessions = read_sessions(bids, scans, as_list(baseline), baseline_days)
    decisions = study.read_review(out / layout.REVIEW, scans)
    mask = jobs.read_reference(Path(reference).expanduser(), voxel_size) if reference else None
    settings, processed = jobs.Settings(out / layout.SCANS, voxel_size, mask), 0
    with records.claimed(out):
        records.clear_stale(out, scans)
        digests = step("check", records.digests, out, scans)
        outcomes = [
            study.Outcome(own, sessions[own.participant_id, own.session], digests[own.name], decisions.get(own.name))
            for own in scans
        ]
        for modality in ("t1", "fdg"):
            made, count = step(
                modality, jobs.process, study.plan(outcomes, modality, settings), settings, workers, cluster
            )
            study.judge(outcomes, modality, made)
            processed += count
        quality = tables.quality_table(outcomes, own_reference=bool(mask))
        maps, volumes = tables.maps_table(quality), tables.volumes_table(outcomes)
        step("contact sheet", write_contact_sheet, quality, out)
        step("tables", tables.write_tables, out, {layout.QUALITY: quality, layout.VOLUMES: volumes, layout.MAPS: maps})
    return Preprocessed(out, maps, volumes, quality, processed)
