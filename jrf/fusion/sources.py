"""What surrounds any fusion rule: the grey scale, alignment, missing pixels and colour."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from jrf import filters, hookspecs, registry
from jrf.core.arrays import Array, Box, Pixels, Shape
from jrf.core.fused import Fused
from jrf.core.grid import Grid
from jrf.core.image import LUMINANCE, Image, all_eight_bit
from jrf.core.settings import CHUNKING
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.filters import span_of
from jrf.geometry import PointMap
from jrf.hookspecs import Family, FusionRule, PreparingRule, Rule
from jrf.io.inputs import index_into, naming
from jrf.resampling.overview import Pass
from jrf.resampling.resample import SHORT_TYPES, store, warp
from jrf.resampling.route import part_for


@dataclass(frozen=True)
class Scale:
    """The linear map of an image's values onto grey levels from 0 to 255."""

    offset: float
    span: tuple[float, float]

    def apply(self, values: Array, out: Pixels | None = None) -> Pixels:
        """`values` come from ``Image.grey(offset=self.offset)``, or are of a short integer type."""
        return filters.to_levels(values, self.span, out)


def grey_levels(image: Image, *, stretch: bool, out: Pixels | None = None) -> tuple[Pixels, Scale]:
    """The luminance or channel mean from 0 to 255: as it is, or stretched by a robust range."""
    offset = image.value_offset()
    plain = image.dtype in SHORT_TYPES and image.channel_axis is None and image.usable is None
    plain = plain and not image.meaning.palette
    values = np.require(image.pixels, None, ["C", "A"]) if plain else image.grey(offset=offset)
    scale = Scale(offset, span_of(values, stretch=stretch))
    return scale.apply(values, out), scale


def scale_for(found: Pass, *, stretch: bool) -> Scale:
    """The scale that `grey_levels` would give a lazy image."""
    low, high = filters.range_of(found.neighbours, filters.STRETCH.tail) if stretch else (0, 255)
    return Scale(found.overview.offset, (low, high) if low < high else found.extremes)


@dataclass(frozen=True)
class Source:
    """An image to fuse, and the map from the output's indices to its own, if they differ.

    If it is a chunk, it has the scale and a sample of the whole.
    """

    image: Image
    label: str
    to_index: PointMap | None = None
    weight: float = 1.0
    scale: Scale | None = None
    sample: Pixels | None = None
    place: int = 0  # in the user's list
    among: int = 1  # that list's length

    def part(self, box: Box) -> "Source":
        """In memory, with what a box of the output needs."""
        if self.to_index is None:
            return replace(self, image=self.image.cropped(box))
        image, to_index = part_for(self.image, self.to_index, box)
        return replace(self, image=image, to_index=to_index)


def arranged(
    sources: Sequence[Source],
    weights: Iterable[float] | None,
    polarity: int,
    left_out: Container[int] = (),
) -> list[Source]:
    """The sources that count, with their weights, and with the one that sets the polarity first."""
    try:
        values = np.ones(len(sources)) if weights is None else np.array(list(weights), float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (len(sources),) or not ((values >= 0) & (values < np.inf)).all():
        raise InputError(f"weights is {weights!r}. Give {len(sources)} numbers, none negative.")
    first = index_into(polarity, len(sources), "polarity")
    order = sorted(range(len(sources)), key=lambda index: index != first)
    kept = [index for index in order if values[index] > 0 and index not in left_out]
    if not kept:
        raise InputError("No image is left to fuse: each has failed, or has a weight of 0.")
    values = np.maximum(values / values[kept].max(), 1e-3)  # its fourth power stays above 0
    return [replace(sources[i], weight=float(values[i]), place=i, among=len(sources)) for i in kept]


def rule_for(wanted: str | Rule, mixture: str | Family | None) -> Rule:
    rule = registry.get(hookspecs.jrf_fusion_rules, wanted)
    if mixture is None:
        return rule
    if not hasattr(rule, "with_family"):
        raise InputError("This fusion rule takes no mixture. Use the rule estimate or sage.")
    found: Rule = rule.with_family(registry.get(hookspecs.jrf_mixture_families, mixture))
    return found


def weighed(rule: Any, sources: Sequence[Source]) -> Rule:
    """The rule, told of the sources' weights and of their places in the user's list."""
    if hasattr(rule, "numbered"):
        rule = rule.numbered([source.place for source in sources], sources[0].among)
    if all(source.weight == 1 for source in sources):
        return cast(Rule, rule)
    if not hasattr(rule, "weighted"):
        raise InputError("This fusion rule takes no weights. Use the rule default or mean.")
    found: Rule = rule.weighted([source.weight for source in sources])
    return found


def fuse_sources(
    sources: Sequence[Source],
    grid: Grid,
    rule: FusionRule,
    workers: Workers,
    fuse: Callable[[Pixels], Pixels | Fused] | None = None,
) -> Fused:
    """Fuse onto a grid, in memory. `fuse` takes the place of the rule's own."""
    shape, eight_bit = grid.shape, all_eight_bit([source.image for source in sources])
    (levels, scales), known = load_sources(sources, shape, rule, workers), None
    if not any(filters.is_complete(each) for each in levels):
        known = np.isfinite(np.fmax.reduce(levels))
    found = fuse(levels) if fuse else rule.fuse(levels, workers)
    fused, maps = np.require(found, np.float32, ["C", "W", "E"]), getattr(found, "maps", {})
    del levels, found
    if fused.shape != shape:
        raise InputError(f"The fusion rule returned the shape {fused.shape} instead of {shape}.")
    colours = [each for each in zip(sources, scales, strict=True) if each[0].image.rgb]
    if colours:
        fused = _coloured(fused, _chroma(colours, shape, workers), workers)
    if known is not None:
        fused[~known] = np.nan
    if eight_bit:
        pixels: Array = np.empty(fused.shape, np.uint8)
        store(fused, 0, pixels, np.empty(fused.shape, bool))
    else:
        pixels, known = np.divide(np.clip(fused, 0, 255, out=fused), 255, out=fused), None
    axis = -1 if colours else None
    image = Image(pixels, channel_axis=axis, rgb=bool(colours), mask=known, **grid.placement)
    return Fused.of(image, maps)


def load_sources(
    given: Sequence[Source], shape: Shape, rule: FusionRule, workers: Workers
) -> tuple[Pixels, list[Scale]]:
    """The prepared and aligned grey levels, and each source's scale."""
    sources = np.empty((len(given), *shape), np.float32)
    stretch = not all_eight_bit([source.image for source in given])

    def load(index: int) -> Scale:
        source, target = given[index], sources[index]
        own, scale = target if source.to_index is None else None, source.scale
        if scale:
            levels = scale.apply(source.image.grey(offset=scale.offset), own)
        else:
            with naming(source.label):
                levels, scale = grey_levels(source.image, stretch=stretch, out=own)
        if isinstance(rule, PreparingRule):
            sample = levels if source.sample is None else source.sample
            levels = np.require(rule.prepare(levels, sample, workers), np.float32, "C")
        if source.to_index is not None:
            warp(levels, source.to_index, target, workers)
            np.clip(target, 0, 255, out=target)
        elif levels is not target:
            target[...] = levels
        return scale

    return sources, workers.map(load, range(len(given)))


def _chroma(colours: Sequence[tuple[Source, Scale]], shape: Shape, workers: Workers) -> Pixels:
    """(3, *shape): R, G and B less the luminance. The most saturated source counts most."""
    total, weights = np.zeros((3, *shape), np.float32), np.full(shape, 1e-6, np.float32)
    chroma = np.empty_like(total)
    for source, scale in colours:
        image, to_index = source.image, source.to_index
        for channel, plane in enumerate(chroma):
            values = image.grey(channel, offset=scale.offset)
            if to_index is None:
                scale.apply(values, plane)
            else:
                warp(scale.apply(values), to_index, plane, workers)
        chroma -= sum(np.float32(w) * plane for w, plane in zip(LUMINANCE, chroma, strict=True))
        np.nan_to_num(chroma, copy=False)
        if len(colours) == 1:
            return chroma
        saturation = (chroma * chroma).sum(0) * np.float32(source.weight**2)
        total += saturation * chroma
        weights += saturation
    total /= weights
    return total


def _coloured(grey: Pixels, chroma: Pixels, workers: Workers) -> Pixels:
    """RGB (*shape, 3). Where a colour does not fit, it is paled, so its hue and luminance stay."""
    out = np.empty((*grey.shape, 3), np.float32)

    def chunk(start: int) -> None:
        part = slice(start, start + CHUNKING.cached)
        level, colour = grey.reshape(-1)[part].clip(0, 255), chroma.reshape(3, -1)[:, part]
        above, below = np.maximum(colour.max(0), 1e-3), np.maximum(-colour.min(0), 1e-3)
        room = np.minimum(np.minimum((255 - level) / above, level / below), 1)
        for channel in range(3):
            out.reshape(-1, 3)[part, channel] = level + room * colour[channel]

    workers.map(chunk, range(0, grey.size, CHUNKING.cached))
    return out
