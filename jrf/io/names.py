"""File names: which format each stands for, and which images that can hold."""

import re
from pathlib import Path
from typing import Literal, get_args

from jrf.core.image import Image
from jrf.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff", ".ome.tif", ".ome.tiff")
# The sizes, in bytes, of the unsigned integers that each picture format can hold.
PICTURE_DEPTHS = {".png": (1, 2), ".jpg": (1,), ".jpeg": (1,), ".pgm": (1, 2), ".bmp": (1,)}
# The module in `formats` for each suffix. A TIFF that holds a map goes to "geo" instead.
FORMATS = {
    **dict.fromkeys(TIFF_SUFFIXES, "tiff"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    **dict.fromkeys(PICTURE_DEPTHS, "pictures"),
    ".jp2": "geo",
    **dict.fromkeys((".zarr", ".ome.zarr"), "omezarr"),
}
SUFFIXES = tuple(FORMATS)
WIDER = {"bool": "u1", "float16": "f4"}  # for the types that most formats lack

Format = Literal["tiff", "zarr"]


def counting_order(file: str | Path) -> str:
    """A key for sorting that puts 2 before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(file))


def suffix_of(name: str) -> str:
    """The end of a name that says its format, in its own case; empty if there is none."""
    known = [suffix for suffix in SUFFIXES if name.lower().endswith(suffix)]
    return name[-max(map(len, known)) :] if known else ""


def suffix_for(image: Image, wanted: str | None = None) -> str:
    """The wanted suffix if its format can hold the image, or else one that can."""
    if wanted is None:
        wanted = "" if image.space or image.is_lazy else ".png"
    return wanted if _fits(image, wanted.lower()) else ".nii.gz" if image.space == "RAS" else ".tif"


def _fits(image: Image, suffix: str) -> bool:
    kind, size = image.dtype.kind, image.dtype.itemsize
    if suffix == ".jp2":
        return image.ndim == 2 and kind in "ui" and size <= 2
    if suffix not in PICTURE_DEPTHS:
        return suffix in FORMATS
    most_channels = {".png": 4, ".bmp": 4, ".pgm": 1}.get(suffix, 3)
    plain = image.channel_axis is None or (image.rgb and image.n_channels <= most_channels)
    return plain and image.ndim == 2 and kind == "u" and size in PICTURE_DEPTHS[suffix]


def is_map(image: Image) -> bool:
    return image.space not in (None, "RAS", "µm")


def check_format(format: str | None) -> None:
    if format not in (None, *get_args(Format)):
        raise InputError(f"format is {format!r}. Choose from {', '.join(get_args(Format))}.")


def in_format(
    image: Image, stem: str, format: Format | None, wanted: str | None = None
) -> tuple[str, Image]:
    """A file name for an image, and the image as its writer needs it."""
    if format is None:
        return stem + suffix_for(image, wanted), image
    suffix = ".ome.zarr" if format == "zarr" else ".tif" if is_map(image) else ".ome.tif"
    return stem + suffix, image.deferred().changed()
