"""A strip of slices for the contact sheet. It holds only what lies inside the template's brain, so never a face."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.image import imsave
from scipy import ndimage

from cohortcast.imaging.normalising.grids import Grid, Image
from cohortcast.imaging.normalising.template import Template

_VIEW = Grid.spanning(np.array([-78, -111, -75]), np.array([78, 78, 87]), 1.5)
# Each slice's axis and its place in mm: through the pons, the hippocampi and the basal ganglia.
_SLICES = [(0, -6), (1, -20), (2, 10)]
_OUTLINE = (0.9, 0.35, 0.1, 1)


def write_slices(path: Path, template: Template, shown: list[tuple[Image, float]], outline: np.ndarray) -> None:
    """Each image from black to the value given with it, and an outline on the first. Left is on the left."""
    brain, inside = (_strip(template.image(mask.astype(np.float32))) > 0.5 for mask in (template.brain, outline))
    strips = [colormaps["gray"](_strip(image) * brain / white) for image, white in shown]
    strips[0][inside & ~ndimage.binary_erosion(inside)] = _OUTLINE
    imsave(path, np.hstack(strips))


def _strip(image: Image) -> np.ndarray:
    values = image.on(_VIEW)
    slices = [values.take(round((at - _VIEW.affine[axis, 3]) / 1.5), axis).T[::-1] for axis, at in _SLICES]
    height = max(map(len, slices))
    return np.hstack([np.pad(own, ((height - len(own), 0), (0, 0))) for own in slices])
