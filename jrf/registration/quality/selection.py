"""The choice of model: each candidate is fitted to the ties, and predicts regions held out."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.registration.matching.measure import Measurement
from jrf.registration.settings import QUALITY

NESTED = [frozenset(geometry.MOTIONS[:count]) for count in range(1, len(geometry.MOTIONS) + 1)]


@dataclass(frozen=True)
class Candidate:
    """A model's fit to the ties. Lengths are in the coarser image's pixels."""

    losses: Floats  # in each region, while that is held out
    moves: Floats  # (n, ndim): how it would move the image, at points all over the overlap
    error: float  # the standard error of those

    @property
    def misfit(self) -> float:
        return _rms(self.moves)

    def beats(self, simpler: "Candidate") -> bool:
        # As shares, or else a few regions that gain much would make the gain seem uncertain.
        both = simpler.losses + self.losses
        gains = (simpler.losses - self.losses) / (both + np.median(both) + 1e-30)
        chance = QUALITY.significance * gains.std() * len(gains) ** 0.5
        # What it mends must also outweigh what its extra parameters cost in precision.
        cost = math.sqrt(max(self.error**2 - simpler.error**2, QUALITY.least_gain**2))
        return bool(gains.sum() > chance and _rms(self.moves - simpler.moves) > cost)


class Selection:
    """The models of `NESTED`, and with `field` also a cubic polynomial, on one set of ties.

    They are nested, so each has the first few of the widest one's parameters.
    """

    def __init__(self, measurement: Measurement, *, field: bool) -> None:
        self.pair, self.ties = pair, ties = measurement.pair, measurement.patches.ties
        (low, high), ndim, spacing = pair.overlap, pair.ndim, measurement.lattice.spacing
        self.models = NESTED[: 7 - ndim]  # no volume is seen in perspective
        count = 2 * QUALITY.folds if ndim == 2 else QUALITY.folds
        points = low + np.indices((count,) * ndim).reshape(ndim, -1).T / (count - 1) * (high - low)
        self.points = points[pair.covers(points)]
        basis = geometry.basis_of(self.models[-1], ndim)

        def slopes(points: Floats) -> Floats:
            own = geometry.velocities(basis, points - (low + high) / 2)
            return np.dstack([own, _cubic(2 * (points - low) / (high - low) - 1)]) if field else own

        self.slopes, self.anywhere = slopes(ties.source), slopes(self.points)
        self.metric = np.tensordot(self.anywhere, self.anywhere, ((0, 1), (0, 1))) / len(
            self.points
        )
        ridge = np.diag(self.metric.diagonal() / (8 * spacing) ** 2 + 1e-30)
        self.weights = ties.solve(self.slopes, ties.target - ties.source, ridge, spacing / 2)[1]
        cells = (
            ((ties.source - low) / (high - low) * QUALITY.folds)
            .astype(int)
            .clip(0, QUALITY.folds - 1)
        )
        self.folds = cells @ QUALITY.folds ** np.arange(ndim)
        self.members = (self.folds == np.arange(QUALITY.folds**ndim)[:, None]).astype(float)
        self.weighted = self.slopes.mT @ self.weights
        normals = np.tensordot(self.members, self.weighted @ self.slopes, 1)
        # Those without each region, and then that with all.
        self.normals = normals.sum(0) + ridge - np.concatenate([normals, 0 * normals[:1]])

    @cached_property
    def onward(self) -> list[Candidate]:
        """The placement as it is, each matrix model from there on, and any field."""
        counts = [len(geometry.basis_of(each, self.pair.ndim)) for each in self.models]
        return [self._fitted(count) for count in sorted({0, *counts, self.slopes.shape[2]})]

    def under(self, motions: Collection[str]) -> Candidate:
        """The simplest matrix model of `onward` that has these motions."""
        return self.onward[min(level_of(motions) + 1, len(self.models))]

    def afresh(self) -> list[Candidate]:
        """Each matrix model from the images' starts, which the placement may have left."""
        motion, found = self.pair.motion, []
        for motions, onward in zip(self.models, self.onward[1:], strict=False):
            own = geometry.fit(self.points, geometry.apply(motion, self.points), motions)
            change = np.linalg.solve(motion, own)
            same = (
                "tilt" in motions
                or np.abs(geometry.apply(change, self.points) - self.points).max() < 1e-6
            )
            found.append(
                onward
                if same
                else self._fitted(len(geometry.basis_of(motions, self.pair.ndim)), change)
            )
        return found

    def _fitted(self, count: int, change: Floats | None = None) -> Candidate:
        target, moves = self.ties.target, np.zeros_like(self.points)
        if change is not None:
            target = geometry.apply(np.linalg.inv(change), target)
            moves = geometry.apply(change, self.points) - self.points
        residuals, pixel = target - self.ties.source, max(self.pair.pixels)
        sums = self.members @ (self.weighted[:, :count] @ residuals[..., None])[..., 0]
        sums = sums.sum(0) - np.vstack([sums, 0 * sums[:1]])
        normals = self.normals[:, :count, :count]
        steps = np.linalg.solve(normals, sums[..., None])
        missed = residuals - (self.slopes[..., :count] @ steps[self.folds])[..., 0]
        losses = self.members @ np.einsum("ni,nij,nj->n", missed, self.weights, missed)
        # The jackknife's covariance sees what neighbours share, and the other what no tie holds.
        scatter = (steps - steps[-1])[..., 0]
        covariances = scatter.T @ scatter, np.linalg.inv(normals[-1])
        variance = max(np.vdot(each, self.metric[:count, :count]) for each in covariances)
        moves = moves + self.anywhere[..., :count] @ steps[-1, :, 0]
        return Candidate(losses, moves / pixel, math.sqrt(abs(variance)) / pixel)


def simplest(candidates: Sequence[Candidate]) -> int:
    """The index of the first that no later one beats."""
    unbeaten = (
        not any(x.beats(own) for x in candidates[i + 1 :]) for i, own in enumerate(candidates)
    )
    return next(index for index, holds in enumerate(unbeaten) if holds)


def level_of(motions: Collection[str]) -> int:
    """The index of the simplest of `NESTED` that has these motions."""
    return next(index for index, each in enumerate(NESTED) if each >= set(motions))


def _cubic(points: Floats) -> Floats:
    """(n, ndim, n_terms): each axis moved by each monomial of degree 2 and 3."""
    ndim = points.shape[1]
    powers = [x for degree in (2, 3) for x in combinations_with_replacement(range(ndim), degree)]
    terms = np.column_stack([points[:, each].prod(1) for each in powers])
    return np.asarray(
        (np.eye(ndim)[..., None] * terms[:, None, None]).reshape(
            len(points), ndim, ndim * len(powers)
        )
    )


def _rms(moves: Floats) -> float:
    return float(np.sqrt(np.square(moves).sum(1).mean()))
