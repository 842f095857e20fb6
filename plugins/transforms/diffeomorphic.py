"""A dense field that never folds, for anatomy and serial sections."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from jrf import Workers, filters, geometry, kernels
from jrf.core.arrays import Floats, Pixels, Shape
from jrf.geometry import Chain, MatrixMap, NewtonInverse

from .bspline import spline_field
from .demons import Reader, fit_fields


@dataclass(frozen=True, eq=False)
class Field:
    """A map from the frame into an image: ``affine(point + field(point))``.

    Attributes
    ----------
    affine : ndarray of float64, shape (ndim + 1, ndim + 1)
        From the frame to the image's world.
    nodes : ndarray of float32, shape (ndim, ...)
        The coefficients of a cubic B-spline, in pixels of the frame. The first lies on its origin.
    spacing : float
        The distance between the nodes, in pixels of the frame.

    Examples
    --------
    >>> Field(np.eye(3), np.ones((2, 4, 4), np.float32), 2)(np.array([[3.0, 4]])).round(3).tolist()
    [[4.0, 5.0]]
    """

    affine: Floats
    nodes: Pixels
    spacing: float

    def __call__(self, points: Floats) -> Floats:
        """Map points from the frame into the image, as `jrf.Transform` says.

        Examples
        --------
        >>> Diffeomorphic().start(np.eye(3), (9, 9))(np.array([[1.0, 2]])).tolist()
        [[1.0, 2.0]]
        """
        return geometry.apply(self.affine, self._displaced(points))

    @property
    def inverse(self) -> Chain:
        """The map from the image's world coordinates to the frame, by Newton's method."""
        return Chain((MatrixMap(self.affine).inverse, NewtonInverse(self._displaced, self._back)))

    def jacobian(self, points: Floats) -> Floats:
        """Give no parameters, since the model fits its fields itself.

        Examples
        --------
        >>> Diffeomorphic().start(np.eye(3), (9, 9)).jacobian(np.zeros((5, 2))).shape
        (5, 2, 0)
        """
        return np.zeros((*points.shape, 0))

    def stepped(self, step: Floats) -> "Field":
        """Give this field, since it has no parameters.

        Examples
        --------
        >>> Diffeomorphic().start(np.eye(3), (9, 9)).stepped(np.zeros(0)).spacing
        8.0
        """
        return self

    def to_dict(self) -> dict[str, Any]:
        """Give the field in a form that can be saved, with little-endian float32 in Base64.

        Examples
        --------
        >>> Diffeomorphic().start(np.eye(3), (9, 9)).to_dict()["shape"]
        [2, 2, 2]
        """
        nodes = base64.b64encode(self.nodes.astype("<f4").tobytes()).decode()
        layout = {"spacing": self.spacing, "shape": list(self.nodes.shape)}
        return {"affine": self.affine.tolist(), **layout, "nodes": nodes}

    @cached_property
    def _planes(self) -> Pixels:
        """With enough copies of the last nodes that the field is constant beyond them."""
        widths = [(0, 0)] + [(kernels.SPLINE_MARGIN + 1,) * 2] * len(self.nodes)
        return filters.volumes(np.pad(self.nodes, widths, "edge"))

    def _displaced(self, points: Floats) -> Floats:
        return points + spline_field(self._planes, points.T / self.spacing + 1).T

    def _back(self, points: Floats) -> Floats:
        guess = points
        for _ in range(3):
            guess = guess + 0.6 * (points - self._displaced(guess))
        return guess


@dataclass(frozen=True)
class Diffeomorphic:
    """The transform model "diffeomorphic": an affine map after a dense field that cannot fold.

    Examples
    --------
    >>> import jrf
    >>> images = jrf.experiments.distort(jrf.experiments.landscape((128, 128))[:2])[0]
    >>> jrf.register(images, transform="diffeomorphic")
    <jrf.Result: ok, ok>
    """

    linear_start: ClassVar[str] = "affine"

    def start(self, matrix: Floats, shape: Shape) -> Field:
        """Make the field that equals an affine matrix, as `jrf.TransformModel` says.

        Examples
        --------
        >>> bool(Diffeomorphic().start(np.eye(3), (9, 9)).nodes.any())
        False
        """
        return Field(matrix, np.zeros((len(shape), *[2] * len(shape)), "f4"), max(shape) - 1.0)

    def deform(
        self,
        readers: Sequence[Reader],
        matrices: Sequence[Floats],
        shape: Shape,
        smoothness: float | None,
        workers: Workers,
    ) -> list[Field]:
        """Fit a field to each image, as `jrf.TransformModel` says.

        Examples
        --------
        >>> image = np.random.default_rng(0).random((20, 20), np.float32)
        >>> readers = [lambda spacing: (image, np.eye(3))] * 2
        >>> found = Diffeomorphic().deform(readers, [np.eye(3)] * 2, (20, 20), None, Workers(1))
        >>> float(np.abs(found[0].nodes).max())
        0.0
        """
        fields, spacing = fit_fields(readers, shape, smoothness, workers)
        return [Field(x, y, spacing) for x, y in zip(matrices, fields, strict=True)]

    def from_dict(self, stored: Mapping[str, Any]) -> Field:
        """Restore a saved field.

        Examples
        --------
        >>> Diffeomorphic().from_dict(Diffeomorphic().start(np.eye(3), (9, 9)).to_dict()).spacing
        8.0
        """
        nodes = np.frombuffer(base64.b64decode(stored["nodes"]), "<f4").reshape(stored["shape"])
        return Field(
            np.array(stored["affine"], float), nodes.astype("f4"), float(stored["spacing"])
        )
