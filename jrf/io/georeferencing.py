"""Coordinate systems, control points and RPCs, through GDAL.

A grid's anchors hold "gcps" (rows of row, column, x, y and z) or "rpcs" as GDAL has them, and
"anchored", the affine of the grid that those count pixels in. "curved" says that they place the
image, and that its own affine is only the nearest one.
"""

from typing import Any

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.core.grid import Grid
from jrf.core.meaning import NO_CRS
from jrf.errors import InputError, missing_extra


def is_curved(grid: Grid) -> bool:
    return bool(grid.anchors.get("curved"))


def crs_of(space: str | None) -> Any:
    """None for a map that names none."""
    try:
        from rasterio.crs import CRS

        return None if space in (None, NO_CRS) else CRS.from_user_input(space)
    except ModuleNotFoundError as error:
        raise missing_extra("A coordinate system", error, "geo") from error
    except ValueError as error:
        raise InputError(f"The space {space!r} is no coordinate system. {error}") from error


def reprojected(points: Floats, source: str | None, target: str | None) -> Floats:
    """Points (n, 2), x first, in another CRS. One that has no place there is NaN."""
    systems = crs_of(source), crs_of(target)
    if source == target or not all(systems):
        return points
    from rasterio import warp
    from rasterio._err import CPLE_BaseError, CPLE_NotSupportedError

    moved, known = np.full(points.shape, np.nan), np.isfinite(points).all(1)
    try:
        moved[known] = np.transpose(warp.transform(*systems, *points[known].T))
    except CPLE_NotSupportedError as error:
        raise InputError(f"There is no way from one of the CRSs to the other. {error}") from error
    except CPLE_BaseError:  # one point off the projection fails all that are with it
        if len(points) > 1:
            halves = np.array_split(points, 2)
            moved = np.concatenate([reprojected(half, source, target) for half in halves])
    return np.where(np.isfinite(moved), moved, np.nan)


def on_ground(grid: Grid, indices: Floats) -> Floats:
    """Where the control points or the RPCs put some pixels (n, 2), at the RPCs' mean height."""
    from rasterio.transform import GCPTransformer, RPCTransformer

    gcps, rpcs = control_points(grid), camera(grid)
    moved, known = np.full(indices.shape, np.nan), np.isfinite(indices).all(1)
    exact = {"RPC_PIXEL_ERROR_THRESHOLD": 1e-6}
    if known.any():
        with GCPTransformer(gcps) if gcps else RPCTransformer(rpcs, **exact) as model:
            heights = np.full(known.sum(), 0 if gcps else rpcs.height_off)
            moved[known] = np.transpose(model.xy(*indices[known].T, heights))
    return moved


def control_points(grid: Grid) -> list[Any]:
    """Those of a grid, in its own pixels."""
    from rasterio.control import GroundControlPoint

    rows = np.reshape(grid.anchors.get("gcps", []), (-1, 5)) + np.r_[_offset(grid), 0, 0, 0]
    return [GroundControlPoint(*row, id=str(n)) for n, row in enumerate(rows.tolist(), 1)]


def camera(grid: Grid) -> Any:
    """A grid's RPCs, in its own pixels; or None."""
    from rasterio.rpc import RPC

    if not (own := grid.anchors.get("rpcs")):
        return None
    row, column = _offset(grid).tolist()
    return RPC(**own | {"line_off": own["line_off"] + row, "samp_off": own["samp_off"] + column})


def _offset(grid: Grid) -> Floats:
    """The grid may be a part or an extension of the one that was anchored."""
    anchored = np.array(grid.anchors.get("anchored", grid.affine))
    return geometry.apply(np.linalg.inv(grid.affine), anchored[:-1, -1]).round(6)
