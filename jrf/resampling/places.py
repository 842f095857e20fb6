"""A map as the resampler takes it. One without a matrix is asked only at a lattice of points."""

import math

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Floats, Pixels, Shape
from jrf.core.settings import CHUNKING
from jrf.core.threads import Workers
from jrf.geometry import PointMap
from jrf.resampling.settings import RESAMPLING


def places_of(to_index: PointMap, shape: Shape, workers: Workers) -> kernels.Places:
    """Where the pixels of a grid lie."""
    if hasattr(to_index, "matrix"):
        return kernels.Places(np.ascontiguousarray(to_index.matrix, float))
    shift = _widest_shift(to_index, shape)
    counts = [(length - 1 >> shift) + 4 for length in shape]
    lattice = np.empty((len(shape), math.prod(counts)), np.float32)

    def task(start: int) -> None:
        part = lattice[:, start : start + CHUNKING.cached]
        indices = np.unravel_index(np.arange(start, start + part.shape[1]), counts)
        part[...] = to_index((np.array(indices, float).T - 1) * 2**shift).T

    workers.map(task, range(0, lattice.shape[1], CHUNKING.cached))
    near = np.ascontiguousarray(geometry.linearise(to_index, shape))
    return kernels.Places(near, filters.volumes(lattice.reshape(-1, *counts)), shift)


def everywhere(to_index: PointMap, shape: Shape, workers: Workers) -> Pixels:
    """(ndim, *shape): the place of each pixel of a grid."""
    out = np.empty((len(shape), *shape), np.float32)
    places_of(to_index, shape, workers).fill(filters.volumes(out))
    return out


def _widest_shift(to_index: PointMap, shape: Shape) -> int:
    """By how well four points along each axis predict the one in their middle, at some probes."""
    ndim, settings = len(shape), RESAMPLING[len(shape)]
    shares = np.random.default_rng(0).random((settings.n_probes, ndim))
    probes: Floats = shares * (np.array(shape) - 1)
    middles, around = to_index(probes), np.multiply.outer([-1.5, -0.5, 0.5, 1.5], np.eye(ndim))
    for shift in range(settings.widest, 0, -1):
        points = probes + 2**shift * around[:, :, None]
        a, b, c, d = to_index(points.reshape(-1, ndim)).reshape(points.shape)
        if np.abs((9 * (b + c) - a - d) / 16 - middles).max() <= settings.tolerance:
            return shift
    return 0
