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

    Each parameter is also an attribute. ``np.asarray(image)`` gives the pixels.

    Parameters
    ----------
    pixels : array_like or LazyArray
        Real numbers. NaN and infinity are missing, as is what a masked array masks. A Dask or Zarr
        array is not read until it is needed, and becomes a `LazyArray`.
    affine : array_like of shape (ndim + 1, ndim + 1), optional
        From indices in array order to world coordinates. By default the world coordinates are the
        indices.
    channel_axis : int or None or "auto", default "auto"
        The axis of the channels, or None if there is none. With "auto", the last of three axes
        holds RGB or RGBA if its length is 3 or 4.
    rgb : bool, default False
        Whether the channels on a given `channel_axis` are RGB or RGBA. An alpha of 0 is missing.
    mask : array_like of bool, optional
        True where the pixels are usable, in the spatial shape.
    nodata : float, optional
        A value that marks a pixel as missing, if all of its channels have it.
    space : str, optional
        What the world coordinates are: "RAS" millimetres, "µm" in array order, or a map's CRS with
        x first. Images with different spaces cannot be registered to each other.
    header : Header, optional
        The metadata of the file that it came from.
    name : str, optional
        What messages and output files call it.
    path : Path, optional
        The file that holds exactly this image, if there is one.

    Raises
    ------
    InputError
        If the parts do not fit together, or a short axis could be either channels or depth.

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
        vars(self).update(zip(self.__dataclass_fields__, values, strict=True))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        channels = "" if self.channel_axis is None else f", {self.n_channels} channels"
        name = f" {self.name!r}" if self.name else ""
        return f"<jrf.Image{name} {' x '.join(map(str, self.shape))} {self.dtype}{channels}>"

    @property
    def channels(self) -> Array:
        """A view of the pixels as (n_channels, *shape). A lazy image is read whole."""
        pixels, axis = np.asarray(self.loaded().pixels), self.channel_axis
        return pixels[None] if axis is None else np.moveaxis(pixels, axis, 0)

    @property
    def shape(self) -> Shape:
        """The lengths of the spatial axes."""
        shape: Shape = self.pixels.shape
        axis = self.channel_axis
        return shape if axis is None else shape[:axis] + shape[axis + 1 :]

    @property
    def ndim(self) -> int:
        """The number of spatial axes: 2 or 3."""
        return len(self.affine) - 1

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type of the pixels."""
        dtype: np.dtype[np.generic] = self.pixels.dtype
        return dtype

    @property
    def n_channels(self) -> int:
        """The length of the channel axis, or 1 if there is none."""
        return 1 if self.channel_axis is None else int(self.pixels.shape[self.channel_axis])

    @property
    def is_lazy(self) -> bool:
        """Whether the pixels are a `LazyArray`, and so are not in memory."""
        return isinstance(self.pixels, LazyArray)

    @property
    def chunk_shape(self) -> Shape:
        """The spatial shape of a box that it is efficient to read; in memory, all of `shape`."""
        if not self.is_lazy:
            return self.shape
        return tuple(n for axis, n in enumerate(self.pixels.chunks) if axis != self.channel_axis)

    @property
    def usable(self) -> Flags | None:
        """True, in `shape`, where the mask, alpha and no-data value leave a pixel.

        It is None if there are none of those. NaN is not looked for. A lazy image is read whole.
        """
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
        """Where the pixels lie: the `shape`, `affine`, `space` and `name`."""
        return Grid(self.shape, self.affine, self.space, self.name)

    def changed(self, pixels: ArrayLike | LazyArray | None = None, **changes: Any) -> "Image":
        """Make an image like this one, with other pixels or parameters.

        Parameters
        ----------
        pixels : array_like or LazyArray, optional
            The new pixels. By default, the same ones.
        **changes
            Other parameters of `Image`.

        Returns
        -------
        image : Image
            It keeps the rest, except for `path`, which is None unless it is given.

        Examples
        --------
        >>> Image(np.zeros((4, 6)), name="dark").changed(np.ones((4, 6), np.uint8))
        <jrf.Image 'dark' 4 x 6 uint8>
        """
        kept = {key: getattr(self, key) for key in self.__dataclass_fields__ if key != "pixels"}
        return Image(self.pixels if pixels is None else pixels, **{**kept, "path": None, **changes})

    def cropped(self, box: Box) -> "Image":
        """Take a part of the image into memory.

        Parameters
        ----------
        box : tuple of slice
            One slice for each spatial axis.

        Returns
        -------
        part : Image
            With all channels, as a view if it can be. Its affine is not moved.

        Examples
        --------
        >>> Image(np.zeros((40, 60, 3))).cropped(np.s_[0:10, 20:25])
        <jrf.Image 10 x 5 float64, 3 channels>
        """
        pixels, part = self.pixels[self._laid_out(box, slice(None))], object.__new__(Image)
        mask = _unmasked(pixels, self.channel_axis, None if self.mask is None else self.mask[box])
        vars(part).update(vars(self), pixels=np.asarray(pixels), mask=mask, path=None)
        return part

    def chunks(self) -> Iterator[Box]:
        """List boxes that cover the image, and that it is efficient to read one at a time.

        Returns
        -------
        boxes : iterator of tuple of slice
            Each has one slice for each spatial axis, as `cropped` takes it.
        """
        most = CHUNKING.least_read / self.n_channels
        return lazy.boxes(self.shape, lazy.grown(self.chunk_shape, self.shape, most))

    def loaded(self) -> "Image":
        """Read the image into memory.

        Returns
        -------
        image : Image
            One that is not lazy: this one, if it is in memory already.
        """
        if not self.is_lazy:
            return self
        check_shape(self.shape, 1)
        return self.changed(self.pixels.whole(), path=self.path)

    def deferred(self) -> "Image":
        """Wrap the image as a lazy one.

        Returns
        -------
        image : Image
            One whose pixels are a `LazyArray`: this one, if it is lazy already.
        """
        return self if self.is_lazy else self.changed(LazyArray.over(self.pixels), path=self.path)

    def computed(
        self,
        grid: Grid,
        make: Callable[[Box], "Image"],
        chunk: Shape | None = None,
        *,
        labels: bool = False,
    ) -> "Image":
        """Make a lazy image with this one's type, channels and metadata.

        Parameters
        ----------
        grid : Grid
            The new image's shape, affine and space.
        make : callable
            ``make(box)`` gives the `Image` in a box, which has one slice for each spatial axis.
        chunk : tuple of int, optional
            The spatial shape of a box that it is efficient to make. By default, the whole grid.
        labels : bool, default False
            Whether its values must never be averaged.

        Returns
        -------
        image : Image
            It calls `make` each time that a part of it is read.

        Examples
        --------
        >>> image = Image(np.ones((4, 6)))
        >>> double = image.computed(image.grid, lambda box: Image(2 * image.pixels[box]))
        >>> double.is_lazy, double.pixels[0, :2].tolist()
        (True, [2.0, 2.0])
        """
        axis = self.channel_axis

        def read(index: Box) -> Array:
            part = make(tuple(each for place, each in enumerate(index) if place != axis))
            pixels: Array = part.pixels
            if part.mask is not None:
                hidden = ~part.mask if axis is None else np.expand_dims(~part.mask, axis)
                pixels = np.ma.masked_array(pixels, np.broadcast_to(hidden, pixels.shape))
            return pixels if axis is None else pixels[(slice(None),) * axis + (index[axis],)]

        shape = self._laid_out(grid.shape, self.n_channels)
        chunks = self._laid_out(chunk or grid.shape, self.n_channels)
        pixels = LazyArray(shape, self.dtype.newbyteorder("="), read, chunks, labels=labels)
        return self.changed(pixels, affine=grid.affine, space=grid.space, mask=None)

    def blank(self, shape: Shape) -> "Image":
        """Allocate an image with this one's type and channel axis.

        Parameters
        ----------
        shape : tuple of int
            The new spatial shape.

        Returns
        -------
        image : Image
            Its pixels are not set, and it has none of this one's metadata.
        """
        pixels = np.empty(self._laid_out(shape, self.n_channels), self.dtype.newbyteorder("="))
        return Image(pixels, channel_axis=self.channel_axis)

    def grey(self, channel: int | None = None, *, offset: float = 0.0) -> Pixels:
        """Give one value for each pixel, as float32.

        Parameters
        ----------
        channel : int, optional
            The channel to take. By default, the luminance of RGB or the mean of other channels.
        offset : float, default 0
            It is subtracted from types of 32 bits or more, before they are rounded to float32. Take
            it from `value_offset`, which is 0 for shorter types.

        Returns
        -------
        grey : ndarray of float32, shape `shape`
            In the pixels' units, and NaN where `usable` is false. It may be the pixels themselves,
            so do not write to it.

        Examples
        --------
        >>> Image(np.uint8([[5, 0], [7, 9]]), nodata=0).grey().tolist()
        [[5.0, nan], [7.0, 9.0]]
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
        """Find an `offset` for `grey` that keeps the detail of values too large for float32.

        Parameters
        ----------
        channel : int, optional
            The channel to look at. By default, the first.

        Returns
        -------
        offset : float
            The median of a sample, if that is far larger than the sample's range. Otherwise 0, as
            it always is for float32 and shorter types.

        Examples
        --------
        >>> image = Image(1e9 + np.array([[0, 1], [1, 2]]))
        >>> image.grey(offset=image.value_offset()).tolist()
        [[-1.0, 0.0], [0.0, 1.0]]
        """
        if self.dtype.itemsize < 4 or self.dtype.char == "f":
            return 0.0
        sample = self.sample(channel or 0)
        if not sample.size:
            return 0.0
        middle = float(np.median(sample))
        return middle if abs(middle) > 16 * np.ptp(sample) else 0.0

    def sample(self, channel: int = 0) -> Floats:
        """Take some of the values that are not missing.

        Parameters
        ----------
        channel : int, default 0
            The channel to take them from.

        Returns
        -------
        values : ndarray of float64, shape (n_values,)
            From a coarse lattice over the image, or from the middle of a lazy one. It may be empty.
        """
        middle = tuple(slice(n // 2, n // 2 + 32) for n in self.shape)
        whole = self.cropped(middle) if self.is_lazy else self
        count = 32 if self.ndim == 2 else 12
        part = whole.cropped(tuple(slice(None, None, n // count + 1) for n in whole.shape))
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
