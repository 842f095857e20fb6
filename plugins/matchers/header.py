"""Placements that need no search: the start, and what the images' extents and masses suggest."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from jrf import Pair, Workers, geometry
from jrf.core.arrays import Floats


@dataclass(frozen=True)
class Start:
    """The images as their headers or the user's `initial` place them.

    Examples
    --------
    >>> next(Start().propose(type("Plane", (), {"ndim": 2}), {"shift"}, Workers(1))).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """

    effort: float = 0

    def propose(self, pair: Pair, motions: Collection[str], workers: Workers) -> Iterator[Floats]:
        """Give the identity. The parameters are those of `jrf.Matcher.propose`."""
        yield np.eye(pair.ndim + 1)


@dataclass(frozen=True)
class Extents:
    """One view at two resolutions, or one object whose headers are far apart.

    Attributes
    ----------
    unequal : float
        The ratio of two extents from which they are matched by a change of scale.

    Examples
    --------
    >>> from jrf.testing import check_matcher
    >>> check_matcher(Extents())
    """

    effort: float = 1
    unequal: float = 1.2

    def propose(self, pair: Pair, motions: Collection[str], workers: Workers) -> Iterator[Floats]:
        """Match the images' extents, and then their centres of mass."""
        centres, ndim = pair.boxes.mean(1), pair.ndim
        sides = (np.ptp(pair.boxes, axis=1) + np.c_[list(pair.pixels)]).prod(1) ** (1 / ndim)
        if "zoom" in motions and sides.max() > self.unequal * sides.min():
            scale = sides[1] / sides[0]
            yield geometry.scaling([scale] * ndim, centres[1] - scale * centres[0])
        yield geometry.scaling([1] * ndim, _centre_of_mass(pair, 1) - _centre_of_mass(pair, 0))


def _centre_of_mass(pair: Pair, index: int) -> Floats:
    """Of how far the values are from those at the border."""
    (low, high), ndim = pair.boxes[index], pair.ndim
    to_frame = geometry.scaling((high - low) / 24, low + (high - low) / 48)
    values = pair.read(index, to_frame, (24,) * ndim, rim=True)
    border = np.concatenate([values.take([0, -1], axis).ravel() for axis in range(ndim)])
    ground = np.median(border[np.isfinite(border)]) if np.isfinite(border).any() else 0
    weights = np.nan_to_num(np.abs(values - ground), posinf=0).ravel() + 1e-9
    return geometry.apply(
        to_frame, np.indices(values.shape).reshape(ndim, -1) @ weights / weights.sum(dtype=float)
    )
