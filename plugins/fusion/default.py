"""The default fusion rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import InputError, Scene, Workers, filters, kernels
from jrf.core.arrays import Box, Floats, Pixels
from jrf.fusion import bands
from jrf.hookspecs import ChunkFusion
from jrf.impulses import Impulses

from . import denoise, targets
from .simple import at_level, weights_for

IMPULSE_SAMPLE = 65_536
MOMENTUM, VARIANCE_FLOOR = 0.75, 0.5
LEAST_IMPULSE_RATE = 0.005  # below it, an image passes unchanged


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

    iterations: int = 12
    window: int | None = None
    weights: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.window not in (None, *range(3, 16, 2)):
            raise InputError(f"window is {self.window!r}. Give an odd number from 3 to 15.")

    def weighted(self, weights: Sequence[float]) -> Self:
        return replace(self, weights=tuple(weights))

    def prepare(self, source: Pixels, sample: Pixels, workers: Workers) -> Pixels:
        if level := denoise.noise_level(sample):
            return denoise.without_tails(source, level, workers)
        found = Impulses.fit(sample, 0, 255, IMPULSE_SAMPLE)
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
        denoise.SharedNoise.fit(sources, levels, workers).remove(sources, workers)
        start = bands.salient(sources, weights_for(self.weights, sources), workers)
        return self._finish(sources, start, workers)

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        sample, count = scene.sample(workers), len(scene.coarse)
        noise = denoise.SharedNoise.fit(sample, list(map(denoise.noise_level, sample)), workers)
        weights, ranks = weights_for(self.weights, sample), bands.ranks_of(scene.coarse, workers)

        def split(sources: Pixels, workers: Workers) -> bands.Salience:
            noise.remove(sources, workers)
            return bands.Salience(sources, weights, ranks).deeper(scene.depth, workers)

        def look(sources: Pixels) -> Pixels:
            own = split(sources, workers)
            start = own.deeper(targets.OCTAVES, workers).collapsed(workers, level=targets.LEVEL)
            blobs = [targets.blobs_of(source, workers) for source in sources]
            blobs.append(targets.blobs_of(start, workers, targets.LEVEL))
            squares = at_level(np.square(blobs), scene.depth - targets.LEVEL, workers)
            assert own.carried is not None
            return np.concatenate([own.sources, own.carried, squares])

        coarse, carried, squares = np.split(scene.gather(look, workers), [count, 2 * count])
        spreads = np.sqrt(squares.reshape(count + 1, -1).mean(1, dtype=float))
        deeper = bands.n_bands(scene.shape, 4) - scene.depth
        below = bands.Salience(coarse, weights, ranks, carried).deeper(deeper, workers)
        base = below.collapsed(workers)

        def fuse(sources: Pixels, box: Box, workers: Workers) -> Pixels:
            scene.fill(sources, box, workers)
            start = split(sources, workers).collapsed(workers, scene.cut(base, box))
            return self._finish(sources, start, workers, spreads)

        return fuse

    def _finish(
        self, sources: Pixels, start: Pixels, workers: Workers, spreads: Floats | None = None
    ) -> Pixels:
        previous = fused = start
        weights = weights_for(self.weights, sources)
        side = self.window or (5 if fused.ndim == 2 else 3)
        spare: list[Pixels] = []
        for count in range(self.iterations):
            out = spare.pop() if spare else np.empty_like(fused)
            images = filters.volumes(sources), filters.volume(fused), filters.volume(previous)
            settings = weights**4, MOMENTUM, side, VARIANCE_FLOOR, count % 2 == 1
            workers.share(
                kernels.sage_step, *images, *settings, filters.volume(out), size=sources.size
            )
            if previous is not fused:
                spare.append(previous)
            previous, fused = fused, out
        return targets.keep_targets(sources, fused, weights, workers, spreads)
