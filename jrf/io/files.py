"""Image files, read and written through the formats that plugins offer."""

import math
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jrf import hookspecs, registry
from jrf.core.arrays import Array, Box, Floats
from jrf.core.image import Image
from jrf.core.lazy import LazyArray
from jrf.core.memory import Budget, Memory
from jrf.errors import FileWarning, InputError
from jrf.io import formats, sidecars
from jrf.io.atomic import staged
from jrf.io.bands import planes, split
from jrf.io.formats import Format, suffix_of
from jrf.io.names import located

MOST_LISTED = 12  # series in a message


def read(
    path: str | os.PathLike[str], *, series: int | str | None = None, max_memory: Memory = None
) -> Image:
    """Read an image file, with its geometry and metadata.

    Parameters
    ----------
    path : str or path
        A file in any format that jrf or a plugin reads, which its content decides; a Zarr store;
        or a folder with DICOM files. ``"name#series"`` picks a series, here and wherever jrf takes
        a path.
    series : int or str, optional
        The place from 0 or the name of the one to read, if the file has several.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's or container's memory.
        Most formats give a lazy image, if working on it would take more.

    Returns
    -------
    image : Image
        With the file's pixels, and its affine, meaning and header if it has them. A movie's time
        points lie along the channel axis.

    Raises
    ------
    InputError
        If the file cannot be read, its format needs an extra that is not installed, or it has
        several series and none is picked.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(Image(np.full((20, 30, 3), 9, np.uint8)), f"{folder}/grey.png")
    ...     image = read(f"{folder}/grey.png")
    >>> image.shape, image.rgb, image.pixels[0, 0].tolist()
    ((20, 30), True, [9, 9, 9])
    """
    return read_within(path, Budget.of(max_memory).pixels, series)


def read_within(
    path: str | os.PathLike[str], most: float, series: int | str | None = None
) -> Image:
    """`read`, lazily if there are more than `most` values and the format allows it."""
    file, wanted = located(path)
    wanted = wanted if series is None else str(series)
    with _naming(file):
        found = _series(file, whole_set=wanted is not None)
        index = _picked(found, wanted, file)
        name = file.resolve().name if file.is_dir() else file.name
        image = found[index].changed(name=name + f"#{index}" * (len(found) > 1), path=file)
    return _fitted(image, file, most)


def read_frames(
    path: str | os.PathLike[str], *, max_memory: Memory = None, by_plane: bool = False
) -> list[Image]:
    """Read one file as a group: its time points, or else its bands, or else its planes.

    A file whose series are single images gives those, and a movie saved in parts gives all parts.

    Parameters
    ----------
    path : str or path
        A file that `read` takes.
    max_memory : int or str, optional
        In bytes, or as in "2GiB". By default, half of the machine's or container's memory.
        It decides whether the frames are lazy, as in `read`.
    by_plane : bool, default False
        Whether a stack with channels gives its planes, and not its bands.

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
    (file, wanted), most = located(path), Budget.of(max_memory).pixels
    with _naming(file):
        found = _series(file, whole_set=True)
        if wanted is not None or file.is_dir():
            found = [found[_picked(found, wanted, file)]]
        parts = list(found)
        if len(parts) > 1 and any(part.name and _is_group(part) for part in parts):
            _picked(found, None, file)
    parts = [_fitted(part, file, most / len(parts)) for part in parts]
    with _naming(file):
        several, apart = len(parts) > 1, planes if by_plane else split
        frames = [y for x in parts for y in (apart(x) if not several or _is_group(x) else [x])]
    if several:
        frames = [x.changed(meaning=replace(x.meaning, times=(n,))) for n, x in enumerate(frames)]
    return [frame.changed(name=f"{file.name} {index}") for index, frame in enumerate(frames)]


def read_series(path: str | os.PathLike[str], most: float = math.inf) -> list[Image]:
    """All images of a file, such as the tiles in one OME-TIFF."""
    file = Path(path)
    with _naming(file):
        images = list(_series(file, whole_set=True))
        if len(images) < 2:
            raise InputError("It holds only one image. Name two or more files.")
    named = (x.changed(name=f"{file.name} {index}", path=file) for index, x in enumerate(images))
    return [_fitted(image, file, most / len(images)) for image in named]


def write(image: Image | ArrayLike, path: str | os.PathLike[str]) -> None:
    """Write an image in the format that the suffix names. A failure leaves no half file.

    Parameters
    ----------
    image : array_like or Image
        Its pixels are written in their own type. An array is taken as `Image` takes it.
    path : str or path
        Its suffix is that of a format that jrf or a plugin writes, such as .tif, .png, .nii.gz or
        .ome.zarr. A file that is there is replaced.

    Raises
    ------
    InputError
        If that format cannot hold the image. The message lists those that can.

    Warns
    -----
    FileWarning
        If it holds the pixels, but not all of their meaning.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write(np.full((20, 30), 0.25, np.float32), f"{folder}/flat.tif")
    ...     float(read(f"{folder}/flat.tif").pixels[0, 0])
    0.25
    """
    with staged([Path(path)], sweep=False) as (draft,):  # a loop would list the folder each time
        encode(image if isinstance(image, Image) else Image(image), draft)


def encode(image: Image, file: Path, format: Format | None = None) -> None:
    if image.dtype.itemsize > 8:
        raise InputError(f"No file holds {image.dtype} pixels. Convert them to float64.")
    writer = formats.writer_of(image, suffix_of(file.name))
    if format == "cog":
        if image.ndim > 2:
            raise InputError(f"A cloud-optimised GeoTIFF cannot hold the volume {image!r}.")
        writer = registry.get(hookspecs.jrf_file_formats, "cog")
    if writer is None:
        choices = ", ".join(x for x in formats.suffixes() if formats.writer_of(image, x))
        raise InputError(f"{file.name} cannot hold {image!r}. Its name must end in {choices}.")
    if lost := ", ".join(writer.losses(image) if hasattr(writer, "losses") else ()):
        warnings.warn(f"{file.name} is written without {lost}.", FileWarning, 3)
    writer.write([image.deferred() if format == "tiff" else image], file)  # type: ignore[attr-defined]


def copy_or_encode(image: Image, file: Path, format: Format | None = None) -> None:
    """An image that a file of this kind already holds is copied, bit for bit."""
    source = image.path
    if (
        format
        or not source
        or suffix_of(source.name) != suffix_of(file.name)
        or not _is_saved(image)
    ):
        encode(image, file, format)
        return
    shutil.copyfile(source, file)
    for each in sidecars.telling(source):
        shutil.copyfile(each, file.with_name(file.stem + each.name.removeprefix(source.stem)))


def copy_with_affine(image: Image, affine: Floats, file: Path) -> None:
    """Copy the file that an image came from, with other geometry and the same pixels."""
    reader = formats.reader_of(image.path) if image.path else None
    same = image.path and suffix_of(image.path.name) == suffix_of(file.name)
    if not (reader and same and hasattr(reader, "write_affine")) or image.anchors.get("curved"):
        raise InputError(
            f"{image.name} is not a NIfTI file or a GeoTIFF with a geotransform, so it must be "
            "resampled."
        )
    reader.write_affine(image.path, affine, file)


def _is_saved(image: Image) -> bool:
    """Whether the file that an image came from is exactly that image, the right way up."""
    partial = image.header and image.header.fields.get("partial")
    if partial or not image.path or not image.path.is_file():
        return False
    with suppress(InputError), _naming(image.path):
        saved, *others = _series(image.path)
        if others or saved.shape != image.shape or saved.meaning != image.meaning:
            return False
        saved = saved if image.is_lazy else saved.loaded()
        parts = ((saved.cropped(box), image.cropped(box)) for box in image.chunks())
        return all(np.array_equal(*pair, equal_nan=image.dtype.kind == "f") for pair in parts)
    return False


def _series(file: Path, *, whole_set: bool = False) -> Sequence[Image]:
    reader = formats.reader_of(file)
    found = getattr(reader, "read_set" if whole_set else "read", reader.read)(file)
    if not found:
        raise InputError("It holds no image.")
    return found


def _picked(found: Sequence[Image], wanted: str | None, file: Path) -> int:
    if wanted is None and len(found) == 1:
        return 0
    names = getattr(found, "names", None) or [image.name for image in found]
    if wanted is not None and wanted.isdecimal() and int(wanted) < len(found):
        return int(wanted)
    if wanted is not None and names.count(wanted) == 1:
        return names.index(wanted)
    listed = ", ".join(f"#{n} {name or ''}".strip() for n, name in enumerate(names[:MOST_LISTED]))
    raise InputError(
        f"It holds {len(found)} series: {listed}{', ...' * (len(found) > MOST_LISTED)}. "
        f"Pick one by its number or name, as in {file}#0."
    )


def _is_group(image: Image) -> bool:
    return image.meaning.n_times > 1 or (image.ndim == 3 and image.space is None)


def _fitted(image: Image, file: Path, most: float) -> Image:
    """In memory if it has at most so many values. A later failure to read names the file."""
    if image.is_lazy and image.pixels.size > most:
        return image.changed(_guarded(image.pixels, file), path=image.path)
    with _naming(file):
        return image.loaded()


def _guarded(array: LazyArray, file: Path) -> LazyArray:
    def read(index: Box) -> Array:
        with _naming(file):
            return array.read(index)

    levels = [_guarded(level, file) for level in array.levels]
    return replace(array, read=read, levels=levels, load=_naming(file)(array.whole))


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # decoders raise all kinds on damaged files
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise InputError(f"Cannot read {file}: {reason or type(error).__name__}") from error
