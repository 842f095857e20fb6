"""The alignment of a small group: coarse, precise for each connected component, and deformed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jrf import geometry
from jrf.core.arrays import Flags, Floats
from jrf.core.components import Components, DisjointSet
from jrf.hookspecs import Transform
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, Named, model_of, motions_of, nearest_under
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.graph import MIDDLE_SIDE, CoarseAlignment, align_coarsely
from jrf.registration.matching.measure import ACCEPTED, GroupEvidence, nearest
from jrf.registration.matching.overlay import may_have_captured, unveiled
from jrf.registration.optimize.deform import deform
from jrf.registration.optimize.refine import Fit, descend
from jrf.registration.quality.error import field_errors
from jrf.registration.quality.selection import SHARP, finish, imprecision, is_real, try_wider
from jrf.registration.quality.verdict import Alignment
from jrf.registration.settings import Context

ELSEWHERE = 3  # pixels
CLEAR_MISFIT = 0.5  # pixels; with "auto", the wider model is taken if it moves an image more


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
    """Move the images into the frame of those that are held, and finish them there."""
    components = DisjointSet(len(group), [*coarse.components, list(range(len(held)))]).components()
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
    if motions_of(model, group.ndim) < motions_of(group.model, group.ndim) - {"tilt"}:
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
        keep(
            finish(group.moved(transforms).subset(chosen), context, free, coarse.step_length),
            chosen,
        )

    for members in coarse.components:
        free = np.greater_equal(members, n_held)
        if not free.any():
            continue
        if len(members) == 1:  # an unmatched image must not move the others
            if members != coarse.components[0]:
                fit_alone(members[0], coarse.components[0])
            continue
        fit = finish(group.subset(members), context, free, coarse.step_length)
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
        # A clear misfit also inflates the error, and must not count twice.
        if candidate and candidate.fit:
            clear = candidate.misfit > 3 * candidate.fit.errors + CLEAR_MISFIT
            errors[block] = np.where(
                clear, np.minimum(candidate.fit.errors, fit.errors), fit.errors
            )
        # An image that is much less precise than the rest needs a coarser level than they do.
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


BEYOND_FITTING = 1.5  # times accepted evidence: more than a field can wring from unrelated images


def fit_stages(
    pyramids: Sequence[Pyramid],
    poses: Sequence[Floats],
    models: Models,
    context: Context,
    held: Group | None = None,
    deformed: Sequence[Transform] = (),
    *,
    n_searches: int | None = None,
) -> tuple[Alignment, Alignment]:
    """The linear alignment and the final one.

    The first images may be held, where `held` and then `deformed` have them.
    """
    if models.deformable is None:
        return (align(pyramids, poses, models, context, held, n_searches=n_searches),) * 2
    # A strong deformation hides the evidence of the right start, so that is tried before a search.
    context, everyone = replace(context, deforms=True), list(range(len(pyramids)))
    linear = align(pyramids, poses, models, context, held, n_searches=0)
    final, accepted = _deformed(
        replace(linear, components=[everyone]), models.deformable, context, deformed
    )
    if len(DisjointSet(len(everyone), [*accepted, everyone[: len(deformed)]]).components()) == 1:
        return replace(linear, components=final.components), final
    linear = align(pyramids, poses, models, context, held, n_searches=n_searches)
    components = DisjointSet(len(everyone), [*linear.components, *accepted]).components()
    linear = replace(
        linear, components=sorted(components, key=lambda members: bool(held) and 0 not in members)
    )
    return linear, _deformed(linear, models.deformable, context, deformed)[0]


def _deformed(
    found: Alignment, model: Named, context: Context, held: Sequence[Transform]
) -> tuple[Alignment, Components]:
    """Each component deformed on its own, and those that then match beyond doubt."""
    group = found.group.under(model_of(model))
    transforms = [*held, *group.transforms[len(held) :]]
    found = replace(found, model=model, errors=found.errors.copy())
    for members in found.components:
        free = np.greater_equal(members, len(held))
        part = group.moved(transforms).subset(members)
        if len(members) > 1 and free.any() and is_real(field := deform(part, free, context), part):
            put_back(field.group, field_errors(field), free, members, transforms, found.errors)
            if members == found.components[0]:
                found = replace(found, terms=field.terms, members=tuple(members))
    measured, least = GroupEvidence(group.moved(transforms)), BEYOND_FITTING * ACCEPTED[group.ndim]
    accepted = measured.components(
        lambda _, __, evidence: evidence.agreed and evidence.strength > least
    )
    return replace(found, group=measured.group, connections=measured.connections()), accepted
