"""Displacement fields (ndim, *nodes), in units of the distance between their nodes."""

import math

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Flags, Floats, Pixels, Shape

LEAST_VOLUME = 0.1  # that a cell may shrink to


def warped(values: Pixels, to_index: Floats, field: Pixels, shape: Shape) -> Pixels:
    """An image on a grid with a node at every second sample. `to_index` leads from the nodes."""
    ndim, matrix = values.ndim, to_index.astype(np.float32)
    lattice = np.einsum(
        "ij,j...->i...", matrix[:-1, :-1], field + np.indices(field.shape[1:], "f4")
    )
    lattice += matrix[:-1, -1].reshape(-1, *[1] * ndim)
    lattice = np.pad(lattice, [(0, 0)] + [(1, 3)] * ndim, "reflect", reflect_type="odd")
    places = kernels.Places(to_index @ geometry.scaling([0.5] * ndim), filters.volumes(lattice), 1)
    out = np.empty(shape, np.float32)
    kernels.warp(filters.volume(values), places, False, 0.5, filters.volume(out), 0, 1)
    return out


def composed(field: Pixels, step: Pixels) -> Pixels:
    """The field of the step followed by the field."""
    return _at(field, step + np.indices(step.shape[1:], np.float32)) + step


def doubled(field: Pixels, nodes: Shape) -> Pixels:
    """The same field on nodes that are half as far apart."""
    return np.float32(2) * _at(field, np.indices(nodes, np.float32) / np.float32(2))


def unfolded(field: Pixels) -> Pixels:
    """Smoothed round any cell that is near to folding, until none is."""
    while (cramped := _cramped(field)).any():
        share = np.minimum(filters.smooth(cramped.astype(np.float32), 0.8) * 3 ** len(field), 1)
        field = np.array([x + share * (filters.smooth(x, 0.7) - x) for x in field])
    return field


def _at(field: Pixels, places: Pixels) -> Pixels:
    """By linear interpolation, and constant beyond the nodes."""
    lattice, out = np.pad(places, [(0, 0)] + [(1, 2)] * len(places)), np.empty_like(places)
    where = kernels.Places(np.eye(len(field) + 1), filters.volumes(lattice), 0)
    for plane, own in zip(field, out, strict=True):
        kernels.warp(filters.volume(plane), where, False, math.inf, filters.volume(own), 0, 1)
    return out


def _cramped(field: Pixels) -> Flags:
    """The nodes whose Jacobian determinant is small, by differences forwards or backwards."""
    cramped = np.zeros(field.shape[1:], bool)
    for sign in (1, -1):
        index = (slice(None, None, sign),) * len(field)
        own = np.float32(sign) * field[:, *index]
        axes = range(1, own.ndim)
        slopes = np.array([np.diff(own, axis=x, append=own.take([-1], x)) for x in axes])
        for axis, slope in enumerate(slopes):
            slope[axis] += 1
        cramped[index] |= geometry.determinants(slopes) < LEAST_VOLUME
    return cramped
