"""The peaks of two tiles' normalised cross-correlation, from coarse to a fraction of a pixel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from jrf import filters, kernels
from jrf.core.arrays import Box, Floats, Pixels
from jrf.stitching.settings import STITCHING
from jrf.ties import Match, Scan

Halvings = list[list[int]]  # for each reduction, its step along each axis


@dataclass(frozen=True)
class Peak:
    offset: Floats
    odds: float


def matches(
    scan: Scan, pair: Sequence[int], centre: Floats, search_range: Floats, known: Sequence[Match]
) -> list[Match]:
    """The likely offsets within `search_range` of `centre` that are not known, the best first."""
    found: list[Match] = []
    for peak in search(scan, pair, centre - search_range, centre + search_range):
        match = _is_new(peak.offset, [*known, *found]) and _refined(scan, pair, peak.offset)
        if match and _is_new(match.offset, [*known, *found]):
            found.append(match)
    return sorted(found, key=lambda match: -match.odds)


def _is_new(offset: Floats, known: Sequence[Match]) -> bool:
    return all(max(map(abs, (offset - other.offset).tolist())) > 1 for other in known)


def search(
    scan: Scan,
    pair: Sequence[int],
    low: Floats,
    high: Floats,
    *,
    budget: int = 1,
    most: int | None = None,
) -> list[Peak]:
    """Peaks to about a pixel. A wide range is searched on smaller images first."""
    first, second = (scan.tiles[tile].shape for tile in pair)
    settings = STITCHING[scan.ndim]
    lows = [max(each, settings.thinnest - n) for each, n in zip(low.tolist(), second, strict=True)]
    highs = [min(each, n - settings.thinnest) for each, n in zip(high.tolist(), first, strict=True)]
    spans = [b - a for a, b in zip(lows, highs, strict=True)]
    if min(spans) < 0:
        return []
    boxes, axes = scan.boxes(pair, lows, highs), range(len(spans))
    extents = [min(a.stop - a.start, b.stop - b.start) for a, b in zip(*boxes, strict=True)]
    halvings = _halvings(extents, spans, budget * settings.shifts)
    steps = [math.prod(each) for each in zip(*halvings, strict=True)]
    origin = [a.start - b.start for a, b in zip(*boxes, strict=True)]
    start = [math.floor((lows[a] - origin[a]) / steps[a]) for a in axes]
    counts = [math.ceil((highs[a] - origin[a]) / steps[a]) - start[a] + 1 for a in axes]
    order = sorted(axes, key=extents.__getitem__)
    here, there = _sides(scan, pair, boxes, halvings, order)
    surface = _correlate(here, there, [start[a] for a in order], [counts[a] for a in order])
    heights, samples = filters.volumes(surface.transpose(0, *(1 + order.index(a) for a in axes)))
    # Samples of a halved image are nearly independent.
    grain = settings.grain / min(math.prod(steps), 2 ** len(steps))
    coarse, peaks = max(steps) > 2 and any(spans[a] > 2 * steps[a] for a in axes), []
    found = sorted(kernels.find_peaks(heights, samples, grain), key=lambda peak: -peak[0])
    for odds, place in found[: most or settings.most_peaks]:
        offset = np.array([origin[a] + (start[a] + place[a - len(steps)]) * steps[a] for a in axes])
        closer = search(scan, pair, offset - steps, offset + steps, most=1) if coarse else None
        peaks += [Peak(offset, odds)] if closer is None else closer
    return peaks


def energies(scan: Scan, pair: Sequence[int], offset: Floats) -> tuple[float, float]:
    """The mean square of the detail in an overlap's plainer side, and in its sides' difference."""
    boxes, extents = scan.overlap(pair, offset)
    if min(extents) < STITCHING[scan.ndim].thinnest:
        return 0.0, 0.0
    a, b = _sides(scan, pair, boxes, [[1] * len(offset)], np.argsort(extents).tolist())
    first, second, apart = (float(np.square(x).mean()) for x in (a, b, a - b))
    return min(first, second), apart


def _sides(
    scan: Scan, pair: Sequence[int], boxes: Sequence[Box], halvings: Halvings, order: list[int]
) -> list[Pixels]:
    return [_detail(scan.grey(*each), halvings, order) for each in zip(pair, boxes, strict=True)]


def _halvings(extents: list[int], spans: list[float], most_shifts: int) -> Halvings:
    """The steps of each reduction, until the shifts are few enough or the images too small."""
    halvings = [[2 if extent >= 24 else 1 for extent in extents]]
    steps = halvings[0]
    while math.prod(s / t + 1 for s, t in zip(spans, steps, strict=True)) > most_shifts:
        halvings.append([2 if e >= 24 * t else 1 for e, t in zip(extents, steps, strict=True)])
        if max(halvings[-1]) == 1:
            return halvings[:-1]
        steps = [s * t for s, t in zip(steps, halvings[-1], strict=True)]
    return halvings


@cache
def _gaussian(sigma: float) -> Pixels:
    return filters.gaussian(sigma, int(2 * sigma)).astype(np.float32)


def _detail(pixels: Pixels, halvings: Halvings, order: list[int]) -> Pixels:
    """A band-pass, with the axes in a new order so that the kernels get long rows."""
    # Less one of its values, a constant leaves exactly nothing.
    pixels = np.subtract(pixels.transpose(order), pixels.flat[0], order="C")
    for steps in halvings:
        taps = [filters.BINOMIAL] * pixels.ndim
        pixels = filters.correlate(pixels, taps, steps=[steps[axis] for axis in order])
    pixels -= filters.correlate(pixels, [_gaussian(4 / halvings[0][axis]) for axis in order])
    return pixels


def _correlate(a: Pixels, b: Pixels, start: list[int], counts: list[int]) -> Floats:
    """(2, *counts): the correlation with b's first pixel at each place in a, and its samples."""
    out = np.empty((2, *counts))
    z, y, x = (0, *start)[-3:]
    kernels.correlate_shifts(filters.volume(a), filters.volume(b), z, y, x, filters.volumes(out))
    return out


def _refined(scan: Scan, pair: Sequence[int], near: Floats) -> Match | None:
    """The peak of a polynomial through the correlations at whole shifts."""
    ndim, whole, radius = len(near), np.rint(near), STITCHING[scan.ndim].radius
    for _ in range(3):
        boxes, extents = scan.overlap(pair, whole)
        if min(extents) < STITCHING[scan.ndim].thinnest:
            return None
        order = sorted(range(ndim), key=extents.__getitem__)
        a, b = _sides(scan, pair, boxes, [[1] * ndim], order)
        # Each tile's middle against the other tile: noise biases the two in opposite ways.
        inner, shifts = (slice(radius, -radius),) * ndim, ([0] * ndim, [2 * radius + 1] * ndim)
        forth = _correlate(a, b[inner].copy(), *shifts)
        back = _correlate(b, a[inner].copy(), *shifts)
        surface = (forth[0] + np.flip(back[0])) / 2
        surface = surface.transpose([order.index(axis) for axis in range(ndim)])
        best = int(surface.argmax())
        if surface.flat[best] <= max(1.01 * (middle := surface[(radius,) * ndim]), middle):
            break
        whole += np.array(np.unravel_index(best, surface.shape)) - radius
    else:
        return None
    place, curvature = np.empty(ndim), np.empty((ndim, ndim))
    height = kernels.refine_peak(filters.volume(surface), _derivatives(radius), place, curvature)
    count = forth[1].flat[0] / STITCHING[ndim].grain
    odds = kernels.peak_odds(height, count)
    if odds <= 0:
        return None
    height = min(height, 0.9999)
    strengths, axes = np.linalg.eigh(curvature * (count * height / (1 - height**2)))
    strengths = 1 / (1 / np.maximum(strengths, 1e-6) + STITCHING[ndim].least_error ** 2)
    return Match(whole + place, axes * strengths @ axes.T, odds)


@cache
def _derivatives(radius: int) -> Floats:
    """(3, sample, power): each sample's Lagrange polynomial, with its slope and its curvature."""
    powers = np.arange(2 * radius + 1)
    basis = np.linalg.inv(np.vander(powers - radius, increasing=True)).T
    derive = np.diag(powers[1:], -1)
    return np.array([basis, basis @ derive, basis @ derive @ derive])
