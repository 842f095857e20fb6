"""Free-form deformation: cubic B-splines on a grid of nodes over the frame."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Flags, Floats, Pixels, Shape
from jrf.geometry import Chain, MatrixMap, NewtonInverse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LEAST_STRETCH = 0.1  # what is left of an edge between two nodes, beyond its sideways parts
PADDING = 2  # copies of the outer nodes, so that the field levels off smoothly beyond them
# Row k has the k-th power's share in each of the four nodes about a point.
POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


@dataclass(frozen=True, eq=False)
class Spline:
    """A `jrf.Deformation` by cubic B-splines: ``affine(point + field(point))``.

    Attributes
    ----------
    affine : ndarray of float64, shape (ndim + 1, ndim + 1)
        From the displaced frame to the image's world coordinates.
    nodes : ndarray of float64, shape (*grid, ndim)
        The field's coefficients, in pixels of the frame. Node i lies at ``(i - 1) * spacing``.
    spacing : float
        The distance between neighbouring nodes, in pixels of the frame.
    shape : tuple of int
        The shape of the frame.

    Examples
    --------
    >>> spline = Spline(np.eye(3), np.full((5, 5, 2), [1.0, 2.0]), 50.0, (101, 101))
    >>> spline.inverse(spline(np.array([[30.0, 40.0]]))).round(3).tolist()
    [[30.0, 40.0]]
    """

    affine: Floats
    nodes: Floats
    spacing: float
    shape: Shape

    def __call__(self, points: Floats) -> Floats:
        """Map points from the frame into the image.

        Parameters
        ----------
        points : ndarray of float64, shape (n_points, ndim)
            In pixels of the frame.

        Returns
        -------
        moved : ndarray of float64, shape (n_points, ndim)
            In the image's world coordinates.

        Examples
        --------
        >>> spline = Spline(np.eye(3), np.full((5, 5, 2), [1.0, 2.0]), 50.0, (101, 101))
        >>> spline(np.array([[30.0, 40.0]])).round(3).tolist()
        [[31.0, 42.0]]
        """
        return geometry.apply(self.affine, self._displaced(points))

    @property
    def inverse(self) -> Chain:
        """The map from the image's world coordinates to the frame, by Newton's method."""
        return Chain((MatrixMap(self.affine).inverse, NewtonInverse(self._displaced, lambda p: p)))

    @property
    def parameters(self) -> Floats:
        """(n_nodes, ndim): `nodes` with its grid flattened, in pixels of the frame."""
        return self.nodes.reshape(-1, len(self.shape))

    def jacobian(self, points: Floats) -> "csr_array":
        """Give each node's weight in the field at some points.

        Parameters
        ----------
        points : ndarray of float64, shape (n_points, ndim)
            In pixels of the frame.

        Returns
        -------
        jacobian : scipy.sparse.csr_array, shape (n_points, n_nodes)
            The same for each axis. A row has ``4**ndim`` entries, with a sum of 1.

        Examples
        --------
        >>> spline = BSpline().start(np.eye(3), (101, 101))
        >>> jacobian = spline.jacobian(np.array([[30.0, 40.0]]))
        >>> jacobian.shape, jacobian.nnz, round(float(jacobian.sum()), 6)
        ((1, 25), 16, 1.0)
        """
        from scipy import sparse

        weights, columns = np.ones((len(points), 1)), np.zeros((len(points), 1), np.int32)
        for along, count in zip(points.T / self.spacing, self.nodes.shape, strict=False):
            cells = along.clip(0, count - 4).astype(np.int32)
            taps = np.vander((along - cells).clip(0, 1), 4, increasing=True) @ POWERS
            weights = (weights[:, :, None] * taps[:, None]).reshape(len(points), -1)
            near = cells[:, None, None] + np.arange(4, dtype=np.int32)
            columns = (count * columns[:, :, None] + near).reshape(len(points), -1)
        starts = np.arange(0, weights.size + 1, weights.shape[1], dtype=np.int32)
        shape = len(points), len(self.parameters)
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape)

    def stepped(self, step: Floats) -> "Spline":
        """Take a step, cut short around any node that it would bring near to folding.

        Parameters
        ----------
        step : ndarray of float64, shape (n_nodes, ndim)
            The change in `parameters`, in pixels of the frame.

        Returns
        -------
        spline : Spline
            A new one, with the same grid.

        Examples
        --------
        >>> spline = BSpline().start(np.eye(3), (101, 101))
        >>> step = np.zeros((25, 2))
        >>> step[12, 0] = 80  # past the next node, which is 50 pixels away
        >>> spline.stepped(step).parameters[12].tolist()
        [40.0, 0.0]
        """
        left = step.reshape(self.nodes.shape).copy()
        tries = 0
        while (cramped := _cramped(self.nodes + left, self.spacing) & left.any(-1)).any():
            tries += 1
            left[cramped] *= 0.5 if tries < 8 else 0
        return replace(self, nodes=self.nodes + left)

    def penalty(self) -> "csr_array":
        """Give the quadratic form of the bending energy, by second differences of the nodes.

        Returns
        -------
        penalty : scipy.sparse.csr_array, shape (n_nodes, n_nodes)
            For a column p of `parameters`, ``p @ penalty @ p`` approximates the integral over the
            frame of that component's squared second derivatives.

        Examples
        --------
        A linear field does not bend.

        >>> spline = BSpline().start(np.eye(3), (101, 101))
        >>> np.allclose(spline.penalty() @ np.arange(25.0), 0)
        True
        """
        from scipy import sparse

        *counts, ndim = self.nodes.shape
        terms = []
        for axes in combinations_with_replacement(range(ndim), 2):
            factors = [np.diff(np.eye(n), axes.count(axis), 0) for axis, n in enumerate(counts)]
            squares = (sparse.csr_array(factor.T @ factor) for factor in factors)
            terms.append(len(set(axes)) * reduce(lambda a, b: sparse.kron(a, b, "csr"), squares))
        return sparse.csr_array(sum(terms[1:], terms[0]) * self.spacing ** (ndim - 4))

    def refined(self) -> "Spline":
        """Halve the distance between the nodes.

        Returns
        -------
        spline : Spline
            The same map over the frame, with more nodes.

        Examples
        --------
        >>> spline = BSpline().start(np.eye(3), (101, 101))
        >>> [(each.spacing, each.nodes.shape) for each in (spline, spline.refined())]
        [(50.0, (5, 5, 2)), (25.0, (7, 7, 2))]
        """
        nodes = self.nodes
        for axis, count in enumerate(_counts(self.shape, self.spacing / 2)):
            old = np.moveaxis(nodes, axis, 0)
            new = np.empty((2 * len(old) - 3, *old.shape[1:]))
            new[::2] = (old[:-1] + old[1:]) / 2
            new[1::2] = (old[:-2] + 6 * old[1:-1] + old[2:]) / 8
            nodes = np.moveaxis(new[:count], 0, axis)
        return replace(self, nodes=np.ascontiguousarray(nodes), spacing=self.spacing / 2)

    def to_dict(self) -> dict[str, Any]:
        """Give the transform in a form that can be saved.

        Returns
        -------
        stored : dict
            Its "affine", "spacing", "shape" and flattened "nodes", as lists and numbers.

        Examples
        --------
        >>> stored = BSpline().start(np.eye(3), (101, 101)).to_dict()
        >>> stored["shape"], stored["spacing"], len(stored["nodes"])
        ([101, 101], 50.0, 50)
        """
        return {
            "affine": self.affine.tolist(),
            "spacing": self.spacing,
            "shape": list(self.shape),
            "nodes": self.nodes.ravel().tolist(),
        }

    @cached_property
    def _planes(self) -> Pixels:
        planes = np.moveaxis(self.nodes, -1, 0).astype(np.float32, order="C")
        return filters.volumes(np.pad(planes, [(0, 0)] + [(PADDING,) * 2] * len(planes), "edge"))

    def _displaced(self, points: Floats) -> Floats:
        first = PADDING + 1 - kernels.SPLINE_MARGIN
        return (points.T + spline_field(self._planes, points.T / self.spacing + first)).T


@dataclass(frozen=True)
class BSpline:
    """The transform model "bspline": an affine map after a field that cannot fold.

    Attributes
    ----------
    linear_start : str, default "affine"
        The model that is fitted before the field.
    first_cells : int, default 2
        The number of cells along the frame's longest axis, before any refinement.

    Examples
    --------
    >>> BSpline(first_cells=4).start(np.eye(3), (101, 51)).nodes.shape
    (7, 5, 2)
    """

    linear_start: str = "affine"
    first_cells: int = 2  # along the frame's longest axis: the fewest that can bend

    def start(self, matrix: Floats, shape: Shape) -> Spline:
        """Make the spline that equals an affine matrix.

        Parameters
        ----------
        matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
            An affine map from the common frame, in pixels, to an image's world coordinates.
        shape : tuple of int
            The shape of the frame, in pixels.

        Returns
        -------
        spline : Spline
            With a field of 0, on the coarsest grid.

        Examples
        --------
        >>> spline = BSpline().start(geometry.scaling([2, 2], 1), (101, 101))
        >>> spline(np.array([[10.0, 20.0]])).tolist()
        [[21.0, 41.0]]
        """
        spacing = (max(shape) - 1) / self.first_cells
        return Spline(matrix, np.zeros((*_counts(shape, spacing), len(shape))), spacing, shape)

    def from_dict(self, stored: Mapping[str, Any]) -> Spline:
        """Restore a saved spline.

        Parameters
        ----------
        stored : mapping
            What `Spline.to_dict` gave.

        Returns
        -------
        spline : Spline
            The same map.

        Examples
        --------
        >>> stored = BSpline().start(geometry.scaling([2, 2], 1), (101, 101)).to_dict()
        >>> BSpline().from_dict(stored)(np.array([[10.0, 20.0]])).tolist()
        [[21.0, 41.0]]
        """
        shape, spacing = tuple(map(int, stored["shape"])), float(stored["spacing"])
        nodes = np.array(stored["nodes"], float).reshape(*_counts(shape, spacing), len(shape))
        return Spline(np.array(stored["affine"], float), nodes, spacing, shape)


def spline_field(planes: Pixels, places: Floats) -> Pixels:
    """(ndim, n): a spline for each axis, at places (ndim, n) as `kernels.spline_at` counts them."""
    indices = np.ascontiguousarray(places, np.float32)
    field = np.empty_like(indices)
    for plane, out in zip(planes, field, strict=True) if indices.size else ():
        kernels.spline_at(plane, indices, out)
    return field


def _counts(shape: Shape, spacing: float) -> list[int]:
    return [int(np.ceil((length - 1) / spacing - 1e-9)) + 3 for length in shape]


def _cramped(nodes: Floats, spacing: float) -> Flags:
    """The nodes at either end of an edge that no longer points mainly along its own axis.

    The map's derivative along an axis is a weighted mean of those edges. With no such node it is
    diagonally dominant everywhere, and then the map is one to one (Gale and Nikaido 1965).
    """
    cramped = np.zeros(nodes.shape[:-1], bool)
    for axis in range(nodes.shape[-1]):
        edges = np.diff(np.moveaxis(nodes, axis, 0), axis=0) / spacing
        own = edges[..., axis]
        bad = 1 + own + np.abs(own) - np.abs(edges).sum(-1) < LEAST_STRETCH
        ends = np.moveaxis(cramped, axis, 0)
        ends[:-1] |= bad
        ends[1:] |= bad
    return cramped
