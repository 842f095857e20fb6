"""Where tiles lie in a mosaic."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import geometry
from jrf.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Poses:
    """Each tile's position, and its turn about its centre: an angle for each pair of axes."""

    positions: Floats
    turns: Floats

    @classmethod
    def unturned(cls, positions: Floats) -> Self:
        count, ndim = positions.shape
        return cls(positions, np.zeros((count, ndim * (ndim - 1) // 2)))

    def in_space(self, ndim: int) -> Self:
        """The same poses for stacks, if they are those of planes."""
        extra = ndim - self.positions.shape[1]
        positions = np.pad(self.positions, ((0, 0), (extra, 0)))
        return type(self)(positions, np.pad(self.turns, ((0, 0), (2 * extra, 0))))

    def rotations(self) -> Floats:
        """(n, ndim, ndim), by Rodrigues' formula."""
        count, ndim = self.positions.shape
        skew = np.zeros((count, ndim, ndim))
        skew[(slice(None), *np.triu_indices(ndim, 1))] = self.turns
        skew -= skew.swapaxes(1, 2).copy()
        half = np.linalg.norm(self.turns, axis=1)[:, None, None] / (2 * np.pi)
        change: Floats = np.sinc(2 * half) * skew + np.sinc(half) ** 2 / 2 * skew @ skew
        return np.eye(ndim) + change

    def matrices(self, shapes: Indices) -> Floats:
        """From each tile's indices to the mosaic's."""
        rotations, centres = self.rotations(), (shapes - 1) / 2
        shifts = self.positions + (centres - np.einsum("nij,nj->ni", rotations, centres))
        matrices = np.array([geometry.scaling([1] * len(shift), shift) for shift in shifts])
        matrices[:, :-1, :-1] = rotations
        return matrices

    def bounds(self, shapes: Indices) -> tuple[Floats, Floats]:
        """The lowest and the highest of the mosaic's indices that each tile reaches."""
        half = (shapes - 1) / 2
        reach = np.einsum("nij,nj->ni", np.abs(self.rotations()), half)
        return self.positions + (half - reach), self.positions + (half + reach)

    def from_zero(self, shapes: Indices) -> Self:
        return replace(self, positions=self.positions - self.bounds(shapes)[0].min(0))
