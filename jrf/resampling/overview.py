"""What jrf needs to know of all of a lazy image: a small copy, its range, and a sample."""

import math
from dataclasses import dataclass, replace

import numpy as np

from jrf import filters, geometry
from jrf.core import lazy
from jrf.core.arrays import Array, Box, Floats, Pixels, Shape
from jrf.core.image import ALL_MISSING, Image
from jrf.core.lazy import LazyArray
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.resampling.settings import RESAMPLING


@dataclass(frozen=True)
class Overview:
    """Grey values less `offset`, with a matrix from their indices to the image's."""

    pixels: Pixels
    to_full: Floats
    offset: float


@dataclass(frozen=True)
class Pass:
    """The outcome of reading every pixel once."""

    overview: Overview
    neighbours: Pixels  # as `filters.range_of` takes them
    extremes: tuple[float, float]
    patches: Pixels  # one below the other, with missing rows between


def overview_of(image: Image, channel: int | None, workers: Workers) -> Overview:
    """From a level that is stored with the image, if it has one."""
    assert isinstance(image.pixels, LazyArray)
    settings = RESAMPLING[image.ndim]
    stored = [image.changed(each, mask=None) for each in image.pixels.levels]
    if image.mask is not None or not stored:
        return pass_over(image, channel, workers).overview
    large = [each for each in stored if math.prod(each.shape) > settings.overview // 4]
    level = large[-1] if large else image
    found = pass_over(level, channel, workers).overview
    # Writers round the lengths of their levels up or down, and average whole pixels.
    ratios = np.divide(image.shape, level.shape)
    whole = np.abs(ratios.round() * level.shape - image.shape) < ratios
    ratios = np.where(whole, ratios.round(), ratios)
    return replace(found, to_full=geometry.scaling(ratios, (ratios - 1) / 2) @ found.to_full)


def pass_over(image: Image, channel: int | None, workers: Workers) -> Pass:
    assert isinstance(image.pixels, LazyArray)
    memo = image.pixels.memo
    key = channel, image.meaning.channels, id(image.mask)
    if key not in memo:
        memo[key] = _read_all(image, channel, workers), image.mask  # which keeps that id in use
    found: Pass = memo[key][0]
    return found


def spread_boxes(shape: Shape, sides: Shape, count: int, multiple: int = 1) -> list[Box]:
    """Boxes that are spread evenly over a shape, and in step with no row or column of it."""
    lengths = np.minimum(sides, shape)
    shares = (np.arange(count)[:, None] * filters.SPREAD[: len(shape)] + 0.5) % 1
    starts = (shares * (shape - lengths + 1)).astype(int) // multiple * multiple
    return [tuple(map(slice, start.tolist(), (start + lengths).tolist())) for start in starts]


def _read_all(image: Image, channel: int | None, workers: Workers) -> Pass:
    shape, halvings = image.shape, _halvings(image.shape, geometry.spacings(image.affine))
    steps, settings = np.prod([[1] * image.ndim, *halvings], 0), RESAMPLING[image.ndim]
    small = np.empty(-(-np.array(shape) // steps), np.float32)
    firsts = filters.spread_places(math.prod(shape) - 2, filters.STRETCH.sample)
    places = firsts + np.arange(3)[:, None]
    indices = np.array(np.unravel_index(places.ravel(), shape))
    neighbours, extremes = np.empty(places.size, np.float32), [np.nan, np.nan]
    wanted = spread_boxes(shape, settings.patch, settings.n_patches)
    *depth, height, width = lazy.shape_of(wanted[0])
    patches = np.full((settings.n_patches, *depth, height + 2, width), np.nan, np.float32)
    offset = image.cropped(wanted[0]).value_offset(channel)
    chunk = np.minimum(-(-np.array(image.chunk_shape) // steps) * steps, shape)
    chunk = lazy.grown(tuple(chunk.tolist()), shape, settings.overview / image.n_channels)
    # Sorted by chunk, the sample's pixels in each are one run.
    counts = -(-np.array(shape) // chunk)
    homes = np.ravel_multi_index(tuple(indices // np.c_[list(chunk)]), tuple(counts))
    order = np.argsort(homes, kind="stable")
    homes = homes[order]

    def visit(job: tuple[int, Box]) -> Array:
        index, box = job
        values = image.cropped(box).grey(channel, offset=offset)
        own = order[slice(*np.searchsorted(homes, [index, index + 1]))]
        neighbours[own] = values[tuple(indices[:, own] - lazy.starts_of(box)[:, None])]
        for patch, place in zip(patches, wanted, strict=True):
            if all(lazy.shape_of(part := lazy.within(box, place))):
                patch[part] = values[lazy.within(place, box)]
        complete = filters.is_complete(values)
        known = values if complete else values[np.isfinite(values)]
        for each in halvings:
            values = filters.reduce(values, steps=each, least_known=None if complete else 0.5)
        corner = lazy.starts_of(box) // steps
        small[tuple(map(slice, corner, corner + values.shape))] = values
        return np.array([known.min(), known.max()] if known.size else extremes)

    ends = np.array(workers.map(visit, enumerate(lazy.boxes(shape, chunk))))
    if np.isnan(ends).all():
        raise InputError(ALL_MISSING)
    return Pass(
        Overview(small, geometry.scaling(steps), offset),
        neighbours.reshape(places.shape),
        (float(np.nanmin(ends)), float(np.nanmax(ends))),
        patches.reshape(-1, width),
    )


def _halvings(shape: Shape, sizes: Floats) -> list[list[int]]:
    """The steps of each reduction. An axis with thick pixels waits for the others to catch up."""
    lengths, found, settings = np.array(shape), [], RESAMPLING[len(shape)]
    while lengths.prod(dtype=float) > settings.overview:
        long = lengths >= settings.shortest_halved
        steps = 1 + (long & (sizes <= 1.42 * sizes[long].min()))
        lengths, sizes = -(-lengths // steps), sizes * steps
        found.append(steps.tolist())
    return found
