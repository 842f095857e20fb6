"""Whole-image filters on working pixels, in 2-D and 3-D. Borders are mirrored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jrf import kernels
from jrf.core.arrays import Array, Floats, Indices, Pixels
from jrf.core.image import ALL_MISSING
from jrf.core.threads import SERIAL, Workers
from jrf.errors import InputError


@dataclass(frozen=True)
class Stretch:
    """How values become grey levels. ``benchmarks/fusion.py`` moves with these."""

    tail: float = 0.001  # the share of values at each end that is clipped
    sample: int = 65_536  # pixels, so that dozens of them lie in each tail


STRETCH = Stretch()

BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16
UNCHANGED = np.ones(1, np.float32)
GOLDEN = (5**0.5 - 1) / 2
SPREAD = np.array([0.8191725, 0.6710436, 0.5497005])  # its multiples fill a cube evenly


def volume(image: Array) -> Array:
    """The kernels' view of an image: a plane is a volume of depth 1."""
    return image if image.ndim == 3 else image[None]


def volumes(stack: Array) -> Array:
    """`volume` for each image along the first axis."""
    return stack if stack.ndim == 4 else stack[:, None]


def gaussian(sigma: float, reach: int) -> Floats:
    """Taps with a sum of 1, out to `reach` pixels on each side."""
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum())


def correlate(
    image: Pixels,
    taps: Sequence[ArrayLike],
    workers: Workers = SERIAL,
    *,
    steps: Sequence[int] = (1, 1, 1),
    margin: int = 0,
    least_known: float | None = None,
) -> Pixels:
    """Filter each axis with an odd number of taps, and keep every first or second pixel.

    The result starts `margin` pixels outside the image, and ends as far beyond it. With
    `least_known`, it is the weighted mean of the known pixels, and NaN unless they have more than
    that share of the weight.
    """
    taps = [np.asarray(each, np.float32) for each in taps]
    steps, least = steps[: image.ndim], -1 if least_known is None else least_known
    shape = [(n - 1) // step + 1 + 2 * margin for n, step in zip(image.shape, steps, strict=True)]
    planes = np.empty((len(image) if image.ndim == 3 else 1, *shape[-2:]), np.float32)
    arguments = (*taps[-2:], *steps[-2:], margin, margin, least, planes)
    workers.share(kernels.filter_planes, volume(image), *arguments, size=image.size)
    if image.ndim == 2:
        return planes.reshape(shape)
    # Along the depth, the volume is one plane whose rows are its slices.
    out = np.empty(shape, np.float32)
    arguments = (taps[0], UNCHANGED, steps[0], 1, margin, 0, least, out.reshape(1, len(out), -1))
    rows = planes.reshape(1, len(planes), -1)
    workers.share(kernels.filter_planes, rows, *arguments, size=planes.size)
    return out


def reduce(
    image: Pixels,
    workers: Workers = SERIAL,
    *,
    steps: Sequence[int] = (2, 2, 2),
    least_known: float | None = None,
) -> Pixels:
    """The pyramid's next level, whose pixel i lies on the image's pixel ``steps * i``."""
    taps = [BINOMIAL if step == 2 else UNCHANGED for step in steps[: image.ndim]]
    return correlate(image, taps, workers, steps=steps, least_known=least_known)


def add_expanded(
    coarse: Pixels, fine: Pixels, bounds: tuple[float, float], workers: Workers = SERIAL
) -> Pixels:
    """Interpolate a pyramid level, and add it to `fine` in place, within `bounds`."""
    workers.share(kernels.add_expanded, volume(coarse), *bounds, volume(fine), size=fine.size)
    return fine


def is_complete(image: Pixels) -> bool:
    """Whether every pixel is finite."""
    return kernels.all_finite(image.reshape(-1))


def inpaint(
    image: Pixels, workers: Workers = SERIAL, ground: tuple[int, Pixels] | None = None
) -> None:
    """Put a smooth continuation of the image in place of its missing pixels.

    `ground` is a level of the pyramid, and the values there for what is still missing at it.
    """
    if is_complete(image):
        return
    if ground and ground[0] == 0:
        np.copyto(image, ground[1], where=np.isnan(image))
    elif image.size == 1 and not ground:
        image[...] = 0
    else:
        coarse = reduce(image, workers, least_known=0)
        inpaint(coarse, workers, ground and (ground[0] - 1, ground[1]))
        workers.share(kernels.fill_expanded, volume(coarse), volume(image), size=image.size)


def robust_range(image: Array, tail: float, size: int = 4096) -> tuple[float, float]:
    """The values that cut off about a share `tail` at each end, by a sample of `size` pixels.

    Hot pixels cannot more than triple the range, however many there are beyond the tail. The two
    values are equal only if the image is constant, and NaN only if all of it is missing.
    """
    flat = image.ravel()
    low, high = range_of(flat[spread_places(flat.size - 2, size) + np.arange(3)[:, None]], tail)
    if not low < high:
        known = np.isfinite(image)
        return _quantiles(image if known.all() else image[known], 0)
    return low, high


def spread_places(count: int, most: int) -> Indices:
    """Indices below `count`: all of them, or `most` that fall in step with no row length."""
    if count <= most:
        return np.arange(count)
    turns = np.arange(most) * GOLDEN
    return np.asarray((turns - np.floor(turns)) * count, np.intp)


def range_of(neighbours: Pixels, tail: float) -> tuple[float, float]:
    """`robust_range` from a sample (3, n) of pixels that lie side by side."""
    before, here, after = neighbours
    low, high = _quantiles(here, tail)
    medians = np.maximum(np.minimum(before, after), np.minimum(np.maximum(before, after), here))
    core_low, core_high = _quantiles(medians, tail)
    if not (low < high and core_low < core_high):
        return low, high
    return max(low, 2 * core_low - core_high), min(high, 2 * core_high - core_low)


def _quantiles(values: Pixels, tail: float) -> tuple[float, float]:
    if tail:
        values = np.sort(values[np.isfinite(values)])
        cut = int(tail * values.size)
        values = values[[cut, -1 - cut]] if values.size >= 64 else values[:0]
    return (float(values.min()), float(values.max())) if values.size else (np.nan, np.nan)


def span_of(values: Array, *, stretch: bool) -> tuple[float, float]:
    """The values that stand for black and white."""
    if not np.isfinite(values.flat[0]) and not np.isfinite(values).any():
        raise InputError(ALL_MISSING)
    low, high = robust_range(values, STRETCH.tail, STRETCH.sample) if stretch else (0, 255)
    return nonempty_span(low, high)


def nonempty_span(low: float, high: float) -> tuple[float, float]:
    return low, high if high - low > 1e-35 else low + max(1, abs(low))


def to_levels(values: Array, span: tuple[float, float], out: Pixels | None = None) -> Pixels:
    """Values within a span as grey levels from 0 to 255. They are float32 or short integers."""
    out = np.empty(values.shape, np.float32) if out is None else out
    low, high = nonempty_span(*span)
    kernels.to_levels(values.ravel(), low, 255 / (high - low), out.reshape(-1))
    return out
