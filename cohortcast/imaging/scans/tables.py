"""The tables of an output folder: the baseline maps, the volumes and each scan's quality."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.console.printing import replacing, write_csv
from cohortcast.imaging.scans import layout
from cohortcast.imaging.scans.study import Outcome

_VOLUMES = ["grey_matter", "white_matter", "csf", "whole_brain", "icv"]
_FIGURES = ["fit", "contrast", "cut_cm2", "conserved", "grey_share", *_VOLUMES, "coverage", "grey_suvr"]


def quality_table(outcomes: list[Outcome], *, own_reference: bool) -> pd.DataFrame:
    """A row per scan, in the order of time. `in_maps` marks each person's first usable one at baseline."""
    rows, taken = [], set()
    for own in _in_order(outcomes):
        scan, slot = own.scan, (own.scan.participant_id, own.scan.modality)
        name = layout.t1_map(scan.name) if slot[1] == "t1" else layout.fdg_map(scan.name, own_reference=own_reference)
        if in_maps := own.is_usable and own.session.is_baseline and slot not in taken:
            taken.add(slot)
        rows.append(
            {"scan": scan.name, "participant_id": scan.participant_id, "session": scan.session}
            | {"modality": scan.modality, "status": own.status, "reason": own.reason}
            | {"baseline": own.session.is_baseline, "in_maps": in_maps, "t1": own.t1.scan.name if own.t1 else None}
            | {figure: round(own.record.figures.get(figure, np.nan), 3) for figure in _FIGURES}
            | {"map": None if own.record.error else f"{layout.SCANS}/{scan.name}/{name}"}
        )
    return pd.DataFrame(rows).round(dict.fromkeys(_VOLUMES, 0))


def maps_table(quality: pd.DataFrame) -> pd.DataFrame:
    chosen = quality[quality["in_maps"]].pivot(index="participant_id", columns="modality", values="map")
    return chosen.reindex(columns=["t1", "fdg"]).rename_axis(columns=None).reset_index()


def volumes_table(outcomes: list[Outcome]) -> pd.DataFrame:
    """A row per session, from its first usable T1."""
    rows = [
        {"participant_id": own.scan.participant_id, "visit_code": own.session.code, **own.session.times}
        | {name: own.record.figures[name] for name in _VOLUMES}
        | {"mri_software": own.record.software}
        for own in _in_order(outcomes)
        if own.scan.modality == "t1" and own.is_usable
    ]
    columns = ["participant_id", "visit_code", "visit_date", "month", "age", *_VOLUMES, "mri_software"]
    table = pd.DataFrame(rows, columns=columns).drop_duplicates(["participant_id", "visit_code"])
    table["visit_date"] = pd.to_datetime(table["visit_date"]).dt.strftime("%Y-%m-%d")
    return table.round(dict.fromkeys(_VOLUMES, 0))


def write_tables(out: Path, tables: dict[str, pd.DataFrame]) -> None:
    with replacing(out / layout.MAPPING) as draft:
        draft.write_bytes((files(__package__) / layout.MAPPING).read_bytes())
    for name, table in tables.items():
        with replacing(out / name) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            write_csv(stream, list(table.columns), table.itertuples(index=False))


def _in_order(outcomes: list[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda own: (own.scan.participant_id, np.nan_to_num(own.session.days)))
