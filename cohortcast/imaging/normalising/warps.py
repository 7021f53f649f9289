"""How one person's brain lies to the template's."""

from dataclasses import dataclass

import numpy as np

from cohortcast.imaging.normalising.grids import Grid, Image
from cohortcast.imaging.normalising.registration import deform
from cohortcast.imaging.normalising.template import Template

# The template's brain, with a margin to move into.
_LOW, _HIGH = np.array([-81, -117, -81]), np.array([81, 84, 90])
_ITERATIONS = (40, 40, 8)


@dataclass
class Warp:
    """Displacements in mm, with x, y and z on the first axis, on the grid that `affine` places."""

    displacements: np.ndarray
    affine: np.ndarray

    def points(self, grid: Grid) -> np.ndarray:
        """Where each voxel of the grid goes."""
        return grid.points() + np.array([Image(along, self.affine).on(grid) for along in self.displacements])


def find_warps(template: Template, grey: np.ndarray, white: np.ndarray) -> tuple[Warp, Warp]:
    """From the template to a brain that is aligned with it already, and back.

    Grey is matched with grey and white with white. On intensities, a shrunken hippocampus and the fluid around it
    would be squeezed together, and look no smaller.
    """
    grid = Grid.spanning(_LOW, _HIGH, 2 * template.grid.spacing[0])
    # The template takes the brainstem for half grey, and many scans for all white. So there, both count as white.
    brainstem = np.minimum(2 * template.image(template.brainstem()).smoothed(8).values, 1)

    def channels(grey: np.ndarray, white: np.ndarray) -> list[np.ndarray]:
        return [template.image(own).averaged_on(grid) for own in (grey * (1 - brainstem), white + grey * brainstem)]

    there, back = deform(channels(template.grey, template.white), channels(grey, white), grid, _ITERATIONS)
    return Warp(there, grid.affine), Warp(back, grid.affine)


def jacobian(points: np.ndarray, grid: Grid) -> np.ndarray:
    """By what factor each voxel of the grid grows as it goes to its point."""
    x, y, z = (np.array(np.gradient(along, *grid.spacing.astype(np.float32))) for along in points)
    return np.maximum((x * np.cross(y, z, axis=0)).sum(0), 0)
