"""Tiles into one image, by a feathered average. It works block by block, to bound its memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np

from jrf import geometry
from jrf.arrays import Floats, Pixels, Shape
from jrf.geometry import MatrixMap
from jrf.image import Image, check_shape
from jrf.resample import assembled, sample, store, warp
from jrf.stitching.poses import Poses
from jrf.stitching.scan import Box
from jrf.stitching.shading import Shading
from jrf.threads import SERIAL, Workers

BLOCK = {2: (512, 1024), 3: (64, 256, 256)}
MARGIN = 12  # pixels that a spline looks beyond a block


def blend(
    tiles: Sequence[Image],
    poses: Poses,
    shadings: Sequence[Shading],
    workers: Workers,
    shape: Shape | None = None,
) -> Image:
    """The mosaic, with the tiles' type and channels. There is a shading for each channel."""
    shapes, model = np.array([tile.shape for tile in tiles]), tiles[0]
    (lows, highs), to_tiles = poses.bounds(shapes), np.linalg.inv(poses.matrices(shapes))
    shape = shape or tuple(int(n) for n in np.floor(highs.max(0) + 1.5))
    check_shape(shape, 1)
    starts = np.ceil(lows - 0.5).astype(int).clip(0)
    stops = np.minimum(np.floor(highs + 1.5).astype(int), shape)
    size, visitors = np.array(BLOCK[len(shape)]), defaultdict(list)
    for index, (start, stop) in enumerate(zip(starts // size, (stops - 1) // size, strict=True)):
        for block in product(*map(range, start, stop + 1)):
            visitors[block].append(index)
    out = model.blank(shape)
    known = np.ones(shape, bool)

    def fill(block: tuple[int, ...]) -> None:
        corner = size * block
        end = np.minimum(corner + size, shape)
        sums = np.zeros((len(shadings) + 1, *(end - corner)), np.float32)
        for index in visitors.get(block, ()):
            start, stop = np.maximum(starts[index], corner), np.minimum(stops[index], end)
            to_tile = to_tiles[index] @ geometry.scaling([1] * len(shape), start)
            part = sums[(slice(None), *map(slice, start - corner, stop - corner))]
            if part.size:
                _add(tiles[index], index, shadings, to_tile, part)
        box = tuple(map(slice, corner, end))
        seen, plane = np.ones(sums.shape[1:], bool), np.empty(sums.shape[1:], out.dtype)
        for total, target in zip(sums, out.channels, strict=False):
            with np.errstate(invalid="ignore"):
                store(np.divide(total, sums[-1], out=total), 0, plane, seen)
            target[box] = plane
        known[box] = sums[-1] > 0

    workers.map(fill, np.ndindex(*(math.ceil(n / s) for n, s in zip(shape, size, strict=True))))
    affine = model.affine if model.space in (None, "µm") else model.affine @ to_tiles[0]
    return assembled(model, out, known, name="mosaic", affine=affine)


def _add(
    tile: Image, index: int, shadings: Sequence[Shading], to_tile: Floats, sums: Pixels
) -> None:
    """Add a tile's weighted channels and then its weights to sums (n_channels + 1, *shape)."""
    shape = sums.shape[1:]
    corners = geometry.apply(to_tile, geometry.corners(shape))
    start = np.clip(np.floor(corners.min(0)).astype(int) - MARGIN, 0, np.subtract(tile.shape, 2))
    stop = np.clip(np.ceil(corners.max(0)).astype(int) + MARGIN, start + 2, tile.shape)
    box = tuple(map(slice, start, stop))
    to_part = MatrixMap(geometry.scaling([1] * len(shape), -start) @ to_tile)
    part, weights = tile.cropped(box), np.empty(shape, np.float32)
    sample(_feather(tile.shape, box), to_part, weights, SERIAL)
    values = np.empty((len(shadings), *shape), np.float32)
    whole = np.allclose(to_part.matrix, to_part.matrix.round(), 0, 1e-6)  # then values stay exact
    for channel, shading in enumerate(shadings):
        even = shading.corrected(part.grey(channel), index, tile.shape, box)
        warp(np.ascontiguousarray(even), to_part, values[channel], SERIAL, cubic=not whole)
    present = np.isfinite(values).all(0) & (weights > 0)
    values *= weights
    np.add(sums[:-1], values, out=sums[:-1], where=present)
    np.add(sums[-1], weights, out=sums[-1], where=present)


def _feather(shape: Shape, box: Box) -> Pixels:
    """The product of the distances to the tile's edges, so that each overlap fades linearly."""
    weights = np.ones((), np.float32)
    for length, part in zip(shape, box, strict=True):
        places = np.arange(length, dtype=np.float32)[part] + np.float32(0.5)
        weights = np.multiply.outer(weights, np.minimum(places, length - places))
    return weights
