"""Image files. Each format's library is imported when it is first needed."""

import importlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from jrf.core.arrays import Array, Box, Floats
from jrf.core.image import Image
from jrf.core.lazy import LazyArray
from jrf.core.memory import Budget, Memory
from jrf.errors import InputError, missing_extra
from jrf.io.atomic import is_zarr, staged
from jrf.io.bands import split
from jrf.io.names import FORMATS, SUFFIXES, is_map, suffix_for, suffix_of

EXTRAS = {"nifti": "medical", "dicom": "medical", "geo": "geo", "omezarr": "scale"}


def read(path: str | os.PathLike[str], *, max_memory: Memory = None) -> Image:
    """Read an image file, with its geometry and metadata.

    Parameters
    ----------
    path : str or path
        A picture such as PNG or JPEG, any TIFF, JPEG 2000, NIfTI, Zarr, or a folder with a DICOM
        series.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's memory.
        TIFF, JPEG 2000 and Zarr give a lazy image, if working on it would take more.

    Returns
    -------
    image : Image
        With the file's pixels, and its affine, space and header if it has them.

    Raises
    ------
    InputError
        If the file cannot be read, or its format needs an extra that is not installed.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(Image(np.full((20, 30, 3), 9, np.uint8)), f"{folder}/grey.png")
    ...     image = read(f"{folder}/grey.png")
    >>> image.shape, image.rgb, image.pixels[0, 0].tolist()
    ((20, 30), True, [9, 9, 9])
    """
    return read_within(path, Budget.of(max_memory).pixels)


def read_within(path: str | os.PathLike[str], most: float) -> Image:
    """`read`, lazily if there are more than `most` values and the format allows it."""
    file = Path(path)
    with _reading(file) as module:
        image: Image = module.read(file, most)
    return image.changed(_guarded(image.pixels, file), path=image.path) if image.is_lazy else image


def read_frames(path: str | os.PathLike[str], *, max_memory: Memory = None) -> list[Image]:
    """Read one file as a group: its time points, or else its bands, or else its planes.

    Parameters
    ----------
    path : str or path
        A file that `read` takes.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's memory.
        It decides whether the bands are lazy, as in `read`.

    Returns
    -------
    frames : list of Image
        Each is named by the file and its index.

    Raises
    ------
    InputError
        If the file cannot be read, or holds only one image.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(Image(np.zeros((2, 20, 30), np.uint16), channel_axis=0), f"{folder}/bands.tif")
    ...     read_frames(f"{folder}/bands.tif")
    [<jrf.Image 'bands.tif 0' 20 x 30 uint16>, <jrf.Image 'bands.tif 1' 20 x 30 uint16>]
    """
    file, most = Path(path), Budget.of(max_memory).pixels
    with _reading(file) as module:
        frames = module.read_times(file) if hasattr(module, "read_times") else None
    if not frames:
        image = read_within(file, most)
        with _naming(file):
            frames = split(image)
    return [frame.changed(name=f"{file.name} {index}") for index, frame in enumerate(frames)]


def read_series(path: str | os.PathLike[str]) -> list[Image]:
    """All images of a TIFF file, such as the tiles in one OME-TIFF."""
    file = Path(path)
    with _reading(file) as module:
        images: list[Image] = module.read_series(file) if hasattr(module, "read_series") else []
        if len(images) < 2:
            raise InputError("It holds only one image. Name two or more files.")
    return [x.changed(name=f"{file.name} {index}", path=file) for index, x in enumerate(images)]


def write(image: Image | ArrayLike, path: str | os.PathLike[str]) -> None:
    """Write an image in the format that the suffix names. A failure leaves no half file.

    Parameters
    ----------
    image : array_like or Image
        Its pixels are written in their own type. An array is taken as `Image` takes it.
    path : str or path
        It ends in .tif, .tiff, .ome.tif, .ome.tiff, .nii, .nii.gz, .png, .jpg, .jpeg, .pgm, .bmp,
        .jp2, .zarr or .ome.zarr. A file that is there is replaced.

    Raises
    ------
    InputError
        If that format cannot hold the image. The message lists those that can.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(np.full((20, 30), 0.25, np.float32), f"{folder}/flat.tif")
    ...     float(read(f"{folder}/flat.tif").pixels[0, 0])
    0.25
    """
    with staged([Path(path)]) as (draft,):
        encode(image if isinstance(image, Image) else Image(image), draft)


def encode(image: Image, file: Path) -> None:
    suffix = suffix_of(file.name)
    if image.dtype.itemsize > 8:
        raise InputError(f"No file holds {image.dtype} pixels. Convert them to float64.")
    if suffix_for(image, suffix) != suffix:
        choices = ", ".join(each for each in SUFFIXES if suffix_for(image, each) == each)
        raise InputError(f"{file.name} cannot hold {image!r}. Its name must end in {choices}.")
    name = FORMATS[suffix.lower()]
    _module("geo" if name == "tiff" and is_map(image) else name).write(image, file)


def encode_times(frames: Sequence[Image], file: Path) -> None:
    """Write images with channels as the time points of one TIFF, as `read_frames` finds them."""
    _module("tiff").write_times(frames, file)


def copy_with_affine(image: Image, affine: Floats, file: Path) -> None:
    """Copy the file that an image came from, with other geometry and the same pixels."""
    if not image.path or not image.header or image.header.format not in ("nifti", "geo"):
        raise InputError(f"{image.name} is not a NIfTI or GeoTIFF file, so it must be resampled.")
    _module(image.header.format).copy_with_affine(image.path, affine, file)


def holds(image: Image) -> bool:
    """Whether the file that an image came from has exactly its pixels, the right way up."""
    turned = image.header and image.header.fields.get("turned")
    if turned or not image.path or not image.path.is_file():
        return False
    with suppress(InputError):
        saved = read_within(image.path, 0 if image.is_lazy else math.inf)
        parts = ((saved.cropped(box), image.cropped(box)) for box in image.chunks())
        same = (np.array_equal(*pair, equal_nan=image.dtype.kind == "f") for pair in parts)
        return saved.shape == image.shape and all(same)
    return False


def _guarded(array: LazyArray, file: Path) -> LazyArray:
    def read(index: Box) -> Array:
        with _naming(file):
            return array.read(index)

    return replace(array, read=read, levels=[_guarded(level, file) for level in array.levels])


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
    return "nifti" if FORMATS.get(suffix_of(file.name).lower()) == "nifti" else "pictures"


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"jrf.io.formats.{name}")
    except ModuleNotFoundError as error:
        if name not in EXTRAS:
            raise
        raise missing_extra("This format", error, EXTRAS[name]) from error
