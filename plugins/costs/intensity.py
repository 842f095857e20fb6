"""The mixture of the images' joint intensities (Orchard and Mann 2010)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from jrf import Batch, Family, Method
from jrf.core.arrays import Indices, Pixels
from jrf.mixture import Mixture, Samples, Statistics


@dataclass(frozen=True)
class JointIntensity:
    """Minus the log-likelihood of the images' joint intensities under a mixture.

    Beside another term, it is multiplied by the method's ``joint_weight``.
    ``benchmarks/paper.py`` moves with these settings.

    Attributes
    ----------
    floor : float
        The least variance, on a range of 1, so that no component collapses.
    warm_up : int
        Iterations of EM before a new mixture moves the images.
    least_samples : int
        For each component. With fewer, the images hardly overlap, and the term adds nothing.
    """

    floor: float = 1e-4
    warm_up: int = 4
    least_samples: int = 20
    weight: float = 1.0
    learn_dof: bool = False
    mixture: Mixture | None = None
    log_likelihood: tuple[float, ...] = ()  # per sample, by iteration
    raw_intensities: ClassVar[bool] = True
    fits_mixture: ClassVar[bool] = True

    def start(self, batch: Batch, method: Method, family: Family, rng: np.random.Generator) -> Self:
        """Seed a mixture of ``method.n_components`` from the batch, unless it already has one."""
        samples = None if self.mixture else _samples(batch)
        if not samples or samples.counted.sum() < self.least_samples * method.n_components:
            return self
        table = samples.table()
        table = table[:: len(table) // 256 + 1]
        mixture = Mixture.seed(family, table, method.n_components, self.floor, rng)
        for _ in range(self.warm_up):
            mixture = mixture.improve(samples, self.floor, learn_dof=method.learn_dof)
        weight = method.joint_weight if len(method.terms) > 1 else 1
        return replace(self, mixture=mixture, weight=weight, learn_dof=method.learn_dof)

    def accumulate(self, batch: Batch, gradient: Pixels, precision: Pixels) -> Statistics | None:
        """The E-step (Zhu et al. 2019, eq. 11), on nine pixels of each window."""
        if self.mixture is None:
            return None
        samples, pixels = _samples(batch), _spread_pixels(*batch.gradients.shape[2:4])
        posterior = self.mixture.expect(samples)
        scale = self.weight * batch.values.shape[2] / len(pixels)
        self.mixture.add_gradient(samples, posterior, pixels, scale, gradient, precision)
        return self.mixture.summarise(samples, posterior, learn_dof=self.learn_dof)

    def update(self, summaries: Sequence[Statistics]) -> Self:
        """The M-step of the mixture (eqs. 14 and 15)."""
        if self.mixture is None:
            return self
        count = sum(float(part.counts.sum()) for part in summaries)
        if count < len(self.mixture.weights):
            return self
        likelihood = sum(part.log_likelihood for part in summaries) / count
        mixture = self.mixture.maximise(summaries, self.floor)
        return replace(self, mixture=mixture, log_likelihood=(*self.log_likelihood, likelihood))

    def fitted(self) -> dict[str, Any]:
        """The mixture and its log-likelihood, for ``result.model``."""
        return {"joint": self.mixture, "log_likelihood": self.log_likelihood}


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
