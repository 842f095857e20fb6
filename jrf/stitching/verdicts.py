"""Whether each seam and tile lies where the pixels say."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.components import DisjointSet
from jrf.stitching.correlation import energies
from jrf.stitching.settings import STITCHING
from jrf.stitching.solver import Stage
from jrf.ties import Match, Matches, Scan

Status = Literal["good", "bad", "unverifiable"]
RUNNER_UP = 0.75  # of the best peak's odds


@dataclass(frozen=True)
class Seam:
    """Two tiles' overlap. The residual is in pixels, and NaN without a strong peak."""

    first: int
    second: int
    status: Status
    residual: float


def judge_seams(scan: Scan, peaks: Matches, positions: Floats) -> tuple[Seam, ...]:
    stage, fair = Stage.fit(scan, peaks), STITCHING[scan.ndim].fair
    tolerance = max(1.0, scan.shapes.max() / 256)
    residuals, ambiguous = [], []
    for found, offset, expected in zip(
        peaks, scan.offsets(positions), scan.offsets(stage.positions), strict=True
    ):
        odds = [match.odds + float(stage.log_prior(match.offset - expected)) for match in found]
        least = max(fair, RUNNER_UP * max(odds, default=0))
        strong = [miss(m, offset) for m, each in zip(found, odds, strict=True) if each >= least]
        # A peak that is far from the stage's guess can still confirm an offset.
        high = max(fair, RUNNER_UP * max((match.odds for match in found), default=0))
        close = [gap for m in found if m.odds >= high and (gap := miss(m, offset)) <= tolerance]
        residuals.append(min(strong + close, default=math.nan))
        ambiguous.append(not strong or max(odds) - sorted([0, *odds])[-2] < 2)
    met = np.array(residuals) <= tolerance
    # A seam that alone holds a tile is met whichever of its peaks was taken.
    alone = np.bincount(scan.pairs[met].ravel(), minlength=len(positions))[scan.pairs].min(1) == 1
    statuses: list[Status] = [
        "unverifiable" if math.isnan(r) or (ok and doubt) else "good" if ok else "bad"
        for r, ok, doubt in zip(residuals, met, alone & np.array(ambiguous, bool), strict=True)
    ]
    for seam in _unlike(scan, peaks, positions, np.flatnonzero(met).tolist()):
        statuses[seam] = "bad"
    return tuple(map(Seam, *scan.pairs.T.tolist(), statuses, residuals))


def _unlike(scan: Scan, peaks: Matches, positions: Floats, met: list[int]) -> list[int]:
    """Seams without a peak whose sides both have clear detail, as when the layout is wrong."""
    fair = STITCHING[scan.ndim].fair
    silent = [seam for seam, found in enumerate(peaks) if all(m.odds < fair for m in found)]
    if not silent or not met:
        return []
    offsets = scan.offsets(positions)
    sample = [energies(scan, scan.pairs[s], offsets[s]) for s in met[:: len(met) // 8 + 1]]
    detail, noise = np.median(sample, 0)
    least = max(detail / 2, 2 * noise)
    return [seam for seam in silent if energies(scan, scan.pairs[seam], offsets[seam])[0] > least]


def judge_tiles(count: int, seams: tuple[Seam, ...]) -> tuple[Status, ...]:
    """Good tiles are joined by good seams to the largest such set, and have fewer bad seams."""
    good, bad = (
        np.array([(s.first, s.second) for s in seams if s.status == status], np.intp).reshape(-1, 2)
        for status in ("good", "bad")
    )
    main = np.isin(np.arange(count), DisjointSet(count, good.tolist()).components()[0])
    n_good, n_bad = (np.bincount(each.ravel(), minlength=count) for each in (good, bad))
    return tuple(
        "good" if inside and g > b else "bad" if b else "unverifiable"
        for inside, g, b in zip(main, n_good, n_bad, strict=True)
    )


def miss(match: Match, offset: Floats) -> float:
    """The distance to a match. Along a ridge, where the match says little, it counts for less."""
    gap = offset - match.offset
    seen = gap @ match.precision @ gap * 2 * len(gap) / match.precision.trace()
    return math.sqrt(max(0, min(gap @ gap, seen)))
