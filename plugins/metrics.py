"""Quality metrics for fused images."""

import math
from dataclasses import dataclass

import numpy as np

from jrf import Workers, filters, kernels
from jrf.core.arrays import Pixels
from jrf.mixture import mutual_information


@dataclass(frozen=True)
class EdgePreservation:
    """Xydeas and Petrovic's Q^AB/F, from 0 to about 1. A volume is scored in all three planes."""

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        kept = total = 0.0
        for across in range(3 if fused.ndim == 3 else 1):
            stack = np.ascontiguousarray(np.moveaxis(filters.volumes(sources), across + 1, 1))
            planes = np.ascontiguousarray(np.moveaxis(filters.volume(fused), across, 0))
            rows = np.empty((planes.size // planes.shape[2], 2))
            workers.share(kernels.edge_preservation, stack, planes, rows, size=stack.size)
            kept, total = kept + rows[:, 0].sum(), total + rows[:, 1].sum()
        return float(kept / total) if total else 0.0


@dataclass(frozen=True)
class MutualInformation:
    """The sum over the sources of I(S; F) in bits, on 256 grey levels.

    If `normalised`, the mean of 2 I(S; F) / (H(S) + H(F)) instead.
    """

    normalised: bool = False

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        def shared(source: Pixels) -> float:
            information, own, other = mutual_information(fused, source, 256)
            apart = own + other
            return 2 * information / (apart or 1) / len(sources) if self.normalised else information

        return sum(workers.map(shared, sources))


@dataclass(frozen=True)
class AverageGradient:
    """The mean over the fused image of the RMS step to the next pixel, in grey levels."""

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        return kernels.mean_step(filters.volume(fused)) / math.sqrt(fused.ndim)


@dataclass(frozen=True)
class StructuralSimilarity:
    """The mean over the sources of Wang et al.'s SSIM, in Gaussian windows with a sigma of 1.5."""

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        taps, local = (
            filters.gaussian(1.5, 5).astype(np.float32),
            filters.volume(np.empty_like(fused)),
        )
        total = 0.0
        for source in filters.volumes(sources):
            images = source, filters.volume(fused)
            workers.share(kernels.local_similarity, *images, taps, local, size=4 * fused.size)
            total += kernels.inner_mean(local, 5)
        return total / len(sources)
