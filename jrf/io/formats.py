"""Which file format reads a file, and which writes an image. All are plugins."""

from pathlib import Path
from typing import Literal, get_args

from jrf import hookspecs, registry
from jrf.core.image import Image
from jrf.core.meaning import is_map
from jrf.errors import InputError
from jrf.hookspecs import FileFormat

HEAD = 1024  # bytes

Format = Literal["tiff", "zarr", "cog"]


def reader_of(path: Path) -> FileFormat:
    head = b""
    if not path.is_dir():
        with path.open("rb") as stream:
            if not (head := stream.read(HEAD)):
                raise InputError("The file is empty.")
    claim, best = max(((x.claims(path, head), x) for x in _all()), key=lambda pair: pair[0])
    if claim <= 0:
        raise InputError("It is not an image in any format that jrf reads.")
    return best


def writer_of(image: Image, suffix: str) -> FileFormat | None:
    """The first format with this suffix that can hold the image."""
    offered = (x for x in _all() if suffix.lower() in x.suffixes and hasattr(x, "write"))
    return next((x for x in offered if not hasattr(x, "holds") or x.holds(image)), None)


def suffixes(*, written: bool = False) -> list[str]:
    chosen = (each for each in _all() if not written or hasattr(each, "write"))
    return list(dict.fromkeys(suffix for each in chosen for suffix in each.suffixes))


def suffix_of(name: str) -> str:
    """The end of a name that says its format, in its own case; empty if there is none."""
    known = [suffix for suffix in suffixes() if name.lower().endswith(suffix)]
    return name[-max(map(len, known)) :] if known else ""


def check_format(format: str | None) -> None:
    if format not in (None, *get_args(Format)):
        raise InputError(f"format is {format!r}. Choose from {', '.join(get_args(Format))}.")


def suffix_for(image: Image, format: Format | None, wanted: str | None = None) -> str:
    """That of the format; or the wanted one if it can hold the image; or else one that can."""
    if format:
        return ".ome.zarr" if format == "zarr" else ".tif" if _is_geo(image, format) else ".ome.tif"
    if wanted is None:
        wanted = "" if image.space or image.is_lazy else ".png"
    if writer_of(image, wanted):
        return wanted
    if image.space == "RAS":
        return ".nii.gz"
    return ".ome.tif" if wanted and image.space == "µm" else ".tif"


def _is_geo(image: Image, format: Format) -> bool:
    return format == "cog" or is_map(image.space)


def _all() -> list[FileFormat]:
    return registry.every(hookspecs.jrf_file_formats)
