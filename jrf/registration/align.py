"""A whole registration: locate the images roughly, then finish each supported set alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jrf.arrays import Flags, Floats
from jrf.registration.engine import Fit, Run, descend, refine
from jrf.registration.group import Group
from jrf.registration.ladder import MIDDLE_SIDE, locate
from jrf.registration.support import Survey, nearest
from jrf.registration.terms import Term


@dataclass(frozen=True)
class Alignment:
    group: Group
    survey: Survey
    errors: Floats  # between each two images, in pixels of the frame
    terms: tuple[Term, ...]  # as fitted to `members`
    members: tuple[int, ...]


def align(start: Group, run: Run, progress: Callable[[str, float], None]) -> Alignment:
    progress("Locating", 0.2)
    located = locate(start, run)
    group, sets = located.group, located.sets
    progress("Refining", 0.6)
    n_images = len(group)
    transforms, errors = list(group.transforms), np.full((n_images, n_images), np.inf)
    fits = []
    for members in sets:
        # A stranger must not pull on the others. Alone, it is fitted to the largest set.
        held = (
            []
            if len(members) > 1
            else [i for i in nearest(members[0], sets[0]) if i not in members]
        )
        chosen = held + members
        if len(chosen) > 1:
            free = np.isin(chosen, members)
            fit = _finish(group.moved(transforms).subset(chosen), run, free, located.gain)
            for index, transform in zip(chosen, fit.group.transforms, strict=True):
                transforms[index] = transform
            block = np.ix_(chosen, chosen)
            errors[block] = np.where(free | free[:, None], fit.errors, errors[block])
            fits.append((fit.terms, tuple(chosen)))
    group, survey = group.moved(transforms), located.survey
    if survey is None or not survey.holds_for(group):
        survey = Survey(group)
    return Alignment(group, survey, errors, *fits[0])


def _finish(group: Group, run: Run, free: Flags, gain: float) -> Fit:
    spacing = group.spacing_for(MIDDLE_SIDE[group.ndim]) / 2
    if spacing >= 2:
        fit = descend(group, spacing, 2, run.finer, run, free, gain)
        group, gain = fit.group, fit.gain
    return refine(group, 1, run.precise, run, free, gain)
