"""Several images as the bands or the time points of one, and back."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jrf.core import lazy
from jrf.core.arrays import Array, Box
from jrf.core.image import Header, Image
from jrf.core.lazy import LazyArray
from jrf.core.meaning import PLAIN, Meaning
from jrf.core.settings import CHUNKING
from jrf.errors import InputError


def joined(frames: Sequence[Image]) -> Image:
    """In a type that holds them all: as time points if they are those or have channels."""
    if len({(frame.n_channels, frame.shape) for frame in frames}) > 1:
        raise InputError("Only images with the same number of channels can go into one file.")
    first, meaning = frames[0], _joint_meaning(frames)
    count, dtype = first.n_channels, np.result_type(*{frame.dtype for frame in frames})

    def read(index: Box) -> Array:
        start, stop = index[0].start // count, math.ceil(index[0].stop / count)
        shape = (stop - start, count, *lazy.shape_of(index[1:]))
        pixels, hidden = np.empty(shape, dtype), None
        for place, frame in enumerate(frames[start:stop]):
            part = frame.cropped(index[1:])
            pixels[place] = part.channels
            if part.masks is not None and dtype.kind == "f":
                np.copyto(pixels[place], np.nan, where=~part.masks)
            elif part.masks is not None:
                hidden = np.zeros(shape, bool) if hidden is None else hidden
                hidden[place] = ~part.masks
        whole = pixels if hidden is None else np.ma.masked_array(pixels, hidden)
        return whole.reshape(-1, *shape[2:])[index[0].start % count : index[0].stop - start * count]

    shape = (count * len(frames), *first.shape)
    pixels: Array | LazyArray
    if own := next((frame.chunk_shape for frame in frames if frame.is_lazy), None):
        unit = (1, CHUNKING.tile, CHUNKING.tile)[-first.ndim :]
        chunk = lazy.grown(unit, first.shape, math.prod(own) * 4 / len(frames))
        chunks = (count, *own) if meaning.n_times > 1 else (shape[0], *chunk)
        pixels = LazyArray(shape, dtype, read, chunks)
    else:
        pixels = read(tuple(slice(0, length) for length in shape))
    return first.changed(pixels, channel_axis=0, mask=None, meaning=meaning)


def split(image: Image) -> list[Image]:
    """Its time points, or else its bands, or else the planes of its one stack."""
    if image.meaning.n_times > 1:
        return time_points(image)
    fields = image.header.fields if image.header else {}
    is_stack = image.ndim == 3 and image.space != "RAS"
    if is_stack and (image.channel_axis is None or image.rgb or fields.get("stack") in ("I", "Q")):
        return planes(image)
    if image.channel_axis is None:
        raise InputError(
            "It holds only one image. Name two or more files, or one with bands or frames."
        )
    whole = image
    if image.rgb and image.n_channels == 4:
        whole = image.loaded()
        whole = whole.changed(mask=whole.usable)
    if image.rgb:
        own = image.header.format if image.header else ""
        whole = whole.changed(rgb=False, header=Header(own, {**fields, "rgb": True}))
    return [some_channels(whole, n, 1) for n in range(3 if image.rgb else image.n_channels)]


def planes(image: Image) -> list[Image]:
    """A stack's planes, each with all of its channels; or as `split`, if it is 2-D."""
    if image.ndim == 2:
        return split(image)
    if image.meaning.n_times > 1:
        raise InputError("It has a stack at each of several times. Give one of them.")
    return [_plane(image, index) for index in range(image.shape[0])]


def time_points(image: Image) -> list[Image]:
    """Each with its own channels. An image that is no movie is its one time point."""
    n_times = image.meaning.n_times
    count = image.n_channels // n_times
    return (
        [some_channels(image, n * count, count) for n in range(n_times)] if n_times > 1 else [image]
    )


def some_channels(image: Image, start: int, count: int) -> Image:
    """A view of some that belong to one time point. One channel has no channel axis."""
    axis, meaning, mask = image.channel_axis, image.meaning, image.mask
    if axis is None:
        return image
    span = slice(start, start + count)
    index = (slice(None),) * axis + (span if count > 1 else start,)
    if image.is_lazy:
        pixels = image.pixels.sliced(span, axis) if count > 1 else image.pixels.taken(start, axis)
    else:
        pixels = image.pixels[index]
    time, whole = divmod(start, image.n_channels // meaning.n_times)[0], count > 1
    meaning = replace(
        meaning,
        channels=tuple(map(meaning.channel, range(start, start + count))) * bool(meaning.channels),
        components=meaning.components if whole else "bands",
        times=meaning.times[time : time + 1],
    )
    mask = mask if mask is None or mask.ndim == image.ndim else mask[index]
    return image.changed(pixels, channel_axis=axis if whole else None, mask=mask, meaning=meaning)


def _plane(image: Image, index: int) -> Image:
    """One plane of a stack, as a time point."""
    depth, axis = int(image.channel_axis == 0), image.channel_axis
    place, mask = (slice(None),) * depth + (index,), image.mask
    return image.changed(
        image.pixels.taken(index, depth) if image.is_lazy else image.pixels[place],
        affine=image.affine[1:, 1:],
        channel_axis=axis and axis - 1,
        mask=None if mask is None else mask[index if mask.ndim == 3 else place],
        meaning=replace(image.meaning, times=(float(index),), time_unit=None),
    )


def _joint_meaning(frames: Sequence[Image]) -> Meaning:
    first, meanings = frames[0], [frame.meaning for frame in frames]
    count, common = first.n_channels, first.meaning
    for name in ("kind", "palette", "fill"):
        if any(getattr(each, name) != getattr(common, name) for each in meanings):
            common = replace(common, **{name: None})  # type: ignore[arg-type]
    channels = tuple(each.channel(n) for each in meanings for n in range(count))
    times = tuple(time for each in meanings for time in each.times)
    if count == 1 and len(times) < len(frames):
        rgb = len(frames) == 3 and first.header and first.header.fields.get("rgb")
        common = replace(common, components="rgb" if rgb else "bands", times=())
    elif len(times) == len(frames) == len(set(times)):
        common = replace(common, times=times)
    else:
        common = replace(common, times=tuple(map(float, range(len(frames)))), time_unit=None)
    if channels == channels[:count] * len(frames):
        channels = () if set(channels) == {PLAIN} else channels[:count]
    return replace(common, channels=channels, alpha=False)
