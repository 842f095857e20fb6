"""Image files. Each format's library is imported when it is first needed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from jrf.errors import InputError
from jrf.image import Image

__all__ = ["read", "write"]

TIFF_SUFFIXES = (".tif", ".tiff")
# The sizes, in bytes, of the unsigned integers that each picture format can hold.
PICTURE_DEPTHS = {".png": (1, 2), ".jpg": (1,), ".jpeg": (1,), ".pgm": (1, 2), ".bmp": (1,)}
SUFFIXES = (*TIFF_SUFFIXES, *PICTURE_DEPTHS)


def read(path: str | os.PathLike[str]) -> Image:
    """Read a PNG, JPEG, PGM, BMP or TIFF file, upright and at its full depth."""
    file = Path(path)
    try:
        with file.open("rb") as stream:
            signature = stream.read(2)
        if not signature:
            raise InputError("The file is empty.")
        if signature in (b"II", b"MM"):
            from jrf.io import tiff

            return tiff.read(file)
        from jrf.io import pictures

        return pictures.read(file)
    except Exception as error:  # decoders raise all kinds on damaged files
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise InputError(f"Cannot read {file}: {reason or type(error).__name__}") from error


def write(image: Image, path: str | os.PathLike[str]) -> None:
    """Write in the format that the suffix names. A failure leaves no half file."""
    with staged([Path(path)]) as (draft,):
        encode(image, draft)


def encode(image: Image, file: Path) -> None:
    if suffix_for(image, file.suffix) != file.suffix:
        choices = ", ".join(each for each in SUFFIXES if suffix_for(image, each) == each)
        raise InputError(f"{file.name} cannot hold {image!r}. Its name must end in {choices}.")
    if file.suffix.lower() in TIFF_SUFFIXES:
        from jrf.io import tiff

        tiff.write(image, file)
    else:
        from jrf.io import pictures

        pictures.write(image, file)


def suffix_for(image: Image, wanted: str = ".png") -> str:
    """The wanted suffix if its format can hold the image, or else TIFF's."""
    suffix = wanted.lower()
    most_channels = {".png": 4, ".bmp": 4, ".pgm": 1}.get(suffix, 3)
    fits = (
        image.ndim == 2
        and image.dtype.kind == "u"
        and image.dtype.itemsize in PICTURE_DEPTHS.get(suffix, ())
        and (image.channel_axis is None or (image.rgb and image.n_channels <= most_channels))
    )
    return wanted if fits or suffix in TIFF_SUFFIXES else ".tif"


def holds(image: Image) -> bool:
    """Whether the file that an image came from still has its pixels."""
    with suppress(InputError):
        return bool(image.path and np.array_equal(read(image.path), image, equal_nan=True))
    return False


@contextmanager
def staged(targets: Sequence[Path], protected: Sequence[Path] = ()) -> Iterator[list[Path]]:
    """Temporary files to write, which take the targets' places only if the block succeeds."""
    if len({target.resolve() for target in targets}) < len(targets):
        raise InputError("Two outputs have the same name.")
    for target in targets:
        if target.is_dir():
            raise InputError(f"{target} is a folder, so no file can be written there.")
        if target.exists() and any(each.exists() and target.samefile(each) for each in protected):
            raise InputError(
                f"{target} is an input, and is never written over. Choose another place."
            )
    parents = {target.parent.absolute() for target in targets}
    home = Path(os.path.commonpath(parents))
    while not home.exists():
        home = home.parent
    with tempfile.TemporaryDirectory(prefix=".jrf-", dir=home) as scratch:
        drafts = [Path(scratch, str(index), target.name) for index, target in enumerate(targets)]
        for draft in drafts:
            draft.parent.mkdir()
        yield drafts
        for parent in parents:
            parent.mkdir(parents=True, exist_ok=True)
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
