"""An image as a GeoTIFF, and GDAL's copies of that in other layouts."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, Resampling
from rasterio.windows import Window

from jrf import Channel, Image
from jrf.core.arrays import Floats
from jrf.core.grid import TO_CORNERS
from jrf.core.limits import WIDER
from jrf.core.meaning import is_map
from jrf.core.settings import CHUNKING
from jrf.errors import InputError
from jrf.io import gaps, georeferencing, levels, notes

from ..palettes import has_palette
from .reading import RGB, opened, read

CACHE = 1 << 25  # bytes; GDAL would take a twentieth of the machine's memory
JP2 = {"driver": "JP2OpenJPEG", "REVERSIBLE": "YES", "QUALITY": 100, "WRITE_METADATA": "YES"}
COG = {"driver": "COG", "COMPRESS": "DEFLATE", "PREDICTOR": "YES", "BIGTIFF": "IF_SAFER"}
LOSSLESS = ("deflate", "lzw", "zstd", "packbits")


def write(image: Image, file: Path) -> None:
    if file.suffix.lower() == ".jp2":
        _write_copy(image, file, JP2)
    else:
        _write_tiff(image, file, final=True)
        _check(file)


def write_cog(image: Image, file: Path) -> None:
    _write_copy(image, file, COG | {"OVERVIEW_RESAMPLING": _reduction(image).name})


def write_affine(source: Path, affine: Floats, file: Path) -> None:
    shutil.copyfile(source, file)
    with opened(file, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as out:
        out.transform = _transform(affine)


def _write_copy(image: Image, file: Path, options: dict[str, Any]) -> None:
    plain = file.with_name(f".{file.name}.tif")
    try:
        _write_tiff(image, plain, final=False)
        with rasterio.Env(GDAL_CACHEMAX=CACHE), opened(plain) as data:
            rasterio.shutil.copy(data, file, **options)
    except CPLE_BaseError as error:
        raise OSError(f"{file.name} could not be written. {error}") from error
    finally:
        plain.unlink(missing_ok=True)
    _check(file)


def _write_tiff(image: Image, file: Path, *, final: bool) -> None:
    """One that is not `final` has no compression and no overviews."""
    if gaps.has_several_nodata(image):
        image = gaps.with_one_nodata(image)
    own = image.header.fields if image.header and image.header.format == "geo" else {}
    kind, alpha = np.dtype(WIDER.get(image.dtype.name, image.dtype.name)), _has_alpha_band(image)
    photometric = "RGB" if image.rgb else "PALETTE" if has_palette(image) else "MINISBLACK"
    options = {
        "driver": "GTiff",
        "BIGTIFF": "IF_SAFER",
        "photometric": photometric,
        **_place(image),
    }
    options |= {
        "count": image.n_channels + alpha,
        "height": image.shape[0],
        "width": image.shape[1],
    }
    if image.is_lazy:
        options |= {"tiled": True, "blockxsize": CHUNKING.tile, "blockysize": CHUNKING.tile}
    if final and own.get("compress"):
        options["compress"] = own["compress"] if own["compress"] in LOSSLESS else "deflate"
    nodata = np.nan if image.nodata is None and kind.kind == "f" else image.nodata
    with (
        rasterio.Env(GDAL_CACHEMAX=CACHE),
        opened(file, "w", dtype=kind, nodata=nodata, **options) as out,
    ):
        _describe(out, image, own)
        filled = _fill(out, image)
        if filled and final and image.is_lazy and (count := len(levels.shapes_of(image.shape)) - 1):
            out.build_overviews([2 << n for n in range(count)], _reduction(image))
    if not filled:
        _write_tiff(gaps.with_one_nodata(image), file, final=final)


def _has_alpha_band(image: Image) -> bool:
    return image.meaning.alpha and not image.rgb


def _reduction(image: Image) -> Any:
    return Resampling.nearest if image.meaning.kind == "labels" else Resampling.average


def _place(image: Image) -> dict[str, Any]:
    if not is_map(image.space):
        return {}
    grid, crs = image.grid, georeferencing.crs_of(image.space)
    place = {"rpcs": georeferencing.camera(grid)}
    if not georeferencing.is_curved(grid):
        return place | {"transform": _transform(grid.affine), "crs": crs}
    points = georeferencing.control_points(grid)
    return place | ({"gcps": points, "crs": crs or rasterio.CRS()} if points else {})


def _describe(out: Any, image: Image, own: Any) -> None:
    meaning, count = image.meaning, image.n_channels
    noted = notes.text_of(meaning, "kind", "fill", "times", "time_unit", components=not image.rgb)
    out.update_tags(**own.get("metadata", {}), **({notes.KEY: noted} if noted else {}))
    channels = [meaning.channel(n) for n in range(count)] + [Channel()] * (out.count - count)
    out.descriptions, out.units, out.scales, out.offsets = zip(
        *((each.name or "", each.unit or "", each.scale, each.offset) for each in channels),
        strict=True,
    )
    kinds = list(RGB[:count] if image.rgb else out.colorinterp[:count])
    if len(own.get("band_tags", ())) == count:
        kinds = kinds if image.rgb or count == 1 else own["colorinterp"]
        for band, tags in enumerate(own["band_tags"], 1):
            out.update_tags(
                band, **{k: v for k, v in tags.items() if not k.startswith("STATISTICS")}
            )
    if count > 1 or out.count > 1:
        out.colorinterp = kinds + [ColorInterp.alpha] * (out.count - count)
    if has_palette(image):
        out.write_colormap(1, meaning.palette)


def _fill(out: Any, image: Image) -> bool:
    """False if the bands turn out to differ in their masks, which a GeoTIFF cannot store."""
    kind, masked, plain = np.dtype(out.dtypes[0]), False, []
    bands = list(range(1, image.n_channels + 1))
    for box in image.chunks():
        part, window = image.cropped(box), Window.from_slices(*box)
        if part.masks is not None and len(part.masks) > 1:
            return False
        out.write(part.channels.astype(kind, copy=False), bands, window=window)
        if _has_alpha_band(image):
            out.write(gaps.opacity(part, kind), out.count, window=window)
        # GDAL takes alpha for a mask only after one or three bands.
        if part.masks is not None and not (_has_alpha_band(image) and out.count in (2, 4)):
            out.write_mask(part.masks[0], window=window)
            masked = True
        else:
            plain.append(window)
    for window in plain if masked else ():
        out.write_mask(np.ones((window.height, window.width), bool), window=window)
    return True


def _check(file: Path) -> None:
    """GDAL does not report what fails while it closes a file, as on a full disk."""
    try:
        last = read(file)[0].deferred().pixels
        for level in (last, *last.levels):
            level[..., -1:, -1:]
    except (OSError, InputError) as error:
        raise OSError(f"{file.name} could not be written whole. The disk may be full.") from error


def _transform(affine: Floats) -> Any:
    return rasterio.Affine(*(affine @ np.linalg.inv(TO_CORNERS))[:2].ravel())
