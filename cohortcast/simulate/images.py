"""Small brain-shaped maps, with atrophy and hypometabolism planted in known regions."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

SHAPE = (24, 29, 24)
# The centres of the affected regions on one side, in half-widths of the map; the other side mirrors them.
_PLANTED = {"t1": [(0.35, -0.1, -0.3)], "fdg": [(0.5, -0.4, 0.3), (0.05, -0.45, 0.2)]}
_NAMES = {
    "t1": "t1/spm/dartel/group-sim/{}_T1w_segm-graymatter_space-Ixi549Space_modulated-on_probability.nii.gz",
    "fdg": "pet/preprocessing/group-sim/{}_trc-18FFDG_pet_space-Ixi549Space_suvr-pons_mask-brain_pet.nii.gz",
}


def _axes(shape: tuple[int, ...]) -> list[np.ndarray]:
    return list(np.meshgrid(*(np.linspace(-1, 1, size, dtype=np.float32) for size in shape), indexing="ij"))


def planted(modality: str, shape: tuple[int, ...] = SHAPE) -> np.ndarray:
    """How strongly disease acts on each voxel, from 0 to 1."""
    x, y, z = _axes(shape)
    blobs = [np.exp(-((abs(x) - a) ** 2 + (y - b) ** 2 + (z - c) ** 2) / 0.04) for a, b, c in _PLANTED[modality]]
    return np.max(blobs, axis=0)


def write_caps(
    truth: pd.DataFrame,
    folder: Path,
    *,
    seed: int = 0,
    shape: tuple[int, ...] = SHAPE,
    modalities: tuple[str, ...] = ("t1", "fdg"),
) -> Path:
    """Write each simulated person's baseline maps as a Clinica CAPS folder."""
    random, (x, y, z) = np.random.default_rng([seed, 7]), _axes(shape)
    radius = np.sqrt((x / 0.8) ** 2 + (y / 0.9) ** 2 + (z / 0.75) ** 2)
    tissue = (
        (radius < 1)
        * (0.45 + 0.35 * radius**2)
        * (1 - 0.8 * np.exp(-((x / 0.1) ** 2) - (y / 0.3) ** 2 - (z / 0.15) ** 2))
    )
    affine = np.diag([*(np.array([181.5, 217.5, 181.5]) / shape), 1])
    # Noise is drawn on the small grid whatever the shape, so that the task is as hard at any size.
    nearest = np.ix_(*(np.arange(size) * small // size for size, small in zip(shape, SHAPE, strict=True)))
    for modality in modalities:
        effect = planted(modality, shape)
        for person in truth.drop_duplicates("participant_id").itertuples():
            burden = 0.12 * (person.severity + 2.5 * person.pace + random.normal(0, 0.35))
            noise = 0.35 * gaussian_filter(random.normal(size=SHAPE).astype(np.float32), 1)[nearest]
            values = tissue * (1 - burden * effect - 0.003 * (person.age - 73) + noise)
            subject = f"sub-ADNI999S{person.participant_id:0>4}"
            path = folder / "subjects" / subject / "ses-M000" / _NAMES[modality].format(f"{subject}_ses-M000")
            path.parent.mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(values.astype(np.float32), affine), path)
    return folder
