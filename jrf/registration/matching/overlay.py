"""Captions and scale bars: what lies at the same pixels of two images, whatever they show."""

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.geometry import MatrixMap
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.features import Lattice, matched
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.settings import MATCHING
from jrf.ties import PATCHES, PatchMatches


def without_overlay(pair: ImagePair, found: PatchMatches) -> PatchMatches:
    """Less the patches that touch a caption. One is looked for once many match where they were."""
    ties, views = found.ties, (pair.fixed[0], pair.moving)
    fixed, moving = (view.pyramid for view in views)
    if fixed.shape != moving.shape:
        return found
    first, second = (np.linalg.solve(view.pyramid.affine, view.matrix) for view in views)
    sample = found.spacing / max(pair.pixels)
    if fixed not in moving.memo:
        moves = np.abs(geometry.apply(first, ties.source) - geometry.apply(second, ties.target))
        if 4 * (moves.max(1) < sample / 2).sum() <= (found.evidence > 1).sum():
            return found
        moving.memo[fixed] = _overlay(fixed, moving)
    centres, radius = moving.memo[fixed]
    if not len(centres):
        return found
    gaps = np.abs(geometry.apply(first, found.centres)[:, None] - centres).max(2).min(1)
    return found.without(np.flatnonzero(gaps < radius + sample * PATCHES[pair.ndim].side / 2))


def _overlay(first: Pyramid, second: Pyramid) -> tuple[Floats, float]:
    """The centres of the patches that are the same in both, and how far each reaches, in pixels.

    There are none if most are the same, since the images are then simply aligned.
    """
    fixed, moving = (View(x, MatrixMap(x.affine), x.affine, x.affine) for x in (first, second))
    pair, settings = ImagePair([fixed], moving), MATCHING[len(first.shape)]
    found = matched(pair, Lattice.over(pair, settings.sides[1]), "directions", False)
    ties, usable = found.ties, np.isfinite(found.evidence).sum()
    still = np.abs(ties.target - ties.source).max(1) < found.spacing / 4
    same = np.unique(ties.region[still & (found.correlation > settings.identical)])
    # The scene is aligned too, if those patches lie all over it or it matches away from them.
    beside = np.union1d(same, found.neighbours[same])
    apart = np.delete(found.evidence, beside[beside >= 0])
    count, evidence = np.isfinite(apart).sum(), np.nansum(np.log(0.5 + apart / 2))
    aligned = 4 * count < usable or evidence > min(settings.sure, count / 2)
    kept = same[:0] if aligned or len(same) >= settings.overlay * usable else same
    return found.centres[kept], 1.25 * found.spacing * PATCHES[pair.ndim].side
