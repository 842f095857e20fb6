"""Leica LIF. Each image of a project is a series, and so is each tile of a scan."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import liffile
import numpy as np

from jrf import Header, Image, LazyArray, Meaning
from jrf.core.arrays import Array, Box
from jrf.errors import CUT_SHORT, InputError
from jrf.io.axes import Series, from_axes

LETTERS = {"λ": "C", "Λ": "C"}  # emission and excitation


def read(file: Path) -> Sequence[Image]:
    path = file.absolute()
    with liffile.LifFile(path) as project:
        counts = [(each.path, each.sizes.get("M", 1)) for each in project.images]
    parts = [(n, tile) for n, (_, count) in enumerate(counts) for tile in range(count)]
    names = [counts[n][0] + f" tile {tile}" * (counts[n][1] > 1) for n, tile in parts]
    return Series(names, lambda index: _image(path, *parts[index]).changed(name=names[index]))


def _image(path: Path, index: int, tile: int) -> Image:
    with liffile.LifFile(path) as project:
        found: Any = project.images[index]
        if found.memory_block.offset + found.nbytes > path.stat().st_size:
            raise InputError(CUT_SHORT)
        dims, shape, kind, coords, scan = (
            found.dims,
            found.shape,
            found.dtype,
            found.coords,
            found.tilescan,
        )

    def read(box: Box) -> Array:
        with liffile.LifFile(path) as own:  # colours are put in order in place, in a private map
            image: Any = own.images[index]
            return np.array(image.asarray(mode="c", out="memmap")[box])

    pixels = LazyArray(
        shape, kind, read, tuple(1 if x in "TM" else n for x, n in zip(dims, shape, strict=True))
    )
    if "M" in dims:
        pixels = pixels.taken(tile, dims.index("M"))
    sizes = {axis: 1e6 * (coords[axis][1] - coords[axis][0]) for axis in "XYZ" if axis in coords}
    meaning = Meaning(
        components="rgb" if "S" in dims and shape[-1] == 3 else "bands",
        times=tuple(coords["T"].tolist()) if "T" in coords else (),
        time_unit="second",
    )
    stage = (
        {a: 1e6 * scan[f"pos_{a.lower()}"][tile] for a in "XY"} if scan and tile < len(scan) else {}
    )
    axes = "".join(LETTERS.get(axis, axis[0]) for axis in dims if axis != "M")
    return from_axes(pixels, axes, sizes, meaning, header=Header("ome", {"stage": stage}))
