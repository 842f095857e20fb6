"""A registration from top to bottom: pyramids, alignment, ties, verdicts and the record."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jrf import geometry, hookspecs, registry
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.memory import Budget
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.geometry import MatrixMap
from jrf.registration.align import Alignment
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, model_of
from jrf.registration.data.prepare import build_pyramids
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.initial import as_poses
from jrf.registration.matching.pair import ImagePair
from jrf.registration.record import Model, Record, Settings
from jrf.registration.series import align_any
from jrf.registration.settings import Context
from jrf.resampling import worlds
from jrf.resampling.route import Route


def register_group(
    images: Sequence[Image],
    settings: Settings,
    reference: int,
    initial: Iterable[Any] | None,
    workers: Workers,
    budget: Budget,
) -> Record:
    """Align images that have been read, checked and masked."""
    family = registry.get(hookspecs.jrf_mixture_families, settings.mixture)
    context = Context.of(settings.method, family, images[0].ndim, settings.seed, workers)
    limit = np.inf if settings.max_shift is None else settings.max_shift
    context = replace(context, reference=reference, mirror=settings.mirror, max_shift=limit)
    context = replace(context, given_start=initial is not None, smoothness=settings.smoothness)
    models = Models.choose(settings.transform, images)
    if settings.smoothness and not hasattr(model_of(models.deformable or "affine"), "deform"):
        raise InputError('Only a dense field takes a smoothness. Give transform="diffeomorphic".')
    grids = tuple(image.grid for image in images)
    home = worlds.common(grids, reference)
    images = [_in_world(image, home, workers, budget) for image in images]
    starts = as_poses(images, initial, model_of(models.fitted), grids)

    def roughly(overviews: Sequence[Pyramid]) -> Group:
        return align_any(overviews, starts, replace(models, deformable=None), context).group

    pyramids = build_pyramids(images, settings.channel, context, roughly, budget)
    found = _within_max_shift(align_any(pyramids, starts, models, context))
    return Record(
        grids=grids,
        from_frame=found.group.transforms,
        reference=reference,
        verdicts=found.assessment.verdicts,
        fitted=Model.of(found.terms, found.members),
        settings=replace(settings, transform=found.model),
        ties=found.assessment.ties,
    )


def _in_world(image: Image, home: Grid, workers: Workers, budget: Budget) -> Image:
    """An image to register in its place, if it has another CRS. The output is not made from it."""
    own = image.grid
    grid, onward = worlds.relocated(own, home), worlds.between(home, own)
    if isinstance(onward, MatrixMap):
        return image if np.array_equal(grid.affine, own.affine) else image.changed(**grid.placement)
    return Route(own, grid, onward).move(image.in_colour(), "cubic", workers, budget)


def _within_max_shift(found: Alignment) -> Alignment:
    """An image that has gone too far from the reference is drawn back. Its ties then show that."""
    group, context, transforms = found.group, found.context, list(found.group.transforms)
    for index, view in enumerate(found.views if context.max_shift < np.inf else ()):
        pair = ImagePair([found.views[context.reference]], view, context.max_shift)
        if (length := np.linalg.norm(pair.shift)) > pair.max_shift:
            back = geometry.scaling([1] * group.ndim, pair.shift * (pair.max_shift / length - 1))
            transforms[index] = group.model.start(view.matrix @ back, group.shape)
    return (
        found
        if transforms == list(group.transforms)
        else replace(found, group=group.moved(transforms))
    )
