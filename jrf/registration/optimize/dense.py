"""The solver for models with few parameters: one dense solve for all images, with L-BFGS.

Vectors and matrices run over (image, parameter).
"""

import math
from collections.abc import Sequence

import numpy as np

from jrf import geometry, kernels
from jrf.core.arrays import Flags, Floats, Pixels
from jrf.registration.data.group import Group
from jrf.registration.data.windows import WindowBatch, Windows
from jrf.registration.settings import OPTIMIZATION, Optimization


class DenseSolver:
    """It has converged once a step is small beside the tolerance, or the sampling error."""

    gradients: Pixels  # before the last step
    sampling_error: float  # in samples: what more windows would remove

    def __init__(
        self, group: Group, windows: Windows, free: Flags, tolerance: float, history: "LBFGS"
    ) -> None:
        self._windows, self._free, self._tolerance = windows, free, tolerance
        self._history, self._settings = history, OPTIMIZATION[group.ndim]
        self._metric = metric_of(group) / windows.spacing**2
        self._travelled, self._longest = math.inf, 1.0

    @property
    def n_batches(self) -> int:
        return self._windows.n_spread * (self._travelled > self._settings.stale)

    def hessian(self, batch: WindowBatch, precision: Pixels) -> Floats:
        return hessian_of(batch, precision, self._settings.hessian_stride)

    def step(
        self, group: Group, gradients: Pixels, hessians: Sequence[Floats]
    ) -> tuple[Group, bool]:
        n_batches, self.gradients = len(self._windows.batches), gradients
        if hessians:
            total = sum(hessians[1:], hessians[0]) * (n_batches / len(hessians))
            self._inverse = inverse_hessian(total, self._free, self._settings.damping)
            self.sampling_error = float(pair_errors(self._inverse, gradients, self._metric).max())
            self._travelled = 0.0
        steps, size = self._history.step(self._inverse, gradients.sum(1, dtype=float), self._metric)
        moved = [t.stepped(step) for t, step in zip(group.transforms, steps, strict=True)]
        self._longest = max(self._longest, min(self._history.step_length, 4))
        self._travelled += math.inf if self._history.overshot else size
        negligible = self._settings.negligible * self.sampling_error * self._longest
        never = 0.1 if n_batches < 3 else 0.02  # samples; a longer step is never negligible
        return group.moved(moved), size < max(self._tolerance, min(negligible, never))


class LBFGS:
    """What the last steps showed of the true curvature, starting from the inverse Hessian.

    Where images agree weakly the Hessian is several times too high, and plain steps crawl.
    Where they agree closely the minimum is a narrow well, which a long step jumps over.
    """

    def __init__(self, step_length: float, settings: Optimization) -> None:
        first, self._ceiling = settings.step_lengths
        self.step_length, self.overshot, self._settings = min(step_length, first), False, settings
        self._pairs: list[tuple[Floats, Floats, float]] = []
        self._last: tuple[Floats, Floats, float] | None = None  # gradient, step and size

    def step(self, inverse: Floats, gradient: Floats, metric: Floats) -> tuple[Floats, float]:
        """The step (image, parameter) that should cancel a gradient, and its size by the metric."""
        if self._last is not None:
            self._learn(inverse, gradient, *self._last)
        rest, shares, longest = gradient, [], self._settings.longest_step
        for step, change, curvature in reversed(self._pairs):
            shares.append(step @ rest / curvature)
            rest = rest - shares[-1] * change
        ahead = self.step_length * (inverse @ rest)
        for step, change, curvature in self._pairs:
            ahead += (shares.pop() - change @ ahead / curvature) * step
        steps = -ahead.reshape(-1, len(metric))
        size = math.sqrt(abs((steps @ metric * steps).sum(1).max()))
        if size > longest:
            steps, size = steps * (longest / size), longest
        self._last = gradient, steps.ravel(), size
        return steps, size

    def rescale(self, factor: float) -> None:
        """Carry on with `factor` times as many windows."""
        self._pairs = [(step, factor * change, factor * c) for step, change, c in self._pairs]
        self._last = None

    def _learn(
        self, inverse: Floats, gradient: Floats, before: Floats, step: Floats, size: float
    ) -> None:
        change, (least, most) = gradient - before, self._settings.progress
        curvature, expected = float(step @ change), -float(step @ before)
        self.overshot = curvature > most * expected
        if self.overshot:  # fall back toward plain EM, which goes straight to the bottom of a well
            self._pairs, length = [], 1.0
            self._ceiling = max(1, 0.6 * self._ceiling)
        elif curvature > least * expected > 0:
            trusted = size < self._settings.quadratic and self._ceiling > 1.5
            pairs = [*self._pairs, (step, change, curvature)]
            self._pairs = pairs[-self._settings.history :] if trusted else []
            length = curvature / (float(change @ inverse @ change) + 1e-30)
        else:  # far from a minimum, where the cost curves the wrong way
            self._pairs, length = [], 2 * self.step_length
        self.step_length = min(max(length, 1), self._ceiling)


def hessian_of(batch: WindowBatch, precision: Pixels, stride: int) -> Floats:
    """Gauss-Newton's, from every `stride`-th pixel of the windows."""
    out = np.empty((batch.values.shape[1] * batch.jacobian.shape[3],) * 2)
    kernels.motion_hessian(batch.gradients, batch.jacobian, precision, stride, out)
    return out


def metric_of(group: Group, points: Floats | None = None) -> Floats:
    """``step @ metric @ step`` is the mean square of the distance that a step moves a point."""
    points = geometry.lattice(group.shape) if points is None else points
    slopes: Floats = group.transforms[0].jacobian(points)
    rows = slopes.reshape(-1, slopes.shape[2])
    return rows.T @ rows / len(points)


def inverse_hessian(hessian: Floats, free: Flags, damping: float) -> Floats:
    """The damped inverse Hessian. Images that are not `free` stay put, or else the mean does."""
    n_images = len(free)
    size, images = len(hessian) // n_images, np.arange(n_images)
    blocks = hessian.reshape(n_images, size, n_images, size)
    own = blocks[images, :, images]
    # Moving all images together changes nothing, so block rows of the true Hessian sum to zero.
    # Gauss-Newton's own diagonal also counts structure that only one image has, and crawls.
    blocks = 0.5 * (blocks + blocks.transpose(0, 3, 2, 1))
    blocks[images, :, images] -= blocks.sum(2)
    metric = own + 1e-6 / n_images * own.sum(0)
    diagonal = metric.reshape(n_images, -1)[:, :: size + 1]
    diagonal += 1e-5 * diagonal + 1e-9  # a flat image has no curvature at all
    whitener = np.zeros(hessian.shape)
    whitener.reshape(blocks.shape)[images, :, images] = (
        np.linalg.inv(np.linalg.cholesky(metric)) * free[:, None, None]
    )
    curvatures, modes = np.linalg.eigh(whitener @ blocks.reshape(hessian.shape) @ whitener.T)
    modes = whitener.T @ modes
    inverse: Floats = modes / (np.maximum(curvatures, 0) + damping) @ modes.T
    if free.all():
        rows = inverse.reshape(n_images, size, -1)
        rows -= rows.sum(0) / n_images
    return inverse


def pair_errors(inverse: Floats, gradients: Pixels | Floats, metric: Floats) -> Floats:
    """The sandwich estimate of the error between each two images, in pixels of the frame.

    `gradients` has a column for each independent piece of evidence, and ``step @ metric @ step`` is
    the mean square of the distance that a step moves the frame's points.
    """
    n_images = len(inverse) // len(metric)
    spread = inverse @ (gradients @ gradients.T) @ inverse.T
    blocks = spread.reshape(n_images, len(metric), n_images, len(metric))
    shared = np.einsum("dmek,mk->de", blocks, metric)
    own = shared.diagonal()
    errors: Floats = np.sqrt(np.abs(own + own[:, None] - 2 * shared))
    return errors


def condition_numbers(inverse: Floats, metric: Floats) -> Floats:
    """For each two images, the error of their least certain motion over that of their most."""
    size = len(metric)
    n_images = len(inverse) // size
    blocks = inverse.reshape(n_images, size, n_images, size).swapaxes(1, 2)
    first, second = np.triu_indices(n_images, 1)
    pairs = (
        blocks[first, first]
        + blocks[second, second]
        - blocks[first, second]
        - blocks[second, first]
    )
    root = np.linalg.cholesky(metric + np.diag(1e-9 * metric.diagonal() + 1e-30))
    variances = np.abs(np.linalg.eigvalsh(root.T @ pairs @ root)) + 1e-300
    ratios = np.ones((n_images, n_images))
    ratios[first, second] = ratios[second, first] = np.sqrt(variances.max(1) / variances.min(1))
    return ratios
