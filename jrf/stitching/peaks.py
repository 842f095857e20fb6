"""The correlation peaks of every seam, over a search range that grows with the stage's errors."""

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.threads import Workers
from jrf.stitching.correlation import matches
from jrf.stitching.settings import STITCHING
from jrf.stitching.solver import Stage
from jrf.ties import Match, Matches, Scan


def peaks(scan: Scan, workers: Workers) -> Matches:
    """For each of ``scan.pairs``, its likely offsets."""
    pairs, widest = scan.pairs.tolist(), scan.shapes.min(0) / 3
    found: list[list[Match]] = [[] for _ in pairs]

    def look(seams: list[int], positions: Floats, search_range: Floats) -> None:
        centres = scan.offsets(positions)

        def add(seam: int) -> None:
            found[seam] += matches(scan, pairs[seam], centres[seam], search_range, found[seam])

        workers.map(add, seams)

    every, first_range = list(range(len(pairs))), scan.reach.astype(float)
    look(every, scan.stage, first_range)
    best = np.array([max((match.odds for match in each), default=0) for each in found])
    weak = np.flatnonzero(best < max(STITCHING[scan.ndim].fair, 0.6 * np.quantile(best, 0.75)))
    look(weak.tolist(), Stage.fit(scan, found).positions, np.minimum(3 * first_range, widest))
    stage = Stage.fit(scan, found)
    drift = np.abs(scan.offsets(stage.positions - scan.stage)).max()
    if drift + 3 * stage.jitter > first_range.max():
        look(every, stage.positions, np.clip(4.5 * stage.jitter, first_range, widest))
    return found
