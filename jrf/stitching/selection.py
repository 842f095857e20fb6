"""A ranking of placements without a reference, which may find that none is good."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jrf import filters
from jrf.core.arrays import Floats
from jrf.core.image import Image
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.evidence import Mass, combine
from jrf.stitching import she
from jrf.stitching.blend import blend
from jrf.stitching.poses import Poses
from jrf.stitching.settings import STITCHING
from jrf.stitching.shading import Shading
from jrf.stitching.verdicts import Seam, miss
from jrf.ties import Matches, Scan

SELECTIONS = ("default", "she", "she-interval")
FRAME = ("good", "bad")


@dataclass(frozen=True, eq=False)
class Candidate:
    """One placement's outcome."""

    name: str
    matches: Matches
    positions: Floats
    seams: tuple[Seam, ...]


@dataclass(frozen=True, eq=False)
class Rank:
    """A placement's standing. `score` is from 0 to 1, and comes from the combined `mass`."""

    name: str
    score: float
    good: bool
    mass: Mass
    positions: Floats


def rank(
    scan: Scan, candidates: Sequence[Candidate], selection: str, workers: Workers
) -> list[Rank]:
    """In the candidates' order."""
    if selection == "default":
        masses = [_evidence(scan, each, candidates) for each in candidates]
        scores = [mass.pignistic()["good"] for mass in masses]
        good = [
            score > 0.5 and any(seam.status == "good" for seam in each.seams)
            for score, each in zip(scores, candidates, strict=True)
        ]
    else:
        assign = she.triangular if selection == "she" else she.interval
        masses = she.beliefs(_similarities(scan, candidates, workers), assign)
        scores, good = [mass[("B",)] for mass in masses], [m.decide() is not None for m in masses]
    return [
        Rank(each.name, score, passed, mass, each.positions)
        for each, score, passed, mass in zip(candidates, scores, good, masses, strict=True)
    ]


def _evidence(scan: Scan, candidate: Candidate, everyone: Sequence[Candidate]) -> Mass:
    settings = STITCHING[scan.ndim]
    offsets = scan.offsets(candidate.positions)
    even = settings.even * max(1, scan.shapes.max() / 512)
    residuals = np.array([seam.residual for seam in candidate.seams])
    unlike = np.isnan(residuals) & np.array([s.status == "bad" for s in candidate.seams], bool)
    residuals[unlike] = scan.reach.max()
    measured = np.isfinite(residuals)
    loops = [
        min(miss(match, offset) for match in found)
        for found, offset, seen in zip(candidate.matches, offsets, measured, strict=True)
        if found and seen
    ]
    gaps = [
        np.linalg.norm(scan.offsets(other.positions) - offsets, axis=1)[measured]
        for other in everyone
        if other is not candidate
    ]
    nearest = min(gaps, key=lambda each: each.sum(), default=np.zeros(0))
    # Only residuals tell fine differences: a placement can be consistent, and still be wrong.
    sources = (
        _mass(residuals[measured], even, 1),
        _mass(np.array(loops), 4 * even, 2),
        _mass(nearest, 4 * even, 2),
    )
    return combine(*map(Mass.discount, sources, settings.reliability))


def _mass(misses: Floats, even: float, power: int) -> Mass:
    if not misses.size:
        return Mass({FRAME: 1}, frame=FRAME)
    good = 1 / (1 + ((misses.mean() + 0.25 * misses.max()) / even) ** power)
    return Mass({("good",): good, ("bad",): 1 - good}, frame=FRAME)


def _similarities(
    scan: Scan, candidates: Sequence[Candidate], workers: Workers
) -> dict[tuple[int, int], float]:
    if any(tile.is_lazy for tile in scan.tiles):
        raise InputError("The paper's selection needs whole mosaics in memory. Take the default.")
    greys = [tile.grey(scan.channel) for tile in scan.tiles]
    ranges = np.array([filters.robust_range(grey, filters.STRETCH.tail) for grey in greys])
    span = np.nanmin(ranges), np.nanmax(ranges)
    tiles = [Image(filters.to_levels(grey, span), channel_axis=None) for grey in greys]
    frame = Poses.unrotated(candidates[0].positions).from_zero(scan.shapes).positions
    shape, mosaics = tuple((frame + scan.shapes).max(0).astype(int).tolist()), []
    for each in candidates:
        poses = Poses.unrotated(each.positions + np.median(frame - each.positions, 0))
        mosaics.append(blend(tiles, poses, [Shading.none(len(tiles))], workers, shape).grey())
    return she.compare(mosaics)
