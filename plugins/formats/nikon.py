"""Nikon ND2. Each stage position is a series."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from jrf import Channel, Header, Image, Meaning
from jrf.core.arrays import Array, Box, Shape
from jrf.io.axes import Series, by_plane, from_axes


def read(file: Path) -> Sequence[Image]:
    path = file.absolute()
    with nd2.ND2File(path) as document:
        lengths, kind, rgb = dict(document.sizes), document.dtype, document.is_rgb
        channels: Any = document.metadata.channels or []
        loops: Any = {each.type: each.parameters for each in document.experiment}
        calibrated = not channels or channels[0].volume.axesCalibrated[0]
        sizes = dict(zip("XYZ", document.voxel_size(), strict=True)) if calibrated else {}
        outer = {axis: n for axis, n in lengths.items() if axis not in "CYXS"}
        numbers = np.arange(np.prod(list(outer.values()), dtype=int)).reshape(*outer.values(), 1)
    step = getattr(loops.get("TimeLoop"), "periodMs", 0)
    meaning = Meaning(
        channels=() if rgb else tuple(Channel(each.channel.name) for each in channels),
        components="rgb" if rgb else "bands",
        times=tuple(step / 1e3 * n for n in range(lengths.get("T", 0))) if step else (),
        time_unit="second",
    )
    points = getattr(loops.get("XYPosLoop"), "points", [])
    names = [f"Position {n}" for n in range(lengths.get("P", 1))]
    names = [x.name or name for x, name in zip(points, names, strict=False)] + names[len(points) :]
    inner = tuple(lengths.get(axis, 1) for axis in "CYXS")

    def make(index: int) -> Image:
        frames = (numbers.take(index, list(outer).index("P")) if "P" in outer else numbers)[..., 0]

        def planes(places: list[Shape], box: Box) -> list[Array]:
            with nd2.ND2File(path) as own:  # its frames are views of the file
                found = (own.read_frame(frames[place]).reshape(inner) for place in places)
                return [frame[box].copy() for frame in found]

        stage = points[index].stagePositionUm if index < len(points) else None
        header = Header("ome", {"stage": {"X": stage.x, "Y": stage.y} if stage else {}})
        pixels = by_plane(frames.shape + inner, kind, frames.ndim, planes)
        axes = "".join(outer).replace("P", "") + "CYXS"
        return from_axes(pixels, axes, sizes, meaning, header=header, name=names[index])

    return Series(names, make)
