"""Writing an image by chunk, with a pyramid of smaller copies."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from jrf.core import lazy
from jrf.core.arrays import Array, Box, Shape
from jrf.core.image import Image
from jrf.core.settings import CHUNKING
from jrf.io.gaps import Gaps

# How to read and write a box of a level, as (n_channels, *shape).
Level = tuple[Callable[[Box], Array], Callable[[Box, Array], None]]


def shapes_of(shape: Shape) -> list[Shape]:
    """Those of the levels. Only rows and columns are halved, as viewers expect."""
    shapes = [shape]
    while max(shapes[-1][-2:]) > 2 * CHUNKING.tile and min(shapes[-1][-2:]) > 1:
        shapes.append((*shape[:-2], *(math.ceil(length / 2) for length in shapes[-1][-2:])))
    return shapes


def write_levels(image: Image, levels: Sequence[Level], gaps: Gaps, first_channel: int = 0) -> None:
    """The image into the first level and its mask into `gaps`; then each level into the next."""
    for box in image.chunks():
        part = image.cropped(box)
        levels[0][1](box, part.channels)
        gaps.add(part, box, first_channel)
    unit, shapes = (1, 2 * CHUNKING.tile, 2 * CHUNKING.tile)[-image.ndim :], shapes_of(image.shape)
    for (read, _), (_, write), shape in zip(levels, levels[1:], shapes, strict=False):
        chunk = lazy.grown(unit, shape, 4 * CHUNKING.least_read / image.n_channels)
        for box in lazy.boxes(shape, chunk):
            part = image.changed(read(box), channel_axis=0, mask=None)
            write((*box[:-2], *lazy.halved(box[-2:], 1)), _halved(part))


def _halved(image: Image) -> Array:
    """The mean of each 2 x 2 pixels; or the first of them, for labels and beside missing ones."""
    pixels, nodata = image.channels, image.nodata
    usable = image.usable if nodata is None else pixels != nodata
    out = pixels[..., ::2, ::2].copy()
    height, width = (length // 2 for length in pixels.shape[-2:])
    if image.meaning.kind != "labels" and image.dtype.kind != "b":
        corners = [
            np.s_[..., y : 2 * height : 2, x : 2 * width : 2] for y, x in product((0, 1), repeat=2)
        ]
        mean = pixels[corners[0]].astype(np.result_type(image.dtype, np.float32))
        with np.errstate(all="ignore"):
            for corner in corners[1:]:
                mean += pixels[corner]
        mean /= 4
        whole = True if usable is None else np.logical_and.reduce([usable[c] for c in corners])
        mean = mean if image.dtype.kind == "f" else np.rint(mean, out=mean)
        np.copyto(out[..., :height, :width], mean, "unsafe", whole)
    return out
