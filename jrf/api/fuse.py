"""`jrf.fuse`, and the measures of a fusion."""

import os
from collections.abc import Iterable
from typing import Any, cast

from jrf.core.fused import Fused
from jrf.core.image import Image
from jrf.core.meaning import Meaning
from jrf.core.memory import Budget, Memory
from jrf.core.threads import Progress, Workers
from jrf.fusion.quality import METRICS, most_similar, scores, stacked_levels
from jrf.fusion.scene import fuse_any
from jrf.fusion.sources import Source, arranged, rule_for
from jrf.hookspecs import Family, Metric, Rule
from jrf.io import inputs
from jrf.io.bands import planes
from jrf.io.files import read_frames
from jrf.io.inputs import ImageLike


def fuse(
    images: Iterable[ImageLike] | Image | str | os.PathLike[str],
    *,
    rule: str | Rule = "default",
    mixture: str | Family | None = None,
    weights: Iterable[float] | None = None,
    polarity: int = 0,
    threads: int | None = None,
    max_memory: Memory = None,
    progress: Progress | None = None,
) -> Fused:
    """Fuse two or more images that are already aligned.

    Parameters
    ----------
    images : iterable of array_like or path or Image
        Two or more images of one spatial shape, 2-D or 3-D. The rule "focus" also takes a z-stack,
        as one `Image` or file.
    rule : str or FusionRule or PhysicalRule, default "default"
        "default", "estimate", "focus", "mean", "sage", "statistical", "laplacian", or a plugin's.
    mixture : str or Family, optional
        The family of the noise, for "estimate" and the papers' rules.
    weights : iterable of float, optional
        For each image, how much it counts: 0 or more. An image with 0 is left out. Other unequal
        weights need a `WeighingRule`, such as "default" or "mean".
    polarity : int, default 0
        The image that decides whether a structure is bright or dark, where they disagree.
    threads : int, optional
        How many threads to use. By default, one for each core.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's or container's memory.
        If the images do not fit in it, the result is lazy.
    progress : callable, optional
        Called as ``progress(stage, done)``, with the name of a stage and the share of the work that
        is done, from 0 to 1. It may raise an exception to cancel.

    Returns
    -------
    fused : Fused
        On the first image's grid. If all images are ``uint8``, they are fused as they are, into
        ``uint8``. Otherwise each is stretched by a robust range, and the result is ``float32`` from
        0 to 1. RGB sources keep their colours. A pixel is missing only where every source is.
        A `PhysicalRule`, such as "mean", keeps the sources' own units, type and bands instead.

    Raises
    ------
    InputError
        If an image or an option cannot be used.

    Examples
    --------
    >>> import numpy as np
    >>> dark, bright = np.full((2, 32, 32), [[[40]], [[200]]], np.uint8)
    >>> fused = fuse([dark, bright], rule="mean", weights=[3, 1])
    >>> fused, int(fused.pixels[0, 0])
    (<jrf.Image 32 x 32 uint8>, 80)
    """
    chosen, budget = rule_for(rule, mixture), Budget.of(max_memory)
    with Workers(threads, progress) as workers:
        workers.report("Reading", 0.0)
        if getattr(chosen, "by_plane", False) and isinstance(images, str | os.PathLike):
            images = read_frames(images, max_memory=max_memory, by_plane=True)
        elif getattr(chosen, "by_plane", False) and isinstance(images, Image):
            images = planes(images)
        group = inputs.as_group(cast(Any, images), workers, most=budget.pixels)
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
    """Measure a fused image against its aligned sources.

    ``uint8`` is taken as it is, and anything else is stretched to 0-255 as `fuse` does.

    Parameters
    ----------
    sources : iterable of array_like or path or Image
        One or more images of one spatial shape.
    fused : array_like or path or Image
        Their fusion, of the same spatial shape.
    metrics : iterable of str or Metric, optional
        By default all that are built in: "qabf" (edge preservation), "mi" (mutual information, in
        bits), "nmi" (normalised mutual information), "ag" (average gradient, in grey levels) and
        "mssim" (mean structural similarity).
    threads : int, optional
        How many threads to use. By default, one for each core.

    Returns
    -------
    scores : dict of str to float
        Each metric's value, under its name or, for an object, the name of its class. For the
        built-in metrics, higher is better.

    Examples
    --------
    A ramp has 256 equally common levels, so it shares 8 bits with itself.

    >>> import numpy as np
    >>> ramp = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
    >>> score([ramp], ramp, metrics=["mi", "nmi"])
    {'mi': 8.0, 'nmi': 1.0}
    """
    return scores(sources, fused, metrics, threads)


def source_map(
    sources: Iterable[ImageLike], fused: ImageLike, *, threads: int | None = None
) -> Image:
    """Find the source that each region of a fused image is most like.

    It compares fine detail, up to its sign, and so works for a fusion by any rule.

    Parameters
    ----------
    sources : iterable of array_like or path or Image
        One or more aligned images of one spatial shape.
    fused : array_like or path or Image
        Their fusion, of the same spatial shape.
    threads : int, optional
        How many threads to use. By default, one for each core.

    Returns
    -------
    origins : Image of int16
        For each pixel, an index into `sources`, or -1 where every source is missing.

    Examples
    --------
    >>> import numpy as np
    >>> left, right = np.random.default_rng(0).integers(0, 256, (2, 32, 64), np.uint8)
    >>> halves = np.hstack([left[:, :32], right[:, 32:]])
    >>> source_map([left, right], halves).pixels[16, [8, 56]].tolist()
    [0, 1]
    """
    with Workers(threads) as workers:
        levels, first = stacked_levels(sources, fused, workers)
        origins = most_similar(levels[:-1], levels[-1], workers)
    return Image(origins, channel_axis=None, meaning=Meaning("labels"), **first.grid.placement)
