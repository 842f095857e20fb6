"""A registration from top to bottom: pyramids, alignment, verdicts and the record."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jrf import hookspecs, registry
from jrf.core.image import Image
from jrf.core.threads import Workers
from jrf.registration.data.models import Models, model_of
from jrf.registration.data.prepare import build_pyramids
from jrf.registration.matching.initial import as_poses
from jrf.registration.quality.verdict import judge
from jrf.registration.record import Model, Record, Settings
from jrf.registration.series import align_any, place_roughly
from jrf.registration.settings import Context


def register_group(
    images: Sequence[Image],
    settings: Settings,
    reference: int,
    initial: Iterable[Any] | None,
    workers: Workers,
) -> Record:
    """Align images that have been read, checked and masked."""
    family = registry.get(hookspecs.jrf_mixture_families, settings.mixture)
    context = Context.of(settings.method, family, images[0].ndim, settings.seed, workers)
    models = Models.choose(settings.transform, images)
    poses = as_poses(images, initial, model_of(models.fitted))
    roughly = partial(place_roughly, poses, models, context)
    pyramids = build_pyramids(images, settings.channel, context, roughly)
    found = align_any(pyramids, poses, models, context)
    return Record(
        grids=tuple(image.grid for image in images),
        from_frame=found.group.transforms,
        reference=reference,
        verdicts=tuple(judge(found, reference)),
        fitted=Model.of(found.terms, found.members),
        settings=replace(settings, transform=found.model),
    )
