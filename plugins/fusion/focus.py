"""The rule "focus": one sharp image of a focus stack, and its depth map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar, Self

import numpy as np

from jrf import Fused, Grid, Image, Meaning, Workers, filters
from jrf.core.arrays import Pixels
from jrf.fusion import bands, em
from jrf.fusion.physical import blank_for, filled, planes_in, planes_of
from jrf.geometry import PointMap

from . import denoise


@dataclass(frozen=True)
class Focusing:
    """The focus table of ``benchmarks/recovery.py`` moves with these."""

    sigmas: tuple[float, float] = (0.7, 1.2)  # of the two Gaussians whose difference is the detail
    wide: float = 3  # sigma, in double pixels, of the wider of the two windows of the sharpness
    # A plane's response in each band of the pyramid falls so fast with the log of its sharpness.
    rates: tuple[float, ...] = (0.6, 0.15, 0.04)
    base_rate: float = 3
    doubt: float = 100  # the square of a response's error, over that of its loss
    most_lift: float = 0.3  # of the log sharpness, where the focus lies between two planes
    strength: float = 1.3  # the noise that is removed, over what the second band has left
    denoised: float = 2  # sigma, in pixels, below which detail is denoised
    depth_window: float = 3  # sigma, in double pixels


FOCUSING = Focusing()


@dataclass(frozen=True)
class Focus:
    """The rule "focus": each place from the planes that are in focus there.

    The images are the planes of a stack, in order. The result has their type and bands, and the
    map "depth": the number of the plane in focus, from 0 and with a fraction.

    Attributes
    ----------
    margin : int
        How far it looks, in pixels.
    by_plane : bool
        True: of one stack, its sources are the planes.

    Examples
    --------
    >>> import jrf
    >>> sharp = np.random.default_rng(0).random((64, 64), np.float32)
    >>> soft, left = filters.smooth(sharp, 3), np.arange(64) < 32
    >>> fused = jrf.fuse([np.where(left, sharp, soft), np.where(left, soft, sharp)], rule="focus")
    >>> fused.maps["depth"].pixels[32, [8, 56]].round().tolist()
    [0.0, 1.0]
    """

    places: tuple[int, ...] = ()
    noises: tuple[float, ...] = ()
    margin: ClassVar[int] = 48
    by_plane: ClassVar[bool] = True

    def numbered(self, places: Sequence[int], count: int) -> Self:
        """Give the rule for sources that are at these places among so many images.

        Examples
        --------
        >>> Focus().numbered([2, 0], 3).places
        (2, 0)
        """
        return replace(self, places=tuple(places))

    def survey(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Self:
        """Measure each band's noise on a sample, as `jrf.PhysicalRule` says.

        Examples
        --------
        >>> stack = [Image(x) for x in np.random.default_rng(0).normal(0, 5, (2, 64, 64))]
        >>> round(Focus().survey(stack, [None] * 2, stack[0].grid, Workers(1)).noises[0])
        5
        """
        samples = planes_in(em.patches_of(grid.shape), sources, to_indices, workers)
        return replace(self, noises=tuple(map(_noise_of, samples)))

    def combine(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Image:
        """Fuse all bands with the same weights, as `jrf.PhysicalRule.combine` says.

        Examples
        --------
        >>> flat = Image(np.full((9, 9), 7, np.uint8))
        >>> int(Focus().combine([flat] * 2, [None] * 2, flat.grid, Workers(1)).pixels[4, 4])
        7
        """
        noises = self.noises or self.survey(sources, to_indices, grid, workers).noises
        order, (model, out) = (
            np.argsort(self.places or range(len(sources))),
            blank_for(sources, grid.shape),
        )
        given = [sources[n] for n in order], [to_indices[n] for n in order], grid.shape, workers
        stacks = [planes_of(model, band, *given) for band in range(model.n_channels)]
        colours = [planes for planes, _ in stacks[: 3 if model.rgb else None]]
        complete = all(filters.is_complete(planes) for planes, _ in stacks)
        gaps = [None if complete else np.isnan(planes) for planes, _ in stacks]
        for planes, _ in () if complete else stacks:
            workers.map(filters.inpaint, planes)
        grey = reduce(np.add, colours)  # their sum
        noise = float(np.linalg.norm(noises[: len(colours)]))
        sharpness = _Sharpness.of(grey, gaps[0], noise, workers)
        weights, left = sharpness.weights(workers), np.zeros(grid.shape, np.float32)
        kept = np.sqrt(np.square(weights[1]).sum(0))  # of a plane's noise, in the fusion
        filters.add_expanded(kept, left, bands.UNBOUNDED, workers)

        def fused(band: int) -> tuple[Pixels, float]:
            (planes, offset), own = stacks[band], gaps[band]
            low, high = planes.min(), planes.max()
            found = _blended(planes, weights, workers)
            if noises[band] > 1e-6 * (high - low):
                level = np.float32(FOCUSING.strength * noises[band]) * left
                detail = found - filters.smooth(found, FOCUSING.denoised, workers)
                found -= level * denoise.white_noise(detail / level, workers)
            if low >= 0 and not offset:
                np.maximum(found, 0, out=found)
            if own is not None:
                found[own.all(0)] = np.nan
            return found, offset

        image, depth = filled(model, out, fused), np.zeros(grid.shape, np.float32)
        places = sorted(self.places or order.tolist())
        filters.add_expanded(sharpness.depth(places, workers), depth, bands.UNBOUNDED, workers)
        if gaps[0] is not None:
            depth[gaps[0].all(0)] = np.nan
        return Fused.of(
            image, {"depth": Image(depth, channel_axis=None, meaning=Meaning("intensity"))}
        )


def _noise_of(planes: Pixels) -> float:
    """The deviation of white noise: what the most blurred plane has left of the finest detail."""
    if min(planes.shape[-2:]) < 3:
        return 0.0
    detail = np.abs(np.diff(np.diff(planes, 2, -1), 2, -2)).reshape(len(planes), -1)
    side = min(detail.shape[1], 512)
    runs = detail[:, : detail.shape[1] // side * side].reshape(len(planes), -1, side)
    runs = runs[:, :: runs.shape[1] // 64 + 1]
    least = np.fmin.reduce(np.median(runs, 2))
    return float(np.median(least[np.isfinite(least)])) / 4.05 if np.isfinite(least).any() else 0.0


@dataclass(frozen=True)
class _Sharpness:
    """At half the resolution: how far each plane's log sharpness is below the best, and more."""

    losses: Pixels
    signal: Pixels  # the best sharpness, over that of noise
    best: Pixels  # the plane in focus, with a fraction
    lift: Pixels  # how much sharper it would be there

    @classmethod
    def of(cls, planes: Pixels, gaps: Pixels | None, noise: float, workers: Workers) -> Self:
        def detail(plane: Pixels) -> Pixels:
            fine, broad = (filters.smooth(plane, sigma, workers) for sigma in FOCUSING.sigmas)
            return np.square(np.subtract(fine, broad, out=fine), out=fine)

        ndim = planes.ndim - 1
        gain = detail(np.pad(np.ones((1,) * ndim, np.float32), 6)).sum()
        floor = np.float32(gain * noise**2 + 1e-20)
        logs = np.empty((len(planes), *(-(-n // 2) for n in planes.shape[1:])), np.float32)
        for index, (plane, own) in enumerate(zip(planes, logs, strict=True)):
            energy = filters.smooth(filters.reduce(detail(plane), workers), 0.5, workers)
            energy += floor
            np.log(energy, out=energy)
            np.add(energy, filters.smooth(energy, FOCUSING.wide, workers), out=own)
            own *= 0.5
            if gaps is not None:
                own -= 30 * filters.reduce(gaps[index].astype(np.float32), workers)
        top = logs.max(0)
        losses, last = np.subtract(top, logs, out=logs), len(logs) - 1
        nearest = np.zeros(top.shape, np.intp)
        for index in range(1, len(losses)):
            nearest[losses[index] == 0] = index
        sides = np.abs(nearest - 1).clip(max=last), (last - np.abs(last - nearest - 1)).clip(0)
        before, after = (np.take_along_axis(losses, side[None], 0)[0] for side in sides)
        step = (before - after) / (before + after + np.float32(1e-3))  # twice a parabola's peak
        lift = np.minimum(step * step * (before + after) / 4, np.float32(FOCUSING.most_lift))
        signal = np.exp(np.minimum(top - np.log(floor), 30))
        return cls(losses, signal, (nearest + step / 2).astype(np.float32), lift)

    def weights(self, workers: Workers) -> list[Pixels]:
        """Each plane's, for each band: least squares, with the doubt about its response as noise.

        The two finest bands both have theirs at half the resolution. The last is for the base.
        """
        losses, signal, lift, found = self.losses, self.signal, self.lift, []
        for level, rate in enumerate(FOCUSING.rates):
            response = np.exp(np.float32(-rate) * losses)
            doubts = np.square(1 - response)
            doubts *= np.float32(FOCUSING.doubt * 4**level) * signal
            doubts += 1
            weights = np.divide(response, doubts, out=doubts)
            response *= weights
            weights *= np.exp(np.float32(rate) * lift) / response.sum(0)
            found.append(weights)
            if level:
                losses = bands.reduced(losses, workers)
                signal, lift = (filters.reduce(each, workers) for each in (signal, lift))
                losses -= losses.min(0)
        weights = np.exp(np.float32(-FOCUSING.base_rate) * losses)
        return [*found, weights / weights.sum(0)]

    def depth(self, places: Sequence[int], workers: Workers) -> Pixels:
        """Where there is no detail, it comes from what lies around."""
        trust = np.square(np.log(self.signal).clip(0.01))
        sums = (
            filters.smooth(x, FOCUSING.depth_window, workers) for x in (trust * self.best, trust)
        )
        return np.interp(np.divide(*sums), range(len(places)), places).astype(np.float32)


def _blended(planes: Pixels, weights: list[Pixels], workers: Workers) -> Pixels:
    """The weighted sum of the planes' Laplacian pyramids. The planes are overwritten."""
    levels = iter(weights)

    def combine(details: Pixels) -> Pixels:
        own, total = next(levels), np.zeros(details.shape[1:], np.float32)
        for weight, detail in zip(own, details, strict=True):
            if weight.shape != detail.shape:
                weight = filters.add_expanded(
                    weight, np.zeros_like(total), bands.UNBOUNDED, workers
                )
            detail *= weight
            total += detail
        return total

    return bands.fuse_bands(planes, combine, workers, len(weights) - 1, combine)
