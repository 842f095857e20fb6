"""Hot pixels and salt-and-pepper noise, as the outliers of a mixture."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jrf import kernels
from jrf.core.arrays import Pixels
from jrf.core.threads import SERIAL, Workers
from jrf.filters import volume

RUN = 64  # pixels


@dataclass(frozen=True)
class Impulses:
    """The shares of an image's pixels that are black or white, or uniform, whatever the scene."""

    black: float
    white: float
    saturated: float
    uniform: float

    @classmethod
    def fit(cls, image: Pixels, black: float, white: float, n_pixels: int) -> Self:
        """Estimate the shares by EM on a sample of `n_pixels`."""
        n_runs = min(n_pixels, image.size) // RUN + 1
        return cls(black, white, *kernels.impulse_rates(volume(image), black, white, n_runs))

    def remove(self, image: Pixels, workers: Workers = SERIAL, *, passes: int = 0) -> Pixels:
        """Move each pixel toward its neighbours' prediction, by its outlier posterior.

        Each of `passes` predicts again, more sharply, from the result so far.
        """
        out = np.empty_like(image)
        model = (self.black, self.white, self.saturated, self.uniform, passes)
        workers.share(kernels.remove_impulses, volume(image), *model, volume(out), size=out.size)
        return out
