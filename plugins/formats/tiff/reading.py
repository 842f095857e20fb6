"""A TIFF's series as images."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from jrf import Header, Image, Meaning
from jrf.core.arrays import Array, Box
from jrf.core.limits import GREATEST_COMPRESSION, check_shape
from jrf.core.settings import CHUNKING
from jrf.errors import CUT_SHORT, InputError
from jrf.io import gaps, units
from jrf.io.axes import from_axes

from ..palettes import with_palette
from ..pictures import upright
from . import ome, segments, tags

AUXILIARY = re.compile(r"(label|macro|thumbnail|overview)( image)?", re.IGNORECASE)
IMAGEJ_NOTES = ("fps", "mode", "Info", "Labels", "LUTs", "Ranges", "min", "max")
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

Sizes = dict[str, float | None]

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # our own errors say it


def read(file: Path, *, whole_set: bool = False) -> list[Image]:
    """A file of an OME-TIFF set gives only its own planes."""
    with _opened(file, whole_set=whole_set) as (tiff, metadata):
        if not tiff.series:
            raise InputError("The TIFF file holds no image. It may have been cut short.")
        _check_whole(tiff)
        chosen = [n for n, series in enumerate(tiff.series) if not _is_auxiliary(series, tiff)]
        return [_image(file, tiff, n, metadata, whole_set, len(chosen)) for n in chosen or [0]]


def read_set(file: Path) -> list[Image]:
    return read(file, whole_set=True)


@contextmanager
def _opened(file: Path, *, whole_set: bool) -> Iterator[tuple[Any, ome.Metadata | None]]:
    """Micro-Manager's files are taken for the OME-TIFFs that they also are."""
    with tifffile.TiffFile(file, is_mmstack=False) as tiff:
        text = tiff.ome_metadata if tiff.pages else None
        metadata = ome.Metadata.of(text, file, whole_set=whole_set) if text else None
        if not metadata or not metadata.text or not metadata.images:
            yield tiff, metadata
            return
    with tifffile.TiffFile(file, omexml=metadata.text, is_mmstack=False) as tiff:
        yield tiff, metadata


def _check_whole(tiff: Any) -> None:
    """tifffile passes over pages that are cut off. These vendors' offsets wrap around."""
    if not (tiff.is_lsm or tiff.is_ndpi or tiff.is_scanimage):
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise InputError(CUT_SHORT)
    claimed = (tiff.imagej_metadata or {}).get("images", 0) if not tiff.is_ome else 0
    if claimed * tiff.pages.first.size > sum(series.size for series in tiff.series):
        raise InputError(CUT_SHORT)


def _is_auxiliary(series: Any, tiff: Any) -> bool:
    """A mask, a slide's label, or a small copy."""
    page = series.keyframe
    if page.is_mask or page.is_reduced or AUXILIARY.fullmatch(series.name or ""):
        return True
    largest = max(each.keyframe.imagewidth for each in tiff.series[:2])
    return series.kind == "generic" and len(series) == 1 and 4 * page.imagewidth <= largest


def _image(
    file: Path, tiff: Any, index: int, metadata: ome.Metadata | None, whole_set: bool, count: int
) -> Image:
    series, is_set = tiff.series[index], bool(metadata and metadata.is_set)
    kept: dict[str, list[int]] = {}
    if series.kind == "ome" and None in series.pages:
        if whole_set or not is_set:
            raise InputError(ome.MISSING)
        series, kept = ome.own_planes(series)
    if metadata and series.kind == "ome":
        kind, (sizes, meaning, fields) = "ome", ome.described(metadata.images[index], kept)
    elif tiff.is_imagej:
        kind, (sizes, meaning, fields) = "imagej", _imagej(tiff)
    else:
        kind, sizes, meaning, fields = "tiff", _vendors(tiff), Meaning(), tags.of_camera(tiff, file)
    page = series.keyframe
    pixels, axes, rgb = _pixels(file, series)
    large = series.size > CHUNKING.read_at_once
    if large and count == 1 and not kept and not isinstance(pixels, np.ndarray):
        pixels = replace(pixels, load=lambda: _load(file, index, whole_set))
    samples = [n for n, each in enumerate(page.extrasamples) if each in ALPHAS]
    alpha = page.samplesperpixel - len(page.extrasamples) + samples[0] if samples else None
    rgb = rgb and pixels.shape[axes.index("S")] == 3 + (alpha == 3)
    turned = page.tags.valueof("Orientation", 1) != 1
    fields |= {"partial": turned or is_set, "stack": axes[0]}
    image = from_axes(
        pixels,
        _named(axes),
        sizes,
        replace(meaning, components="rgb" if rgb else "bands"),
        header=Header(kind, fields),
        name=series.name if kind == "ome" else None,
    )
    if alpha is not None and not rgb and image.n_channels == page.samplesperpixel:
        image = _without_alpha(image, alpha)
    masks = [x for x in tiff.series if x.keyframe.is_mask and x.shape == image.shape]
    image = tags.with_gdal(image.changed(mask=masks[0].asarray()) if masks else image, page)
    if page.photometric == PHOTOMETRIC.PALETTE and kind == "tiff" and image.n_channels == 1:
        colours = np.asarray(page.colormap).T
        colours = colours >> 8 if colours.max() > 255 else colours
        image = with_palette(image.loaded(), np.c_[colours, np.full(len(colours), 255)])
    return gaps.restored(image, tags.gdal_items(page).get((gaps.KEY, None)))


def _named(axes: str) -> str:
    """One axis that the file does not name is depth, or else time."""
    axes = axes.translate(str.maketrans("EH", "CC")) if "C" not in axes else axes
    unnamed = [letter for letter in axes if letter not in "TCSZYX"]
    if len(unnamed) != 1:
        return axes
    return axes.replace(unnamed[0], "T" if "Z" in axes else "Z")


def _pixels(file: Path, series: Any) -> tuple[Any, str, bool]:
    """A series' pixels as they look, their axes, and whether they are in colour."""
    page, axes = series.keyframe, series.axes
    kind, orientation = page.photometric, page.tags.valueof("Orientation", 1)
    decoded = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG) or page.compression > 33000
    luma = kind == PHOTOMETRIC.YCBCR and not (decoded and page.planarconfig == PLANARCONFIG.CONTIG)
    plain = kind != PHOTOMETRIC.MINISWHITE and orientation == 1 and not luma
    lazy = plain and segments.Segments.suit(series)
    check_shape((page.imagelength, page.imagewidth), 1, held=not lazy)
    _check_size(series)
    pixels: Any
    if luma:
        content, leading = file.read_bytes(), series.shape[: series.ndim - page.ndim]
        planes = [imagecodecs.tiff_decode(content, x.index, asrgb=True)[..., :3] for x in series]
        pixels, axes = (
            np.reshape(planes, (*leading, *planes[0].shape)),
            axes[: len(leading)] + "YXS",
        )
    else:
        pixels = segments.lazily(series) if lazy else series.asarray()
    if kind == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
        pixels = pixels ^ pixels.dtype.type(2**page.bitspersample - 1)
    if orientation != 1:
        plane = axes.index("Y"), axes.index("X")
        turned = upright(np.moveaxis(pixels, plane, (0, 1)), orientation)
        pixels = np.moveaxis(turned, (0, 1), plane)
    return pixels, axes, kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and "S" in axes


def _check_size(series: Any) -> None:
    """tifffile pads what is cut short."""
    size = series.keyframe.parent.filehandle.size
    if series.dataoffset is not None:
        short = series.dataoffset + series.nbytes > size
    else:
        short = any(
            np.add(each.dataoffsets, each.databytecounts).max() > each.parent.filehandle.size
            for each in filter(None, series)
        )
    if short or math.prod(series.shape) > GREATEST_COMPRESSION * size:
        raise InputError(CUT_SHORT)


def _load(file: Path, index: int, whole_set: bool) -> Array:
    with _opened(file, whole_set=whole_set) as (tiff, _):
        return np.asarray(tiff.series[index].asarray())


def _without_alpha(image: Image, alpha: int) -> Image:
    bands = [n for n in range(image.n_channels) if n != alpha]

    def make(box: Box) -> Image:
        part, axis = image.cropped(box), image.channel_axis
        seen = part.channels[alpha] > 0
        return part.changed(
            part.pixels.take(bands if len(bands) > 1 else bands[0], axis),
            channel_axis=axis if len(bands) > 1 else None,
            mask=None if seen.all() else seen,
            meaning=replace(image.meaning, channels=(), alpha=True),
        )

    if image.is_lazy:
        return make((slice(0, 1),) * image.ndim).computed(image.grid, make, image.chunk_shape)
    return make((slice(None),) * image.ndim)


def _imagej(tiff: Any) -> tuple[Sizes, Meaning, dict[str, Any]]:
    notes, (x, y) = tiff.imagej_metadata or {}, tiff.pages.first.resolution
    sizes: Sizes = {}
    for axis, size in {"X": 1 / (x or 1), "Y": 1 / (y or 1), "Z": notes.get("spacing", 1)}.items():
        factor = units.micrometres(notes.get(f"{axis.lower()}unit", notes.get("unit")))
        sizes[axis] = factor and size * factor
    step, count = notes.get("finterval", 0), notes.get("frames", 1)
    times = tuple(n * step for n in range(count)) if step and count > 1 else ()
    meaning = Meaning(times=times, time_unit=units.time_unit(notes.get("tunit", "s")))
    return sizes, meaning, {"notes": {k: v for k, v in notes.items() if k in IMAGEJ_NOTES}}


def _vendors(tiff: Any) -> Sizes:
    """The pixel size of a slide or a Zeiss LSM file. Elsewhere, dpi says nothing of the scene."""
    page = tiff.pages.first
    if stated := tiff.is_svs and re.search(r"\|MPP = ([\d.,]+)", page.description):
        return dict.fromkeys("XY", float(stated[1].replace(",", ".")))
    if tiff.is_lsm:
        return {axis: 1e6 * tiff.lsm_metadata.get(f"VoxelSize{axis}", 0) for axis in "XYZ"}
    if tiff.is_ndpi or tiff.is_qpi or tiff.is_scn:
        x, y = page.get_resolution(tifffile.RESUNIT.MICROMETER)
        return {"X": 1 / x, "Y": 1 / y}
    return {}
