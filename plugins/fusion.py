"""Fusion rules."""

import math
from dataclasses import dataclass, replace

import numpy as np

from jrf import Workers, filters, kernels
from jrf.arrays import Pixels
from jrf.impulses import Impulses

IMPULSE_SAMPLE = 65_536
LEAST_IMPULSE_RATE = 0.005  # below it, an image passes unchanged
COARSEST_SIDE = 4


@dataclass(frozen=True)
class Mean:
    """The average of the sources that cover each pixel."""

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        total, count = np.zeros((2, *sources.shape[1:]), np.float32)
        for source in sources:
            known = np.isfinite(source)
            np.add(total, source, out=total, where=known)
            count += known
        mean: Pixels = total / np.maximum(count, 1)
        return mean


@dataclass(frozen=True)
class DefaultRule:
    """Remove impulses, start from a Laplacian pyramid, then fit the formation model by EM.

    Attributes
    ----------
    iterations
        Of EM. The first three bring most of the gain.
    window
        The odd side of the windows in which a sensor's gain and offset are constant.
    priority
        How many times more energy a source needs to set the polarity against the one before it.
    """

    iterations: int = 6
    window: int = 5
    priority: float = 100.0

    def prepare(self, source: Pixels, workers: Workers) -> Pixels:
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
        # A smooth continuation has no detail to contribute, and leaves no seam where it begins.
        for source in sources:
            filters.inpaint(source, workers)
        previous = fused = self._start(sources, workers)
        spare: list[Pixels] = []
        for _ in range(self.iterations):
            out = spare.pop() if spare else np.empty_like(fused)
            images = filters.volumes(sources), filters.volume(fused), filters.volume(previous)
            settings = (0.7, self.window, 0.5)  # momentum, side and variance floor
            workers.share(
                kernels.sage_step, *images, *settings, filters.volume(out), size=sources.size
            )
            if previous is not fused:
                spare.append(previous)
            previous, fused = fused, out
        return fused

    def _start(self, sources: Pixels, workers: Workers) -> Pixels:
        """Sets the low frequencies, which windows cannot. From the mean, objects stay hollow."""
        exponents = np.arange(len(sources)).clip(max=30 / math.log10(self.priority + 1))
        priority = (self.priority**-exponents).astype(np.float32)
        shortest = sorted(sources.shape[1:])[-2]  # a thin stack of slices is as deep as one slice
        fine, carried, bands = sources, None, []
        for _ in range(max(1, int(math.log2(shortest / COARSEST_SIDE)))):
            coarse = np.stack([filters.reduce(source, workers) for source in fine])
            band, energy = np.empty_like(fine[0]), filters.volumes(np.empty_like(coarse))
            levels = filters.volumes(fine), filters.volumes(coarse), carried
            outputs = filters.volume(band), energy
            workers.share(kernels.combine_details, *levels, priority, *outputs, size=fine.size)
            fine, carried = coarse, energy
            bands.append(band)
        fused: Pixels = fine.mean(0)
        while bands:
            fused = filters.add_expanded(fused, bands.pop(), (0, 255), workers)
        return fused
