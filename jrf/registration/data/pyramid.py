"""An image at every resolution. The engine reads pixels through this alone."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Floats, Pixels, Shape
from jrf.core.image import ALL_MISSING
from jrf.core.threads import SERIAL, Workers
from jrf.errors import InputError
from jrf.geometry import PointMap
from jrf.impulses import Impulses
from jrf.registration.settings import SAMPLING
from jrf.resampling.resample import sample


@dataclass(frozen=True, eq=False)
class Patches:
    """The few boxes of an image that a level holds, one below the other. All is in its world."""

    centres: Floats
    moves: Floats  # from where each lies in the image to where it lies in the level
    reach: Floats  # its columns lead from a centre to the middles of the sides

    def relocate(self, points: Floats, count: int) -> None:
        """Move points (ndim, k * count) in place, each k of them as the first needs."""
        nearness = self.centres @ points[:, :count] - (self.centres**2).sum(1)[:, None] / 2
        points += np.tile(self.moves[nearness.argmax(0)].T, points.shape[1] // count)

    def random_points(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, ndim), away from the borders, patch after patch."""
        homes = self.centres[np.arange(count) * len(self.centres) // count]
        points: Floats = homes + rng.uniform(-0.7, 0.7, homes.shape) @ self.reach.T
        return points


@dataclass(frozen=True, eq=False)
class Level:
    pixels: Pixels
    from_world: Floats
    sampler: kernels.Level
    patches: Patches | None = None


@dataclass(frozen=True)
class Pyramid:
    """Levels whose spacing doubles from one to the next.

    The first is the image itself, neither copied nor smoothed: windows are smoothed as they are
    sampled. An axis with thick pixels is halved only once the others have caught up with it.
    """

    shape: Shape
    affine: Floats
    finest: float  # the shortest side of a pixel, in world units
    low: float
    gain: float  # scales the values to a range of about 1
    levels: tuple[Level, ...]
    coefficients: bool

    @classmethod
    def build(
        cls,
        pixels: Pixels,
        affine: Floats,
        workers: Workers,
        *,
        span: tuple[float, float] | None = None,
        coefficients: bool = False,
    ) -> Self:
        """Without a `span` of values to scale to 1, it is estimated and impulses are removed.

        With `coefficients`, windows see only the detail that each level adds to the next.
        """
        pixels, low, high = (pixels, *span) if span else _without_impulses(pixels, workers)
        shortest = SAMPLING[pixels.ndim].shortest_halved
        gain, sizes = 1 / (high - low), geometry.spacings(affine)
        finest, from_world = float(sizes.min()), np.linalg.inv(affine)
        arrays, matrices, complete = [pixels], [from_world], True
        while max(arrays[-1].shape) >= shortest:
            reach = finest * 2 ** (len(arrays) - 0.5)
            steps = [
                1 + (size <= reach and length >= shortest)
                for size, length in zip(sizes.tolist(), arrays[-1].shape, strict=True)
            ]
            if complete:
                level = filters.reduce(arrays[-1], workers, steps=steps)
                complete = len(arrays) > 1 or filters.is_complete(level)
            if not complete:
                level = filters.reduce(arrays[-1], workers, steps=steps, least_known=0.5)
            arrays.append(level)
            matrices.append(matrices[-1] / np.array([*steps, 1])[:, None])
            sizes = sizes * steps
        if not complete:
            arrays[0] = _without_pinholes(pixels, workers)
        compared = [_detail(array, workers) for array in arrays] if coefficients else arrays
        origin, low = low, low * (not coefficients)
        levels = tuple(
            Level(array, matrix, kernels.Level(filters.volume(seen), matrix, low, gain))
            for array, seen, matrix in zip(arrays, compared, matrices, strict=True)
        )
        return cls(pixels.shape, affine, finest, origin, gain, levels, coefficients)

    def level(self, spacing: float, *, whole: bool = False) -> Level:
        """The level that suits samples this far apart, in world units. It may have only patches."""
        index = int(math.log2(max(spacing / self.finest, 1)) + 0.35)
        coarser = self.levels[min(index, len(self.levels) - 1) :]
        return next(level for level in coarser if not (whole and level.patches))

    def without(self, marks: Pixels, to_marks: PointMap) -> Self:
        """With the pixels missing that a map leads from to where `marks` is above 0."""
        marked = np.empty(self.shape, np.float32)
        sample(marks, to_marks, marked, SERIAL, margin=np.inf)
        pixels = np.where(marked > 0, np.float32("nan"), self.levels[0].pixels)
        span = self.low, self.low + 1 / self.gain
        return self.build(pixels, self.affine, SERIAL, span=span, coefficients=self.coefficients)

    def centre_of_mass(self) -> Floats:
        """In world coordinates, of how far the values are from those at the border."""
        level = self.level(self.finest * max(self.shape) / 32)
        rim = np.concatenate(
            [level.pixels.take([0, -1], a).ravel() for a in range(len(self.shape))]
        )
        ground = np.median(rim[np.isfinite(rim)]) if np.isfinite(rim).any() else 0
        weights = np.nan_to_num(np.abs(level.pixels - ground) * self.gain, posinf=0).ravel() + 1e-9
        centre = (
            np.indices(level.pixels.shape).reshape(len(self.shape), -1) @ weights / weights.sum()
        )
        return geometry.apply(np.linalg.inv(level.from_world), centre)

    def read(self, to_world: PointMap, shape: Shape, spacing: float) -> Pixels:
        """The values on a grid, times `gain`; NaN outside. `spacing` chooses the level."""
        level, out = self.level(spacing, whole=True), np.empty(shape, np.float32)
        to_index = geometry.compose(to_world, geometry.MatrixMap(level.from_world))
        sample(level.pixels, to_index, out, SERIAL, cubic=False, margin=0)
        with np.errstate(over="ignore"):
            out *= np.float32(self.gain)
        return out


def _without_impulses(pixels: Pixels, workers: Workers) -> tuple[Pixels, float, float]:
    """The pixels, and their range. Even a few hot pixels can capture an alignment."""
    settings = SAMPLING[pixels.ndim]
    low, high = filters.robust_range(pixels, settings.tail)
    if math.isnan(low):
        raise InputError(ALL_MISSING)
    if high - low > 1e-35:
        impulses = Impulses.fit(pixels, low, high, settings.impulse_sample)
        if (impulses.saturated + impulses.uniform) * settings.impulse_sample > 0.5:
            pixels = impulses.remove(pixels, workers)
    return pixels, *filters.nonempty_span(low, high)


def _without_pinholes(pixels: Pixels, workers: Workers) -> Pixels:
    """Fill missing pixels that have mostly known neighbours, or each would void whole windows."""
    filled = filters.correlate(pixels, [filters.BINOMIAL] * pixels.ndim, workers, least_known=0.45)
    np.copyto(filled, pixels, where=np.isfinite(pixels))
    return filled


def _detail(level: Pixels, workers: Workers) -> Pixels:
    taps = [np.convolve(filters.BINOMIAL, filters.BINOMIAL)] * level.ndim
    return level - filters.correlate(level, taps, workers, least_known=0)
