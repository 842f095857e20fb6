"""A cost term for images of like contrast: one less their correlation, in each window."""

import numpy as np

FLOOR = np.float32(1e-4)  # the variance below which a window counts as flat


class Correlation:
    """The scatter of the images' standard scores about their mean. Use it as `Method.cost`."""

    def start(self, batch, method, family, rng):
        return self  # it has no parameters of its own to fit

    def accumulate(self, batch, gradient, precision):
        # The axes are (block, image, pixel, window). Only windows that all images cover count.
        centred = batch.values - batch.values.mean(2, keepdims=True)
        scales = batch.whole(1)[:, None] / np.sqrt((centred**2).mean(2, keepdims=True) + FLOOR)
        scores = centred * scales
        gaps = scores - scores.mean(1, keepdims=True)
        # A change along an image's own scores only alters its contrast, which costs nothing.
        gradient += scales * (gaps - scores * (gaps * scores).mean(2, keepdims=True))

        n_images = batch.values.shape[1]
        coupling = np.eye(n_images, dtype=np.float32) - np.float32(1 / n_images)
        precision += coupling[..., None] * scales * scales.swapaxes(1, 2)

    def update(self, summaries):
        return self
