"""What a PET scan needs of its T1. It is kept on disk, and holds nothing from outside the brain."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.linalg import polar

from cohortcast.imaging.normalising.grids import Image
from cohortcast.imaging.normalising.template import Template, coarse_template
from cohortcast.imaging.normalising.warps import Warp

# White matter's uptake of FDG against grey matter's, and the FWHM of a usual scanner in mm.
_WHITE_UPTAKE, _PET_BLUR = 0.3, 7


@dataclass
class Anatomy:
    """`uptake` is the FDG scan to expect, with the head upright at its true size.

    `warp` and then `stretch` take the template there.
    """

    uptake: Image
    stretch: np.ndarray
    warp: Warp

    @classmethod
    def of(cls, grey: np.ndarray, white: np.ndarray, template: Template, to_scan: np.ndarray, warp: Warp) -> "Anatomy":
        stretch = np.eye(4)
        stretch[:3, :3] = polar(to_scan[:3, :3])[1]
        uptake = Image(grey + _WHITE_UPTAKE * white, stretch @ template.grid.affine).smoothed(_PET_BLUR)
        grid = coarse_template(template.grid.spacing[0]).grid
        return cls(Image(uptake.on(grid), grid.affine), stretch, warp)

    @classmethod
    def read(cls, path: Path) -> "Anatomy":
        with np.load(path) as saved:
            uptake, affine, stretch, displacements, warp_affine = saved.values()
        return cls(Image(uptake, affine), stretch, Warp(displacements, warp_affine))

    def write(self, path: Path) -> None:
        np.savez_compressed(path, *self.uptake, self.stretch, self.warp.displacements, self.warp.affine)
