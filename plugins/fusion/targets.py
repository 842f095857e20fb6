"""Small bright objects that stand out in a faint source, such as people in a thermal image."""

from dataclasses import dataclass

import numpy as np

from jrf import Workers, filters
from jrf.core.arrays import Floats, Pixels
from jrf.fusion.bands import UNBOUNDED


@dataclass(frozen=True)
class Targets:
    """The thermal pairs of ``benchmarks/fusion.py`` move with these."""

    level: int = 2  # of the pyramid, at which a person is a blob
    octaves: int = 3  # further down, where only its ground is left
    outstanding: tuple[float, float] = (2.5, 4.5)  # standard deviations: no target, and wholly one
    most_gain: float = 2.5  # on a target's contrast, so that noise is not made into one
    faint: float = 0.6  # of the fusion's contrast; a stronger source holds its own


TARGETS = Targets()


def keep_targets(
    sources: Pixels, fused: Pixels, weights: Pixels, workers: Workers, spreads: Floats | None = None
) -> Pixels:
    """Brighten the fusion in place, until each target stands out as it does in its source.

    Details compete by their contrast, so a busy visible image would bury a faint thermal target.
    In a chunk, `spreads` are those of `blobs_of` in all of each source, and then of the fusion.
    """
    if min(fused.shape) < 2 ** (TARGETS.level + TARGETS.octaves):
        return fused
    levels = _pyramid(fused, TARGETS.level, workers)
    shown = blobs_of(levels[-1], workers, TARGETS.level)
    lift, contrast = np.zeros_like(shown), float(shown.std() if spreads is None else spreads[-1])
    for index, weight in enumerate(weights.tolist()):
        if spreads is not None and spreads[index] + 0.5 >= TARGETS.faint * contrast:
            continue
        blobs = blobs_of(sources[index], workers)
        own = float(blobs.std() if spreads is None else spreads[index]) + 0.5
        if own < TARGETS.faint * contrast:
            share = np.interp(blobs / own, TARGETS.outstanding, (0, 1)).astype(np.float32)
            wanted = blobs * (weight * min(contrast / own, TARGETS.most_gain))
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
    """An image at `TARGETS.level`, less its ground. It is given at `level`."""
    image = _pyramid(image, TARGETS.level - level, workers)[-1]
    *finer, ground = _pyramid(image, TARGETS.octaves, workers)
    for each in reversed(finer):
        ground = filters.add_expanded(ground, np.zeros_like(each), UNBOUNDED, workers)
    return image - ground
