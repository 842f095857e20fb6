"""Fusion on Laplacian pyramids."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jrf import filters, kernels
from jrf.core.arrays import Pixels, Shape
from jrf.core.threads import Workers
from jrf.fusion.settings import FUSION

UNBOUNDED = (-math.inf, math.inf)


def n_bands(shape: Shape, coarsest: int) -> int:
    """How many halvings leave about `coarsest` pixels. A thin stack is as deep as one slice."""
    return max(1, int(math.log2(sorted(shape)[-2] / coarsest)))


def fuse_bands(
    sources: Pixels,
    combine: Callable[[Pixels], Pixels],
    workers: Workers,
    depth: int | None = None,
    base: Pixels | Callable[[Pixels], Pixels] | None = None,
) -> Pixels:
    """Combine the sources' details (n_sources, *shape) at each level, and average what is left.

    The sources are overwritten. `base` is the fusion at level `depth`, or what makes it.
    """
    fine, bands = sources, []
    for _ in range(n_bands(sources.shape[1:], 8) if depth is None else depth):
        coarse = reduced(fine, workers)
        for level, source in zip(coarse, fine, strict=True):
            filters.add_expanded(-level, source, UNBOUNDED, workers)
        bands.append(combine(fine))
        fine = coarse
    base = base(fine) if callable(base) else base
    return _collapse(fine.mean(0) if base is None else base, bands, UNBOUNDED, workers)


@dataclass(frozen=True)
class Salience:
    """At each level of a pyramid, the posterior mean of beta times each source's detail.

    It has the bands so far, and the sources and their energies below those.
    """

    sources: Pixels
    weights: Pixels
    ranks: Pixels | None = None
    carried: Pixels | None = None
    bands: tuple[Pixels, ...] = ()

    @classmethod
    def unstacked(cls, stacked: Pixels, weights: Pixels, ranks: Pixels | None) -> "Salience":
        count = len(weights)
        return cls(stacked[:count], weights, ranks, stacked[count : 2 * count])

    def stacked(self) -> Pixels:
        """What the deeper bands need, as one array that a scene can gather."""
        assert self.carried is not None
        return np.concatenate([self.sources, self.carried])

    def deeper(self, depth: int, workers: Workers) -> "Salience":
        """With that many more bands."""
        if depth < 1:
            return self
        fine, coarse = self.sources, reduced(self.sources, workers)
        ranks = ranks_of(coarse, workers) if self.ranks is None else self.ranks
        band, energy = np.empty_like(fine[0]), np.empty_like(coarse)
        carried = None if self.carried is None else filters.volumes(self.carried)
        levels = filters.volumes(fine), filters.volumes(coarse), carried
        outputs = filters.volume(band), filters.volumes(energy)
        settings = self.weights**2, ranks
        workers.share(kernels.combine_details, *levels, *settings, *outputs, size=fine.size)
        below = Salience(coarse, self.weights, ranks, energy, (*self.bands, band))
        return below.deeper(depth - 1, workers)

    def collapsed(self, workers: Workers, base: Pixels | None = None, level: int = 0) -> Pixels:
        """The fusion at a level, which uses up the bands. Below them is `base`, or the mean."""
        base = np.average(self.sources, 0, self.weights).astype("f4") if base is None else base
        return _collapse(base, list(self.bands[level:]), (0, 255), workers)


def ranks_of(sources: Pixels, workers: Workers) -> Pixels:
    """For each source, the factor on its energy when it competes to set the polarity.

    If sensors share much structure and reverse much of it, as T1 and T2 do, the earliest source
    leads wherever it has any structure. Otherwise it leads only where it is nearly the
    strongest, since most reversals would be by chance, and blur the edges.
    """
    settings = FUSION[sources.ndim - 1]
    while sources[0].size > settings.rank_pixels:
        sources = reduced(sources, workers)
    taps = [filters.BINOMIAL] * (sources.ndim - 1)
    details = [source - filters.correlate(source, taps) for source in sources]
    energies = [filters.correlate(each * each, taps) + np.float32(1e-3) for each in details]

    def shares(first: int, second: int) -> list[float]:
        """The local correlation squared, and its negative part, as means weighted by energy."""
        scale = np.sqrt(energies[first] * energies[second])
        product = filters.correlate(details[first] * details[second], taps)
        squares = product * product / scale
        return [float(squares.sum(where=part) / scale.sum()) for part in (True, product < 0)]

    pairs = [(earlier, d) for d in range(1, len(sources)) for earlier in {0, d - 1}]
    shared, opposed = np.max([shares(*pair) for pair in pairs] or [[0.0, 0.0]], 0)
    step = np.interp(shared * opposed, settings.conflict, np.log(settings.priority))
    ranks: Pixels = np.exp(-(step * np.arange(len(sources))).clip(max=60)).astype(np.float32)
    return ranks


def strongest(details: Pixels) -> Pixels:
    """At each pixel, the detail that is farthest from zero."""
    high, low = details.max(0), details.min(0)
    farthest: Pixels = np.where(high >= -low, high, low)
    return farthest


def reduced(stack: Pixels, workers: Workers) -> Pixels:
    return np.stack([filters.reduce(image, workers) for image in stack])


def at_level(stack: Pixels, depth: int, workers: Workers) -> Pixels:
    for _ in range(depth):
        stack = reduced(stack, workers)
    return stack


def _collapse(
    fused: Pixels, bands: list[Pixels], bounds: tuple[float, float], workers: Workers
) -> Pixels:
    while bands:
        fused = filters.add_expanded(fused, bands.pop(), bounds, workers)
    return fused
