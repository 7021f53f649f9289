"""Finding the brain in a scan, with no trust in its origin. ANTs only refines a start that is nearly right."""

from itertools import product

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from cohortcast.imaging.normalising.grids import Grid, Image

_SPACING = 7
# Degrees of nodding, of leaning and of turning.
_TILTS = list(product(range(-45, 46, 15), (-20, 0, 20), (-20, 0, 20)))


def locate(brain: Image, mask: np.ndarray, scan: Image, scale: float) -> np.ndarray:
    """The transform from the brain's space to the scan's, under which they correlate best within the mask.

    Each tilt is tried at every position at once, by Fourier transforms.
    """
    corners = apply_affine(scan.affine, list(product(*((0, size - 1) for size in scan.values.shape))))
    field = Grid.spanning(corners.min(0), corners.max(0), _SPACING)
    window = Grid.spanning(np.array([-91, -119, -91]), np.array([91, 105, 105]), _SPACING)
    head = _flattened(scan.averaged_on(field))
    size = [fft.next_fast_len(max(a, b) + b // 2, real=True) for a, b in zip(field.shape, window.shape, strict=True)]
    spectrum, squares = fft.rfftn(head, size), fft.rfftn(head**2, size)
    pattern, weight = (
        Image(Image(values, brain.affine).averaged_on(window), window.affine)
        for values in (brain.values, mask.astype(np.float32))
    )
    best = (-np.inf, np.eye(4))
    for tilt in _TILTS:
        turn = from_matvec(scale * Rotation.from_euler("xyz", tilt, degrees=True).as_matrix())
        turned = window.moved(np.linalg.inv(turn))
        scores = _correlations(pattern.on(turned), weight.on(turned), spectrum, squares, size)
        if scores.max() > best[0]:
            offset = np.array(np.unravel_index(scores.argmax(), size))
            # The transforms wrap around, so a window that starts before the field is found at the far end.
            offset -= size * (offset + np.array(window.shape) // 2 >= size)
            shift = apply_affine(field.affine, offset) - window.affine[:3, 3]
            best = scores.max(), from_matvec(np.eye(3), shift) @ turn
    return best[1]


def _flattened(head: np.ndarray) -> np.ndarray:
    """Without most of the shading, and without spots far brighter than tissue."""
    head = np.maximum(head, 0)
    inside = (head > head.mean()).astype(np.float32)
    level = ndimage.gaussian_filter(head * inside, 4) / (ndimage.gaussian_filter(inside, 4) + 1e-6)
    return np.minimum(head / np.maximum(level, head.mean() + 1e-9), 1.5)


def _correlations(
    pattern: np.ndarray, weight: np.ndarray, spectrum: np.ndarray, squares: np.ndarray, size: list[int]
) -> np.ndarray:
    weight = weight / weight.sum()
    pattern = pattern - (weight * pattern).sum()
    weights = fft.rfftn(weight, size).conj()
    covariance = fft.irfftn(spectrum * fft.rfftn(weight * pattern, size).conj(), size)
    variance = fft.irfftn(squares * weights, size) - fft.irfftn(spectrum * weights, size) ** 2
    # The floor keeps empty space from matching.
    return covariance / np.sqrt(np.maximum(variance, 0.01) * (weight * pattern**2).sum())
