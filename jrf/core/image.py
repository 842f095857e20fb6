"""Pixels, with their geometry, channels and missing values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jrf.core import data_arrays, lazy
from jrf.core.arrays import Array, Box, Flags, Floats, Pixels, Shape
from jrf.core.grid import Grid
from jrf.core.lazy import LazyArray
from jrf.core.limits import check_shape, checked_affine
from jrf.core.meaning import UNSTATED, Meaning
from jrf.core.settings import CHUNKING
from jrf.errors import InputError

SHORTEST_AXIS = 8  # anything shorter may be channels
ALL_MISSING = "All of its pixels are missing. Check its values, its mask and its alpha."
LUMINANCE = (0.299, 0.587, 0.114)
MEANING_PARTS = ("rgb", "nodata", "space", "anchors")  # that are parameters of their own


@dataclass(frozen=True)
class Header:
    """What a file said besides its pixels and their meaning. Only its own format writes it back.

    Attributes
    ----------
    format : str
        A name by which a format knows its own headers.
    fields : mapping
        Anything. jrf itself looks only for "stage", a tile's position in µm by "X", "Y" and "Z",
        and for "partial", which is true if a copy of the file would not be this image.

    Examples
    --------
    >>> Image(np.zeros((4, 6)), header=Header("mine", {"gain": 2})).changed().header.fields
    {'gain': 2}
    """

    format: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Image:
    """An image with 2 or 3 spatial axes, and perhaps a channel axis. The pixels are not copied.

    Each parameter is also an attribute, and `rgb`, `nodata`, `space` and `anchors` are parts of
    `meaning`. ``np.asarray(image)`` gives the pixels.

    Parameters
    ----------
    pixels : array_like or LazyArray
        Real numbers. NaN and infinity are missing, as is what a masked array masks. A Dask or Zarr
        array is not read until it is needed, and becomes a `LazyArray`. An xarray with the
        dimensions x and y brings its own affine, channel axis and meaning.
    affine : array_like of shape (ndim + 1, ndim + 1), optional
        From indices in array order to world coordinates. By default the world coordinates are the
        indices.
    channel_axis : int or None or "auto", default "auto"
        The axis of the channels, or None if there is none. With "auto", the last of three axes
        holds RGB or RGBA if its length is 3 or 4.
    rgb : bool, default False
        Whether the channels on a given `channel_axis` are RGB or RGBA. An alpha of 0 is missing.
    mask : array_like of bool, optional
        True where the pixels are usable: in the spatial shape, or in that of `pixels` if the
        channels differ.
    nodata : float, optional
        A value that marks a pixel of any channel as missing.
    space : str, optional
        What the world coordinates are: "RAS" millimetres, "µm" in array order, or a map's CRS with
        x first. Maps may differ in their CRS, but other spaces cannot be registered to each other.
    anchors : mapping, optional
        As in `Meaning`.
    meaning : Meaning, optional
        What the numbers stand for: intensity or labels, each channel's name and unit, and time.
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
    mask: Flags | None
    meaning: Meaning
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
        anchors: Mapping[str, Any] | None = None,
        meaning: Meaning | None = None,
        header: Header | None = None,
        name: str | None = None,
        path: Path | None = None,
    ) -> None:
        if data_arrays.has_named_axes(pixels):
            name = name or (None if pixels.name is None else str(pixels.name))  # type: ignore[union-attr]
            pixels, own_affine, channel_axis, own = data_arrays.unpacked(pixels)
            affine, meaning = own_affine if affine is None else affine, meaning or own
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
        shape = tuple(n for axis, n in enumerate(array.shape) if axis != channel_axis)
        check_shape(shape, array.size, held=not isinstance(array, LazyArray))
        parts = {"rgb": rgb or None, "nodata": nodata, "space": space, "anchors": anchors}
        meaning = _with(meaning or UNSTATED, {k: v for k, v in parts.items() if v is not None})
        _check_meaning(meaning, array.shape, channel_axis)
        usable = None if mask is None else _checked_mask(mask, shape, array.shape)
        usable = _unmasked(pixels, channel_axis, usable)
        matrix = np.eye(len(shape) + 1) if affine is None else checked_affine(affine, len(shape))
        if not isinstance(name, str | None):
            raise InputError(f"The name is {name!r}. Give a text.")
        values = (array, matrix, channel_axis, usable, meaning, header, name, path)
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
    def rgb(self) -> bool:
        """Whether the channels are RGB or RGBA."""
        return self.meaning.components == "rgb" and self.meaning.n_times == 1

    @property
    def nodata(self) -> float | None:
        """The value of missing pixels, if all channels have the same one."""
        values = {each.nodata for each in self.meaning.channels}
        return values.pop() if len(values) == 1 else None

    @property
    def space(self) -> str | None:
        """What the world coordinates are."""
        return self.meaning.space

    @property
    def anchors(self) -> Mapping[str, Any]:
        """What else ties the grid to the world."""
        return self.meaning.anchors

    @property
    def masks(self) -> Flags | None:
        """A view of `mask` as (n_channels, *shape), or as (1, *shape) if the channels share it."""
        if self.mask is None or self.channel_axis is None or self.mask.ndim == self.ndim:
            return None if self.mask is None else self.mask[None]
        return np.moveaxis(self.mask, self.channel_axis, 0)

    @property
    def usable(self) -> Flags | None:
        """True, in `shape`, where the mask, alpha and no-data value leave a pixel in some channel.

        It is None if there are none of those. NaN is not looked for. A lazy image is read whole.
        """
        return self._over_channels(np.logical_or)

    @property
    def grid(self) -> Grid:
        """Where the pixels lie."""
        return Grid(self.shape, self.affine, self.space, self.name, self.anchors)

    def known(self, channel: int) -> Flags | None:
        """Find where one channel is not missing. NaN is not looked for.

        Parameters
        ----------
        channel : int
            Its place along the channel axis.

        Returns
        -------
        known : ndarray of bool, shape `shape`, or None
            None if the channel has no mask, alpha or no-data value. A lazy image is read whole.

        Examples
        --------
        >>> bands = Image(np.uint8([[[5, 0]], [[0, 0]]]), channel_axis=0, nodata=0)
        >>> bands.known(0).tolist(), bands.known(1).tolist()
        ([[True, False]], [[False, False]])
        """
        if self.is_lazy:
            return self.loaded().known(channel)
        masks, nodata = self.masks, self.meaning.channel(channel).nodata
        parts = [] if masks is None else [masks[channel % len(masks)]]
        if self.rgb and self.n_channels == 4:
            parts.append(self.channels[3] > 0)
        if nodata is not None:
            with np.errstate(over="ignore"):
                parts.append(self.channels[channel] != nodata)
        return reduce(np.logical_and, parts) if parts else None

    def plane(self, channel: int, *, offset: float = 0.0) -> Pixels:
        """Give one channel's own values, as float32.

        Parameters
        ----------
        channel : int
            Its place along the channel axis.
        offset : float, default 0
            As in `grey`.

        Returns
        -------
        plane : ndarray of float32, shape `shape`
            NaN where `known` is false. It may be the pixels themselves, so do not write to it.
        """
        whole = self.loaded()
        return _with_gaps(_single(whole.channels[channel], offset), whole.known(channel))

    def to_xarray(self) -> Any:
        """Make an xarray with the image's coordinates, CRS, band names and times.

        Returns
        -------
        array : xarray.DataArray
            With the dimensions time, band and the spatial ones, as far as the image has them. What
            a mask hides is NaN, so integers then become floats. A lazy image is read whole.

        Examples
        --------
        >>> Image(np.zeros((4, 6)), affine=np.diag([2, 2, 1])).to_xarray().x.values.tolist()
        [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]
        """
        whole = self.loaded()
        channels, masks = whole.channels, whole.masks
        if masks is not None:
            channels = np.where(masks, channels, np.float32("nan"))
        has_bands = self.channel_axis is not None
        return data_arrays.packed(channels, self.grid, self.meaning, has_bands=has_bands)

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
            It keeps the rest, except for `path`, which is None unless it is given. With another
            number of channels, it does not keep what `meaning` says of each.

        Examples
        --------
        >>> Image(np.zeros((4, 6)), name="dark").changed(np.ones((4, 6), np.uint8))
        <jrf.Image 'dark' 4 x 6 uint8>
        """
        pixels, meaning = self.pixels if pixels is None else pixels, self.meaning
        axis: Any = changes.get("channel_axis", self.channel_axis)
        shape = np.shape(pixels)
        if (shape[axis] if axis in range(-len(shape), len(shape)) else 1) != self.n_channels:
            meaning = replace(meaning, channels=(), times=()).with_nodata(self.nodata)
        parts = {key: changes.pop(key) for key in MEANING_PARTS if key in changes}
        changes["meaning"] = _with(changes.get("meaning") or meaning, parts)
        kept = {key: getattr(self, key) for key in self.__dataclass_fields__ if key != "pixels"}
        return Image(pixels, **{**kept, "path": None, **changes})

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
        index, mask = self._laid_out(box, slice(None)), self.mask
        pixels, part = self.pixels[index], object.__new__(Image)
        mask = None if mask is None else mask[box if mask.ndim == self.ndim else index]
        mask = _unmasked(pixels, self.channel_axis, mask)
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
        self, grid: Grid, make: Callable[[Box], "Image"], chunk: Shape | None = None
    ) -> "Image":
        """Make a lazy image with this one's type, channels and metadata.

        Parameters
        ----------
        grid : Grid
            Where the new image lies.
        make : callable
            ``make(box)`` gives the `Image` in a box, which has one slice for each spatial axis.
        chunk : tuple of int, optional
            The spatial shape of a box that it is efficient to make. By default, the whole grid.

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
            pixels = part.masked()
            return pixels if axis is None else pixels[(slice(None),) * axis + (index[axis],)]

        shape = self._laid_out(grid.shape, self.n_channels)
        chunks = self._laid_out(chunk or grid.shape, self.n_channels)
        pixels = LazyArray(shape, self.dtype.newbyteorder("="), read, chunks)
        return self.changed(pixels, **grid.placement, mask=None)

    def masked(self) -> Array:
        """Give the pixels together with the mask. A lazy image is read whole.

        Returns
        -------
        pixels : ndarray
            A masked array, if there is a mask.
        """
        whole = self.loaded()
        pixels: Array = whole.pixels
        if whole.mask is None:
            return pixels
        hidden = ~_along_channels(whole.mask, self.channel_axis, pixels.ndim)
        return np.ma.masked_array(pixels, np.broadcast_to(hidden, pixels.shape))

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
            In the pixels' units, and NaN where a channel that counts is missing. A palette gives
            its luminance. It may be the pixels themselves, so do not write to it.

        Examples
        --------
        >>> Image(np.uint8([[5, 0], [7, 9]]), nodata=0).grey().tolist()
        [[5.0, nan], [7.0, 9.0]]
        """
        if self.is_lazy:
            return self.loaded().grey(channel, offset=offset)
        if self.meaning.palette and channel is None:
            return self.in_colour().grey()
        channels, alone = self.channels, channel is not None or self.n_channels == 1
        if alone:
            grey = _single(channels[channel or 0], offset)
        else:
            weights = LUMINANCE if self.rgb else [1 / len(channels)] * len(channels)
            grey = np.zeros(self.shape, np.float32)
            with np.errstate(invalid="ignore", over="ignore"):
                for weight, plane in zip(weights, channels, strict=False):
                    grey += np.float32(weight) * _single(plane, offset)
        if self.rgb and self.dtype.kind == "u":  # pure red is a colour, even if 0 is no-data
            return _with_gaps(grey, self.usable)
        known = self.known(channel or 0) if alone else self._over_channels(np.logical_and)
        return _with_gaps(grey, known)

    def in_colour(self) -> "Image":
        """Look the values up in the palette.

        Returns
        -------
        image : Image
            In RGB, with what is transparent missing; or this one, if it has no palette.

        Examples
        --------
        >>> legend = Meaning(palette={1: (0, 90, 0, 255), 2: (0, 0, 200, 255)})
        >>> Image(np.uint8([[2, 1]]), meaning=legend).in_colour().pixels.tolist()
        [[[0, 0, 200], [0, 90, 0]]]
        """
        palette = self.meaning.palette
        if not palette or self.n_channels > 1 or self.dtype.kind not in "iu":
            return self.changed(meaning=replace(self.meaning, palette=None)) if palette else self
        table = np.zeros((max(palette) + 2, 4), np.uint8)
        table[list(palette)] = list(palette.values())

        def make(box: Box) -> Image:
            part = self.cropped(box)
            colours, known = table.take(part.channels[0], 0, mode="clip"), part.known(0)
            seen = colours[..., 3] > 0 if known is None else known & (colours[..., 3] > 0)
            return self.changed(
                colours[..., :3],
                channel_axis=-1,
                mask=None if seen.all() else seen,
                meaning=Meaning(components="rgb", space=self.space, anchors=self.anchors),
            )

        if self.is_lazy:
            return make((slice(0, 1),) * self.ndim).computed(self.grid, make, self.chunk_shape)
        return make((slice(None),) * self.ndim)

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
        values, usable = part.channels[channel], part.known(channel)
        with np.errstate(over="ignore"):
            sample = (values if usable is None else values[usable]).astype(float)
        return np.asarray(sample[np.isfinite(sample)])

    def _over_channels(self, join: np.ufunc) -> Flags | None:
        """Where some channel, or where every channel, is known."""
        if self.is_lazy:
            return self.loaded()._over_channels(join)
        masks, marked = self.masks, any(x.nodata is not None for x in self.meaning.channels)
        apart = marked or (masks is not None and len(masks) > 1)
        count = (3 if self.rgb else self.n_channels) if apart else 1
        found = (self.known(channel) for channel in range(count))
        joined: Any = reduce(join, (np.True_ if each is None else each for each in found))
        return joined if joined.ndim else None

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
    seen = ~np.ma.getmaskarray(pixels)
    if mask is not None:
        seen &= _along_channels(mask, channel_axis, seen.ndim)
    if channel_axis is None:
        return seen
    shared = np.asarray(seen.all(channel_axis))
    return shared if np.array_equal(shared, seen.any(channel_axis)) else seen


def _along_channels(mask: Flags, channel_axis: int | None, ndim: int) -> Flags:
    return mask if channel_axis is None or mask.ndim == ndim else np.expand_dims(mask, channel_axis)


def _with_gaps(values: Pixels, known: Flags | None) -> Pixels:
    return values if known is None or known.all() else np.where(known, values, np.float32("nan"))


def _with(meaning: Meaning, parts: dict[str, Any]) -> Meaning:
    """With some of the `MEANING_PARTS` set."""
    if not isinstance(meaning, Meaning):
        raise InputError(f"meaning is {meaning!r}. Give a jrf.Meaning.")
    if "nodata" in parts:
        meaning = meaning.with_nodata(parts.pop("nodata"))
    if "rgb" in parts and bool(parts.pop("rgb")) != (meaning.components == "rgb"):
        parts["components"] = "bands" if meaning.components == "rgb" else "rgb"
    return replace(meaning, **parts) if parts else meaning


def _check_meaning(meaning: Meaning, shape: Shape, channel_axis: int | None) -> None:
    count, left = divmod(1 if channel_axis is None else shape[channel_axis], meaning.n_times)
    if meaning.components == "rgb" and count not in (3, 4):
        raise InputError(f"RGB needs 3 or 4 channels, but the shape is {shape}.")
    if left or len(meaning.channels) not in (0, 1, count, count * meaning.n_times):
        raise InputError(
            f"The meaning has {len(meaning.channels)} channels and {meaning.n_times} time "
            f"point(s), which does not fit the shape {shape} with the channel axis {channel_axis}."
        )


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


def _checked_mask(mask: ArrayLike, shape: Shape, whole: Shape) -> Flags:
    usable = np.asarray(mask)
    if usable.shape not in (shape, whole):
        raise InputError(f"The mask has the shape {usable.shape}, and the image {shape}.")
    return usable.astype(bool, copy=False)


def all_eight_bit(images: Sequence[Image]) -> bool:
    return all(image.dtype == np.uint8 for image in images)
