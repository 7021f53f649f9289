"""One modality's maps as a kernel matrix. They pass through a scratch file, so memory holds only a slab."""

import gzip
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import nibabel as nib
import numpy as np
from joblib import cpu_count
from scipy.ndimage import gaussian_filter

from cohortcast.console.progress import counted
from cohortcast.errors import UserError, some

MAX_VOXELS = 20_000_000
_SLAB_BYTES = 256 << 20
_FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


class Maps:
    """`kernel` holds the dot products of the maps, in the order given."""

    def __init__(self, paths: list[Path], fwhm: float, scratch: IO[bytes]) -> None:
        self._scratch, self._count = scratch, len(paths)
        self.shape, self.affine = _common_grid(paths)
        self._voxels = int(np.prod(self.shape))
        self._used = np.zeros(self._voxels, bool)
        self._store(paths, fwhm / _FWHM_PER_SIGMA / nib.affines.voxel_sizes(self.affine))
        self.kernel = np.zeros((len(paths), len(paths)))
        for _, slab in self._slabs():
            self.kernel += slab @ slab.T
        # Each corrected map as a combination of the stored ones.
        self._mixing = np.eye(len(paths))

    def correct_for_age(self, ages: np.ndarray, controls: np.ndarray) -> None:
        """Take from each voxel its slope on age among the controls, times the distance from their mean age.

        That slope is a weighted sum of the controls' maps, so the correction is done on the kernel.
        """
        distance = ages - ages[controls].mean()
        self._mixing -= np.outer(distance, controls * distance / (distance[controls] ** 2).sum())
        self.kernel = self._mixing @ self.kernel @ self._mixing.T

    def weight_maps(self, image_weights: np.ndarray) -> list[bytes]:
        """For each row of an SVM's weights on the images, its weight in each voxel, as a gzipped NIfTI file."""
        combined = (image_weights @ self._mixing).astype(np.float32)
        voxels = np.zeros((len(combined), self._voxels), np.float32)
        for where, slab in self._slabs():
            voxels[:, where] = combined @ slab
        images = (nib.Nifti1Image(row.reshape(self.shape, order="F"), self.affine) for row in voxels)
        return [gzip.compress(image.to_bytes(), 1, mtime=0) for image in images]

    def _store(self, paths: list[Path], sigma: np.ndarray) -> None:
        def load(path: Path) -> np.ndarray | None:
            try:
                values = np.asarray(_open(path).dataobj, np.float32).reshape(self.shape, order="F")
            except Exception:  # nibabel passes on whatever gzip, zlib or the file system raise.
                return None
            values = np.where(np.isfinite(values), values, np.float32(0))
            return (gaussian_filter(values.T, sigma[::-1]).T if sigma.any() else values).ravel("F")

        unreadable, threads = [], min(cpu_count(), 8)
        starts = range(0, len(paths), 2 * threads)
        with ThreadPoolExecutor(threads) as pool:
            for start in counted(starts, "Reading maps", len(starts)):
                group = paths[start : start + 2 * threads]
                for path, values in zip(group, pool.map(load, group), strict=True):
                    if values is None:
                        unreadable.append(path)
                    else:
                        self._used |= values != 0
                        self._scratch.write(values.data)
        _refuse_unreadable(unreadable)

    def _slabs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs of the voxels that are not zero in everyone, for all maps.

        The first map is subtracted from each. An SVM is blind to that, and float32 keeps its precision.
        """
        width = max(1, _SLAB_BYTES // (4 * self._count))
        for start in range(0, self._voxels, width):
            if (used := np.flatnonzero(self._used[start : start + width])).size:
                slab, run = np.empty((self._count, len(used)), np.float32), np.empty(used[-1] + 1, np.float32)
                for number, row in enumerate(slab):
                    self._scratch.seek(4 * (number * self._voxels + start))
                    self._scratch.readinto(run)  # type: ignore[attr-defined]
                    run.take(used, out=row, mode="clip")
                slab -= slab[0].copy()
                yield start + used, slab


def _open(path: Path) -> nib.Nifti1Image:
    image = nib.load(path)
    assert isinstance(image, nib.Nifti1Image)
    return image


def _common_grid(paths: list[Path]) -> tuple[tuple[int, ...], np.ndarray]:
    """Check every header before any map is read."""
    grids, unreadable = {}, []
    for path in paths:
        try:
            image = _open(path)
            grids[path] = (
                image.shape[:3] if image.shape[3:] == (1,) else image.shape,
                *image.affine.round(2).ravel() + 0.0,
            )
        except Exception:  # As above.
            unreadable.append(path)
    _refuse_unreadable(unreadable)
    usual = Counter(grids.values()).most_common(1)[0][0]
    if odd := [path for path, grid in grids.items() if grid != usual]:
        raise UserError(
            f"These maps are on another grid than most, whose shape is {usual[0]}: {some(odd, 10)}. "
            "Register them to the same space."
        )
    if len(usual[0]) != 3 or np.prod(usual[0], dtype=float) > MAX_VOXELS:
        raise UserError(f"{paths[0]} has the shape {usual[0]}. Maps must be 3-D, with at most {MAX_VOXELS:,} voxels.")
    return usual[0], _open(paths[0]).affine


def _refuse_unreadable(paths: list[Path]) -> None:
    if paths:
        raise UserError(f"Cannot read {len(paths):,} map(s) as NIfTI: {some(paths, 10)}. Replace or remove them.")
