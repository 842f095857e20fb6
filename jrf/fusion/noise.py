"""One sensor's noise under the formation model, in the tables that the kernels read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jrf import kernels
from jrf.core.arrays import Floats, Pixels
from jrf.hookspecs import Family
from jrf.mixture import LANES, Mixture, Samples

SQUARES = np.array(kernels.table_squares(), np.float32)
ENTRIES = np.arange(len(SQUARES), dtype=np.float32)  # the table that gives a residual's own entry


@dataclass(frozen=True, eq=False)
class Noise:
    """A mixture in one dimension whose means are zero, and the least variance that it may have."""

    mixture: Mixture
    floor: float
    learn_dof: bool = True

    @classmethod
    def about(cls, family: Family, variance: float, n_components: int, floor: float) -> Self:
        """A start for EM, with components whose scales lie a factor of 2 apart."""
        scales = floor + variance * 4.0 ** (np.arange(n_components) - (n_components - 1) / 2)
        weights, dof = np.full(n_components, 1 / n_components), family.start(n_components)
        means = np.zeros((n_components, 1))
        mixture = Mixture(family, weights, means, scales[:, None, None], np.asarray(dof), True)
        return cls(mixture, floor)

    @cached_property
    def tables(self) -> tuple[Pixels, Pixels]:
        """At each of `SQUARES`: the negative log density, and the expected precision."""
        mixture = self.mixture
        variances = mixture.scales[:, 0]
        distance2 = (SQUARES / variances).astype(np.float32)[None]
        densities, weights = (x[0] for x in mixture.family.evaluate(distance2, mixture.dof, 1))
        densities = densities + np.log(mixture.weights[:, None] / np.sqrt(variances))
        shares = np.exp(densities - densities.max(0))
        costs = -densities.max(0) - np.log(shares.sum(0))
        precisions = (shares * weights / variances).sum(0) / shares.sum(0)
        return costs.astype(np.float32), precisions.astype(np.float32)

    @property
    def scale(self) -> float:
        """The standard deviation; or with heavy tails, that of the noise between the outliers."""
        return float(np.sqrt(self.mixture.weights @ self.mixture.scales[:, 0, 0]))

    def improved(self, counts: Floats) -> Self:
        """After EM on a histogram of the squared residuals."""
        if not counts.any():
            return self
        values, counted = (x.reshape(-1, LANES, LANES) for x in (np.sqrt(SQUARES), counts))
        samples, mixture = Samples(values[:, None], counted.astype(np.float32)), self.mixture
        for _ in range(2):
            mixture = mixture.improve(samples, self.floor, learn_dof=self.learn_dof)
        return replace(self, mixture=mixture)
