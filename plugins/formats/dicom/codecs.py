"""A decoding plugin for pydicom, by which imagecodecs reads all kinds of JPEG."""

from functools import cache
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, get_decoder

SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


@cache
def decoder_for(syntax: uid.UID) -> Decoder:
    """One of our own, so that the program's other uses of pydicom stay as they are."""
    if syntax not in SYNTAXES:
        return get_decoder(syntax)
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, "decode"))
    return decoder


def is_available(syntax: str) -> bool:
    return True


def decode(frame: bytes, runner: Any) -> bytes:
    syntax, colour = runner.transfer_syntax, runner.samples_per_pixel > 1
    if syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(frame)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        pixels = imagecodecs.jpeg2k_decode(frame)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    else:  # as they are stored: pydicom converts the colours
        space = "YCbCr" if "YBR" in runner.photometric_interpretation else "RGB"
        spaces: Any = {"colorspace": space, "outcolorspace": space} if colour else {}
        pixels = imagecodecs.jpeg8_decode(frame, **spaces)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    if colour:
        runner.set_option("planar_configuration", 0)
    return bytes(pixels.tobytes())
