"""What is left after a fit: the map of residuals, and how large and how widespread they are."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jrf import kernels
from jrf.core.arrays import Flags, Floats, Indices
from jrf.registration.matching.measure import Measurement
from jrf.registration.settings import QUALITY


@dataclass(frozen=True, eq=False)
class ResidualMap:
    """One residual for each patch of a measurement. Lengths are in the coarser image's pixels."""

    measurement: Measurement
    far: bool = False  # whether to look for a part that lies further off than a patch is searched

    @property
    def pixel(self) -> float:
        """The size of such a pixel in the frame."""
        return max(self.measurement.pair.pixels)

    @property
    def sample(self) -> float:
        """The distance between the level's samples."""
        return self.measurement.patches.spacing / self.pixel

    @cached_property
    def residuals(self) -> Floats:
        """(n, ndim), in the frame: from each patch to its match; NaN if it has none."""
        own, other = self.measurement, self.far and self.measurement.runner_up
        residuals = self._peaks(own)
        if other and not own.repeats:
            there = (other.patches.evidence > 5) & ~(own.patches.evidence > 1)
            if np.log(other.patches.evidence[there]).sum() > QUALITY.elsewhere:
                residuals[there] = self._peaks(other)[there] + other.pair.shift - own.pair.shift
        return residuals

    @cached_property
    def lengths(self) -> Floats:
        lengths: Floats = (
            np.sqrt(np.einsum("ni,ni->n", self.residuals, self.residuals)) / self.pixel
        )
        return lengths

    @cached_property
    def coherent(self) -> Flags:
        """The patches whose residual their neighbours bear out. Chance matches seldom are."""
        return self._shared(np.isfinite(self.lengths))

    @cached_property
    def outliers(self) -> Flags:
        """The patches that match elsewhere and not here, together with their neighbours."""
        off = ~(self.measurement.patches.evidence > QUALITY.agreeing) & (
            self.lengths > QUALITY.wrong
        )
        return self._shared(off) if off.sum() > QUALITY.neighbours else np.zeros_like(off)

    @property
    def outlier_fraction(self) -> float:
        count = int(self.outliers.sum())
        return count and count / (int(self.coherent.sum()) + QUALITY.prior_ties)

    @cached_property
    def systematic(self) -> float:
        """The rms of what neighbours share of their residuals, which noise does not give."""
        count, total, squares = self._compared(self.coherent)[1]
        mean = total / (count or 1)
        chance = math.sqrt(2 * abs(squares / (count or 1) - mean**2) / (count or 1))
        return math.sqrt(max(mean - chance, 0)) / self.pixel

    @property
    def quiet(self) -> bool:
        """Whether most residuals are small. Neighbours do not share a bend as short as a patch."""
        near = (self.lengths < self.sample / 4).sum()
        return bool(2 * near > np.isfinite(self.lengths).sum())

    @property
    def smooth(self) -> bool:
        """Whether the residuals grow gradually, as a field's do, and not by a jump."""
        lengths, far = (
            self.lengths[self.coherent],
            np.median(self.lengths[self.outliers]) if self.outliers.any() else 0,
        )
        return bool(
            ((lengths > far / 5) & (lengths < far * 2 / 3)).sum() >= 0.4 * self.outliers.sum()
        )

    def _shared(self, among: Flags) -> Flags:
        return self._compared(among)[0] >= QUALITY.neighbours

    def _compared(self, among: Flags) -> tuple[Indices, tuple[int, float, float]]:
        patches, counts = self.measurement.patches, np.empty(len(among), np.intp)
        own = np.where(among[:, None], self.residuals, np.nan)
        tolerances = 1.5 * patches.spacing + 0.15 * self.pixel * self.lengths
        return counts, kernels.count_alike(own, tolerances, patches.neighbours, counts)

    @staticmethod
    def _peaks(measurement: Measurement) -> Floats:
        """The peak at the placement if the patch speaks for it, or else a clear one elsewhere."""
        patches, ties = measurement.patches, measurement.patches.ties
        changes = np.ones(len(ties) + 1, bool)  # a patch's highest peak is its last
        changes[1:-1] = ties.region[1:] != ties.region[:-1]
        speaks = patches.evidence[ties.region] > QUALITY.agreeing
        clear = (ties.log_odds > QUALITY.clear) & changes[1:]
        rows = np.where(speaks, changes[:-1], clear)
        # Along an edge a match says nothing, so that part of its residual is dropped.
        precision, moves = ties.precision[rows], (ties.target - ties.source)[rows]
        ridge = 0.02 * precision.trace(axis1=1, axis2=2)[:, None, None] * np.eye(moves.shape[1])
        out = np.full(patches.centres.shape, np.nan)
        out[ties.region[rows]] = np.linalg.solve(precision + ridge, precision @ moves[..., None])[
            ..., 0
        ]
        return out
