"""PNG, JPEG, PGM and BMP.

PNG marks what is missing as transparent. The others have no such thing, so their mask follows
their data, as GDAL's does in a JPEG: one bit a pixel, deflated, and then the data's length.
"""

import io
import struct
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import imagecodecs
import numpy as np
import PIL.Image
from imagecodecs import PNG
from PIL import ExifTags, PngImagePlugin

from jrf import Header, Image, Meaning
from jrf.core.arrays import Array, Flags, Shape
from jrf.core.limits import check_shape
from jrf.core.meaning import NO_CRS, is_map
from jrf.errors import InputError, missing_extra
from jrf.io import gaps, sidecars

from .palettes import has_palette, table_of, with_palette

FORMATS = ("PNG", "JPEG", "PPM", "BMP")
PNG_START = 33  # bytes of signature and header
DIRECT_MODES = ("L", "P", "RGB", "RGBA", "I", "I;16", "F")

_opening = threading.Lock()


def read(file: Path) -> list[Image]:
    content = file.read_bytes()
    with _opened(content) as picture:
        check_shape(picture.size[::-1], 1)
        flir = any(data.startswith(b"FLIR\0") for _, data in getattr(picture, "applist", ()))
        if flir and (found := _radiometric(file)):
            return found
        pixels, exif, colours = _decoded(picture, content)
        keyed = "transparency" in picture.info
        kept = ("xmp", "dpi", *["icc_profile"] * (picture.mode != "CMYK"))
        notes = {key: picture.info[key] for key in kept if key in picture.info}
    orientation, mask = exif.pop(ExifTags.Base.Orientation, 1), _appended(content, pixels.shape[:2])
    notes |= {"exif": exif.tobytes()} if exif else {}
    if orientation != 1:
        notes.pop("xmp", None)  # it may repeat the orientation
    alpha = pixels.shape[2:] == (2,)
    if alpha or (keyed and pixels.shape[2:] == (4,)):
        pixels, mask = pixels[..., 0] if alpha else pixels[..., :3], pixels[..., -1] > 0
    elif keyed and colours is not None:
        mask = (colours[:, 3] > 0).take(pixels, mode="clip") & (True if mask is None else mask)
    image = Image(
        upright(pixels, orientation),
        mask=None if mask is None else upright(mask, orientation),
        meaning=Meaning(alpha=alpha and not keyed),
        header=Header("picture", {"notes": notes, "partial": orientation != 1}),
    )
    return [image if colours is None else with_palette(image, colours)]


def write(image: Image, file: Path) -> None:
    suffix, image = file.suffix.lower(), image.loaded()
    image = image.in_colour() if suffix in (".jpg", ".jpeg") else image
    pixels = image.channels[0] if image.channel_axis is None else np.moveaxis(image.channels, 0, -1)
    pixels, known = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")), image.usable
    known = None if known is None or known.all() else known
    header = image.header
    notes = header.fields["notes"] if header and header.format == "picture" else {}
    if has_palette(image) and pixels.itemsize == 1 and suffix != ".pgm":
        picture, table = PIL.Image.fromarray(pixels), table_of(image)
        if known is not None and suffix == ".png" and (key := _key(pixels, known)) is not None:
            table[key, 3], known = 0, None
        picture.putpalette(table[:, : 4 if suffix == ".png" else 3].tobytes(), _mode(suffix))
        picture.save(file, compress_level=1, **notes)
    elif suffix == ".png":
        known = _write_png(image, pixels, known, notes, file)
    else:
        PIL.Image.fromarray(pixels).save(file, quality=97, subsampling=0, **notes)
    if known is not None:
        with file.open("ab") as stream:
            bits = zlib.compress(np.packbits(known, bitorder="little").data)
            stream.write(bits + struct.pack("<I", stream.tell() % 2**32))
    if is_map(image.space) and suffix != ".pgm":
        _write_sidecars(image, file)


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF or TIFF orientation, on the first two axes."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::rows, ::columns]


def _opened(content: bytes) -> Any:
    """Pillow's own limit on the size is far below jrf's. It is lifted while the header is read."""
    with _opening:
        limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
        try:
            return PIL.Image.open(io.BytesIO(content), formats=FORMATS)
        except PIL.UnidentifiedImageError:
            raise InputError("It is not an image in any format that jrf reads.") from None
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit


def _mode(suffix: str) -> str:
    return "RGBA" if suffix == ".png" else "RGB"


def _decoded(picture: Any, content: bytes) -> tuple[Array, Any, Array | None]:
    """The pixels, the EXIF, and any palette as (n, 4)."""
    if picture.format == "PNG" and picture.mode != "P":
        # Pillow would cut 16-bit colour to 8 bits. Its own way to the EXIF decodes the pixels.
        return imagecodecs.png_decode(content), PIL.Image.Image.getexif(picture), None
    exif = picture.getexif()
    pixels = np.asarray(picture if picture.mode in DIRECT_MODES else picture.convert("RGB"))
    if picture.mode != "P":
        return pixels.astype(np.uint16) if picture.mode == "I" else pixels, exif, None
    info = dict(picture.info)
    picture.apply_transparency()
    picture.info = info
    return pixels, exif, np.reshape(picture.getpalette("RGBA"), (-1, 4))


def _radiometric(file: Path) -> list[Image]:
    try:
        from .geo import read_flir
    except ModuleNotFoundError as error:
        raise missing_extra("A radiometric JPEG", error, "geo") from error
    return read_flir(file)


def _appended(content: bytes, shape: Shape) -> Flags | None:
    start, size = int.from_bytes(content[-4:], "little"), shape[0] * shape[1]
    with suppress(zlib.error):
        inflater = zlib.decompressobj()
        packed = inflater.decompress(memoryview(content)[start:-4], size // 8 + 2)
        if start and inflater.eof and len(packed) == -(-size // 8):
            bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=size, bitorder="little")
            return bits.reshape(shape).view(bool)
    return None


def _key(pixels: Array, known: Flags) -> Any:
    """The value or colour of the missing pixels, if they share it and no other pixel has it."""
    key = pixels[np.unravel_index(known.argmin(), known.shape)]
    other = pixels != key
    return key if np.array_equal(other.any(-1) if other.ndim > 2 else other, known) else None


def _write_png(
    image: Image, pixels: Array, known: Flags | None, notes: dict[str, Any], file: Path
) -> Flags | None:
    """Gives what is known, if the file could not say so.

    A transparent colour leaves the channels as they are, so alpha is only the last resort.
    """
    key, labels = None, image.meaning.kind == "labels"
    if pixels.shape[2:] == (4,) and known is not None:
        pixels, known = np.dstack([pixels[..., :3], pixels[..., 3] * known]), None
    if known is not None and not image.meaning.alpha:
        key = _key(pixels, known)
        if key is None and not labels and (key := _darkest_unused(pixels, known)) is not None:
            pixels = pixels.copy()
            pixels[~known] = key
    if key is None and (image.meaning.alpha or (known is not None and not labels)):
        pixels, known = np.dstack([pixels, gaps.opacity(image, pixels.dtype)]), None
    encoded = imagecodecs.png_encode(
        pixels, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.SUB
    )
    chunks = {
        b"iCCP": "icc_profile" in notes and b"ICC\0\0" + zlib.compress(notes["icc_profile"]),
        b"tRNS": key is not None and np.array(key, ">u2").tobytes(),
        b"eXIf": notes.get("exif", b"").removeprefix(b"Exif\0\0"),
        b"iTXt": "xmp" in notes and b"XML:com.adobe.xmp\0\0\0\0\0" + notes["xmp"],
    }
    with file.open("wb") as stream:
        stream.write(encoded[:PNG_START])
        for name, data in chunks.items():
            if data:
                PngImagePlugin.putchunk(stream, name, data)
        stream.write(memoryview(encoded)[PNG_START:])
    return known if key is None else None


def _darkest_unused(pixels: Array, known: Flags) -> Any:
    """A grey level, or a shade of blue."""
    grey = pixels.ndim == 2
    used = pixels[known] if grey else pixels[known & (pixels[..., 0] | pixels[..., 1] == 0), 2]
    unused = np.flatnonzero(np.bincount(used, minlength=256**pixels.itemsize) == 0)
    return None if not unused.size else unused[0] if grey else (0, 0, unused[0])


def _write_sidecars(image: Image, file: Path) -> None:
    """A world file has the steps of a column and of a row, and the first pixel's centre."""
    lines = image.affine[:2, [1, 0, 2]].T.ravel().tolist()
    sidecars.world_file(file).write_text("".join(f"{number!r}\n" for number in lines))
    if image.space and image.space != NO_CRS:
        text = f"<PAMDataset>\n  <SRS>{escape(image.space)}</SRS>\n</PAMDataset>\n"
        sidecars.auxiliary(file).write_text(text, "utf-8")
