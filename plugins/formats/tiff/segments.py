"""A TIFF's tiles or strips, read and written one at a time."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from jrf import LazyArray
from jrf.core import lazy
from jrf.core.arrays import Array, Box
from jrf.errors import CUT_SHORT, InputError

STRIP_BYTES = 1 << 22  # that are mapped at a time, where the pixels are one plain run


class Segments:
    """One level of a series, as (plane, row, column, sample). The file is open only in a call."""

    def __init__(self, series: tifffile.TiffPageSeries) -> None:
        page = series.keyframe
        self.file = Path(page.parent.filehandle.path)
        self.shape, self.dtype = series.shape, series.dtype
        *_, height, width, self.samples = page.shaped
        self.plane = height, width
        self.leading = self.shape[: series.axes.index("Y")]
        self.stored = series.dtype.newbyteorder(page.parent.byteorder)
        self.start = None if page.is_tiled else series.dataoffset
        if self.start is not None:
            self.tile = max(1, STRIP_BYTES // (width * self.samples * self.dtype.itemsize)), width
            return
        strip = page.rowsperstrip, width
        self.tile = (page.tilelength, page.tilewidth) if page.is_tiled else strip
        counts = [math.ceil(n / side) for n, side in zip(self.plane, self.tile, strict=True)]
        places = np.array([(each.dataoffsets, each.databytecounts) for each in series if each])
        self.places = places.swapaxes(1, 2).reshape(-1, *counts, 2)
        self.decode = partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)

    @staticmethod
    def suit(series: tifffile.TiffPageSeries) -> bool:
        """Whether its planes are whole pages of this one file."""
        return (
            series.axes.endswith(("YX", "YXS"))
            and series.keyframe.imagedepth == 1
            and not series.is_multifile
            and (series.dataoffset is not None or None not in series.pages)
        )

    def array(self) -> LazyArray:
        chunks = (1,) * len(self.leading) + self.tile + self.shape[len(self.leading) + 2 :]
        return LazyArray(self.shape, self.dtype, self.read, chunks)

    def read(self, index: Box) -> Array:
        planes, box = self._split(index)
        out = np.zeros((len(planes), *lazy.shape_of(box), self.samples), self.dtype)
        with self.file.open("rb") as stream:
            for plane, target in zip(planes, out, strict=True):
                for tile in self._tiles(box):
                    found = self._segment(stream, plane, tile)
                    if found is not None:
                        target[lazy.within(tile, box)] = found[lazy.within(box, tile)]
        return out[..., index[-1] if self.samples > 1 else 0].reshape(lazy.shape_of(index))

    def write(self, index: Box, pixels: Array) -> None:
        """Into a file that has uncompressed tiles."""
        planes, box = self._split(index)
        pixels = pixels.reshape(len(planes), *lazy.shape_of(box), self.samples)
        with self.file.open("r+b") as stream:
            for plane, source in zip(planes, pixels, strict=True):
                for tile in self._tiles(box):
                    part = source[lazy.within(tile, box)]
                    if part.shape[:2] != self.tile:
                        old = np.array(self._segment(stream, plane, tile))
                        old[lazy.within(box, tile)], part = part, old
                    stream.seek(self._place(plane, tile)[0])
                    stream.write(np.ascontiguousarray(part, self.stored).data)

    def _split(self, index: Box) -> tuple[list[int], Box]:
        count = len(self.leading)
        planes = np.arange(math.prod(self.leading)).reshape(self.leading)[index[:count]]
        return planes.ravel().tolist(), index[count : count + 2]

    def _tiles(self, box: Box) -> list[Box]:
        rows, columns = (
            [slice(at, at + side) for at in range(each.start // side * side, each.stop, side)]
            for each, side in zip(box, self.tile, strict=True)
        )
        return [(row, column) for row in rows for column in columns]

    def _place(self, plane: int, tile: Box) -> list[int]:
        place: list[int] = self.places[plane, *(lazy.starts_of(tile) // self.tile)].tolist()
        return place

    def _segment(self, stream: Any, plane: int, tile: Box) -> Array | None:
        height, width = self.plane
        if self.start is not None:
            before = (plane * height + tile[0].start) * width * self.samples * self.dtype.itemsize
            shape = min(self.tile[0], height - tile[0].start), width, self.samples
            return np.memmap(stream, self.stored, "r", self.start + before, shape)
        offset, size = self._place(plane, tile)
        if not size:
            return None
        stream.seek(offset)
        data = stream.read(size)
        if len(data) < size:  # tifffile would pad it
            raise InputError(CUT_SHORT)
        row, column = (lazy.starts_of(tile) // self.tile).tolist()
        found = self.decode(data, row * self.places.shape[2] + column)[0]
        return None if found is None else found[0]


def lazily(series: tifffile.TiffPageSeries) -> LazyArray:
    """A series, with the levels of its pyramid."""
    own, *levels = (Segments(each).array() for each in series.levels)
    return replace(own, levels=levels)
