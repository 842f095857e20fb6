"""The motion step of a deformation: one sparse solve for the nodes of all images.

Vectors are (node or window, image and axis).
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jrf import kernels
from jrf.core.arrays import Flags, Floats, Pixels
from jrf.registration.data.windows import LANES, Batch
from jrf.registration.terms import Pull

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DAMPING = 0.005
TOLERANCE, ITERATIONS = 0.07, 40  # of conjugate gradients


def springs_of(batch: Batch, total: Pull) -> tuple[Pixels, Pixels]:
    """The coupling between images and the structure tensor, in each window of a batch."""
    n_blocks, _, ndim = batch.gradients.shape[:3]
    coupling, tensor = np.empty_like(total.precision), np.empty((n_blocks, ndim, ndim, LANES), "f4")
    kernels.window_hessians(batch.gradients, total.precision, DAMPING, coupling, tensor)
    return coupling, tensor


class Network:
    """How the windows hang on the nodes. `steps` are the distances between their samples."""

    def __init__(self, jacobian: "csr_array", steps: Floats, free: Flags) -> None:
        self.to_windows = _single(jacobian)
        self.to_nodes = _single(self.to_windows.T.tocsr())
        self.squared = self.to_nodes.power(2)
        self.per_pixel = (1 / np.outer(steps, steps))[..., None].astype(np.float32)
        self.free = free.repeat(len(steps))


class Stiffness:
    """Every batch's springs, each window's times its `scales`, and a penalty on the nodes."""

    def __init__(
        self,
        network: Network,
        springs: Sequence[tuple[Pixels, Pixels]],
        scales: Floats,
        penalty: "csr_array",
    ) -> None:
        coupling, tensor = (np.concatenate(each) for each in zip(*springs, strict=True))
        tensor *= network.per_pixel * scales.astype(np.float32).reshape(-1, 1, 1, LANES)
        # The diagonal, in each window.
        self.own: Pixels = np.einsum("bddl,baal->blda", coupling, tensor).reshape(len(scales), -1)
        shown = network.squared @ self.own
        diagonal = shown + penalty.diagonal()[:, None] + 1e-20
        # How far the images decide a typical node, and not the penalty.
        self.evidence = float((shown / diagonal)[:, network.free].mean())
        self._scales = _padded(network.free / diagonal)
        matrices = network.to_windows, network.to_nodes, _single(penalty)
        self._matrix = kernels.SparseHessian(
            *matrices, coupling, tensor, _padded(network.free[None])[0]
        )

    def response(self, force: Floats) -> Floats:
        """How far the nodes give way to a force."""
        out = np.empty_like(self._scales)
        self._matrix.solve(_padded(force), self._scales, TOLERANCE, ITERATIONS, out)
        return out[:, : force.shape[1]].astype(float)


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
