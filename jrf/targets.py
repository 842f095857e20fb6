"""Small bright objects that stand out in a faint source, such as people in a thermal image."""

import numpy as np

from jrf import filters
from jrf.arrays import Pixels
from jrf.bands import UNBOUNDED
from jrf.threads import Workers

LEVEL, OCTAVES = 2, 3  # targets are looked for at this level, against that many more as ground
OUTSTANDING = (2.5, 4.5)  # standard deviations; from not at all to wholly a target
MOST_GAIN = 2.5
FAINT = 0.6  # of the fusion's contrast; a stronger source holds its own


def keep_targets(sources: Pixels, fused: Pixels, weights: Pixels, workers: Workers) -> Pixels:
    """Brighten the fusion in place, until each target stands out as it does in its source.

    Details compete by their contrast, so a busy visible image would bury a faint thermal target.
    """
    if min(fused.shape) < 2 ** (LEVEL + OCTAVES):
        return fused
    levels = _pyramid(fused, LEVEL, workers)
    shown = _blobs(levels[-1], workers)
    lift, contrast = np.zeros_like(shown), float(shown.std())
    for source, weight in zip(sources, weights.tolist(), strict=True):
        blobs = _blobs(_pyramid(source, LEVEL, workers)[-1], workers)
        own = float(blobs.std()) + 0.5
        if own < FAINT * contrast:
            share = np.interp(blobs / own, OUTSTANDING, (0, 1)).astype(np.float32)
            wanted = blobs * (weight * min(contrast / own, MOST_GAIN))
            # A target that is already clear, if dark, stays as it is.
            np.maximum(lift, share * (wanted - shown) * (shown > -wanted), out=lift)
    for level in levels[-2:0:-1]:
        lift = filters.add_expanded(lift, np.zeros_like(level), UNBOUNDED, workers)
    return filters.add_expanded(lift, fused, (0, 255), workers)


def _pyramid(image: Pixels, depth: int, workers: Workers) -> list[Pixels]:
    levels = [image]
    for _ in range(depth):
        levels.append(filters.reduce(levels[-1], workers))
    return levels


def _blobs(image: Pixels, workers: Workers) -> Pixels:
    """The image less its ground."""
    *finer, ground = _pyramid(image, OCTAVES, workers)
    for level in reversed(finer):
        ground = filters.add_expanded(ground, np.zeros_like(level), UNBOUNDED, workers)
    return image - ground
