"""The grid that the outputs have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from jrf import geometry
from jrf.arrays import Floats, Shape
from jrf.errors import InputError
from jrf.image import Grid
from jrf.limits import check_shape
from jrf.resampling.route import Route

Frame = Literal["reference", "common", "union"]


def grid_for(frame: Frame, routes: Sequence[Route]) -> Grid:
    """A box on the lattice of the routes' target: its own, within every source, or around all."""
    reference = routes[0].target
    if frame == "reference":
        return reference
    outlines = np.array([route.map_points(_border(route.source.shape, routes)) for route in routes])
    lows, highs = np.nanmin(outlines, 1).round(6), np.nanmax(outlines, 1).round(6)
    if frame == "union":
        low, high = np.floor(lows.min(0)), np.ceil(highs.max(0))
    else:
        low, high = _within(np.ceil(lows.max(0)), np.floor(highs.min(0)), routes)
    shape = tuple(int(length) for length in high - low + 1)
    check_shape(shape, 1, held=False)
    shift = geometry.scaling([1] * len(shape), low)
    return replace(reference, shape=shape, affine=reference.affine @ shift)


def _border(shape: Shape, routes: Sequence[Route]) -> Floats:
    straight = all(hasattr(route.transform, "matrix") for route in routes)
    return geometry.corners(shape) if straight else geometry.outline(shape)


def _within(low: Floats, high: Floats, routes: Sequence[Route]) -> tuple[Floats, Floats]:
    """Shrink a box until every source covers it, each time on the side where that helps most."""
    ndim, maps = len(low), [route.to_source for route in routes]
    lasts = np.array([route.source.shape for route in routes])[:, None] - 1
    unit = _border((2,) * ndim, routes)

    def overhang(box: Floats) -> float:
        corners = np.array([each(box[0] + unit * (box[1] - box[0])) for each in maps])
        return float(np.maximum(np.maximum(-corners, corners - lasts) - 0.25, 0).sum())

    box = np.array([low, high])
    moves = np.eye(2 * ndim).reshape(-1, 2, ndim) * [[1], [-1]] * np.ceil((high - low) / 500)
    while (box[1] > box[0]).all():
        if overhang(box) == 0:
            return box[0], box[1]
        box = min(box + moves, key=overhang)
    raise InputError('The images have no area in common. Use the frame "reference" or "union".')
