"""The stages of one small group's registration: linear, and then perhaps a deformation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jrf.core.arrays import Floats
from jrf.hookspecs import Transform
from jrf.registration.align import Alignment, align, put_back
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, Named, model_of
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.deform import deform
from jrf.registration.matching.measure import ACCEPTED, Components, GroupEvidence, merged
from jrf.registration.settings import Context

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
    if len(merged([*accepted, everyone[: len(deformed)]], len(everyone))) == 1:
        return replace(linear, components=final.components), final
    linear = align(pyramids, poses, models, context, held, n_searches=n_searches)
    components = merged([*linear.components, *accepted], len(everyone))
    linear = replace(
        linear, components=sorted(components, key=lambda members: bool(held) and 0 not in members)
    )
    return linear, _deformed(linear, models.deformable, context, deformed)[0]


def _deformed(
    found: Alignment, model: Named, context: Context, held: Sequence[Transform]
) -> tuple[Alignment, Components]:
    """Each set deformed on its own, and the components that then evidence each other beyond doubt."""
    group = found.group.under(model_of(model))
    transforms = [*held, *group.transforms[len(held) :]]
    found = replace(found, model=model, errors=found.errors.copy())
    for members in found.components:
        free = np.greater_equal(members, len(held))
        part = group.moved(transforms).subset(members)
        if len(members) > 1 and free.any() and (outcome := deform(part, free, context)):
            field, errors = outcome
            put_back(field.group, errors, free, members, transforms, found.errors)
            if members == found.components[0]:
                found = replace(found, terms=field.terms, members=tuple(members))
    measured, least = GroupEvidence(group.moved(transforms)), BEYOND_FITTING * ACCEPTED[group.ndim]
    accepted = measured.components(
        lambda _, __, evidence: evidence.agreed and evidence.strength > least
    )
    return replace(found, group=measured.group, connections=measured.connections()), accepted
