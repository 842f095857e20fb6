"""Where to start from, when the images' own coordinates may say nothing of each other."""

from collections.abc import Container, Iterator

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.registration.data.group import Group

UNEQUAL = 1.3  # extents that differ by this factor may be one view at two resolutions
APART = 0.3  # of the extent; centres that are farther apart are beyond refinement


def starts_for(given: Group, motions: Container[str]) -> Iterator[Group]:
    """The given placement, and those by matched extents or centres of mass, likeliest first."""
    boxes = given.boxes()
    centres, lengths = boxes.mean(1), boxes[:, 1] - boxes[:, 0]
    sides = (lengths + 1).prod(1) ** (1 / given.ndim)
    if sides.max() > UNEQUAL * sides.min() and "zoom" in motions:
        yield _matched(given, centres, sides / sides.min())
    distant = np.ptp(centres, axis=0).max() > APART * sides.min()
    if not distant:
        yield given
    if distant or given.ndim == 3:
        pairs = zip(np.linalg.inv(given.matrices), given.pyramids, strict=True)
        masses = [geometry.apply(matrix, pyramid.centre_of_mass()) for matrix, pyramid in pairs]
        yield _matched(given, np.array(masses), np.ones(len(given)))
    if distant and (boxes[:, 0].max(0) < boxes[:, 1].min(0)).all():
        yield given


def _matched(given: Group, centres: Floats, zooms: Floats) -> Group:
    poses = [
        matrix @ geometry.scaling([zoom] * given.ndim, centre)
        for matrix, centre, zoom in zip(given.matrices, centres, zooms, strict=True)
    ]
    return Group.place(given.pyramids, poses, given.model)
