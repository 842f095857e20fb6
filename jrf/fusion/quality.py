"""A fused image against its sources: scores, and which source each region came from."""

from collections.abc import Iterable

import numpy as np

from jrf import filters, hookspecs, registry
from jrf.core.arrays import Array, Pixels
from jrf.core.image import Image
from jrf.core.threads import Workers
from jrf.fusion.sources import grey_levels
from jrf.hookspecs import Metric
from jrf.io import inputs
from jrf.io.inputs import ImageLike

METRICS = ("qabf", "mi", "nmi", "ag", "mssim")

REGION = np.hanning(17)[1:-1] / 8  # taps


def most_similar(sources: Pixels, fused: Pixels, workers: Workers) -> Array:
    """At each pixel, the source whose detail nearby is nearest to the fusion's, up to its sign.

    It is -1 where no source is known.
    """

    def smooth(values: Pixels, taps: Array) -> Pixels:
        return filters.correlate(values, [taps] * values.ndim, workers, least_known=0)

    own = fused - smooth(fused, filters.BINOMIAL)
    best, origins = np.full_like(fused, np.inf), np.full(fused.shape, -1, np.int16)
    for index, source in enumerate(sources):
        detail = source - smooth(source, filters.BINOMIAL)
        gap = smooth(detail * detail, REGION) - 2 * np.abs(smooth(detail * own, REGION))
        nearer = (gap < best) & np.isfinite(source)
        best[nearer], origins[nearer] = gap[nearer], index
    return origins


def stacked_levels(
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


def scores(
    sources: Iterable[ImageLike],
    fused: ImageLike,
    metrics: Iterable[str | Metric],
    threads: int | None,
) -> dict[str, float]:
    """Each metric's value, by its name."""
    chosen = {}
    for each in [metrics] if isinstance(metrics, str) else metrics:
        name = each if isinstance(each, str) else type(each).__name__
        chosen[name] = registry.get(hookspecs.jrf_metrics, each)
    with Workers(threads) as workers:
        levels = stacked_levels(sources, fused, workers)[0]
        return {key: float(m.score(levels[:-1], levels[-1], workers)) for key, m in chosen.items()}
