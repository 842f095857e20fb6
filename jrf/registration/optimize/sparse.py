"""The solver for deformations: conjugate gradients on the nodes of all images.

Vectors are (node or window, image and axis).
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from jrf import kernels
from jrf.core.arrays import Flags, Floats, Pixels
from jrf.hookspecs import Deformation
from jrf.registration.data.group import Group
from jrf.registration.data.windows import LANES, WindowBatch, Windows
from jrf.registration.settings import FIELD

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SparseSolver:
    """Newton steps of the free images' fields, while the regularizer's weight settles."""

    noise: Floats  # at the nodes: a field that sampling error alone could give
    data_share: float  # how far the images decide a typical node, and not the regularizer

    def __init__(
        self, group: Group, windows: Windows, free: Flags, weight: float, rng: np.random.Generator
    ) -> None:
        from scipy import sparse

        field, ndim, steps = first_field(group, free), group.ndim, group.steps(windows.spacing)
        self.weight, self.n_batches, self._settings = weight, len(windows.batches), FIELD[ndim]
        self._free, self._spacing, self._rng = free, windows.spacing, rng
        self.to_windows = _single(field.jacobian(windows.centres))
        self._to_nodes = _single(self.to_windows.T.tocsr())
        self._squared = self._to_nodes.power(2)
        self._per_pixel = (1 / np.outer(steps, steps))[..., None].astype(np.float32)
        self._scale = math.prod(group.shape) / (len(windows) * windows.side**ndim * windows.spacing)
        tension = field.spacing**ndim * (self._settings.decay / max(group.shape)) ** 4
        ridge = tension * sparse.eye_array(len(field.parameters))
        self._penalty = sparse.csr_array(field.penalty() + ridge)
        places = (windows.centres // (self._settings.region * steps)).astype(int)
        self._regions = np.unique(places @ 65536 ** np.arange(ndim), return_inverse=True)[1][
            :, None
        ]
        self._step_lengths = np.full(len(windows), self._settings.step_lengths[0])
        self._moves: list[Floats] = []

    def hessian(self, batch: WindowBatch, precision: Pixels) -> tuple[Pixels, Pixels]:
        """In each window, the coupling between the images, and their structure tensor."""
        n_blocks, _, ndim = batch.gradients.shape[:3]
        coupling, tensor = np.empty_like(precision), np.empty((n_blocks, ndim, ndim, LANES), "f4")
        kernels.window_hessians(
            batch.gradients, precision, self._settings.damping, coupling, tensor
        )
        return coupling, tensor

    def step(
        self, group: Group, gradients: Pixels, hessians: Sequence[tuple[Pixels, Pixels]]
    ) -> tuple[Group, bool]:
        settings, ndim, change = self._settings, group.ndim, math.inf
        gradients, nodes = gradients.T * np.float32(self._scale), nodes_of(group, self._free)
        bending = self._penalty @ nodes
        if len(self._moves) >= settings.iterations[0]:
            # MacKay's rule: the field's energy should equal the work that the noise can do.
            signs = self._rng.choice([-1, 1], self._regions.max() + 1)[self._regions]
            chance = self._to_nodes @ (gradients * signs)
            self.noise = self._solve(chance)
            best = (
                settings.caution * np.vdot(chance, self.noise) / (np.vdot(nodes, bending) + 1e-12)
            )
            change = float(np.clip(np.clip(best, *settings.weights) / self.weight, 0.25, 10))
            self.weight *= change
        diagonal = self._assemble(hessians, self._free.repeat(ndim))
        step = -self._solve(self._to_nodes @ gradients + self.weight * bending)
        lengths = np.linalg.norm(step.reshape(-1, ndim), axis=1).repeat(ndim).reshape(step.shape)
        step /= np.maximum(lengths / (settings.longest_step * self._spacing), 1)
        self._moves.append(moved := self.to_windows @ step)
        for last in self._moves[-2:-1]:  # a window that goes on the same way needs longer steps
            again = (moved * last * diagonal).sum(1) / ((last * last * diagonal).sum(1) + 1e-30)
            longer = self._step_lengths / (1 - again).clip(0.6, 2)
            self._step_lengths = longer.clip(1, settings.step_lengths[1])
        by_image = moved.reshape(len(moved), -1, ndim)
        size = np.abs(by_image - by_image[:, :1]).mean() / self._spacing
        small = size < settings.tolerance * (1 if self._spacing == 1 else 4)
        return stepped(group, self._free, step), small and 0.5 < change < 2

    def _assemble(self, hessians: Sequence[tuple[Pixels, Pixels]], free: Flags) -> Pixels:
        """Set up the system that `_solve` uses. Returns the Hessian's diagonal in each window."""
        coupling, tensor = (np.concatenate(each) for each in zip(*hessians, strict=True))
        scales, penalty = self._scale / self._step_lengths, self._penalty * self.weight
        tensor *= self._per_pixel * scales.astype(np.float32).reshape(-1, 1, 1, LANES)
        own: Pixels = np.einsum("bddl,baal->blda", coupling, tensor).reshape(len(scales), -1)
        shown = self._squared @ own
        diagonal = shown + penalty.diagonal()[:, None] + 1e-20
        self.data_share = float((shown / diagonal)[:, free].mean())
        self._preconditioner = _padded(free / diagonal)
        matrices = self.to_windows, self._to_nodes, _single(penalty)
        self._system = kernels.SparseHessian(*matrices, coupling, tensor, _padded(free[None])[0])
        return own

    def _solve(self, gradient: Floats) -> Floats:
        out = np.empty_like(self._preconditioner)
        self._system.solve(_padded(gradient), self._preconditioner, *self._settings.solver, out)
        return out[:, : gradient.shape[1]].astype(float)


def first_field(group: Group, free: Flags) -> Deformation:
    """That of a free image. They all have the same nodes."""
    return cast(Deformation, group.transforms[int(free.argmax())])


def nodes_of(group: Group, free: Flags) -> Floats:
    """(node, image and axis). Those of an image that is held count as 0."""
    pairs = zip(group.transforms, free, strict=True)
    zeros = np.zeros_like(first_field(group, free).parameters)
    return np.hstack([cast(Deformation, t).parameters if moves else zeros for t, moves in pairs])


def stepped(group: Group, free: Flags, step: Floats) -> Group:
    steps = step.reshape(len(step), len(group), -1).swapaxes(0, 1)
    moves = zip(group.transforms, steps, free, strict=True)
    return group.moved([t.stepped(each) if moving else t for t, each, moving in moves])


def _padded(vector: Floats | Flags) -> Pixels:
    width = vector.shape[1]
    padded = np.zeros((len(vector), width + -width % LANES), np.float32)
    padded[:, :width] = vector
    return padded


def _single(matrix: "csr_array") -> "csr_array":
    rows: csr_array = matrix.tocsr().astype(np.float32, copy=False)
    rows.indices, rows.indptr = (
        a.astype(np.int32, copy=False) for a in (rows.indices, rows.indptr)
    )
    return rows
