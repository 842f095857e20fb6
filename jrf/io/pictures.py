"""PNG, JPEG, PGM and BMP."""

from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ExifTags

from jrf.arrays import Array
from jrf.errors import InputError
from jrf.image import Image, check_shape

FORMATS = ("PNG", "JPEG", "PPM", "BMP")
DIRECT_MODES = ("L", "RGB", "RGBA", "I;16", "F")


def read(file: Path) -> Image:
    try:
        picture = PIL.Image.open(file, formats=FORMATS)
    except PIL.UnidentifiedImageError:
        raise InputError("It is not a PNG, JPEG, PGM, BMP or TIFF image.") from None
    with picture:
        check_shape(picture.size[::-1], 1)
        if picture.format == "PNG":
            # Pillow would cut 16-bit colour to 8 bits. Its own way to the EXIF decodes the pixels.
            pixels = imagecodecs.png_decode(file.read_bytes())
            exif = PIL.Image.Image.getexif(picture)
        else:
            exif = picture.getexif()
            if picture.mode == "I":
                pixels = np.asarray(picture).astype(np.uint16)  # a 16-bit PGM
            else:
                direct = picture.mode in DIRECT_MODES
                pixels = np.asarray(picture if direct else picture.convert("RGB"))
    pixels, mask = upright(pixels, exif.get(ExifTags.Base.Orientation, 1)), None
    if pixels.shape[2:] == (2,):
        pixels, mask = pixels[..., 0], pixels[..., 1] > 0
    return Image(pixels, mask=mask, name=file.name, path=file)


def write(image: Image, file: Path) -> None:
    pixels = image.pixels if image.channel_axis is None else np.moveaxis(image.channels, 0, -1)
    pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    if file.suffix.lower() == ".png":
        file.write_bytes(imagecodecs.png_encode(pixels, level=1))
    else:
        PIL.Image.fromarray(pixels).save(file, quality=97, subsampling=0)


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF or TIFF orientation, on the first two axes."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::rows, ::columns]
