"""An image as a plain TIFF, an OME-TIFF or an ImageJ stack."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from jrf import Header, Image, geometry
from jrf.core.arrays import Array, Box, Shape
from jrf.core.limits import WIDER
from jrf.core.settings import CHUNKING
from jrf.errors import InputError
from jrf.io import gaps, levels, units
from jrf.io.bands import time_points

from ..palettes import has_palette, table_of
from . import segments, tags

OME_TYPES = WIDER | {"int64": "i4", "uint64": "u4"}  # for those it lacks
IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
LEVEL_OPTIONS: dict[str, Any] = {"subfiletype": 1, "metadata": None, "extratags": ()}
CLASSIC = 2**32 - 2**25  # bytes of pixels that leave room for the rest in 32-bit offsets


def write(image: Image, file: Path) -> None:
    """Unseen integers are 0. If none that were seen are, 0 is declared as the no-data value.

    Otherwise a single page gets a TIFF mask, and all else gets `Gaps` in GDAL's metadata.
    """
    if image.is_lazy and image.meaning.n_times == 1:
        _write_pyramid(image, file)
        return
    dialect = _dialect(image, ome=".ome." in file.name.lower())
    one_page = dialect == "tiff" and image.ndim == 2 and image.meaning.n_times == 1
    alpha = one_page and image.meaning.alpha and not image.rgb
    masks = image.masks
    if (
        one_page and (gaps.has_several_nodata(image) or (masks is not None and len(masks) > 1))
    ) or (masks is not None and not alpha and _zero_is_spare(image)):
        image = gaps.with_one_nodata(image)
    _write_pages(image, file, dialect, one_page=one_page, alpha=alpha)


def _zero_is_spare(image: Image) -> bool:
    unmarked = image.dtype.kind in "iu" and not image.meaning.fill and image.nodata is None
    return unmarked and not np.all(image.mask) and gaps.spare(image, [0]) == 0


def _dialect(image: Image, *, ome: bool) -> str:
    own = image.header.format if image.header else None
    if own == "imagej" and image.dtype.name in IMAGEJ_TYPES and not ome:
        return "imagej"
    return "ome" if ome or own == "ome" or image.space == "µm" else "tiff"


def _write_pages(image: Image, file: Path, dialect: str, *, one_page: bool, alpha: bool) -> None:
    """A movie goes frame by frame."""
    frames, found = time_points(image), gaps.Gaps.of(image)
    mask = image.usable if one_page and image.mask is not None and not alpha else None
    mask = None if mask is None or mask.all() else mask
    axes = _axes(frames[0], dialect, one_page=one_page, alpha=alpha)
    lengths = dict(zip("ZYX"[-image.ndim :], image.shape, strict=True))
    shape = tuple(lengths.get(axis, frames[0].n_channels + alpha) for axis in axes)
    n_page = len(axes) if one_page else 2 + axes.endswith("S")
    kind = np.dtype(
        OME_TYPES.get(image.dtype.name, image.dtype.name) if dialect == "ome" else image.dtype.name
    )

    def pages() -> Iterator[Array]:
        for index, frame in enumerate(map(Image.loaded, frames)):
            channels = frame.channels
            if alpha:
                channels = np.concatenate([channels, [gaps.opacity(frame, kind)]])
            if not one_page:
                found.add(frame, (slice(0, None),) * image.ndim, index * frame.n_channels)
            place = next((n for n, axis in enumerate(axes) if axis in "CS"), 0)
            pixels = np.moveaxis(_converted(channels, kind), 0, place)
            yield from pixels.reshape(-1, *shape[-n_page:])

    whole, fields = (len(frames),) * (len(frames) > 1), image.header.fields if image.header else {}
    stack = (
        "Z"
        if fields.get("stack") == "Z" and image.ndim == 2 and not image.meaning.interval
        else "T"
    )
    size = len(frames) * int(np.prod(shape)) * kind.itemsize
    how = dialect, size
    options, directories = _options(image, whole + shape, stack * len(whole) + axes, *how)
    if alpha:
        options["extrasamples"] = (0,) * (image.n_channels - 1) + (2,)
    if mask is not None:
        options["metadata"] = None  # it would have to describe the mask too
    opening = {key: options.pop(key, None) for key in ("ome", "imagej", "byteorder")}
    big = size > CLASSIC
    with tifffile.TiffWriter(file, bigtiff=big and dialect != "imagej", **opening) as writer:
        data = next(pages()) if one_page else pages()
        truncate = big and dialect == "imagej"
        writer.write(data, shape=whole + shape, dtype=kind, truncate=truncate, **options)
        if mask is not None:
            writer.write(mask, photometric="mask", subfiletype=4, compression="zlib", metadata=None)
    tags.finish(file, image, dialect, found, directories)


def _axes(frame: Image, dialect: str, *, one_page: bool, alpha: bool) -> str:
    """Those of one time point. GDAL sees bands only as samples, and ImageJ wants depth first."""
    spatial, last = "ZYX"[-frame.ndim :], frame.channel_axis == frame.ndim
    if frame.n_channels == 1 and not alpha:
        return spatial
    if frame.rgb or (dialect == "tiff" and (last or frame.channel_axis is None)):
        return spatial + "S"
    if one_page:
        return "S" + spatial
    first = dialect == "tiff" or (dialect == "ome" and frame.channel_axis == 0)
    return "C" + spatial if first else spatial[:-2] + "CYX"


def _write_pyramid(image: Image, file: Path) -> None:
    """Its plain tiles are laid out first and then filled in.

    It is an OME-TIFF, unless it has a camera's tags or a palette to keep.
    """
    kind = np.dtype(OME_TYPES.get(image.dtype.name, image.dtype.name))
    fields = image.header.fields if image.header else {}
    plain = fields.get("tags") or fields.get("directories") or has_palette(image)
    dialect = _dialect(image, ome=".ome." in file.name.lower() or not plain)
    before = (image.n_channels,) * (image.n_channels > 1 and not image.rgb)
    after = (image.n_channels,) * image.rgb
    axes = "C" * len(before) + "ZYX"[-image.ndim :] + "S" * len(after)
    shapes = [(*before, *shape, *after) for shape in levels.shapes_of(image.shape)]
    options, directories = _options(
        image, shapes[0], axes, dialect, image.pixels.size * kind.itemsize
    )
    opening = {key: options.pop(key, None) for key in ("ome", "byteorder")}
    with tifffile.TiffWriter(file, bigtiff=not directories, **opening) as writer:
        for index, shape in enumerate(shapes):
            own = LEVEL_OPTIONS if index else {"subifds": len(shapes) - 1}
            writer.write(shape=shape, dtype=kind, tile=(CHUNKING.tile,) * 2, **options | own)

    def level(stored: segments.Segments) -> levels.Level:
        def index(box: Box) -> Box:
            return (*(slice(0, n) for n in before), *box, *(slice(0, n) for n in after))

        def read(box: Box) -> Array:
            pixels = stored.read(index(box))
            return np.moveaxis(pixels, -1, 0) if after else pixels if before else pixels[None]

        def write(box: Box, channels: Array) -> None:
            channels = _converted(channels, kind)
            stored.write(index(box), np.moveaxis(channels, 0, -1) if after else channels)

        return read, write

    with tifffile.TiffFile(file) as tiff:
        stored = [segments.Segments(each) for each in tiff.series[0].levels]
    found = gaps.Gaps.of(image)
    levels.write_levels(image, list(map(level, stored)), found)
    tags.finish(file, image, dialect, found, directories)


def _converted(pixels: Array, kind: np.dtype[Any]) -> Array:
    converted = pixels.astype(kind, copy=False)
    if converted.itemsize < pixels.itemsize and (converted != pixels).any():
        raise InputError("OME-TIFF holds integers of up to 32 bits. Write Zarr, or convert them.")
    return converted


def _options(
    image: Image, shape: Shape, axes: str, dialect: str, size: int
) -> tuple[dict[str, Any], dict[int, Any]]:
    """For tifffile, and the directories that it cannot write. `size` is in bytes."""
    header = image.header if image.header and image.header.format == dialect else Header(dialect)
    sizes = geometry.spacings(image.affine)[::-1].tolist() if image.space == "µm" else []
    notes, fields, meaning = dict[str, Any](axes=axes), header.fields, image.meaning
    options: dict[str, Any] = {"metadata": notes, "extratags": tags.for_gdal(image, dialect)}
    step, directories = meaning.interval, dict[int, Any]()
    symbol = units.TIMES.get(meaning.time_unit or "", "s")[0]
    if dialect == "imagej":
        options["imagej"] = True
        notes |= fields["notes"] | (
            {"finterval": step, "tunit": symbol.replace("µ", "u")} if step else {}
        )
        if sizes:
            options["resolution"] = 1 / sizes[0], 1 / sizes[1]
            notes |= {"unit": "um", "spacing": sizes[-1]}
    elif dialect == "ome":
        options["ome"], count = True, dict(zip(axes, shape, strict=True)).get("C", 1)
        own = fields.get("channels", ())
        names = [None if image.rgb else meaning.channel(n).name for n in range(count)]
        notes["Channel"] = [
            (own[n] if len(own) == count else {}) | ({"Name": name} if name else {})
            for n, name in enumerate(names)
        ]
        notes |= {f"PhysicalSize{a}": size for a, size in zip("XYZ", sizes, strict=False)}
        notes |= {"TimeIncrement": step, "TimeIncrementUnit": symbol} if step else {}
    elif "tags" in fields:
        directories = fields["directories"] if size < 2**31 else {}
        for key in ("byteorder", "software", "resolution", "resolutionunit"):
            options[key] = fields[key]
        options["extratags"] += fields["tags"] + tags.placeholders(directories)
        if axes in ("YX", "YXS") and not fields["description"].startswith(("{", "shape=")):
            options |= {"metadata": None, "description": fields["description"].encode() or None}
    options["photometric"] = "rgb" if meaning.components == "rgb" else "minisblack"
    if has_palette(image) and dialect != "imagej":
        options |= {"photometric": "palette", "colormap": np.uint16(257) * table_of(image).T[:3]}
    options["planarconfig"] = "contig" if axes[-1] == "S" else "separate" if "S" in axes else None
    return options, directories
