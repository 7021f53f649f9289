"""Voxels with their place in space, and moving them to other grids. Space is in mm, towards right, front and top."""

from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from scipy import ndimage

FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


class Grid(NamedTuple):
    """`affine` takes a voxel's indices to its centre."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def spanning(cls, low: np.ndarray, high: np.ndarray, spacing: float) -> "Grid":
        """An upright grid of cubic voxels, centred in a box."""
        shape = np.ceil((high - low) / spacing).astype(int) + 1
        affine = np.diag([spacing, spacing, spacing, 1.0])
        affine[:3, 3] = (low + high - (shape - 1) * spacing) / 2
        return cls(tuple(shape.tolist()), affine)

    @property
    def spacing(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.affine)))

    def moved(self, transform: np.ndarray) -> "Grid":
        return Grid(self.shape, transform @ self.affine)

    def points(self) -> np.ndarray:
        """Every voxel's centre, with x, y and z on the first axis."""
        return transformed(self.affine, np.indices(self.shape, np.float32))


class Image(NamedTuple):
    values: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.values.shape, self.affine)

    def smoothed(self, fwhm: float | np.ndarray) -> "Image":
        sigma = fwhm / FWHM_PER_SIGMA / self.grid.spacing
        return Image(ndimage.gaussian_filter(self.values, sigma, truncate=3, output=np.float32), self.affine)

    def coarsened(self, spacing: float) -> "Image":
        """As blurred as voxels of this size need, so that sampling it skips no detail."""
        return self.smoothed(np.sqrt(np.maximum(spacing**2 - self.grid.spacing**2, 0)))

    def cropped(self) -> "Image":
        """Without the planes of zeros that pad it, which are not part of the field of view."""
        (box,) = ndimage.find_objects((self.values != 0).view(np.uint8))
        return Image(self.values[box], self.affine @ from_matvec(np.eye(3), [along.start for along in box]))

    def covers(self, points: np.ndarray) -> float:
        """The share of the points that lie in the field of view."""
        voxels = transformed(np.linalg.inv(self.affine), points).T
        return float(((voxels >= -0.5) & (voxels <= np.array(self.values.shape) - 0.5)).all(1).mean())

    def on(self, grid: Grid) -> np.ndarray:
        """Interpolated at the grid's voxels, with 0 outside the image."""
        to_voxels = np.linalg.solve(self.affine, grid.affine)
        return ndimage.affine_transform(self.values, to_voxels, 0, grid.shape, np.float32, 1, "grid-constant")

    def averaged_on(self, grid: Grid) -> np.ndarray:
        return self.coarsened(grid.spacing.min()).on(grid)

    def sharply_on(self, grid: Grid) -> np.ndarray:
        """By cubic splines and with little blur, since a thin layer of fluid blurred into white matter looks grey."""
        values, to_voxels = self.coarsened(grid.spacing.min() / 1.5).values, np.linalg.solve(self.affine, grid.affine)
        return ndimage.affine_transform(values, to_voxels, 0, grid.shape, np.float32, 3)

    def at(self, points: np.ndarray) -> np.ndarray:
        voxels = transformed(np.linalg.inv(self.affine), points)
        return ndimage.map_coordinates(self.values, voxels, np.float32, 1, "grid-constant")


def transformed(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    matrix = transform.astype(np.float32)
    return (matrix[:3, :3] @ points.reshape(3, -1) + matrix[:3, 3:]).reshape(points.shape)


def distance_to(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """In mm, from each voxel to the nearest of the mask."""
    return ndimage.distance_transform_edt(~mask, spacing).astype(np.float32)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0
