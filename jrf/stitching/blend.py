"""Tiles into one image, by a feathered average. It works block by block, to bound its memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core import lazy
from jrf.core.arrays import Box, Floats, Pixels, Shape
from jrf.core.image import Image
from jrf.core.limits import check_shape
from jrf.core.memory import Budget
from jrf.core.settings import CHUNKING
from jrf.core.threads import SERIAL, Workers
from jrf.geometry import MatrixMap
from jrf.resampling.resample import SPLINE_RADIUS, assembled, store, warp
from jrf.stitching.poses import Poses
from jrf.stitching.settings import STITCHING
from jrf.stitching.shading import Shading


def blend(
    tiles: Sequence[Image],
    poses: Poses,
    shadings: Sequence[Shading],
    workers: Workers,
    shape: Shape | None = None,
    budget: Budget | None = None,
) -> Image:
    """The mosaic, with the tiles' type and channels. There is a shading for each channel.

    It is lazy if the tiles are, or if it does not fit the budget.
    """
    shapes, model = np.array([tile.shape for tile in tiles]), tiles[0].changed(name="mosaic")
    (lows, highs), to_tiles = poses.bounds(shapes), np.linalg.inv(poses.matrices(shapes))
    shape = shape or tuple(int(n) for n in np.floor(highs.max(0) + 1.5))
    check_shape(shape, 1, held=False)
    starts = np.ceil(lows - 0.5).astype(int).clip(0)
    stops = np.minimum(np.floor(highs + 1.5).astype(int), shape)
    settings = STITCHING[len(shape)]
    size, visitors = np.array(settings.block), defaultdict(list)
    for index, (start, stop) in enumerate(zip(starts // size, (stops - 1) // size, strict=True)):
        for block in product(*map(range, start, stop + 1)):
            visitors[block].append(index)
    affine = model.affine if model.space in (None, "µm") else model.affine @ to_tiles[0]

    def make(box: Box) -> Image:
        origin, extents = lazy.starts_of(box), lazy.shape_of(box)
        out, known = model.blank(extents), np.ones(extents, bool)

        def fill(block: tuple[int, ...]) -> None:
            corner = np.maximum(size * block, origin)
            end = np.minimum(size * block + size, origin + extents)
            sums = np.zeros((len(shadings) + 1, *(end - corner)), np.float32)
            for index in visitors.get(block, ()):
                start, stop = np.maximum(starts[index], corner), np.minimum(stops[index], end)
                if (start < stop).all():
                    to_tile = to_tiles[index] @ geometry.scaling([1] * len(box), start)
                    part = sums[:, *map(slice, start - corner, stop - corner)]
                    _add(tiles[index], index, shadings, to_tile, part)
            place = tuple(map(slice, corner - origin, end - origin))
            seen, plane = np.ones(sums.shape[1:], bool), np.empty(sums.shape[1:], out.dtype)
            for total, target in zip(sums, out.channels, strict=False):
                with np.errstate(invalid="ignore"):
                    store(np.divide(total, sums[-1], out=total), 0, plane, seen)
                target[place] = plane
            known[place] = sums[-1] > 0

        with Workers(workers.count) as own:
            own.map(fill, product(*map(range, origin // size, -(-(origin + extents) // size))))
        return assembled(model, out, known[None], affine=affine)

    bytes_each = (model.n_channels * model.dtype.itemsize + 1) / (2 * settings.tile_share)
    if budget and (model.is_lazy or not budget.holds(shape, bytes_each / CHUNKING.value_bytes)):
        chunk = budget.plan(shape, model.n_channels, settings.block)
        return model.computed(replace(model.grid, shape=shape, affine=affine), make, chunk)
    return make(tuple(slice(0, length) for length in shape))


def _add(
    tile: Image, index: int, shadings: Sequence[Shading], to_tile: Floats, sums: Pixels
) -> None:
    """Add a tile's weighted channels and then its weights to sums (n_channels + 1, *shape)."""
    shape = sums.shape[1:]
    corners = geometry.apply(to_tile, geometry.corners(shape))
    lowest = np.floor(corners.min(0)).astype(int) - SPLINE_RADIUS
    start = np.clip(lowest, 0, np.subtract(tile.shape, 2))
    stop = np.clip(np.ceil(corners.max(0)).astype(int) + SPLINE_RADIUS, start + 2, tile.shape)
    box = tuple(map(slice, start, stop))
    to_part = MatrixMap(geometry.scaling([1] * len(shape), -start) @ to_tile)
    part, values = tile.cropped(box), np.empty((len(shadings), *shape), np.float32)
    whole = np.abs(to_tile - to_tile.round()).max() < 1e-6  # then values stay exact
    for channel, shading in enumerate(shadings):
        even = shading.corrected(part.grey(channel), index, tile.shape, box)
        warp(even, to_part, values[channel], SERIAL, cubic=not whole)
    places, lengths = kernels.Places(to_tile), (1, *tile.shape)[-3:]
    kernels.add_feathered(filters.volumes(values), places, lengths, filters.volumes(sums))
