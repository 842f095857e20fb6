"""Support from intensities, for images such as PET that share too few edges with the rest."""

import numpy as np

from jrf.arrays import Array, Pixels
from jrf.mixture import entropy

N_BINS = 12
FEWEST_SAMPLES = 2000
LEAST_SHARED = 0.2  # of the smaller entropy
SHIFT = 0.06  # of an axis; the information must fall by `FALL` at each such shift
FALL = 0.92


def shared_information(first: Pixels, second: Pixels) -> float:
    """Mutual information over the smaller entropy, if it is high and peaks here. Otherwise 0."""
    a, b = _bins(first), _bins(second)
    here = _shared(a, b)
    if here < LEAST_SHARED:
        return 0.0
    for axis, length in enumerate(a.shape):
        shift = max(1, round(SHIFT * length))
        x, y = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
        if max(_shared(x[shift:], y[:-shift]), _shared(x[:-shift], y[shift:])) > FALL * here:
            return 0.0
    return here


def _bins(values: Pixels) -> Array:
    """Equal bins, and `N_BINS` for missing."""
    known = np.isfinite(values)
    low, high = values.min(where=known, initial=3e38), values.max(where=known, initial=-3e38)
    if not low < high:
        return np.full(values.shape, N_BINS)
    scaled = (values - low) * ((N_BINS - 0.01) / (high - low))
    return np.where(known, scaled, N_BINS).astype(np.intp)


def _shared(first: Array, second: Array) -> float:
    counts = np.bincount((first * (N_BINS + 1) + second).ravel(), minlength=(N_BINS + 1) ** 2)
    joint = counts.reshape(N_BINS + 1, -1)[:-1, :-1]
    if joint.sum() < FEWEST_SAMPLES:
        return 0.0
    own = entropy(joint.sum(0)), entropy(joint.sum(1))
    return (sum(own) - entropy(joint)) / max(min(own), 0.5)
