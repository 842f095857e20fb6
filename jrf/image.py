"""Pixels, with their geometry, channels and missing values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jrf.arrays import Array, Flags, Floats, Pixels, Shape
from jrf.errors import InputError

SHORTEST_AXIS = 8  # anything shorter may be channels
LONGEST_AXIS = 2**24  # the kernels' coordinates are float32
MOST_PIXELS = 2**30  # and their offsets int32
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
        Real numbers. NaN and infinity are missing, as is what a masked array masks.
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

    pixels: Array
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
        pixels: ArrayLike,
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
        try:
            array = np.asarray(pixels)
        except ValueError as error:
            raise InputError(f"The pixels do not form an array. {error}") from error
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
        check_shape(shape, array.size)
        usable = None if mask is None else _checked_mask(mask, shape)
        if isinstance(pixels, np.ma.MaskedArray) and pixels.mask.any():
            hidden = np.ma.getmaskarray(pixels)
            seen = np.asarray(~hidden.any(() if channel_axis is None else channel_axis))
            usable = seen if usable is None else usable & seen
        matrix = np.eye(len(shape) + 1) if affine is None else checked_affine(affine, len(shape))
        nodata = None if nodata is None else float(nodata)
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
        """A view of the pixels as (n_channels, *shape)."""
        if self.channel_axis is None:
            return self.pixels[None]
        return np.moveaxis(self.pixels, self.channel_axis, 0)

    @property
    def shape(self) -> Shape:
        """The lengths of the spatial axes."""
        return tuple(n for axis, n in enumerate(self.pixels.shape) if axis != self.channel_axis)

    @property
    def ndim(self) -> int:
        return len(self.affine) - 1

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.pixels.dtype

    @property
    def n_channels(self) -> int:
        return len(self.channels)

    @property
    def usable(self) -> Flags | None:
        """What the mask, alpha and no-data value leave, or None if there are none."""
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

    def changed(self, pixels: ArrayLike | None = None, **changes: Any) -> "Image":
        """The image with other pixels, or with other values for some of its parameters."""
        kept = {key: getattr(self, key) for key in self.__dataclass_fields__ if key != "pixels"}
        return Image(self.pixels if pixels is None else pixels, **{**kept, "path": None, **changes})

    def cropped(self, box: tuple[slice, ...]) -> "Image":
        """A view of a part of the pixels, which is not checked again. Its affine is not moved."""
        index, part = list(box), object.__new__(Image)
        if self.channel_axis is not None:
            index.insert(self.channel_axis, slice(None))
        mask = None if self.mask is None else self.mask[box]
        vars(part).update(vars(self), pixels=self.pixels[tuple(index)], mask=mask, path=None)
        return part

    def blank(self, shape: Shape) -> "Image":
        """Unset pixels of this type and these channels, in another spatial shape."""
        layout = list(shape)
        if self.channel_axis is not None:
            layout.insert(self.channel_axis, self.n_channels)
        pixels = np.empty(layout, self.dtype.newbyteorder("="))
        return Image(pixels, channel_axis=self.channel_axis)

    def grey(self, channel: int | None = None, *, offset: float = 0.0) -> Pixels:
        """One channel, or else the luminance or channel mean, less `offset`; NaN where missing.

        The result may be the pixels themselves, so it must not be written to.
        """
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

    def pedestal(self, channel: int | None = None) -> float:
        """An `offset` for `grey` that keeps the detail of values too large for float32."""
        if np.can_cast(self.dtype, np.float32):
            return 0.0
        plane = self.channels[channel or 0]
        sample = plane[tuple(slice(None, None, n // 32 + 1) for n in plane.shape)].astype(float)
        sample = sample[np.isfinite(sample)]
        if not sample.size:
            return 0.0
        middle = float(np.median(sample))
        return middle if abs(middle) > 16 * np.ptp(sample) else 0.0


def check_shape(shape: Shape, size: int) -> None:
    """Refuse a spatial shape, with `size` values over all channels, that jrf cannot hold."""
    if len(shape) not in (2, 3) or size == 0:
        raise InputError(
            f"The spatial shape is {shape}, but 2 or 3 axes with pixels are needed. "
            "If one axis holds channels, say which with jrf.Image(array, channel_axis=...)."
        )
    if np.prod(shape, dtype=float) > MOST_PIXELS or max(shape) > LONGEST_AXIS - 8:
        raise InputError(
            f"The shape {shape} is past the limit of 2^30 pixels, and 2^24 along an axis. "
            "Crop or reduce the image."
        )


def checked_affine(affine: ArrayLike, ndim: int) -> Floats:
    matrix = np.array(affine, float)
    if matrix.shape != (ndim + 1, ndim + 1):
        raise InputError(f"The matrix is {matrix.shape}; it must be {(ndim + 1, ndim + 1)}.")
    if not np.isfinite(matrix).all() or not np.allclose(matrix[-1], np.eye(ndim + 1)[-1]):
        raise InputError("The matrix must be finite, with a last row of zeros and then a one.")
    if np.linalg.cond(matrix[:-1, :-1]) > 1e8:
        raise InputError("The matrix is singular: it gives the pixels no area or volume.")
    matrix[-1] = np.eye(ndim + 1)[-1]
    return matrix


def _single(plane: Array, offset: float) -> Pixels:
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
