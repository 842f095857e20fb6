"""A whole registration: align_coarsely the images roughly, then finish each supported set alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jrf import geometry
from jrf.core.arrays import Flags, Floats
from jrf.hookspecs import Transform
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, Named, model_of, motions_of, nearest_under
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.finish import SHARP, finish, imprecision, try_wider
from jrf.registration.matching.graph import MIDDLE_SIDE, CoarseAlignment, align_coarsely
from jrf.registration.matching.measure import (
    Components,
    Connections,
    GroupEvidence,
    merged,
    nearest,
)
from jrf.registration.matching.overlay import may_have_captured, unveiled
from jrf.registration.optimize.newton import Fit, descend
from jrf.registration.settings import Context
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
    components: Components  # that supported each other when they were coarse
    connections: Connections
    errors: Floats
    misfits: Floats
    terms: tuple[Term, ...]  # as fitted to `members`
    members: tuple[int, ...]


def align(
    pyramids: Sequence[Pyramid],
    poses: Sequence[Floats],
    models: Models,
    context: Context,
    held: Group | None = None,
    *,
    n_searches: int | None = None,
) -> Alignment:
    """The linear stage. With `held`, the first images stay where it has them, in its frame."""
    model, coarse_models = (
        model_of(models.fitted),
        [model_of(each) for each in models.coarse_models],
    )
    given = Group.place(pyramids, poses, coarse_models[0])
    motions = motions_of(model, given.ndim)
    coarse = align_coarsely(given, coarse_models, motions, context, n_searches=n_searches)
    if may_have_captured(coarse.group, coarse.measured):
        clear = align_coarsely(
            unveiled(given),
            coarse_models,
            motions,
            context,
            n_searches=3 if n_searches is None else n_searches,
        )
        if clear.accepted and coarse.group.gaps(clear.group).max() > ELSEWHERE:
            coarse = clear
    start = _start_for(models, coarse, poses, context)
    if held:
        return _finish_held(start, held, coarse, models, context)
    found = _finish_components(start, coarse, models, context)
    if models.auto and found.model == models.fitted and len(found.components[0]) > 1:
        main = np.ix_(*[found.components[0]] * 2)
        for name in Models.SIMPLER:
            simpler = nearest_under(model_of(name), found.group, poses)
            gaps = found.group.gaps(simpler)[main]
            if (gaps <= 2 * found.errors[main] + context.fine.enough).all():
                return _finish_components(simpler, coarse, Models(name, (), None), context)
    return found


def _finish_held(
    group: Group, held: Group, coarse: CoarseAlignment, models: Models, context: Context
) -> Alignment:
    """Move the coarse images into the frame of those that are held, and finish them there."""
    components = merged([*coarse.components, list(range(len(held)))], len(group))
    components.sort(key=lambda members: 0 not in members)
    # A held image that most of the others matched gives the way between the two frames.
    guide = next(min(members) for members in coarse.components if min(members) < len(held))
    coarse, model = replace(coarse, components=components), group.model
    own, theirs = group.projections, held.projections
    to_held = np.linalg.solve(theirs[guide], own[guide])
    if not hasattr(held.transforms[0], "matrix"):
        starts = [model.start(m @ np.linalg.inv(to_held), held.shape) for m in own[len(held) :]]
        group = replace(group, transforms=(*held.transforms, *starts), shape=held.shape)
        return _finish_components(group, coarse, models, context, len(held))
    # Matrices can be fitted in the block's own frame, which may lie far outside the other.
    fixed = [model.start(matrix @ to_held, group.shape) for matrix in theirs]
    group = group.moved([*fixed, *group.transforms[len(held) :]])
    found = _finish_components(group, coarse, models, context, len(held))
    back = [model.start(m @ np.linalg.inv(to_held), held.shape) for m in found.group.projections]
    size = geometry.pixel_size(to_held)
    group = replace(group, transforms=tuple(back), shape=held.shape)
    return replace(found, group=group, errors=size * found.errors, misfits=size * found.misfits)


def _start_for(
    models: Models, coarse: CoarseAlignment, poses: Sequence[Floats], context: Context
) -> Group:
    """The coarse group under the model that is to be fitted."""
    model, group = model_of(models.fitted), coarse.group
    if group.model == model:
        return group
    if motions_of(model, group.ndim) < motions_of(group.model, group.ndim):
        return nearest_under(model, group, poses)
    if coarse.measured is None:
        return group.under(model)
    spacing = group.spacing_for(MIDDLE_SIDE[group.ndim])
    return descend(group.under(model), 2 * spacing, spacing, context.coarse, context, None).group


def _finish_components(
    group: Group, coarse: CoarseAlignment, models: Models, context: Context, n_held: int = 0
) -> Alignment:
    transforms: list[Transform] = list(group.transforms)
    errors, misfits = np.full((len(group),) * 2, np.inf), np.zeros((len(group),) * 2)
    measured, name, fits = coarse.measured, models.fitted, []

    def keep(fit: Fit, chosen: list[int]) -> None:
        put_back(fit.group, fit.errors, fit.free, chosen, transforms, errors)
        fits.append((fit.terms, tuple(chosen)))

    def fit_alone(image: int, others: Sequence[int]) -> None:
        chosen = [*nearest(image, others), image]
        free = np.equal(chosen, image)
        keep(finish(group.moved(transforms).subset(chosen), context, free, coarse.gain), chosen)

    for members in coarse.components:
        free = np.greater_equal(members, n_held)
        if not free.any():
            continue
        if len(members) == 1:  # a unmatched must not pull on the others
            if members != coarse.components[0]:
                fit_alone(members[0], coarse.components[0])
            continue
        fit = finish(group.subset(members), context, free, coarse.gain)
        candidate, block = None, np.ix_(members, members)
        if models.wider:
            candidate = try_wider(
                fit, models.wider, context, measured, hint=0.3 if models.auto else 0.7
            )
            misfits[block] = candidate.misfit
            better = candidate.fit and candidate.misfit.max() > max(
                CLEAR_MISFIT, candidate.fit.errors.max()
            )
            if models.auto and candidate.fit and better and not fits:
                fit, name, misfits[...] = candidate.fit, models.wider, 0
        keep(fit, members)
        if (
            candidate and candidate.fit
        ):  # a clear misfit also inflates the error, and must not count twice
            clear = candidate.misfit > 3 * candidate.fit.errors + CLEAR_MISFIT
            errors[block] = np.where(
                clear, np.minimum(candidate.fit.errors, fit.errors), fit.errors
            )
        # An image that is much vaguer than the rest needs a coarser level than they do.
        scores = imprecision(fit)
        if scores.min() <= SHARP and not models.deformable and name == models.fitted:
            for image in np.array(members)[free & (scores > 1)].tolist():
                fit_alone(image, [other for other in members if other != image])
    group = group.moved(transforms)
    if measured is None or not measured.holds_for(group):
        measured = GroupEvidence(group)
    return Alignment(
        group, name, coarse.components, measured.connections(), errors, misfits, *fits[0]
    )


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
