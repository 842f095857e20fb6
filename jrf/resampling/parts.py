"""Resampling by chunk: the part of a source that a box of the output needs."""

import math

import numpy as np

from jrf import geometry, lazy
from jrf.arrays import Box, Shape
from jrf.geometry import MatrixMap, PointMap
from jrf.image import Image

MARGIN = 20  # pixels that a spline and a rule's preparation look beyond a point
ALIGNMENT = 16  # of a part's corner, so that holes in it are filled as in the whole
UNIT = {2: (512, 512), 3: (16, 128, 128)}


def part_for(image: Image, to_index: PointMap, box: Box) -> tuple[Image, PointMap]:
    """A part of the image, and the map to its indices from those within the box."""
    ones, shape = [1] * len(box), lazy.shape_of(box)
    from_box = geometry.compose(MatrixMap(geometry.scaling(ones, lazy.starts_of(box))), to_index)
    reached = from_box(geometry.outline(shape))
    margin = MARGIN + 2 * math.ceil(shrinkage(from_box, shape) ** (1 / len(box)))
    last = np.array(image.shape)
    # Outside the image any small part will do, since none of it is used.
    low = np.fmin.reduce(reached, initial=np.inf).clip(0, last - 1).astype(int)
    high = np.fmax.reduce(reached, initial=0).clip(low + 1, last).astype(int)
    own = lazy.widened(
        tuple(map(slice, low.tolist(), high.tolist())), margin, image.shape, ALIGNMENT
    )
    to_part = MatrixMap(geometry.scaling(ones, -lazy.starts_of(own)))
    return image.cropped(own), geometry.compose(from_box, to_part)


def shrinkage(to_index: PointMap, shape: Shape) -> float:
    """The pixels in the box that is read from a source, for each one of a square of the output."""
    return float(np.abs(geometry.linearise(to_index, shape)[:-1, :-1]).sum(1).prod())
