"""The precise fit on intensities, at the finest level that the images agree on."""

import numpy as np

from jrf.core.arrays import Flags, Floats
from jrf.registration.data.group import Group
from jrf.registration.optimize.refine import Fit, descend, refine
from jrf.registration.settings import MATCHING, OPTIMIZATION, Context


def fit_precisely(
    group: Group, context: Context, free: Flags, step_length: float, *, rough: bool
) -> list[Fit]:
    """The fit at full resolution, and at each coarser level for as long as it is imprecise.

    A `rough` start had fewer parameters or weak ties, and so the fit begins a level higher.
    """
    settings = OPTIMIZATION[group.ndim]
    spacing = group.spacing_for(MATCHING[group.ndim].refined_sides[1])
    if (spacing := max(spacing, 2) if rough else spacing / 2) >= 2:
        fit = descend(group, spacing, 2, context.middle, context, free, step_length)
        group, step_length = fit.group, fit.step_length
    fits, spacing = [refine(group, 1, context.fine, context, free, step_length)], 2
    if group.has_finer_image and imprecision(fits[0])[free].max() <= 1:
        # Unlike bands disagree most in their broad shading, which smaller windows do not see.
        return [refine(fits[0].group, 0.5, context.fine, context, free, fits[0].step_length)]
    while spacing <= max(2, group.spacing_for(settings.coarsest_side)):
        own = imprecision(fits[-1])[free]
        if own.max() <= 1 or own.min() <= settings.sharp:
            break
        fits.append(refine(group, spacing, context.imprecise, context, free, step_length))
        spacing *= 2
    return fits


def imprecision(fit: Fit) -> Floats:
    """Each image's usual error to the others, over what its level allows. A free motion gives 0."""
    errors = np.sort(fit.errors, 1)[:, len(fit.group) // 2]  # the first is to the image itself
    allowed = OPTIMIZATION[fit.group.ndim].imprecise * fit.windows.spacing
    return np.nan_to_num(errors / allowed, posinf=0)
