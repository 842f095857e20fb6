"""Maps between coordinates. Points are (n, ndim) in array order, with pixel centres at integers."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from jrf.arrays import Floats, Shape

PointMap = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class MatrixMap:
    """The map of a homogeneous matrix. ``(a @ b)(points)`` is ``a(b(points))``.

    Examples
    --------
    >>> shift = MatrixMap(scaling([1, 1], [2, 0]))
    >>> (shift @ shift).inverse([[4, 4]])
    array([[0., 4.]])
    """

    matrix: Floats

    def __call__(self, points: ArrayLike) -> Floats:
        return apply(self.matrix, np.asarray(points, float))

    @property
    def inverse(self) -> "MatrixMap":
        return MatrixMap(np.linalg.inv(self.matrix))

    def __matmul__(self, first: PointMap) -> "MatrixMap | Chain":
        return compose(first, self)


@dataclass(frozen=True, eq=False)
class Chain:
    """Maps applied one after another."""

    maps: tuple[PointMap, ...]

    def __call__(self, points: ArrayLike) -> Floats:
        moved = np.asarray(points, float)
        for each in self.maps:
            moved = each(moved)
        return moved

    @property
    def inverse(self) -> "MatrixMap | Chain":
        return compose(*(invert(each) for each in reversed(self.maps)))

    def __matmul__(self, first: PointMap) -> "MatrixMap | Chain":
        return compose(first, self)


@dataclass(frozen=True, eq=False)
class NewtonInverse:
    """The inverse of a smooth map. A point that has none gives NaN."""

    inverse: PointMap

    def __call__(self, points: Floats) -> Floats:
        ndim = points.shape[1]
        guess = MatrixMap(linearise(self.inverse, (2,) * ndim)).inverse(points)
        step = np.zeros_like(guess)
        for _ in range(30):
            here = self.inverse(guess)
            slopes = np.stack([self.inverse(guess + 0.01 * e) - here for e in np.eye(ndim)], -1)
            solvable = np.abs(np.nan_to_num(np.linalg.det(np.nan_to_num(slopes)))) > 0
            slopes[~solvable] = np.eye(ndim)
            step = 0.01 * np.linalg.solve(slopes, (points - here)[..., None])[..., 0]
            guess = np.where(solvable[:, None], guess + step, np.nan)
            if not (np.abs(step) > 1e-6).any():
                break
        return np.where((np.abs(step) < 1e-3).all(1, keepdims=True), guess, np.nan)


def compose(*maps: PointMap) -> MatrixMap | Chain:
    """The map that applies these in order: one matrix, if each has one."""
    matrices = [each.matrix for each in maps if hasattr(each, "matrix")]
    if len(matrices) < len(maps):
        return Chain(maps)
    total = matrices[0]
    for matrix in matrices[1:]:
        total = matrix @ total
    return MatrixMap(total)


def invert(forward: PointMap) -> PointMap:
    if hasattr(forward, "matrix"):
        return MatrixMap(forward.matrix).inverse
    return getattr(forward, "inverse", None) or NewtonInverse(forward)


def linearise(forward: PointMap, shape: Shape) -> Floats:
    """The affine matrix that is nearest to a map, over a grid of this shape."""
    if hasattr(forward, "matrix") and is_affine(forward.matrix):
        return np.asarray(forward.matrix)
    return fit(lattice(shape), forward(lattice(shape)), {"shear"})


def fit(points: Floats, targets: Floats, motions: Container[str]) -> Floats:
    """The matrix that takes points nearest to targets by a shift, and perhaps "turn" and "zoom".

    With "shear" it is any affine matrix.
    """
    ndim = points.shape[1]
    sources, goals, linear = points - points.mean(0), targets - targets.mean(0), np.eye(ndim)
    if "shear" in motions:
        linear = np.linalg.lstsq(sources, goals)[0].T
    else:
        if "turn" in motions:
            left, _, right = np.linalg.svd(goals.T @ sources)
            left[:, -1] *= np.sign(np.linalg.det(left @ right))
            linear = left @ right
        if "zoom" in motions:
            linear = linear * np.vdot(goals, sources @ linear.T) / np.vdot(sources, sources)
    matrix = np.eye(ndim + 1)
    matrix[:-1] = np.c_[linear, targets.mean(0) - linear @ points.mean(0)]
    return matrix


def is_affine(matrix: Floats) -> bool:
    *tilts, scale = matrix[-1].tolist()
    return scale == 1 and not any(tilts)


def apply(matrix: Floats, points: Floats) -> Floats:
    # NumPy is several times faster when the long axis is the last.
    moved = matrix[:-1, :-1] @ points.T
    moved += matrix[:-1, -1:] if points.ndim > 1 else matrix[:-1, -1]
    if not is_affine(matrix):
        moved /= matrix[-1, :-1] @ points.T + matrix[-1, -1]
    return moved.T


def scaling(factors: ArrayLike, offset: ArrayLike = 0.0) -> Floats:
    """The matrix of ``factors * point + offset``."""
    diagonal = np.asarray(factors, float)
    matrix = np.eye(len(diagonal) + 1)
    matrix[:-1, :-1] *= diagonal
    matrix[:-1, -1] = offset
    return matrix


def pixel_size(matrix: Floats) -> float:
    """The side of a square or cube as large as the image of one pixel."""
    return float(abs(np.linalg.det(matrix[:-1, :-1])) ** (1 / (len(matrix) - 1)))


def spacings(matrix: Floats) -> Floats:
    """The length of the image of one step along each axis."""
    lengths: Floats = np.sqrt((matrix[:-1, :-1] ** 2).sum(0))
    return lengths


def corners(shape: Shape) -> Floats:
    return _spread(shape, (0.0, 1.0))


def lattice(shape: Shape) -> Floats:
    """Points over a grid, at which errors and distances between maps are measured."""
    return _spread(shape, (0.05, 0.275, 0.5, 0.725, 0.95))


@lru_cache(maxsize=64)
def _spread(shape: Shape, shares: tuple[float, ...]) -> Floats:
    points: Floats = np.array(list(product(shares, repeat=len(shape)))) * (np.array(shape) - 1)
    points.flags.writeable = False
    return points
