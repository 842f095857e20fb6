"""Fusion by a `jrf.PhysicalRule`, whose sources keep their grids, bands and units."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jrf.core import lazy
from jrf.core.arrays import Box, Pixels, Shape
from jrf.core.fused import Fused, by_chunk, for_each
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.meaning import Channel, Meaning
from jrf.core.memory import Budget
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.fusion.settings import FUSION
from jrf.fusion.sources import Source
from jrf.geometry import PointMap
from jrf.hookspecs import PhysicalRule
from jrf.resampling.resample import aligned_planes, assembled, store
from jrf.resampling.route import shrinkage

ALIGNMENT = 16  # of a chunk's corner, so that its pyramid is a part of the whole grid's


def combine_any(
    sources: Sequence[Source], grid: Grid, rule: PhysicalRule, workers: Workers, budget: Budget
) -> Fused:
    """Combine onto a grid. If the sources are too large, the result is lazy."""
    reads = [shrinkage(each.to_index, grid.shape) if each.to_index else 1 for each in sources]
    cost = sum(max(read, 1) * x.image.n_channels for read, x in zip(reads, sources, strict=True))
    fits = budget.holds(grid.shape, cost)
    if fits and sum(source.image.pixels.size for source in sources) <= budget.pixels:
        sources = [replace(source, image=source.image.loaded()) for source in sources]
    if hasattr(rule, "survey"):
        rule = rule.survey([x.image for x in sources], [x.to_index for x in sources], grid, workers)

    def combined(parts: Sequence[Source], part: Grid, own: Workers) -> Fused:
        found = rule.combine([x.image for x in parts], [x.to_index for x in parts], part, own)
        if found.shape != part.shape:
            raise InputError(
                f"The fusion rule returned the shape {found.shape} instead of {part.shape}."
            )
        return for_each(found, lambda image: image.changed(**grid.placement, name=None))

    if fits and not any(source.image.is_lazy for source in sources):
        return combined(sources, grid, workers)

    def fuse(box: Box) -> Fused:
        with Workers(workers.count) as own:
            parts = own.map(lambda source: source.part(box), sources)
            return combined(parts, replace(grid, shape=lazy.shape_of(box)), own)

    def around(box: Box) -> Box:
        return lazy.widened(box, rule.margin, grid.shape, ALIGNMENT if rule.margin else 1)

    unit = (FUSION[len(grid.shape)].unit,) * len(grid.shape)
    chunk = budget.plan(grid.shape, math.ceil(cost), unit, rule.margin)
    model = fuse(around(tuple(slice(0, min(2, length)) for length in grid.shape)))
    found = by_chunk(model, grid, chunk, around, fuse)
    return for_each(found, Image.loaded) if fits else found


def band_by_band(
    combine: Callable[[Pixels], Pixels],
    sources: Sequence[Image],
    to_indices: Sequence[PointMap | None],
    grid: Grid,
    workers: Workers,
) -> Image:
    """An image in the sources' units, from a function of each band's (n_sources, *shape).

    The function must move with a constant that is added to all of its values.
    """
    model, out = blank_for(sources, grid.shape)

    def combined(band: int) -> tuple[Pixels, float]:
        planes, offset = planes_of(model, band, sources, to_indices, grid.shape, workers)
        return combine(planes), offset

    return filled(model, out, combined)


def filled(model: Image, out: Image, make: Callable[[int], tuple[Pixels, float]]) -> Image:
    """`blank_for`'s image, given each band's values and the offset that they are less."""
    # Floats mark their own gaps, so theirs is never written to.
    known = np.ones((1 if out.dtype.kind == "f" else out.n_channels, *out.shape), bool)
    for band, plane in enumerate(out.channels):
        target = plane if plane.flags.c_contiguous else np.empty(out.shape, out.dtype)
        store(*make(band), target, known[band % len(known)])
        if target is not plane:
            plane[...] = target
    return assembled(model, out, known)


def blank_for(sources: Sequence[Image], shape: Shape) -> tuple[Image, Image]:
    """An image with the meaning that the sources' combination has, and room for its pixels.

    A source of one band goes into every band. Sources that differ in more are made grey.
    """
    widest = max(sources, key=lambda image: image.n_channels)
    counts = {3 if image.rgb else image.n_channels for image in sources} - {1}
    count = counts.pop() if len(counts) == 1 else 1
    channels = [[image.meaning.channel(n) for image in sources] for n in range(count)]
    alike = all(len({(x.scale, x.offset) for x in each}) == 1 for each in channels)
    dtype = np.result_type(*{image.dtype for image in sources}, np.uint8 if alike else np.float32)
    meaning = Meaning(
        "intensity",
        tuple(_shared(each, alike=alike) for each in channels),
        widest.meaning.components if count > 1 else "bands",
        fill=widest.meaning.fill,
        times=widest.meaning.times if count > 1 else (),
        time_unit=widest.meaning.time_unit,
    )
    axis = widest.channel_axis if count > 1 else None
    laid_out = shape if axis is None else (*shape[:axis], count, *shape[axis:])
    out = Image(np.empty(laid_out, dtype), channel_axis=axis)
    return out.changed(meaning=meaning), out


def planes_of(
    model: Image,
    band: int,
    sources: Sequence[Image],
    to_indices: Sequence[PointMap | None],
    shape: Shape,
    workers: Workers,
) -> tuple[Pixels, float]:
    """One band of `blank_for`'s image from each source, and the offset that they are less."""
    channel, own = band if model.n_channels > 1 else None, model.meaning.channel(band)
    stated = [image.meaning.channel(band) for image in sources]
    alike = all((each.scale, each.offset) == (own.scale, own.offset) for each in stated)
    wide = alike and all(x.dtype.itemsize > 2 and x.dtype.char != "f" for x in sources)
    offset = sources[0].value_offset(min(band, sources[0].n_channels - 1)) if wide else 0.0
    planes = aligned_planes(sources, to_indices, channel, shape, workers, offset=offset)
    for plane, each in zip(planes, () if alike else stated, strict=False):
        plane *= np.float32(each.scale)
        plane += np.float32(each.offset)
    return planes, offset


def parts_in(
    box: Box, sources: Sequence[Image], to_indices: Sequence[PointMap | None]
) -> tuple[list[Image], list[PointMap | None]]:
    """What a box of the grid needs of each source, and the maps from the box's indices to those."""
    parts = [Source(x, "", way).part(box) for x, way in zip(sources, to_indices, strict=True)]
    return [part.image for part in parts], [part.to_index for part in parts]


def planes_in(
    boxes: Sequence[Box],
    sources: Sequence[Image],
    to_indices: Sequence[PointMap | None],
    workers: Workers,
) -> Iterator[Pixels]:
    """For each band, `planes_of` in boxes of one shape, which lie one under the other."""
    parts, shape = [parts_in(box, sources, to_indices) for box in boxes], lazy.shape_of(boxes[0])
    model = blank_for(sources, shape)[0]
    for band in range(model.n_channels):
        found = [planes_of(model, band, *part, shape, workers) for part in parts]
        yield np.concatenate([x + np.float32(own - found[0][1]) for x, own in found], 1)


def _shared(channels: Sequence[Channel], *, alike: bool) -> Channel:
    """What they all say. If they are not `alike`, their scales and offsets have been applied."""
    names = ("name", "unit", *(("scale", "offset", "nodata") if alike else ()))
    values = {name: {getattr(each, name) for each in channels} for name in names}
    return Channel(**{name: own.pop() for name, own in values.items() if len(own) == 1})
