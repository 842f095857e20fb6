"""Exhaustive search for one image: all shifts by FFT, for a lattice of linear maps."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import product

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats, Pixels
from jrf.core.threads import Workers
from jrf.registration.data.group import Group
from jrf.registration.matching.measure import orientation

N_STARTS = 4


@dataclass(frozen=True)
class SearchRange:
    """How finely and how far to look."""

    side: int  # of the grid, in samples
    shift: float  # as a share of the size
    turn: float  # radians
    zoom: float = 0.0  # logarithm of the factor
    shear: float = 0.0


def search(
    group: Group, bounds: SearchRange, motions: Container[str], workers: Workers
) -> list[Floats]:
    """Where the last image best matches the others, which are aligned among themselves.

    Returns a few distinct matrices from the frame into its world, best first.
    """
    from scipy import fft  # slow to import, and most groups need no search

    ndim, axes = group.ndim, tuple(range(-group.ndim, 0))
    boxes = group.boxes()[[0, -1]]
    centres, lengths = boxes.mean(1), boxes[:, 1] - boxes[:, 0]
    sides = lengths.prod(1) ** (1 / ndim)
    spacing = max(1.0, sides.min() / bounds.side, sides.max() / (3 * bounds.side))
    shapes = np.maximum(lengths // spacing, 2).astype(int) + 1
    needed = np.maximum(shapes.max(0), shapes.mean(0) * (1 + min(bounds.shift, 0.5)))
    size = tuple(fft.next_fast_len(int(length), True) for length in needed)

    def placed(index: int, linear: Floats) -> Floats:
        """From an image's own grid, linear about its centre, to the frame."""
        centred = geometry.scaling([spacing] * ndim, -spacing * (shapes[index] - 1) / 2)
        return geometry.scaling([1] * ndim, centres[index]) @ linear @ centred

    def field(image: int, grid: int, linear: Floats) -> tuple[Pixels, float]:
        to_world, shape = group.matrices[image] @ placed(grid, linear), tuple(shapes[grid])
        values = group.pyramids[image].read(
            geometry.MatrixMap(to_world), shape, spacing * group.scales[image]
        )
        return orientation(values, size)

    fixed = [field(image, 0, np.eye(ndim + 1))[0] for image in range(len(group) - 1)]
    anchor = fft.rfftn(sum(fixed[1:], fixed[0]), axes=axes).conj()
    middle = (shapes[1] - shapes[0]) / 2
    lags = [(np.arange(n) - m + n / 2) % n - n / 2 + m for n, m in zip(size, middle, strict=True)]
    farthest = bounds.shift * shapes.max()
    near = [np.flatnonzero(abs(lag - m) <= farthest) for lag, m in zip(lags, middle, strict=True)]
    allowed = np.ix_(*near)
    from_frame = np.linalg.inv(placed(0, np.eye(ndim + 1)))

    def peak(linear: Floats) -> tuple[float, Floats]:
        moving, energy = field(-1, 1, linear)
        surface = fft.irfftn((fft.rfftn(moving, axes=axes) * anchor).sum(0), size)[allowed]
        best = np.unravel_index(surface.argmax(), surface.shape)
        lag = [lags[axis][near[axis][index]] for axis, index in enumerate(best)]
        matrix = placed(1, linear) @ geometry.scaling([1] * ndim, lag) @ from_frame
        return float(surface[best]) / (energy + 1e-9) ** 0.5, matrix

    peaks = sorted(
        workers.map(peak, _linear_maps(ndim, bounds, motions)), key=lambda found: -found[0]
    )
    points = geometry.lattice(tuple(lengths[0])) + boxes[0, 0]
    starts: list[Floats] = []
    for _, matrix in peaks[:50]:
        moved = geometry.apply(matrix, points)
        gaps = (np.linalg.norm(moved - geometry.apply(m, points), axis=1).mean() for m in starts)
        if len(starts) < N_STARTS and all(gap > 4 * spacing for gap in gaps):
            starts.append(matrix)
    return [group.matrices[-1] @ matrix for matrix in starts]


def _linear_maps(ndim: int, bounds: SearchRange, motions: Container[str]) -> Floats:
    """Rotations times stretches, as far as the bounds and the motions allow."""
    from scipy.linalg import expm

    step = 6 / bounds.side  # half a step moves a typical point by about one sample
    maps = np.eye(ndim + 1)[None]
    for motion, limit in (("turn", bounds.turn), ("zoom", bounds.zoom), ("shear", bounds.shear)):
        if limit and motion in motions:
            basis = geometry.generators(motion, ndim)
            ticks = step * np.arange(-(limit // step), limit // step + 1)
            nodes = np.array(list(product(ticks, repeat=len(basis))))
            if motion == "turn":
                nodes = nodes[np.linalg.norm(nodes, axis=1) <= limit]
            factors = expm(np.tensordot(nodes, basis, 1))
            maps = (maps[:, None] @ factors).reshape(-1, *maps.shape[1:])
    return maps
