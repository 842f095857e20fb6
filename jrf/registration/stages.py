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
from jrf.registration.matching.measure import FIRM, Sets, Survey, merged
from jrf.registration.settings import Run

BEYOND_FITTING = 1.5  # times firm support: more than a field can wring from unrelated images


def fit_stages(
    pyramids: Sequence[Pyramid],
    poses: Sequence[Floats],
    models: Models,
    run: Run,
    held: Group | None = None,
    deformed: Sequence[Transform] = (),
    *,
    n_rungs: int | None = None,
) -> tuple[Alignment, Alignment]:
    """The linear alignment and the final one.

    The first images may be held, where `held` and then `deformed` have them.
    """
    if models.deformable is None:
        return (align(pyramids, poses, models, run, held, n_rungs=n_rungs),) * 2
    # A strong deformation hides the support of the right start, so that is tried before a search.
    run, everyone = replace(run, deforms=True), list(range(len(pyramids)))
    linear = align(pyramids, poses, models, run, held, n_rungs=0)
    final, firm = _bent(replace(linear, sets=[everyone]), models.deformable, run, deformed)
    if len(merged([*firm, everyone[: len(deformed)]], len(everyone))) == 1:
        return replace(linear, sets=final.sets), final
    linear = align(pyramids, poses, models, run, held, n_rungs=n_rungs)
    sets = merged([*linear.sets, *firm], len(everyone))
    linear = replace(linear, sets=sorted(sets, key=lambda members: bool(held) and 0 not in members))
    return linear, _bent(linear, models.deformable, run, deformed)[0]


def _bent(
    found: Alignment, model: Named, run: Run, held: Sequence[Transform]
) -> tuple[Alignment, Sets]:
    """Each set deformed on its own, and the sets that then support each other beyond doubt."""
    group = found.group.under(model_of(model))
    transforms = [*held, *group.transforms[len(held) :]]
    found = replace(found, model=model, errors=found.errors.copy())
    for members in found.sets:
        free = np.greater_equal(members, len(held))
        part = group.moved(transforms).subset(members)
        if len(members) > 1 and free.any() and (outcome := deform(part, free, run)):
            bend, errors = outcome
            put_back(bend.group, errors, free, members, transforms, found.errors)
            if members == found.sets[0]:
                found = replace(found, terms=bend.terms, members=tuple(members))
    survey, least = Survey(group.moved(transforms)), BEYOND_FITTING * FIRM[group.ndim]
    firm = survey.sets(lambda _, __, support: support.agreed and support.strength > least)
    return replace(found, group=survey.group, chains=survey.chains()), firm
