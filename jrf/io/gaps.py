"""For file formats: ways to store which pixels were not seen, in integers."""

import base64
import json
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jrf.core import lazy
from jrf.core.arrays import Array, Box
from jrf.core.image import Image
from jrf.core.lazy import LazyArray

KEY = "JRF_GAPS"


def spare(image: Image, candidates: list[int]) -> int | None:
    """The first of some values that no known pixel has."""
    for box in image.chunks():
        part = image.cropped(box)
        for channel, plane in enumerate(part.channels):
            known = part.known(channel)
            seen = True if known is None else known
            candidates = [value for value in candidates if not ((plane == value) & seen).any()]
    return candidates[0] if candidates else None


def with_one_nodata(image: Image) -> Image:
    """With all that is missing marked by one value: NaN, or one that is spare, if need be in a
    wider type. It is for formats in which bands share their mask and their no-data value."""
    dtype, value = image.dtype, None
    if dtype.kind != "f":
        limits = np.iinfo(dtype := np.result_type(dtype, np.uint8))
        stated = [each.nodata for each in image.meaning.channels if each.nodata is not None]
        fitting = [int(each) for each in stated if limits.min <= each <= limits.max]
        value = spare(image, [*fitting, 0, limits.min or limits.max])
        if value is None:
            dtype = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}" if dtype.itemsize < 8 else "f8")
            value = None if dtype.kind == "f" else np.iinfo(dtype.name).max

    def make(box: Box) -> Image:
        part = image.cropped(box)
        marked = part.changed(part.pixels.astype(dtype), mask=None, nodata=value)
        for channel, plane in enumerate(marked.channels):
            if (known := part.known(channel)) is not None:
                plane[~known] = np.nan if value is None else value
        return marked

    if image.is_lazy:
        return make((slice(0, 1),) * image.ndim).computed(image.grid, make, image.chunk_shape)
    return make((slice(None),) * image.ndim)


def has_several_nodata(image: Image) -> bool:
    return len({each.nodata for each in image.meaning.channels}) > 1


@dataclass
class Gaps:
    """A mask that is gathered chunk by chunk, as a text for formats that have no masks.

    The text is JSON: the "shape" (n_channels, *shape), and "boxes" of it that have missing pixels.
    Each has its start, its stop, and one bit for each pixel in it, deflated and in base 64. A set
    bit is missing in all of the box's channels.
    """

    shape: list[int]
    boxes: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, image: Image) -> "Gaps":
        return cls([image.n_channels, *image.shape])

    def add(self, part: Image, box: Box, first_channel: int = 0) -> None:
        masks = part.masks
        for index, mask in enumerate(() if masks is None else masks):
            if not mask.all():
                count = part.n_channels // len(masks)  # type: ignore[arg-type]
                start = [first_channel + index * count, *lazy.starts_of(box).tolist()]
                bits = base64.b64encode(zlib.compress(np.packbits(~mask).data, 1)).decode()
                self.boxes.append([start, np.add(start, (count, *mask.shape)).tolist(), bits])

    @property
    def text(self) -> str | None:
        return json.dumps(vars(self), separators=(",", ":")) if self.boxes else None


def restored(image: Image, text: str | None) -> Image:
    """With the mask of `Gaps.text`, unless another program has since cropped the image."""
    if not text or (gaps := Gaps(**json.loads(text))).shape != [image.n_channels, *image.shape]:
        return image
    starts, stops = (np.array([box[end] for box in gaps.boxes]) for end in (0, 1))
    axis, array = image.channel_axis, image.deferred().pixels

    def hide(pixels: Array, index: Box) -> Array:
        rest = [each for place, each in enumerate(index) if place != axis]
        box = (slice(0, 1) if axis is None else index[axis], *rest)
        corner, hidden = lazy.starts_of(box), np.zeros(lazy.shape_of(box), bool)
        for n in np.flatnonzero(((starts < corner + hidden.shape) & (corner < stops)).all(1)):
            own = tuple(map(slice, starts[n].tolist(), stops[n].tolist()))
            size = int(np.prod(shape := lazy.shape_of(own[1:])))
            packed = zlib.decompressobj().decompress(base64.b64decode(gaps.boxes[n][2]), size)
            bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=size).reshape(shape)
            hidden[lazy.within(own, box)] = bits[lazy.within(box, own)[1:]]
        laid_out = hidden[0] if axis is None else np.moveaxis(hidden, 0, axis)
        return np.ma.masked_array(pixels, laid_out)

    masked: LazyArray = replace(
        array,
        read=lambda index: hide(array.read(index), index),
        load=lambda: hide(array.whole(), tuple(slice(0, n) for n in array.shape)),
    )
    return image.changed(masked, path=image.path)


def opacity(image: Image, dtype: np.dtype[Any]) -> Array:
    """An alpha band: opaque where any channel is known."""
    seen, usable = np.isfinite(image.channels).any(0), image.usable
    opaque = min(np.iinfo(dtype).max, 65535) if dtype.kind in "iu" else 255
    return np.where(seen if usable is None else seen & usable, opaque, 0).astype(dtype)
