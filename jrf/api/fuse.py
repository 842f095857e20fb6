"""`jrf.fuse`, and the measures of a fusion."""

from collections.abc import Iterable

from jrf import hookspecs, registry
from jrf.core.image import Image
from jrf.core.memory import Budget, Memory
from jrf.core.threads import Progress, Workers
from jrf.fusion.quality import METRICS, most_similar, scores, stacked_levels
from jrf.fusion.scene import fuse_any
from jrf.fusion.sources import Source, arranged
from jrf.hookspecs import FusionRule, Metric
from jrf.io import inputs
from jrf.io.inputs import ImageLike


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
    return scores(sources, fused, metrics, threads)


def source_map(
    sources: Iterable[ImageLike], fused: ImageLike, *, threads: int | None = None
) -> Image:
    """For each pixel of a fusion by any rule, the index of the source that its region is most like.

    The result is ``int16``, with -1 where every source is missing.
    """
    with Workers(threads) as workers:
        levels, first = stacked_levels(sources, fused, workers)
        origins = most_similar(levels[:-1], levels[-1], workers)
    return Image(origins, affine=first.affine, space=first.space, channel_axis=None)
