"""What NACC needs beyond its mapping: keeping its two MRI pipelines apart."""

from cohortcast.etl.adapter import MappingAdapter
from cohortcast.etl.cohorts.scanners import name_freesurfer
from cohortcast.etl.files.listing import Export
from cohortcast.etl.rows import Rows

_SCAN = ["participant_id", "visit_date"]


class Nacc(MappingAdapter):
    def refine(self, tables: dict[str, list[Rows]], export: Export) -> None:
        for newer in tables["scan_mrisbm"]:
            name_freesurfer(newer)
            # Its unsided HIPPOCAMPUS and the like are another pipeline's, not columns of the older file renamed.
            newer.shapes[0].absent.clear()
            scans = newer.frame.set_index(_SCAN).index
            for older in (rows for rows in tables["investigator_mri"] if "visit_date" in rows.frame):
                # Merged value by value, they would give one's regions with the other's ICV.
                older.keep(~older.frame.set_index(_SCAN).index.isin(scans), "SCAN has volumes of the same day")
                export.notes.append(
                    "SCAN's volumes and those of NACC's older MRI file are not on one scale, and mri_software tells "
                    "them apart. To use only one, pass --ignore with the other file's name."
                )
