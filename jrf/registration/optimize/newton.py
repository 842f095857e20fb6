"""The one loop of every fit: EM on sampled windows, with a Newton step of all images each time."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from jrf import kernels
from jrf.core.arrays import Pixels
from jrf.hookspecs import CostTerm
from jrf.registration.data.group import Group
from jrf.registration.data.windows import LANES, WindowBatch, Windows
from jrf.registration.settings import Context

Terms = tuple[CostTerm, ...]


class Solver(Protocol):
    """Turns the windows' gradients and Hessians into a step. It keeps what it learns on the way."""

    @property
    def n_batches(self) -> int:
        """How many batches, from the first, the next step needs the Hessian of."""

    def hessian(self, batch: WindowBatch, precision: Pixels) -> Any:
        """That of one batch, in the solver's own form."""

    def step(self, group: Group, gradients: Pixels, hessians: Sequence[Any]) -> tuple[Group, bool]:
        """The moved group, and whether it has converged.

        `gradients` is (image and parameter, window).
        """


def minimize(
    group: Group, windows: Windows, terms: Terms, solver: Solver, iterations: int, context: Context
) -> tuple[Group, Terms]:
    """The group and the terms after EM on fixed windows."""

    def visit(index: int) -> tuple[Pixels, Any, list[Any]]:
        batch = windows.sample(mapped, index) if index else first
        gradient, precision, summaries = accumulate(batch, terms)
        n_blocks = len(batch.values)
        out = np.empty((len(group), batch.jacobian.shape[3], n_blocks, LANES), np.float32)
        kernels.motion_gradients(batch.gradients, batch.jacobian, gradient, batch.valid, out)
        hessian = solver.hessian(batch, precision) if index < solver.n_batches else None
        return out.reshape(-1, n_blocks * LANES), hessian, summaries

    for done in range(iterations):
        mapped = windows.mapped(group.transforms)
        first = windows.sample(mapped, 0)
        if not done:
            terms = tuple(
                t.start(first, context.method, context.family, context.rng) for t in terms
            )
        visits = context.workers.map(visit, range(len(windows.batches)))
        gradients, hessians, summaries = zip(*visits, strict=True)
        by_term = zip(terms, zip(*summaries, strict=True), strict=True)
        terms = tuple(term.update(parts) for term, parts in by_term)
        group, converged = solver.step(group, np.hstack(gradients), hessians[: solver.n_batches])
        if converged:
            break
    return group, terms


def accumulate(batch: WindowBatch, terms: Terms) -> tuple[Pixels, Pixels, list[Any]]:
    """The E-step: the cost's gradient and precision in the values, and each term's summary."""
    n_blocks, n_images = batch.values.shape[:2]
    gradient = np.zeros(batch.values.shape, np.float32)
    precision = np.zeros((n_blocks, n_images, n_images, LANES), np.float32)
    return gradient, precision, [term.accumulate(batch, gradient, precision) for term in terms]
