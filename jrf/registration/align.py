"""A whole registration: locate the images roughly, then finish each supported set alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jrf.arrays import Floats
from jrf.hookspecs import Transform
from jrf.linear import motions_of
from jrf.registration.engine import Run, descend
from jrf.registration.finish import challenge, finish
from jrf.registration.group import Group
from jrf.registration.ladder import MIDDLE_SIDE, Located, locate
from jrf.registration.models import Models, Named, model_of, nearest_under
from jrf.registration.pyramid import Pyramid
from jrf.registration.support import Survey, nearest
from jrf.registration.terms import Term

CLEAR_MISFIT = 0.5  # pixels; with "auto", the wider model is taken if it moves an image more


@dataclass(frozen=True)
class Alignment:
    """Errors and misfits are between each two images, in pixels of the frame."""

    group: Group
    model: Named
    sets: list[list[int]]  # that supported each other when they were located
    survey: Survey
    errors: Floats
    misfits: Floats
    terms: tuple[Term, ...]  # as fitted to `members`
    members: tuple[int, ...]


def align(
    pyramids: Sequence[Pyramid],
    poses: Sequence[Floats],
    models: Models,
    run: Run,
    progress: Callable[[str, float], None],
) -> Alignment:
    progress("Locating", 0.2)
    model, locating = model_of(models.fitted), [model_of(each) for each in models.locating]
    given = Group.place(pyramids, poses, locating[0])
    located = locate(given, locating, motions_of(model, given.ndim), run)
    progress("Refining", 0.6)
    found = _finish_sets(_start_for(models, located, poses, run), located, models, run)
    for name in Models.SIMPLER if models.auto and found.model == models.fitted else ():
        simpler = nearest_under(model_of(name), found.group, poses)
        main = np.ix_(*[found.sets[0]] * 2)
        if (found.group.gaps(simpler)[main] <= 2 * found.errors[main] + run.precise.enough).all():
            return _finish_sets(simpler, located, Models(name, (), None), run)
    return found


def _start_for(models: Models, located: Located, poses: Sequence[Floats], run: Run) -> Group:
    """The located group under the model that is to be fitted."""
    model, group = model_of(models.fitted), located.group
    if group.model == model:
        return group
    if motions_of(model, group.ndim) < motions_of(group.model, group.ndim):
        return nearest_under(model, group, poses)
    if located.survey is None:
        return group.under(model)
    spacing = group.spacing_for(MIDDLE_SIDE[group.ndim])
    return descend(group.under(model), 2 * spacing, spacing, run.rough, run, None).group


def _finish_sets(group: Group, located: Located, models: Models, run: Run) -> Alignment:
    transforms: list[Transform] = list(group.transforms)
    errors, misfits = np.full((len(group),) * 2, np.inf), np.zeros((len(group),) * 2)
    survey, name = located.survey, models.fitted
    first: tuple[tuple[Term, ...], tuple[int, ...]] | None = None
    for members in located.sets:
        # A stranger must not pull on the others. Alone, it is fitted to the largest set.
        held = [
            i for i in nearest(members[0], located.sets[0]) if len(members) == 1 and i != members[0]
        ]
        chosen = held + members
        if len(chosen) == 1:
            continue
        free = np.isin(chosen, members)
        fit, block = (
            finish(group.moved(transforms).subset(chosen), run, free, located.gain),
            np.ix_(chosen, chosen),
        )
        if models.wider and not held:
            suspect = survey is None or survey.dissents()
            rival = challenge(fit, models.wider, run, suspect=suspect)
            misfits[block] = rival.misfit
            if (
                models.auto
                and rival.fit
                and first is None
                and CLEAR_MISFIT < rival.misfit.max() < np.inf
            ):
                fit, name, misfits[block] = rival.fit, models.wider, 0
        for index, transform in zip(chosen, fit.group.transforms, strict=True):
            transforms[index] = transform
        errors[block] = np.where(free | free[:, None], fit.errors, errors[block])
        first = first or (fit.terms, tuple(chosen))
    assert first is not None
    group = group.moved(transforms)
    if survey is None or not survey.holds_for(group):
        survey = Survey(group)
    return Alignment(group, name, located.sets, survey, errors, misfits, *first)
