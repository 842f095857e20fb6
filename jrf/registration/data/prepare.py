"""From images to the pyramids that a method registers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jrf import geometry
from jrf.core.arrays import Box, Floats, Pixels
from jrf.core.grid import Grid
from jrf.core.image import Image, all_eight_bit
from jrf.core.limits import SHORTEST_REGISTERED
from jrf.core.memory import Budget
from jrf.core.recent import Recent
from jrf.core.settings import CHUNKING
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.filters import span_of
from jrf.io.inputs import label, naming
from jrf.registration.data.group import Group
from jrf.registration.data.pyramid import Patches, Pyramid
from jrf.registration.data.windows import Windows
from jrf.registration.settings import KEYFRAMES, SAMPLING, Context, LevelSettings
from jrf.resampling.overview import overview_of
from jrf.resampling.settings import RESAMPLING


def build_pyramids(
    images: Sequence[Image],
    channel: int | None,
    context: Context,
    place: Callable[[Sequence[Pyramid]], Group],
    budget: Budget,
) -> Sequence[Pyramid]:
    """Each image's pyramid. `channel` applies to those that have several.

    If some are large and lazy, `place` aligns their overviews, to tell which patches to read.
    If they do not all fit, those that were last used are kept, and the others built again.
    """
    stretch = not all_eight_bit(images)
    offsets: dict[int, float] = {}
    method, workers = context.method, context.workers
    channels = [channel if image.n_channels > 1 else None for image in images]

    def build(grey: Pixels, affine: Floats) -> Pyramid:
        # The papers leave outliers to their mixtures, and their F is on fusion's scale.
        span = span_of(grey, stretch=stretch) if context.raw_intensities else None
        return Pyramid.build(grey, affine, workers, span=span, coefficients=method.coefficients)

    def first(index: int) -> Pyramid:
        image, own = images[index], channels[index]
        with naming(label(index, image)):
            if not _is_patched(image):
                image = image.loaded()
                return build(image.grey(own, offset=image.value_offset(own)), image.affine)
            small = overview_of(image if room == count else _afresh(image), own, workers)
            offsets[index] = small.offset
            return build(small.pixels, image.affine @ small.to_full)

    def second(index: int) -> Pyramid:
        def grey(box: Box) -> Pixels:
            return images[index].cropped(box).grey(channels[index], offset=offsets[index])

        overview = pyramids[index]
        if index not in offsets:
            return overview
        own = rough.transforms[index](sites)
        return with_patches(overview, images[index].grid, own, grey, build, workers)

    for index, image in enumerate(images):
        with naming(label(index, image)):
            _check(image, channels[index])
    count, room = len(images), _room(images, budget)
    pyramids = workers.map(first, range(count)) if room == count else Recent(first, count, room)
    if not any(map(_is_patched, images)):
        return pyramids
    rough = place(pyramids)
    some = rough.subset(range(0, count, math.ceil(count / KEYFRAMES.most_at_once)))
    sites = choose_sites(some, replace(context.coarse, window=7))
    return list(map(second, range(count))) if room == count else Recent(second, count, room)


def _is_patched(image: Image) -> bool:
    """The overview and patches of a smaller one would take nearly as many pixels as it has."""
    return image.is_lazy and math.prod(image.shape) > 4 * RESAMPLING[image.ndim].overview


def _afresh(image: Image) -> Image:
    """Without its memo, which would keep its overview."""
    return image.changed(replace(image.pixels, memo={}))


def _room(images: Sequence[Image], budget: Budget) -> int:
    """How many pyramids to hold. A job that cannot hold those that it fits together is refused."""
    ndim, count = images[0].ndim, len(images)
    settings = SAMPLING[ndim]
    patched = RESAMPLING[ndim].overview + settings.n_patches * settings.patch_side**ndim
    pixels = [patched if _is_patched(image) else math.prod(image.shape) for image in images]
    sizes = sorted(4 * each / (1 - 0.5**ndim) for each in pixels)  # float32, at all levels
    together = count if count <= KEYFRAMES.most_at_once else KEYFRAMES.count + 1
    besides = count * CHUNKING.image_bytes + sizes[-1]
    budget.require(sum(sizes[-together:]) + besides, f"Registering these {count} images")
    if sum(sizes) + besides <= CHUNKING.held_share * budget.limit:
        return count
    return together


def _check(image: Image, channel: int | None) -> None:
    shortest = SHORTEST_REGISTERED[image.ndim]
    if min(image.shape) < shortest:
        raise InputError(
            f"The shape {image.shape} is too small to register. "
            f"Each axis needs at least {shortest} pixels."
        )
    if channel is not None and channel >= image.n_channels:
        raise InputError(f"channel is {channel}, but it has only 0 to {image.n_channels - 1}.")


def choose_sites(group: Group, level: LevelSettings) -> Floats:
    """Points of the frame that are spread over what the images share, mostly on edges."""
    count = SAMPLING[group.ndim].n_patches
    centres = Windows.draw(group, 1, level, 4 * count, np.random.default_rng(0)).centres
    # Each next one is the farthest from those before it.
    chosen, gaps = [0], np.full(len(centres), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.linalg.norm(centres - centres[chosen[-1]], axis=1))
        chosen.append(int(gaps.argmax()))
    return centres[chosen]


def with_patches(
    overview: Pyramid,
    grid: Grid,
    sites: Floats,
    grey: Callable[[Box], Pixels],
    build: Callable[[Pixels, Floats], Pyramid],
    workers: Workers,
) -> Pyramid:
    """An image's pyramid, whose finest levels hold only patches about some points of its world."""
    ndim, finest = len(grid.shape), float(geometry.spacings(grid.affine).min())
    n_fine = round(math.log2(overview.finest / finest))
    count = min(n_fine, SAMPLING[ndim].patch_levels)
    if count < 1:
        return overview
    sides, gap = np.minimum(SAMPLING[ndim].patch_side, grid.shape), 2 ** (count + 1)
    centres = np.nan_to_num(geometry.apply(np.linalg.inv(grid.affine), sites))
    starts = (centres - sides / 2).clip(0, grid.shape - sides).round().astype(int)
    pitch = int(sides[0] + gap + -sides[0] % gap)
    stack = np.full((len(sites), pitch, *sides[1:]), np.nan, np.float32)

    def read(index: int) -> None:
        box = tuple(map(slice, starts[index].tolist(), (starts[index] + sides).tolist()))
        stack[index, : sides[0]] = grey(box)

    workers.map(read, range(len(sites)))
    if not np.isfinite(stack).any():
        return overview
    tall = build(stack.reshape(-1, *sides[1:]), grid.affine)
    moves = np.outer(np.arange(len(sites)) * pitch, np.eye(ndim)[0]) - starts
    axes = grid.affine[:-1, :-1]
    patches = Patches(
        geometry.apply(grid.affine, starts + (sides - 1) / 2), moves @ axes.T, axes * sides / 2
    )
    fine = [replace(level, patches=patches) for level in tall.levels[:count]]
    levels = (*fine, *overview.levels[:1] * (n_fine - len(fine)), *overview.levels)
    return replace(overview, shape=grid.shape, affine=grid.affine, finest=finest, levels=levels)
