"""What a placement is given, and what it returns."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jrf import filters
from jrf.core.arrays import Box, Floats, Indices, Pixels
from jrf.core.components import DisjointSet
from jrf.core.image import SHORTEST_AXIS, Grid, Image


@dataclass(frozen=True)
class Match:
    """One candidate for a seam's offset.

    Attributes
    ----------
    offset : ndarray of float64, shape (ndim,)
        The second tile's position less the first's, in pixels.
    precision : ndarray of float64, shape (ndim, ndim)
        The inverse of the offset's covariance, in 1 / pixels squared.
    odds : float
        The log odds that it is more than chance. About 5 is fair, and 15 is sure.

    Examples
    --------
    The second tile lies 90 columns to the right, give or take half a pixel.

    >>> match = Match(np.array([0.0, 90.0]), np.eye(2) / 0.5**2, odds=15.0)
    >>> np.sqrt(np.linalg.inv(match.precision).diagonal()).tolist()
    [0.5, 0.5]
    """

    offset: Floats
    precision: Floats
    odds: float


Matches = Sequence[Sequence[Match]]  # for each seam


@dataclass(frozen=True, eq=False)
class Scan:
    """Tiles with their stage positions, as a `Placement` is shown them.

    Attributes
    ----------
    tiles : sequence of Image
        They may be lazy. `grey` reads a part of one.
    stage : ndarray of float64, shape (n_tiles, ndim)
        Where each tile's first pixel is said to lie, in pixels.
    channel : int or None
        The channel to place by, or None for the luminance or channel mean.
    ties : sequence of sequence of Match
        For each of `pairs`, the correlation peaks that jrf measured for its verdicts.
    least_face : float
        The share of a tile's side that a seam must have, unless nothing else joins the tiles.

    Examples
    --------
    >>> tiles = [Image(np.zeros((100, 100))) for _ in range(3)]
    >>> Scan(tiles, np.array([[0.0, 0], [0, 90], [0, 180]])).pairs.tolist()
    [[0, 1], [1, 2]]
    """

    tiles: Sequence[Image]
    stage: Floats
    channel: int | None = None
    ties: Matches = field(default=(), repr=False)
    least_face: float = 0.25

    @classmethod
    def unplaced(cls, tiles: Sequence[Image], channel: int | None) -> "Scan":
        """Make a scan whose positions are all 0.

        Parameters
        ----------
        tiles : sequence of Image
            Stacks too thin to search in depth give way to their means over depth.
        channel : int or None
            The channel to place by, or None for the luminance or channel mean.

        Returns
        -------
        scan : Scan
            With no ties.
        """
        if tiles[0].ndim == 3 and min(tile.shape[0] for tile in tiles) < SHORTEST_AXIS:
            tiles, channel = [_flattened(tile, channel) for tile in tiles], None
        return cls(tiles, np.zeros((len(tiles), tiles[0].ndim)), channel)

    def with_ties(self, ties: Matches) -> "Scan":
        """Copy the scan, with measured ties.

        Parameters
        ----------
        ties : sequence of sequence of Match
            For each of `pairs`, its correlation peaks.

        Returns
        -------
        scan : Scan
            Unlike one from ``dataclasses.replace``, it keeps the pairs that have been found.
        """
        measured = copy.copy(self)
        vars(measured)["ties"] = ties
        return measured

    @property
    def ndim(self) -> int:
        """The number of axes along which the tiles are placed."""
        return int(self.stage.shape[1])

    @cached_property
    def shapes(self) -> Indices:
        """(n_tiles, ndim): each tile's shape, in pixels."""
        return np.array([tile.shape for tile in self.tiles])

    @cached_property
    def reach(self) -> Indices:
        """(ndim,): a seam's first search range, in pixels to each side along each axis."""
        shape = self.shapes.min(0)
        reach: Indices = np.minimum(np.maximum(shape[-2:].max() // 24, 12), shape // 4)
        return reach

    @cached_property
    def pairs(self) -> Indices:
        """(n_seams, 2): the tiles that share a side by their stage positions, the lower first."""
        from scipy.spatial import KDTree

        count, ndim = self.stage.shape
        centres = (self.stage + self.shapes / 2) / self.shapes.max(0)
        neighbours = 2 * ndim + 2**ndim  # at a tile's faces and corners
        nearest = KDTree(centres).query(centres, min(count, neighbours + 1))[1]
        first, second = np.broadcast_arrays(np.arange(count)[:, None], nearest)
        codes = np.unique(np.minimum(first, second) * count + np.maximum(first, second))
        pairs = np.column_stack(np.divmod(codes, count))
        ends = (self.stage + self.shapes)[pairs].min(1)
        shares = np.sort((ends - self.stage[pairs].max(1)) / self.shapes[pairs].min(1))
        touching = (shares[:, 0] > 0) & (pairs[:, 0] != pairs[:, 1])
        sides = touching & (shares[:, 1:].prod(1) >= self.least_face)
        part = np.array(DisjointSet(count, pairs[sides].tolist()).roots)
        kept: Indices = pairs[sides | (touching & (part[pairs[:, 0]] != part[pairs[:, 1]]))]
        return kept

    def offsets(self, positions: Floats) -> Floats:
        """Give each seam's offset, if the tiles lie at some positions.

        Parameters
        ----------
        positions : ndarray of float64, shape (n_tiles, ndim)
            Each tile's first pixel, in pixels.

        Returns
        -------
        offsets : ndarray of float64, shape (n_seams, ndim)
            For each of `pairs`, the second tile's position less the first's.

        Examples
        --------
        >>> scan = Scan([Image(np.zeros((100, 100)))] * 2, np.array([[0.0, 0], [0, 90]]))
        >>> scan.offsets(scan.stage).tolist()
        [[0.0, 90.0]]
        """
        return positions[self.pairs[:, 1]] - positions[self.pairs[:, 0]]

    def boxes(
        self, pair: Sequence[int], low: Iterable[float], high: Iterable[float]
    ) -> tuple[Box, Box]:
        """Find the part of each of two tiles that can overlap, over a range of offsets.

        Parameters
        ----------
        pair : (int, int)
            The indices of the tiles.
        low, high : iterable of float, length ndim
            The least and greatest offset of the second tile from the first, in pixels.

        Returns
        -------
        first, second : tuple of slice
            A box in each tile's own indices. It may be empty.

        Examples
        --------
        >>> scan = Scan([Image(np.zeros((100, 100)))] * 2, np.array([[0.0, 0], [0, 90]]))
        >>> [box[1] for box in scan.boxes((0, 1), [0, 85], [0, 95])]
        [slice(85, 100, None), slice(0, 15, None)]
        """
        first, second = [], []
        for a, b, lo, hi in zip(*(self.tiles[t].shape for t in pair), low, high, strict=True):
            lo, hi = math.floor(lo), math.ceil(hi)
            first.append(slice(max(0, lo), max(0, lo, min(a, hi + b))))
            second.append(slice(max(0, -hi), max(0, -hi, min(b, a - lo))))
        return tuple(first), tuple(second)

    def overlap(self, pair: Sequence[int], offset: Floats) -> tuple[tuple[Box, Box], list[int]]:
        """Find the part that two tiles share at an offset.

        Parameters
        ----------
        pair : (int, int)
            The indices of the tiles.
        offset : ndarray of float64, shape (ndim,)
            The second tile's position less the first's. It is rounded to whole pixels.

        Returns
        -------
        boxes : (tuple of slice, tuple of slice)
            A box in each tile's own indices.
        shape : list of int
            The shape of both boxes.

        Examples
        --------
        >>> scan = Scan([Image(np.zeros((100, 100)))] * 2, np.array([[0.0, 0], [0, 90]]))
        >>> scan.overlap((0, 1), np.array([2.2, 89.9]))[1]
        [98, 10]
        """
        whole = np.rint(offset).tolist()
        boxes = self.boxes(pair, whole, whole)
        return boxes, [each.stop - each.start for each in boxes[0]]

    def grey(self, index: int, box: Box) -> Pixels:
        """Read a part of a tile, in the channel to place by.

        Parameters
        ----------
        index : int
            The tile.
        box : tuple of slice
            The part, in the tile's indices.

        Returns
        -------
        pixels : ndarray of float32, shaped like the box
            Less the part's `Image.value_offset`, and with what is missing filled in smoothly. Do
            not write to it.
        """
        part = self.tiles[index].cropped(box)
        pixels = part.grey(self.channel, offset=part.value_offset(self.channel))
        if (part.dtype.kind == "f" or part.usable is not None) and not filters.is_complete(pixels):
            pixels = pixels.copy()
            filters.inpaint(pixels)
        return pixels


def _flattened(stack: Image, channel: int | None) -> Image:
    def make(box: Box) -> Image:
        return Image(stack.cropped((slice(0, stack.shape[0]), *box)).grey(channel).mean(0))

    plane = Image(np.empty((1, 1), np.float32)).computed(Grid(stack.shape[1:], np.eye(3)), make)
    return plane if stack.is_lazy else plane.loaded()
