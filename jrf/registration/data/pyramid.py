"""An image at every resolution. The engine reads pixels through this alone."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Floats, Pixels, Shape
from jrf.core.image import ALL_MISSING
from jrf.core.threads import SERIAL, Workers
from jrf.errors import InputError
from jrf.geometry import MatrixMap, PointMap
from jrf.impulses import Impulses
from jrf.registration.settings import MATCHING, SAMPLING
from jrf.resampling.resample import sample, warp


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


@dataclass(frozen=True, eq=False)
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

    @cached_property
    def doubled(self) -> Level:
        """The image at half its spacing, by cubic spline. Bilinear samples would show its grid."""
        own, ndim = self.levels[0], len(self.shape)
        to_own = geometry.scaling([0.5] * ndim)
        pixels = np.empty([2 * length - 1 for length in own.pixels.shape], np.float32)
        warp(own.pixels, MatrixMap(to_own), pixels, SERIAL)
        matrix = np.linalg.solve(to_own, own.from_world)
        sampler = kernels.Level(filters.volume(pixels), matrix, self.low, self.gain)
        return Level(pixels, matrix, sampler)

    @cached_property
    def memo(self) -> "WeakKeyDictionary[Pyramid, Any]":
        """What it has in common with other pyramids, for as long as those are in memory."""
        return WeakKeyDictionary()

    @cached_property
    def surround(self) -> tuple[Pixels, MatrixMap] | None:
        """NaN on a flat black or white surround and its edge, and else 0; with the map to that.

        It is what lies outside the scene's orthogonal convex hull: a collar, an aperture's stop,
        or the ground around an object.
        """
        ndim, settings = len(self.shape), MATCHING[len(self.shape)]
        side = geometry.pixel_size(self.affine) * math.prod(self.shape) ** (1 / ndim)
        level = self.level(side / settings.sides[0], whole=True)
        marks, flat = np.zeros(level.pixels.shape, np.float32), settings.flat / self.gain
        for corner in product((np.s_[:], np.s_[::-1]), repeat=ndim):
            block = level.pixels[corner][(slice(3),) * ndim].ravel().tolist()
            value = sum(block) / len(block)
            if abs((value - self.low) * self.gain - 0.5) > 0.5 - 3 * settings.flat:
                noise = math.dist(block, [value] * len(block)) / len(block) ** 0.5
                tolerance = min(max(flat, 4 * noise), 2 * flat)
                pixels, own = (filters.volume(each[corner]) for each in (level.pixels, marks))
                kernels.mark_corner(pixels, value - tolerance, value + tolerance, own)
        if np.count_nonzero(np.isnan(marks)) < 0.01 * marks.size:
            return None
        return filters.correlate(marks, [[1, 1, 1]] * ndim), MatrixMap(level.from_world)

    @cached_property
    def interior(self) -> "Pyramid":
        """With its surround missing. A lazy image stays as it is."""
        if not self.surround or self.levels[0].pixels.shape != self.shape:
            return self
        pixels = self._masked(self.levels[0].pixels.copy(), MatrixMap(self.affine))
        low, high = filters.robust_range(pixels, SAMPLING[pixels.ndim].tail)
        if not low < high:
            return self
        inner = self.build(
            pixels, self.affine, SERIAL, span=(low, high), coefficients=self.coefficients
        )
        vars(inner)["surround"] = None
        return inner

    @property
    def reflection(self) -> Floats:
        """The matrix that mirrors it along its last axis, in its world."""
        signs = np.where(np.arange(len(self.shape)) == len(self.shape) - 1, -1, 1)
        flip = geometry.scaling(signs, (signs < 0) * (self.shape[-1] - 1))
        return self.affine @ flip @ np.linalg.inv(self.affine)

    def read(self, to_world: PointMap, shape: Shape, spacing: float, *, rim: bool) -> Pixels:
        """The values on a grid, from about 0 to 1; NaN outside. `spacing` chooses the level."""
        level, out = self.level(spacing, whole=True), np.empty(shape, np.float32)
        to_index = geometry.compose(to_world, MatrixMap(level.from_world))
        sample(level.pixels, to_index, out, SERIAL, cubic=False, margin=0)
        with np.errstate(over="ignore"):
            out -= np.float32(self.low)
            out *= np.float32(self.gain)
        return out if rim else self._masked(out, to_world)

    def _masked(self, values: Pixels, to_world: PointMap) -> Pixels:
        if self.surround:
            marks, (surround, to_marks) = np.empty_like(values), self.surround
            sample(surround, geometry.compose(to_world, to_marks), marks, SERIAL, margin=np.inf)
            values += marks
        return values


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
