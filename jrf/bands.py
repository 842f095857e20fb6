"""Fusion on Laplacian pyramids."""

import math
from collections.abc import Callable

import numpy as np

from jrf import filters, kernels
from jrf.arrays import Pixels, Shape
from jrf.threads import Workers

UNBOUNDED = (-math.inf, math.inf)


def n_bands(shape: Shape, coarsest: int) -> int:
    """How many halvings leave about `coarsest` pixels. A thin stack is as deep as one slice."""
    return max(1, int(math.log2(sorted(shape)[-2] / coarsest)))


def fuse_bands(sources: Pixels, combine: Callable[[Pixels], Pixels], workers: Workers) -> Pixels:
    """Combine the sources' details (n_sources, *shape) at each level, and average what is left.

    The sources are overwritten.
    """
    fine, bands = sources, []
    for _ in range(n_bands(sources.shape[1:], 8)):
        coarse = _reduced(fine, workers)
        for level, source in zip(coarse, fine, strict=True):
            filters.add_expanded(-level, source, UNBOUNDED, workers)
        bands.append(combine(fine))
        fine = coarse
    return _collapse(fine.mean(0), bands, UNBOUNDED, workers)


def salient(sources: Pixels, priority: float, workers: Workers) -> Pixels:
    """At each level, the posterior mean of beta times each source's detail, from 0 to 255.

    It is the start for a fit in windows, which cannot set the low frequencies. A source needs
    `priority` times the energy of the one before it to set the polarity.
    """
    exponents = np.arange(len(sources)).clip(max=30 / math.log10(priority + 1))
    ranks = (priority**-exponents).astype(np.float32)
    fine, carried, bands = sources, None, []
    for _ in range(n_bands(sources.shape[1:], 4)):
        coarse = _reduced(fine, workers)
        band, energy = np.empty_like(fine[0]), filters.volumes(np.empty_like(coarse))
        levels = filters.volumes(fine), filters.volumes(coarse), carried
        outputs = filters.volume(band), energy
        workers.share(kernels.combine_details, *levels, ranks, *outputs, size=fine.size)
        fine, carried = coarse, energy
        bands.append(band)
    return _collapse(fine.mean(0), bands, (0, 255), workers)


def strongest(details: Pixels) -> Pixels:
    """At each pixel, the detail that is farthest from zero."""
    high, low = details.max(0), details.min(0)
    farthest: Pixels = np.where(high >= -low, high, low)
    return farthest


def _reduced(stack: Pixels, workers: Workers) -> Pixels:
    return np.stack([filters.reduce(image, workers) for image in stack])


def _collapse(
    fused: Pixels, bands: list[Pixels], bounds: tuple[float, float], workers: Workers
) -> Pixels:
    while bands:
        fused = filters.add_expanded(fused, bands.pop(), bounds, workers)
    return fused
