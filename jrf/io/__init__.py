"""Image files. Each format's library is imported when it is first needed."""

import importlib
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np

from jrf import lazy
from jrf.arrays import Array, Box, Floats
from jrf.errors import InputError, missing_extra
from jrf.image import Image
from jrf.io.staging import is_zarr, staged
from jrf.lazy import Budget, LazyArray, Memory

__all__ = ["read", "read_frames", "staged", "write"]

TIFF_SUFFIXES = (".tif", ".tiff", ".ome.tif", ".ome.tiff")
ZARR_SUFFIXES = (".zarr", ".ome.zarr")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
# The sizes, in bytes, of the unsigned integers that each picture format can hold.
PICTURE_DEPTHS = {".png": (1, 2), ".jpg": (1,), ".jpeg": (1,), ".pgm": (1, 2), ".bmp": (1,)}
SUFFIXES = (*TIFF_SUFFIXES, *NIFTI_SUFFIXES, *PICTURE_DEPTHS, ".jp2", *ZARR_SUFFIXES)
EXTRAS = {"nifti": "medical", "dicom": "medical", "geo": "geo", "omezarr": "scale"}

Format = Literal["tiff", "zarr"]


def read(path: str | os.PathLike[str], *, max_memory: Memory = None) -> Image:
    """Read a picture, any TIFF, JPEG 2000, NIfTI, Zarr, or a folder with a DICOM series.

    TIFF, JPEG 2000 and Zarr give a lazy image, if working on it would take over `max_memory`.
    """
    return read_within(path, Budget.of(max_memory).pixels)


def read_within(path: str | os.PathLike[str], most: float) -> Image:
    """`read`, lazily if there are more than `most` values and the format allows it."""
    file = Path(path)
    with _reading(file) as module:
        image: Image = module.read(file, most) if hasattr(module, "LAZY") else module.read(file)
    return image.changed(_guarded(image.pixels, file), path=image.path) if image.is_lazy else image


def read_frames(path: str | os.PathLike[str], *, max_memory: Memory = None) -> list[Image]:
    """The time points of a file, or else its bands, or else the planes of its one stack."""
    file, most = Path(path), Budget.of(max_memory).pixels
    with _reading(file) as module:
        frames = module.read_times(file) if hasattr(module, "read_times") else None
        frames = frames or _split(
            module.read(file, most) if hasattr(module, "LAZY") else module.read(file)
        )
    return [frame.changed(name=f"{file.name} {index}") for index, frame in enumerate(frames)]


def read_series(path: str | os.PathLike[str]) -> list[Image]:
    """All images of a TIFF file, such as the tiles in one OME-TIFF."""
    file = Path(path)
    with _reading(file) as module:
        images: list[Image] = module.read_series(file) if hasattr(module, "read_series") else []
        if len(images) < 2:
            raise InputError("It holds only one image. Name two or more files.")
    return [x.changed(name=f"{file.name} {index}", path=file) for index, x in enumerate(images)]


def write(image: Image, path: str | os.PathLike[str]) -> None:
    """Write in the format that the suffix names. A failure leaves no half file."""
    with staged([Path(path)]) as (draft,):
        encode(image, draft)


def encode(image: Image, file: Path) -> None:
    suffix = suffix_of(file.name)
    if image.dtype.itemsize > 8:
        raise InputError(f"No file holds {image.dtype} pixels. Convert them to float64.")
    if suffix_for(image, suffix) != suffix:
        choices = ", ".join(each for each in SUFFIXES if suffix_for(image, each) == each)
        raise InputError(f"{file.name} cannot hold {image!r}. Its name must end in {choices}.")
    if suffix.lower() in NIFTI_SUFFIXES:
        name = "nifti"
    elif suffix.lower() in PICTURE_DEPTHS:
        name = "pictures"
    elif suffix.lower() in ZARR_SUFFIXES:
        name = "omezarr"
    else:
        name = "geo" if suffix.lower() == ".jp2" or is_map(image) else "tiff"
    module = _module(name)
    by_chunk = hasattr(module, "LAZY") and suffix.lower() != ".jp2"
    module.write(image if by_chunk else image.loaded(), file)


def encode_times(frames: Sequence[Image], file: Path) -> None:
    """Write images with channels as the time points of one TIFF, as `read_frames` finds them."""
    _module("tiff").write_times(frames, file)


def joined(frames: Sequence[Image]) -> Image:
    """Images without channels as the bands of one, in a type that holds them all."""
    if len({(frame.n_channels, frame.shape) for frame in frames}) > 1:
        raise InputError("Only images with the same number of channels can go into one file.")
    first = frames[0]
    if first.channel_axis is not None:
        return first
    nodata = first.nodata if all(frame.nodata == first.nodata for frame in frames) else None
    if any(frame.is_lazy for frame in frames):
        corner = (slice(0, 1),) * first.ndim
        model = joined([frame.cropped(corner) for frame in frames])
        chunk = next(frame.chunk_shape for frame in frames if frame.is_lazy)
        chunk = lazy.grown(
            (1, 512, 512)[-first.ndim :], first.shape, math.prod(chunk) * 4 / len(frames)
        )
        return model.computed(
            first.grid, lambda box: joined([x.cropped(box) for x in frames]), chunk
        )
    pixels = np.stack([frame.pixels for frame in frames])
    for band, frame in zip(pixels, frames, strict=True):
        if nodata is None and frame.usable is not None:
            band[~frame.usable] = np.nan if band.dtype.kind == "f" else 0
    rgb = bool(first.header and first.header.fields.get("rgb")) and len(frames) == 3
    return first.changed(pixels, channel_axis=0, rgb=rgb, mask=None, nodata=nodata)


def copy_with_affine(image: Image, affine: Floats, file: Path) -> None:
    """Copy the file that an image came from, with other geometry and the same pixels."""
    if not image.path or not image.header or image.header.format not in ("nifti", "geo"):
        raise InputError(f"{image.name} is not a NIfTI or GeoTIFF file, so it must be resampled.")
    _module(image.header.format).copy_with_affine(image.path, affine, file)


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
    suffix, kind, size = wanted.lower(), image.dtype.kind, image.dtype.itemsize
    most_channels = {".png": 4, ".bmp": 4, ".pgm": 1}.get(suffix, 3)
    fits = suffix in (*TIFF_SUFFIXES, *NIFTI_SUFFIXES, *ZARR_SUFFIXES) or (
        image.ndim == 2
        and kind in "ui"
        and (
            size <= 2
            if suffix == ".jp2"
            else kind == "u" and size in PICTURE_DEPTHS.get(suffix, ())
        )
        and (
            suffix == ".jp2"
            or image.channel_axis is None
            or (image.rgb and image.n_channels <= most_channels)
        )
    )
    return wanted if fits else ".nii.gz" if image.space == "RAS" else ".tif"


def holds(image: Image) -> bool:
    """Whether the file that an image came from has exactly its pixels, the right way up."""
    if (
        not image.path
        or not image.path.is_file()
        or (image.header and image.header.fields.get("turned"))
    ):
        return False
    if image.is_lazy:
        return True  # its pixels are read from there
    with suppress(InputError):
        return bool(np.array_equal(read(image.path), image, equal_nan=image.dtype.kind == "f"))
    return False


def is_map(image: Image) -> bool:
    return image.space not in (None, "RAS", "µm")


def _guarded(array: LazyArray, file: Path) -> LazyArray:
    def read(index: Box) -> Array:
        with _naming(file):
            return array.read(index)

    return replace(array, read=read, levels=[_guarded(level, file) for level in array.levels])


def _split(image: Image) -> list[Image]:
    if image.is_lazy and image.channel_axis is not None and not image.rgb:
        axis = image.channel_axis
        planes = (image.pixels.taken(index, axis) for index in range(image.n_channels))
        return [image.changed(plane, channel_axis=None) for plane in planes]
    image = image.loaded()
    if image.channel_axis is not None:
        header = image.header and type(image.header)(
            image.header.format, {**image.header.fields, "rgb": image.rgb}
        )
        bands = image.channels[:3] if image.rgb else image.channels
        mask = image.usable if image.rgb else image.mask
        return [
            image.changed(band, channel_axis=None, rgb=False, mask=mask, header=header)
            for band in bands
        ]
    if image.ndim == 2 or image.space == "RAS":
        raise InputError(
            "It holds only one image. Name two or more files, or one with bands or frames."
        )
    return [image.changed(plane, affine=image.affine[1:, 1:], mask=None) for plane in image.pixels]


@contextmanager
def _reading(file: Path) -> Iterator[ModuleType]:
    """The module for a file's content, with any failure turned into an error that names it."""
    with _naming(file):
        yield _module(_format_of(file))


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # decoders raise all kinds on damaged files
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise InputError(f"Cannot read {file}: {reason or type(error).__name__}") from error


def _format_of(file: Path) -> str:
    if file.is_dir():
        return "omezarr" if is_zarr(file) else "dicom"
    with file.open("rb") as stream:
        start = stream.read(132)
    if not start:
        raise InputError("The file is empty.")
    if start[:2] in (b"II", b"MM"):
        return "geo" if _module("tiff").is_georeferenced(file) else "tiff"
    if start[4:8] == b"jP  " or start[:4] == b"\xff\x4f\xff\x51":
        return "geo"
    if start[128:] == b"DICM":
        return "dicom"
    return "nifti" if suffix_of(file.name).lower() in NIFTI_SUFFIXES else "pictures"


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"jrf.io.{name}")
    except ModuleNotFoundError as error:
        if name not in EXTRAS:
            raise
        raise missing_extra("This format", error, EXTRAS[name]) from error
