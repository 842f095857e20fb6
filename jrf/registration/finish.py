"""The precise fit of a located group, and what other transform models say of it."""

from dataclasses import dataclass, replace

import numpy as np

from jrf.core.arrays import Flags, Floats
from jrf.registration.data.group import Group
from jrf.registration.data.models import Named, model_of, motions_of
from jrf.registration.matching.graph import COARSEST_SIDE, MIDDLE_SIDE
from jrf.registration.matching.measure import GRID_SIDE, Survey
from jrf.registration.optimize.newton import Fit, descend, refine
from jrf.registration.settings import Run

VAGUE = 0.2  # samples; a level with a larger error shows too little that the images share
SHARP = 0.5  # of that
NOISY = 2000  # windows; if a fit needed more, a brief try of another sees nothing
KEPT = 0.88  # the share of its support that a fit must keep, to replace another
BLIND = 7  # a wider model with this many times the error does not see its own extra motions


@dataclass(frozen=True)
class Rival:
    """A wider model's fit, and how far beyond chance it moves each two images."""

    fit: Fit | None
    misfit: Floats


def finish(group: Group, run: Run, free: Flags, gain: float) -> Fit:
    """Refine to the finest level that the images agree on."""
    spacing, near = group.spacing_for(MIDDLE_SIDE[group.ndim]) / 2, group
    if spacing >= 2:
        fit = descend(group, spacing, 2, run.finer, run, free, gain)
        near, gain = fit.group, fit.gain
    fits, spacing = [refine(near, 1, run.precise, run, free, gain)], 1
    coarsest = max(2, group.spacing_for(GRID_SIDE[group.ndim]))
    while 2 * spacing <= coarsest and _all_vague(fits[-1]):
        spacing *= 2
        fits.append(refine(near, spacing, run.vague, run, free, gain))
    if len(fits) == 1:
        return fits[0]
    if Survey(fits[-1].group).between(len(group) - 1, (len(group) - 2,)).information:
        # Without shared edges, one image is so blurred that its slopes are wider than a window.
        fits.append(refine(fits[-1].group, 2 * spacing, run.precise, run, free, gain))
    # Faint images can drift away from the place that a search found for them.
    choices = [*reversed(fits), replace(fits[-1], group=group)]
    supports = [_agreement(each.group) for each in choices]
    return next(
        f
        for f, own in zip(choices, supports, strict=True)
        if own >= KEPT * max(supports) or own == max(supports)
    )


def challenge(fit: Fit, wider: Named, run: Run, survey: Survey | None, hint: float) -> Rival:
    """Try a wider model: briefly, and in full if that or anything else hints at a misfit.

    `survey` is the ladder's, if it needed no search. A first try that moves the images by less
    than `hint` pixels is no hint.
    """
    start, spacing = fit.group.under(model_of(wider)), fit.windows.spacing
    if survey and not survey.dissents() and _worst(fit) < 1.6 * VAGUE * spacing:
        # A misfit that the windows could see would have raised the error, region by region.
        if survey.is_plain() and _worst(fit) < hint / 4:
            return Rival(None, np.zeros_like(fit.errors))
        brief = refine(start, spacing, run.brief, run, fit.free, fit.gain)
        misfit = _beyond(fit.group.gaps(brief.group), 2 * brief.sampling * brief.gain * spacing)
        # Without rotation in the model, only the wider one can tell a disc from what is on it.
        seen = "turn" in motions_of(fit.group.model, start.ndim) or (
            len(fit.windows) <= NOISY and brief.errors.max() < max(0.7, BLIND * _worst(fit))
        )
        if seen and misfit.max() < hint:
            return Rival(None, misfit)
    # A model that is too simple can be far off in places, so the rival starts coarse. Faint
    # images drift apart there: a rival that has moved away and lost support is not heard.
    for side in (COARSEST_SIDE[start.ndim], GRID_SIDE[start.ndim]):
        near = descend(start, start.spacing_for(side), 2 * spacing, run.patient, run, fit.free)
        effort = replace(run.precise if spacing == 1 else run.vague, most_windows=2048)
        rival = refine(near.group, spacing, effort, run, fit.free, near.gain)
        gaps = fit.group.gaps(rival.group)
        if gaps.max() < 1 or _agreement(rival.group) > 0.95 * _agreement(fit.group):
            # What the wider model cannot determine, it cannot clear either.
            blind = rival.errors > np.maximum(2 * spacing, BLIND * fit.errors)
            misfit = _beyond(gaps, np.minimum(2 * rival.errors, 2 * spacing))
            return Rival(rival, np.where(blind, np.maximum(misfit, rival.errors), misfit))
    return Rival(None, np.zeros_like(gaps))


def vagueness(fit: Fit) -> Floats:
    """Each image's usual error to the others, over what its level allows. A free motion gives 0."""
    errors = np.sort(fit.errors, 1)[:, len(fit.group) // 2]  # the first is to the image itself
    return np.nan_to_num(errors / (VAGUE * fit.windows.spacing), posinf=0)


def _all_vague(fit: Fit) -> bool:
    moving = vagueness(fit)[fit.free]
    return bool(moving.max() > 1 and moving.min() > SHARP)


def _worst(fit: Fit) -> float:
    return float(fit.errors.max(initial=0, where=np.isfinite(fit.errors)))


def _beyond(gaps: Floats, chance: Floats | float) -> Floats:
    beyond: Floats = np.sqrt(np.maximum(gaps**2 - chance**2, 0))
    return beyond


def _agreement(group: Group) -> float:
    survey = Survey(group)
    found = [survey.between(index, (index - 1,)) for index in range(1, len(group))]
    return sum(each.merit if each.information else each.strength for each in found)
