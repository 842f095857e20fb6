"""Corners of the edge directions, described so that contrast and rotation do not matter."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from jrf import Pair, Ties, Workers, filters, geometry
from jrf.core.arrays import Array, Pixels

FEWEST = 10  # keypoints in an image; half as many must agree
SMALLEST = 24  # samples along an axis, at the coarsest scale


@dataclass(frozen=True)
class Keypoints:
    """It finds any rotation, a change of scale of up to about 3, and perspective. It is 2-D only.

    Points, and the similarities that they imply, are complex numbers: row + 1j * column.

    Attributes
    ----------
    side : int
        Of the finest grid over each image, in samples.
    n_scales : int
        Each is coarser than the last by the root of 2.
    count : int
        The keypoints at the finest scale.
    cells, cell : int, float
        A descriptor's cells along an axis, and the distance between them.
    wide : float
        The sigma of the window that gives a keypoint its orientation.
    seeds : int
        The best matches, each of which is asked how many others agree with its similarity.
    keep : int
        The most proposals.

    Examples
    --------
    >>> from jrf.testing import check_matcher
    >>> check_matcher(Keypoints(), ndims=[2])
    """

    effort: float = 10
    side: int = 256
    n_scales: int = 4
    count: int = 400
    cells: int = 5
    cell: float = 3
    wide: float = 5
    seeds: int = 200
    keep: int = 2

    def propose(self, pair: Pair, motions: Collection[str], workers: Workers) -> Iterator[Ties]:
        """Give sets of matches that agree. The parameters are those of `jrf.Matcher.propose`."""
        if pair.ndim != 2:
            return
        fixed, moving = workers.map(lambda index: self._keypoints(pair, index), (0, 1))
        if not (fixed and moving and min(len(fixed[0]), len(moving[0])) >= FEWEST):
            return
        source, target, linear, size = _matched(fixed, moving)
        seeds = slice(self.seeds)
        spans = source - source[seeds, None]
        lengths = np.abs(spans)
        gaps = np.abs((target - target[seeds, None]) / linear[seeds, None] - spans)
        agree = (gaps < 0.3 * lengths + size) & (np.abs(linear / linear[seeds, None] - 1) < 0.5)
        # Distant matches agree by chance more often, since their tolerance is wider.
        votes = agree / (1 + lengths * (12 / lengths.max()))
        for _ in range(self.keep):
            best = votes.sum(1).argmax()
            chosen = np.flatnonzero(agree[best])
            if len(chosen) < FEWEST / 2:
                return
            error = float(np.median(size[chosen]) * abs(linear[best]))
            # The other matches come too, since a fit to these may explain more of them.
            ties = Ties.between(
                np.c_[source.real, source.imag], np.c_[target.real, target.imag], error
            )
            yield replace(ties, log_odds=np.where(agree[best], 3.0, -3.0))
            votes[:, chosen] = 0

    def _keypoints(self, pair: Pair, index: int) -> list[Array]:
        """An image's places and axes in the frame, and its descriptors; nothing if it is tiny."""
        low, high = pair.boxes[index]
        first, found = max(pair.pixels[index], float(np.prod(high - low)) ** 0.5 / self.side), []
        for spacing in first * 2 ** (np.arange(self.n_scales) / 2):
            shape = tuple(((high - low) / spacing + 1).astype(int).tolist())
            if min(shape) < SMALLEST:
                break
            harmonics = _harmonics(pair.read(index, geometry.scaling([spacing] * 2, low), shape))
            places, axes = self._corners(harmonics, int(self.count * first / spacing))
            descriptors = self._descriptors(harmonics, places, axes)
            found.append((places * 2 * spacing + complex(*low), axes * 2 * spacing, descriptors))
        return [np.concatenate(each) for each in zip(*found, strict=True)]

    def _corners(self, harmonics: Pixels, count: int) -> tuple[Array, Array]:
        """Where edges of several directions meet, and the main direction around each."""
        strength = harmonics[4] - np.sqrt(harmonics[0] ** 2 + harmonics[1] ** 2)
        top = filters.local_maximum(strength)
        y, x = np.nonzero((strength[1:-1, 1:-1] >= top) & (top > 0.01))
        best = np.argsort(-top[y, x], kind="stable")[:count]
        y, x = y[best] + 1, x[best] + 1
        taps = [filters.gaussian(self.wide, int(2 * self.wide))] * 2
        cosine, sine = (filters.correlate(each, taps)[y, x] for each in harmonics[:2])
        axes = np.sqrt(cosine + 1j * sine + 1e-9)
        return (y + 1j * x).astype(np.complex64), axes / np.abs(axes)

    def _descriptors(self, harmonics: Pixels, places: Array, axes: Array) -> Pixels:
        """(n, n_cells, 4): the harmonics in each keypoint's own axes."""
        ticks = (np.arange(self.cells) - (self.cells - 1) / 2) * self.cell
        offsets = (ticks[:, None] + 1j * ticks).ravel().astype(np.complex64)
        margin, (rows, columns) = int(self.cells * self.cell), harmonics.shape[1:]
        table = np.zeros((rows + 2 * margin, columns + 2 * margin, 4), np.float32)
        table[margin:-margin, margin:-margin] = np.moveaxis(harmonics[:4], 0, -1)
        at = places[:, None] + axes[:, None] * offsets + (margin + 0.5) * (1 + 1j)
        flat = at.real.astype(np.intp) * table.shape[1] + at.imag.astype(np.intp)
        cells = table.reshape(-1, 4).take(flat, 0).view(np.complex64)
        cells *= np.stack([axes.conj() ** 2, axes.conj() ** 4], 1)[:, None]
        cells -= 0.5 * cells.mean(1, keepdims=True)  # all keypoints share much of their mean
        values = cells.view(np.float32)
        lengths = np.sqrt(np.einsum("nij,nij->n", values, values))[:, None, None]
        # The products of whole numbers add up exactly, and so alike on any number of threads.
        rounded: Pixels = np.rint(values * (256 / (lengths + 1e-6)))
        return rounded


def _harmonics(values: Pixels) -> Pixels:
    """At half the resolution: cos and sin of 2 and of 4 times the edges' angle, and their size."""
    sine, cosine = filters.directions(values, centred=False)
    size = np.sqrt(cosine * cosine + sine * sine)
    scale = 1 / (size + 1e-6)
    terms = cosine, sine, (cosine * cosine - sine * sine) * scale, 2 * cosine * sine * scale, size
    return np.array([filters.correlate(filters.reduce(x), [[0.25, 0.5, 0.25]] * 2) for x in terms])


def _matched(fixed: list[Array], moving: list[Array]) -> tuple[Array, Array, Array, Array]:
    """Each fixed keypoint and its nearest, the best first; their similarity; and its size."""
    (here, axes, own), (there, others, theirs) = fixed, moving
    # An edge direction gives an axis only up to a half turn, which reverses the cells.
    both = np.concatenate([theirs, theirs[:, ::-1]]).reshape(2 * len(there), -1)
    likeness = own.reshape(len(here), -1) @ both.T
    nearest = likeness.argmax(1)
    order = np.argsort(-likeness[np.arange(len(here)), nearest], kind="stable")
    linear = np.concatenate([others, -others])[nearest[order]] / axes[order]
    return here[order], np.tile(there, 2)[nearest[order]], linear, np.abs(axes[order])
