"""The fit of a model with few parameters, level by level, and its covariance."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jrf.core.arrays import Flags, Floats, Pixels
from jrf.registration.data.group import Group
from jrf.registration.data.windows import Windows
from jrf.registration.optimize import dense
from jrf.registration.optimize.newton import Terms, accumulate, minimize
from jrf.registration.settings import OPTIMIZATION, Context, LevelSettings


@dataclass(frozen=True)
class Fit:
    """Where EM on one set of windows ended."""

    group: Group
    terms: Terms
    windows: Windows
    free: Flags  # the images that may move
    gradients: Pixels  # (image and parameter, window), before the last step
    sampling_error: float  # in samples: what more windows would remove
    step_length: float  # times Newton's

    @cached_property
    def errors(self) -> Floats:
        """(n_images, n_images): the sandwich error between each two, in pixels of the frame.

        It is infinite where the scene leaves one of the motions unobservable.
        """
        group, windows, settings = self.group, self.windows, OPTIMIZATION[self.group.ndim]
        mapped, used = windows.mapped(group.transforms), range(windows.n_spread)
        corrections = [t.hessian_correction for t in self.terms if hasattr(t, "hessian_correction")]
        hessian = excess = np.zeros((len(self.gradients),) * 2)
        for index in used:
            batch = windows.sample(mapped, index)
            hessian = hessian + dense.hessian_of(batch, accumulate(batch, self.terms)[1], 1)
            excess = excess + sum(correction(batch) for correction in corrections)
        exact = (hessian - excess) * (len(windows.batches) / len(used))
        inverse = dense.inverse_hessian(exact, self.free, settings.damping / 5)
        cells = settings.regions
        places = (windows.centres * (cells / np.array(group.shape))).astype(int)
        regions = places.clip(0, cells - 1) @ cells ** np.arange(group.ndim)
        by_region = np.array([np.bincount(regions, each) for each in self.gradients], float)
        errors = dense.pair_errors(inverse, by_region, dense.metric_of(group))
        at_edges = dense.metric_of(group, windows.centres[: batch.valid[:, 0].size])
        undamped = dense.inverse_hessian(hessian, self.free, settings.damping / 20)
        observable = dense.condition_numbers(undamped, at_edges) < settings.most_condition
        return np.where(observable, errors, np.inf)


def descend(
    group: Group,
    first: float,
    last: float,
    level: LevelSettings,
    context: Context,
    free: Flags | None,
    step_length: float = 1,
) -> Fit:
    """`refine` at each level from one spacing down to another, in pixels of the frame."""
    coarsest, finest = int(math.log2(first)), int(math.log2(last))
    for power in range(max(coarsest, finest), finest - 1, -1):
        fit = refine(group, 2.0**power, level, context, free, step_length)
        group, step_length = fit.group, fit.step_length
    return fit


def refine(
    group: Group,
    spacing: float,
    level: LevelSettings,
    context: Context,
    free: Flags | None,
    step_length: float,
) -> Fit:
    """Converge at one level, and again on more windows if the sampling error still matters."""
    settings, moving = OPTIMIZATION[group.ndim], np.ones(len(group), bool) if free is None else free
    room = int(np.prod(group.shape / group.steps(spacing))) // settings.samples_per_window + 1
    count, history = min(level.fewest_windows, room), dense.LBFGS(step_length, settings)

    def converge(group: Group, windows: Windows, terms: Terms, tolerance: float) -> Fit:
        solver = dense.DenseSolver(group, windows, moving, tolerance, history)
        group, terms = minimize(group, windows, terms, solver, level.iterations, context)
        found = solver.gradients, solver.sampling_error, history.step_length
        return Fit(group, terms, windows, moving, *found)

    windows = Windows.draw(group, spacing, level, count, context.rng)
    fit = converge(group, windows, level.terms, level.tolerance)
    excess = min(fit.sampling_error / level.enough, 100) ** 2
    wanted = min(int(count * min(level.growth * excess, excess**3)), level.most_windows, room)
    if wanted < 1.5 * count:
        return fit
    # The curvature is now known, so one step on the new windows removes the old ones' error.
    more = Windows.draw(fit.group, spacing, level, wanted, context.rng)
    history.rescale(len(more) / len(windows))
    negligible = settings.negligible_afresh * fit.sampling_error * fit.step_length
    if fit.sampling_error > settings.faint:  # then it is not known, and short steps may go far
        return converge(fit.group, more, fit.terms, min(level.tolerance, 0.015))
    return converge(fit.group, more, fit.terms, max(level.tolerance, negligible))
