"""TIFF, OME-TIFF and ImageJ stacks."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from jrf import geometry
from jrf.core.arrays import Array, Box
from jrf.core.image import Header, Image
from jrf.core.limits import check_shape
from jrf.core.settings import CHUNKING
from jrf.errors import CUT_SHORT, InputError
from jrf.io import levels
from jrf.io.formats import segments, tiff_metadata
from jrf.io.formats.pictures import upright
from jrf.io.names import WIDER

GREATEST_COMPRESSION = 50_000  # a header that claims more pixels than this allows is damaged
OME_TYPES = WIDER | {"int64": "i4", "uint64": "u4"}  # for those it lacks
LEVEL_OPTIONS: dict[str, Any] = {"subfiletype": 1, "metadata": None, "extratags": ()}
GEO_TAGS = (33922, 34264)
GDAL_NODATA = 42113

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # our own errors say it


def is_georeferenced(file: Path) -> bool:
    with tifffile.TiffFile(file) as tiff:
        return bool(tiff.pages) and any(code in tiff.pages.first.tags for code in GEO_TAGS)


def read(file: Path, most: float) -> Image:
    with tifffile.TiffFile(file) as tiff:
        return _images(file, tiff, most=most)[0]


def read_series(file: Path) -> list[Image]:
    with tifffile.TiffFile(file) as tiff:
        return [_images(file, tiff, index)[0] for index in range(len(tiff.series))]


def read_times(file: Path) -> list[Image] | None:
    """The time points or pages of a file that also has channels."""
    with tifffile.TiffFile(file) as tiff:
        axes = tiff.series[0].axes if tiff.series else ""
        if not set(axes) & set("CS") or axes[0] in "CSY" or (axes[0] == "Z" and "C" in axes):
            return None
        return _images(file, tiff, times=True)


def write(image: Image, file: Path) -> None:
    if image.is_lazy:
        _store_by_chunk(image, file)
    else:
        _store(*_laid_out(image), image, file)


def write_times(frames: Sequence[Image], file: Path) -> None:
    pixels = np.stack([_laid_out(frame)[0] for frame in frames])
    _store(pixels, "T" + _laid_out(frames[0])[1], frames[0], file)


def _load(file: Path, tiff: tifffile.TiffFile, index: int, most: float) -> tuple[Any, str, bool]:
    """A series' pixels as they look, their axes, and whether they are in colour."""
    if not tiff.series:
        raise InputError("The TIFF file holds no image. It may have been cut short.")
    series = tiff.series[index]
    page, axes, size = series.keyframe, series.axes, tiff.filehandle.size
    kind, orientation = page.photometric, page.tags.valueof("Orientation", 1)
    plain = kind not in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE) and orientation == 1
    lazy = series.size > most and plain and segments.Segments.suit(series)
    check_shape((page.imagelength, page.imagewidth), 1, held=not lazy)
    if math.prod(series.shape) > GREATEST_COMPRESSION * size or any(
        np.add(each.dataoffsets, each.databytecounts).max() > each.parent.filehandle.size
        for each in (series if page.is_tiled else [page])  # tifffile pads tiles that are cut short
        if each
    ):
        raise InputError(CUT_SHORT)
    pixels: Any = segments.lazily(file, series) if lazy else series.asarray()
    rgb = kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and "S" in axes
    if kind == PHOTOMETRIC.PALETTE and "S" not in axes and not tiff.is_imagej:
        colours = np.asarray(page.colormap).T
        colours = colours >> 8 if colours.max() > 255 else colours
        pixels, axes, rgb = colours.astype(np.uint8)[pixels], axes + "S", True
    elif kind == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = pixels ^ pixels.dtype.type(2**page.bitspersample - 1)
    if orientation != 1:
        plane = axes.index("Y"), axes.index("X")
        turned = upright(np.moveaxis(pixels, plane, (0, 1)), orientation)
        pixels = np.moveaxis(turned, (0, 1), plane)
    return pixels, axes, rgb


def _images(
    file: Path, tiff: tifffile.TiffFile, index: int = 0, most: float = math.inf, times: bool = False
) -> list[Image]:
    """A series as one image, or with `times` as one for each place along its first axis."""
    pixels, axes, rgb = _load(file, tiff, index, most)
    page, spacing = tiff.series[index].keyframe, tiff_metadata.spacing_of(tiff, index)
    header, alpha = tiff_metadata.header_of(tiff, file, index, axes), any(page.extrasamples)
    frames, axes = (pixels, axes[1:]) if times else ([pixels], axes)
    channels = [axis for axis, letter in enumerate(axes) if letter in "SCT"]
    if len(channels) > 1 or len(axes) - len(channels) > 3:
        raise InputError(
            f"Its axes are {axes}. Register its time points alone, or save one of them."
        )
    sizes = [
        spacing.get(a if a in "YX" else "Z", spacing.get("X", 1)) for a in axes if a not in "SCT"
    ]

    def image(pixels: Array) -> Image:
        axis, mask = channels[0] if channels else None, None
        count = 1 if axis is None else pixels.shape[axis]
        if axis is not None and count == 2 and alpha:
            pixels = np.asarray(pixels)
            pixels, mask, axis = pixels.take(0, axis), pixels.take(1, axis) > 0, None
        return Image(
            pixels,
            affine=geometry.scaling(sizes),
            channel_axis=axis,
            rgb=rgb and (count == 3 or (count == 4 and alpha)),
            mask=mask,
            nodata=page.tags.valueof(GDAL_NODATA),
            space="µm" if spacing else None,
            header=header,
            name=file.name,
            path=file,
        )

    return list(map(image, frames))


def _laid_out(image: Image) -> tuple[Array, str]:
    """The pixels and their axes. For a microscope's file, in ImageJ's order: TZCYXS."""
    depth = "Z" * (image.ndim - 2)
    if image.channel_axis is None:
        return image.pixels, depth + "YX"
    letter = image.header.fields.get("stack", "C") if image.header else "C"
    microscope = image.header is not None and image.header.format in ("ome", "imagej")
    if image.rgb or (image.channel_axis == image.ndim and image.n_channels > 1 and not microscope):
        return np.moveaxis(image.channels, 0, -1), depth + "YXS"
    if not microscope:
        return image.channels, ("T" if letter == "T" else "C") + depth + "YX"
    if letter == "T" or (letter == "Z" and not depth):
        return image.channels, letter + depth + "YX"
    return np.moveaxis(image.channels, 0, len(depth)), depth + "CYX"


def _store(pixels: Array, axes: str, image: Image, file: Path) -> None:
    options, directories = _options(pixels, axes, image, ome=".ome." in file.name.lower())
    if "ome" in options:
        pixels = _for_ome(pixels)
    tifffile.imwrite(file, pixels, **options)
    tiff_metadata.append_directories(file, directories)


def _store_by_chunk(image: Image, file: Path) -> None:
    """A pyramid, whose plain tiles are laid out first and then filled in.

    It is an OME-TIFF, unless it has a camera's tags to keep.
    """
    kind = OME_TYPES.get(image.dtype.name, image.dtype.name)
    fields = image.header.fields if image.header else {}
    ome = ".ome." in file.name.lower() or not (fields.get("tags") or fields.get("directories"))
    header = image.header if image.header and image.header.format != "imagej" else None
    before = (image.n_channels,) * (image.n_channels > 1 and not image.rgb)
    after = (image.n_channels,) * image.rgb
    axes = "C" * len(before) + "ZYX"[-image.ndim :] + "S" * len(after)
    shapes = [(*before, *shape, *after) for shape in levels.shapes_of(image.shape)]
    model = np.broadcast_to(np.zeros((), kind), shapes[0])
    options, directories = _options(model, axes, image.changed(header=header), ome=ome)
    how = {key: options.pop(key, None) for key in ("ome", "byteorder")}
    with tifffile.TiffWriter(file, bigtiff=not directories, **how) as writer:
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
            channels = _for_ome(channels)
            stored.write(index(box), np.moveaxis(channels, 0, -1) if after else channels)

        return read, write

    with tifffile.TiffFile(file) as tiff:
        stored = [segments.Segments(file, each) for each in tiff.series[0].levels]
    levels.write_levels(image, list(map(level, stored)))
    tiff_metadata.append_directories(file, directories)


def _for_ome(pixels: Array) -> Array:
    converted = pixels.astype(OME_TYPES.get(pixels.dtype.name, pixels.dtype), copy=False)
    if converted.itemsize < pixels.itemsize and (converted != pixels).any():
        raise InputError("OME-TIFF holds integers of up to 32 bits. Write Zarr, or convert them.")
    return converted


def _options(
    pixels: Array, axes: str, image: Image, *, ome: bool
) -> tuple[dict[str, Any], dict[int, Any]]:
    """For tifffile, and the directories that it cannot write."""
    header = image.header or Header("tiff")
    sizes = geometry.spacings(image.affine)[::-1].tolist() if image.space == "µm" else []
    options: dict[str, Any] = {"metadata": {"axes": axes}, "extratags": []}
    directories: dict[int, Any] = {}
    if header.format == "imagej" and pixels.dtype.name in ("uint8", "uint16", "int16", "float32"):
        options["imagej"] = True
        options["metadata"] |= header.fields["notes"]
        if sizes:
            options["resolution"] = 1 / sizes[0], 1 / sizes[1]
            options["metadata"] |= {"unit": "um", "spacing": sizes[-1]}
    elif header.format == "ome" or sizes or ome:
        options["ome"] = True
        notes = dict(header.fields["notes"]) if header.format == "ome" else {}
        if len(notes.get("Channel", ())) != (pixels.shape[axes.index("C")] if "C" in axes else 1):
            notes.pop("Channel", None)
        notes |= {f"PhysicalSize{a}": size for a, size in zip("XYZ", sizes, strict=False)}
        options["metadata"] |= notes
    elif header.format == "tiff" and (fields := header.fields):
        directories = fields["directories"] if pixels.nbytes < 2**31 else {}
        for key in ("byteorder", "software", "resolution", "resolutionunit"):
            options[key] = fields[key]
        options["extratags"] = fields["tags"] + tiff_metadata.placeholders(directories)
        if axes in ("YX", "YXS") and not fields["description"].startswith(("{", "shape=")):
            options |= {"metadata": None, "description": fields["description"].encode() or None}
    if image.nodata is not None:
        options["extratags"].append((GDAL_NODATA, "s", 0, f"{image.nodata:.17g}", True))
    options["photometric"] = "rgb" if image.rgb else "minisblack"
    options["planarconfig"] = "contig" if axes.endswith("S") else None
    return options, directories
