"""Raw scans with a known truth, made from the Colin27 head of Debian's mricron-data. They use none of the product."""

from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.processing import resample_from_to, smooth_image
from scipy import ndimage
from scipy.spatial.transform import Rotation

TEMPLATES = Path("/usr/share/mricron/templates")
# Colin27's intensities, read off its histogram.
FLUID, GREY, WHITE = 31, 84, 112
# Labels of the AAL atlas, which was drawn on this head.
LEFT_HIPPOCAMPUS, RIGHT_HIPPOCAMPUS, LEFT_PARIETAL = [37], [38], [61, 63, 65]


@cache
def load(name):
    image = nib.load(TEMPLATES / f"{name}.nii.gz")
    return nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)


def colin(values=None):
    return load("ch2") if values is None else nib.Nifti1Image(values.astype(np.float32), load("ch2").affine)


def voxels(image):
    return np.asarray(image.dataobj, np.float32)


def region(labels):
    return np.isin(voxels(load("aal")), labels)


def on_grid_of(image, mask):
    return voxels(resample_from_to(colin(mask), image, order=0)) > 0


def near(mask, mm):
    return ndimage.distance_transform_edt(~mask) <= mm


def hippocampal_loss(head, share):
    """The head with that share of its left hippocampus turned to fluid, from the outside in; and the grey mm3 lost."""
    values, tissue = voxels(head), region(LEFT_HIPPOCAMPUS) & (abs(voxels(colin()) - GREY) < 14)
    (box,) = ndimage.find_objects(tissue.astype(int))
    depth, lost = ndimage.gaussian_filter(tissue[box].astype(float), 2, mode="constant"), np.zeros_like(tissue)
    lost[box] = tissue[box] & (depth < np.quantile(depth[tissue[box]], share))
    return colin(np.where(lost, FLUID, values)), int(lost.sum())


def lateral_ventricles():
    parts, _ = ndimage.label(ndimage.binary_opening(voxels(colin()) < 45, iterations=2))
    seeds = apply_affine(np.linalg.inv(colin().affine), [(-10, -10, 23), (10, -10, 23)]).astype(int)
    return np.isin(parts, parts[tuple(seeds.T)])


def wider_ventricles(head, mm):
    """The head with its lateral ventricles pushed outwards into a brain that gives way; and the mm3 of fluid gained."""
    inside = lateral_ventricles()
    distance = ndimage.distance_transform_edt(~inside).astype(np.float32)
    outwards = np.array(np.gradient(ndimage.gaussian_filter(distance, 4)))
    sources = np.indices(inside.shape, np.float32) - outwards * mm * np.clip(1 - (distance - mm) / 20, 0, 1)
    values = ndimage.map_coordinates(voxels(head), sources, order=1)
    # Stretching would blur the wall, which stays sharp in life.
    values[ndimage.map_coordinates(distance, sources, order=1) < 1] = FLUID
    before, after = ((own[distance < mm + 3] < (FLUID + WHITE) / 2).sum() for own in (voxels(head), values))
    return colin(values), int(after - before)


def shrunk_brain(head, factor):
    """The head with a smaller brain in the same skull, and fluid between them."""
    brain, values = voxels(load("ch2bet")) > 0, voxels(head)
    centre = np.array(ndimage.center_of_mass(brain))
    inner, inside = (
        ndimage.affine_transform(own.astype(np.float32), np.eye(3) / factor, centre - centre / factor, order=1)
        for own in (values * brain, brain)
    )
    return colin(inner + (1 - inside) * np.where(brain, FLUID, values))


def another_person(heads, seed, mm=2.5):
    """Images of one head, under one smooth random deformation."""
    shape, coarse = heads[0].shape, np.random.default_rng(seed).normal(0, mm, (3, 9, 11, 9)).astype(np.float32)
    smooth = [ndimage.zoom(along, 5) for along in coarse]
    moves = np.array([ndimage.zoom(along, np.divide(shape, along.shape), order=1) for along in smooth])
    sources = np.indices(shape, np.float32) + moves
    return [colin(ndimage.map_coordinates(voxels(head), sources, order=1)) for head in heads]


def pons():
    """The white matter of Colin's pons, within a box that is wider than any reference region."""
    box = np.zeros(colin().shape, bool)
    box[90 - 18 : 90 + 19, 125 - 38 : 125 - 10, 71 - 47 : 71 - 20] = True
    return box & (voxels(load("ch2bet")) > 60)


def true_suvr(parietal=1.0):
    """Uptake against the pons: 1.6 in grey matter and 0.5 in white, with the left parietal lobe's scaled."""
    brain, head = voxels(load("ch2bet")), voxels(colin())
    uptake = np.interp(brain, [FLUID, GREY, WHITE], [0, 1.6, 0.5]) + 0.15 * ((brain == 0) & (head > 50))
    return colin(np.where(pons(), 1, uptake * np.where(region(LEFT_PARIETAL), parietal, 1)))


def pet(suvr, frames=1, blur=6, noise=0.1, seed=0, **pose):
    """What a scanner makes of that uptake, in Bq/ml."""
    clean = rescanned(smooth_image(suvr, blur), spacing=(2.0, 2.0, 2.4), gain=9000, **pose)
    values = voxels(clean)[..., None]
    values = values + noise * np.sqrt(9000 * values) * np.random.default_rng(seed).normal(size=(*clean.shape, frames))
    return nib.Nifti1Image(values.astype(np.float32), clean.affine)


def rescanned(
    head, tilt=(0, 0, 0), shift=(0, 0, 0), spacing=(1, 1, 1), axes="RAS", size=1, shading=0, noise=0, gain=1, seed=0
):
    """The head in another pose and scanner. Shading is its range to each side, and noise a share of white matter."""
    centre = apply_affine(head.affine, np.array(head.shape) / 2)
    turn = size * Rotation.from_euler("xyz", tilt, degrees=True).as_matrix()
    posed = from_matvec(turn, shift - turn @ centre) @ head.affine
    shape = (np.array([210, 250, 250]) / spacing).astype(int)
    affine = from_matvec(np.diag(spacing), shift - shape * spacing / 2)
    blur = np.sqrt(np.maximum(np.square(spacing) - np.square(head.header.get_zooms()), 0).mean()) / 2.355
    values = ndimage.affine_transform(
        ndimage.gaussian_filter(voxels(head), blur), np.linalg.solve(posed, affine), output_shape=tuple(shape), order=1
    )
    random = np.random.default_rng(seed)
    if shading:
        x, y, z = np.meshgrid(*(np.linspace(-1.3, 1.3, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True)
        a, b, c = random.uniform(0, 2 * np.pi, 3)
        field = np.sin(1.5 * x + a) + np.sin(1.5 * y + b) + np.sin(1.5 * z + c) + 2 * np.exp(-2 * (x**2 + y**2 + z**2))
        values *= np.exp(shading * field / 2)
    if noise:
        sigma = noise * np.percentile(values, 90)
        values = np.hypot(*(sigma * random.standard_normal((2, *shape), np.float32) + [values, 0 * values]))
    image = nib.Nifti1Image((gain * values).astype(np.float32), affine)
    return image.as_reoriented(
        nib.orientations.ornt_transform(nib.io_orientation(affine), nib.orientations.axcodes2ornt(axes))
    )


def save(image, folder, person, suffix="T1w", session=None):
    """Into a BIDS folder."""
    entities = [f"sub-{person}", *([f"ses-{session}"] if session else [])]
    path = Path(folder, *entities, "pet" if suffix.endswith("pet") else "anat", "_".join([*entities, suffix]))
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path := path.with_suffix(".nii.gz"))
    return path


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def agreement(first, second, fwhm=4):
    """The correlation of two smoothed maps within the brain, since the empty background would flatter it."""
    first, second = (voxels(smooth_image(image, fwhm)) for image in (first, second))
    brain = ndimage.binary_erosion(ndimage.binary_fill_holes(ndimage.binary_closing(first > 0.1, iterations=2)))
    return np.corrcoef(first[brain], second[brain])[0, 1]
