"""For file formats: an array with named axes as an `Image`, and a file's several series."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jrf import geometry
from jrf.core import lazy
from jrf.core.arrays import Array, Box, Shape
from jrf.core.image import Image
from jrf.core.lazy import LazyArray
from jrf.core.meaning import UNSTATED, Meaning
from jrf.errors import InputError


@dataclass(frozen=True)
class Series(Sequence[Image]):
    """Images that are each made only when they are picked."""

    names: Sequence[str]
    make: Callable[[int], Image]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Image:  # type: ignore[override]
        return self.make(range(len(self))[index])


def from_axes(
    pixels: Array | LazyArray,
    axes: str,
    sizes: Mapping[str, float | None],
    meaning: Meaning = UNSTATED,
    **options: Any,
) -> Image:
    """An image of pixels whose axes are among T, C, S (samples), Z, Y and X, in any order.

    `sizes` are micrometres along Z, Y and X, as far as they are known. The options are `Image`'s.
    """
    for axis in reversed(range(len(axes))):
        if pixels.shape[axis] == 1 and (axes[axis] not in "YX" or pixels.ndim > 2):
            single = (
                pixels.taken(0, axis) if isinstance(pixels, LazyArray) else pixels.squeeze(axis)
            )
            pixels, axes = single, axes[:axis] + axes[axis + 1 :]
    if len(set(axes) & set("TCSZYX")) < len(axes):
        raise InputError(f"Its axes are {axes}. Save it with only time, channels and depth.")
    lengths = dict(zip(axes, pixels.shape, strict=True))
    merged, spatial = ([a for a in each if a in axes] for each in ("TCS", "ZYX"))
    if len(merged) > 1 or [a for a in axes if a in spatial] != spatial:
        pixels = _rearranged(pixels, [axes.index(a) for a in merged + spatial], len(merged))
        axes = "".join(merged[:1] + spatial)
    count, n_times = lengths.get("C", 1) * lengths.get("S", 1), lengths.get("T", 1)
    times = meaning.times if len(meaning.times) == n_times else range(n_times * (n_times > 1))
    meaning = replace(
        meaning,
        channels=meaning.channels if len(meaning.channels) in (1, count, count * n_times) else (),
        components="bands" if "C" in lengths and "S" in lengths else meaning.components,
        times=tuple(map(float, times)),
        time_unit=meaning.time_unit if times is meaning.times else None,
    )
    stated = [abs(size) for a in spatial if (size := sizes.get(a))]
    if stated and "affine" not in options:
        steps = [abs(sizes.get(a) or stated[-1]) for a in spatial]
        options |= {"affine": geometry.scaling(steps), "space": "µm"}
    channel_axis = axes.index(merged[0]) if merged else None
    return Image(pixels, channel_axis=channel_axis, meaning=meaning, **options)


def by_plane(
    shape: Shape,
    dtype: Any,
    n_leading: int,
    read: Callable[[list[Shape], Box], Sequence[Array]],
    chunk: Shape | None = None,
) -> LazyArray:
    """A lazy array whose planes' parts come from ``read(leading indices of each, box in it)``."""

    def part(box: Box) -> Array:
        corner, extents = lazy.starts_of(box[:n_leading]), lazy.shape_of(box)
        places = [tuple((corner + each).tolist()) for each in np.ndindex(extents[:n_leading])]
        return np.array(read(places, box[n_leading:]), dtype).reshape(extents)

    chunks = (1,) * n_leading + (chunk or shape[n_leading:])
    return LazyArray(shape, np.dtype(dtype), part, tuple(map(min, chunks, shape)))


def _rearranged(array: Array | LazyArray, order: list[int], count: int) -> Array | LazyArray:
    """With its axes in an order, and the first `count` of those as one."""

    def flat(values: Sequence[int]) -> Shape:
        ordered = [values[axis] for axis in order]
        return (math.prod(ordered[:count]),) * bool(count) + tuple(ordered[count:])

    if not isinstance(array, LazyArray):
        return array.transpose(order).reshape(flat(array.shape))

    def read(box: Box) -> Array:
        wanted: tuple[Array, ...] = ()
        if count:
            lengths = [array.shape[axis] for axis in order[:count]]
            wanted, box = np.unravel_index(np.arange(box[0].start, box[0].stop), lengths), box[1:]
        cover = [slice(int(each.min()), int(each.max()) + 1) for each in wanted] + list(box)
        part = array.read(tuple(cover[place] for place in np.argsort(order))).transpose(order)
        found: Array = part[tuple(each - each.min() for each in wanted)]
        return found

    def load() -> Array:
        return array.whole().transpose(order).reshape(flat(array.shape))

    levels: list[Any] = [_rearranged(level, order, count) for level in array.levels]
    return LazyArray(flat(array.shape), array.dtype, read, flat(array.chunks), levels, load)
