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
    """View an image as the kernels do: a plane is a volume of depth 1.

    Parameters
    ----------
    image : ndarray, 2-D or 3-D
        A plane or a volume.

    Returns
    -------
    volume : ndarray, shape (depth, rows, columns)
        It shares the image's memory.

    Examples
    --------
    >>> volume(np.zeros((4, 6))).shape
    (1, 4, 6)
    """
    return image if image.ndim == 3 else image[None]


def volumes(stack: Array) -> Array:
    """View each image of a stack as a `volume`.

    Parameters
    ----------
    stack : ndarray, shape (n_images, *shape)
        Planes or volumes.

    Returns
    -------
    volumes : ndarray, shape (n_images, depth, rows, columns)
        It shares the stack's memory.

    Examples
    --------
    >>> volumes(np.zeros((2, 4, 6))).shape
    (2, 1, 4, 6)
    """
    return stack if stack.ndim == 4 else stack[:, None]


def gaussian(sigma: float, reach: int) -> Floats:
    """Make the taps of a Gaussian filter.

    Parameters
    ----------
    sigma : float
        The standard deviation, in pixels.
    reach : int
        The radius, in pixels.

    Returns
    -------
    taps : ndarray of float64, shape (2 * reach + 1,)
        With a sum of 1.

    Examples
    --------
    >>> gaussian(1, 1).round(3).tolist()
    [0.274, 0.452, 0.274]
    """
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
    """Apply a separable filter, and keep every first or second pixel.

    Parameters
    ----------
    image : ndarray of float32, 2-D or 3-D
        C-contiguous, with NaN where missing.
    taps : sequence of array_like
        For each axis, an odd number of taps. They are not flipped.
    workers : Workers, optional
        The threads to use. By default, only the caller's.
    steps : sequence of int, default (1, 1, 1)
        1 or 2 for each axis. A plane uses the first two.
    margin : int, default 0
        The result starts this many pixels outside the image, and ends as far beyond it.
    least_known : float, optional
        If given, the result is the weighted mean of the known pixels, and NaN unless they have more
        than this share of the weight. Otherwise NaN spreads.

    Returns
    -------
    filtered : ndarray of float32
        An axis of length n becomes one of ``(n - 1) // step + 1 + 2 * margin``.

    Examples
    --------
    >>> correlate(np.float32([[0, 0, 4, 0, 0]]), [[1], [0.25, 0.5, 0.25]]).tolist()
    [[0.0, 1.0, 2.0, 1.0, 0.0]]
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


def smooth(image: Pixels, sigma: float, workers: Workers = SERIAL) -> Pixels:
    """Apply a Gaussian filter, with mirrored borders.

    Parameters
    ----------
    image : ndarray of float32
        2-D or 3-D, and C-contiguous.
    sigma : float
        In pixels. The filter reaches three times as far.
    workers : Workers, optional
        The threads to use.

    Returns
    -------
    smoothed : ndarray of float32
        Of the same shape.

    Examples
    --------
    >>> round(float(smooth(np.pad(np.ones((1, 1), "f4"), 5), 1)[5, 5]), 2)
    0.16
    """
    return correlate(image, [gaussian(sigma, max(round(3 * sigma), 1))] * image.ndim, workers)


def reduce(
    image: Pixels,
    workers: Workers = SERIAL,
    *,
    steps: Sequence[int] = (2, 2, 2),
    least_known: float | None = None,
) -> Pixels:
    """Make the next level of a Gaussian pyramid, with the taps (1, 4, 6, 4, 1) / 16.

    Parameters
    ----------
    image : ndarray of float32, 2-D or 3-D
        C-contiguous, with NaN where missing.
    workers : Workers, optional
        The threads to use. By default, only the caller's.
    steps : sequence of int, default (2, 2, 2)
        2 for an axis to smooth and halve, or 1 for one to leave. A plane uses the first two.
    least_known : float, optional
        As in `correlate`.

    Returns
    -------
    coarse : ndarray of float32
        Its pixel i lies on the image's pixel ``steps * i``.

    Examples
    --------
    >>> ramp = np.tile(np.arange(9, dtype=np.float32), (4, 1))
    >>> reduce(ramp).shape, reduce(ramp)[0, 1:4].tolist()
    ((2, 5), [2.0, 4.0, 6.0])
    """
    taps = [BINOMIAL if step == 2 else UNCHANGED for step in steps[: image.ndim]]
    return correlate(image, taps, workers, steps=steps, least_known=least_known)


def add_expanded(
    coarse: Pixels, fine: Pixels, bounds: tuple[float, float], workers: Workers = SERIAL
) -> Pixels:
    """Interpolate a pyramid level, and add it to the next finer one in place.

    Parameters
    ----------
    coarse : ndarray of float32
        With the shape that `reduce` gives for `fine`.
    fine : ndarray of float32, 2-D or 3-D
        C-contiguous. It is changed.
    bounds : (float, float)
        The sum is clipped to these.
    workers : Workers, optional
        The threads to use. By default, only the caller's.

    Returns
    -------
    fine : ndarray of float32
        The same array.

    Examples
    --------
    >>> coarse, fine = np.full((2, 2), 10, np.float32), np.float32([[0, 1, 2, 250]] * 4)
    >>> add_expanded(coarse, fine, (0, 255))[0].tolist()
    [10.0, 11.0, 12.0, 255.0]
    """
    workers.share(kernels.add_expanded, volume(coarse), *bounds, volume(fine), size=fine.size)
    return fine


def is_complete(image: Pixels) -> bool:
    """Say whether no pixel is missing.

    Parameters
    ----------
    image : ndarray of float32
        C-contiguous, of any shape.

    Returns
    -------
    complete : bool
        Whether every pixel is finite.

    Examples
    --------
    >>> is_complete(np.float32([[1, 2]])), is_complete(np.float32([[1, np.nan]]))
    (True, False)
    """
    return kernels.all_finite(image.reshape(-1))


def inpaint(
    image: Pixels, workers: Workers = SERIAL, ground: tuple[int, Pixels] | None = None
) -> None:
    """Put a smooth continuation of the image in place of its missing pixels.

    Parameters
    ----------
    image : ndarray of float32, 2-D or 3-D
        C-contiguous, with NaN where missing.
        It is changed in place. If all of it is missing and there is no `ground`, it becomes 0.
    workers : Workers, optional
        The threads to use. By default, only the caller's.
    ground : (int, ndarray of float32), optional
        A level of the pyramid, and the values there for what is still missing at it.

    Examples
    --------
    >>> image = np.full((8, 8), 5, np.float32)
    >>> image[2:5, 2:5] = np.nan
    >>> inpaint(image)
    >>> round(float(image[3, 3]), 3)
    5.0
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
    """Find the range of an image's values, without its outliers.

    Hot pixels cannot more than triple the range, however many there are beyond the tail.

    Parameters
    ----------
    image : ndarray
        Of any shape. What is not finite is left out.
    tail : float
        About this share of the values is cut off at each end.
    size : int, default 4096
        How many pixels to sample.

    Returns
    -------
    low, high : float
        In the image's units. They are equal only if the image is constant, and NaN only if all of
        it is missing.

    Examples
    --------
    >>> image = np.linspace(0, 100, 2500, dtype=np.float32).reshape(50, 50)
    >>> image[25, 25] = 1e6
    >>> [round(value) for value in robust_range(image, 0.01)]
    [1, 99]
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
    """Find the values that stand for black and white.

    Parameters
    ----------
    values : ndarray
        An image, of any shape.
    stretch : bool
        Whether to take its `robust_range`, with tails of 0.1%. Otherwise it is 0 to 255.

    Returns
    -------
    low, high : float
        `high` is above `low`, even for a constant image.

    Raises
    ------
    InputError
        If no value is finite.

    Examples
    --------
    >>> span_of(np.float32([[2, 3], [4, 7]]), stretch=True)
    (2.0, 7.0)
    """
    if not np.isfinite(values.flat[0]) and not np.isfinite(values).any():
        raise InputError(ALL_MISSING)
    low, high = robust_range(values, STRETCH.tail, STRETCH.sample) if stretch else (0, 255)
    return nonempty_span(low, high)


def nonempty_span(low: float, high: float) -> tuple[float, float]:
    return low, high if high - low > 1e-35 else low + max(1, abs(low))


def to_levels(values: Array, span: tuple[float, float], out: Pixels | None = None) -> Pixels:
    """Map values linearly onto grey levels from 0 to 255.

    Parameters
    ----------
    values : ndarray of float32 or of short integers
        An image, of any shape.
    span : (float, float)
        The values that become 0 and 255. Those beyond them are clipped.
    out : ndarray of float32, optional
        C-contiguous and shaped like `values`, to write to. It may be `values`.

    Returns
    -------
    levels : ndarray of float32, shaped like `values`
        Not rounded, and NaN where a value is not finite.

    Examples
    --------
    >>> to_levels(np.float32([-1, 0.5, 2, np.inf]), (0, 1)).tolist()
    [0.0, 127.5, 255.0, nan]
    """
    out = np.empty(values.shape, np.float32) if out is None else out
    low, high = nonempty_span(*span)
    kernels.to_levels(values.ravel(), low, 255 / (high - low), out.reshape(-1))
    return out


def directions(image: Pixels, *, centred: bool = True) -> Pixels:
    """Edge directions without sign or contrast, which different sensors share.

    Parameters
    ----------
    image : ndarray of float32, 2-D or 3-D
        With a range of about 1. NaN is missing, and gives 0 within 2 pixels. So does the border.
    centred : bool, default True
        Whether to take off the mean direction nearby, which any two stripes would share.

    Returns
    -------
    field : ndarray of float32, shape (2 or 5, *image.shape)
        The gradient's outer product less its trace, over the gradient's usual size nearby. In 2-D
        that is the sine and the cosine of twice its angle.

    Examples
    --------
    >>> image = np.float32(np.arange(20) > 9) * np.ones((20, 1), np.float32)
    >>> bool(np.allclose(directions(image), directions(1 - image), atol=0.01))
    True
    """
    field = np.empty((2 if image.ndim == 2 else 5, *image.shape), np.float32)
    kernels.orientation_field(volume(image), 15 if image.ndim == 2 else 7, centred, volumes(field))
    for axis in range(1, field.ndim):  # edges there seem to run along the border, in any image
        field.swapaxes(0, axis)[:: max(field.shape[axis] - 1, 1)] = 0
    return field


def local_maximum(image: Array) -> Array:
    """The largest value within one pixel, for every pixel that is not on the border.

    Examples
    --------
    >>> local_maximum(np.arange(12).reshape(3, 4)).tolist()
    [[10, 11]]
    """
    for axis in range(image.ndim):
        along = image.swapaxes(0, axis)
        image = np.maximum(np.maximum(along[:-2], along[2:]), along[1:-1]).swapaxes(0, axis)
    return image
