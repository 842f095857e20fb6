"""Pyramids of lazy images: an overview for the coarse levels, and a few patches for the fine."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jrf import geometry
from jrf.arrays import Box, Floats, Pixels
from jrf.image import Grid
from jrf.registration.group import Group
from jrf.registration.pyramid import Patches, Pyramid
from jrf.registration.windows import Windows
from jrf.threads import Workers

# By dimension. The side of a patch is in pixels, and it serves this many levels.
N_SITES, SIDE, N_LEVELS = {2: 48, 3: 24}, {2: 256, 3: 48}, {2: 4, 3: 2}


def choose_sites(group: Group, rng: np.random.Generator) -> Floats:
    """Points of the frame that are spread over what the images share, mostly on edges."""
    centres = Windows.draw(group, 1, 7, 4 * N_SITES[group.ndim], rng).centres
    # Each next one is the farthest from those before it.
    chosen, gaps = [0], np.full(len(centres), np.inf)
    while len(chosen) < N_SITES[group.ndim]:
        gaps = np.minimum(gaps, np.linalg.norm(centres - centres[chosen[-1]], axis=1))
        chosen.append(int(gaps.argmax()))
    return centres[chosen]


def with_patches(
    overview: Pyramid,
    grid: Grid,
    sites: Floats,
    grey: Callable[[Box], Pixels],
    build: Callable[[Pixels, Floats], Pyramid],
    workers: Workers,
) -> Pyramid:
    """An image's pyramid, whose finest levels hold only patches about some points of its world."""
    ndim, finest = len(grid.shape), float(geometry.spacings(grid.affine).min())
    n_fine = round(math.log2(overview.finest / finest))
    count = min(n_fine, N_LEVELS[ndim])
    if count < 1:
        return overview
    sides, gap = np.minimum(SIDE[ndim], grid.shape), 2 ** (count + 1)
    centres = np.nan_to_num(geometry.apply(np.linalg.inv(grid.affine), sites))
    starts = (centres - sides / 2).clip(0, grid.shape - sides).round().astype(int)
    pitch = int(sides[0] + gap + -sides[0] % gap)
    stack = np.full((len(sites), pitch, *sides[1:]), np.nan, np.float32)

    def read(index: int) -> None:
        box = tuple(map(slice, starts[index].tolist(), (starts[index] + sides).tolist()))
        stack[index, : sides[0]] = grey(box)

    workers.map(read, range(len(sites)))
    if not np.isfinite(stack).any():
        return overview
    tall = build(stack.reshape(-1, *sides[1:]), grid.affine)
    moves = np.outer(np.arange(len(sites)) * pitch, np.eye(ndim)[0]) - starts
    axes = grid.affine[:-1, :-1]
    patches = Patches(
        geometry.apply(grid.affine, starts + (sides - 1) / 2), moves @ axes.T, axes * sides / 2
    )
    fine = [replace(level, patches=patches) for level in tall.levels[:count]]
    levels = (*fine, *overview.levels[:1] * (n_fine - len(fine)), *overview.levels)
    return replace(overview, shape=grid.shape, affine=grid.affine, finest=finest, levels=levels)
