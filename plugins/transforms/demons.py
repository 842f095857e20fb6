"""The fit of dense fields: smoothed Gauss-Newton steps on the local correlation, composed.

Every image moves towards the mean of the others, and the steps add up to nothing, so the frame
becomes the group's unbiased template. A field has a node on every second sample.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jrf import Workers, filters, geometry, kernels
from jrf.core.arrays import Floats, Pixels, Shape

from . import contrast, nodes

Sampled = tuple[Pixels, Floats]  # values from about 0 to 1, and the matrix from the frame to them
Reader = Callable[[float], Sampled]  # for a spacing, in pixels of the frame
Warped = tuple[Pixels, Pixels | float]  # with 0 where it is missing; and a weight for each node


@dataclass(frozen=True)
class Fitting:
    """``benchmarks/anatomy.py`` moves with these. Lengths are in nodes."""

    iterations: tuple[int, ...] = (13, 30, 20, 10)  # at each level, the finest first
    most_samples: float = 2**23  # at the finest level
    fewest_samples: float = 8**3
    remap: int = 10  # iterations, after which the contrasts are matched again
    floor: float = 1e-4  # of a variance, on a range of 1
    doubt: float = 0.5  # is added to the unexplained share of a window's variance
    fluid: float = 1  # sigma of a step
    side: float = math.inf  # the most samples along a side, unless a smoothness is asked for
    damping: float = 0.3  # of the usual curvature
    gain: float = 4.5  # on the step, which the smoothing has shortened
    momentum: float = 0.8
    longest: float = 0.4  # step
    cohort: int = 2  # times the finest level's iterations, where a mean has to sharpen too


FITTING = {
    2: Fitting(
        (8, 16, 20, 20), 2**22, 16**2, 10, 1e-3, 0.1, fluid=4, side=800, gain=2, momentum=0.6
    ),
    3: Fitting(),
}


def fit_fields(
    readers: Sequence[Reader], frame: Shape, smoothness: float | None, workers: Workers
) -> tuple[list[Pixels], float]:
    """Each image's field, and the distance between its nodes. Lengths are the frame's pixels."""
    settings, ndim = FITTING[len(frame)], len(frame)
    side = math.prod(frame) ** (1 / ndim)
    wanted = smoothness / (2 * settings.fluid) if smoothness else side / settings.side
    finest = max(1.0, wanted, side / settings.most_samples ** (1 / ndim))
    fluid = smoothness / (2 * finest) if smoothness else settings.fluid
    images, fields = [read(finest) for read in readers], list[Pixels]()
    for depth, iterations in reversed(list(enumerate(settings.iterations))):
        spacing = finest * 2**depth
        shape = tuple(max(math.ceil((n - 1) / spacing) + 1, 4) for n in frame)
        if depth and math.prod(shape) < settings.fewest_samples:
            continue
        workers.report("Deforming", 0.5 + 0.3 / 2**depth)
        level = _Level(shape, spacing, fields or [None] * len(images), fluid, workers)
        for count in range(iterations * (settings.cohort if len(images) > 2 and not depth else 1)):
            if count % settings.remap == 0:
                tables = contrast.tables_for([x for x, _ in level.warped(images)])
                alike = [_reduced(*each, depth) for each in zip(images, tables, strict=True)]
            level.step(alike)
        fields = workers.map(nodes.unfolded, level.fields)
    return [np.float32(2 * finest) * field for field in fields], 2 * finest


def _reduced(image: Sampled, table: Pixels | None, depth: int) -> Sampled:
    values = contrast.mapped(image[0], table)
    for _ in range(depth):
        values = filters.reduce(values, least_known=None if filters.is_complete(values) else 0.5)
    return values, geometry.scaling([0.5**depth] * values.ndim) @ image[1]


class _Level:
    """The fields under way, on samples that lie `spacing` apart from the frame's origin."""

    def __init__(
        self,
        shape: Shape,
        spacing: float,
        coarser: Sequence[Pixels | None],
        fluid: float,
        workers: Workers,
    ) -> None:
        self.shape, self.fluid, self.workers = shape, fluid, workers
        self.settings, counts = FITTING[len(shape)], tuple((n + 1) // 2 for n in shape)
        self.to_frame = geometry.scaling([2 * spacing] * len(shape))
        self.steps = np.zeros((len(coarser), len(shape), *counts), np.float32)
        self.fields = [
            self.steps[0].copy() if x is None else nodes.doubled(x, counts) for x in coarser
        ]

    def warped(self, images: Sequence[Sampled]) -> list[Warped]:
        def warp(index: int) -> Warped:
            values, to_index = images[index]
            out = nodes.warped(values, to_index @ self.to_frame, self.fields[index], self.shape)
            if filters.is_complete(out):
                return out, 1.0
            gaps = np.isnan(out)
            out[gaps] = 0
            return out, (filters.reduce(gaps.astype(np.float32)) < 0.01).astype(np.float32)

        return self.workers.map(warp, range(len(images)))

    def step(self, images: Sequence[Sampled]) -> None:
        settings, count, warped = self.settings, len(images), self.warped(images)
        total, seen = (sum(each[1:], each[0]) for each in zip(*warped, strict=True))

        def towards_others(own: Warped, moved: int = 1) -> list[Pixels]:
            image, known = own
            others, weight = (total - image) / (count - 1), known * (seen - known) / (count - 1)
            return self._steps((image, others), weight, moved)

        if count == 2:  # each is the other's mean, so they share their statistics
            steps = np.array(towards_others(warped[0], 2))
        else:
            steps = np.concatenate(self.workers.map(towards_others, warped))
        steps -= steps.mean(0)
        self.steps *= np.float32(settings.momentum)
        self.steps += steps * np.float32(settings.gain * (count - 1) / count)
        lengths = np.sqrt(np.square(self.steps).sum(1, keepdims=True).max(0))
        self.steps /= np.maximum(lengths / np.float32(settings.longest), 1)
        self.fields = self.workers.map(
            lambda n: nodes.composed(self.fields[n], self.steps[n]), range(count)
        )

    def _steps(
        self, pair: tuple[Pixels, Pixels], known: Pixels | float, moved: int
    ) -> list[Pixels]:
        """For the first, or both: down the sum of log(1 - correlation²) in the nodes' windows."""
        settings, means = self.settings, [filters.reduce(x) for x in pair]
        squares = zip((filters.reduce(x * x) for x in pair), means, strict=True)
        variances = [square - mean * mean + np.float32(settings.floor) for square, mean in squares]
        covariance = filters.reduce(pair[0] * pair[1]) - means[0] * means[1]
        unexplained = (1 - covariance**2 / (variances[0] * variances[1])).clip(0)
        weights = known / (unexplained + np.float32(settings.doubt))

        def step(own: int) -> Pixels:
            gain = covariance / variances[own]
            pull = weights * gain / variances[1 - own]
            terms = pull, -pull * gain, pull * (gain * means[own] - means[1 - own])
            spread = np.zeros((3, *self.shape), np.float32)
            for term, plane in zip(terms, spread, strict=True):
                filters.add_expanded(term, plane, (-math.inf, math.inf))
            out = np.empty((len(self.shape) + 1, *self.shape), np.float32)
            given = (
                filters.volume(pair[own]),
                filters.volume(pair[1 - own]),
                filters.volumes(spread),
            )
            kernels.pull_along_slopes(*given, filters.volumes(out))
            *forces, curvature = map(filters.reduce, out)
            curvature = filters.smooth(curvature * pull * gain, self.fluid)
            usual = np.square(curvature).sum() / (curvature.sum() + 1e-20)
            curvature += np.float32(settings.damping * usual + 1e-9)
            return np.array([filters.smooth(x, self.fluid) / (2 * curvature) for x in forces])

        return self.workers.map(step, range(moved))
