"""Fusion rules."""

from dataclasses import dataclass, replace

import numpy as np

from jrf import Workers, bands, filters, kernels
from jrf.arrays import Pixels
from jrf.impulses import Impulses

IMPULSE_SAMPLE = 65_536
LEAST_IMPULSE_RATE = 0.005  # below it, an image passes unchanged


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
class Laplacian:
    """The papers' baseline LP: the largest detail at each level, and the mean of the coarsest."""

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        for source in sources:
            filters.inpaint(source, workers)
        return bands.fuse_bands(sources, bands.strongest, workers)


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
        previous = fused = bands.salient(sources, self.priority, workers)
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
