"""The joint motion step, and the errors that follow from it.

Vectors and matrices context over (image, parameter). A force is the slope of the cost.
"""

import math

import numpy as np

from jrf.core.arrays import Flags, Floats, Pixels

LONGEST_STEP = 1.5  # samples
FIRST_GAIN, LARGEST_GAIN = 2.5, 8.0  # how many times longer than Newton's a step may be
FLAT = 0.2  # a step that removed less of the force than this says nothing of the curvature
OVERSHOOT = 1.7  # a step that reversed the force, by this share of it, jumped over the minimum
NEAR = 0.4  # samples; the cost is close to quadratic only over shorter steps
DEPTH = 3


def compliance(stiffness: Floats, free: Flags, damping: float) -> Floats:
    """The damped inverse Hessian. Images that are not `free` stay put, or else the mean does."""
    n_images = len(free)
    size, images = len(stiffness) // n_images, np.arange(n_images)
    blocks = stiffness.reshape(n_images, size, n_images, size)
    own = blocks[images, :, images]
    # Moving all images together changes nothing, so block rows of the true Hessian sum to zero.
    # Gauss-Newton's own diagonal also counts structure that only one image has, and crawls.
    blocks = 0.5 * (blocks + blocks.transpose(0, 3, 2, 1))
    blocks[images, :, images] -= blocks.sum(2)
    metric = own + 1e-6 / n_images * own.sum(0)
    diagonal = metric.reshape(n_images, -1)[:, :: size + 1]
    diagonal += 1e-5 * diagonal + 1e-9  # a flat image has no stiffness at all
    whitener = np.zeros(stiffness.shape)
    whitener.reshape(blocks.shape)[images, :, images] = (
        np.linalg.inv(np.linalg.cholesky(metric)) * free[:, None, None]
    )
    curvatures, modes = np.linalg.eigh(whitener @ blocks.reshape(stiffness.shape) @ whitener.T)
    modes = whitener.T @ modes
    response: Floats = modes / (np.maximum(curvatures, 0) + damping) @ modes.T
    if free.all():
        rows = response.reshape(n_images, size, -1)
        rows -= rows.sum(0) / n_images
    return response


def pair_errors(response: Floats, forces: Pixels | Floats, metric: Floats) -> Floats:
    """The sandwich estimate of the error between each two images, in pixels of the frame.

    `forces` has a column for each independent piece of evidence, and ``step @ metric @ step`` is
    the mean square of the distance that a step moves the frame's points.
    """
    n_images = len(response) // len(metric)
    spread = response @ (forces @ forces.T) @ response.T
    blocks = spread.reshape(n_images, len(metric), n_images, len(metric))
    shared = np.einsum("dmek,mk->de", blocks, metric)
    own = shared.diagonal()
    errors: Floats = np.sqrt(np.abs(own + own[:, None] - 2 * shared))
    return errors


def slack(response: Floats, metric: Floats) -> Floats:
    """How many times looser each two images are in their loosest motion than in their firmest."""
    size = len(metric)
    n_images = len(response) // size
    blocks = response.reshape(n_images, size, n_images, size).swapaxes(1, 2)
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


class Memory:
    """What the last steps showed of the true curvature: L-BFGS, with the compliance as its start.

    Where images agree weakly the stiffness is several times too high, and plain steps crawl.
    Where they agree closely the minimum is a narrow well, which a long step jumps over.
    """

    def __init__(self, gain: float) -> None:
        self.gain = min(gain, FIRST_GAIN)
        self._pairs: list[tuple[Floats, Floats, float]] = []
        self._last: tuple[Floats, Floats, float] | None = None  # force, step and size
        self._ceiling = LARGEST_GAIN
        self.overshot = False

    def step(self, response: Floats, force: Floats, metric: Floats) -> tuple[Floats, float]:
        """The step (image, parameter) that should cancel the force, and its size by the metric."""
        if self._last is not None:
            self._learn(response, force, *self._last)
        rest, shares = force, []
        for step, change, curvature in reversed(self._pairs):
            shares.append(step @ rest / curvature)
            rest = rest - shares[-1] * change
        ahead = self.gain * (response @ rest)
        for step, change, curvature in self._pairs:
            ahead += (shares.pop() - change @ ahead / curvature) * step
        steps = -ahead.reshape(-1, len(metric))
        size = math.sqrt(abs((steps @ metric * steps).sum(1).max()))
        if size > LONGEST_STEP:
            steps, size = steps * (LONGEST_STEP / size), LONGEST_STEP
        self._last = force, steps.ravel(), size
        return steps, size

    def rescale(self, factor: float) -> None:
        """Carry on with `factor` times as many windows."""
        self._pairs = [(step, factor * change, factor * c) for step, change, c in self._pairs]
        self._last = None

    def _learn(
        self, response: Floats, force: Floats, before: Floats, step: Floats, size: float
    ) -> None:
        change = force - before
        curvature, expected = float(step @ change), -float(step @ before)
        self.overshot = curvature > OVERSHOOT * expected
        if self.overshot:  # fall back toward plain EM, which goes straight to the bottom of a well
            self._pairs, gain = [], 1.0
            self._ceiling = max(1, 0.6 * self._ceiling)
        elif curvature > FLAT * expected > 0:
            trusted = size < NEAR and self._ceiling > 1.5
            self._pairs = [*self._pairs[-DEPTH:], (step, change, curvature)] if trusted else []
            gain = curvature / (float(change @ response @ change) + 1e-30)
        else:  # far from a minimum, where the cost curves the wrong way
            self._pairs, gain = [], 2 * self.gain
        self.gain = min(max(gain, 1), self._ceiling)
