"""A GDAL dataset as an image."""

import threading
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window

from jrf import Channel, Grid, Header, Image, LazyArray, Meaning, geometry
from jrf.core.arrays import Array, Box, Floats
from jrf.core.grid import TO_CORNERS
from jrf.core.limits import GREATEST_COMPRESSION, check_shape
from jrf.core.meaning import NO_CRS
from jrf.core.settings import CHUNKING
from jrf.errors import CUT_SHORT, InputError
from jrf.io import georeferencing, notes
from jrf.io.axes import Series

RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha

_opening = threading.Lock()  # since the warning filters belong to all threads


def opened(source: Path | str, *mode: str, **options: Any) -> Any:
    """A text is GDAL's name of a part of a file."""
    with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        name = source.absolute() if isinstance(source, Path) else source
        return rasterio.open(name, *mode, **options)


def read(file: Path) -> Sequence[Image]:
    try:
        data = opened(file)
    except RasterioIOError as error:
        if "not recognized" not in str(error):
            raise
        raise InputError("It is not an image in any format that jrf reads.") from None
    with data:
        if data.count:
            return [_image(data, file.absolute(), file)]
        parts = data.subdatasets

    def make(index: int) -> Image:
        with opened(parts[index]) as own:
            return _image(own, parts[index], file)

    return Series([part.rpartition(":")[2].lstrip("/") for part in parts], make)


def read_flir(file: Path) -> list[Image]:
    """The sensor's counts in a radiometric JPEG, if it has them, with its calibration."""
    with opened(file) as data:
        calibration = data.tags(ns="FLIR")
    try:
        with opened(f'JPEG:"{file.absolute()}":FLIR_RAW_THERMAL_IMAGE') as data:
            counts = data.read(1)
    except RasterioIOError:
        return []
    # Many cameras store them as a PNG with the bytes in the wrong order, and say nothing of it.
    counts = min(counts, counts.byteswap(), key=lambda x: np.abs(np.diff(x.astype(int))).sum())
    header = Header("geo", {"metadata": calibration, "partial": True})
    return [Image(counts, meaning=Meaning("intensity", (Channel(unit="counts"),)), header=header)]


def _image(data: Any, source: Path | str, file: Path) -> Image:
    check_shape(data.shape, data.count, held=False)
    size, rgb = data.count * data.height * data.width, data.colorinterp in (RGB[:3], RGB)
    if data.driver != "VRT" and size > GREATEST_COMPRESSION * sum(map(_size, data.files or [file])):
        raise InputError(CUT_SHORT)
    kinds = dict(zip(data.indexes, data.colorinterp, strict=True))
    bands = [band for band, kind in kinds.items() if rgb or kind != ColorInterp.alpha] or [1]
    alpha = next((band for band in kinds if band not in bands), None)
    pixels: Any
    if size <= CHUNKING.read_at_once:
        pixels = _pixels(data, bands, alpha)[0 if len(bands) == 1 else np.s_[:]]
    else:
        levels = [_lazily(source, bands, alpha, n) for n in range(len(data.overviews(1)))]
        pixels = replace(_lazily(source, bands, alpha, None), levels=levels)
    palette = data.colormap(1) if data.colorinterp[0] == ColorInterp.palette else None
    described = data.descriptions, data.units, data.scales, data.offsets, data.nodatavals
    channels = [
        Channel(name or None, unit or None, *x) for name, unit, *x in zip(*described, strict=True)
    ]
    grid, tags = _grid(data, file), data.tags()
    meaning = Meaning(
        "labels" if palette else None,
        tuple(channels[band - 1] for band in bands),
        "rgb" if rgb else "bands",
        alpha is not None,
        palette,
    )
    fields = {
        "metadata": {key: tag for key, tag in tags.items() if key != notes.KEY},
        "compress": data.profile.get("compress"),
        "colorinterp": [kinds[band] for band in bands],
        "band_tags": [data.tags(band) for band in bands],
        "partial": data.driver in ("VRT", "ENVI"),
    }
    return Image(
        pixels,
        channel_axis=None if len(bands) == 1 else 0,
        meaning=notes.restored(meaning, tags.get(notes.KEY), len(bands)),
        header=Header("geo", fields),
        **grid.placement,
    )


def _size(name: str) -> int:
    return Path(name).stat().st_size


def _grid(data: Any, file: Path) -> Grid:
    """By the geotransform, or else the control points, or else the RPCs."""
    (points, crs), anchors = data.gcps, {}
    if data.rpcs:
        anchors["rpcs"] = data.rpcs.to_dict()
    if not data.transform.is_identity or (data.crs and not points and not anchors):
        affine, crs = np.reshape(data.transform, (3, 3)) @ TO_CORNERS, data.crs
        if not crs and file.with_suffix(".prj").is_file():
            crs = georeferencing.crs_of(file.with_suffix(".prj").read_text("utf-8-sig"))
    elif points or anchors:
        if points:
            anchors["gcps"] = [[each.row, each.col, each.x, each.y, each.z or 0] for each in points]
        crs = crs if points else rasterio.CRS.from_epsg(4326)
        affine, anchors["curved"] = _nearest(Grid(data.shape, np.eye(3), anchors=anchors)), True
    else:
        return Grid(data.shape, np.eye(3))
    if anchors:
        anchors["anchored"] = affine.tolist()
    return Grid(data.shape, affine, crs.to_string() if crs else NO_CRS, anchors=anchors)


def _nearest(grid: Grid) -> Floats:
    return geometry.linearise(lambda points: georeferencing.on_ground(grid, points), grid.shape)


def _lazily(source: Path | str, bands: list[int], alpha: int | None, level: int | None) -> Any:
    """A handle cannot be shared by threads, so each read opens its own."""
    options = {} if level is None else {"overview_level": level}

    def read(index: Box) -> Array:
        with opened(source, **options) as own:
            return _pixels(own, bands[index[0]], alpha, Window.from_slices(*index[1:]))

    with opened(source, **options) as data:
        shape, chunks = (len(bands), *data.shape), (len(bands), *data.block_shapes[0])
        array = LazyArray(shape, np.result_type(*data.dtypes), read, chunks)
    array = array.taken(0, 0) if len(bands) == 1 else array
    return replace(array, load=lambda: array.read(tuple(slice(0, n) for n in array.shape)))


def _pixels(data: Any, bands: list[int], alpha: int | None, window: Any = None) -> Array:
    """Masked by an alpha band or the file's masks. Bands count from 1."""
    pixels: Array
    if len(set(data.dtypes)) == 1:
        pixels = data.read(bands, window=window)
    else:
        pixels = np.array(
            [data.read(x, window=window) for x in bands], np.result_type(*data.dtypes)
        )
    flags = set(data.mask_flag_enums[0])
    if alpha:
        hidden = data.read(alpha, window=window) == 0
    elif MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
        hidden = data.read_masks(1, window=window) == 0
    elif not flags:  # each band has its own
        hidden = data.read_masks(bands, window=window) == 0
    else:
        return pixels
    return np.ma.masked_array(pixels, np.broadcast_to(hidden, pixels.shape))
