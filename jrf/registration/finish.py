"""The precise fit of a located group, and what other transform models say of it."""

from dataclasses import dataclass, replace

import numpy as np

from jrf.arrays import Flags, Floats
from jrf.registration.engine import Fit, Run, descend, refine
from jrf.registration.group import Group
from jrf.registration.ladder import COARSEST_SIDE, MIDDLE_SIDE
from jrf.registration.models import Named, model_of
from jrf.registration.support import GRID_SIDE, Survey

VAGUE = 0.4  # samples; a level with a larger error shows too little that the images share
HINT = 0.2  # pixels; a wider model that moves less in a first try is not fitted in full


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
    fit = refine(near, 1, run.precise, run, free, gain)
    coarsest = max(2, group.spacing_for(GRID_SIDE[group.ndim]))
    while 2 * fit.windows.spacing <= coarsest and VAGUE * fit.windows.spacing < _worst(fit):
        fit = refine(near, 2 * fit.windows.spacing, run.vague, run, free, gain)
    return fit


def challenge(fit: Fit, wider: Named, run: Run, *, suspect: bool) -> Rival:
    """Try a wider model: briefly, and in full if that or anything else hints at a misfit."""
    start, spacing = fit.group.under(model_of(wider)), fit.windows.spacing
    if not suspect and _worst(fit) < 0.75 * VAGUE:
        brief = refine(start, spacing, run.brief, run, fit.free, fit.gain)
        misfit = _beyond(fit.group.gaps(brief.group), 2 * brief.sampling * brief.gain * spacing)
        if misfit.max() < HINT and np.isfinite(brief.errors).all():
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
            blind = np.isinf(rival.errors) & np.isfinite(fit.errors)
            misfit = _beyond(gaps, np.minimum(2 * rival.errors, 2 * spacing))
            return Rival(rival, np.where(blind, np.inf, misfit))
    return Rival(None, np.zeros_like(gaps))


def _worst(fit: Fit) -> float:
    return float(fit.errors.max(initial=0, where=np.isfinite(fit.errors)))


def _beyond(gaps: Floats, chance: Floats | float) -> Floats:
    beyond: Floats = np.sqrt(np.maximum(gaps**2 - chance**2, 0))
    return beyond


def _agreement(group: Group) -> float:
    survey = Survey(group)
    return sum(survey.between(index, (index - 1,)).strength for index in range(1, len(group)))
