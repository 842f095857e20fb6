"""Shifts and errors in the units of the images' world."""

import math
from dataclasses import dataclass

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.core.grid import Grid

UNITS = {"RAS": "mm", "µm": "µm"}
EARTH_RADIUS = 6_371_000  # metres


@dataclass(frozen=True)
class Distances:
    """An image's shift and error as lengths, as ``result.distances[i]``.

    Attributes
    ----------
    shift : float
        How far from where the headers say the image lies, at the reference's centre.
    error : float
        The verdict's error. It is infinite for an image that failed.
    unit : {"mm", "µm", "m"}
        For medical images, microscope images and maps. Feet and degrees are given in metres.

    Examples
    --------
    >>> import jrf
    >>> scene = jrf.experiments.landscape((96, 128))[0]
    >>> place = {"affine": np.diag([0.5, 0.5, 1]), "space": "µm"}
    >>> result = jrf.register([jrf.Image(x, **place) for x in (scene[3:], scene[:-3])])
    >>> round(result.distances[1].shift, 1), result.distances[1].unit
    (1.5, 'µm')
    """

    shift: float
    error: float
    unit: str


def as_distances(reference: Grid, shift: Floats, error: float) -> Distances | None:
    """From a shift and an error in the reference's pixels. None if its world has no unit."""
    space, linear = reference.space, reference.affine[:-1, :-1]
    if space is None or (scales := _scales(reference, space)) is None:
        return None
    linear = scales[:, None] * linear
    pixel = abs(np.linalg.det(linear)) ** (1 / len(linear))
    length = float(np.linalg.norm(linear @ shift))
    return Distances(length, float(error * pixel), UNITS.get(space, "m"))


def _scales(grid: Grid, space: str) -> Floats | None:
    """The length of one step along each axis of the world."""
    if space in UNITS:
        return np.ones(len(grid.shape))
    try:
        from rasterio.crs import CRS

        crs = CRS.from_string(space)
        factor = crs.units_factor[1]  # to metres, or else to radians
    except (ImportError, ValueError):
        return None
    if not crs.is_geographic:
        return np.full(len(grid.shape), factor)
    latitude = geometry.apply(grid.affine, np.divide(grid.shape, 2))[1] * factor
    return np.asarray(
        EARTH_RADIUS * factor * np.array([math.cos(latitude), 1, 1])[: len(grid.shape)]
    )
