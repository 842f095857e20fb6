"""A deformation as a bent mesh, for SVG."""

from typing import Any

import numpy as np

from jrf import geometry
from jrf.arrays import Floats, Shape
from jrf.geometry import MatrixMap, PointMap
from jrf.report.previews import Views

CELLS, POINTS_PER_CELL = 24, 4  # along the longest side
LARGEST_ZOOM = 20


def meshes(to_index: PointMap, shape: Shape, views: Views) -> dict[str, Any]:
    """What a map does beyond the nearest affine one, in each of the planes that a report shows."""
    straight = MatrixMap(geometry.linearise(to_index, shape)).inverse
    places = [_mesh(sides) for _, sides in views.planes]
    shifts = []
    for (to_grid, _), own in zip(views.planes, places, strict=True):
        points = geometry.apply(to_grid, own.reshape(-1, len(shape)))
        shifts.append(np.nan_to_num(straight(to_index(points)) - points).reshape(own.shape))
    usual = np.percentile(np.concatenate([np.linalg.norm(s, axis=-1).ravel() for s in shifts]), 95)
    # A field is drawn larger, until it moves points by about half a cell.
    zoom = int(np.clip(max(shape) / (2 * CELLS * usual + 1e-9), 1, LARGEST_ZOOM))
    drawn = [
        _drawn(own + zoom * shift / views.steps, sides, upright=views.upright)
        for own, shift, (_, sides) in zip(places, shifts, views.planes, strict=True)
    ]
    return {"meshes": drawn, "zoom": zoom, "usual": usual}


def _mesh(sides: Shape) -> Floats:
    pitch = max(sides) / (CELLS * POINTS_PER_CELL)
    axes = [np.arange(0, max(side - 1, pitch), pitch) for side in sides]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def _drawn(points: Floats, sides: Shape, *, upright: bool) -> dict[str, Any]:
    if len(sides) == 3:
        across = sides.index(1)
        points = np.delete(points.take(0, across), across, -1)
        sides = sides[:across] + sides[across + 1 :]
    height, width = sides[::-1] if upright else sides
    points = points * [1, -1] + [0, height] if upright else points[..., ::-1]
    lines = [*points[::POINTS_PER_CELL], *points.swapaxes(0, 1)[::POINTS_PER_CELL]]
    path = "".join("M" + " ".join(f"{value:.1f}" for value in line.ravel()) for line in lines)
    return {"width": width, "height": height, "path": path}
