"""The terms of the cost. The engine knows them only through the `Term` protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol, Self

import numpy as np

from jrf import kernels
from jrf.core.arrays import Floats, Indices, Pixels
from jrf.hookspecs import Family
from jrf.mixture import Mixture, Posterior, Samples, Statistics
from jrf.registration.data.group import Group
from jrf.registration.data.windows import Batch, Windows

WARM_UP = 4  # iterations of EM before a new mixture pulls


@dataclass(frozen=True)
class Pull:
    """What the terms add up for a batch."""

    residual: Pixels  # (blocks, image, pixel, 16): the cost's slope in each value
    precision: Pixels  # (blocks, image, image, 16): EM's stand-in for its curvature

    @classmethod
    def none(cls, values: Pixels) -> Self:
        n_blocks, n_images, _, lanes = values.shape
        precision = np.zeros((n_blocks, n_images, n_images, lanes), np.float32)
        return cls(np.zeros(values.shape, np.float32), precision)

    def add_mixture(
        self,
        mixture: Mixture,
        samples: Samples,
        posterior: Posterior,
        pixels: Indices,
        scale: float,
    ) -> None:
        """Add `scale` times a mixture's pull, from samples of these pixels of each window."""
        fixed = mixture.centres, mixture.precisions, posterior.weights
        kernels.mixture_gradient(
            samples.values, *fixed, pixels, scale, self.residual, self.precision
        )


class Term(Protocol):
    """A part of the cost, with whatever it has fitted so far."""

    def started(self, windows: Windows, group: Group, rng: np.random.Generator) -> Self:
        """Ready for new windows."""

    def pull(self, batch: Batch, total: Pull) -> Any:
        """The E-step: add to `total`, and return what `updated` needs from this batch."""

    def updated(self, summaries: Sequence[Any]) -> Self:
        """The M-step, from every batch's summary."""

    def softening(self, batch: Batch) -> Floats | float:
        """How much the precision overstates the stiffness between images. Errors need this."""


@dataclass(frozen=True)
class LocalCovariance:
    """Minus the total correlation in each window: (log det C - sum of log C_dd) / 2 a pixel.

    The formation model says that a window's covariance C has rank one, plus noise. Leaving C free
    copes with shadows and with reversed contrast, and needs no fused image.
    """

    floor: float = 3e-6  # the noise variance, on a range of 1

    def started(self, windows: Windows, group: Group, rng: np.random.Generator) -> Self:
        return self

    def pull(self, batch: Batch, total: Pull) -> None:
        kernels.covariance_gradient(batch.values, self.floor, total.residual, total.precision)

    def updated(self, summaries: Sequence[None]) -> Self:
        return self

    def softening(self, batch: Batch) -> Floats:
        size = batch.values.shape[1] * batch.jacobian.shape[3]
        out = np.empty((size, size))
        kernels.covariance_correction(
            batch.values, batch.gradients, batch.jacobian, self.floor, out
        )
        return out


@dataclass(frozen=True)
class JointIntensity:
    """Minus the log-likelihood of the images' joint intensities under a mixture, times `weight`."""

    family: Family
    n_components: int
    weight: float
    learn_dof: bool = False
    floor: float = 1e-4
    mixture: Mixture | None = None
    log_likelihood: tuple[float, ...] = ()  # per sample, by iteration

    def started(self, windows: Windows, group: Group, rng: np.random.Generator) -> Self:
        if self.mixture is not None:
            return self
        samples = _samples(windows.sample(windows.mapped(group.transforms), 0))
        if samples.counted.sum() < 20 * self.n_components:
            return self
        table = samples.table()
        table = table[:: len(table) // 256 + 1]
        mixture = Mixture.seed(self.family, table, self.n_components, self.floor, rng)
        for _ in range(WARM_UP):
            mixture = mixture.improve(samples, self.floor, learn_dof=self.learn_dof)
        return replace(self, mixture=mixture)

    def pull(self, batch: Batch, total: Pull) -> Statistics | None:
        mixture = self.mixture
        if mixture is None:
            return None
        samples, pixels = _samples(batch), _spread_pixels(*batch.gradients.shape[2:4])
        posterior = mixture.expect(samples)
        scale = self.weight * batch.values.shape[2] / len(pixels)
        total.add_mixture(mixture, samples, posterior, pixels, scale)
        return mixture.summarise(samples, posterior, learn_dof=self.learn_dof)

    def updated(self, summaries: Sequence[Statistics]) -> Self:
        if self.mixture is None:
            return self
        count = sum(float(part.counts.sum()) for part in summaries)
        if count < self.n_components:
            return self
        likelihood = sum(part.log_likelihood for part in summaries) / count
        mixture = self.mixture.maximise(summaries, self.floor)
        return replace(self, mixture=mixture, log_likelihood=(*self.log_likelihood, likelihood))

    def softening(self, batch: Batch) -> float:
        return 0.0


def _samples(batch: Batch) -> Samples:
    """A few pixels of each window that every image covers. Their neighbours add little."""
    pixels = _spread_pixels(*batch.gradients.shape[2:4])
    return Samples(batch.values.take(pixels, 2), batch.whole(len(pixels)))


@cache
def _spread_pixels(ndim: int, n_pixels: int) -> Indices:
    """Nine pixels of a window: a 3 x 3 lattice, or a cube's corners and centre."""
    side = round(n_pixels ** (1 / ndim))
    grid = np.arange(n_pixels).reshape((side,) * ndim)
    if ndim == 2:
        return grid[np.ix_(*[[side // 6, side // 2, -1 - side // 6]] * 2)].ravel()
    return np.append(grid[np.ix_(*[[1, -2]] * 3)], n_pixels // 2)
