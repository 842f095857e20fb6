"""From images to the pyramids that a method registers."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jrf.arrays import Box, Floats, Pixels
from jrf.errors import InputError
from jrf.fusion.sources import all_eight_bit, span_of
from jrf.image import Image
from jrf.inputs import label, naming
from jrf.overview import overview_of
from jrf.presets import Method
from jrf.registration.excerpt import choose_sites, with_patches
from jrf.registration.group import Group
from jrf.registration.pyramid import Pyramid
from jrf.threads import Workers

SHORTEST_SIDE = {2: 16, 3: 8}
MOST_LOADED = 1 << 23  # pixels of a lazy image; its overview and patches would take nearly as many


def build_pyramids(
    images: Sequence[Image],
    method: Method,
    channel: int | None,
    workers: Workers,
    place: Callable[[list[Pyramid]], Group],
) -> list[Pyramid]:
    """Each image's pyramid. `channel` applies to those that have several.

    If some are large and lazy, `place` aligns their overviews, to tell which patches to read.
    """
    stretch, offsets = not all_eight_bit(images), {}
    channels = [channel if image.n_channels > 1 else None for image in images]

    def build(grey: Pixels, affine: Floats) -> Pyramid:
        # The papers leave outliers to their mixtures, and their F is on fusion's scale.
        span = None if method.cost == "local" else span_of(grey, stretch=stretch)
        return Pyramid.build(grey, affine, workers, span=span, coefficients=method.coefficients)

    def first(index: int) -> Pyramid:
        image, own = images[index], channels[index]
        with naming(label(index, image)):
            _check(image, own)
            if not image.is_lazy or math.prod(image.shape) <= MOST_LOADED:
                image = image.loaded()
                return build(image.grey(own, offset=image.pedestal(own)), image.affine)
            small = overview_of(image, own, workers)
            offsets[index] = small.offset
            return build(small.pixels, image.affine @ small.to_full)

    def second(index: int) -> Pyramid:
        def grey(box: Box) -> Pixels:
            return images[index].cropped(box).grey(channels[index], offset=offsets[index])

        if index not in offsets:
            return pyramids[index]
        own = rough.transforms[index](sites)
        return with_patches(pyramids[index], images[index].grid, own, grey, build, workers)

    pyramids = workers.map(first, range(len(images)))
    if not offsets:
        return pyramids
    rough = place(pyramids)
    sites = choose_sites(rough, np.random.default_rng(0))
    return [second(index) for index in range(len(images))]


def _check(image: Image, channel: int | None) -> None:
    shortest = SHORTEST_SIDE[image.ndim]
    if min(image.shape) < shortest:
        raise InputError(
            f"The shape {image.shape} is too small to register. "
            f"Each axis needs at least {shortest} pixels."
        )
    if channel is not None and channel >= image.n_channels:
        raise InputError(f"channel is {channel}, but it has only 0 to {image.n_channels - 1}.")
