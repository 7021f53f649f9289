"""The symmetric ICBM 2009a template, which nilearn carries, on the grid of the maps."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from nibabel.affines import apply_affine
from nilearn import datasets
from scipy import ndimage

from cohortcast.imaging.normalising.grids import Grid, Image, distance_to

_LOW, _HIGH = np.array([-90, -126, -81]), np.array([90, 90, 99])
_CENTRAL_FLUID = (-36, -58, 0), (37, 34, 34)
# In mm. Finer voxels would only slow the affine and rigid steps.
_COARSE = 3
_PONS_CENTRE, _PONS_RADII = (0, -28, -33), (12, 7, 9)


@dataclass
class Template:
    grid: Grid
    t1: np.ndarray
    grey: np.ndarray
    white: np.ndarray
    brain: np.ndarray
    # In mm from the brain's outline, and negative inside it.
    distance: np.ndarray

    @property
    def tissue(self) -> np.ndarray:
        return self.grey + self.white > 0.5

    def image(self, values: np.ndarray) -> Image:
        return Image(values, self.grid.affine)

    def priors(self, points: np.ndarray) -> np.ndarray:
        """Of fluid, grey and white matter."""
        grey, white = (self.image(tissue).at(points) for tissue in (self.grey, self.white))
        return np.array([1 - grey - white, grey, white])

    def region(self, mask: Image) -> np.ndarray:
        """The voxels that lie mostly within a mask of the same space, on any grid."""
        return Image((mask.values > mask.values.max() / 2).astype(np.float32), mask.affine).averaged_on(self.grid) > 0.5

    def pons(self) -> np.ndarray:
        """An ellipsoid that stays clear of the pons's edges, where PET's blur mixes in fluid."""
        points = np.moveaxis(self.grid.points(), 0, -1)
        return np.linalg.norm((points - _PONS_CENTRE) / _PONS_RADII, axis=-1) <= 1

    def brainstem(self) -> np.ndarray:
        """Roughly: a leaning cylinder."""
        x, y, z = self.grid.points()
        return (np.hypot(x, y + 17 - 0.33 * z) < 15) & (z < -12)


@cache
def load_template(spacing: float) -> Template:
    grid = Grid.spanning(_LOW, _HIGH, spacing)
    t1, grey, white = _originals()
    brain = Image((t1.values > 0).astype(np.float32), t1.affine).averaged_on(grid) > 0.5
    distance = distance_to(brain, grid.spacing) - distance_to(~brain, grid.spacing)
    return Template(grid, t1.averaged_on(grid), grey.averaged_on(grid), white.averaged_on(grid), brain, distance)


def coarse_template(spacing: float) -> Template:
    return load_template(max(spacing, _COARSE))


@cache
def _originals() -> list[Image]:
    loaders = datasets.load_mni152_template, datasets.load_mni152_gm_template, datasets.load_mni152_wm_template
    t1, grey, white = (Image(image.get_fdata(dtype=np.float32), image.affine) for image in (load() for load in loaders))
    # Where white matter meets the central fluid, the template has a thin line of grey. It is only their mixture, and
    # would make that fluid's growth look like more grey matter.
    corners = apply_affine(np.linalg.inv(grey.affine), _CENTRAL_FLUID).astype(int)
    box = tuple(map(slice, *corners))
    line = ndimage.white_tophat(grey.values[box], size=5)
    grey.values[box] -= line
    white.values[box] += line / 2
    return [t1, grey, white]
