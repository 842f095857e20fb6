"""The runner: prepare, register, judge, fuse and score, with components from the registry."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jrf import hookspecs, inputs, registry
from jrf.arrays import Pixels
from jrf.errors import warn_of_alignment
from jrf.fusion.origins import likest
from jrf.fusion.scene import fuse_any
from jrf.fusion.sources import Source, arranged, grey_levels
from jrf.hookspecs import Family, FusionRule, Metric, TransformModel
from jrf.image import Image
from jrf.initial import as_poses
from jrf.inputs import ImageLike
from jrf.lazy import Budget, Memory
from jrf.model import Model
from jrf.prepare import build_pyramids
from jrf.presets import Method
from jrf.registration.models import Models, model_of
from jrf.registration.series import place_roughly, register_group
from jrf.registration.verdict import judge
from jrf.resampling.frames import Frame
from jrf.result import Result, Settings
from jrf.threads import Progress, Workers

METRICS = ("qabf", "mi", "nmi", "ag", "mssim")


def register(
    images: Iterable[ImageLike],
    *,
    transform: str | TransformModel = "auto",
    reference: int = 0,
    method: str | Method = "default",
    mixture: str | Family | None = None,
    fusion: str | FusionRule | None = None,
    masks: Iterable[ImageLike | None] | None = None,
    initial: Iterable[Any] | None = None,
    channel: int | None = None,
    frame: Frame = "reference",
    seed: int = 0,
    threads: int | None = None,
    max_memory: Memory = None,
    progress: Progress | None = None,
) -> Result:
    """Align a group of images of one scene, all at once.

    Parameters
    ----------
    images
        Two or more arrays, paths or `Image` objects, all 2-D or all 3-D. They are not copied, so
        leave them unchanged until the result's `aligned` and `fused` have been computed.
    transform
        "translation", "rigid", "similarity", "affine", "homography", "bspline", or a plugin's
        model. "auto" takes the simplest matrix that the images do not reject, or rigid for volumes
        with an affine.
    reference
        The image whose grid the outputs have. It has no special weight in the estimate.
    method
        "default", "zhu2019", "li2016", "orchard2010", or a `Method` with other settings.
    mixture
        The mixture family, in place of the method's.
    fusion
        The rule that makes ``result.fused``. By default, F if the method estimates it, or else
        the rule "default".
    masks
        For each image, None or what is true where it may be used to register.
    initial
        For each image, None or a matrix or transform from any common coordinates into its world.
        Or the pixel indices (n, ndim) of the same few points in each.
    channel
        The channel to register by, in images that have several. By default, the luminance of RGB
        and the mean of other channels.
    frame
        What the outputs cover, on the reference's lattice: "reference", the "common" area of the
        images that did not fail, or their "union".
    seed
        Chooses the windows. The same seed gives the same bits.
    threads
        By default, one for each core.
    max_memory
        In bytes, or as in "2GiB"; by default half of the machine's. Images that do not fit in it
        are read only in part, and the result's images are then lazy.
    progress
        Called with the name of a stage and the share of the work that is done. It may raise an
        exception, to cancel.

    Warns
    -----
    AlignmentWarning
        For each image whose verdict is not ok.
    """
    chosen = Method.named(method)
    settings = Settings(transform, chosen, mixture or chosen.mixture, fusion, channel, seed, frame)
    family = registry.get(hookspecs.jrf_mixture_families, settings.mixture)
    registry.get(hookspecs.jrf_fusion_rules, fusion or "default")
    with Workers(threads, progress) as workers:
        workers.report("Reading", 0.0)
        group = inputs.as_group(images, workers, most=Budget.of(max_memory).pixels)
        reference = inputs.index_into(reference, len(group), "reference")
        inputs.require_one_space(group)
        models = Models.choose(transform, group)
        poses = as_poses(group, initial, model_of(models.fitted))
        run = chosen.plan(family, group[0].ndim, np.random.default_rng(seed), workers)
        masked, rough = inputs.with_masks(group, masks), partial(place_roughly, poses, models, run)
        pyramids = build_pyramids(masked, chosen, channel, workers, rough)
        found = register_group(pyramids, poses, models, run)
        verdicts = judge(found, reference)
    workers.report("Registered", 1.0)
    for index, verdict in enumerate(verdicts):
        if verdict.status != "ok":
            name = inputs.label(index, group[index])
            warn_of_alignment(f"{name}: {verdict.status}. {verdict.reason}")
    return Result(
        grids=tuple(image.grid for image in group),
        from_frame=found.group.transforms,
        reference=reference,
        verdicts=tuple(verdicts),
        fitted=Model.of(found.terms, found.members),
        settings=replace(settings, transform=found.model),
        images=tuple(group),
        threads=threads,
        max_memory=max_memory,
    )


def fuse(
    images: Iterable[ImageLike],
    *,
    rule: str | FusionRule = "default",
    weights: Iterable[float] | None = None,
    polarity: int = 0,
    threads: int | None = None,
    max_memory: Memory = None,
    progress: Progress | None = None,
) -> Image:
    """Fuse two or more images that are already aligned, and have one shape.

    If all are ``uint8``, they are fused as they are, into ``uint8``. Otherwise each is stretched
    by a robust range, and the result is ``float32`` from 0 to 1. RGB sources keep their colours.

    Parameters
    ----------
    rule
        "default", "sage", "statistical", "laplacian", "mean", or a plugin's rule.
    weights
        For each image, how much it counts. One with 0 is left out.
    polarity
        The image that decides whether a structure is bright or dark, where they disagree.
    max_memory
        As in `register`. If the images do not fit in it, the result is lazy.
    """
    chosen, budget = registry.get(hookspecs.jrf_fusion_rules, rule), Budget.of(max_memory)
    with Workers(threads, progress) as workers:
        workers.report("Reading", 0.0)
        group = inputs.as_group(images, workers, most=budget.pixels)
        sources = [Source(image, inputs.label(index, image)) for index, image in enumerate(group)]
        inputs.require_one_grid(group, [source.label for source in sources])
        kept = arranged(sources, weights, polarity)
        workers.report("Fusing", 0.1)
        return fuse_any(kept, group[0].grid, chosen, workers, budget)


def score(
    sources: Iterable[ImageLike],
    fused: ImageLike,
    *,
    metrics: Iterable[str | Metric] = METRICS,
    threads: int | None = None,
) -> dict[str, float]:
    """Measure a fused image against its aligned sources, by each metric.

    ``uint8`` is taken as it is, and anything else is stretched to 0-255 as `fuse` does.
    """
    chosen = {
        each if isinstance(each, str) else type(each).__name__: registry.get(
            hookspecs.jrf_metrics, each
        )
        for each in ([metrics] if isinstance(metrics, str) else metrics)
    }
    with Workers(threads) as workers:
        levels = _levels(sources, fused, workers)[0]
        return {
            name: float(m.score(levels[:-1], levels[-1], workers)) for name, m in chosen.items()
        }


def source_map(
    sources: Iterable[ImageLike], fused: ImageLike, *, threads: int | None = None
) -> Image:
    """For each pixel of a fusion by any rule, the index of the source that its region is most like.

    The result is ``int16``, with -1 where every source is missing.
    """
    with Workers(threads) as workers:
        levels, first = _levels(sources, fused, workers)
        origins = likest(levels[:-1], levels[-1], workers)
    return Image(origins, affine=first.affine, space=first.space, channel_axis=None)


def _levels(
    sources: Iterable[ImageLike], fused: ImageLike, workers: Workers
) -> tuple[Pixels, Image]:
    """The grey levels of the sources and then the fusion, and the first source."""
    group = inputs.as_group(sources, workers, argument="sources", fewest=1)
    names = [*(inputs.label(index, image, "sources") for index, image in enumerate(group)), "fused"]
    group.append(inputs.as_image(fused, "fused"))
    inputs.require_one_grid(group, names)
    levels = np.empty((len(group), *group[0].shape), np.float32)
    for image, name, out in zip(group, names, levels, strict=True):
        with inputs.naming(name):
            grey_levels(image, stretch=image.dtype != np.uint8, out=out)
    return levels, group[0]
