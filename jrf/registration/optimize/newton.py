"""Refinement: EM on sampled windows, with one Newton step in all images' motion per iteration."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from jrf import geometry, kernels
from jrf.core.arrays import Flags, Floats, Pixels
from jrf.core.threads import Workers
from jrf.registration.data.group import Group
from jrf.registration.data.windows import LANES, Batch, Windows
from jrf.registration.optimize import motion
from jrf.registration.settings import Context, LevelSettings
from jrf.registration.terms import Pull, Term

Stiffness = TypeVar("Stiffness")

DAMPING = 0.05
STALE = 0.2  # the distance, in samples, after which the stiffness is measured again
# Shares of the sampling error: a step that needs no other, on the same and on fresh windows.
NEGLIGIBLE, LUCK = 0.5, {2: 0.4, 3: 0.8}
FAINT = 0.1  # a sampling error, in samples
SAMPLES_PER_WINDOW = 8  # more windows than that would only overlap
MOST_SLACK = 12  # beyond it, only the pixel grid holds a motion such as the rotation of a disc
# By dimension.
STIFFNESS_PIXEL_STEP = {2: 3, 3: 7}
REGIONS_PER_AXIS = {2: 6, 3: 4}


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
        mapped, used = windows.mapped(group.transforms), range(windows.n_spread)
        stiffness = softening = np.zeros((len(self.forces),) * 2)
        for index in used:
            batch = windows.sample(mapped, index)
            stiffness = stiffness + _stiffness(batch, _pull(batch, self.terms)[0], 1)
            softening = softening + sum(term.softening(batch) for term in self.terms)
        exact = (stiffness - softening) * (len(windows.batches) / len(used))
        response = motion.compliance(exact, self.free, DAMPING / 5)
        # Windows that lie close together share their luck.
        cells = REGIONS_PER_AXIS[group.ndim]
        places = (windows.centres * (cells / np.array(group.shape))).astype(int)
        regions = places.clip(0, cells - 1) @ cells ** np.arange(group.ndim)
        by_region = [np.bincount(regions, force) for force in self.forces]
        errors = motion.pair_errors(response, np.array(by_region, float), _metric(group))
        at_edges = _metric(group, windows.centres[: batch.valid[:, 0].size])
        slack = motion.slack(motion.compliance(stiffness, self.free, DAMPING / 20), at_edges)
        return np.where(slack < MOST_SLACK, errors, np.inf)


def descend(
    group: Group,
    first: float,
    last: float,
    settings: LevelSettings,
    context: Context,
    free: Flags | None,
    gain: float = 1,
) -> Fit:
    """Rough refinement at each level from one spacing down to another, in pixels of the frame."""
    coarsest, finest = int(math.log2(first)), int(math.log2(last))
    for level in range(max(coarsest, finest), finest - 1, -1):
        fit = refine(group, 2.0**level, settings, context, free, gain)
        group, gain = fit.group, fit.gain
    return fit


def refine(
    group: Group,
    spacing: float,
    settings: LevelSettings,
    context: Context,
    free: Flags | None,
    gain: float,
) -> Fit:
    """Converge at one level, and add windows while the luck of their draw still matters."""
    free = np.ones(len(group), bool) if free is None else free
    room = int(np.prod(group.shape / group.steps(spacing))) // SAMPLES_PER_WINDOW + 1
    count, most = min(settings.fewest_windows, room), min(settings.most_windows, room)
    windows, memory = (
        settings.draw(group, spacing, count, context.rng),
        motion.Memory(gain),
    )
    fit = _converge(group, windows, settings, context, free, memory)
    excess = min(fit.sampling / settings.enough, 100) ** 2
    wanted = min(int(count * min(settings.growth * excess, excess**3)), most)
    if wanted < 1.5 * count:
        return fit
    # The curvature is now known, so one step on the new windows removes the luck of the old ones.
    more = settings.draw(fit.group, spacing, wanted, context.rng)
    memory.rescale(len(more) / len(windows))
    tolerance = max(settings.tolerance, LUCK[group.ndim] * fit.sampling * fit.gain)
    if fit.sampling > FAINT:  # then it is not known, and short steps may have far to go
        tolerance = min(settings.tolerance, 0.015)
    settings = replace(settings, terms=fit.terms, tolerance=tolerance)
    return _converge(fit.group, more, settings, context, free, memory)


def _converge(
    group: Group,
    windows: Windows,
    settings: LevelSettings,
    context: Context,
    free: Flags,
    memory: motion.Memory,
) -> Fit:
    """EM on fixed windows, until a step is small beside the sampling error."""
    metric, travelled, gain = _metric(group) / windows.spacing**2, math.inf, 1.0
    shortest = 0.1 if len(windows.batches) < 3 else 0.02  # more than this is never negligible
    terms = tuple(term.started(windows, group, context.rng) for term in settings.terms)
    stiffness_of = partial(_stiffness, pixel_step=STIFFNESS_PIXEL_STEP[group.ndim])
    for _ in range(settings.iterations):
        n_stiff = windows.n_spread * (travelled > STALE)
        forces, blocks, terms = measure(
            group, windows, terms, context.workers, stiffness_of, n_stiff
        )
        if blocks:
            stiffness = sum(blocks[1:], blocks[0]) * (len(windows.batches) / n_stiff)
            response, travelled = motion.compliance(stiffness, free, DAMPING), 0.0
            sampling = float(motion.pair_errors(response, forces, metric).max())
        step, size = memory.step(response, forces.sum(1, dtype=float), metric)
        moves = zip(group.transforms, step, strict=True)
        group = group.moved([transform.stepped(each) for transform, each in moves])
        gain = max(gain, min(memory.gain, 4))
        travelled += math.inf if memory.overshot else size
        if size < max(settings.tolerance, min(NEGLIGIBLE * sampling * gain, shortest)):
            break
    return Fit(group, terms, windows, free, forces, sampling, memory.gain)


def measure(
    group: Group,
    windows: Windows,
    terms: Sequence[Term],
    workers: Workers,
    stiffness_of: Callable[[Batch, Pull], Stiffness],
    n_stiff: int,
) -> tuple[Pixels, list[Stiffness], tuple[Term, ...]]:
    """One pass over the windows: their forces, the first batches' stiffness, and updated terms."""
    mapped = windows.mapped(group.transforms)

    def visit(index: int) -> tuple[Pixels, Stiffness | None, list[Any]]:
        batch = windows.sample(mapped, index)
        total, summaries = _pull(batch, terms)
        n_blocks = len(batch.values)
        forces = np.empty((len(group), batch.jacobian.shape[3], n_blocks, LANES), np.float32)
        kernels.motion_gradients(
            batch.gradients, batch.jacobian, total.residual, batch.valid, forces
        )
        stiff = stiffness_of(batch, total) if index < n_stiff else None
        return forces.reshape(-1, n_blocks * LANES), stiff, summaries

    forces, blocks, summaries = zip(*workers.map(visit, range(len(windows.batches))), strict=True)
    by_term = zip(terms, zip(*summaries, strict=True), strict=True)
    return (
        np.concatenate(forces, 1),
        list(blocks[:n_stiff]),
        tuple(term.updated(parts) for term, parts in by_term),
    )


def _pull(batch: Batch, terms: Sequence[Term]) -> tuple[Pull, list[Any]]:
    total = Pull.none(batch.values)
    return total, [term.pull(batch, total) for term in terms]


def _stiffness(batch: Batch, total: Pull, pixel_step: int) -> Floats:
    out = np.empty((batch.values.shape[1] * batch.jacobian.shape[3],) * 2)
    kernels.motion_hessian(batch.gradients, batch.jacobian, total.precision, pixel_step, out)
    return out


def _metric(group: Group, points: Floats | None = None) -> Floats:
    """``step @ metric @ step`` is the mean square of the distance that a step moves a point."""
    points = geometry.lattice(group.shape) if points is None else points
    slopes: Floats = group.transforms[0].jacobian(points)
    rows = slopes.reshape(-1, slopes.shape[2])
    return rows.T @ rows / len(points)
