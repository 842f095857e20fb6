"""GeoTIFF and JPEG 2000. The world is the map's x and y."""

import shutil
import threading
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from jrf.core.arrays import Array, Box, Floats
from jrf.core.image import Header, Image
from jrf.core.lazy import LazyArray
from jrf.core.limits import check_shape
from jrf.core.settings import CHUNKING
from jrf.errors import CUT_SHORT, InputError
from jrf.io import levels
from jrf.io.formats.tiff import GREATEST_COMPRESSION
from jrf.io.names import WIDER, is_map

CACHE = 1 << 25  # bytes; GDAL would take a twentieth of the machine's memory
# From (row, column) at pixel centres to GDAL's (column, row) at pixel corners.
TO_CORNERS = np.array([[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]])
NO_CRS = "an unnamed map projection"
BAND_FIELDS = ("descriptions", "scales", "offsets", "units", "colorinterp")
JP2 = {"driver": "JP2OpenJPEG", "REVERSIBLE": "YES", "QUALITY": 100, "WRITE_METADATA": "YES"}
LOSSLESS = ("deflate", "lzw", "zstd", "packbits")
RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha

_opening = threading.Lock()  # since the warning filters belong to all threads


def read(file: Path, most: float) -> Image:
    with _open(file) as data:
        size = data.count * data.height * data.width
        lazy = size > most
        check_shape(data.shape, data.count, held=not lazy)
        if size > GREATEST_COMPRESSION * file.stat().st_size:
            raise InputError(CUT_SHORT)
        pixels: Array | LazyArray
        if lazy:
            overviews = [_level(file, n) for n in range(len(data.overviews(1)))]
            pixels = replace(_array(file, data), levels=overviews)
            pixels = pixels.taken(0, 0) if data.count == 1 else pixels
        else:
            pixels = _pixels(data, 1 if data.count == 1 else None)
        placed = bool(data.crs) or not data.transform.is_identity
        fields = {name: getattr(data, name) for name in BAND_FIELDS}
        fields |= {"tags": data.tags(), "compress": data.profile.get("compress")}
        fields["band_tags"] = [data.tags(band) for band in data.indexes]
        if data.colorinterp[0] == ColorInterp.palette:
            fields["colormap"] = data.colormap(1)
        return Image(
            pixels,
            affine=np.reshape(data.transform, (3, 3)) @ TO_CORNERS if placed else None,
            channel_axis=None if data.count == 1 else 0,
            rgb=data.colorinterp in (RGB[:3], RGB),
            nodata=None if data.nodata is None or np.isnan(data.nodata) else data.nodata,
            space=(data.crs.to_string() if data.crs else NO_CRS) if placed else None,
            header=Header("geo", fields),
            name=file.name,
            path=file,
        )


def write(image: Image, file: Path) -> None:
    jpeg2000 = file.suffix.lower() == ".jp2"
    image = image.loaded() if jpeg2000 else image
    own = image.header.fields if image.header and image.header.format == "geo" else {}
    kind = np.dtype(WIDER.get(image.dtype.name, image.dtype.name))
    options: dict[str, Any] = {"driver": "GTiff", "BIGTIFF": "IF_SAFER"}
    options["photometric"] = "RGB" if image.rgb else "MINISBLACK"
    if image.is_lazy:
        options |= {"tiled": True, "blockxsize": CHUNKING.tile, "blockysize": CHUNKING.tile}
    if own.get("compress"):
        options["compress"] = own["compress"] if own["compress"] in LOSSLESS else "deflate"
    if jpeg2000:
        options = dict(JP2)
    if is_map(image):
        options["transform"] = _transform(image.affine)
        options["crs"] = None if image.space == NO_CRS else _crs(image.space)
    nodata = np.nan if image.nodata is None and kind.kind == "f" else image.nodata
    sizes = dict(zip(("count", "height", "width"), (image.n_channels, *image.shape), strict=True))
    with (
        rasterio.Env(GDAL_CACHEMAX=CACHE),
        _open(file, "w", dtype=kind, nodata=nodata, **sizes, **options) as out,
    ):
        out.update_tags(**own.get("tags", {}))
        if len(own.get("band_tags", ())) == image.n_channels:
            for name in BAND_FIELDS:
                setattr(out, name, own[name])
            for band, tags in enumerate(own["band_tags"], 1):
                kept = {key: tag for key, tag in tags.items() if not key.startswith("STATISTICS")}
                out.update_tags(band, **kept)
            if "colormap" in own:
                out.write_colormap(1, own["colormap"])
        _fill(out, image)
    # GDAL does not report what fails while it closes a file, as on a full disk.
    try:
        last = read(file, 0).pixels
        for level in (last, *last.levels):
            level[..., -1:, -1:]
    except (OSError, InputError) as error:
        raise OSError(f"{file.name} could not be written whole. The disk may be full.") from error


def _fill(out: Any, image: Image) -> None:
    maskable, masked, done = out.driver == "GTiff", False, []
    for box in image.chunks():
        part, window = image.cropped(box), Window.from_slices(*box)
        out.write(part.channels.astype(out.dtypes[0], copy=False), window=window)
        done.append(window)
        if part.mask is not None and maskable:
            out.write_mask(part.mask, window=done.pop())
            masked = True
    for window in done if masked else ():
        out.write_mask(np.ones((window.height, window.width), bool), window=window)
    if image.is_lazy and (count := len(levels.shapes_of(image.shape)) - 1):
        exact = image.pixels.labels or out.colorinterp[0] == ColorInterp.palette
        how = Resampling.nearest if exact else Resampling.average
        out.build_overviews([2 << n for n in range(count)], how)


def _level(file: Path, index: int) -> LazyArray:
    with _open(file, overview_level=index) as data:
        return _array(file, data, overview_level=index)


def _array(file: Path, data: Any, **options: int) -> LazyArray:
    """(bands, rows, columns). A handle cannot be shared by threads, so each read opens its own."""
    path = file.absolute()

    def read(index: Box) -> Array:
        bands = list(range(index[0].start + 1, index[0].stop + 1))
        with _open(path, **options) as own:
            return _pixels(own, bands, Window.from_slices(*index[1:]))

    shape = data.count, *data.shape
    return LazyArray(shape, np.dtype(data.dtypes[0]), read, (data.count, *data.block_shapes[0]))


def _pixels(data: Any, bands: int | list[int] | None, window: Any = None) -> Array:
    """Masked, if the file has a mask. Bands count from 1."""
    pixels: Array = data.read(bands, window=window)
    if MaskFlags.per_dataset not in data.mask_flag_enums[0]:
        return pixels
    hidden = data.dataset_mask(window=window) == 0
    return np.ma.masked_array(pixels, np.broadcast_to(hidden, pixels.shape))


def copy_with_affine(source: Path, affine: Floats, file: Path) -> None:
    shutil.copyfile(source, file)
    with _open(file, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as out:
        out.transform = _transform(affine)


def _crs(space: str | None) -> Any:
    try:
        return rasterio.CRS.from_user_input(space)
    except ValueError as error:
        raise InputError(f"The space {space!r} is no coordinate system. {error}") from error


def _transform(affine: Floats) -> Any:
    return rasterio.Affine(*(affine @ np.linalg.inv(TO_CORNERS))[:2].ravel())


def _open(file: Path, *mode: str, **options: Any) -> Any:
    with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(file.absolute(), *mode, **options)
