"""Block matching: large patches on a grid, each searched for widely."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from jrf import Pair, Ties, Workers, filters, geometry
from jrf.ties import PATCHES, match_patches, padded


@dataclass(frozen=True)
class Grid:
    """It follows shear and perspective, but only rotations of up to about 10 degrees.

    Attributes
    ----------
    side : int
        Of the grid over the fixed image, in samples. A volume's is a quarter of that.
    radius : float
        The search range, as a share of the side.

    Examples
    --------
    >>> from jrf.testing import check_matcher
    >>> check_matcher(Grid())
    """

    effort: float = 3
    side: int = 128
    radius: float = 0.18

    def propose(self, pair: Pair, motions: Collection[str], workers: Workers) -> Iterator[Ties]:
        """Give each patch's best match. The parameters are those of `jrf.Matcher.propose`."""
        (low, high), ndim = pair.boxes[0], pair.ndim
        side, usual = self.side // 4 ** (ndim - 2), PATCHES[ndim]
        spacing = max(*pair.pixels, float(np.prod(high - low)) ** (1 / ndim) / side)
        steps, shape = (
            np.full(ndim, spacing),
            tuple(((high - low) / spacing + 1).astype(int).tolist()),
        )
        settings = replace(usual, side=usual.side * 3 // 2, radius=round(self.radius * side))
        if min(shape) >= settings.side:
            values = (pair.read(index, geometry.scaling(steps, low), shape) for index in (0, 1))
            fixed, moving = (padded(filters.directions(each), settings) for each in values)
            yield match_patches(fixed, moving, low[None], steps, shape, settings).ties
