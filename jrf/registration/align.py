"""A whole registration: locate the images roughly, then finish each supported set alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jrf import geometry
from jrf.core.arrays import Flags, Floats
from jrf.hookspecs import Transform
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, Named, model_of, motions_of, nearest_under
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.finish import SHARP, challenge, finish, vagueness
from jrf.registration.matching.graph import MIDDLE_SIDE, Located, locate
from jrf.registration.matching.measure import Chains, Sets, Survey, merged, nearest
from jrf.registration.matching.overlay import may_have_captured, unveiled
from jrf.registration.optimize.newton import Fit, descend
from jrf.registration.settings import Run
from jrf.registration.terms import Term

ELSEWHERE = 3  # pixels
CLEAR_MISFIT = 0.5  # pixels; with "auto", the wider model is taken if it moves an image more


@dataclass(frozen=True)
class Alignment:
    """Errors and misfits are in pixels of the frame, between each two images.

    In a large group there is one for each image, to the frame.
    """

    group: Group
    model: Named
    sets: Sets  # that supported each other when they were located
    chains: Chains
    errors: Floats
    misfits: Floats
    terms: tuple[Term, ...]  # as fitted to `members`
    members: tuple[int, ...]


def align(
    pyramids: Sequence[Pyramid],
    poses: Sequence[Floats],
    models: Models,
    run: Run,
    held: Group | None = None,
    *,
    n_rungs: int | None = None,
) -> Alignment:
    """The linear stage. With `held`, the first images stay where it has them, in its frame."""
    model, locating = model_of(models.fitted), [model_of(each) for each in models.locating]
    given = Group.place(pyramids, poses, locating[0])
    motions = motions_of(model, given.ndim)
    located = locate(given, locating, motions, run, n_rungs=n_rungs)
    if may_have_captured(located.group, located.survey):
        clear = locate(
            unveiled(given), locating, motions, run, n_rungs=3 if n_rungs is None else n_rungs
        )
        if clear.firm and located.group.gaps(clear.group).max() > ELSEWHERE:
            located = clear
    start = _start_for(models, located, poses, run)
    if held:
        return _finish_held(start, held, located, models, run)
    found = _finish_sets(start, located, models, run)
    if models.auto and found.model == models.fitted and len(found.sets[0]) > 1:
        main = np.ix_(*[found.sets[0]] * 2)
        for name in Models.SIMPLER:
            simpler = nearest_under(model_of(name), found.group, poses)
            gaps = found.group.gaps(simpler)[main]
            if (gaps <= 2 * found.errors[main] + run.precise.enough).all():
                return _finish_sets(simpler, located, Models(name, (), None), run)
    return found


def _finish_held(
    group: Group, held: Group, located: Located, models: Models, run: Run
) -> Alignment:
    """Move the located images into the frame of those that are held, and finish them there."""
    sets = merged([*located.sets, list(range(len(held)))], len(group))
    sets.sort(key=lambda members: 0 not in members)
    # A held image that most of the others matched gives the way between the two frames.
    guide = next(min(members) for members in located.sets if min(members) < len(held))
    located, model = replace(located, sets=sets), group.model
    own, theirs = group.projections, held.projections
    to_held = np.linalg.solve(theirs[guide], own[guide])
    if not hasattr(held.transforms[0], "matrix"):
        starts = [model.start(m @ np.linalg.inv(to_held), held.shape) for m in own[len(held) :]]
        group = replace(group, transforms=(*held.transforms, *starts), shape=held.shape)
        return _finish_sets(group, located, models, run, len(held))
    # Matrices can be fitted in the team's own frame, which may lie far outside the other.
    fixed = [model.start(matrix @ to_held, group.shape) for matrix in theirs]
    group = group.moved([*fixed, *group.transforms[len(held) :]])
    found = _finish_sets(group, located, models, run, len(held))
    back = [model.start(m @ np.linalg.inv(to_held), held.shape) for m in found.group.projections]
    size = geometry.pixel_size(to_held)
    group = replace(group, transforms=tuple(back), shape=held.shape)
    return replace(found, group=group, errors=size * found.errors, misfits=size * found.misfits)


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


def _finish_sets(
    group: Group, located: Located, models: Models, run: Run, n_held: int = 0
) -> Alignment:
    transforms: list[Transform] = list(group.transforms)
    errors, misfits = np.full((len(group),) * 2, np.inf), np.zeros((len(group),) * 2)
    survey, name, fits = located.survey, models.fitted, []

    def keep(fit: Fit, chosen: list[int]) -> None:
        put_back(fit.group, fit.errors, fit.free, chosen, transforms, errors)
        fits.append((fit.terms, tuple(chosen)))

    def fit_alone(image: int, others: Sequence[int]) -> None:
        chosen = [*nearest(image, others), image]
        free = np.equal(chosen, image)
        keep(finish(group.moved(transforms).subset(chosen), run, free, located.gain), chosen)

    for members in located.sets:
        free = np.greater_equal(members, n_held)
        if not free.any():
            continue
        if len(members) == 1:  # a stranger must not pull on the others
            if members != located.sets[0]:
                fit_alone(members[0], located.sets[0])
            continue
        fit = finish(group.subset(members), run, free, located.gain)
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
        if scores.min() <= SHARP and not models.deformable and name == models.fitted:
            for image in np.array(members)[free & (scores > 1)].tolist():
                fit_alone(image, [other for other in members if other != image])
    group = group.moved(transforms)
    if survey is None or not survey.holds_for(group):
        survey = Survey(group)
    return Alignment(group, name, located.sets, survey.chains(), errors, misfits, *fits[0])


def put_back(
    fitted: Group,
    own: Floats,
    free: Flags,
    chosen: list[int],
    transforms: list[Transform],
    errors: Floats,
) -> None:
    """Put the transforms and errors of some images, fitted on their own, among those of all."""
    block = np.ix_(chosen, chosen)
    errors[block] = np.where(free | free[:, None], own, errors[block])
    for index, transform in zip(chosen, fitted.transforms, strict=True):
        transforms[index] = transform
