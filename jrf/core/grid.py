"""Where an image's pixels lie."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jrf.core.arrays import Floats, Shape

# From (row, column) at pixel centres to GDAL's (column, row) at pixel corners.
TO_CORNERS = np.array([[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an image's pixels lie.

    Attributes
    ----------
    shape : tuple of int
        The lengths of the spatial axes.
    affine : ndarray of float64, shape (ndim + 1, ndim + 1)
        From indices to world coordinates.
    space, anchors
        As in `Meaning`.
    name : str, optional
        That of the image.

    Examples
    --------
    >>> import jrf
    >>> grid = Grid((4, 6), np.diag([0.5, 0.5, 1]), "µm")
    >>> jrf.Image(np.ones(grid.shape), **grid.placement).space
    'µm'
    """

    shape: Shape
    affine: Floats
    space: str | None = None
    name: str | None = None
    anchors: Mapping[str, Any] = field(default_factory=dict)

    @property
    def placement(self) -> dict[str, Any]:
        """The parameters of `Image` that put pixels on this grid."""
        return {"affine": self.affine, "space": self.space, "anchors": self.anchors}
