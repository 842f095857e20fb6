"""Maps between coordinates. Points are (n, ndim) in array order, with pixel centres at integers."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrf.core.arrays import Array, Floats, Shape

MOTIONS = ("shift", "turn", "zoom", "shear", "tilt")

PointMap = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class MatrixMap:
    """The map of a homogeneous matrix. ``(a @ b)(points)`` is ``a(b(points))``.

    Attributes
    ----------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        It acts on a column of coordinates in array order, followed by a 1.

    Examples
    --------
    >>> shift = MatrixMap(scaling([1, 1], [2, 0]))
    >>> (shift @ shift).inverse([[4, 4]])
    array([[0., 4.]])
    """

    matrix: Floats

    def __call__(self, points: ArrayLike) -> Floats:
        """Map points.

        Parameters
        ----------
        points : array_like, shape (n_points, ndim) or (ndim,)
            In the coordinates that the matrix maps from.

        Returns
        -------
        moved : ndarray of float64, shaped like `points`
            In the coordinates that it maps to.
        """
        return apply(self.matrix, np.asarray(points, float))

    @property
    def inverse(self) -> "MatrixMap":
        """The map the other way, by the inverse matrix."""
        return MatrixMap(np.linalg.inv(self.matrix))

    def __matmul__(self, first: PointMap) -> "MatrixMap | Chain":
        return compose(first, self)


@dataclass(frozen=True, eq=False)
class Chain:
    """Maps applied one after another. Like a `MatrixMap`, it has `inverse` and ``@``.

    Attributes
    ----------
    maps : tuple of callable
        Each maps points (n_points, ndim). The first is applied first.

    Examples
    --------
    >>> Chain((np.square, MatrixMap(scaling([1, 1], 1))))([[2, 3]]).tolist()
    [[5.0, 10.0]]
    """

    maps: tuple[PointMap, ...]

    def __call__(self, points: ArrayLike) -> Floats:
        moved = np.asarray(points, float)
        for each in self.maps:
            moved = each(moved)
        return moved

    @property
    def inverse(self) -> "MatrixMap | Chain":
        """The map the other way. A part that has no inverse of its own gets a `NewtonInverse`."""
        return compose(*(invert(each) for each in reversed(self.maps)))

    def __matmul__(self, first: PointMap) -> "MatrixMap | Chain":
        return compose(first, self)


@dataclass(frozen=True, eq=False)
class NewtonInverse:
    """The inverse of a smooth map, by Newton's method. A point that has none gives NaN.

    Attributes
    ----------
    inverse : callable
        The map to invert, of points (n_points, ndim). It is the inverse of this one.
    rough : callable, optional
        An approximate inverse of that map, to start from. By default it is the inverse of that
        map's linear approximation near the origin.

    Examples
    --------
    >>> undo = NewtonInverse(lambda points: points + 0.01 * points**2)
    >>> undo(np.array([[11.0, 24.0]])).round(3).tolist()
    [[10.0, 20.0]]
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


def determinants(matrices: Array) -> Array:
    """Find the determinants of many small matrices.

    Parameters
    ----------
    matrices : ndarray, shape (ndim, ndim, ...)
        Of 2 or 3 rows.

    Returns
    -------
    determinants : ndarray, shape (...)
        Of the same type.

    Examples
    --------
    >>> determinants(np.array([[[2.0], [1]], [[1], [3]]])).tolist()
    [5.0]
    """
    if len(matrices) == 2:
        return np.asarray(matrices[0, 0] * matrices[1, 1] - matrices[0, 1] * matrices[1, 0])
    first, a, b = matrices
    return np.asarray(sum(first[i] * (a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2]) for i in range(3)))


def compose(*maps: PointMap) -> MatrixMap | Chain:
    """Join maps into one.

    Parameters
    ----------
    *maps : callable
        One or more maps of points (n_points, ndim), in the order in which they are applied.

    Returns
    -------
    composed : MatrixMap or Chain
        One matrix, if each map has a ``matrix``.

    Examples
    --------
    >>> double, shift = MatrixMap(scaling([2, 2])), MatrixMap(scaling([1, 1], [1, 0]))
    >>> compose(double, shift)([[3, 3]]).tolist()
    [[7.0, 6.0]]
    """
    matrices = [each.matrix for each in maps if hasattr(each, "matrix")]
    if len(matrices) < len(maps):
        return Chain(maps)
    total = matrices[0]
    for matrix in matrices[1:]:
        total = matrix @ total
    return MatrixMap(total)


def invert(forward: PointMap) -> PointMap:
    """Invert a map.

    Parameters
    ----------
    forward : callable
        A map of points (n_points, ndim).

    Returns
    -------
    backward : callable
        By its ``matrix``, or else its own ``inverse``, or else Newton's method.

    Examples
    --------
    >>> invert(lambda points: 2 * points + 1)(np.array([[5.0, 9.0]])).round(3).tolist()
    [[2.0, 4.0]]
    """
    if hasattr(forward, "matrix"):
        return MatrixMap(forward.matrix).inverse
    return getattr(forward, "inverse", None) or NewtonInverse(forward)


def linearise(forward: PointMap, shape: Shape) -> Floats:
    """Find the affine matrix that is nearest to a map over a grid.

    Parameters
    ----------
    forward : callable
        A map of points (n_points, ndim), from the grid's indices.
    shape : tuple of int
        The shape of the grid.

    Returns
    -------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        The least-squares fit at the points of `lattice`, or the identity if the map is finite at
        none of them.

    Examples
    --------
    >>> np.allclose(linearise(lambda points: 2 * points + 1, (50, 50)), scaling([2, 2], 1))
    True
    """
    if hasattr(forward, "matrix") and is_affine(forward.matrix):
        return np.asarray(forward.matrix)
    points = lattice(shape)
    moved = forward(points)
    known = np.isfinite(moved).all(1)
    return fit(points[known], moved[known], {"shear"}) if known.any() else np.eye(len(shape) + 1)


def fit(points: Floats, targets: Floats, motions: Container[str]) -> Floats:
    """Fit a matrix to pairs of points, by least squares.

    Parameters
    ----------
    points, targets : ndarray of float64, shape (n_points, ndim)
        Each point, and where it should go.
    motions : container of str
        What is allowed besides a translation: "turn" for rotation, and "zoom" for one scale. With
        "shear" it is any affine matrix. It never fits perspective.

    Returns
    -------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        From `points` to `targets`.

    Examples
    --------
    >>> points = corners((11, 11))
    >>> fit(points, 2 * points + 3, {"zoom"}).tolist()
    [[2.0, 0.0, 3.0], [0.0, 2.0, 3.0], [0.0, 0.0, 1.0]]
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
    """Say whether a matrix has no perspective.

    Parameters
    ----------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        A homogeneous matrix.

    Returns
    -------
    affine : bool
        Whether its last row is exactly (0, ..., 0, 1).

    Examples
    --------
    >>> is_affine(scaling([2, 3])), is_affine(np.array([[1, 0, 0], [0, 1, 0], [0.01, 0, 1]]))
    (True, False)
    """
    *tilts, scale = matrix[-1].tolist()
    return scale == 1 and not any(tilts)


def apply(matrix: Floats, points: Floats) -> Floats:
    """Map points by a matrix, with the perspective division if it needs one.

    Parameters
    ----------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        A homogeneous matrix.
    points : ndarray of float64, shape (n_points, ndim) or (ndim,)
        In the coordinates that the matrix maps from.

    Returns
    -------
    moved : ndarray of float64, shaped like `points`
        In the coordinates that it maps to.

    Examples
    --------
    >>> apply(scaling([2, 3], [1, 0]), np.array([[1.0, 1.0]])).tolist()
    [[3.0, 3.0]]
    """
    # NumPy is several times faster when the long axis is the last.
    moved = matrix[:-1, :-1] @ points.T
    moved += matrix[:-1, -1:] if points.ndim > 1 else matrix[:-1, -1]
    if not is_affine(matrix):
        moved /= matrix[-1, :-1] @ points.T + matrix[-1, -1]
    return moved.T


def scaling(factors: ArrayLike, offset: ArrayLike = 0.0) -> Floats:
    """Make the matrix of ``factors * point + offset``.

    Parameters
    ----------
    factors : array_like, shape (ndim,)
        The scale along each axis.
    offset : float or array_like of shape (ndim,), default 0
        The translation, after the scaling.

    Returns
    -------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        A new homogeneous matrix.

    Examples
    --------
    >>> scaling([2, 3], [10, 20]).tolist()
    [[2.0, 0.0, 10.0], [0.0, 3.0, 20.0], [0.0, 0.0, 1.0]]
    """
    diagonal = np.asarray(factors, float)
    matrix = _identity(len(diagonal) + 1).copy()
    matrix[:-1, :-1] *= diagonal
    matrix[:-1, -1] = offset
    return matrix


def pixel_size(matrix: Floats) -> float:
    """Give the side of a square or cube as large as one pixel.

    Parameters
    ----------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        An affine map from indices to world coordinates.

    Returns
    -------
    size : float
        In world units.

    Examples
    --------
    >>> round(pixel_size(scaling([1, 4])), 6)
    2.0
    """
    return float(abs(np.linalg.det(matrix[:-1, :-1])) ** (1 / (len(matrix) - 1)))


def spacings(matrix: Floats) -> Floats:
    """Give the length of one step along each axis of a grid.

    Parameters
    ----------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        An affine map from indices to world coordinates.

    Returns
    -------
    lengths : ndarray of float64, shape (ndim,)
        In world units.

    Examples
    --------
    >>> spacings(scaling([-1, 4])).tolist()
    [1.0, 4.0]
    """
    lengths: Floats = np.sqrt((matrix[:-1, :-1] ** 2).sum(0))
    return lengths


def bounds(matrix: Floats, shape: Shape) -> Floats:
    """(2, ndim): the lowest and highest corner of the box around a mapped grid.

    Where a homography has its horizon within the grid, its tangent at the centre is taken.
    """
    points = corners(shape)
    if not is_affine(matrix):
        depths = points @ matrix[-1, :-1] + matrix[-1, -1]
        if depths.min() * depths.max() <= 0.1 * depths.mean() ** 2:
            matrix = tangent(matrix, points.mean(0))
    reached = apply(matrix, points)
    return np.array([reached.min(0), reached.max(0)])


def corners(shape: Shape) -> Floats:
    """Give the centres of a grid's corner pixels.

    Parameters
    ----------
    shape : tuple of int
        The shape of the grid, in pixels.

    Returns
    -------
    points : ndarray of float64, shape (2**ndim, ndim)
        Indices. The array is read-only.

    Examples
    --------
    >>> corners((3, 5)).tolist()
    [[0.0, 0.0], [0.0, 4.0], [2.0, 0.0], [2.0, 4.0]]
    """
    return _spread(shape, (0.0, 1.0))


def outline(shape: Shape) -> Floats:
    """Give points along a grid's border, which a deformation may carry beyond its corners.

    Parameters
    ----------
    shape : tuple of int
        The shape of the grid, in pixels.

    Returns
    -------
    points : ndarray of float64, shape (n_points, ndim)
        Indices: 33 along each edge in 2-D, and 7 x 7 on each face in 3-D.

    Examples
    --------
    >>> points = outline((33, 65))
    >>> points.shape, points[:2].tolist()
    ((128, 2), [[0.0, 0.0], [0.0, 2.0]])
    """
    points = _spread(shape, tuple(np.linspace(0, 1, 33 if len(shape) == 2 else 7).tolist()))
    return points.compress(((points == 0) | (points == points[-1])).any(1), 0)


def lattice(shape: Shape) -> Floats:
    """Give points over a grid, at which errors and distances between maps are measured.

    Parameters
    ----------
    shape : tuple of int
        The shape of the grid, in pixels.

    Returns
    -------
    points : ndarray of float64, shape (5**ndim, ndim)
        Indices, evenly spaced from 5% to 95% of each axis. The array is read-only.

    Examples
    --------
    >>> lattice((101, 201))[[0, -1]].tolist()
    [[5.0, 10.0], [95.0, 190.0]]
    """
    return _spread(shape, (0.05, 0.275, 0.5, 0.725, 0.95))


@lru_cache(maxsize=64)
def _spread(shape: Shape, shares: tuple[float, ...]) -> Floats:
    points: Floats = np.array(list(product(shares, repeat=len(shape)))) * (np.array(shape) - 1)
    points.flags.writeable = False
    return points


@cache
def generators(motion: str, ndim: int) -> Floats:
    """Give a basis of the infinitesimal matrices of one kind of motion, about the origin.

    Parameters
    ----------
    motion : {"shift", "turn", "zoom", "shear", "tilt"}
        Translation, rotation, one scale for all axes, shear with unequal scales, or perspective.
    ndim : int
        The number of spatial axes.

    Returns
    -------
    basis : ndarray of float64, shape (n_generators, ndim + 1, ndim + 1)
        A parameter of 1 is a pixel for "shift", a radian for "turn", and 0.001 in the matrix's last
        row for "tilt". The array is read-only.

    Examples
    --------
    >>> generators("turn", 2).tolist()
    [[[0.0, 1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]]
    """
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
    """Give how each generator moves each point.

    Parameters
    ----------
    basis : ndarray of float64, shape (n_generators, ndim + 1, ndim + 1)
        Infinitesimal matrices, such as those of `generators`.
    points : ndarray of float64, shape (n_points, ndim)
        In the coordinates that they act on.

    Returns
    -------
    jacobian : ndarray of float64, shape (n_points, ndim, n_generators)
        The derivative of each point in each generator's parameter, at 0.

    Examples
    --------
    >>> velocities(generators("turn", 2), np.array([[3.0, 4.0]]))[..., 0].tolist()
    [[4.0, -3.0]]
    """
    rows = basis[:, :-1].transpose(1, 0, 2)
    moved: Floats = rows[..., :-1] @ points.T + rows[..., -1:]
    if basis[:, -1].any():
        moved -= points.T[:, None] * (basis[:, -1, :-1] @ points.T + basis[:, -1, -1:])
    return moved.transpose(2, 0, 1)


@dataclass(frozen=True, eq=False)
class LinearTransform(MatrixMap):
    """A `Transform` that is a matrix, and whose steps are combinations of generators.

    `LinearModel.start` makes one.

    Attributes
    ----------
    matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        From the common frame, in pixels, to an image's world coordinates.
    basis : ndarray of float64, shape (n_parameters, ndim + 1, ndim + 1)
        The generators, which act in the frame.

    Examples
    --------
    >>> transform = LinearTransform(scaling([2, 2]), generators("shift", 2))
    >>> transform([[1, 1]]).tolist()
    [[2.0, 2.0]]
    """

    basis: Floats

    def jacobian(self, points: Floats) -> Floats:
        """Give how far each parameter of a step moves some points in the frame.

        Parameters
        ----------
        points : ndarray of float64, shape (n_points, ndim)
            In pixels of the frame.

        Returns
        -------
        jacobian : ndarray of float64, shape (n_points, ndim, n_parameters)
            In pixels of the frame for a step of 1.

        Examples
        --------
        >>> transform = LinearTransform(np.eye(3), generators("zoom", 2))
        >>> transform.jacobian(np.array([[3.0, 4.0]])).tolist()
        [[[3.0], [4.0]]]
        """
        return velocities(self.basis, points)

    def stepped(self, step: Floats) -> "LinearTransform":
        """Compose the transform with a small motion of the frame.

        Parameters
        ----------
        step : ndarray of float64, shape (n_parameters,)
            The coefficient of each generator. Their weighted sum is G.

        Returns
        -------
        transform : LinearTransform
            Its matrix is ``matrix @ inv(I - G / 2) @ (I + G / 2)``, by the Cayley transform.

        Examples
        --------
        >>> transform = LinearTransform(scaling([2, 2]), generators("shift", 2))
        >>> transform.stepped(np.array([1.0, 0.0]))([[0, 0]]).tolist()
        [[2.0, 0.0]]
        """
        # Cayley's (I - G/2)^-1 (I + G/2) stays in each of these groups, and is cheaper than exp G.
        identity = _identity(len(self.matrix))
        generator = (step @ self.basis.reshape(len(step), -1)).reshape(identity.shape)
        moved = 2 * self.matrix @ np.linalg.inv(identity - 0.5 * generator) - self.matrix
        return LinearTransform(moved, self.basis)

    def to_dict(self) -> dict[str, Any]:
        """Give the transform in a form that can be saved.

        Returns
        -------
        stored : dict
            Its "matrix", as nested lists.

        Examples
        --------
        >>> LinearTransform(scaling([2, 2]), generators("shift", 2)).to_dict()
        {'matrix': [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 1.0]]}
        """
        return {"matrix": self.matrix.tolist()}


@dataclass(frozen=True)
class LinearModel:
    """A `TransformModel` of the matrices that some kinds of motion reach.

    The models "translation", "rigid", "similarity", "affine" and "homography" have the first one to
    five of the motions below.

    Attributes
    ----------
    motions : tuple of str
        Any of "shift" (translation), "turn" (rotation), "zoom" (one scale for all axes), "shear"
        (shear and unequal scales) and "tilt" (perspective). The parameters are in this tuple's
        order.
    wider : str, optional
        The name of a model that is fitted as a check.
    linear_start : str, optional
        The name of a model that makes the coarse alignment in its place.
    coarse : bool, default True
        False if it is too free for the coarse alignment of a model that names it as `wider`.

    Examples
    --------
    A rigid motion has 3 parameters in 2-D, and 6 in 3-D.

    >>> rigid = LinearModel(("shift", "turn"))
    >>> [len(rigid.start(np.eye(ndim + 1), (64,) * ndim).basis) for ndim in (2, 3)]
    [3, 6]
    """

    motions: tuple[str, ...]
    wider: str | None = None
    linear_start: str | None = None
    coarse: bool = True

    def start(self, matrix: Floats, shape: Shape) -> LinearTransform:
        """Make the transform that equals a matrix.

        Parameters
        ----------
        matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
            An affine map from the common frame, in pixels, to an image's world coordinates.
        shape : tuple of int
            The shape of the frame, in pixels.

        Returns
        -------
        transform : LinearTransform
            Its steps rotate, scale and shear about the frame's centre.

        Examples
        --------
        >>> transform = LinearModel(("turn",)).start(np.eye(3), (11, 11))
        >>> transform.stepped(np.array([0.1]))([[5, 5]]).round(6).tolist()  # the centre stays
        [[5.0, 5.0]]
        """
        ndim = len(shape)
        basis = np.concatenate([generators(motion, ndim) for motion in self.motions])
        centre, ones = (np.array(shape) - 1) / 2, np.ones(ndim)
        return LinearTransform(matrix, scaling(ones, centre) @ basis @ scaling(ones, -centre))

    def from_dict(self, stored: Mapping[str, Any]) -> LinearTransform:
        """Restore a saved transform.

        Parameters
        ----------
        stored : mapping
            What `LinearTransform.to_dict` gave.

        Returns
        -------
        transform : LinearTransform
            The same map. Its steps are about the origin, since the frame's shape is not saved.

        Examples
        --------
        >>> stored = {"matrix": [[1, 0, 3], [0, 1, 4], [0, 0, 1]]}
        >>> LinearModel(("shift",)).from_dict(stored)([[0, 0]]).tolist()
        [[3.0, 4.0]]
        """
        matrix = np.array(stored["matrix"], float)
        return self.start(matrix, (1,) * (len(matrix) - 1))


@cache
def _identity(size: int) -> Floats:
    return np.eye(size)


def tangent(matrix: Floats, point: Floats) -> Floats:
    """The affine matrix that agrees with a homogeneous one near a point."""
    if is_affine(matrix):
        return matrix
    depth, there = matrix[-1, :-1] @ point + matrix[-1, -1], apply(matrix, point)
    out = np.eye(len(matrix))
    out[:-1, :-1] = (matrix[:-1, :-1] - np.outer(there, matrix[-1, :-1])) / depth
    out[:-1, -1] = there - out[:-1, :-1] @ point
    return out


def basis_of(motions: Collection[str], ndim: int) -> Floats:
    """The generators of some motions, the simplest first."""
    return _basis(tuple(each for each in MOTIONS if each in motions), ndim)


@cache
def _basis(motions: tuple[str, ...], ndim: int) -> Floats:
    return np.concatenate([generators(each, ndim) for each in motions])
