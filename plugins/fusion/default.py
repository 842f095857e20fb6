"""The default fusion rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import InputError, Scene, Workers, filters, kernels
from jrf.core.arrays import Box, Floats, Pixels
from jrf.fusion import bands
from jrf.fusion.settings import FUSION
from jrf.fusion.whole import fuse_as_one_chunk
from jrf.hookspecs import ChunkFusion
from jrf.impulses import Impulses

from . import denoise, targets
from .simple import at_level, weights_for
from .targets import TARGETS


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
    momentum
        The share of the last step that each iteration repeats, since plain EM crawls.
    floor
        The least noise variance, in grey levels squared. Without it F copies one source.
    least_impulses
        The share of a source's pixels that must be impulses, or else it passes unchanged.
    """

    iterations: int = 12
    window: int | None = None
    weights: tuple[float, ...] | None = None
    momentum: float = 0.75
    floor: float = 0.5
    least_impulses: float = 0.005

    def __post_init__(self) -> None:
        if self.window not in (None, *range(3, 16, 2)):
            raise InputError(f"window is {self.window!r}. Give an odd number from 3 to 15.")

    def weighted(self, weights: Sequence[float]) -> Self:
        return replace(self, weights=tuple(weights))

    def prepare(self, source: Pixels, sample: Pixels, workers: Workers) -> Pixels:
        if level := denoise.noise_level(sample):
            return denoise.without_tails(source, level, workers)
        found = Impulses.fit(sample, 0, 255, filters.STRETCH.sample)
        # A large uniform share is dense noise or fine texture, and not impulses.
        impulses = replace(
            found,
            saturated=found.saturated * (found.saturated > self.least_impulses),
            uniform=found.uniform * (2 * self.least_impulses < found.uniform < 0.25),
        )
        if not impulses.saturated and not impulses.uniform:
            return source
        return impulses.remove(source, workers, passes=2)

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        return fuse_as_one_chunk(self, sources, workers)

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        sample = scene.sample(workers, filled=False)
        noise, weights = denoise.SharedNoise.fit(sample, workers), weights_for(self.weights, sample)
        # A chunk that is the whole scene has all of the bands, and needs nothing from outside it.
        depth, ranks, base, spreads = bands.n_bands(scene.shape, 4), None, None, None

        def split(sources: Pixels, workers: Workers) -> bands.Salience:
            noise.remove(sources, workers)
            return bands.Salience(sources, weights, ranks).deeper(scene.depth or depth, workers)

        def look(sources: Pixels) -> Pixels:
            own = split(sources, workers)
            start = own.deeper(TARGETS.octaves, workers).collapsed(workers, level=TARGETS.level)
            blobs = [targets.blobs_of(source, workers) for source in sources]
            blobs.append(targets.blobs_of(start, workers, TARGETS.level))
            squares = at_level(np.square(blobs), scene.depth - TARGETS.level, workers)
            assert own.carried is not None
            return np.concatenate([own.sources, own.carried, squares])

        if scene.depth:
            count, ranks = len(sample), bands.ranks_of(scene.coarse, workers)
            coarse, carried, squares = np.split(scene.gather(look, workers), [count, 2 * count])
            spreads = np.sqrt(squares.reshape(count + 1, -1).mean(1, dtype=float))
            below = bands.Salience(coarse, weights, ranks, carried)
            base = below.deeper(depth - scene.depth, workers).collapsed(workers)

        def fuse(sources: Pixels, box: Box, workers: Workers) -> Pixels:
            # A smooth continuation has no detail to contribute, and leaves no seam where it begins.
            scene.fill(sources, box, workers)
            own = None if base is None else scene.cut(base, box)
            start = split(sources, workers).collapsed(workers, own)
            return self._finish(sources, start, workers, spreads)

        return fuse

    def _finish(
        self, sources: Pixels, start: Pixels, workers: Workers, spreads: Floats | None
    ) -> Pixels:
        previous = fused = start
        weights = weights_for(self.weights, sources)
        side = self.window or FUSION[fused.ndim].window
        spare: list[Pixels] = []
        for count in range(self.iterations):
            out = spare.pop() if spare else np.empty_like(fused)
            images = filters.volumes(sources), filters.volume(fused), filters.volume(previous)
            settings = weights**4, self.momentum, side, self.floor, count % 2 == 1
            workers.share(
                kernels.sage_step, *images, *settings, filters.volume(out), size=sources.size
            )
            if previous is not fused:
                spare.append(previous)
            previous, fused = fused, out
        return targets.keep_targets(sources, fused, weights, workers, spreads)
