"""A whole registration: locate the images roughly, then finish each supported set alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jrf.arrays import Floats
from jrf.hookspecs import Transform
from jrf.linear import motions_of
from jrf.registration.engine import Fit, Run, descend
from jrf.registration.finish import SHARP, challenge, finish, vagueness
from jrf.registration.group import Group
from jrf.registration.ladder import MIDDLE_SIDE, Located, locate
from jrf.registration.models import Models, Named, model_of, nearest_under
from jrf.registration.overlay import may_have_captured, unveiled
from jrf.registration.pyramid import Pyramid
from jrf.registration.support import Survey, nearest
from jrf.registration.terms import Term

ELSEWHERE = 3  # pixels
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
    motions = motions_of(model, given.ndim)
    located = locate(given, locating, motions, run)
    if may_have_captured(located.group, located.survey):
        clear = locate(unveiled(given), locating, motions, run, n_rungs=3)
        if clear.firm and located.group.gaps(clear.group).max() > ELSEWHERE:
            located = clear
    progress("Refining", 0.6)
    found = _finish_sets(_start_for(models, located, poses, run), located, models, run)
    for name in (
        Models.SIMPLER
        if models.auto and found.model == models.fitted and len(found.sets[0]) > 1
        else ()
    ):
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
    survey, name, fits = located.survey, models.fitted, []

    def keep(fit: Fit, chosen: list[int]) -> None:
        block = np.ix_(chosen, chosen)
        errors[block] = np.where(fit.free | fit.free[:, None], fit.errors, errors[block])
        for index, transform in zip(chosen, fit.group.transforms, strict=True):
            transforms[index] = transform
        fits.append((fit.terms, tuple(chosen)))

    def fit_alone(image: int, others: Sequence[int]) -> None:
        chosen = [*nearest(image, others), image]
        free = np.equal(chosen, image)
        keep(finish(group.moved(transforms).subset(chosen), run, free, located.gain), chosen)

    for members in located.sets:
        if len(members) == 1:  # a stranger must not pull on the others
            if members != located.sets[0]:
                fit_alone(members[0], located.sets[0])
            continue
        fit = finish(group.subset(members), run, np.ones(len(members), bool), located.gain)
        rival, block = None, np.ix_(members, members)
        if models.wider:
            rival = challenge(fit, models.wider, run, survey, hint=0.3 if models.auto else 0.7)
            misfits[block] = rival.misfit
            better = rival.fit and rival.misfit.max() > max(CLEAR_MISFIT, rival.fit.errors.max())
            if models.auto and rival.fit and better and not fits:
                fit, name, misfits[...] = rival.fit, models.wider, 0
        keep(fit, members)
        if rival and rival.fit:  # a clear misfit also inflates the error, and must not count twice
            clear = rival.misfit > 3 * rival.fit.errors + CLEAR_MISFIT
            errors[block] = np.where(clear, np.minimum(rival.fit.errors, fit.errors), fit.errors)
        # An image that is much vaguer than the rest needs a coarser level than they do.
        scores = vagueness(fit)
        if scores.min() <= SHARP and name == models.fitted:
            for image in np.array(members)[scores > 1].tolist():
                fit_alone(image, [other for other in members if other != image])
    group = group.moved(transforms)
    if survey is None or not survey.holds_for(group):
        survey = Survey(group)
    return Alignment(group, name, located.sets, survey, errors, misfits, *fits[0])
