"""What surrounds any fusion rule: the grey scale, alignment, missing pixels and colour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jrf import filters
from jrf.arrays import Flags, Floats, Pixels, Shape
from jrf.errors import InputError
from jrf.geometry import PointMap
from jrf.hookspecs import FusionRule, PreparingRule
from jrf.image import ALL_MISSING, LUMINANCE, Image
from jrf.inputs import label, naming
from jrf.resample import warp
from jrf.threads import Workers

TAIL = 0.001  # the share of values at each end that is clipped
RANGE_SAMPLE = 65_536


@dataclass(frozen=True)
class Scale:
    """The linear map of an image's values onto grey levels from 0 to 255."""

    offset: float = 0.0
    low: float = 0.0
    gain: float = 1.0

    def apply(self, values: Pixels, out: Pixels | None = None) -> Pixels:
        """`values` come from ``Image.grey(offset=self.offset)``."""
        if (self.low, self.gain) == (0, 1):
            scaled = values
        else:
            with np.errstate(over="ignore"):
                scaled = out = np.subtract(values, np.float32(self.low), out=out)
                scaled *= np.float32(self.gain)
        levels: Pixels = np.clip(scaled, 0, 255, out=out)
        if not filters.is_complete(values):
            levels[np.isinf(values)] = np.nan
        return levels


def grey_levels(image: Image, *, stretch: bool, out: Pixels | None = None) -> tuple[Pixels, Scale]:
    """The luminance or channel mean from 0 to 255: as it is, or stretched by a robust range."""
    offset = image.pedestal()
    values = image.grey(offset=offset)
    low, high = span_of(values, stretch=stretch)
    scale = Scale(offset, low, 255 / (high - low))
    return scale.apply(values, out), scale


def span_of(values: Pixels, *, stretch: bool) -> tuple[float, float]:
    """The values that stand for black and white."""
    if not filters.is_complete(values) and not np.isfinite(values).any():
        raise InputError(ALL_MISSING)
    low, high = filters.robust_range(values, TAIL, RANGE_SAMPLE) if stretch else (0, 255)
    return low, high if high - low > 1e-35 else low + max(1, abs(low))


def all_eight_bit(images: Sequence[Image]) -> bool:
    return all(image.dtype == np.uint8 for image in images)


def fuse_images(
    images: Sequence[Image],
    maps: Sequence[PointMap | None],
    shape: Shape,
    affine: Floats,
    rule: FusionRule,
    workers: Workers,
) -> Image:
    """Fuse onto a grid. Each map leads from its indices to an image's, or is None if it is that."""
    eight_bit = all_eight_bit(images)
    fused, known, scales = _fuse_grey(images, maps, shape, rule, workers, stretch=not eight_bit)
    colours = [each for each in zip(images, maps, scales, strict=True) if each[0].rgb]
    if colours:
        fused = np.stack([fused + plane for plane in _chroma(colours, shape, workers)], -1)
    np.clip(fused, 0, 255, out=fused)
    if known is not None:
        fused[~known] = 0 if eight_bit else np.nan
    if eight_bit:
        pixels = np.rint(fused, out=fused).astype(np.uint8)
    else:
        pixels, known = np.divide(fused, 255, out=fused), None
    axis = -1 if colours else None
    return Image(pixels, affine=affine, channel_axis=axis, rgb=bool(colours), mask=known)


def _fuse_grey(
    images: Sequence[Image],
    maps: Sequence[PointMap | None],
    shape: Shape,
    rule: FusionRule,
    workers: Workers,
    *,
    stretch: bool,
) -> tuple[Pixels, Flags | None, list[Scale]]:
    """The fused grey levels, where they are known if not everywhere, and each source's scale."""
    sources = np.empty((len(images), *shape), np.float32)

    def load(index: int) -> Scale:
        image, to_index, target = images[index], maps[index], sources[index]
        own = target if to_index is None else None
        with naming(label(index, image)):
            levels, scale = grey_levels(image, stretch=stretch, out=own)
        if isinstance(rule, PreparingRule):
            levels = np.require(rule.prepare(levels, workers), np.float32, "C")
        if to_index is not None:
            warp(levels, to_index, target, workers)
            np.clip(target, 0, 255, out=target)
        elif levels is not target:
            target[...] = levels
        return scale

    scales, known = workers.map(load, range(len(images))), None
    if not any(filters.is_complete(source) for source in sources):
        known = np.isfinite(np.fmax.reduce(sources))
    fused = np.require(rule.fuse(sources, workers), np.float32, "W")
    if fused.shape != shape:
        raise InputError(f"The fusion rule returned the shape {fused.shape} instead of {shape}.")
    return fused, known, scales


def _chroma(
    colours: Sequence[tuple[Image, PointMap | None, Scale]], shape: Shape, workers: Workers
) -> Pixels:
    """(3, *shape): R, G and B less the luminance. The most saturated source counts most."""
    total, weights = np.zeros((3, *shape), np.float32), np.full(shape, 1e-6, np.float32)
    chroma = np.empty_like(total)
    for image, to_index, scale in colours:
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
        saturation = (chroma * chroma).sum(0)
        total += saturation * chroma
        weights += saturation
    total /= weights
    return total
