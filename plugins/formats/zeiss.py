"""Zeiss CZI, through Zeiss's own library. Each scene is a series, with its tiles in place."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

from pylibCZIrw import czi

from jrf import Channel, Header, Image, Meaning
from jrf.core.arrays import Array, Box, Shape
from jrf.core.limits import check_shape
from jrf.errors import InputError
from jrf.io.axes import Series, by_plane, from_axes

TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2"}
CHUNK = 2048  # pixels; about a tile of a slide


def read(file: Path) -> Sequence[Image]:
    """Views, phases and the like are series too."""
    path = str(file.absolute())
    with czi.open_czi(path) as document:
        lengths = {
            axis: stop - start for axis, (start, stop) in document.total_bounding_box.items()
        }
        scenes = document.scenes_bounding_rectangle_no_pyramid
        scenes = scenes or {None: document.total_bounding_rectangle_no_pyramid}
        kinds, root = (
            set(document.pixel_types.values()),
            ElementTree.fromstring(document.raw_metadata),
        )
    kind = max(kinds, key=lambda each: (len(each), each))
    if kind not in TYPES or len({each[:3] for each in kinds}) > 1:
        raise InputError(f"Its channels have the pixel types {', '.join(sorted(kinds))}.")
    samples, leading = 3 if kind.startswith("Bgr") else 1, tuple(lengths[axis] for axis in "TCZ")
    others = {axis: n for axis, n in lengths.items() if axis not in "TCZYX" and n > 1}
    parts = list(product(scenes, product(*map(range, others.values()))))
    sizes = {
        x.get("Id", ""): 1e6 * float(x.findtext("Value") or 0)
        for x in root.iterfind("*/Scaling/*/Distance")
    }
    dimensions = "*/Information/Image/Dimensions/"
    step = float(root.findtext(dimensions + "T/Positions/Interval/Increment") or 0)
    meaning = Meaning(
        channels=tuple(
            Channel(x.get("Name")) for x in root.iterfind(dimensions + "Channels/Channel")
        ),
        components="rgb" if samples > 1 else "bands",
        times=tuple(step * n for n in range(lengths["T"])) if step else (),
        time_unit="second",
    )
    named = {x.get("Index"): x.get("Name") for x in root.iterfind(dimensions + "S/Scenes/Scene")}

    def make(index: int) -> Image:
        (scene, rest), area = parts[index], scenes[parts[index][0]]
        check_shape((area.h, area.w), 1, held=False)

        def planes(places: list[Shape], box: Box) -> list[Array]:
            rows, columns, colours = box
            corner = area.x + columns.start, area.y + rows.start
            roi = (*corner, columns.stop - columns.start, rows.stop - rows.start)
            with czi.open_czi(path) as own:
                wanted = (dict(zip([*"TCZ", *others], x + rest, strict=True)) for x in places)
                return [own.read(roi, x, scene)[..., ::-1][..., colours] for x in wanted]

        shape, chunk = (*leading, area.h, area.w, samples), (CHUNK, CHUNK, samples)
        stage = {"X": area.x * sizes.get("X", 1), "Y": area.y * sizes.get("Y", 1)}
        pixels, header = (
            by_plane(shape, TYPES[kind], 3, planes, chunk),
            Header("ome", {"stage": stage}),
        )
        return from_axes(pixels, "TCZYXS", sizes, meaning, header=header, name=names[index])

    names = [
        " ".join(
            [named.get(str(scene)) or f"Scene {scene or 0}", *map("{}{}".format, others, rest)]
        )
        for scene, rest in parts
    ]
    return Series(names, make)
