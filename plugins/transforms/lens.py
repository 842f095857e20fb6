"""A homography with radial distortion, for cameras that have several lenses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from jrf import LinearModel, LinearTransform, geometry
from jrf.core.arrays import Floats, Shape
from jrf.geometry import Chain, NewtonInverse

HOMOGRAPHY = LinearModel(geometry.MOTIONS)


@dataclass(frozen=True, eq=False)
class LensTransform:
    """A `jrf.Transform`: ``homography(point + r² (k x + d))``.

    x is the point from the frame's centre, and r its length, both over half the frame's diagonal.
    d moves the centre of the distortion, to first order.

    Attributes
    ----------
    homography : LinearTransform
        From the undistorted frame to the image's world.
    distortion : ndarray of float64, shape (3,)
        k and d, in pixels of the frame.
    shape : tuple of int
        That of the frame.

    Examples
    --------
    >>> lens = replace(Lens().start(np.eye(3), (61, 81)), distortion=np.array([5.0, 0, 0]))
    >>> lens(np.array([[30.0, 40], [60, 80]])).tolist()
    [[30.0, 40.0], [63.0, 84.0]]
    """

    homography: LinearTransform
    distortion: Floats
    shape: Shape

    def __call__(self, points: Floats) -> Floats:
        """Map points from the frame into the image, as `jrf.Transform` says.

        Examples
        --------
        >>> Lens().start(np.eye(3), (9, 9))(np.array([[1.0, 2]])).tolist()
        [[1.0, 2.0]]
        """
        return self.homography(self._distorted(points))

    @property
    def inverse(self) -> Chain:
        """The map from the image's world coordinates to the frame, by Newton's method."""
        return Chain((self.homography.inverse, NewtonInverse(self._distorted, lambda p: p)))

    def jacobian(self, points: Floats) -> Floats:
        """Give how the homography's parameters, k and d move points, as `jrf.Transform` says.

        Examples
        --------
        >>> Lens().start(np.eye(3), (9, 9)).jacobian(np.zeros((5, 2))).shape
        (5, 2, 11)
        """
        return np.concatenate([self.homography.jacobian(points), self._terms(points)], 2)

    def stepped(self, step: Floats) -> "LensTransform":
        """Take a small step, as `jrf.Transform` says.

        Examples
        --------
        >>> Lens().start(np.eye(3), (9, 9)).stepped(np.arange(11) / 100).distortion.tolist()
        [0.08, 0.09, 0.1]
        """
        homography = self.homography.stepped(step[:-3])
        return replace(self, homography=homography, distortion=self.distortion + step[-3:])

    def to_dict(self) -> dict[str, Any]:
        """Give the transform in a form that can be saved.

        Examples
        --------
        >>> list(Lens().start(np.eye(3), (9, 9)).to_dict())
        ['homography', 'distortion', 'shape']
        """
        matrix, distortion = self.homography.matrix.tolist(), self.distortion.tolist()
        return {"homography": matrix, "distortion": distortion, "shape": list(self.shape)}

    def _terms(self, points: Floats) -> Floats:
        centre = (np.array(self.shape) - 1) / 2
        places = (points - centre) / np.linalg.norm(centre)
        # Far beyond the frame the growth stops, or the map would turn back on itself.
        squares = np.minimum(np.square(places).sum(1), 4)[:, None, None]
        shifts = np.broadcast_to(np.eye(2), (len(points), 2, 2))
        return np.asarray(squares * np.concatenate([places[:, :, None], shifts], 2))

    def _distorted(self, points: Floats) -> Floats:
        return np.asarray(points + self._terms(points) @ self.distortion)


@dataclass(frozen=True)
class Lens:
    """The transform model "lens". It has 11 parameters, so it holds where a scene has no detail.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((128, 160))[0]
    >>> jrf.register([scene[3:], scene[:-3]], transform="lens")
    <jrf.Result: ok, ok>
    """

    linear_start: ClassVar[str] = "affine"
    ndims: ClassVar[tuple[int, ...]] = (2,)
    motions: ClassVar[tuple[str, ...]] = geometry.MOTIONS
    coarse: ClassVar[bool] = False

    def start(self, matrix: Floats, shape: Shape) -> LensTransform:
        """Make the transform that equals a matrix, as `jrf.TransformModel` says.

        Examples
        --------
        >>> Lens().start(np.eye(3), (9, 9)).distortion.tolist()
        [0.0, 0.0, 0.0]
        """
        return LensTransform(HOMOGRAPHY.start(matrix, shape), np.zeros(3), shape)

    def from_dict(self, stored: Mapping[str, Any]) -> LensTransform:
        """Restore a saved transform.

        Examples
        --------
        >>> Lens().from_dict(Lens().start(np.eye(3), (9, 7)).to_dict()).shape
        (9, 7)
        """
        plain = self.start(np.array(stored["homography"], float), tuple(map(int, stored["shape"])))
        return replace(plain, distortion=np.array(stored["distortion"], float).reshape(3))
