"""The local term of the default method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import Batch, Family, Method, kernels
from jrf.core.arrays import Floats, Pixels


@dataclass(frozen=True)
class LocalCovariance:
    """Minus the total correlation in each window: (log det C - sum of log C_dd) / 2 a pixel.

    The formation model says that a window's covariance C has rank one, plus noise. Leaving C free
    copes with shadows and with reversed contrast, and needs no fused image.

    Attributes
    ----------
    floor : float
        The noise variance, on a range of 1. It keeps a flat window from counting.
    """

    floor: float = 3e-6

    def start(self, batch: Batch, method: Method, family: Family, rng: np.random.Generator) -> Self:
        """It fits nothing, and is ready as it is."""
        return self

    def accumulate(self, batch: Batch, gradient: Pixels, precision: Pixels) -> None:
        """Add ``(C^-1 - diag(C)^-1) (I - mean)`` to `gradient`, and ``C^-1`` to `precision`."""
        kernels.covariance_gradient(batch.values, self.floor, gradient, precision)

    def update(self, summaries: Sequence[None]) -> Self:
        """There is no M-step: each window has its own C."""
        return self

    def hessian_correction(self, batch: Batch) -> Floats:
        """What Gauss-Newton's Hessian overstates, because C follows the motion."""
        out = np.empty((batch.values.shape[1] * batch.jacobian.shape[3],) * 2)
        kernels.covariance_correction(
            batch.values, batch.gradients, batch.jacobian, self.floor, out
        )
        return out
