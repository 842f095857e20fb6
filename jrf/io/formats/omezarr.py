"""OME-Zarr, and plain Zarr arrays. Versions 0.4 and 0.5 are read, and 0.4 is written."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from jrf import geometry
from jrf.core.arrays import Array, Box
from jrf.core.image import Header, Image
from jrf.core.lazy import LazyArray
from jrf.core.settings import CHUNKING
from jrf.errors import InputError
from jrf.io.levels import Level, shapes_of, write_levels

MICROMETRES = {
    "angstrom": 1e-4,
    "nanometer": 1e-3,
    "micrometer": 1,
    "millimeter": 1e3,
    "centimeter": 1e4,
    "meter": 1e6,
}


def read(path: Path, most: float) -> Image:
    node = zarr.open(path.absolute(), mode="r")
    if isinstance(node, zarr.Array):
        image = Image(LazyArray.over(node), name=path.name, path=path)
    else:
        image = _multiscale(node, path)
    return image if image.pixels.size > most else image.loaded()


def write(image: Image, path: Path) -> None:
    group, count = zarr.open_group(path, mode="w", zarr_format=2), image.channel_axis is not None
    physical, sizes = image.space == "µm", geometry.spacings(image.affine)
    origin = image.affine[:-1, -1] * physical
    unit = {"unit": "micrometer"} if physical else {}
    axes: list[Any] = [{"name": name, "type": "space", **unit} for name in "zyx"[-image.ndim :]]
    chunk = (CHUNKING.tile, CHUNKING.tile) if image.ndim == 2 else (16, 256, 256)
    levels: list[Level] = []
    datasets: list[Any] = []
    for index, shape in enumerate(shapes_of(image.shape)):
        array = group.create_array(
            str(index),
            shape=(image.n_channels,) * count + shape,
            dtype=image.dtype.newbyteorder("="),
            chunks=(1,) * count + chunk,
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        levels.append(_level(array, channels=count))
        scale = sizes * (1, 2**index, 2**index)[-image.ndim :]
        shift = origin + (scale - sizes) / 2
        moves = [
            {"type": "scale", "scale": [1.0] * count + scale.tolist()},
            {"type": "translation", "translation": [0.0] * count + shift.tolist()},
        ]
        datasets.append({"path": str(index), "coordinateTransformations": moves})
    write_levels(image, levels)
    axes = [{"name": "c", "type": "channel"}] * count + axes
    # OME-Zarr has no place for a turned grid, a map projection or a no-data value.
    own = {"affine": image.affine.tolist(), "space": image.space, "rgb": image.rgb}
    own["nodata"] = None if image.nodata is None else repr(image.nodata)
    kept = image.header.fields if image.header and image.header.format == "omezarr" else {}
    scales = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    group.attrs.update({**kept, "multiscales": scales, "jrf": own})


def _level(array: Any, *, channels: bool) -> Level:
    def read(box: Box) -> Array:
        return np.asarray(array[..., *box] if channels else array[box][None])

    def write(box: Box, pixels: Array) -> None:
        array[..., *box] = pixels if channels else pixels[0]

    return read, write


def _multiscale(group: Any, path: Path) -> Image:
    notes = group.attrs.get("ome", group.attrs)
    if "bioformats2raw.layout" in notes:
        return _multiscale(group["0"], path)
    if "multiscales" not in notes:
        raise InputError("This Zarr group has no multiscales. Name an image or an array in it.")
    scales = notes["multiscales"][0]
    arrays = [group[each["path"]] for each in scales["datasets"]]
    axes = [x if isinstance(x, dict) else {"name": x} for x in scales.get("axes", "tczyx")]
    kept = [index for index, length in enumerate(arrays[0].shape) if length > 1]
    spatial = [i for i in kept if axes[i].get("type") == "space" or axes[i]["name"] in "zyx"]
    if len(kept) > len(spatial) + 1:
        raise InputError("It has both time points and channels. Save one time point.")
    affine = np.eye(len(axes) + 1)
    for holder in (scales["datasets"][0], scales):
        for move in holder.get("coordinateTransformations", []):
            factors = move.get("scale", [1] * len(axes))
            affine = geometry.scaling(factors, move.get("translation", 0)) @ affine
    units = [MICROMETRES.get(axes[index].get("unit", "")) for index in spatial]
    affine = geometry.scaling([each or 1 for each in units]) @ affine[np.ix_(*[[*spatial, -1]] * 2)]
    pixels = replace(LazyArray.over(arrays[0]), levels=list(map(LazyArray.over, arrays[1:])))
    for axis in sorted(set(range(pixels.ndim)).difference(kept), reverse=True):
        pixels = pixels.taken(0, axis)
    own = {"affine": affine, "space": "µm" if any(units) else None, **group.attrs.get("jrf", {})}
    return Image(
        pixels,
        channel_axis=next((place for place, axis in enumerate(kept) if axis not in spatial), None),
        header=Header("omezarr", {"omero": notes["omero"]} if "omero" in notes else {}),
        name=path.name,
        path=path,
        **{key: own[key] for key in ("affine", "space", "rgb", "nodata") if key in own},
    )
