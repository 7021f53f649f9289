"""From a raw T1 scan to modulated tissue maps in the template's space."""

from dataclasses import dataclass

import numpy as np

from cohortcast.imaging.normalising import extraction
from cohortcast.imaging.normalising.anatomy import Anatomy
from cohortcast.imaging.normalising.grids import Grid, Image, correlation
from cohortcast.imaging.normalising.locating import locate
from cohortcast.imaging.normalising.nifti import ScanError
from cohortcast.imaging.normalising.registration import align
from cohortcast.imaging.normalising.template import Template, coarse_template, load_template
from cohortcast.imaging.normalising.tissues import Tissues, segment
from cohortcast.imaging.normalising.warps import find_warps, jacobian

_TISSUES = ("CSF", "GM", "WM")
# The template's brain is larger than nearly anyone's. From a start that is too large, ANTs fits it to the scalp.
_SCALES = (0.74, 0.85, 0.97)
_FAR_SPACING = 6


@dataclass
class NormalisedT1:
    """`maps` and `brain` are on the template's grid, and `mask` on the scan's."""

    maps: dict[str, Image]
    brain: Image
    mask: Image
    anatomy: Anatomy
    figures: dict[str, float]


def normalise_t1(scan: Image, spacing: float) -> NormalisedT1:
    template = load_template(spacing)
    grid, place = template.grid, template.image
    head = _without_background(scan)
    to_scan, bias = _align(head, spacing)
    # From here on, the head lies on the template's grid. `own` gives that grid the head's true size and place.
    own, rough = grid.moved(to_scan), bias.on(grid) + 1e-6
    values = np.maximum(head.sharply_on(own), 0)
    smooth = place(values / rough).smoothed(2).values
    levels = extraction.tissue_levels(smooth, template)
    if not 0 <= levels[0] < levels[1] < levels[2]:
        raise ScanError("It shows no brain with the contrast of a T1. Look at the scan")
    inside = extraction.find_brain(smooth, levels, template)

    def segmented(inside: np.ndarray, where: np.ndarray) -> tuple[Tissues, np.ndarray]:
        """With the priors that the template has at `where`."""
        priors = template.priors(where[:, inside])
        found = segment(values[inside], priors, grid.points()[:, inside], levels, rough[inside])
        shares = np.zeros((3, *grid.shape), np.float32)
        shares[:, inside] = found.shares
        return found, shares

    _, first = segmented(inside, grid.points())
    there, back = find_warps(template, first[1], first[2])
    in_template, in_head = back.points(grid), there.points(grid)
    inside &= place(template.distance).at(in_template) <= 1.5
    tissues, shares = segmented(inside, in_template)

    growth = jacobian(in_head, grid) * np.float32(own.voxel_volume / grid.voxel_volume)
    maps = {name: place(place(share).at(in_head) * growth) for name, share in zip(_TISSUES, shares, strict=True)}
    corrected = np.zeros_like(values)
    corrected[inside] = values[inside] / tissues.bias / tissues.levels[2]
    brain = place(place(corrected).at(in_head) * template.brain)
    mask = extraction.closed(shares[1] + shares[2] > 0.5, own) | (template.distance < -15)
    _, grey, white = shares.sum((1, 2, 3), float) * own.voxel_volume
    brainstem = (maps["GM"].values + maps["WM"].values)[template.brainstem()].sum(dtype=float)
    icv = extraction.intracranial_volume(smooth / levels[1], mask, grid.points()[2] > 0, own)
    figures = {
        "fit": correlation(place(corrected).smoothed(2).at(in_head[:, template.brain]), template.t1[template.brain]),
        "cut_cm2": _cut_area(Image(mask.astype(np.float32), own.affine), head.grid) / 100,
        "contrast": float(tissues.levels[2] - tissues.levels[1]) / tissues.noise,
        "conserved": maps["GM"].values.sum(dtype=float) * grid.voxel_volume / grey,
        "grey_matter": grey,
        "white_matter": white,
        "whole_brain": grey + white - brainstem * grid.voxel_volume,
        "icv": icv,
        "csf": icv - grey - white,
        "grey_share": grey / (grey + white),
    }
    on_scan = Image(mask.astype(np.float32), own.affine).on(scan.grid) > 0.5
    anatomy = Anatomy.of(shares[1], shares[2], template, to_scan, there)
    return NormalisedT1(maps, brain, Image(on_scan.astype(np.uint8), scan.affine), anatomy, figures)


def _without_background(scan: Image) -> Image:
    """With air at 0, whatever offset the scale has."""
    return Image(np.maximum(scan.values - np.percentile(scan.values[::3, ::3, ::3], 2), 0), scan.affine).cropped()


def _align(head: Image, spacing: float) -> tuple[np.ndarray, Image]:
    """The affine transform from the template to the head, and a rough bias field in the template's space."""
    far, near = load_template(_FAR_SPACING), coarse_template(spacing)
    head = head.coarsened(near.grid.spacing[0])

    def flattened(to_scan: np.ndarray, template: Template) -> np.ndarray:
        values = head.averaged_on(template.grid.moved(to_scan))
        return values / extraction.rough_bias(values, template)

    def refined(to_scan: np.ndarray, template: Template, stage: str, rim: float) -> np.ndarray:
        mask = template.distance <= rim
        return to_scan @ align(template.t1, flattened(to_scan, template), mask, template.grid, "Affine", stage)

    # The masks take in the dark rim of the brain, which a head has with its skull and without.
    starts = [refined(locate(near.image(near.t1), near.distance <= 7, head, size), far, "far", 6) for size in _SCALES]
    # Air round the scalp is such a rim too, so only what lies inside can choose the start.
    best = max(starts, key=lambda start: correlation(flattened(start, far)[far.brain], far.t1[far.brain]))
    to_scan = refined(refined(best, far, "far", 6), near, "near", 4)
    return to_scan, near.image(extraction.rough_bias(head.on(near.grid.moved(to_scan)), near))


def _cut_area(mask: Image, view: Grid) -> float:
    """The brain's largest section at a face of the field of view. A warp would hide that part of it is missing."""
    brain, areas = mask.on(view) > 0.5, []
    for axis, spacing in enumerate(view.spacing):
        # At the face itself, the mask has been blurred with the nothing beyond it.
        inset = int(mask.grid.spacing.max() / spacing)
        areas += [brain.take(face, axis).sum() * view.voxel_volume / spacing for face in (inset, -1 - inset)]
    return float(max(areas))
