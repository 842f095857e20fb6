"""Quality metrics for fused images."""

import math
from dataclasses import dataclass

import numpy as np

from jrf import Workers, filters, kernels
from jrf.arrays import Array, Pixels
from jrf.mixture import entropy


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
        rows = 257 * _bins(fused)

        def shared(source: Pixels) -> float:
            counts = np.bincount((rows + _bins(source)).ravel(), minlength=257**2)
            joint = counts.reshape(257, 257)[:-1, :-1]
            apart = entropy(joint.sum(0)) + entropy(joint.sum(1))
            information = apart - entropy(joint)
            return 2 * information / (apart or 1) / len(sources) if self.normalised else information

        return sum(workers.map(shared, sources))


@dataclass(frozen=True)
class AverageGradient:
    """The mean over the fused image of the RMS step to the next pixel, in grey levels."""

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        inner = (slice(-1),) * fused.ndim
        squares = np.zeros_like(fused[inner])
        for axis in range(fused.ndim):
            step = fused[(*inner[:axis], slice(1, None), *inner[axis + 1 :])] - fused[inner]
            squares += np.square(step, out=step)
        return _mean(np.sqrt(squares, out=squares)) / math.sqrt(fused.ndim)


@dataclass(frozen=True)
class StructuralSimilarity:
    """The mean over the sources of Wang et al.'s SSIM, in Gaussian windows with a sigma of 1.5."""

    def score(self, sources: Pixels, fused: Pixels, workers: Workers) -> float:
        taps = filters.gaussian(1.5, 5)
        inner = tuple(slice(5, -5) if length > 10 else slice(None) for length in fused.shape)

        def mean(values: Pixels) -> Pixels:
            return filters.correlate(values, [taps] * values.ndim, workers)[inner]

        def similarity(source: Pixels) -> float:
            # In sums and differences, whose moments cancel less than those of the images.
            total, gap = source + fused - np.float32(255), source - fused
            level, offset = mean(total), mean(gap) ** 2
            common, apart = mean(total * total) - level**2, mean(gap * gap) - offset
            level = (level + np.float32(255)) ** 2 + np.float32(2 * 2.55**2)
            common += np.float32(2 * 7.65**2)
            return _mean(
                (level - offset) * (common - apart) / ((level + offset) * (common + apart))
            )

        return sum(workers.map(similarity, sources)) / len(sources)


def _bins(levels: Pixels) -> Array:
    """Grey levels as whole numbers, with 256 for missing."""
    return np.fmin(np.rint(levels), 256).astype(np.int32)


def _mean(values: Pixels) -> float:
    known = np.isfinite(values)
    return float(values.sum(where=known, dtype=float) / max(1, np.count_nonzero(known)))
