"""Small bright objects that stand out in a faint source, such as people in a thermal image."""

import numpy as np

from jrf import Workers, filters
from jrf.core.arrays import Floats, Pixels
from jrf.fusion.bands import UNBOUNDED

LEVEL, OCTAVES = 2, 3  # targets are looked for at this level, against that many more as ground
OUTSTANDING = (2.5, 4.5)  # standard deviations; from not at all to wholly a target
MOST_GAIN = 2.5
FAINT = 0.6  # of the fusion's contrast; a stronger source holds its own


def keep_targets(
    sources: Pixels, fused: Pixels, weights: Pixels, workers: Workers, spreads: Floats | None = None
) -> Pixels:
    """Brighten the fusion in place, until each target stands out as it does in its source.

    Details compete by their contrast, so a busy visible image would bury a faint thermal target.
    In a chunk, `spreads` are those of `blobs_of` in all of each source, and then of the fusion.
    """
    if min(fused.shape) < 2 ** (LEVEL + OCTAVES):
        return fused
    levels = _pyramid(fused, LEVEL, workers)
    shown = blobs_of(levels[-1], workers, LEVEL)
    lift, contrast = np.zeros_like(shown), float(shown.std() if spreads is None else spreads[-1])
    for index, weight in enumerate(weights.tolist()):
        if spreads is not None and spreads[index] + 0.5 >= FAINT * contrast:
            continue
        blobs = blobs_of(sources[index], workers)
        own = float(blobs.std() if spreads is None else spreads[index]) + 0.5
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


def blobs_of(image: Pixels, workers: Workers, level: int = 0) -> Pixels:
    """An image at `LEVEL`, less its ground. It is given at `level`."""
    image = _pyramid(image, LEVEL - level, workers)[-1]
    *finer, ground = _pyramid(image, OCTAVES, workers)
    for each in reversed(finer):
        ground = filters.add_expanded(ground, np.zeros_like(each), UNBOUNDED, workers)
    return image - ground
