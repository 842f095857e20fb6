"""Fusion rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import Workers, bands, denoise, filters, kernels
from jrf.arrays import Pixels
from jrf.impulses import Impulses
from jrf.targets import keep_targets

IMPULSE_SAMPLE = 65_536
LEAST_IMPULSE_RATE = 0.005  # below it, an image passes unchanged


@dataclass(frozen=True)
class Mean:
    """The weighted average of the sources that cover each pixel."""

    weights: tuple[float, ...] | None = None

    def weighted(self, weights: Sequence[float]) -> Self:
        return replace(self, weights=tuple(weights))

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        total, count = np.zeros((2, *sources.shape[1:]), np.float32)
        for source, weight in zip(sources, self.weights or [1] * len(sources), strict=True):
            known = np.isfinite(source)
            np.add(total, weight * source, out=total, where=known)
            np.add(count, weight, out=count, where=known)
        mean: Pixels = total / np.maximum(count, 1e-30)
        return mean


@dataclass(frozen=True)
class Laplacian:
    """The papers' baseline LP: the largest detail at each level, and the mean of the coarsest."""

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        for source in sources:
            filters.inpaint(source, workers)
        return bands.fuse_bands(sources, bands.strongest, workers)


@dataclass(frozen=True)
class DefaultRule:
    """Remove noise, start from a Laplacian pyramid, fit the formation model, and keep targets.

    Attributes
    ----------
    iterations
        Of EM. The first three bring most of the gain.
    window
        The odd side of the windows in which a sensor's gain and offset are constant.
        By default 5, or 3 in 3-D.
    weights
        For each source, the factor on its contrast when it competes with the others.
    """

    iterations: int = 10
    window: int | None = None
    weights: tuple[float, ...] | None = None

    def weighted(self, weights: Sequence[float]) -> Self:
        return replace(self, weights=tuple(weights))

    def prepare(self, source: Pixels, workers: Workers) -> Pixels:
        if level := denoise.noise_level(source):
            return denoise.without_tails(source, level, workers)
        found = Impulses.fit(source, 0, 255, IMPULSE_SAMPLE)
        # A large uniform share is dense noise or fine texture, and not impulses.
        impulses = replace(
            found,
            saturated=found.saturated * (found.saturated > LEAST_IMPULSE_RATE),
            uniform=found.uniform * (2 * LEAST_IMPULSE_RATE < found.uniform < 0.25),
        )
        if not impulses.saturated and not impulses.uniform:
            return source
        return impulses.remove(source, workers, passes=2)

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        levels = [denoise.noise_level(source) for source in sources]
        # A smooth continuation has no detail to contribute, and leaves no seam where it begins.
        for source in sources:
            filters.inpaint(source, workers)
        weights = np.array(self.weights or [1] * len(sources), np.float32)
        denoise.shrink(sources, workers, levels)
        previous = fused = bands.salient(sources, weights, workers)
        side = self.window or (5 if fused.ndim == 2 else 3)
        spare: list[Pixels] = []
        for _ in range(self.iterations):
            out = spare.pop() if spare else np.empty_like(fused)
            images = filters.volumes(sources), filters.volume(fused), filters.volume(previous)
            settings = weights**4, 0.7, side, 0.5  # gains, momentum, side and variance floor
            workers.share(
                kernels.sage_step, *images, *settings, filters.volume(out), size=sources.size
            )
            if previous is not fused:
                spare.append(previous)
            previous, fused = fused, out
        return keep_targets(sources, fused, weights, workers)
