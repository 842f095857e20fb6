"""OME-Zarr, and plain Zarr arrays. Versions 0.4 and 0.5 are read, and 0.4 is written."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from jrf import Channel, Header, Image, LazyArray, Meaning, geometry
from jrf.core.arrays import Array, Box
from jrf.core.settings import CHUNKING
from jrf.errors import InputError
from jrf.io import gaps, notes, units
from jrf.io.axes import Series, from_axes
from jrf.io.bands import time_points
from jrf.io.levels import Level, shapes_of, write_levels

LETTERS = {"time": "T", "channel": "C"}
NOTED = ("kind", "channels", "components", "palette", "fill", "anchors", "times", "time_unit")


def read(path: Path) -> Sequence[Image]:
    node = zarr.open(path.absolute(), mode="r")
    if isinstance(node, zarr.Array):
        return [Image(LazyArray.over(node))]
    names = _images_in(node)
    if not names:
        raise InputError("This Zarr group has no multiscales. Name an image or an array in it.")
    return Series(names, lambda index: _multiscale(node[names[index]] if names[index] else node))


def write(image: Image, path: Path) -> None:
    group, frames = zarr.open_group(path, mode="w", zarr_format=2), time_points(image)
    meaning, count = image.meaning, frames[0].n_channels
    physical, sizes = image.space == "µm", geometry.spacings(image.affine)
    origin, step = image.affine[:-1, -1] * physical, meaning.interval
    leading: list[tuple[dict[str, Any], int, float]] = []
    if len(frames) > 1:
        unit = {"unit": meaning.time_unit if meaning.time_unit in units.TIMES else "second"}
        leading.append(
            ({"name": "t", "type": "time", **(unit if step else {})}, len(frames), step or 1)
        )
    if frames[0].channel_axis is not None:
        leading.append(({"name": "c", "type": "channel"}, count, 1))
    chunk = (CHUNKING.tile, CHUNKING.tile) if image.ndim == 2 else (16, 256, 256)
    arrays, datasets = [], []
    for index, shape in enumerate(shapes_of(image.shape)):
        arrays.append(
            group.create_array(
                str(index),
                shape=(*(length for _, length, _ in leading), *shape),
                dtype=image.dtype.newbyteorder("="),
                chunks=(1,) * len(leading) + tuple(map(min, chunk, shape)),
                chunk_key_encoding={"name": "v2", "separator": "/"},
            )
        )
        scale = sizes * (1, 2**index, 2**index)[-image.ndim :]
        shift = origin + (scale - sizes) / 2
        moves = [
            {"type": "scale", "scale": [float(each) for *_, each in leading] + scale.tolist()},
            {"type": "translation", "translation": [0.0] * len(leading) + shift.tolist()},
        ]
        datasets.append({"path": str(index), "coordinateTransformations": moves})
    found = gaps.Gaps.of(image)
    for time, frame in enumerate(frames):
        levels = [_level(x, (time,) * (len(frames) > 1), frame) for x in arrays]
        write_levels(frame, levels, found, time * count)
    unit = {"unit": "micrometer"} if physical else {}
    axes = [axis for axis, *_ in leading]
    axes += [{"name": name, "type": "space", **unit} for name in "zyx"[-image.ndim :]]
    # OME-Zarr has no place for a turned grid, a map projection or missing pixels.
    own = {"affine": image.affine.tolist(), "space": image.space, "gaps": found.text}
    own["meaning"] = notes.text_of(meaning, *NOTED)
    scales: Any = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    group.attrs.update({**_omero(frames[0]), "multiscales": scales, "jrf": own})


def _omero(frame: Image) -> dict[str, Any]:
    """How viewers show the channels, and their names."""
    kept = frame.header.fields if frame.header and frame.header.format == "omezarr" else {}
    names = [frame.meaning.channel(n).name for n in range(frame.n_channels)]
    shown = kept.get("omero", {}).get("channels", [])
    if len(shown) != len(names):
        if not any(names):
            return {}
        low, high = (0, np.iinfo(frame.dtype.name).max) if frame.dtype.kind in "iu" else (0, 1)
        window = {"min": low, "max": high, "start": low, "end": high}
        shown = [{"color": "FFFFFF", "window": window}] * len(names)
    channels = [x | ({"label": name} if name else {}) for x, name in zip(shown, names, strict=True)]
    return {"omero": kept.get("omero", {}) | {"channels": channels}}


def _level(array: Any, time: tuple[int, ...], frame: Image) -> Level:
    channels = frame.channel_axis is not None

    def read(box: Box) -> Array:
        return np.asarray(array[*time, ..., *box] if channels else array[*time, *box][None])

    def write(box: Box, pixels: Array) -> None:
        array[*time, ..., *box] = pixels if channels else pixels[0]

    return read, write


def _attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _images_in(group: Any) -> list[str]:
    """Their paths: the group's own, a plate's fields, or a converted file's series."""
    found = _attributes(group)
    if "multiscales" in found:
        return [""]
    listed = found.get("plate", {}).get("wells") or found.get("well", {}).get("images") or []
    paths = [each["path"] for each in listed]
    if not paths and "bioformats2raw.layout" in found:
        paths = sorted(filter(str.isdecimal, group.group_keys()), key=int)
    return [f"{path}/{own}".strip("/") for path in paths for own in _images_in(group[path])]


def _multiscale(group: Any) -> Image:
    found = _attributes(group)
    scales = found["multiscales"][0]
    arrays = [LazyArray.over(group[each["path"]]) for each in scales["datasets"]]
    axes = [x if isinstance(x, dict) else {"name": x} for x in scales.get("axes", "tczyx")]
    letters = "".join(LETTERS.get(x.get("type", ""), x["name"][0].upper()) for x in axes)
    whole = np.eye(len(axes) + 1)
    for holder in (scales["datasets"][0], scales):
        for move in holder.get("coordinateTransformations", []):
            factors = move.get("scale", [1] * len(axes))
            whole = geometry.scaling(factors, move.get("translation", 0)) @ whole
    lengths = dict(zip(letters, arrays[0].shape, strict=True))
    spatial = [letters.index(axis) for axis in "ZYX" if lengths.get(axis, 1) > 1]
    factors = [units.micrometres(axes[index].get("unit")) for index in spatial]
    affine = geometry.scaling([x or 1 for x in factors]) @ whole[np.ix_(*[[*spatial, -1]] * 2)]
    shown, time = found.get("omero", {}).get("channels", []), letters.find("T")
    unit = units.time_unit(axes[time].get("unit")) if time >= 0 else None
    meaning = Meaning(
        "labels" if "image-label" in found else None,
        tuple(Channel(each.get("label")) for each in shown),
        times=tuple((whole[time, time] * np.arange(lengths["T"])).tolist()) if unit else (),
        time_unit=unit,
    )
    own = {"affine": affine, "space": "µm" if any(factors) else None, **group.attrs.get("jrf", {})}
    image = from_axes(
        replace(arrays[0], levels=arrays[1:]),
        letters,
        {},
        meaning,
        header=Header("omezarr", {"omero": found["omero"]} if "omero" in found else {}),
        **{key: own[key] for key in ("affine", "space", "rgb", "nodata") if key in own},
    )
    meaning = notes.restored(image.meaning, own.get("meaning"), image.n_channels)
    return gaps.restored(image.changed(meaning=meaning), own.get("gaps"))
