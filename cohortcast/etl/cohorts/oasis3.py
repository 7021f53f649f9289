"""What OASIS-3 needs beyond its mapping: each scan's scanner, which another table has."""

from cohortcast.etl.adapter import MappingAdapter
from cohortcast.etl.cohorts.scanners import lend_scanners, name_freesurfer
from cohortcast.etl.files.listing import Export
from cohortcast.etl.rows import Rows


class Oasis3(MappingAdapter):
    def refine(self, tables: dict[str, list[Rows]], export: Export) -> None:
        lend_scanners(tables["MR_json"], tables["Freesurfer_output"])
        for rows in tables["Freesurfer_output"]:
            name_freesurfer(rows)
