"""The way from one grid to another: for images, for points, and for other programs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from jrf import geometry
from jrf.core import lazy
from jrf.core.arrays import Box, Floats, Shape
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.limits import check_shape
from jrf.core.memory import Budget, Memory
from jrf.core.method import Frame
from jrf.core.threads import SERIAL, Workers
from jrf.errors import InputError
from jrf.geometry import Chain, MatrixMap, PointMap
from jrf.io import inputs
from jrf.io.inputs import ImageLike
from jrf.resampling import worlds
from jrf.resampling.places import everywhere
from jrf.resampling.resample import SPLINE_RADIUS, Interpolation, resample, settled
from jrf.resampling.settings import RESAMPLING


@dataclass(frozen=True, eq=False)
class Route:
    """A way to move images and points from a source grid to a target grid.

    `Result.route` makes one.

    Attributes
    ----------
    source, target : Grid
        The `shape`, `affine` and `space` at each end.
    transform : MatrixMap or Chain
        It leads the other way, from the target's world coordinates into the source's.

    Examples
    --------
    The target's row 0 is the source's row 1.

    >>> grid = Image(np.zeros((4, 4))).grid
    >>> route = Route(grid, grid, MatrixMap(geometry.scaling([1, 1], [1, 0])))
    >>> route.map_points([[1, 2]]).tolist(), route.to_source([[0, 2]]).tolist()
    ([[0.0, 2.0]], [[1.0, 2.0]])
    """

    source: Grid
    target: Grid
    transform: MatrixMap | Chain

    @cached_property
    def to_source(self) -> MatrixMap | Chain:
        """The map of points (n_points, ndim) from the target's indices to the source's."""
        to_index = MatrixMap(self.source.affine).inverse
        return geometry.compose(MatrixMap(self.target.affine), self.transform, to_index)

    def then(self, other: "Route") -> "Route":
        """Join this route to another, so that an image is resampled only once.

        Parameters
        ----------
        other : Route
            It starts on a grid with the shape of this one's target, or in the same named space.

        Returns
        -------
        route : Route
            From this route's source to the other's target.

        Examples
        --------
        >>> grid = Image(np.zeros((4, 4))).grid
        >>> route = Route(grid, grid, MatrixMap(geometry.scaling([1, 1], [1, 0])))
        >>> route.then(route).map_points([[3, 2]]).tolist()
        [[1.0, 2.0]]
        """
        if worlds.are_related(other.source, self.target):
            middle = worlds.between(other.source, self.target)
        elif self.target.shape == other.source.shape:
            middle = MatrixMap(self.target.affine @ np.linalg.inv(other.source.affine))
        else:
            raise InputError(
                f"The first result ends on a grid of {self.target.shape}, but the next starts "
                f"on one of {other.source.shape}. Check which image of it is the source."
            )
        back = geometry.compose(other.transform, middle, self.transform)
        return Route(self.source, other.target, back)

    def map_points(self, points: ArrayLike) -> Floats:
        """Find where points of the source lie in the target.

        Parameters
        ----------
        points : array_like, shape (..., ndim)
            Indices into the source, in array order.

        Returns
        -------
        moved : ndarray of float64, shaped like `points`
            Indices into the target. They may lie outside it.
        """
        indices, ndim = np.asarray(points, float), len(self.source.shape)
        if indices.shape[-1:] != (ndim,):
            raise InputError(f"points has the shape {indices.shape}; it must be (n, {ndim}).")
        moved = self.to_source.inverse(indices.reshape(-1, ndim))
        return np.ascontiguousarray(moved).reshape(indices.shape)

    def apply(
        self,
        image: ImageLike,
        *,
        interpolation: Interpolation = "auto",
        threads: int | None = None,
        max_memory: Memory = None,
    ) -> Image:
        """Resample an image from the source's grid onto the target's.

        Parameters
        ----------
        image : array_like or path or Image
            It has the source's shape, or lies elsewhere in the same named space or on a map.
        interpolation : {"auto", "cubic", "linear", "nearest", "label"}, default "auto"
            "nearest" and "label" never blend values: "label" takes the one with most linear
            weight. "auto" is "nearest" for labels, and else
            "cubic"; but "linear" or "nearest" for counts so sparse that a spline would ring.
        threads : int, optional
            How many threads to use. By default, one for each core.
        max_memory : int or str, optional
            In bytes, or as in "2GiB". By default, half of the machine's or container's memory.
            If the result does not fit in it, or `image` is lazy, the result is lazy.

        Returns
        -------
        moved : Image
            With the type and channels of `image`. What `image` does not cover is missing.

        Examples
        --------
        >>> grid = Image(np.zeros((4, 4))).grid
        >>> route = Route(grid, grid, MatrixMap(geometry.scaling([1, 1], [1, 0])))
        >>> route.apply(np.arange(16.0).reshape(4, 4)).pixels[:, 0].tolist()
        [4.0, 8.0, 12.0, nan]
        """
        budget = Budget.of(max_memory)
        moving = inputs.as_image(image, "image", budget.pixels)
        with Workers(threads) as workers:
            return self.for_image(moving).move(moving, interpolation, workers, budget)

    def for_image(self, image: Image) -> "Route":
        """Give the route that another image of the source's scene takes.

        Parameters
        ----------
        image : Image
            As in `apply`.

        Returns
        -------
        route : Route
            From that image's grid to the target.
        """
        if min(image.shape) < 2:
            raise InputError(f"The shape {image.shape} needs 2 pixels along each axis to be moved.")
        if worlds.are_related(self.source, image.grid):
            onward = worlds.between(self.source, image.grid)
            return Route(image.grid, self.target, geometry.compose(self.transform, onward))
        if image.shape != self.source.shape:
            raise InputError(
                f"{image.name or 'The image'} has the shape {image.shape}, but the source was "
                f"registered with {self.source.shape}. Check which image is the source."
            )
        return self

    def move(
        self,
        image: Image,
        interpolation: Interpolation,
        workers: Workers,
        budget: Budget,
        n_results: int = 1,
    ) -> Image:
        """Resample an image as `apply` does, without its checks.

        Parameters
        ----------
        image : Image
            On the source's grid.
        interpolation : {"auto", "cubic", "linear", "nearest", "label"}
            As in `apply`.
        workers : Workers
            The threads to use.
        budget : Budget
            The memory limit.
        n_results : int, default 1
            How many results of this size must fit in the budget together.

        Returns
        -------
        moved : Image
            On the target's grid. It is lazy if `image` is, or if the results do not fit.
        """
        to_source, (image, interpolation) = self.to_source, settled(image, interpolation)
        if isinstance(to_source, MatrixMap):
            whole = geometry.scaling([1] * image.ndim, to_source.matrix[:-1, -1].round())
            if np.allclose(to_source.matrix, whole, 0, 1e-7):
                to_source, interpolation = MatrixMap(whole), "nearest"  # the values stay exact
        if not image.is_lazy and budget.holds(self.target.shape, image.n_channels * n_results):
            return resample(image, to_source, self.target, workers, interpolation)

        def make(box: Box) -> Image:
            grid = replace(self.target, shape=lazy.shape_of(box))
            with Workers(workers.count) as own:
                return resample(*part_for(image, to_source, box), grid, own, interpolation)

        cost = (1 + shrinkage(to_source, self.target.shape)) * image.n_channels
        chunk = budget.plan(self.target.shape, cost, RESAMPLING[image.ndim].unit)
        return image.computed(self.target, make, chunk)

    def to_itk(self) -> str:
        """Export an affine transform for ITK, with the target as the fixed image.

        Returns
        -------
        text : str
            The content of a ``.tfm`` file, which maps the target's points to the source's. It is in
            LPS millimetres for NIfTI and DICOM. Otherwise it is in pixels, with x first, for images
            whose spacing is 1.

        Raises
        ------
        InputError
            If the transform is not affine. `to_itk_field` takes any.

        Examples
        --------
        >>> grid = Image(np.zeros((4, 4))).grid
        >>> route = Route(grid, grid, MatrixMap(geometry.scaling([1, 1], [1, 0])))
        >>> route.to_itk().splitlines()[3]
        'Parameters: 1.0 0.0 0.0 1.0 0.0 1.0'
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

    def jacobian_determinant(self) -> Image:
        """Measure how much larger the source is than the target, at each place.

        Returns
        -------
        determinant : Image of float32
            On the target's grid: the ratio of areas or volumes in world units, by central
            differences. It is above 0 wherever the transform does not fold or mirror.

        Examples
        --------
        >>> grid = Image(np.zeros((4, 4))).grid
        >>> route = Route(grid, grid, MatrixMap(geometry.scaling([2, 1.5])))
        >>> float(route.jacobian_determinant().pixels[1, 1])
        3.0
        """
        shape = self.target.shape
        check_shape(shape, 1)
        places = everywhere(self.to_source, shape, SERIAL)
        found = geometry.determinants(np.array([np.gradient(each) for each in places]))
        units = np.linalg.det(self.source.affine) / np.linalg.det(self.target.affine)
        return Image(found * np.float32(units), channel_axis=None, **self.target.placement)

    def to_itk_field(self) -> bytes:
        """Export any transform as an ITK displacement field.

        Returns
        -------
        content : bytes
            That of an ``.mha`` file. At each pixel of the target it has the float32 displacement to
            the source, in the coordinates of `to_itk`.

        Examples
        --------
        >>> grid = Image(np.zeros((4, 4))).grid
        >>> route = Route(grid, grid, MatrixMap(geometry.scaling([1, 1], [1, 0])))
        >>> np.frombuffer(route.to_itk_field()[-8:], "<f4").tolist()  # the last pixel's x and y
        [0.0, 1.0]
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
        target, source = (
            MatrixMap(to_lps @ grid.anchors.get("to_itk", np.eye(ndim + 1)) @ grid.affine)
            for grid in (self.target, self.source)
        )
        return target, source


def _spaced(numbers: ArrayLike) -> str:
    return " ".join(map(repr, np.asarray(numbers, float).tolist()))


def grid_for(frame: Frame, routes: Sequence[Route]) -> Grid:
    """A box on the lattice of the routes' target: its own, within every source, or around all."""
    reference = routes[0].target
    if reference.anchors.get("tilted"):
        reference = _upright(reference)
        routes = [replace(route, target=reference) for route in routes]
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


def _upright(grid: Grid) -> Grid:
    """A grid with right angles around a tilted gantry's slices. ITK reads no other kind."""
    affine, normal = grid.affine.copy(), np.cross(*grid.affine[:3, :2].T)
    affine[:3, 2] = normal * (normal @ affine[:3, 2]) / (normal @ normal)
    low, high = geometry.bounds(np.linalg.solve(affine, grid.affine), grid.shape).round()
    shape = tuple(int(length) for length in high - low + 1)
    return replace(grid, shape=shape, affine=affine @ geometry.scaling([1] * 3, low), anchors={})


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


def part_for(image: Image, to_index: PointMap, box: Box) -> tuple[Image, PointMap]:
    """A part of the image, and the map to its indices from those within the box."""
    ones, shape = [1] * len(box), lazy.shape_of(box)
    from_box = geometry.compose(MatrixMap(geometry.scaling(ones, lazy.starts_of(box))), to_index)
    reached = from_box(geometry.outline(shape))
    # `PreparingRule.prepare` may look 8 pixels further.
    margin = SPLINE_RADIUS + 8 + 2 * math.ceil(shrinkage(from_box, shape) ** (1 / len(box)))
    last = np.array(image.shape)
    # Outside the image any small part will do, since none of it is used.
    low = np.fmin.reduce(reached, initial=np.inf).clip(0, last - 1).astype(int)
    high = np.fmax.reduce(reached, initial=0).clip(low + 1, last).astype(int)
    inner = tuple(map(slice, low.tolist(), high.tolist()))
    own = lazy.widened(inner, margin, image.shape, RESAMPLING[image.ndim].alignment)
    to_part = MatrixMap(geometry.scaling(ones, -lazy.starts_of(own)))
    return image.cropped(own), geometry.compose(from_box, to_part)


def shrinkage(to_index: PointMap, shape: Shape) -> float:
    """The pixels in the box that is read from a source, for each one of a square of the output."""
    return float(np.abs(geometry.linearise(to_index, shape)[:-1, :-1]).sum(1).prod())
