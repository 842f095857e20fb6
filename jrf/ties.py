"""Tie points: how they are measured and fitted, and what a placement is given and returns."""

import copy
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jrf import filters, geometry, kernels
from jrf.core.arrays import Box, Floats, Indices, Pixels, Shape
from jrf.core.components import DisjointSet
from jrf.core.grid import Grid
from jrf.core.image import SHORTEST_AXIS, Image


@dataclass(frozen=True, eq=False)
class Ties:
    """Points of one image, with the places where they match in another. Some may be outliers.

    Attributes
    ----------
    source, target : ndarray of float64, shape (n, ndim)
        The points in the fixed image and in the moving one.
    precision : ndarray of float64, shape (n, ndim, ndim)
        The inverse of each target's covariance.
    log_odds : ndarray of float64, shape (n,)
        That each is more than chance.
    region : ndarray of int, shape (n,)
        Ties of one region are rival matches of one patch.

    Examples
    --------
    >>> points = np.random.default_rng(0).uniform(0, 100, (20, 2))
    >>> targets = points + [3, -4]
    >>> targets[0] = 0
    >>> Ties.between(points, targets).fit({"shift"})[:2, 2].round(2).tolist()
    [3.0, -4.0]
    """

    source: Floats
    target: Floats
    precision: Floats
    log_odds: Floats
    region: Indices

    @classmethod
    def between(cls, source: ArrayLike, target: ArrayLike, error: float = 1.0) -> Self:
        """Make ties that are alike in all but their places.

        Parameters
        ----------
        source, target : array_like, shape (n, ndim)
        error : float, default 1
            An inlier's standard error along each axis.

        Returns
        -------
        ties : Ties
        """
        first, second = np.asarray(source, float), np.asarray(target, float)
        count, ndim = first.shape
        precision = np.broadcast_to(np.eye(ndim) / error**2, (count, ndim, ndim))
        return cls(first, second, precision, np.zeros(count), np.arange(count))

    def __len__(self) -> int:
        return len(self.source)

    def solve(
        self, slopes: Floats, residuals: Floats, ridge: Floats, error: float
    ) -> tuple[Floats, Floats]:
        """Robust least squares, with a tolerance that narrows down to `error`.

        Parameters
        ----------
        slopes : ndarray of float64, shape (n, ndim, n_parameters)
            How each parameter moves each tie.
        residuals : ndarray of float64, shape (n, ndim)
        ridge : ndarray of float64, shape (n_parameters, n_parameters)
            The precision of a prior about 0.
        error : float
            The usual residual of an inlier.

        Returns
        -------
        step : ndarray of float64, shape (n_parameters,)
        weights : ndarray of float64, shape (n, ndim, ndim)
            Each tie's precision, lowered by how likely it is to be an outlier.
        """
        left, rows = residuals, slopes.reshape(-1, len(ridge))
        total = np.einsum("nii->n", self.precision)
        chances, weighted = self._chances, self.precision @ slopes
        for tolerance in (6, 4, 2.5, 1.5, 1):
            widened = 1 / (1 + (tolerance * error) ** 2 * total)
            distance2 = np.einsum("ni,nij,nj->n", left, self.precision, left) * widened
            shares = (chances * widened / (1 + distance2 / 2) ** 2)[:, None, None]
            own = (shares * weighted).reshape(rows.shape)
            step = np.linalg.solve(own.T @ rows + ridge, residuals.ravel() @ own)
            left = residuals - (rows @ step).reshape(left.shape)
        return step, shares * self.precision

    @property
    def _chances(self) -> Floats:
        chances: Floats = 1 / (1 + np.exp(-self.log_odds.clip(-9, 9)))
        return chances

    def fit(self, motions: Collection[str], start: Floats | None = None) -> Floats:
        """Find the matrix that takes the sources to their targets, whatever the outliers.

        Parameters
        ----------
        motions : collection of str
            What the matrix may do, in the words of `jrf.LinearModel`.
        start : ndarray of float64, shape (ndim + 1, ndim + 1), optional
            A matrix that is within a few errors of the inliers. By default RANSAC finds one.

        Returns
        -------
        matrix : ndarray of float64, shape (ndim + 1, ndim + 1)
        """
        ndim = self.source.shape[1]
        if not len(self):
            return np.eye(ndim + 1) if start is None else start
        error = float(np.median(self.precision.trace(axis1=1, axis2=2) / ndim)) ** -0.5
        matrix = self._consensus(motions, 2 * error) if start is None else start
        centre, identity = self.source.mean(0), np.eye(ndim + 1)
        basis = geometry.basis_of(motions, ndim)
        slopes = geometry.velocities(basis, self.source - centre)
        rows = slopes.reshape(-1, len(basis))
        basis = geometry.scaling([1] * ndim, centre) @ basis @ geometry.scaling([1] * ndim, -centre)
        residuals = geometry.apply(np.linalg.inv(matrix), self.target) - self.source
        # What the ties do not determine stays as it starts.
        ridge = np.diag((rows * rows).sum(0) / (len(self) * (16 * error) ** 2) + 1e-30)
        step = self.solve(slopes, residuals, ridge, error)[0]
        generator = np.tensordot(step, basis, 1)
        moved: Floats = matrix @ np.linalg.solve(identity - generator / 2, identity + generator / 2)
        return moved / float(moved[-1, :-1] @ centre + moved[-1, -1])

    def _consensus(self, motions: Collection[str], tolerance: float) -> Floats:
        """RANSAC on affine maps through a few ties each, and the nearest fit to its inliers."""
        count, ndim = self.source.shape
        points = np.c_[self.source - self.source.mean(0), np.ones(count)]
        chances = self._chances
        drawn = np.random.default_rng(0).choice(count, (400, ndim + 1), p=chances / chances.sum())
        volumes = (np.linalg.det(x[drawn]) for x in (points, np.c_[self.target, points[:, -1]]))
        usable = np.minimum(*map(np.abs, volumes)) > (4 * tolerance) ** ndim
        if not usable.any():
            return geometry.scaling([1] * ndim, np.median(self.target - self.source, 0))
        maps = np.linalg.solve(points[drawn[usable]], self.target[drawn[usable]])
        gaps = maps.mT @ points.T - self.target.T
        closeness = np.maximum(1 - (gaps * gaps).sum(1) / (2 * tolerance) ** 2, 0)
        inliers = closeness[(closeness @ chances).argmax()] > 0
        return geometry.fit(self.source[inliers], self.target[inliers], motions)


@dataclass(frozen=True)
class Patches:
    """How patches are matched. The real pairs of ``benchmarks/pairs.py`` move with these."""

    side: int = 12  # samples; smaller patches are more, and larger ones each tell more
    radius: int = 7  # samples of search; 15 shifts along a row fill the kernel's lanes
    sparsity: float = 0.7  # of a patch's rms; weaker entries add time and no evidence
    least: float = 0.04  # the rms of a field below which a patch is blank
    sharpness: float = 1.4  # log odds for each standard score; that of a faint match


PATCHES = {2: Patches(), 3: Patches(8, 3, 1.3)}


@dataclass(frozen=True, eq=False)
class PatchMatches:
    """What `match_patches` found. A patch's index is its region in `ties`."""

    centres: Floats
    spacing: float
    neighbours: Indices  # of each patch, with -1 for none
    evidence: Floats  # how many times likelier no shift is than any other; NaN if it is blank
    ties: Ties  # for each patch, the peak nearest to no shift, and then a higher one
    correlation: Floats  # at each of those

    def without(self, regions: Indices) -> "PatchMatches":
        """With these patches taken for blank."""
        evidence, kept = self.evidence.copy(), ~np.isin(self.ties.region, regions)
        evidence[regions] = np.nan
        ties = Ties(*(each[kept] for each in vars(self.ties).values()))
        return replace(self, evidence=evidence, ties=ties, correlation=self.correlation[kept])


def padded(channels: Pixels, settings: Patches) -> Pixels:
    """A field (n_channels, *shape) as `match_patches` takes it: with room to search around it."""
    radius, shape = settings.radius, channels.shape[1:]
    spare = (0, 8, kernels.LANES)[-len(shape) :]  # since the kernel takes whole blocks of shifts
    room = (
        max(n, 2 * settings.side) + 2 * radius + more for n, more in zip(shape, spare, strict=True)
    )
    out = np.zeros((len(channels), *room), np.float32)
    out[:, *(slice(radius, radius + n) for n in shape)] = channels
    return filters.volumes(out)


def match_patches(
    fixed: Pixels,
    moving: Pixels,
    origins: Floats,
    steps: Floats,
    shape: Shape,
    settings: Patches,
    margin: int = 0,
) -> PatchMatches:
    """Match patches that do not overlap, between two `padded` fields.

    The fields hold blocks of one `shape`, one below the other, whose first samples lie at `origins`
    and the rest `steps` apart. Patches keep `margin` samples from a block's border.
    """
    ndim, side = len(shape), settings.side
    starts, corners, neighbours = _layout(shape, len(origins), side, margin)
    evidence, peaks = np.empty(len(corners)), np.empty((len(corners), 2, 14))
    how = side, settings.radius, settings.least, settings.sparsity, settings.sharpness
    inside = corners + np.array([ndim - 2, 1, 1]) * settings.radius
    kernels.match_patches(fixed, moving, inside, *how, evidence, peaks)
    centres = ((starts + (side - 1) / 2) * steps + origins[:, None]).reshape(-1, ndim)
    region, which = np.nonzero(np.isfinite(peaks[..., 0]))
    rows, source = peaks[region, which], centres[region]
    curvature = rows[:, 5:].reshape(-1, 3, 3)[:, -ndim:, -ndim:]
    precision = curvature * (settings.sharpness / np.outer(steps, steps))
    # Chance gives the highest of about e^4 independent standard scores.
    log_odds, target = rows[:, 0].clip(0) ** 2 / 2 - 4, source + rows[:, 5 - ndim : 5] * steps
    ties = Ties(source, target, precision, log_odds, region)
    return PatchMatches(centres, float(steps.max()), neighbours, evidence, ties, rows[:, 1])


@lru_cache(64)
def _layout(shape: Shape, n_blocks: int, side: int, margin: int) -> tuple[Indices, ...]:
    """The patches' first samples in a block and in the field, and their neighbours."""
    ndim, counts = len(shape), [max(1, (n - 2 * margin) // side) for n in shape]
    cells = np.indices((n_blocks, *counts)).reshape(ndim + 1, -1).T
    pitch = np.maximum(np.array(shape) - 2 * margin - side, 0) / np.maximum(np.array(counts) - 1, 1)
    starts = (margin + cells[:, 1:] * pitch).astype(np.intp)
    corners = np.pad(
        starts + np.outer(cells[:, 0], np.eye(ndim, dtype=int)[0] * shape[0]),
        ((0, 0), (3 - ndim, 0)),
    )
    index = np.pad(
        np.arange(len(cells)).reshape(n_blocks, *counts),
        [(0, 0)] + [(1, 1)] * ndim,
        constant_values=-1,
    )
    around = [
        index[cells[:, 0], *(cells[:, 1:] + step).T]
        for step in np.ndindex((3,) * ndim)
        if set(step) != {1}
    ]
    return starts[: len(starts) // n_blocks], corners, np.column_stack(around)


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
