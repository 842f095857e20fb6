"""Images placed in a common frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats, Shape
from jrf.hookspecs import Transform, TransformModel
from jrf.registration.data.pyramid import Level, Pyramid
from jrf.registration.settings import SAMPLING

FINER = 0.5**0.5  # nearer to half a spacing than to a whole one


@dataclass(frozen=True)
class Group:
    """Each transform leads from the frame, a grid of square pixels, into one image's world."""

    pyramids: Sequence[Pyramid]
    transforms: tuple[Transform, ...]
    shape: Shape
    model: TransformModel

    @classmethod
    def place(
        cls, pyramids: Sequence[Pyramid], poses: Sequence[Floats], model: TransformModel
    ) -> Self:
        """Lay a frame over what at least two images show, as finely as two of them show it.

        Each pose is a matrix from some common coordinates into an image's world.
        """
        exact = np.linalg.inv(poses) @ [pyramid.affine for pyramid in pyramids]
        ndim, centres = len(pyramids[0].shape), (np.divide(p.shape, 2) for p in pyramids)
        to_common = np.array(list(map(geometry.tangent, exact, centres)))
        sizes = np.abs(np.linalg.det(to_common[:, :-1, :-1])) ** (1 / ndim)
        extents = sizes * [_side(pyramid.shape) for pyramid in pyramids]
        smallest = int(np.argmax(extents <= extents.min() * 1.001))
        left, _, right = np.linalg.svd(to_common[smallest, :-1, :-1])
        axes = np.eye(ndim + 1)
        axes[:-1, :-1] = left @ right * np.sort(sizes)[1]
        to_axes = np.linalg.inv(axes) @ exact
        boxes = np.array(
            [geometry.bounds(m, p.shape) for m, p in zip(to_axes, pyramids, strict=True)]
        )
        low, high = np.sort(boxes[:, 0], 0)[1], np.sort(boxes[:, 1], 0)[-2]
        widest = 4 * np.sort(extents)[-2] / np.sort(sizes)[1]
        if (high - low).min() < 4 or _side(
            high - low
        ) > widest:  # a matcher must bring them together
            low, high = boxes[smallest]
        axes[:-1, -1] = axes[:-1, :-1] @ low
        shape = tuple(max(2, round(length) + 1) for length in high - low)
        transforms = tuple(model.start(pose @ axes, shape) for pose in poses)
        return cls(tuple(pyramids), transforms, shape, model)

    def __len__(self) -> int:
        return len(self.pyramids)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def matrices(self) -> Floats:
        """(n_images, ndim + 1, ndim + 1): the affine part of each transform."""
        return np.array([geometry.linearise(each, self.shape) for each in self.transforms])

    @property
    def projections(self) -> list[Floats]:
        """Each transform's own matrix, or else its affine part."""
        pairs = zip(self.transforms, self.matrices, strict=True)
        return [getattr(transform, "matrix", affine) for transform, affine in pairs]

    @cached_property
    def scales(self) -> list[float]:
        """The size of a pixel of the frame, in each image's world units."""
        sizes = np.abs(np.linalg.det(self.matrices[:, :-1, :-1])) ** (1 / self.ndim)
        return [float(size) for size in sizes]

    def spacing_for(self, side: float) -> float:
        """The distance between samples that makes the frame a grid of about side^ndim."""
        return max(1.0, _side(self.shape) / side)

    def steps(self, spacing: float) -> Floats:
        """The distance between samples along each axis. It is less along a short one."""
        fewest = SAMPLING[self.ndim].fewest_samples
        return np.array([min(spacing, (n - 1) / fewest) for n in self.shape])

    def levels(self, spacing: float) -> list[Level]:
        pairs = zip(self.pyramids, self.scales, strict=True)
        return [
            pyramid.doubled
            if spacing < 1 and spacing * scale < FINER * pyramid.finest
            else pyramid.level(spacing * scale)
            for pyramid, scale in pairs
        ]

    @property
    def has_finer_image(self) -> bool:
        """Whether one image has smaller pixels than the frame, and the others can be doubled."""
        pairs = list(zip(self.pyramids, self.scales, strict=True))
        coarse = [x for x, scale in pairs if geometry.pixel_size(x.affine) >= FINER * scale]
        most = SAMPLING[self.ndim].most_doubled
        plain = all(math.prod(x.shape) <= most and not x.coefficients for x in coarse)
        return plain and len(coarse) < len(pairs) and not any(x.levels[0].patches for x in coarse)

    def boxes(self) -> Floats:
        """(n_images, 2, ndim): the lowest and highest corner of each image, in the frame."""
        pairs = zip(np.linalg.inv(self.matrices), self.pyramids, strict=True)
        return np.array(
            [geometry.bounds(matrix @ pyramid.affine, pyramid.shape) for matrix, pyramid in pairs]
        )

    def under(self, model: TransformModel) -> Self:
        """The same placement as the start for another model."""
        starts = (model.start(matrix, self.shape) for matrix in self.projections)
        return replace(self, transforms=tuple(starts), model=model)

    def gaps(self, other: "Group") -> Floats:
        """(n_images, n_images): how far each two images lie from where another placement has them.

        It is the mean over this frame, in its pixels.
        """
        points = geometry.lattice(self.shape)
        there = geometry.invert(other.transforms[0])(self.transforms[0](points))
        pairs = zip(self.transforms, other.transforms, strict=True)
        moved = np.array([geometry.invert(own)(theirs(there)) for own, theirs in pairs])
        gaps: Floats = np.linalg.norm(moved - moved[:, None], axis=-1).mean(-1)
        return np.nan_to_num(gaps, nan=np.inf)

    def subset(self, members: Sequence[int]) -> Self:
        """Some of the images, in the same frame."""
        pyramids = tuple(self.pyramids[index] for index in members)
        return replace(
            self, pyramids=pyramids, transforms=tuple(self.transforms[i] for i in members)
        )

    def moved(self, transforms: Sequence[Transform]) -> Self:
        return replace(self, transforms=tuple(transforms))


def _side(lengths: Shape | Floats) -> float:
    return float(math.prod(lengths) ** (1 / len(lengths)))
