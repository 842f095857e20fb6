"""Which source each region of a fused image came from."""

import numpy as np

from jrf import filters
from jrf.arrays import Array, Pixels
from jrf.threads import Workers

REGION = np.hanning(17)[1:-1] / 8  # taps


def likest(sources: Pixels, fused: Pixels, workers: Workers) -> Array:
    """At each pixel, the source whose detail nearby is nearest to the fusion's, up to its sign.

    It is -1 where no source is known.
    """

    def smooth(values: Pixels, taps: Array) -> Pixels:
        return filters.correlate(values, [taps] * values.ndim, workers, least_known=0)

    own = fused - smooth(fused, filters.BINOMIAL)
    best, origins = np.full_like(fused, np.inf), np.full(fused.shape, -1, np.int16)
    for index, source in enumerate(sources):
        detail = source - smooth(source, filters.BINOMIAL)
        gap = smooth(detail * detail, REGION) - 2 * np.abs(smooth(detail * own, REGION))
        nearer = (gap < best) & np.isfinite(source)
        best[nearer], origins[nearer] = gap[nearer], index
    return origins
