"""Arrays that are read or computed a box at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from jrf.core.arrays import Array, Box, Shape
from jrf.core.settings import CHUNKING
from jrf.errors import InputError


@dataclass(frozen=True, eq=False)
class LazyArray:
    """Pixels that are not in memory. Indexing gives NumPy arrays, masked where they are missing.

    It takes integers, slices and an ellipsis as indices.
    ``dask.array.from_array(array, chunks=array.chunks)`` makes a Dask array of it.

    Attributes
    ----------
    shape : tuple of int
        The lengths of all axes, with any channel axis.
    dtype : numpy.dtype
        The type of the values.
    read : callable
        ``read(box)`` gives the part at one slice for each axis, with steps of 1.
    chunks : tuple of int
        A shape that it is efficient to read.
    levels : sequence of LazyArray
        Smaller copies that are stored with it, the largest first.
    load : callable, optional
        ``load()`` gives all of it, faster than `read` would.
    memo : dict
        What a pass over it has found, so that jrf need not read it again.

    Examples
    --------
    >>> def rows(box):
    ...     return np.mgrid[box][0]
    >>> huge = LazyArray((10**6, 10**6), np.dtype(int), rows, chunks=(256, 256))
    >>> huge[500_000:500_003, 7].tolist()
    [500000, 500001, 500002]
    """

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Box], Array]
    chunks: Shape
    levels: Sequence["LazyArray"] = ()
    load: Callable[[], Array] | None = None
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)  # what a pass over it found

    @classmethod
    def over(cls, array: Any) -> Self:
        """Wrap an array without reading it.

        Parameters
        ----------
        array : array_like
            A Dask, Zarr or NumPy array, or anything with a `shape`, a `dtype` and slicing.

        Returns
        -------
        lazy : LazyArray
            With the array's largest chunks, or chunks of 1 if it has none.

        Examples
        --------
        >>> LazyArray.over(np.arange(6).reshape(2, 3))[1].tolist()
        [3, 4, 5]
        """

        def read(index: Box) -> Array:
            part = array[index]
            found: Array = np.asanyarray(part.compute() if hasattr(part, "compute") else part)
            return found

        chunks = getattr(array, "chunks", None) or (1,) * len(array.shape)
        if not all(np.isfinite(array.shape)):
            raise InputError("The array's shape is not known. Call its compute_chunk_sizes first.")
        largest = tuple(int(np.max(each)) for each in chunks)
        return cls(tuple(array.shape), np.dtype(array.dtype), read, largest)

    @property
    def ndim(self) -> int:
        """The number of axes, with any channel axis."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> Array:
        keys = list(key) if isinstance(key, tuple) else [key]
        if Ellipsis in keys:
            at = keys.index(Ellipsis)
            keys[at : at + 1] = [slice(None)] * (self.ndim + 1 - len(keys))
        keys += [slice(None)] * (self.ndim - len(keys))
        spans = [range(length)[each] for length, each in zip(self.shape, keys, strict=True)]
        runs = [each if isinstance(each, range) else range(each, each + 1) for each in spans]
        if not all(runs):
            return np.empty([len(each) for each in spans if isinstance(each, range)], self.dtype)
        part = self.read(tuple(slice(min(r[0], r[-1]), max(r[0], r[-1]) + 1) for r in runs))
        return part[tuple(np.s_[:: s.step] if isinstance(s, range) else 0 for s in spans)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.whole(), dtype)

    def taken(self, index: int, axis: int) -> "LazyArray":
        """Take one index along an axis, without reading anything.

        Parameters
        ----------
        index : int
            The place along the axis, from 0 up.
        axis : int
            The axis to drop, from 0 up.

        Returns
        -------
        part : LazyArray
            With one axis fewer, in its `levels` too.
        """

        def read(box: Box) -> Array:
            return self.read((*box[:axis], slice(index, index + 1), *box[axis:])).squeeze(axis)

        shape, chunks = (each[:axis] + each[axis + 1 :] for each in (self.shape, self.chunks))
        levels = [level.taken(index, axis) for level in self.levels]
        return LazyArray(shape, self.dtype, read, chunks, levels)

    def sliced(self, span: slice, axis: int) -> "LazyArray":
        """Take a run of indices along an axis, without reading anything.

        Parameters
        ----------
        span : slice
            With a start and a stop, within the axis.
        axis : int
            The axis to shorten, from 0 up.

        Returns
        -------
        part : LazyArray
            With the same axes, in its `levels` too.
        """

        def read(box: Box) -> Array:
            own = slice(box[axis].start + span.start, box[axis].stop + span.start)
            return self.read((*box[:axis], own, *box[axis + 1 :]))

        shape = (*self.shape[:axis], span.stop - span.start, *self.shape[axis + 1 :])
        levels = [level.sliced(span, axis) for level in self.levels]
        return LazyArray(shape, self.dtype, read, tuple(map(min, self.chunks, shape)), levels)

    def mapped(self, change: Callable[[Array], Array]) -> "LazyArray":
        """Change each part as it is read.

        Parameters
        ----------
        change : callable
            It keeps the shape and the type.

        Returns
        -------
        changed : LazyArray
            In its `levels` too.
        """
        return replace(
            self,
            read=lambda box: change(self.read(box)),
            load=(lambda: change(self.whole())) if self.load else None,
            levels=[level.mapped(change) for level in self.levels],
            memo={},
        )

    def whole(self) -> Array:
        """Read all of it, by chunk, so that little more than its own memory is needed.

        Returns
        -------
        array : ndarray, shape `shape`
            A masked array, if any part that was read had masked values.
        """
        if self.load:
            return self.load()
        if self.chunks == self.shape:
            return self.read(tuple(slice(0, length) for length in self.shape))
        out, hidden = np.empty(self.shape, self.dtype), None
        for box in boxes(self.shape, grown(self.chunks, self.shape, CHUNKING.largest_chunk // 4)):
            out[box] = part = self.read(box)
            if np.ma.is_masked(part):
                hidden = np.zeros(self.shape, bool) if hidden is None else hidden
                hidden[box] = np.ma.getmaskarray(part)
        return out if hidden is None else np.ma.masked_array(out, hidden)


def grown(unit: Shape, shape: Shape, most: float, margin: int = 0) -> Shape:
    """The squarest multiple of a unit, within a shape, that has at most this many pixels."""
    sides = list(map(min, unit, shape))
    while open_axes := [axis for axis, length in enumerate(shape) if sides[axis] < length]:
        axis, larger = min(reversed(open_axes), key=sides.__getitem__), sides.copy()
        step = unit[axis] * (1 + sides[axis] // unit[axis] // 16)
        larger[axis] = min(sides[axis] + step, shape[axis])
        if math.prod(min(s + 2 * margin, n) for s, n in zip(larger, shape, strict=True)) > most:
            break
        sides = larger
    return tuple(sides)


def boxes(shape: Shape, chunk: Shape) -> Iterator[Box]:
    """Those that tile a shape, in the order of its pixels."""
    along = (
        [slice(start, min(start + side, length)) for start in range(0, length, side)]
        for length, side in zip(shape, chunk, strict=True)
    )
    return product(*along)


def starts_of(box: Box) -> Array:
    return np.array([each.start for each in box])


def shape_of(box: Box) -> Shape:
    return tuple(int(each.stop - each.start) for each in box)


def widened(box: Box, margin: int, shape: Shape, multiple: int = 1) -> Box:
    """With a margin, as far as a shape allows, and starting on a multiple."""
    return tuple(
        slice(max(each.start - margin, 0) // multiple * multiple, min(each.stop + margin, length))
        for each, length in zip(box, shape, strict=True)
    )


def within(box: Box, outer: Box) -> Box:
    """The part of a box that another holds, counted from that one's corner."""
    return tuple(
        slice(max(a.start, b.start) - b.start, max(min(a.stop, b.stop), a.start, b.start) - b.start)
        for a, b in zip(box, outer, strict=True)
    )


def halved(box: Box, times: int) -> Box:
    """The same box at a level of the pyramid."""
    return tuple(slice(-(-each.start >> times), -(-each.stop >> times)) for each in box)
