"""The peaks of two tiles' normalised cross-correlation, from coarse to a fraction of a pixel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from jrf import filters, kernels
from jrf.arrays import Floats, Pixels
from jrf.stitching.scan import Match, Scan

THINNEST = 7  # overlap, in pixels
MOST_PEAKS = 4
SHIFTS = {2: 700, 3: 2500}  # that one search compares
GRAIN = {2: 7, 3: 18}  # the samples of band-passed noise that count as one
RADIUS = {2: 3, 3: 2}  # of the surface that is interpolated
LEAST_ERROR = 0.01  # pixels


@dataclass(frozen=True)
class Peak:
    offset: Floats
    odds: float


def matches(scan: Scan, pair: Sequence[int], centre: Floats, reach: Floats) -> list[Match]:
    """The likely offsets within `reach` of `centre`, the best first."""
    found: list[Match] = []
    for peak in search(scan, pair, centre - reach, centre + reach):
        match = _refined(scan, pair, peak.offset)
        if match and is_new(match, found):
            found.append(match)
    return sorted(found, key=lambda match: -match.odds)


def is_new(match: Match, known: Sequence[Match]) -> bool:
    """Whether it is another peak than any of those."""
    return all(np.abs(match.offset - other.offset).max() > 1 for other in known)


def search(
    scan: Scan,
    pair: Sequence[int],
    low: Floats,
    high: Floats,
    *,
    effort: int = 1,
    most: int = MOST_PEAKS,
) -> list[Peak]:
    """Peaks to about a pixel. A wide range is searched on smaller images first."""
    first, second = scan.shapes[list(pair)]
    low, high = np.maximum(low, THINNEST - second), np.minimum(high, first - THINNEST)
    if (low > high).any():
        return []
    boxes = scan.boxes(pair, low.tolist(), high.tolist())
    extents = [min(a.stop - a.start, b.stop - b.start) for a, b in zip(*boxes, strict=True)]
    halvings = _halvings(extents, (high - low).tolist(), effort)
    steps = np.prod(halvings, 0)
    origin = np.array([a.start - b.start for a, b in zip(*boxes, strict=True)])
    start, end = np.floor((low - origin) / steps), np.ceil((high - origin) / steps)
    order = np.argsort(extents, kind="stable")
    a, b = _sides(scan, pair, boxes, halvings, order.tolist())
    surface = _correlate(a, b, start[order].tolist(), (end - start + 1)[order].tolist())
    heights, counts = surface.transpose(0, *(1 + order.argsort()))
    # Samples of a halved image are nearly independent.
    odds = _odds(heights, counts * min(steps.prod(), 2 ** len(steps)) / GRAIN[len(steps)])
    peaks = []
    for place, value in _summits(odds, most):
        offset = origin + (start + place) * steps
        if steps.max() > 2 and (high - low > 2 * steps).any():
            closer = search(scan, pair, offset - steps, offset + steps, most=1)
            peaks += closer
        else:
            peaks.append(Peak(offset, value))
    return peaks


def energies(scan: Scan, pair: Sequence[int], offset: Floats) -> tuple[float, float]:
    """The mean square of the detail in an overlap's plainer side, and in its sides' difference."""
    boxes, extents = scan.overlap(pair, offset)
    if min(extents) < THINNEST:
        return 0.0, 0.0
    a, b = _sides(scan, pair, boxes, [[1] * len(offset)], np.argsort(extents).tolist())
    first, second, apart = (float(np.square(x).mean()) for x in (a, b, a - b))
    return min(first, second), apart


def _sides(
    scan: Scan,
    pair: Sequence[int],
    boxes: Sequence[tuple[slice, ...]],
    halvings: list[list[int]],
    order: list[int],
) -> list[Pixels]:
    return [_detail(scan.grey(*each), halvings, order) for each in zip(pair, boxes, strict=True)]


def _halvings(extents: list[int], spans: list[float], effort: int) -> list[list[int]]:
    """The steps of each reduction, until the shifts are few enough or the images too small."""
    halvings = [[2 if extent >= 24 else 1 for extent in extents]]
    steps = halvings[0]
    while math.prod(s / t + 1 for s, t in zip(spans, steps, strict=True)) > (
        effort * SHIFTS[len(spans)]
    ):
        halvings.append([2 if e >= 24 * t else 1 for e, t in zip(extents, steps, strict=True)])
        if max(halvings[-1]) == 1:
            return halvings[:-1]
        steps = [s * t for s, t in zip(steps, halvings[-1], strict=True)]
    return halvings


@cache
def _gaussian(sigma: float) -> Pixels:
    return filters.gaussian(sigma, int(2 * sigma)).astype(np.float32)


def _detail(pixels: Pixels, halvings: list[list[int]], order: list[int]) -> Pixels:
    """A band-pass, with the axes in a new order so that the kernels get long rows."""
    pixels = np.array(pixels.transpose(order), order="C")
    pixels -= pixels.flat[0]  # so that a constant leaves exactly nothing
    for steps in halvings:
        taps = [filters.BINOMIAL] * pixels.ndim
        pixels = filters.correlate(pixels, taps, steps=[steps[axis] for axis in order])
    pixels -= filters.correlate(pixels, [_gaussian(4 / halvings[0][axis]) for axis in order])
    return pixels


def _correlate(a: Pixels, b: Pixels, start: list[float], counts: list[float]) -> Floats:
    """(2, *counts): the correlation with b's first pixel at each place in a, and its samples."""
    out = np.empty((2, *map(int, counts)))
    z, y, x = (0, *map(int, start))[-3:]
    kernels.correlate_shifts(filters.volume(a), filters.volume(b), z, y, x, filters.volumes(out))
    return out


def _odds(height: Floats, count: Floats) -> Floats:
    """Noise sets how high a peak must be. Past that only height counts, as scenes repeat."""
    height = np.clip(height, 0, 0.995)
    clear = np.minimum(height * np.sqrt(count) / 12, 1)
    odds: Floats = clear * (8 + 8 * np.arctanh(height)) - 5
    return odds


def _summits(odds: Floats, most: int) -> list[tuple[Floats, float]]:
    """The local maxima that come near the highest, with their places between the samples."""
    highest, summits = odds.max(), []
    places = np.argwhere(odds > max(0, 0.7 * highest - 1))
    for place in places[np.argsort(-odds[tuple(places.T)], kind="stable")[:200]].tolist():
        value = odds[tuple(place)]
        if odds[tuple(slice(max(i - 1, 0), i + 2) for i in place)].max() > value:
            continue
        exact = np.array(place, float)
        for axis, i in enumerate(place):
            line = odds[(*place[:axis], slice(i - 1, i + 2), *place[axis + 1 :])].tolist()
            if len(line) == 3 and line[0] + line[2] < 2 * value:
                exact[axis] += (line[2] - line[0]) / (4 * value - 2 * line[0] - 2 * line[2])
        summits.append((exact, float(value)))
        if len(summits) == most:
            break
    return summits


def _refined(scan: Scan, pair: Sequence[int], near: Floats) -> Match | None:
    """The summit of a polynomial through the correlations at whole shifts."""
    ndim, whole = len(near), np.rint(near)
    for _ in range(3):
        boxes, extents = scan.overlap(pair, whole)
        if min(extents) < THINNEST:
            return None
        order, radius = np.argsort(extents, kind="stable"), RADIUS[ndim]
        a, b = _sides(scan, pair, boxes, [[1] * ndim], order.tolist())
        # Each tile's middle against the other tile: noise biases the two in opposite ways.
        inner, start, size = (slice(radius, -radius),) * ndim, [0.0] * ndim, [2.0 * radius + 1]
        forth = _correlate(a, np.ascontiguousarray(b[inner]), start, size * ndim)
        back = _correlate(b, np.ascontiguousarray(a[inner]), start, size * ndim)
        surface = ((forth[0] + np.flip(back[0])) / 2).transpose(order.argsort())
        shift = np.array(np.unravel_index(surface.argmax(), surface.shape)) - radius
        if not shift.any() or surface.max() <= 1.01 * surface[(radius,) * ndim]:
            break
        whole += shift
    else:
        return None
    place, height, curvature = _summit(surface)
    count = forth[1].max() / GRAIN[ndim]
    odds = float(_odds(np.array(height), count))
    if odds <= 0:
        return None
    height = min(height, 0.9999)
    strengths, axes = np.linalg.eigh(curvature * (count * height / (1 - height**2)))
    strengths = 1 / (1 / np.maximum(strengths, 1e-6) + LEAST_ERROR**2)
    return Match(whole + place, axes * strengths @ axes.T, odds)


@cache
def _derivatives(radius: int) -> Floats:
    """(3, sample, power): each sample's Lagrange polynomial, with its slope and its curvature."""
    powers = np.arange(2 * radius + 1)
    basis = np.linalg.inv(np.vander(powers - radius, increasing=True)).T
    derive = np.diag(powers[1:], -1)
    return np.array([basis, basis @ derive, basis @ derive @ derive])


def _summit(surface: Floats) -> tuple[Floats, float, Floats]:
    """Newton's method from the centre: the place, the height, and minus the Hessian."""
    ndim, basis = surface.ndim, _derivatives(len(surface) // 2)
    place, units = np.zeros(ndim), np.eye(ndim, dtype=int)
    twice = tuple(units[:, None] + units[:, :, None])
    for _ in range(2):
        table = surface  # ends with an axis for the order of the derivative along each axis
        for x in place.tolist():
            table = table.reshape(len(surface), -1).T @ (basis @ x ** np.arange(len(surface))).T
        table = table.reshape((3,) * ndim)
        curvature = -table[twice]
        damping = 1e-3 * abs(curvature.trace()) + 1e-12
        step = np.linalg.solve(curvature + damping * units, table[tuple(units)])
        place = np.minimum(np.maximum(place + step, -1), 1)
    return place, float(table.flat[0]), curvature
