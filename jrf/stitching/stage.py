"""How a stage errs: offsets are a linear function of its own, plus jitter."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf.arrays import Floats
from jrf.stitching.scan import Matches, Scan

FREEDOM = 6  # of the jitter's Student-t distribution


@dataclass(frozen=True)
class Stage:
    """Positions that allow for the camera's angle and scale, and a seam's spread about them."""

    positions: Floats
    jitter: float

    @classmethod
    def fit(cls, scan: Scan, matches: Matches) -> Self:
        """Robustly, from each seam's best match."""
        seams = [seam for seam, found in enumerate(matches) if found]
        if not seams:
            return cls(scan.stage, float(scan.reach.max()))
        best = [max(matches[seam], key=lambda match: match.odds) for seam in seams]
        given = scan.offsets(scan.stage)[seams]
        errors = np.array([match.offset for match in best]) - given
        odds = np.array([match.odds for match in best]).clip(0.1, 15)
        ridge = np.eye(given.shape[1]) * scan.shapes.max() ** 2 * 0.5
        misses = np.linalg.norm(errors, axis=1)
        for _ in range(5):
            weighted = given.T * odds / (1 + (misses / (np.median(misses) + 0.5)) ** 2)
            change = np.linalg.solve(weighted @ given + ridge, weighted @ errors)
            misses = np.linalg.norm(errors - given @ change, axis=1)
        # A few seams cannot show that a stage is precise.
        jitter = np.hypot(np.median(misses) / 1.18, 1 + scan.reach.max() / len(seams))
        return cls(scan.stage + scan.stage @ change, float(jitter))

    def log_prior(self, misses: Floats) -> Floats:
        """Of offsets that lie (..., ndim) from the expected ones, against their lying on them."""
        distance2 = np.square(misses).sum(-1) / (FREEDOM * self.jitter**2)
        prior: Floats = -(FREEDOM + misses.shape[-1]) / 2 * np.log1p(distance2)
        return prior
