"""The fit of a deformation: coarse to fine, with as many nodes as the images can decide."""

import math
from dataclasses import dataclass
from itertools import count
from typing import cast

import numpy as np

from jrf.core.arrays import Flags, Floats
from jrf.hookspecs import Deformation
from jrf.registration.data.group import Group
from jrf.registration.data.windows import Windows
from jrf.registration.optimize.newton import Terms, minimize
from jrf.registration.optimize.sparse import SparseSolver, first_field
from jrf.registration.settings import FIELD, Context


@dataclass(frozen=True)
class FieldFit:
    """Where the fit of a deformation ended."""

    group: Group
    terms: Terms
    free: Flags
    errors: Floats  # between each two images, in pixels of the frame: twice the sampling error


def deform(group: Group, free: Flags, context: Context) -> FieldFit:
    """Fit the free images' fields, which start at 0."""
    settings, ndim, area = FIELD[group.ndim], group.ndim, math.prod(group.shape)
    (weight, heaviest), data_share = settings.first_weight, 1.0
    coarsest = int(math.log2(group.spacing_for(settings.first_side)))
    # The few patches of a lazy image's fine levels cannot hold a field.
    finest = next(n for n in count() if not any(x.patches for x in group.levels(2**n)))
    for power in range(max(coarsest, finest), finest - 1, -1):
        level = context.middle if power > finest else context.fine
        most = settings.n_nodes[data_share > settings.data_share]
        group = _refined(group, free, settings.nearest_nodes * 2**power, most)
        wanted = int(settings.windows_per_cell * area / first_field(group, free).spacing ** ndim)
        wanted = max(min(wanted, settings.n_windows[1]), settings.n_windows[0])
        windows = Windows.draw(group, 2**power, level, wanted, context.rng, local=True)
        solver = SparseSolver(group, windows, free, weight, context.rng)
        group, terms = minimize(
            group, windows, level.terms, solver, settings.iterations[1], context
        )
        weight, data_share = min(solver.weight / 4, heaviest), solver.data_share
    noise = (solver.to_windows @ solver.noise).reshape(len(windows), -1, ndim)
    some = noise[:: len(noise) // 512 + 1]
    apart = np.linalg.norm(some[:, None] - some[:, :, None], axis=-1).mean(0)
    return FieldFit(group, terms, free, 2 * apart)


def _refined(group: Group, free: Flags, nearest: float, most: int) -> Group:
    """With nodes down to `nearest` pixels apart, unless there are already more than `most`."""
    while (own := first_field(group, free)).spacing >= 2 * nearest and len(own.parameters) <= most:
        pairs = zip(group.transforms, free, strict=True)
        group = group.moved([cast(Deformation, t).refined() if moves else t for t, moves in pairs])
    return group
