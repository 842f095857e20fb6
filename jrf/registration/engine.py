"""Refinement: EM on sampled windows, with one Newton step in all images' motion per iteration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jrf import geometry, kernels
from jrf.arrays import Flags, Floats, Pixels
from jrf.registration import motion
from jrf.registration.group import Group
from jrf.registration.terms import Pull, Term
from jrf.registration.windows import LANES, Batch, Windows
from jrf.threads import Workers

DAMPING = 0.05
LONGEST_STEP = 1.5  # samples
STALE = 0.2  # the distance, in samples, after which the stiffness is measured again
STIFFNESS_BATCHES = 2
MOST_SLACK = 20  # beyond it, only the pixel grid holds a motion such as the rotation of a disc
# By dimension.
STIFFNESS_PIXEL_STEP = {2: 3, 3: 7}
REGIONS_PER_AXIS = {2: 6, 3: 4}
SAMPLES_PER_WINDOW = {2: 8, 3: 8}  # more windows than that would only overlap
GROW = 3
TRACE = []


@dataclass(frozen=True)
class Effort:
    """What to minimise at a level, and how hard to try."""

    terms: tuple[Term, ...]
    fewest_windows: int
    most_windows: int
    enough: float  # the sampling error, in samples, that more windows need not lower
    tolerance: float  # the step, in samples, that counts as converged
    iterations: int = 20


@dataclass(frozen=True)
class Run:
    """What all steps of one registration share."""

    rough: Effort
    precise: Effort
    window: int
    rng: np.random.Generator
    workers: Workers


@dataclass(frozen=True)
class Fit:
    """Where EM on one set of windows ended."""

    group: Group
    terms: tuple[Term, ...]
    windows: Windows
    free: Flags  # the images that may move
    forces: Pixels  # (image and parameter, window), before the last step
    sampling: float  # the error, in samples, that more windows would remove
    gain: float

    @cached_property
    def errors(self) -> Floats:
        """(n_images, n_images): the standard error between each two, in pixels of the frame.

        It is infinite where the scene leaves one of the motions free.
        """
        group, windows = self.group, self.windows
        batch = windows.sample(windows.mapped(group.transforms), windows.batches[0])
        exact = _stiffness(batch, _pull(batch, self.terms)[0], 1)
        for term in self.terms:
            exact -= term.softening(batch)
        response = motion.compliance(exact * len(windows.batches), self.free, DAMPING / 20)
        # Windows that lie close together share their luck.
        cells = REGIONS_PER_AXIS[group.ndim]
        places = (windows.centres * (cells / np.array(group.shape))).astype(int)
        regions = places.clip(0, cells - 1) @ cells ** np.arange(group.ndim)
        by_region = [np.bincount(regions, force) for force in self.forces]
        errors = motion.pair_errors(response, np.array(by_region), _metric(group))
        at_edges = _metric(group, windows.centres[: batch.valid[:, 0].size])
        return np.where(motion.slack(response, at_edges) < MOST_SLACK, errors, np.inf)


def descend(
    group: Group, run: Run, first: float, last: float, free: Flags | None = None, gain: float = 1
) -> Fit:
    """Rough refinement at each level from one spacing down to another, in pixels of the frame."""
    coarsest, finest = int(math.log2(first)), int(math.log2(last))
    for level in range(max(coarsest, finest), finest - 1, -1):
        fit = refine(group, 2.0**level, run.rough, run, free, gain)
        group, gain = fit.group, fit.gain
    return fit


def refine(
    group: Group, spacing: float, effort: Effort, run: Run, free: Flags | None, gain: float
) -> Fit:
    """Converge at one level, and add windows while the luck of their draw still matters."""
    free = np.ones(len(group), bool) if free is None else free
    room = int(np.prod(group.shape / group.steps(spacing))) // SAMPLES_PER_WINDOW[group.ndim] + 1
    count, most = min(effort.fewest_windows, room), min(effort.most_windows, room)
    while True:
        windows = Windows.draw(group, spacing, run.window, count, run.rng)
        final = 1.3 * count >= most
        fit = _converge(group, windows, effort, run, free, gain, final=final)
        if final or fit.sampling < effort.enough:
            return fit
        group, gain, effort = fit.group, fit.gain, replace(effort, terms=fit.terms)
        count = min(int(GROW * count * (fit.sampling / effort.enough) ** 2), most)


def _converge(
    group: Group,
    windows: Windows,
    effort: Effort,
    run: Run,
    free: Flags,
    gain: float,
    *,
    final: bool,
) -> Fit:
    """EM on fixed windows. Unless they are `final`, stop as soon as more are clearly needed."""
    metric, memory, travelled = _metric(group) / windows.spacing**2, motion.Memory(gain), math.inf
    terms = tuple(term.started(windows, group, run.rng) for term in effort.terms)
    for it in range(effort.iterations):
        forces, stiffness, terms = _measure(group, windows, terms, run.workers, travelled > STALE)
        if stiffness is not None:
            response, travelled = motion.compliance(stiffness, free, DAMPING), 0.0
            sampling = float(motion.pair_errors(response, forces, metric).max())
        step = memory.step(response, forces.sum(1, dtype=float)).reshape(len(group), -1)
        size = math.sqrt(((step @ metric) * step).sum(1).max())
        if size > LONGEST_STEP:
            step *= LONGEST_STEP / size
        memory.took(step.ravel(), size)
        moves = zip(group.transforms, step, strict=True)
        group = group.moved([transform.stepped(each) for transform, each in moves])
        travelled += size
        if len(terms) > 1:
            TRACE.append(f"{size:.3f}*{memory.gain:.1f}")
        luck = (
            not final and sampling > effort.enough and size < min(2 * sampling * memory.gain, 0.3)
        )
        if luck or size < max(effort.tolerance, min(TOL * sampling * memory.gain, 0.1)):
            break
    TRACE.append((len(group), windows.spacing, len(windows), it + 1, round(sampling, 3)))
    return Fit(group, terms, windows, free, forces, sampling, memory.gain)


TOL = 0.5


def _measure(
    group: Group, windows: Windows, terms: Sequence[Term], workers: Workers, stiffness: bool
) -> tuple[Pixels, Floats | None, tuple[Term, ...]]:
    """One pass over the windows: their forces, perhaps the stiffness, and the updated terms."""
    mapped = windows.mapped(group.transforms)
    n_stiff = min(len(windows.batches), STIFFNESS_BATCHES) * stiffness

    def visit(index: int) -> tuple[Pixels, Floats | None, list[Any]]:
        batch = windows.sample(mapped, windows.batches[index])
        total, summaries = _pull(batch, terms)
        n_blocks = len(batch.values)
        forces = np.empty((len(group), batch.jacobian.shape[3], n_blocks, LANES), np.float32)
        kernels.motion_forces(batch.gradients, batch.jacobian, total.residual, batch.valid, forces)
        stiff = (
            _stiffness(batch, total, STIFFNESS_PIXEL_STEP[group.ndim]) if index < n_stiff else None
        )
        return forces.reshape(-1, n_blocks * LANES), stiff, summaries

    forces, blocks, summaries = zip(*workers.map(visit, range(len(windows.batches))), strict=True)
    by_term = zip(terms, zip(*summaries, strict=True), strict=True)
    return (
        np.concatenate(forces, 1),
        sum(blocks[1:n_stiff], blocks[0]) * (len(blocks) / n_stiff) if n_stiff else None,
        tuple(term.updated(parts) for term, parts in by_term),
    )


def _pull(batch: Batch, terms: Sequence[Term]) -> tuple[Pull, list[Any]]:
    n_blocks, n_images = batch.values.shape[:2]
    precision = np.zeros((n_blocks, n_images, n_images, LANES), np.float32)
    total = Pull(np.zeros(batch.values.shape, np.float32), precision)
    return total, [term.pull(batch, total) for term in terms]


def _stiffness(batch: Batch, total: Pull, pixel_step: int) -> Floats:
    out = np.empty((batch.values.shape[1] * batch.jacobian.shape[3],) * 2)
    kernels.motion_stiffness(batch.gradients, batch.jacobian, total.precision, pixel_step, out)
    return out


def _metric(group: Group, points: Floats | None = None) -> Floats:
    """``step @ metric @ step`` is the mean square of the distance that a step moves a point."""
    points = geometry.lattice(group.shape) if points is None else points
    slopes = group.transforms[0].jacobian(points)
    rows = slopes.reshape(-1, slopes.shape[2])
    return rows.T @ rows / len(points)
