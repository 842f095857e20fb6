"""Maps between coordinates. Points are (n, ndim) in array order, with pixel centres at integers."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrf.core.arrays import Floats, Shape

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
    """The inverse of a smooth map. A point that has none gives NaN.

    `rough` is an approximate inverse. By default it is that of the map's slope at the origin.
    """

    inverse: PointMap
    rough: PointMap | None = None

    def __call__(self, points: Floats) -> Floats:
        rough = self.rough or MatrixMap(linearise(self.inverse, (2,) * points.shape[1])).inverse
        found, left = np.full(points.shape[::-1], np.nan), np.arange(len(points))
        goal, guess = points.T, rough(points).T  # the long axis is last, for speed
        gap, share = goal - self.inverse(guess.T).T, np.ones(len(points))
        with np.errstate(all="ignore"):
            for count in range(100):
                if count % 2 == 0 or count > 4:  # at first, the slopes serve two steps
                    nudged = (guess + 0.02 * axis[:, None] for axis in np.eye(len(goal)))
                    back = _inverted([(self.inverse(x.T).T - goal + gap) / 0.02 for x in nudged])
                step = (back * gap).sum(1)
                if count % 2 and (settled := ~(np.abs(step).max(0) > 2e-4)).any():
                    found[:, left[settled]] = (guess + step)[:, settled]
                    left, share = left[~settled], share[~settled]
                    goal, guess, gap, step = np.array([goal, guess, gap, step])[..., ~settled]
                if not left.size:
                    break
                tried = guess + share * step
                after = goal - self.inverse(tried.T).T
                nearer = (after * after).sum(0) < (gap * gap).sum(0)
                guess, gap = np.where(nearer, tried, guess), np.where(nearer, after, gap)
                share = np.where(nearer, np.minimum(2 * share, 1), share / 4)
        return found.T


def _inverted(columns: list[Floats]) -> Floats:
    """(ndim, ndim, n): the inverses of the small matrices whose columns are (ndim, n)."""
    if len(columns) == 2:
        (a, c), (b, d) = columns
        rows = np.array([[d, -b], [-c, a]])
    else:
        rows = np.array([np.cross(columns[i - 2], columns[i - 1], axis=0) for i in range(3)])
    inverses: Floats = rows / (rows[0] * columns[0]).sum(0)
    return inverses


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
    points = lattice(shape)
    moved = forward(points)
    known = np.isfinite(moved).all(1)
    return fit(points[known], moved[known], {"shear"}) if known.any() else np.eye(len(shape) + 1)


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


def outline(shape: Shape) -> Floats:
    """Points along the border of a grid, which a map that bends may carry beyond its corners."""
    points = _spread(shape, tuple(np.linspace(0, 1, 33 if len(shape) == 2 else 7).tolist()))
    return points.compress(((points == 0) | (points == points[-1])).any(1), 0)


def lattice(shape: Shape) -> Floats:
    """Points over a grid, at which errors and distances between maps are measured."""
    return _spread(shape, (0.05, 0.275, 0.5, 0.725, 0.95))


@lru_cache(maxsize=64)
def _spread(shape: Shape, shares: tuple[float, ...]) -> Floats:
    points: Floats = np.array(list(product(shares, repeat=len(shape)))) * (np.array(shape) - 1)
    points.flags.writeable = False
    return points


@cache
def generators(motion: str, ndim: int) -> Floats:
    """(n, ndim + 1, ndim + 1): a basis of "shift", "turn", "zoom", "shear" or "tilt"."""
    axes = np.eye(ndim + 1)
    unit = axes[:, None, :, None] * axes[None, :, None, :]  # unit[i, j] has a 1 at (i, j)
    planes = list(combinations(range(ndim), 2))
    bases = {
        "shift": [unit[i, ndim] for i in range(ndim)],
        "turn": [unit[i, j] - unit[j, i] for i, j in planes],
        "zoom": [unit[range(ndim), range(ndim)].sum(0)],
        "shear": [unit[i, j] + unit[j, i] for i, j in planes]
        + [unit[0, 0] - unit[i, i] for i in range(1, ndim)],
        "tilt": [unit[ndim, i] / 1000 for i in range(ndim)],
    }
    basis = np.array(bases[motion])
    basis.flags.writeable = False
    return basis


def velocities(basis: Floats, points: Floats) -> Floats:
    """(n_points, ndim, n_generators): how each generator moves each point."""
    rows = basis[:, :-1].transpose(1, 0, 2)
    moved: Floats = rows[..., :-1] @ points.T + rows[..., -1:]
    if basis[:, -1].any():
        moved -= points.T[:, None] * (basis[:, -1, :-1] @ points.T + basis[:, -1, -1:])
    return moved.transpose(2, 0, 1)


@dataclass(frozen=True, eq=False)
class LinearTransform(MatrixMap):
    """A map whose steps are combinations of generators, (n, ndim + 1, ndim + 1)."""

    basis: Floats

    def jacobian(self, points: Floats) -> Floats:
        return velocities(self.basis, points)

    def stepped(self, step: Floats) -> "LinearTransform":
        # Cayley's (I - G/2)^-1 (I + G/2) stays in each of these groups, and is cheaper than exp G.
        identity = _identity(len(self.matrix))
        generator = (step @ self.basis.reshape(len(step), -1)).reshape(identity.shape)
        moved = 2 * self.matrix @ np.linalg.inv(identity - 0.5 * generator) - self.matrix
        return LinearTransform(moved, self.basis)

    def to_dict(self) -> dict[str, Any]:
        return {"matrix": self.matrix.tolist()}


@dataclass(frozen=True)
class LinearModel:
    """The transforms that some of the motions of `generators` reach."""

    motions: tuple[str, ...]
    wider: str | None = None
    linear_start: str | None = None
    coarse: bool = True

    def start(self, matrix: Floats, shape: Shape) -> LinearTransform:
        ndim = len(shape)
        basis = np.concatenate([generators(motion, ndim) for motion in self.motions])
        centre, ones = (np.array(shape) - 1) / 2, np.ones(ndim)
        return LinearTransform(matrix, scaling(ones, centre) @ basis @ scaling(ones, -centre))

    def from_dict(self, stored: Mapping[str, Any]) -> LinearTransform:
        matrix = np.array(stored["matrix"], float)
        return self.start(matrix, (1,) * (len(matrix) - 1))


@cache
def _identity(size: int) -> Floats:
    return np.eye(size)
