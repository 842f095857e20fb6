"""Gains and the flat field, from what overlapping tiles say of the same places.

A tile is ``dark + gain * flat * (scene - dark)``. Log flat is a polynomial in the last two axes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jrf import filters, geometry
from jrf.core.arrays import Floats, Indices, Pixels, Shape
from jrf.core.image import Image
from jrf.core.threads import SERIAL, Workers
from jrf.errors import InputError
from jrf.geometry import MatrixMap
from jrf.io import inputs
from jrf.io.inputs import ImageLike
from jrf.resampling.resample import sample
from jrf.stitching.settings import FLAT_FIELD
from jrf.ties import Scan

DEGREE = len(FLAT_FIELD.power_spreads)
POWERS = np.array([(i, d - i) for d in range(1, DEGREE + 1) for i in range(d + 1)])
HELD = 1e-7  # the spread of what is not estimated


@dataclass(frozen=True)
class Shading:
    """One channel's correction. `flat` is a supplied field, which the polynomial multiplies."""

    gains: Floats
    coefficients: Floats
    dark: float = 0.0
    flat: Pixels | None = None
    channel: int = 0

    @classmethod
    def none(cls, count: int) -> Self:
        return cls(np.ones(count), np.zeros(len(POWERS)))

    def corrected(self, pixels: Pixels, tile: int, shape: Shape, box: tuple[slice, ...]) -> Pixels:
        """A part of a tile as an even camera would have seen it."""
        if self.coefficients.any():
            factor = _evening(self.coefficients.tobytes(), shape[-2:])[box[-2:]]
        else:
            factor = np.ones((1, 1), np.float32)
        if self.flat is not None:
            factor = factor / self.flat[box[-self.flat.ndim :]]
        even: Pixels = pixels - np.float32(self.dark)
        even *= factor / np.float32(self.gains[tile])
        even += np.float32(self.dark)
        return even


def estimate(scan: Scan, given: Shading, *, gains: bool, flat: bool, workers: Workers) -> Shading:
    """In a scan whose positions are right, what `given` leaves to be corrected."""
    jobs = zip(scan.pairs.tolist(), scan.offsets(scan.stage), strict=True)
    blocks = [each for each in workers.map(lambda job: _blocks(scan, given, *job), jobs) if each]
    if not blocks:
        return given
    tiles, means, basis = (np.concatenate(each) for each in zip(*blocks, strict=True))
    # Such gaps come from a dropped frame, and signed values such as heights are not light.
    known = means.max(1) < FLAT_FIELD.largest_ratio * means.min(1)
    if not known.any() or np.nanquantile(means, 0.02) < -0.05 * means[known].mean():
        return given
    tiles, means, basis = tiles[known], means[known], basis[known]
    spreads = np.full(len(scan.tiles) + len(POWERS) + 1, HELD)  # gains, coefficients, dark level
    if gains:
        spreads[: len(scan.tiles)] = FLAT_FIELD.gain_spreads[1]
    if flat:
        spreads[len(scan.tiles) : -1] = np.take(FLAT_FIELD.power_spreads, POWERS.sum(1) - 1)
        spreads[-1] = 0.3 if gains else HELD
    level = means.mean()
    values = _fit(tiles, means / level, basis, spreads)
    logs, coefficients = values[: len(scan.tiles)], values[len(scan.tiles) : -1]
    if gains:
        _settle_ramps(scan, logs, coefficients)
    # The flat field keeps a tile's mean, where even powers of x average to 1 / (power + 1).
    mean = coefficients @ np.where(POWERS % 2, 0, 1 / (POWERS + 1)).prod(1)
    factors = given.gains * np.exp(logs - mean)
    return replace(given, gains=factors, coefficients=coefficients, dark=level * values[-1])


def block_means(pixels: Pixels, edges: list[Indices]) -> Floats:
    """Between the edges along the last two axes, and over all of a volume's depth."""
    plane = pixels if pixels.ndim == 2 else pixels.mean(0)
    sums = np.add.reduceat(np.add.reduceat(plane, edges[1][:-1], 1), edges[0][:-1], 0)
    return np.asarray(sums / np.outer(*map(np.diff, edges)))


def _settle_ramps(scan: Scan, logs: Floats, coefficients: Floats) -> None:
    """Overlaps cannot tell a slope of the flat field from a ramp in the gains.

    The fit calls it all slope. That is undone in place where the gains' scatter explains it.
    """
    centres = (2 * scan.stage + scan.shapes)[:, -2:] / scan.shapes.mean(0)[-2:]
    scatter = logs.std()
    for axis, places in enumerate((centres - centres.mean(0)).T):
        # The slope between opposite overlaps, which lie at about 0.9 from the centre.
        along, across = POWERS[:, axis], POWERS[:, 1 - axis]
        slope = coefficients @ (along % 2 * 0.9 ** (along - 1) * (1 - across % 2) / (across + 1))
        if abs(slope) * np.linalg.norm(places) < 3.5 * scatter:
            logs -= slope * places
            coefficients[1 - axis] -= slope


@lru_cache(4)
def _evening(coefficients: bytes, shape: Shape) -> Pixels:
    """One over the polynomial's flat field, which all tiles of a shape share."""
    y, x = (_powers(np.arange(length), length) for length in shape)
    table = np.zeros((DEGREE + 1, DEGREE + 1))
    table[tuple(POWERS.T)] = np.frombuffer(coefficients)
    rows = np.einsum("yi,ij->yj", y, -table).astype(np.float32)
    evening: Pixels = np.exp(np.einsum("yj,jx->yx", rows, np.ascontiguousarray(x.T, np.float32)))
    return evening


def _powers(indices: Floats | Indices, length: int) -> Floats:
    return np.vander((2 * indices + 1) / length - 1, DEGREE + 1, increasing=True)


def _blocks(
    scan: Scan, given: Shading, pair: list[int], offset: Floats
) -> tuple[Indices, Floats, Floats] | None:
    """For each block of an overlap: the tiles, their means, and the polynomial's terms' gap."""
    boxes, extents = scan.overlap(pair, offset)
    if min(extents) < 1:
        return None
    share = min(1, FLAT_FIELD.most_blocks / len(scan.pairs) / math.prod(FLAT_FIELD.blocks)) ** 0.5
    blocks = np.multiply(FLAT_FIELD.blocks, share).round().astype(int).clip(2)
    blocks = blocks if extents[-2] < extents[-1] else blocks[::-1]
    counts = np.minimum(blocks, extents[-2:])
    edges = [np.arange(n + 1) * extent // n for n, extent in zip(counts, extents[-2:], strict=True)]
    means, terms = [], []
    for tile, box in zip(pair, boxes, strict=True):
        image = scan.tiles[tile]
        pixels = given.corrected(image.cropped(box).grey(given.channel), tile, image.shape, box)
        means.append(block_means(pixels, edges).ravel())
        y, x = (
            _powers(part.start + (edge[1:] + edge[:-1] - 1) / 2, n)
            for edge, part, n in zip(edges, box[-2:], image.shape[-2:], strict=True)
        )
        terms.append((y[:, None, POWERS[:, 0]] * x[:, POWERS[:, 1]]).reshape(-1, len(POWERS)))
    return np.tile(pair, (len(means[0]), 1)), np.column_stack(means), terms[0] - terms[1]


def _fit(tiles: Indices, means: Floats, basis: Floats, spreads: Floats) -> Floats:
    """Log gains, coefficients and the dark level, by robust Gauss-Newton with Gaussian priors."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    count = len(spreads) - len(POWERS) - 1
    values: Floats = np.zeros(len(spreads))
    columns, starts = tiles.ravel(), np.arange(0, tiles.size + 1, 2)
    darkest = max(0.0, float(np.quantile(means, 0.01)))
    for _ in range(8):
        gap = values[tiles[:, 0]] - values[tiles[:, 1]] + basis @ values[count:-1]
        scale = np.exp(gap.clip(-4, 4) / 2)
        first, second = (means[:, 0] - values[-1]) / scale, (means[:, 1] - values[-1]) * scale
        misses, slope = first - second, -(first + second) / 2
        noise = 1.5 * np.median(np.abs(misses)) + 1e-4
        weights = 1 / np.sqrt(4 * noise**2 + misses**2)
        # The gains' part of the design is sparse, and the rest is dense.
        entries = np.outer(slope * weights, [1, -1]).ravel()
        own = sparse.csr_array((entries, columns, starts), (len(tiles), count)).T
        shared = np.column_stack([slope[:, None] * basis, scale - 1 / scale]) * weights[:, None]
        mixed = own @ shared
        normal = sparse.block_array([[own @ own.T, mixed], [mixed.T, shared.T @ shared]])
        normal += sparse.diags_array(spreads**-2)
        gradient = np.append(own @ (weights * misses), weights * misses @ shared)
        gradient += values / spreads**2
        values -= spsolve(normal.tocsc(), gradient, permc_spec="MMD_AT_PLUS_A")
        if spreads[0] > HELD:
            spreads[:count] = max(FLAT_FIELD.gain_spreads[0], 1.5 * values[:count].std())
    dark = np.clip(values[-1], 0, darkest)
    if abs(dark - values[-1]) > 1e-3:  # fit the rest again, with it held at its bound
        values = _fit(tiles, means - dark, basis, np.append(spreads[:-1], HELD))
    values[-1] = dark
    return values


def common_pattern(scan: Scan, shading: Shading, workers: Workers) -> Pixels | None:
    """A flat field for what `shading` leaves, or None if it could be the scene's own.

    The median over the tiles is taken of gradients, since a sample may cover half of them, but its
    edges do not. It counts only if the scan's halves agree on it, both ways.
    """
    shape, cells, (fewest, most) = scan.tiles[0].shape[-2:], FLAT_FIELD.cells, FLAT_FIELD.n_tiles
    if len(scan.tiles) < fewest or (scan.shapes[:, -2:] != shape).any() or min(shape) < cells:
        return None
    chosen = np.unique(np.linspace(0, len(scan.tiles) - 1, most).astype(int))
    edges = [np.arange(cells + 1) * length // cells for length in shape]

    def thumbnail(index: int) -> Floats:
        tile = scan.tiles[index]
        whole = (slice(None),) * tile.ndim
        pixels = shading.corrected(tile.grey(shading.channel), index, tile.shape, whole)
        filters.inpaint(pixels)
        return block_means(pixels, edges)

    small = np.array(workers.map(thumbnail, chosen.tolist()), float)
    if small.min() < 0 or not small.any():
        return None
    logs = np.log(small + 0.02 * small.mean())
    slopes = np.hstack([np.diff(logs, axis=axis).reshape(len(logs), -1) for axis in (1, 2)])
    agreement = min(_agreement(slopes[np.argsort(x)]) for x in scan.stage[chosen, -2:].T)
    if agreement < FLAT_FIELD.least_agreement:
        return None
    typical = np.median(slopes, 0)
    variance = (1.86 * np.median(np.abs(slopes - typical), 0)) ** 2 / len(slopes)  # of a median
    field = _integrated(typical**3 / (typical**2 + variance + 1e-20))
    flat, steps = np.empty(shape, np.float32), cells / np.array(shape)
    # A border that goes on in a straight line, for the half cell beyond the last centres.
    padded = np.exp(np.pad(field, 1, "reflect", reflect_type="odd")).astype(np.float32)
    sample(padded, MatrixMap(geometry.scaling(steps, (steps + 1) / 2)), flat, SERIAL)
    return flat


def _agreement(slopes: Floats) -> float:
    """The correlation of the first half's median with the second half's."""
    first, second = (np.median(half, 0) for half in np.array_split(slopes, 2))
    # The roots keep a few strong edges from deciding it.
    first, second = (np.sign(x) * np.sqrt(np.abs(x)) for x in (first, second))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def _integrated(slopes: Floats) -> Floats:
    """The field of mean 0 whose steps down and across are nearest to these."""
    step = np.diff(np.eye(cells := FLAT_FIELD.cells), axis=0)
    down, across = np.split(slopes, 2)
    source = step.T @ down.reshape(cells - 1, cells) + across.reshape(cells, cells - 1) @ step
    rates, waves = np.linalg.eigh(step.T @ step)
    total = rates[:, None] + rates
    total[0, 0] = np.inf
    field: Floats = waves @ (waves.T @ source @ waves / total) @ waves.T
    return field


@dataclass(frozen=True)
class Correction:
    """The gains and the flat field that were supplied, and which to estimate."""

    gains: Floats
    flats: Pixels | None  # (1 or n_channels, *shape), each with a mean of 1
    find_gains: bool
    find_flat: bool

    @classmethod
    def of(cls, tiles: Sequence[Image], gains: bool | ArrayLike, flat: bool | ImageLike) -> Self:
        factors, flats = np.ones(len(tiles)), None
        if not isinstance(gains, bool):
            factors = np.asarray(gains, float)
            if factors.shape != (len(tiles),) or not (np.isfinite(factors) & (factors > 0)).all():
                raise InputError(f"gains needs a number above 0 for each of {len(tiles)} tiles.")
        if not isinstance(flat, bool):
            field = inputs.as_image(flat, "flat")
            fits = all(tile.shape[-field.ndim :] == field.shape for tile in tiles)
            if not fits or field.n_channels not in (1, tiles[0].n_channels):
                raise InputError(f"The flat field {field!r} does not fit the tile {tiles[0]!r}.")
            flats = np.array([field.grey(channel) for channel in range(field.n_channels)])
            if not (np.isfinite(flats) & (flats > 0)).all():
                raise InputError("The flat field must be above 0 everywhere.")
            flats /= flats.mean(tuple(range(1, flats.ndim)), keepdims=True)
        return cls(factors, flats, gains is True, flat is True)

    def shading(self, scan: Scan, channel: int, workers: Workers) -> Shading:
        """For a channel of a scan whose positions are right."""
        nothing = Shading.none(len(self.gains))
        if scan.tiles[0].rgb and channel == 3:
            return nothing
        flat = None if self.flats is None else self.flats[channel % len(self.flats)]
        given = replace(nothing, gains=self.gains, flat=flat, channel=channel)
        if not (self.find_gains or self.find_flat):
            return given
        fit = partial(estimate, scan, gains=self.find_gains, flat=self.find_flat, workers=workers)
        found = fit(given)
        pattern = common_pattern(scan, found, workers) if self.find_flat else None
        return found if pattern is None else fit(replace(given, flat=pattern))
