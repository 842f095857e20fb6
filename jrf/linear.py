"""Matrix transforms that move within a Lie group. A linear model is its list of generators."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from jrf.arrays import Floats, Shape
from jrf.geometry import MatrixMap, lattice, scaling
from jrf.hookspecs import TransformModel


@cache
def generators(motion: str, ndim: int) -> Floats:
    """(n, ndim + 1, ndim + 1): a basis of "shift", "turn", "zoom", "shear" or "tilt"."""
    axes = np.eye(ndim + 1)
    unit = axes[:, None, :, None] * axes[None, :, None, :]  # unit[i, j] has a 1 at (i, j)
    planes = list(combinations(range(ndim), 2))
    bases = {
        "shift": [unit[i, ndim] for i in range(ndim)],
        "turn": [unit[i, j] - unit[j, i] for i, j in planes],
        "zoom": [unit[range(ndim), range(ndim)].sum(0)],
        "shear": [unit[i, j] + unit[j, i] for i, j in planes]
        + [unit[0, 0] - unit[i, i] for i in range(1, ndim)],
        "tilt": [unit[ndim, i] / 1000 for i in range(ndim)],
    }
    basis = np.array(bases[motion])
    basis.flags.writeable = False
    return basis


def velocities(basis: Floats, points: Floats) -> Floats:
    """(n_points, ndim, n_generators): how each generator moves each point."""
    rows = basis[:, :-1].transpose(1, 0, 2)
    moved: Floats = rows[..., :-1] @ points.T + rows[..., -1:]
    if basis[:, -1].any():
        moved -= points.T[:, None] * (basis[:, -1, :-1] @ points.T + basis[:, -1, -1:])
    return moved.transpose(2, 0, 1)


@dataclass(frozen=True, eq=False)
class LinearTransform(MatrixMap):
    """A map whose steps are combinations of generators, (n, ndim + 1, ndim + 1)."""

    basis: Floats

    def jacobian(self, points: Floats) -> Floats:
        return velocities(self.basis, points)

    def stepped(self, step: Floats) -> "LinearTransform":
        # Cayley's (I - G/2)^-1 (I + G/2) stays in each of these groups, and is cheaper than exp G.
        identity = _identity(len(self.matrix))
        generator = (step @ self.basis.reshape(len(step), -1)).reshape(identity.shape)
        moved = 2 * self.matrix @ np.linalg.inv(identity - 0.5 * generator) - self.matrix
        return LinearTransform(moved, self.basis)

    def to_dict(self) -> dict[str, Any]:
        return {"matrix": self.matrix.tolist()}


@dataclass(frozen=True)
class LinearModel:
    """The transforms that some of the motions of `generators` reach."""

    motions: tuple[str, ...]
    wider: str | None = None
    linear_start: str | None = None

    def start(self, matrix: Floats, shape: Shape) -> LinearTransform:
        ndim = len(shape)
        basis = np.concatenate([generators(motion, ndim) for motion in self.motions])
        centre, ones = (np.array(shape) - 1) / 2, np.ones(ndim)
        return LinearTransform(matrix, scaling(ones, centre) @ basis @ scaling(ones, -centre))

    def from_dict(self, stored: Mapping[str, Any]) -> LinearTransform:
        matrix = np.array(stored["matrix"], float)
        return self.start(matrix, (1,) * (len(matrix) - 1))


def motions_of(model: TransformModel, ndim: int) -> frozenset[str]:
    """Which of the affine motions of `generators` any transform model can make."""
    if isinstance(model, LinearModel):
        return frozenset(model.motions) - {"tilt"}
    shape = (100,) * ndim
    points = lattice(shape)
    own = model.start(np.eye(ndim + 1), shape).jacobian(points).reshape(points.size, -1)

    def spanned(motion: str) -> bool:
        wanted = velocities(generators(motion, ndim), points).reshape(points.size, -1)
        return bool(np.abs(own @ np.linalg.lstsq(own, wanted)[0] - wanted).max() < 1e-3)

    return frozenset(filter(spanned, ("shift", "turn", "zoom", "shear")))


@cache
def _identity(size: int) -> Floats:
    return np.eye(size)
