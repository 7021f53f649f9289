"""What a PET scan needs of its T1. It is kept on disk, and holds nothing from outside the brain."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy.linalg import polar

from cohortcast.imaging.normalising.grids import Grid, Image, transformed
from cohortcast.imaging.normalising.template import Template, coarse_template
from cohortcast.imaging.normalising.warps import Warp

# White matter's uptake of FDG against grey matter's, and the FWHM of a usual scanner in mm.
_WHITE_UPTAKE, _PET_BLUR = 0.3, 7


@dataclass
class Anatomy:
    """`warp` and then `to_scan` take the template to the T1.

    `uptake` is the FDG scan to expect, with the head upright at its true size.
    """

    uptake: Image
    to_scan: np.ndarray
    warp: Warp

    @classmethod
    def of(cls, grey: np.ndarray, white: np.ndarray, template: Template, to_scan: np.ndarray, warp: Warp) -> "Anatomy":
        uptake = Image(grey + _WHITE_UPTAKE * white, _stretch(to_scan) @ template.grid.affine).smoothed(_PET_BLUR)
        grid = coarse_template(template.grid.spacing[0]).grid
        return cls(Image(uptake.on(grid), grid.affine), to_scan, warp)

    @classmethod
    def read(cls, path: Path) -> "Anatomy":
        with np.load(path) as saved:
            uptake, affine, to_scan, displacements, warp_affine = saved.values()
        return cls(Image(uptake, affine), to_scan, Warp(displacements, warp_affine))

    def write(self, path: Path) -> None:
        np.savez_compressed(path, *self.uptake, self.to_scan, self.warp.displacements, self.warp.affine)

    def points(self, grid: Grid) -> np.ndarray:
        """Where the template's voxels lie in `uptake`."""
        return transformed(_stretch(self.to_scan), self.warp.points(grid))


def _stretch(transform: np.ndarray) -> np.ndarray:
    """The transform without its turn and its shift."""
    return from_matvec(polar(transform[:3, :3])[1])
