"""The one resampler: an image's pixels on another grid."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Literal, get_args

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Array, Box, Flags, Floats, Pixels, Shape
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.lazy import shape_of
from jrf.core.settings import VALUES
from jrf.core.threads import Workers
from jrf.core.values import Survey
from jrf.errors import InputError
from jrf.geometry import PointMap
from jrf.resampling.places import places_of

Interpolation = Literal["auto", "cubic", "linear", "nearest", "label"]

HALF_PIXEL = 0.5  # a pixel covers this much beyond its centre
SHORT_TYPES = (np.uint8, np.int16, np.uint16)  # which a kernel reads and writes as they are
# The inverse of the cubic B-spline's filter decays as (sqrt 3 - 2)^|k|, to 2e-6 at 10 pixels.
SPLINE_TAPS = (3**0.5 - 2) ** np.abs(np.arange(-10, 11))
SPLINE_TAPS /= SPLINE_TAPS.sum()
SPLINE_RADIUS = len(SPLINE_TAPS) // 2 + kernels.SPLINE_MARGIN  # how far beyond a point it looks


def settled(image: Image, interpolation: Interpolation = "auto") -> tuple[Image, Interpolation]:
    """The image with its kind and fill stated, and the interpolation that they call for.

    A spline rings below 0 around sparse counts, and cutting that off would add to their total.
    """
    if interpolation not in get_args(Interpolation):
        choices = ", ".join(get_args(Interpolation))
        raise InputError(f"There is no interpolation {interpolation!r}. Choose from {choices}.")
    meaning, survey = image.meaning, cache(partial(Survey.of, image))
    kind, fill = meaning.kind, meaning.fill
    if kind is None and (interpolation == "label" or meaning.palette):
        kind = "labels"
    if kind is None and interpolation in ("auto", "nearest") and survey().are_labels:
        kind = "labels"
    is_scan = image.dtype.kind in "if" and (image.ndim == 3 or image.space == "RAS")
    if fill is None and kind != "labels" and is_scan:
        fill = survey().fill
    if interpolation == "auto" and kind == "labels":
        interpolation = "nearest"  # a vote could lose a structure of one pixel
    elif interpolation == "auto" and survey().gain * image.ndim > VALUES.most_gain:
        few = image.dtype.kind != "f" and survey().total < VALUES.fewest_counts * survey().positive
        interpolation = "nearest" if few else "linear"
    if (kind, fill) != (meaning.kind, meaning.fill):
        image = image.changed(meaning=replace(meaning, kind=kind, fill=fill))
    return image, "cubic" if interpolation == "auto" else interpolation


def resample(
    image: Image,
    to_index: PointMap,
    grid: Grid,
    workers: Workers,
    interpolation: Interpolation = "cubic",
) -> Image:
    """The image on a grid, in its own type. `to_index` leads from that grid's indices to its own.

    What falls outside the image or on a missing pixel gets the no-data value. Without one it is
    NaN, or else the fill and false in the mask.
    """
    out, masks = image.blank(grid.shape), image.masks
    shape, dtype = out.shape, out.dtype
    marked = any(each.nodata is not None for each in image.meaning.channels)
    apart = marked or (masks is not None and len(masks) > 1)
    known = np.ones((image.n_channels if apart else 1, *shape), bool)

    @cache
    def places() -> Array:
        found = np.empty(shape, np.int32)
        sample(np.empty(image.shape, np.float32), to_index, found, workers)
        return found

    for channel, target in enumerate(out.channels):
        seen, is_alpha = known[channel * apart], image.rgb and channel == 3
        if interpolation in ("nearest", "label") or dtype.kind == "b" or is_alpha:
            own, values, chosen = image.known(channel), image.channels[channel], places()
            if interpolation == "label":
                chosen = _voted(values, to_index, chosen.copy(), workers)
            seen &= chosen >= 0 if own is None else (chosen >= 0) & own.take(chosen)
            blank = np.array(np.nan if dtype.kind == "f" and not is_alpha else 0, dtype)
            target[...] = np.where(seen, values.take(chosen), blank)
            continue
        plane = target if target.flags.c_contiguous else np.empty(shape, dtype)
        _interpolate(image, channel, to_index, plane, seen, workers, cubic=interpolation == "cubic")
        if plane is not target:
            target[...] = plane
    return assembled(image, out, known, **grid.placement)


def _voted(labels: Array, to_index: PointMap, nearest: Array, workers: Workers) -> Array:
    """In place of each nearest pixel's index, that of one with the label of most linear weight."""
    if labels.dtype.kind == "f" or labels.itemsize > 4:
        labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    codes, places = labels.astype(np.int32, order="C"), places_of(to_index, nearest.shape, workers)
    workers.share(
        kernels.vote, filters.volume(codes), places, filters.volume(nearest), size=nearest.size
    )
    return nearest


def assembled(source: Image, out: Image, known: Flags, **changes: object) -> Image:
    """New pixels with a source's metadata, and what is missing marked as their type allows.

    `known` is (n_channels, *shape), or (1, *shape) for all channels.
    """
    meaning, unmarked = source.meaning, False
    if any(not _holds(out.dtype, each.nodata) for each in meaning.channels if each.nodata):
        meaning = meaning.with_nodata(None)
    for channel, plane in enumerate(out.channels):
        seen, nodata = known[channel % len(known)], meaning.channel(channel).nodata
        if source.rgb and channel == 3:
            np.copyto(plane, False, where=~seen)
        elif nodata is not None and plane.dtype.kind != "b":
            _mark(plane, seen, nodata)
        elif plane.dtype.kind != "f" and not seen.all():
            unmarked = True
            if meaning.fill and _holds(plane.dtype, meaning.fill):
                plane[~seen] = meaning.fill
    mask = None
    if unmarked:
        shared = (known[1:] == known[0]).all()
        mask = known[0] if shared else np.moveaxis(known, 0, out.channel_axis or 0)
    return source.changed(out.pixels, mask=mask, meaning=meaning, **changes)


def unseen(image: Image) -> Image:
    """One like it, in which every pixel is missing."""

    def make(box: Box) -> Image:
        out = image.blank(shape_of(box))
        out.pixels[...] = np.nan if out.dtype.kind == "f" else 0
        return assembled(image, out, np.zeros((1, *out.shape), bool))

    blank = image.computed(image.grid, make, image.chunk_shape)
    return blank if image.is_lazy else blank.loaded()


def store(values: Pixels, offset: float, out: Array, known: Flags) -> None:
    """Working values into a contiguous plane. For integers, what is missing leaves `known`."""
    if out.dtype.kind == "b":
        np.greater(values, 0.5, out=out)
    elif out.dtype.kind != "f":
        flags = known.view(np.uint8).ravel()
        kernels.round_into(values.ravel(), offset, *_limits(out), out.ravel(), flags)
    elif values is not out:
        np.add(values, offset, out=out, dtype=np.result_type(out.dtype, np.float32))


def _interpolate(
    image: Image,
    channel: int,
    to_index: PointMap,
    out: Array,
    known: Flags,
    workers: Workers,
    *,
    cubic: bool,
) -> None:
    """One channel into a plane of its own type. For integers, what is missing leaves `known`."""
    own, stored = image.known(channel), image.channels[channel]
    if out.dtype in SHORT_TYPES and (own is None or own.all()):
        pixels, (low, high) = np.ascontiguousarray(stored, out.dtype), _limits(out)
        low = 0 if low < 0 <= pixels.min() else low
        source = filters.volume(_prefiltered(pixels, to_index, out.shape, workers, cubic))
        how = (places_of(to_index, out.shape, workers), cubic, HALF_PIXEL, low, high)
        outputs = (filters.volume(out), filters.volume(known.view(np.uint8)))
        workers.share(kernels.warp_rounded, source, *how, *outputs, size=out.size)
        return
    offset = image.value_offset(channel)
    plane = image.plane(channel, offset=offset)
    values = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
    warp(plane, to_index, values, workers, cubic=cubic)
    if cubic and not offset and not np.fmin.reduce(plane, None) < 0:
        np.maximum(values, 0, out=values)
    store(values, offset, out, known)


def _holds(dtype: np.dtype[np.generic], value: float) -> bool:
    if dtype.kind == "f":
        return abs(value) <= float(np.finfo(dtype.name).max)
    limits = np.iinfo("u1" if dtype.kind == "b" else dtype.name)
    return value % 1 == 0 and limits.min <= value <= limits.max


def _mark(plane: Array, known: Flags, nodata: float) -> None:
    """Write the no-data value where pixels are missing, and not where a spline overshot onto it."""
    if plane.dtype.kind == "f":
        step = max(1e-6 * abs(nodata), float(np.finfo(plane.dtype.name).tiny))
        plane[plane == nodata] = nodata + (-step if nodata > 0 else step)
        plane[np.isnan(plane)] = nodata
        return
    value = int(nodata)
    plane[plane == value] = value + (1 if value < np.iinfo(plane.dtype).max else -1)
    plane[~known] = value


def warp(
    pixels: Pixels, to_index: PointMap, out: Pixels, workers: Workers, *, cubic: bool = True
) -> None:
    """Interpolate working pixels into `out`. Missing ones stay missing, and do not spread."""
    source, complete = pixels, filters.is_complete(pixels)
    if not complete:
        source = pixels.copy()
        filters.inpaint(source, workers)
    source = _prefiltered(source, to_index, out.shape, workers, cubic)
    sample(source, to_index, out, workers, cubic=cubic)
    if not complete:
        places = np.empty(out.shape, np.int32)
        sample(pixels, to_index, places, workers)
        out[~np.isfinite(pixels).take(places)] = np.nan


def aligned_planes(
    images: Sequence[Image],
    to_indices: Sequence[PointMap | None],
    channel: int | None,
    shape: Shape,
    workers: Workers,
    *,
    offset: float = 0.0,
) -> Pixels:
    """(n_images, *shape): `Image.grey` of each on one grid. One without channels gives its own."""
    planes = np.empty((len(images), *shape), np.float32)

    def load(index: int) -> None:
        image, to_index = images[index], to_indices[index]
        values = image.grey(channel if image.n_channels > 1 else None, offset=offset)
        if to_index is None:
            planes[index] = values
        else:
            warp(values, to_index, planes[index], workers)

    workers.map(load, range(len(images)))
    return planes


def sample(
    source: Pixels,
    to_index: PointMap,
    out: Array,
    workers: Workers,
    *,
    cubic: bool = False,
    margin: float = HALF_PIXEL,
) -> None:
    """Values into a float `out`, or the nearest pixels' flat indices into an integer one."""
    arguments = (places_of(to_index, out.shape, workers), cubic, margin, filters.volume(out))
    workers.share(kernels.warp, filters.volume(source), *arguments, size=out.size)


def _prefiltered(
    pixels: Array, to_index: PointMap, shape: Shape, workers: Workers, cubic: bool
) -> Array:
    """What is interpolated: spline coefficients, smoothed pixels, or the pixels as they are."""
    taps = _against_aliasing(to_index, shape)
    if cubic:
        taps = [np.convolve(each, SPLINE_TAPS) for each in taps]
    elif all(len(each) == 1 for each in taps):
        return pixels
    margin = kernels.SPLINE_MARGIN if cubic else 0
    return filters.correlate(pixels.astype(np.float32, copy=False), taps, workers, margin=margin)


def _against_aliasing(to_index: PointMap, shape: Shape) -> list[Floats]:
    """For each axis, a Gaussian that widens a source pixel to a larger output pixel."""
    taps = []
    for shrink in geometry.spacings(geometry.linearise(to_index, shape).T):
        sigma = math.sqrt((shrink**2 - 1) / 6) if shrink > 1.3 else 1e-3
        taps.append(filters.gaussian(sigma, min(round(3 * sigma), 4096)))
    return taps


def _limits(integers: Array) -> tuple[float, float]:
    """The lowest and highest floats that the array's type holds."""
    limits = np.iinfo(integers.dtype)
    return limits.min, limits.max if integers.itemsize < 8 else np.nextafter(float(limits.max), 0)
