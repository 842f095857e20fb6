"""Pixels, with their geometry, channels and missing values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jrf.core import lazy
from jrf.core.arrays import Array, Box, Flags, Floats, Pixels, Shape
from jrf.core.lazy import LazyArray
from jrf.core.limits import check_shape, checked_affine
from jrf.core.settings import CHUNKING
from jrf.errors import InputError

SHORTEST_AXIS = 8  # anything shorter may be channels
ALL_MISSING = "All of its pixels are missing. Check its values, its mask and its alpha."
LUMINANCE = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Header:
    """What a file said besides its pixels and geometry. Only its own format can write it back."""

    format: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an image's pixels lie."""

    shape: Shape
    affine: Floats
    space: str | None = None
    name: str | None = None


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Image:
    """An image with 2 or 3 spatial axes, and perhaps a channel axis. The pixels are not copied.

    Parameters
    ----------
    pixels
        Real numbers. NaN and infinity are missing, as is what a masked array masks. A Dask or Zarr
        array is not read until it is needed, and becomes a `LazyArray`.
    affine
        (ndim + 1, ndim + 1), from indices in array order to world coordinates. By default the
        world coordinates are the indices.
    channel_axis
        The axis of the channels, or None if there is none. By default, the last of three axes
        holds RGB or RGBA if its length is 3 or 4.
    rgb
        Whether the channels on a given `channel_axis` are RGB or RGBA. An alpha of 0 is missing.
    mask
        True where the pixels are usable, in the spatial shape.
    nodata
        A value that marks a pixel as missing, if all of its channels have it.
    space
        What the world coordinates are: "RAS" millimetres, "µm" in array order, or a map's CRS with
        x first. Images with different spaces cannot be registered to each other.
    header
        The metadata of the file that it came from.
    name
        What messages and output files call it.
    path
        The file that holds exactly this image, if there is one.

    Examples
    --------
    >>> bands = Image(np.zeros((5, 40, 60)), channel_axis=0)
    >>> bands.shape, bands.n_channels
    ((40, 60), 5)
    """

    pixels: Any  # a NumPy array or a LazyArray
    affine: Floats
    channel_axis: int | None
    rgb: bool
    mask: Flags | None
    nodata: float | None
    space: str | None
    header: Header | None
    name: str | None
    path: Path | None

    def __init__(
        self,
        pixels: ArrayLike | LazyArray,
        *,
        affine: ArrayLike | None = None,
        channel_axis: int | Literal["auto"] | None = "auto",
        rgb: bool = False,
        mask: ArrayLike | None = None,
        nodata: float | None = None,
        space: str | None = None,
        header: Header | None = None,
        name: str | None = None,
        path: Path | None = None,
    ) -> None:
        array = _as_array(pixels)
        if array.dtype.kind not in "biuf":
            raise InputError(
                f"The pixels are of type {array.dtype}. Give an array of real numbers."
            )
        if channel_axis == "auto":
            channel_axis = _colour_axis(array.shape)
            rgb = rgb or channel_axis is not None
        elif channel_axis is not None:
            if channel_axis not in range(-array.ndim, array.ndim):
                raise InputError(f"channel_axis is {channel_axis!r}, for the shape {array.shape}.")
            channel_axis %= array.ndim
        if rgb and (channel_axis is None or array.shape[channel_axis] not in (3, 4)):
            raise InputError(f"RGB needs 3 or 4 channels, but the shape is {array.shape}.")
        shape = tuple(n for axis, n in enumerate(array.shape) if axis != channel_axis)
        check_shape(shape, array.size, held=not isinstance(array, LazyArray))
        usable = None if mask is None else _checked_mask(mask, shape)
        usable = _unmasked(pixels, channel_axis, usable)
        matrix = np.eye(len(shape) + 1) if affine is None else checked_affine(affine, len(shape))
        nodata = None if nodata is None else float(nodata)
        if not all(isinstance(each, str | None) for each in (space, name)):
            raise InputError(f"The space is {space!r} and the name {name!r}. Give texts.")
        values = (array, matrix, channel_axis, rgb, usable, nodata, space, header, name, path)
        for key, value in zip(self.__dataclass_fields__, values, strict=True):
            object.__setattr__(self, key, value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        channels = "" if self.channel_axis is None else f", {self.n_channels} channels"
        name = f" {self.name!r}" if self.name else ""
        return f"<jrf.Image{name} {' x '.join(map(str, self.shape))} {self.dtype}{channels}>"

    @property
    def channels(self) -> Array:
        """A view of the pixels as (n_channels, *shape). A lazy image is read whole."""
        pixels: Array = np.asarray(self.loaded().pixels)
        return (
            pixels[None] if self.channel_axis is None else np.moveaxis(pixels, self.channel_axis, 0)
        )

    @property
    def shape(self) -> Shape:
        """The lengths of the spatial axes."""
        shape: Shape = self.pixels.shape
        axis = self.channel_axis
        return shape if axis is None else shape[:axis] + shape[axis + 1 :]

    @property
    def ndim(self) -> int:
        return len(self.affine) - 1

    @property
    def dtype(self) -> np.dtype[np.generic]:
        dtype: np.dtype[np.generic] = self.pixels.dtype
        return dtype

    @property
    def n_channels(self) -> int:
        return 1 if self.channel_axis is None else int(self.pixels.shape[self.channel_axis])

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.pixels, LazyArray)

    @property
    def chunk_shape(self) -> Shape:
        """A box that it is efficient to read."""
        if not self.is_lazy:
            return self.shape
        return tuple(n for axis, n in enumerate(self.pixels.chunks) if axis != self.channel_axis)

    @property
    def usable(self) -> Flags | None:
        """What the mask, alpha and no-data value leave, or None if there are none."""
        if self.is_lazy:
            return self.loaded().usable
        parts = [] if self.mask is None else [self.mask]
        if self.rgb and self.n_channels == 4:
            parts.append(self.channels[3] > 0)
        if self.nodata is not None:
            with np.errstate(over="ignore"):
                parts.append((self.channels != self.nodata).any(0))
        return reduce(np.logical_and, parts) if parts else None

    @property
    def grid(self) -> Grid:
        return Grid(self.shape, self.affine, self.space, self.name)

    def changed(self, pixels: ArrayLike | LazyArray | None = None, **changes: Any) -> "Image":
        """The image with other pixels, or with other values for some of its parameters."""
        kept = {key: getattr(self, key) for key in self.__dataclass_fields__ if key != "pixels"}
        return Image(self.pixels if pixels is None else pixels, **{**kept, "path": None, **changes})

    def cropped(self, box: Box) -> "Image":
        """A part in memory, which is a view if it can be. Its affine is not moved."""
        pixels, part = self.pixels[self._laid_out(box, slice(None))], object.__new__(Image)
        mask = _unmasked(pixels, self.channel_axis, None if self.mask is None else self.mask[box])
        vars(part).update(vars(self), pixels=np.asarray(pixels), mask=mask, path=None)
        return part

    def chunks(self) -> Iterator[Box]:
        """Boxes that cover it, and that it is efficient to read one at a time."""
        most = CHUNKING.least_read / self.n_channels
        return lazy.boxes(self.shape, lazy.grown(self.chunk_shape, self.shape, most))

    def loaded(self) -> "Image":
        """The image in memory."""
        if not self.is_lazy:
            return self
        check_shape(self.shape, 1)
        return self.changed(self.pixels.whole(), path=self.path)

    def deferred(self) -> "Image":
        """The image as a lazy one."""
        return self if self.is_lazy else self.changed(LazyArray.over(self.pixels), path=self.path)

    def computed(
        self,
        grid: Grid,
        make: Callable[[Box], "Image"],
        chunk: Shape | None = None,
        *,
        labels: bool = False,
    ) -> "Image":
        """A lazy image on a grid, with this one's type and metadata. `make` gives any box of it."""
        axis = self.channel_axis

        def read(index: Box) -> Array:
            part = make(tuple(each for place, each in enumerate(index) if place != axis))
            pixels: Array = part.pixels
            if part.mask is not None:
                hidden = ~part.mask if axis is None else np.expand_dims(~part.mask, axis)
                pixels = np.ma.masked_array(pixels, np.broadcast_to(hidden, pixels.shape))
            return pixels if axis is None else pixels[(slice(None),) * axis + (index[axis],)]

        shape, chunks = (
            self._laid_out(x, self.n_channels) for x in (grid.shape, chunk or grid.shape)
        )
        pixels = LazyArray(shape, self.dtype.newbyteorder("="), read, chunks, labels=labels)
        return self.changed(pixels, affine=grid.affine, space=grid.space, mask=None)

    def blank(self, shape: Shape) -> "Image":
        """Unset pixels of this type and these channels, in another spatial shape."""
        pixels = np.empty(self._laid_out(shape, self.n_channels), self.dtype.newbyteorder("="))
        return Image(pixels, channel_axis=self.channel_axis)

    def grey(self, channel: int | None = None, *, offset: float = 0.0) -> Pixels:
        """One channel, or else the luminance or channel mean, less `offset`; NaN where missing.

        The result may be the pixels themselves, so it must not be written to.
        """
        if self.is_lazy:
            return self.loaded().grey(channel, offset=offset)
        channels = self.channels
        if channel is not None or len(channels) == 1:
            grey = _single(channels[channel or 0], offset)
        else:
            weights = LUMINANCE if self.rgb else [1 / len(channels)] * len(channels)
            grey = np.zeros(self.shape, np.float32)
            with np.errstate(invalid="ignore"):
                for weight, plane in zip(weights, channels, strict=False):
                    grey += np.float32(weight) * _single(plane, offset)
        usable = self.usable
        return grey if usable is None else np.where(usable, grey, np.float32("nan"))

    def value_offset(self, channel: int | None = None) -> float:
        """An `offset` for `grey` that keeps the detail of values too large for float32."""
        if self.dtype.itemsize < 4 or self.dtype.char == "f":
            return 0.0
        sample = self.sample(channel or 0)
        if not sample.size:
            return 0.0
        middle = float(np.median(sample))
        return middle if abs(middle) > 16 * np.ptp(sample) else 0.0

    def sample(self, channel: int = 0) -> Floats:
        """Some of the values that are not missing. Those of a lazy image are from its middle."""
        whole = (
            self.cropped(tuple(slice(n // 2, n // 2 + 32) for n in self.shape))
            if self.is_lazy
            else self
        )
        steps = tuple(
            slice(None, None, n // (32 if self.ndim == 2 else 12) + 1) for n in whole.shape
        )
        part = whole.cropped(steps)
        values, usable = part.channels[channel], part.usable
        with np.errstate(over="ignore"):
            sample = (values if usable is None else values[usable]).astype(float)
        return np.asarray(sample[np.isfinite(sample)])

    def _laid_out(self, spatial: tuple[Any, ...], channels: Any) -> tuple[Any, ...]:
        axis = self.channel_axis
        return tuple(spatial) if axis is None else (*spatial[:axis], channels, *spatial[axis:])


def _as_array(pixels: Any) -> Array | LazyArray:
    if isinstance(pixels, LazyArray):
        return pixels
    if getattr(pixels, "chunks", None):
        return LazyArray.over(pixels)
    try:
        return np.asarray(pixels)
    except ValueError as error:
        raise InputError(f"The pixels do not form an array. {error}") from error


def _unmasked(pixels: object, channel_axis: int | None, mask: Flags | None) -> Flags | None:
    """What a mask leaves, less what a masked array hides."""
    if not isinstance(pixels, np.ma.MaskedArray) or not pixels.mask.any():
        return mask
    hidden = np.ma.getmaskarray(pixels)
    seen = np.asarray(~hidden.any(() if channel_axis is None else channel_axis))
    return seen if mask is None else mask & seen


def _single(plane: Array, offset: float) -> Pixels:
    if plane.dtype.itemsize < 4:
        return plane.astype(np.float32, order="C")
    with np.errstate(over="ignore"):
        if offset:
            return np.subtract(plane, offset, out=np.empty(plane.shape, np.float32), dtype=float)
        return np.require(plane, np.float32, ["C", "A"])


def _colour_axis(shape: Shape) -> int | None:
    if len(shape) != 3:
        return None
    if shape[-1] in (3, 4):
        return 2
    if min(shape) < SHORTEST_AXIS:
        raise InputError(
            f"In the shape {shape}, the short axis could be channels or depth. Say which with "
            "jrf.Image(array, channel_axis=...), where None means a volume."
        )
    return None


def _checked_mask(mask: ArrayLike, shape: Shape) -> Flags:
    usable = np.asarray(mask)
    if usable.shape != shape:
        raise InputError(f"The mask has the shape {usable.shape}, and the image {shape}.")
    return usable.astype(bool, copy=False)


def all_eight_bit(images: Sequence[Image]) -> bool:
    return all(image.dtype == np.uint8 for image in images)
