"""From one image's world coordinates to another's: other CRSs, control points and RPCs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.core.grid import Grid
from jrf.core.meaning import NO_CRS, is_map
from jrf.errors import InputError
from jrf.geometry import Chain, MatrixMap, NewtonInverse
from jrf.io import georeferencing
from jrf.resampling.settings import RESAMPLING


@dataclass(frozen=True, eq=False)
class Reprojection:
    """From the world of one map's grid to that of another's. What has no place there is NaN."""

    source: Grid
    target: Grid

    def __call__(self, points: Floats) -> Floats:
        source, target = self.source, self.target
        moved = np.array(points, float).reshape(-1, 2)
        if georeferencing.is_curved(source):
            moved = georeferencing.on_ground(source, MatrixMap(source.affine).inverse(moved))
        moved = georeferencing.reprojected(moved, source.space, target.space)
        if georeferencing.is_curved(target):
            to_index = MatrixMap(target.affine).inverse
            bend = NewtonInverse(lambda x: to_index(georeferencing.on_ground(target, x)), np.array)
            moved = to_index.inverse(bend(to_index(moved)))
        return moved.reshape(np.shape(points))

    @property
    def inverse(self) -> "Reprojection":
        return Reprojection(self.target, self.source)


def are_related(first: Grid, second: Grid) -> bool:
    """Whether their coordinates say how they lie to each other."""
    if not first.space or len(first.shape) != len(second.shape):
        return False
    maps = is_map(first.space) and is_map(second.space) and len(first.shape) == 2
    return maps or first.space == second.space


def between(source: Grid, target: Grid) -> MatrixMap | Chain:
    """The map from one world to the other. It is a matrix, if one holds all over the target."""
    curved = georeferencing.is_curved(source) or georeferencing.is_curved(target)
    same = source.space == target.space and (not curved or source.anchors == target.anchors)
    if same or not are_related(source, target):
        return MatrixMap(np.eye(len(target.affine)))
    if NO_CRS in (source.space, target.space) and not curved:
        (low, high), other = (geometry.bounds(x.affine, x.shape) for x in (source, target))
        meet = (low < other[1]).all() and (other[0] < high).all()
        return MatrixMap(np.eye(3) if meet else target.affine @ np.linalg.inv(source.affine))
    back, points = Reprojection(target, source), geometry.outline(target.shape)
    there = back(geometry.apply(target.affine, points))
    if not np.isfinite(there).all(1).any():
        raise InputError(f"{target.name or 'An image'} lies outside the reference's projection.")
    if np.isfinite(there).all():
        to_index = geometry.fit(there, points, {"shear"})
        if np.abs(geometry.apply(to_index, there) - points).max() < RESAMPLING[2].tolerance:
            return MatrixMap(target.affine @ to_index)
    return Chain((back.inverse,))


def common(grids: Sequence[Grid], reference: int) -> Grid:
    """The grid in whose world a group is registered."""
    return next((grid for grid in (grids[reference], *grids) if grid.space), grids[reference])


def relocated(grid: Grid, home: Grid) -> Grid:
    """A grid in another's world, whose pixels lie as nearly on this one's as an affine allows."""
    if not (is_map(grid.space) and are_related(home, grid)):
        return grid
    to_home = geometry.compose(MatrixMap(grid.affine), between(home, grid).inverse)
    affine = geometry.linearise(to_home, grid.shape)
    return replace(grid, affine=affine, space=home.space, anchors=home.anchors)
