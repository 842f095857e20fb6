"""PNG, JPEG, PGM and BMP."""

import zlib
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image
from imagecodecs import PNG
from PIL import ExifTags
from PIL.PngImagePlugin import putchunk

from jrf.core.arrays import Array
from jrf.core.image import Header, Image
from jrf.core.limits import check_shape
from jrf.errors import InputError

FORMATS = ("PNG", "JPEG", "PPM", "BMP")
PNG_START = 33  # bytes of signature and header
DIRECT_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")


def read(file: Path, most: float) -> Image:
    try:
        picture = PIL.Image.open(file, formats=FORMATS)
    except PIL.UnidentifiedImageError:
        raise InputError("It is not an image in any format that jrf reads.") from None
    with picture:
        check_shape(picture.size[::-1], 1)
        if picture.format == "PNG":
            # Pillow would cut 16-bit colour to 8 bits. Its own way to the EXIF decodes the pixels.
            pixels = imagecodecs.png_decode(file.read_bytes())
            exif = PIL.Image.Image.getexif(picture)
        else:
            exif = picture.getexif()
            pixels = np.asarray(picture if picture.mode in DIRECT_MODES else picture.convert("RGB"))
            if picture.mode == "I":  # a 16-bit PGM
                pixels = pixels.astype(np.uint16)
        fields: dict[str, Any] = {
            key: picture.info[key] for key in ("icc_profile", "xmp", "dpi") if key in picture.info
        }
        if picture.mode == "CMYK":
            fields.pop("icc_profile", None)
    orientation, mask = exif.pop(ExifTags.Base.Orientation, 1), None
    fields |= {"exif": exif.tobytes()} if exif else {}
    if orientation != 1:
        fields.pop("xmp", None)  # it may repeat the orientation
    pixels = upright(pixels, orientation)
    if pixels.shape[2:] == (2,):
        pixels, mask = pixels[..., 0], pixels[..., 1] > 0
    header = Header("picture", {"notes": fields, "turned": orientation != 1})
    return Image(pixels, mask=mask, header=header, name=file.name, path=file)


def write(image: Image, file: Path) -> None:
    pixels = image.channels[0] if image.channel_axis is None else np.moveaxis(image.channels, 0, -1)
    pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    header = image.header
    notes = header.fields["notes"] if header and header.format == "picture" else {}
    if file.suffix.lower() != ".png":
        PIL.Image.fromarray(pixels).save(file, quality=97, subsampling=0, **notes)
        return
    encoded = imagecodecs.png_encode(
        pixels, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.SUB
    )
    with file.open("wb") as stream:
        stream.write(encoded[:PNG_START])
        if "icc_profile" in notes:
            putchunk(stream, b"iCCP", b"ICC\0\0", zlib.compress(notes["icc_profile"]))
        if "exif" in notes:
            putchunk(stream, b"eXIf", notes["exif"].removeprefix(b"Exif\0\0"))
        if "xmp" in notes:
            putchunk(stream, b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0", notes["xmp"])
        stream.write(encoded[PNG_START:])


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF or TIFF orientation, on the first two axes."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::rows, ::columns]
