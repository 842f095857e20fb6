"""TIFF: pictures, bands and stacks."""

import math
from pathlib import Path

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from jrf.errors import InputError
from jrf.image import Image, check_shape
from jrf.io.pictures import upright

GREATEST_COMPRESSION = 50_000  # a header that claims more pixels than this allows is damaged


def read(file: Path) -> Image:
    with tifffile.TiffFile(file) as tiff:
        if not tiff.series:
            raise InputError("The TIFF file holds no image. It may have been cut short.")
        series = tiff.series[0]
        page, axes = series.keyframe, series.axes
        channels = [axis for axis, letter in enumerate(axes) if letter in "SC"]
        if len(channels) > 1 or len(axes) - len(channels) > 3:
            raise InputError(f"Its axes are {axes}. Save one picture or one volume in a file.")
        axis = channels[0] if channels else None
        size = math.prod(series.shape)
        check_shape(tuple(n for i, n in enumerate(series.shape) if i != axis), size)
        ends = np.add(page.dataoffsets, page.databytecounts)
        if ends.max() > tiff.filehandle.size or size > GREATEST_COMPRESSION * tiff.filehandle.size:
            raise InputError("The file is shorter than its header says.")
        pixels, mask = series.asarray(), None
        rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and axis is not None
        if page.photometric == PHOTOMETRIC.PALETTE and axis is None and not tiff.is_imagej:
            colours = np.asarray(page.colormap).T
            colours = colours >> 8 if colours.max() > 255 else colours
            pixels, axis, rgb = colours.astype(np.uint8)[pixels], pixels.ndim, True
        elif page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
            pixels = (
                ~pixels
                if page.bitspersample in (1, 8, 16, 32)
                else 2**page.bitspersample - 1 - pixels
            )
        elif axis is not None and pixels.shape[axis] == 2 and any(page.extrasamples):
            pixels, mask, axis = pixels.take(0, axis), pixels.take(1, axis) > 0, None
        nodata = page.tags.valueof("GDAL_NODATA")
        if nodata is not None:
            known = pixels != np.array(float(nodata)).astype(np.result_type(pixels, np.float32))
            mask = known if axis is None else known.any(axis)
        orientation = page.tags.valueof("Orientation", 1)
    if axis is not None and rgb:
        rgb = pixels.shape[axis] == 3 or (pixels.shape[axis] == 4 and any(page.extrasamples))
    if orientation != 1:
        plane = axes.index("Y"), axes.index("X")
        pixels = np.moveaxis(
            upright(np.moveaxis(pixels, plane, (0, 1)), orientation), (0, 1), plane
        )
        mask = mask if mask is None or mask.ndim > 2 else upright(mask, orientation)
    return Image(pixels, channel_axis=axis, rgb=rgb, mask=mask, name=file.name, path=file)


def write(image: Image, file: Path) -> None:
    axes, pixels = "ZYX"[-image.ndim :], image.pixels
    if image.rgb or (image.channel_axis == image.ndim and image.n_channels > 1):
        axes, pixels = axes + "S", np.moveaxis(image.channels, 0, -1)
    elif image.channel_axis is not None:
        axes, pixels = "C" + axes, image.channels
    tifffile.imwrite(
        file,
        pixels,
        photometric="rgb" if image.rgb else "minisblack",
        planarconfig="contig" if axes.endswith("S") else None,
        metadata={"axes": axes},
    )
