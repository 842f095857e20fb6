"""The Student-t and Gaussian mixture families."""

import math
from dataclasses import dataclass

import numpy as np

from jrf import kernels
from jrf.core.arrays import Floats, Pixels


@dataclass(frozen=True)
class StudentT:
    """Heavy tails: a Gaussian whose precision is scaled by a latent gamma variable u."""

    dof: float = 4.0
    dof_range: tuple[float, float] = (0.5, 200.0)  # as learnt; above it, the tails are Gaussian

    def start(self, n_components: int) -> Floats:
        return np.full(n_components, float(self.dof))

    def evaluate(self, distance2: Pixels, dof: Floats, ndim: int) -> tuple[Pixels, Pixels]:
        offsets = [
            math.lgamma((nu + ndim) / 2) - math.lgamma(nu / 2) - ndim / 2 * math.log(nu * math.pi)
            for nu in dof.tolist()
        ]
        log_density, weight = np.empty_like(distance2), np.empty_like(distance2)
        kernels.student_t_density(distance2, dof, ndim, np.array(offsets), log_density, weight)
        return log_density, weight

    def statistic(self, distance2: Pixels, dof: Floats, ndim: int) -> Pixels:
        """1 + log u - u."""
        nu = dof.astype(np.float32)[:, None]
        weight = (nu + np.float32(ndim)) / (nu + distance2)
        statistic: Pixels = np.log(weight) + (1 - weight)
        return statistic

    def update(self, dof: Floats, means: Floats, ndim: int) -> Floats:
        """The root of Zhu et al.'s eq. 15, with the old and new values the right way round."""
        from scipy.special import digamma, polygamma

        half = (dof + ndim) / 2
        target = np.maximum(np.log(half) - digamma(half) - means, 1e-9)
        # Newton's method in log x on log x - digamma x = target, which is close to 1 / (2 x).
        x = 0.5 / target
        for _ in range(6):
            value = np.log(x) - digamma(x)
            x = x * np.exp(np.log(value / target) * value / (x * polygamma(1, x) - 1))
        return np.clip(2 * x, *self.dof_range)


@dataclass(frozen=True)
class Gaussian:
    def start(self, n_components: int) -> Floats:
        return np.full(n_components, np.inf)

    def evaluate(self, distance2: Pixels, dof: Floats, ndim: int) -> tuple[Pixels, Pixels]:
        log_density = distance2 * np.float32(-0.5)
        log_density -= np.float32(ndim / 2 * math.log(2 * math.pi))
        return log_density, np.ones_like(distance2)
