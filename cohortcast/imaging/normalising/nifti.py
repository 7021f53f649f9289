"""Reading a scan whatever its layout, or saying why it cannot be trusted."""

from pathlib import Path

import nibabel as nib
import numpy as np

from cohortcast.imaging.normalising.grids import Image

MAX_VOXELS = 150_000_000
MAX_SPACING = 6
_MM_PER_UNIT = {1: 1000, 3: 0.001}


class ScanError(Exception):
    """Why one scan has no map. The others go on."""


def read_image(path: Path, durations: list[float] | None = None) -> Image:
    """A file's voxels. Its frames are averaged, by their `durations` if those are known."""
    try:
        # Kept open, since a gzipped file would be unpacked from its start for every frame.
        image = nib.load(path, keep_file_open=True)
        if not isinstance(image, nib.Nifti1Image):
            raise ScanError("It is no NIfTI volume")
        affine = _placement(image.header)
        values = _mean_frame(image, durations)
    except (ScanError, MemoryError):
        raise
    except Exception as error:  # nibabel passes on whatever gzip, zlib or the file system raise.
        raise ScanError(f"It cannot be read as NIfTI ({type(error).__name__}). Copy or convert it again") from None
    if values.min() == values.max():
        raise ScanError("It is blank")
    return Image(values, affine)


def read_scan(path: Path, durations: list[float] | None = None) -> Image:
    """As `read_image`, for a whole head, with the brightest voxel at 1."""
    scan = read_image(path, durations)
    spacing = scan.grid.spacing
    extent = spacing * scan.values.shape
    if extent.min() < 60 or extent.max() > 1000 or spacing.max() > MAX_SPACING:
        raise ScanError(
            "Its header gives it {:.4g} x {:.4g} x {:.4g} mm".format(*extent)
            + f" in voxels of up to {spacing.max():.3g} mm, which is no scan of a head in voxels of up to {MAX_SPACING}"
        )
    return Image(scan.values / np.abs(scan.values).max(), scan.affine)


def write_image(image: Image, path: Path, space: str) -> None:
    nifti = nib.Nifti1Image(image.values, image.affine)
    nifti.set_sform(image.affine, space)
    nifti.header.set_xyzt_units("mm")
    nib.save(nifti, path)


def _placement(header: nib.Nifti1Header) -> np.ndarray:
    """The sform, else the qform. The template is symmetric, so only the header tells left from right."""
    forms = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    forms = [form for form in forms if np.isfinite(form).all() and np.linalg.det(form)]
    if not forms:
        raise ScanError("Its header has neither sform nor qform, so left and right are unknown. Convert it again")
    if len({np.linalg.det(form) > 0 for form in forms}) > 1:
        raise ScanError("Its sform and qform disagree on left and right. Correct the wrong one")
    return np.diag([*[_MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1)] * 3, 1]) @ forms[0]


def _mean_frame(image: nib.Nifti1Image, durations: list[float] | None) -> np.ndarray:
    if len(image.shape) < 3 or np.prod(image.shape[:3], dtype=float) > MAX_VOXELS:
        raise ScanError(f"It has the shape {image.shape}, and must be 3-D with at most {MAX_VOXELS:,} voxels a frame")
    frames = list(np.ndindex(image.shape[3:]))
    if durations and len(frames) > 1 and len(durations) != len(frames):
        raise ScanError(f"It has {len(frames)} frames, and its FrameDuration lists {len(durations)}. Correct that")
    weights = np.array(durations if durations and len(frames) > 1 else [1] * len(frames), np.float32)
    mean = np.zeros(image.shape[:3], np.float32, order="F")
    for frame, weight in zip(frames, weights / weights.sum(), strict=True):
        values = np.array(image.dataobj[:, :, :, *frame], np.float32)
        mean += weight * np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    return mean
