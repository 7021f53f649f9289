"""Telling the brain from the rest of a head on the template's grid, and measuring the room inside its skull."""

import numpy as np
from scipy import ndimage

from cohortcast.imaging.normalising.grids import Grid, Image, distance_to
from cohortcast.imaging.normalising.template import Template

# All in mm. A link to the scalp is cut if it is thinner than twice this, and a sulcus is closed likewise.
_RADIUS = 3
# How far the brain's outline may lie from the template's after the affine step, and cortex from white matter.
_MISFIT, _CORTEX = 6, 4.5
# From the darkest layer of the skull to its inner face.
_INNER_TABLE = 2


def rough_bias(head: np.ndarray, template: Template) -> np.ndarray:
    """How much brighter than the template the head's tissue is, region by region."""

    def blurred(values: np.ndarray) -> np.ndarray:
        return Image(values, template.grid.affine).smoothed(40).values + 1e-12

    bias, tissue = np.ones_like(head), template.grey + template.white > 0.8
    for least in (0, 0.7, 0.7):
        # Fluid where the template has tissue is atrophy, not shading.
        used = tissue & (head > least * bias * template.t1)
        bias *= blurred(used * head / bias) / blurred(used * template.t1)
    return bias


def tissue_levels(head: np.ndarray, template: Template) -> np.ndarray:
    """A first estimate of the intensities of fluid, grey and white matter."""
    fluid = np.percentile(head[template.distance < -15], 0.5)
    return np.array([fluid, np.median(head[template.grey > 0.7]), np.median(head[template.white > 0.9])])


def find_brain(head: np.ndarray, levels: np.ndarray, template: Template) -> np.ndarray:
    """The tissue that hangs together with the white matter, and a margin of fluid."""
    _, grey, white = levels
    spacing, inner = template.grid.spacing, template.distance < -_MISFIT
    bright = (head > 0.72 * grey) & (head < white + 1.5 * (white - grey)) & (template.distance <= _MISFIT)
    parts, _ = ndimage.label(distance_to(~bright, spacing) > _RADIUS)
    core = np.isin(parts, np.unique(parts[inner & (parts > 0)]))
    # The venous sinuses can be as bright and as thick as cortex, but have no white matter beneath them.
    core &= inner | (distance_to(core & (head > (grey + white) / 2), spacing) <= _CORTEX)
    return inner | ndimage.binary_fill_holes(distance_to(core, spacing) <= 2 * _RADIUS)


def closed(tissue: np.ndarray, grid: Grid) -> np.ndarray:
    """With the fluid that it encloses, and that of the narrow sulci."""
    grown = ndimage.binary_fill_holes(distance_to(tissue, grid.spacing) <= 2 * _RADIUS)
    return distance_to(~grown, grid.spacing) > 2 * _RADIUS


def intracranial_volume(head: np.ndarray, brain: np.ndarray, vault: np.ndarray, grid: Grid) -> float:
    """The brain, grown until its `vault` reaches the bone, so that the volume does not shrink with the brain.

    The head's grey matter is at 1. It is NaN if the skull was stripped.
    """
    distance = distance_to(brain, grid.spacing)
    near = vault & (distance > 0) & (distance < 28)
    reach, values, depths = distance[near], head[near], np.arange(1, 25, 0.25)

    def layers(most: float) -> np.ndarray:
        capped = np.minimum(values, most)
        return np.array([np.average(capped, weights=np.exp(-((reach - d) ** 2) / 2) + 1e-12) for d in depths])

    # The bone is the darkest layer beneath the scalp, which is the brightest.
    beyond = layers(2) * (depths > 6)
    if beyond.max() < 0.25:
        return np.nan
    gap = depths[layers(0.6)[: beyond.argmax()].argmin()] - _INNER_TABLE
    # A voxel counts by the part of it that lies within the gap.
    return float(np.clip((gap - distance) / grid.spacing.mean() + 1, brain, 1).sum() * grid.voxel_volume)
