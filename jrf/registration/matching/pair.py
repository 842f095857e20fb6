"""Two placed images, as matchers and the scorer see them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jrf import geometry
from jrf.core.arrays import Flags, Floats, Pixels, Shape
from jrf.geometry import MatrixMap, PointMap
from jrf.registration.data.group import Group
from jrf.registration.data.pyramid import Pyramid


@dataclass(frozen=True, eq=False)
class View:
    """An image in a frame. `matrix` is the map into its world, or else that map's affine part.

    `start` leads from the group's common coordinates into its world, as headers or the user say.
    """

    pyramid: Pyramid
    to_world: PointMap
    matrix: Floats
    start: Floats
    memo: dict[Any, Any] = field(default_factory=dict)  # what has been sampled of it

    @classmethod
    def all_of(cls, group: Group, starts: Sequence[Floats]) -> list[Self]:
        return list(map(cls, group.pyramids, group.transforms, group.projections, starts))

    def at(self, matrix: Floats) -> "View":
        return View(self.pyramid, MatrixMap(matrix), matrix, self.start)

    @cached_property
    def box(self) -> Floats:
        return geometry.bounds(
            np.linalg.solve(self.matrix, self.pyramid.affine), self.pyramid.shape
        )

    def pixel(self, point: Floats) -> float:
        """The size of its pixels in the frame, near a point."""
        local = geometry.tangent(self.matrix, point)
        return geometry.pixel_size(self.pyramid.affine) / geometry.pixel_size(local)

    def read(self, to_frame: Floats, shape: Shape, *, rim: bool = False) -> Pixels:
        """Its values on a grid. Without `rim`, a flat surround and its edge are missing."""
        local = geometry.tangent(self.matrix @ to_frame, np.divide(shape, 2))
        to_world = geometry.compose(MatrixMap(to_frame), self.to_world)
        return self.pyramid.read(to_world, shape, geometry.pixel_size(local), rim=rim)


@dataclass(frozen=True, eq=False)
class ImagePair:
    """The `jrf.Pair` of a moving image and one or more fixed ones, which are already aligned."""

    fixed: Sequence[View]
    moving: View
    limit: float = math.inf  # `max_shift`, in pixels of the coarser image

    @property
    def ndim(self) -> int:
        return len(self.moving.pyramid.shape)

    @cached_property
    def boxes(self) -> Floats:
        return np.array([self.fixed[0].box, self.moving.box])

    @cached_property
    def overlap(self) -> Floats:
        """(2, ndim): the box that both cover. Its sides are negative if there is none."""
        return np.array([self.boxes[:, 0].max(0), self.boxes[:, 1].min(0)])

    @cached_property
    def pixels(self) -> tuple[float, float]:
        centre = self.overlap.mean(0)
        return self.fixed[0].pixel(centre), self.moving.pixel(centre)

    @property
    def max_shift(self) -> float:
        return self.limit * max(self.pixels)

    @cached_property
    def motion(self) -> Floats:
        """In the frame: how the moving image lies against the fixed one, beyond their starts."""
        first, second = (np.linalg.solve(x.start, x.matrix) for x in (self.fixed[0], self.moving))
        return np.linalg.solve(first, second)

    @cached_property
    def shift(self) -> Floats:
        """From where the moving image's centre lies in the frame, to where it started."""
        pyramid = self.moving.pyramid
        to_frame = np.linalg.solve(self.moving.matrix, pyramid.affine)
        centre = geometry.apply(to_frame, (np.array(pyramid.shape) - 1) / 2)
        return geometry.apply(self.motion, centre) - centre

    @property
    def has_rim(self) -> bool:
        return any(view.pyramid.surround for view in (*self.fixed, self.moving))

    def covers(self, points: Floats) -> Flags:
        """Which points lie in both images; or all, if hardly any do."""
        inside = np.ones(len(points), bool)
        for view in (self.fixed[0], self.moving):
            indices = geometry.apply(np.linalg.solve(view.pyramid.affine, view.matrix), points)
            inside &= (np.abs(indices / view.pyramid.shape - 0.5) < 0.52).all(1)
        return inside if inside.sum() >= 2**self.ndim else np.ones_like(inside)

    def read(self, index: int, to_frame: Floats, shape: Shape, *, rim: bool = False) -> Pixels:
        return (self.fixed[0], self.moving)[index].read(to_frame, shape, rim=rim)

    def moved(self, matrix: Floats) -> Self:
        """With the moving image's part at ``matrix(point)`` brought to each point."""
        to_world = geometry.compose(MatrixMap(matrix), self.moving.to_world)
        view = View(self.moving.pyramid, to_world, self.moving.matrix @ matrix, self.moving.start)
        return replace(self, moving=view)
