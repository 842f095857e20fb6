"""Variational EM for the scene F that each sensor sees as beta F + alpha + noise.

Beta is averaged over -1, 0 and 1, so that noise is not taken for a feature. Each sensor has latent
weights of its own, so that its outlier does not discredit the others. And F has a posterior
variance, without which one sensor's noise falls to nothing, and F becomes a copy of that sensor.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jrf import filters, kernels
from jrf.core.arrays import Array, Box, Floats, Pixels, Shape
from jrf.core.threads import Workers
from jrf.fusion.bands import UNBOUNDED
from jrf.fusion.noise import ENTRIES, Noise
from jrf.fusion.settings import FUSION
from jrf.resampling.overview import spread_boxes

# The share of F's posterior variance that counts in the E-step. All of it would speak against a
# beta of 1 or -1 where few sensors have one yet, and the error is up to a fifth larger.
DOUBT = 0.5

# Given F and the sums (2, *shape) of the sensors' pull on it and their precision, it adds its own.
Prior = Callable[[Pixels, Pixels], None]


@dataclass(frozen=True)
class Window:
    """Gaussian windows, with `sigma` in pixels. They lie on a pyramid level, unless they slide."""

    sigma: float
    sliding: bool = False

    @property
    def depth(self) -> int:
        return 0 if self.sliding else 1 + (self.sigma > 3)

    def means(self, image: Pixels, workers: Workers) -> Pixels:
        for _ in range(self.depth):
            image = filters.reduce(image, workers)
        # Each level adds its own variance twice: on the way down, and in `spread`.
        rest = (self.sigma**2 - 2 * (4**self.depth - 1) / 3) / 4**self.depth
        return filters.smooth(image, math.sqrt(rest), workers) if rest > 0.01 else image

    def spread(self, values: Pixels, out: Pixels, workers: Workers) -> None:
        """Interpolate a value for each window, and add it to each pixel."""
        for level in range(self.depth - 1, 0, -1):
            finer = np.zeros(tuple(-(-n >> level) for n in out.shape), np.float32)
            values = filters.add_expanded(values, finer, UNBOUNDED, workers)
        if self.depth:
            filters.add_expanded(values, out, UNBOUNDED, workers)
        else:
            out += values


@dataclass(frozen=True)
class Windows:
    """Where alpha and beta are constant. `count` is the independent pixels that speak for beta."""

    alpha: Window
    beta: Window
    count: float
    anchored: bool = False  # whether the first sensor sees F itself


class SceneFit:
    """The state of EM. Sources are (n, *shape) with NaN where missing, and `scene` is changed."""

    def __init__(
        self,
        sources: Pixels,
        scene: Pixels,
        noises: Sequence[Noise],
        windows: Windows,
        workers: Workers,
    ) -> None:
        self.sources, self.scene, self.windows, self.workers = sources, scene, windows, workers
        self.noises, self.variance = list(noises), np.zeros_like(scene)
        self.filled = sources if filters.is_complete(sources) else np.nan_to_num(sources)
        self.pair, self.chances, self.sums = np.empty((3, 2, *scene.shape), np.float32)
        self.costs, self.weights = np.empty((3, *scene.shape), np.float32), np.empty_like(sources)
        self.log_likelihood = 0.0  # per pixel, at the last E-step
        for source, noise, weights in zip(sources, noises, self.weights, strict=True):
            self.pair[0], self.pair[1] = source, local_median(source, workers)
            self._look_up(noise.tables[1])
            weights[...] = self.costs[2]  # so that an outlier does not move the first alpha

    def step(self, prior: Prior, *, learn: bool = False) -> None:
        """One iteration. Unless it is to `learn`, the noise is known."""
        self.sums[...], self.log_likelihood = 0, 0.0
        for index, noise in enumerate(self.noises):
            self._expect(index)
            if learn and self.variance.any():
                self.noises[index] = noise.improved(self._histogram(index))
            given = _rows(self.pair), self.variance.ravel(), noise.tables[1], _rows(self.chances)
            out = self.weights[index].ravel(), _rows(self.sums)
            self.workers.share(kernels.gain_derivatives, *given, *out, size=self.costs.size)
        prior(self.scene, self.sums)
        np.reciprocal(self.sums[1], out=self.variance)
        self.scene += np.multiply(self.sums[0], self.variance, out=self.sums[0])
        self.variance *= np.float32(DOUBT)

    def fields(self) -> tuple[Pixels, Array]:
        """Each sensor's alpha, and its most probable beta, both as (n, *shape)."""
        alpha, beta = np.empty_like(self.sources), np.empty(self.sources.shape, np.int8)
        for index, source in enumerate(self.sources):
            self._expect(index)
            minus, plus = self.chances
            seen = np.maximum(minus, plus) > 1 - minus - plus
            beta[index] = np.sign(plus - minus) * seen
            alpha[index] = source - self.pair[0] - beta[index] * (self.scene - self.pair[1])
        return alpha, beta

    def _expect(self, index: int) -> None:
        """Fill `pair` with a source and F less their local means, and `chances` with beta's."""
        windows, workers, weights = self.windows, self.workers, self.weights[index]
        self.pair[0], self.pair[1], self.chances[...] = self.sources[index], self.scene, 0
        if windows.anchored and index == 0:
            self.chances[1] = 1
            return
        total = windows.alpha.means(weights, workers) + np.float32(1e-20)
        for values, centred in zip((self.filled[index], self.scene), self.pair, strict=True):
            sums = windows.alpha.means(np.multiply(weights, values, out=self.costs[0]), workers)
            windows.alpha.spread(-sums / total, centred, workers)
        self._look_up(self.noises[index].tables[0])
        odds = np.array([windows.beta.means(each, workers) for each in self.costs])
        least = odds.min(0)
        odds -= least
        odds *= np.float32(-windows.count)
        total = np.exp(np.maximum(odds, -40, out=odds), out=odds).sum(0)
        for own, chance in zip(odds[::2], self.chances, strict=True):
            windows.beta.spread(own / total, chance, workers)
        self.log_likelihood += float(np.log(total / 3).mean() / windows.count - least.mean())

    def _look_up(self, table: Pixels, variance: Pixels | None = None) -> None:
        variance = self.variance if variance is None else variance
        given = _rows(self.pair), variance.ravel(), table, _rows(self.costs)
        self.workers.share(kernels.gain_costs, *given, size=self.costs.size)

    def _histogram(self, index: int) -> Floats:
        self._look_up(ENTRIES, self.variance / np.float32(DOUBT))
        minus, plus = self.chances
        shares = np.array([minus, (1 - minus - plus).clip(0), plus])
        shares *= np.isfinite(self.sources[index])
        entries = self.costs.astype(np.intp).ravel()
        return np.bincount(entries, shares.ravel(), len(ENTRIES)).astype(float)


def _rows(stack: Pixels) -> Pixels:
    return stack.reshape(len(stack), -1)


def local_median(source: Pixels, workers: Workers) -> Pixels:
    """Smoothed a little. Beside a missing pixel it is the pixel's own value."""
    out = np.empty_like(source)
    workers.share(kernels.median_planes, *map(filters.volume, (source, out)), size=out.size)
    np.copyto(out, source, where=np.isnan(out))
    return out


def without_outliers(sources: Pixels, workers: Workers) -> Pixels:
    """A pixel moves to its local median, if it is much further from it than its neighbours are."""
    calm, (sigma, factor) = np.empty_like(sources), FUSION[sources.ndim - 1].outliers
    for source, out in zip(sources, calm, strict=True):
        median = local_median(source, workers)
        gaps = source - median
        usual = np.square(np.float32(factor) * filters.smooth(np.abs(gaps), sigma, workers) + 0.03)
        np.add(median, gaps * np.square(usual / (usual + gaps * gaps)), out=out)
    return calm


def rough_variance(source: Pixels, workers: Workers) -> float:
    """Of a source's noise, to start from."""
    gaps = np.abs(source - local_median(source, workers))
    return float(np.square(np.nansum(gaps) / max(np.isfinite(gaps).sum(), 1)))


def patches_of(shape: Shape) -> list[Box]:
    """Boxes that are enough to learn the noise from. They go one under the other."""
    settings = FUSION[len(shape)]
    if math.prod(shape) <= settings.n_noise_patches * math.prod(settings.noise_patch):
        return [tuple(slice(0, length) for length in shape)]
    return spread_boxes(shape, settings.noise_patch, settings.n_noise_patches)
