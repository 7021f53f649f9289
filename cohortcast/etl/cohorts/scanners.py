"""Saying which scanner and program gave a table's volumes."""

import pandas as pd

from cohortcast.etl.rows import Rows


def lend_scanners(lists: list[Rows], scans: list[Rows]) -> None:
    """Give each scan the `_scanner` that a list of images has for its `_image`. The lists have no other use."""
    scans = [rows for rows in scans if "_image" in rows.frame]
    images = {image for rows in scans for image in rows.frame["_image"].dropna()}
    scanners: dict[str, str] = {}
    for rows in lists:
        frame = rows.frame.reindex(columns=["_image", "_scanner"])
        used = frame["_image"].isin(images) & frame["_scanner"].notna()
        scanners.update(zip(frame["_image"][used], frame["_scanner"][used], strict=True))
        rows.keep(used, "it names no scanner for an image whose volumes are read")
        rows.keep(pd.Series(False, rows.frame.index), None)
    for rows in scans if scanners else ():
        found = rows.frame["_image"].map(scanners).astype(object)
        rows.frame["scanner"] = found.where(found.notna(), rows.frame.get("scanner"))


def name_freesurfer(rows: Rows, unstated: str = "FreeSurfer, version unknown") -> None:
    """Make `mri_software` name the program, where the table gives only a version or nothing."""
    stated = rows.frame.reindex(columns=["mri_software"])["mri_software"].astype("string")
    named = stated.str.replace(r"^[vV]?(?=\d)", "FreeSurfer ", regex=True)
    rows.frame["mri_software"] = named.fillna(unstated).astype(object)
