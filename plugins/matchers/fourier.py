"""Exhaustive search on edge directions: all shifts by FFT, at each of many rotations and scales."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from jrf import Pair, Workers, filters, geometry
from jrf.core.arrays import Array, Floats

Peak = tuple[float, Floats]  # its height, and its matrix


@dataclass(frozen=True)
class _Sweep:
    """How finely and how far to look."""

    side: int  # of the grid, in samples
    shift: float  # as a share of the size
    angle: float  # radians
    scale: float = 0.0  # the logarithm of the factor
    keep: int = 3  # proposals
    fine: bool = False  # for cloud and night, where the mean direction nearby is needed too


SWEEPS = {
    2: (
        _Sweep(512, 0.05, 0, keep=1, fine=True),
        _Sweep(80, 1, np.pi),
        _Sweep(48, 1, np.pi, 0.7, 5),
        _Sweep(176, 0.15, 0.44, fine=True),
    ),
    3: (_Sweep(16, 0.3, 0.8), _Sweep(16, 1, np.pi)),
}


@dataclass(frozen=True)
class Fourier:
    """It finds any rotation and shift, in 2-D and 3-D, even where only broad shapes are shared.

    Examples
    --------
    >>> from jrf.testing import check_matcher
    >>> check_matcher(Fourier(), ndims=[2])
    """

    effort: float = 30

    def propose(self, pair: Pair, motions: Collection[str], workers: Workers) -> Iterator[Floats]:
        """Give each sweep's highest peaks. The parameters are those of `jrf.Matcher.propose`."""
        sides = np.ptp(pair.boxes, axis=1).prod(1) ** (1 / pair.ndim)
        for sweep in SWEEPS[pair.ndim]:
            if sweep.scale and "zoom" not in motions:
                continue
            step = 6 / sweep.side  # half a step moves a typical point by about one sample
            scales, ratio = np.exp(_ticks(sweep.scale, step)), sides[1] / sides[0]
            rotations = _rotations(pair.ndim, sweep.angle * ("turn" in motions), step)
            found: list[Peak] = []
            if (
                "zoom" in motions and sweep.angle and abs(math.log(ratio)) > step / 2
            ):  # as if of one view
                found += _search(pair, sweep, rotations, ratio * scales, workers)
            if not found or not sweep.scale:
                found += _search(pair, sweep, rotations, scales, workers)
            yield from _distinct(found, pair, 4 * sides[1] / sweep.side, sweep.keep)


def _distinct(peaks: list[Peak], pair: Pair, gap: float, count: int) -> Iterator[Floats]:
    """The highest that place the image at least `gap` apart."""
    low, high = pair.boxes[0]
    points, kept = low + geometry.lattice((2,) * pair.ndim) * (high - low), list[Floats]()
    for _, matrix in sorted(peaks, key=lambda peak: -peak[0]):
        moved = geometry.apply(matrix, points)
        if all(np.linalg.norm(moved - each, axis=1).mean() > gap for each in kept):
            kept.append(moved)
            yield matrix
            if len(kept) == count:
                return


def _search(
    pair: Pair, sweep: _Sweep, rotations: Floats, scales: Floats, workers: Workers
) -> list[Peak]:
    """The moving image is rotated and the fixed one scaled, so each is transformed only once."""
    from scipy import fft  # slow to import, and most groups need no search

    axes, ones = tuple(range(-pair.ndim, 0)), np.ones(pair.ndim)
    spacing, shapes, own = _grids(pair, sweep, scales)
    apart = (own + shapes[len(shapes) // 2]) / 2 * (1 + min(sweep.shift, 0.4))
    size = [fft.next_fast_len(int(n), True) for n in np.max([own, shapes[-1], apart], 0)]

    def spectrum(index: int, linear: Floats, shape: Floats) -> tuple[Array, Floats]:
        centred = geometry.scaling(spacing * ones, -spacing * (shape - 1) / 2)
        to_frame = geometry.scaling(ones, pair.boxes[index].mean(0)) @ linear @ centred
        values = pair.read(index, to_frame, tuple(shape.astype(int)))
        field = filters.directions(values, centred=not sweep.fine)
        field /= np.sqrt(np.vdot(field, field)) + 1e-9
        return fft.rfftn(field, size, axes), to_frame

    spectra, from_frame, middles = [], [], (own - shapes) / 2
    for scale, shape in zip(scales, shapes, strict=True):
        each, to_frame = spectrum(0, geometry.scaling(ones / scale), shape)
        spectra.append(each.conj() * np.float32(max(shape.prod(), own.prod()) ** 0.5))
        from_frame.append(np.linalg.inv(to_frame))
    fixed, halves = np.stack(spectra, 1), np.divide(size, 2)

    def from_middle(indices: Array, scale: int) -> Floats:
        """The lags at indices of a surface, less that which puts centre on centre."""
        return np.asarray((indices - middles[scale] + halves) % size - halves)

    farthest = min(sweep.shift * own.max(), pair.max_shift / spacing + 0.5)
    lags = from_middle(np.moveaxis(np.indices(size), 0, -1), 0)
    allowed = (np.abs(lags).max(-1) <= farthest) | (farthest >= own.max())

    def peak(rotation: Floats) -> Peak:
        moving, to_frame = spectrum(1, rotation, own)
        total = sum(map(np.multiply, fixed[1:], moving[1:]), fixed[0] * moving[0])
        surfaces = fft.irfftn(total, size, axes) * allowed
        scale, *best = map(int, np.unravel_index(surfaces.argmax(), surfaces.shape))
        shift = geometry.scaling(ones, from_middle(np.array(best), scale) + middles[scale])
        return float(surfaces[scale, *best]), to_frame @ shift @ from_frame[scale]

    return workers.map(peak, list(rotations))


def _grids(pair: Pair, sweep: _Sweep, scales: Floats) -> tuple[float, Floats, Floats]:
    """The samples' spacing, the fixed image's shape at each scale, and the moving one's."""
    lengths, usual = np.ptp(pair.boxes, axis=1), float(np.median(scales))
    sides = lengths.prod(1) ** (1 / pair.ndim) * [usual, 1]
    finest = min(pair.pixels[0] * usual, pair.pixels[1])
    spacing = max(finest, sides.min() / sweep.side, sides.max() / (3 * sweep.side))
    own = np.maximum(lengths[1] // spacing, 2) + 1
    if sweep.angle > 1:  # room for an oblong image to turn in
        own = np.maximum(own, min(sides[1] / spacing, 2 * own.min())).round()
    return spacing, np.maximum(np.outer(scales, lengths[0]) // spacing, 2) + 1, own


def _ticks(most: float, step: float) -> Floats:
    return step * np.arange(-(most // step), most // step + 1)


def _rotations(ndim: int, most: float, step: float) -> Floats:
    from scipy.linalg import expm

    basis = geometry.generators("turn", ndim)
    nodes = np.array(list(product(_ticks(most, step), repeat=len(basis))))
    return np.asarray(expm(np.tensordot(nodes[np.linalg.norm(nodes, axis=1) <= most], basis, 1)))
