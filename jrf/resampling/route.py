"""The way from one grid to another: for images, for points, and for other programs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from jrf import geometry, inputs, lazy
from jrf.arrays import Box, Floats
from jrf.errors import InputError
from jrf.geometry import Chain, MatrixMap
from jrf.image import Grid, Image
from jrf.inputs import ImageLike
from jrf.lazy import Budget, Memory
from jrf.limits import MOST_PIXELS, check_shape
from jrf.resampling import parts
from jrf.resampling.places import everywhere
from jrf.resampling.resample import Interpolation, resample
from jrf.threads import SERIAL, Workers


@dataclass(frozen=True, eq=False)
class Route:
    """Moves images and points from a source grid to a target grid.

    `transform` leads the other way, from the target's world coordinates into the source's.
    """

    source: Grid
    target: Grid
    transform: MatrixMap | Chain

    @cached_property
    def to_source(self) -> MatrixMap | Chain:
        """From the target's indices to the source's."""
        to_index = MatrixMap(self.source.affine).inverse
        return geometry.compose(MatrixMap(self.target.affine), self.transform, to_index)

    def then(self, other: "Route") -> "Route":
        """This route and then another that starts where it ends, so an image is resampled once."""
        middle = np.eye(len(self.target.affine))
        if not (self.target.space and self.target.space == other.source.space):
            if self.target.shape != other.source.shape:
                raise InputError(
                    f"The first result ends on a grid of {self.target.shape}, but the next starts "
                    f"on one of {other.source.shape}. Check which image of it is the source."
                )
            middle = self.target.affine @ np.linalg.inv(other.source.affine)
        back = geometry.compose(other.transform, MatrixMap(middle), self.transform)
        return Route(self.source, other.target, back)

    def map_points(self, points: ArrayLike) -> Floats:
        """Where the source's indices (..., ndim) lie in the target."""
        indices, ndim = np.asarray(points, float), len(self.source.shape)
        if indices.shape[-1:] != (ndim,):
            raise InputError(f"points has the shape {indices.shape}; it must be (n, {ndim}).")
        moved = self.to_source.inverse(indices.reshape(-1, ndim))
        return np.ascontiguousarray(moved).reshape(indices.shape)

    def apply(
        self,
        image: ImageLike,
        *,
        interpolation: Interpolation = "cubic",
        threads: int | None = None,
        max_memory: Memory = None,
    ) -> Image:
        """Resample an image that lies on the source's grid, or elsewhere in the same space."""
        if interpolation not in get_args(Interpolation):
            choices = ", ".join(get_args(Interpolation))
            raise InputError(f"There is no interpolation {interpolation!r}. Choose from {choices}.")
        budget = Budget.of(max_memory)
        moving, route = inputs.as_image(image, "image", budget.pixels), self
        if (
            moving.space
            and moving.space == self.source.space
            and moving.ndim == len(self.source.shape)
        ):
            route = replace(self, source=moving.grid)
        elif moving.shape != self.source.shape:
            raise InputError(
                f"{moving.name or 'The image'} has the shape {moving.shape}, but the source was "
                f"registered with {self.source.shape}. Check which image is the source."
            )
        if min(moving.shape) < 2:
            raise InputError(
                f"The shape {moving.shape} needs 2 pixels along each axis to be moved."
            )
        with Workers(threads) as workers:
            return route.move(moving, interpolation, workers, budget, budget.pixels)

    def move(
        self,
        image: Image,
        interpolation: Interpolation,
        workers: Workers,
        budget: Budget,
        most: float,
    ) -> Image:
        """`apply` without its checks. A result of more than `most` values is lazy."""
        to_source, labels = self.to_source, interpolation in ("nearest", "label")
        if not labels and isinstance(to_source, MatrixMap):
            whole = geometry.scaling([1] * image.ndim, to_source.matrix[:-1, -1].round())
            if np.allclose(to_source.matrix, whole, 0, 1e-7):
                to_source, interpolation = MatrixMap(whole), "nearest"  # the values stay exact
        size = math.prod(self.target.shape)
        if not image.is_lazy and size * image.n_channels <= most and size <= MOST_PIXELS:
            return resample(image, to_source, self.target, workers, interpolation)

        def make(box: Box) -> Image:
            grid = replace(self.target, shape=lazy.shape_of(box))
            with Workers(workers.count) as own:
                return resample(*parts.part_for(image, to_source, box), grid, own, interpolation)

        cost = (1 + parts.shrinkage(to_source, self.target.shape)) * image.n_channels
        chunk = budget.chunk(self.target.shape, cost, parts.UNIT[image.ndim])
        return image.computed(self.target, make, chunk, labels=labels)

    def to_itk(self) -> str:
        """The text of an ITK ``.tfm`` file, with the target as the fixed image.

        It is in LPS millimetres for NIfTI and DICOM. Otherwise it is in pixels, with x first, for
        images whose spacing is 1.
        """
        fixed, moving = self._itk_frames()
        mapping = geometry.compose(fixed.inverse, self.to_source, moving)
        if not isinstance(mapping, MatrixMap) or not geometry.is_affine(mapping.matrix):
            raise InputError("A .tfm file holds only an affine transform. Use `to_itk_field`.")
        matrix, ndim = mapping.matrix, len(self.source.shape)
        return (
            "#Insight Transform File V1.0\n#Transform 0\n"
            f"Transform: AffineTransform_double_{ndim}_{ndim}\n"
            f"Parameters: {_spaced([*matrix[:-1, :-1].ravel(), *matrix[:-1, -1]])}\n"
            f"FixedParameters:{' 0' * ndim}\n"
        )

    def to_itk_field(self) -> bytes:
        """The content of an ITK ``.mha`` file: the displacement at each pixel of the target.

        It serves any transform, in the coordinates of `to_itk`.
        """
        (fixed, moving), shape = self._itk_frames(), self.target.shape
        check_shape(shape, 1)
        to_moving = geometry.compose(self.to_source, moving)
        field = everywhere(lambda points: to_moving(points) - fixed(points), shape, SERIAL)
        # The file has its first axis fastest, and a pixel's components together.
        axes = list(range(len(shape)))[:: 1 if self._is_medical else -1]
        sizes = geometry.spacings(fixed.matrix)[axes]
        header = (
            f"ObjectType = Image\nNDims = {len(shape)}\nBinaryDataByteOrderMSB = False\n"
            f"TransformMatrix = {_spaced((fixed.matrix[:-1, axes] / sizes).T.ravel())}\n"
            f"Offset = {_spaced(fixed.matrix[:-1, -1])}\nElementSpacing = {_spaced(sizes)}\n"
            f"DimSize = {' '.join(str(shape[axis]) for axis in axes)}\n"
            f"ElementNumberOfChannels = {len(shape)}\nElementType = MET_FLOAT\n"
            "ElementDataFile = LOCAL\n"
        )
        ordered = field.transpose(*(axis + 1 for axis in reversed(axes)), 0)
        return header.encode() + ordered.astype("<f4", copy=False).tobytes()

    @property
    def _is_medical(self) -> bool:
        return self.source.space == self.target.space == "RAS"

    def _itk_frames(self) -> tuple[MatrixMap, MatrixMap]:
        """From the target's and the source's indices to ITK's coordinates."""
        ndim = len(self.source.shape)
        if not self._is_medical:
            return (MatrixMap(np.eye(ndim + 1)[[*range(ndim)[::-1], -1]]),) * 2
        to_lps = geometry.scaling([-1, -1, 1][:ndim])
        return MatrixMap(to_lps @ self.target.affine), MatrixMap(to_lps @ self.source.affine)


def _spaced(numbers: ArrayLike) -> str:
    return " ".join(map(repr, np.asarray(numbers, float).tolist()))
