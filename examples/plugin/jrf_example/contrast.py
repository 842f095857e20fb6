"""A fusion rule: each source counts by how sharp it is nearby."""

import numpy as np

from jrf import filters

TAPS = filters.gaussian(3, 9)


class Contrast:
    def fuse(self, sources, workers):
        def smooth(image):  # the mean of the known pixels nearby
            return filters.correlate(image, [TAPS] * image.ndim, workers, least_known=0)

        weights = np.array([smooth((each - smooth(each)) ** 2) + 1 for each in sources])
        weights[np.isnan(sources)] = 0
        return np.nansum(weights * sources, 0) / np.maximum(weights.sum(0), 1)
