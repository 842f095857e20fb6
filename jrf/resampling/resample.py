"""The one resampler: an image's pixels on another grid."""

import math
from typing import Literal

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Array, Flags, Floats, Pixels, Shape
from jrf.core.image import Grid, Image
from jrf.core.threads import Workers
from jrf.geometry import PointMap
from jrf.resampling.places import places_of

Interpolation = Literal["cubic", "linear", "nearest", "label"]

HALF_PIXEL = 0.5  # a pixel covers this much beyond its centre
SHORT_TYPES = (np.uint8, np.int16, np.uint16)  # which a kernel reads and writes as they are
# The inverse of the cubic B-spline's filter decays as (sqrt 3 - 2)^|k|, to 2e-6 at 10 pixels.
SPLINE_TAPS = (3**0.5 - 2) ** np.abs(np.arange(-10, 11))
SPLINE_TAPS /= SPLINE_TAPS.sum()
SPLINE_RADIUS = len(SPLINE_TAPS) // 2 + kernels.SPLINE_MARGIN  # how far beyond a point it looks


def resample(
    image: Image,
    to_index: PointMap,
    grid: Grid,
    workers: Workers,
    interpolation: Interpolation = "cubic",
) -> Image:
    """The image on a grid, in its own type. `to_index` leads from that grid's indices to its own.

    What falls outside the image or on a missing pixel gets the no-data value. Without one it is
    NaN, or else 0 and false in the mask.
    """
    out = image.blank(grid.shape)
    shape, dtype = out.shape, out.dtype
    known, usable = np.ones(shape, bool), image.usable
    if interpolation in ("nearest", "label") or dtype.kind == "b":
        places = np.empty(shape, np.int32)
        sample(np.empty(image.shape, np.float32), to_index, places, workers)
        known = places >= 0 if usable is None else (places >= 0) & usable.take(places)
        blank = np.array(np.nan if dtype.kind == "f" else 0, dtype)
        for source, target in zip(image.channels, out.channels, strict=True):
            target[...] = np.where(known, source.take(places), blank)
    else:
        cubic = interpolation == "cubic"
        for channel, target in enumerate(out.channels):
            plane = target if target.flags.c_contiguous else np.empty(shape, dtype)
            _interpolate(image, channel, to_index, plane, known, workers, cubic=cubic)
            if plane is not target:
                target[...] = plane
    return assembled(image, out, known, affine=grid.affine, space=grid.space)


def assembled(source: Image, out: Image, known: Flags, **changes: object) -> Image:
    """New pixels with a source's metadata, and what is missing marked as their type allows."""
    nodata = source.nodata
    if nodata is not None and not _mark(out, known, nodata):
        nodata = None
    mask = None if out.dtype.kind == "f" or nodata is not None or known.all() else known
    return source.changed(out.pixels, mask=mask, nodata=nodata, **changes)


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
    if out.dtype in SHORT_TYPES and image.usable is None:
        pixels = np.ascontiguousarray(image.channels[channel], out.dtype)
        source = filters.volume(_prefiltered(pixels, to_index, out.shape, workers, cubic))
        how = (places_of(to_index, out.shape, workers), cubic, HALF_PIXEL, *_limits(out))
        outputs = (filters.volume(out), filters.volume(known.view(np.uint8)))
        workers.share(kernels.warp_rounded, source, *how, *outputs, size=out.size)
        return
    offset = image.value_offset(channel)
    values = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
    warp(image.grey(channel, offset=offset), to_index, values, workers, cubic=cubic)
    store(values, offset, out, known)


def _mark(image: Image, known: Flags, nodata: float) -> bool:
    """Write the no-data value where pixels are missing, and nowhere else, if the type has it."""
    if image.dtype.kind == "f":
        if abs(nodata) > np.finfo(image.dtype.name).max:
            return False
        image.pixels[np.isnan(image.pixels)] = nodata
        return True
    if image.dtype.kind == "b" or nodata % 1 != 0:
        return False
    limits = np.iinfo(image.dtype.name)
    if not limits.min <= nodata <= limits.max:
        return False
    chance = known & (image.channels == nodata).all(0)  # where a spline overshot onto it
    image.channels[:, chance] = int(nodata) + (1 if nodata < limits.max else -1)
    image.channels[:, ~known] = int(nodata)
    return True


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
