"""GeoTIFF and JPEG 2000. The world is the map's x and y."""

import shutil
import warnings
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning

from jrf.arrays import Floats
from jrf.errors import InputError
from jrf.image import Header, Image, check_shape
from jrf.io import is_map
from jrf.io.tiff import GREATEST_COMPRESSION

# From (row, column) at pixel centres to GDAL's (column, row) at pixel corners.
TO_CORNERS = np.array([[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]])
NO_CRS = "an unnamed map projection"
BAND_FIELDS = ("descriptions", "scales", "offsets", "units", "colorinterp")
LOSSLESS = ("deflate", "lzw", "zstd", "packbits")
RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha


def read(file: Path) -> Image:
    with _quiet(), rasterio.open(file.absolute()) as data:
        check_shape(data.shape, data.count)
        if data.count * data.height * data.width > GREATEST_COMPRESSION * file.stat().st_size:
            raise InputError("The file is shorter than its header says.")
        pixels, placed = data.read(), bool(data.crs) or not data.transform.is_identity
        masked = MaskFlags.per_dataset in data.mask_flag_enums[0]
        fields = {name: getattr(data, name) for name in BAND_FIELDS}
        fields |= {"tags": data.tags(), "compress": data.profile.get("compress")}
        fields["band_tags"] = [data.tags(band) for band in data.indexes]
        if data.colorinterp[0] == ColorInterp.palette:
            fields["colormap"] = data.colormap(1)
        return Image(
            pixels[0] if data.count == 1 else pixels,
            affine=np.reshape(data.transform, (3, 3)) @ TO_CORNERS if placed else None,
            channel_axis=None if data.count == 1 else 0,
            rgb=data.colorinterp in (RGB[:3], RGB),
            mask=data.dataset_mask() > 0 if masked else None,
            nodata=None if data.nodata is None or np.isnan(data.nodata) else data.nodata,
            space=(data.crs.to_string() if data.crs else NO_CRS) if placed else None,
            header=Header("geo", fields),
            name=file.name,
            path=file,
        )


def write(image: Image, file: Path) -> None:
    own = image.header.fields if image.header and image.header.format == "geo" else {}
    pixels = image.channels
    pixels = pixels.astype(
        {"bool": "u1", "float16": "f4"}.get(pixels.dtype.name, pixels.dtype.name), copy=False
    )
    options: dict[str, Any] = {"driver": "GTiff", "BIGTIFF": "IF_SAFER"}
    options["photometric"] = "RGB" if image.rgb else "MINISBLACK"
    if own.get("compress"):
        options["compress"] = own["compress"] if own["compress"] in LOSSLESS else "deflate"
    if file.suffix.lower() == ".jp2":
        options = {
            "driver": "JP2OpenJPEG",
            "REVERSIBLE": "YES",
            "QUALITY": 100,
            "WRITE_METADATA": "YES",
        }
    if is_map(image):
        options |= {
            "transform": _transform(image.affine),
            "crs": None if image.space == NO_CRS else image.space,
        }
    nodata = np.nan if image.nodata is None and pixels.dtype.kind == "f" else image.nodata
    sizes = dict(zip(("count", "height", "width"), pixels.shape, strict=True))
    with (
        _quiet(),
        rasterio.open(
            file.absolute(), "w", dtype=pixels.dtype, nodata=nodata, **sizes, **options
        ) as out,
    ):
        out.update_tags(**own.get("tags", {}))
        if len(own.get("band_tags", ())) == len(pixels):
            for name in BAND_FIELDS:
                setattr(out, name, own[name])
            for band, tags in enumerate(own["band_tags"], 1):
                out.update_tags(
                    band, **{k: v for k, v in tags.items() if not k.startswith("STATISTICS")}
                )
            if "colormap" in own:
                out.write_colormap(1, own["colormap"])
        out.write(pixels)
        if image.mask is not None and options["driver"] == "GTiff":
            out.write_mask(image.mask)


def copy_with_affine(source: Path, affine: Floats, file: Path) -> None:
    shutil.copyfile(source, file)
    with rasterio.open(file.absolute(), "r+", IGNORE_COG_LAYOUT_BREAK="YES") as out:
        out.transform = _transform(affine)


def _transform(affine: Floats) -> Any:
    return rasterio.Affine(*(affine @ np.linalg.inv(TO_CORNERS))[:2].ravel())


def _quiet() -> AbstractContextManager[None]:
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
