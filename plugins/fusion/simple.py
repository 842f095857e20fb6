"""The classical fusion rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from jrf import Scene, Workers, kernels
from jrf.core.arrays import Box, Pixels
from jrf.fusion import bands
from jrf.fusion.whole import fuse_as_one_chunk
from jrf.hookspecs import ChunkFusion


@dataclass(frozen=True)
class Mean:
    """The weighted average of the sources that cover each pixel."""

    weights: tuple[float, ...] | None = None
    margin: ClassVar[int] = 0

    def weighted(self, weights: Sequence[float]) -> Self:
        return replace(self, weights=tuple(weights))

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        mean, weights = np.empty(sources.shape[1:], np.float32), weights_for(self.weights, sources)
        columns = sources.reshape(len(sources), -1)
        workers.share(kernels.known_mean, columns, weights, mean.ravel(), size=mean.size)
        return mean


@dataclass(frozen=True)
class Laplacian:
    """The papers' baseline LP: the largest detail at each level, and the mean of the coarsest."""

    def fuse(self, sources: Pixels, workers: Workers) -> Pixels:
        return fuse_as_one_chunk(self, sources, workers)

    def survey(self, scene: Scene, workers: Workers) -> ChunkFusion:
        coarse = scene.gather(lambda chunk: at_level(chunk, scene.depth, workers), workers)
        deeper = bands.n_bands(scene.shape, 8) - scene.depth
        base = bands.fuse_bands(coarse, bands.strongest, workers, deeper)

        def fuse(sources: Pixels, box: Box, workers: Workers) -> Pixels:
            scene.fill(sources, box, workers)
            own = scene.cut(base, box)
            return bands.fuse_bands(sources, bands.strongest, workers, scene.depth, own)

        return fuse


def at_level(images: Pixels, depth: int, workers: Workers) -> Pixels:
    for _ in range(depth):
        images = bands.reduced(images, workers)
    return images


def weights_for(given: Sequence[float] | None, sources: Pixels) -> Pixels:
    return np.array(given or [1] * len(sources), np.float32)
