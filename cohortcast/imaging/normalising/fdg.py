"""From a raw FDG scan to a map of SUVR in the template's space."""

from dataclasses import dataclass

import numpy as np

from cohortcast.imaging.normalising.anatomy import Anatomy
from cohortcast.imaging.normalising.grids import Image, correlation, distance_to, transformed
from cohortcast.imaging.normalising.locating import locate
from cohortcast.imaging.normalising.nifti import ScanError
from cohortcast.imaging.normalising.registration import align
from cohortcast.imaging.normalising.template import Template


@dataclass
class NormalisedFdg:
    suvr: Image
    figures: dict[str, float]


def normalise_fdg(scan: Image, anatomy: Anatomy, template: Template, reference: np.ndarray) -> NormalisedFdg:
    """`reference` is a mask on the template's grid. The map is not modulated, since uptake is a concentration."""
    scan, expected, grid = scan.cropped(), anatomy.uptake, anatomy.uptake.grid
    coarse = scan.coarsened(grid.spacing[0])
    brain = expected.values > 0.25
    around = distance_to(brain, grid.spacing) <= 7
    to_scan = locate(expected, around, coarse, 1)
    for stage in ("far", "near"):
        to_scan = to_scan @ align(expected.values, coarse.on(grid.moved(to_scan)), around, grid, "Rigid", stage)
    points = transformed(to_scan, anatomy.points(template.grid))
    uptake = scan.coarsened(template.grid.spacing[0]).at(points)
    if scan.covers(points[:, reference]) < 0.99 or not (level := uptake[reference].mean()) > 0:
        raise ScanError("Its field of view misses part of the reference region, or that has no uptake")
    suvr = uptake / level * template.brain
    figures = {
        "fit": correlation(expected.values[brain], coarse.on(grid.moved(to_scan))[brain]),
        "coverage": scan.covers(points[:, template.tissue]),
        "grey_suvr": float(suvr[template.grey > 0.5].mean()),
    }
    return NormalisedFdg(template.image(suvr), figures)
