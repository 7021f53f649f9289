"""Registration, by ANTs. It gets arrays that share an upright grid, so it never interprets a header."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ants
import numpy as np
from nibabel.affines import from_matvec

from cohortcast.imaging.normalising.grids import Grid
from cohortcast.imaging.normalising.nifti import ScanError

# The cores are shared out by scan, and with one thread and a seed a scan always gives the same map.
os.environ.update(ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1", ANTS_RANDOM_SEED="1")
# Correlation finds its way from further off, and mutual information minds less where the contrast differs.
_STAGES: dict[str, dict[str, Any]] = {
    "far": {"aff_metric": "GC", "aff_iterations": 200, "aff_random_sampling_rate": 0.5},
    "near": {"aff_metric": "mattes", "aff_iterations": 40, "aff_random_sampling_rate": 0.3},
}


def align(fixed: np.ndarray, moving: np.ndarray, mask: np.ndarray, grid: Grid, kind: str, stage: str) -> np.ndarray:
    """The "Rigid" or "Affine" transform from `fixed` to `moving` under which they agree best within the mask."""
    settings = _STAGES[stage] | {"aff_shrink_factors": 1, "aff_smoothing_sigmas": 0, "mask_all_stages": True}
    with _registered(fixed, moving, grid, kind, mask=_for_ants(mask, grid), **settings) as files:
        found = ants.read_transform(files["fwdtransforms"][0])
    matrix, shift, centre = found.parameters[:9].reshape(3, 3), found.parameters[9:], found.fixed_parameters
    return from_matvec(matrix, shift + centre - matrix @ centre)


def deform(
    fixed: list[np.ndarray], moving: list[np.ndarray], grid: Grid, iterations: tuple[int, ...]
) -> list[np.ndarray]:
    """SyN's displacements in mm from `fixed` to `moving`, and back, with the least squared difference in each pair."""
    others = [
        ("MeanSquares", _for_ants(a, grid), _for_ants(b, grid), 1, 0)
        for a, b in zip(fixed[1:], moving[1:], strict=True)
    ]
    settings = {"syn_metric": "meansquares", "syn_sampling": 0, "reg_iterations": iterations, "grad_step": 0.25}
    with _registered(fixed[0], moving[0], grid, "SyNOnly", multivariate_extras=others, **settings) as files:
        fields = [ants.image_read(name).numpy() for name in (files["fwdtransforms"][0], files["invtransforms"][-1])]
    return [np.moveaxis(field, -1, 0) for field in fields]


@contextmanager
def _registered(fixed: np.ndarray, moving: np.ndarray, grid: Grid, kind: str, **settings: Any) -> Iterator[dict]:
    with TemporaryDirectory() as folder:
        try:
            images = _for_ants(fixed, grid), _for_ants(moving, grid)
            files = ants.registration(*images, kind, "Identity", str(Path(folder, "to")), **settings)
        except RuntimeError:
            raise ScanError("ANTs could not register it. Look at the scan") from None
        yield files


def _for_ants(values: np.ndarray, grid: Grid) -> Any:
    return ants.from_numpy(values.astype(np.float32), grid.affine[:3, 3].tolist(), grid.spacing.tolist())
