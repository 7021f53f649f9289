"""One scan's files. Each function fills a folder, and returns the scan's figures."""

from pathlib import Path

from cohortcast.imaging.normalising.anatomy import Anatomy
from cohortcast.imaging.normalising.fdg import normalise_fdg
from cohortcast.imaging.normalising.grids import Image
from cohortcast.imaging.normalising.nifti import write_image
from cohortcast.imaging.normalising.slices import write_slices
from cohortcast.imaging.normalising.t1 import normalise_t1
from cohortcast.imaging.normalising.template import load_template
from cohortcast.imaging.scans.layout import ANATOMY, SLICES, fdg_map, t1_map
from cohortcast.imaging.scans.quality import require_brain


def write_t1(scan: Image, name: str, folder: Path, spacing: float) -> dict[str, float]:
    template, result = load_template(spacing), normalise_t1(scan, spacing)
    require_brain("t1", result.figures)
    for tissue, image in result.maps.items():
        write_image(image, folder / t1_map(name, tissue), "mni")
    write_image(result.mask, folder / f"{name}_desc-brain_mask.nii.gz", "aligned")
    result.anatomy.write(folder / ANATOMY)
    write_slices(folder / SLICES, template, [(result.brain, 1.15), (result.maps["GM"], 1.2)], template.white > 0.5)
    return result.figures


def write_fdg(
    scan: Image, name: str, folder: Path, spacing: float, t1_folder: Path, reference: Image | None
) -> dict[str, float]:
    template, anatomy = load_template(spacing), Anatomy.read(t1_folder / ANATOMY)
    region = template.region(reference) & template.brain if reference else template.pons()
    result = normalise_fdg(scan, anatomy, template, region)
    require_brain("fdg", result.figures)
    write_image(result.suvr, folder / fdg_map(name, own_reference=bool(reference)), "mni")
    write_slices(folder / SLICES, template, [(result.suvr, 1.5 * result.figures["grey_suvr"])], region)
    return result.figures
