"""Any output folder. No file in it appears under its own name until all have been written."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from jrf import io
from jrf.errors import InputError
from jrf.image import Image
from jrf.threads import Workers

Writers = dict[str, Callable[[Path], object]]  # by path in the folder


def check_format(format: str | None) -> None:
    if format not in (None, *get_args(io.Format)):
        raise InputError(f"format is {format!r}. Choose from {', '.join(get_args(io.Format))}.")


def in_format(
    image: Image, stem: str, format: io.Format | None, wanted: str | None = None
) -> tuple[str, Image]:
    """A file name for an image, and the image as its writer needs it."""
    if format is None:
        return stem + io.suffix_for(image, wanted), image
    suffix = ".ome.zarr" if format == "zarr" else ".tif" if io.is_map(image) else ".ome.tif"
    return stem + suffix, image.deferred().changed()


def check(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that cannot take a result."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the output.")
    if not overwrite and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another folder, or ask to overwrite it.")


def write_all(
    folder: Path,
    writers: Writers,
    sources: Sequence[Path],
    threads: int | None,
    page: Callable[[Image | None], str] | None,
    picture: tuple[str, Image] | None,
) -> None:
    """Write every file or none, and none over a source.

    The report is a `page` about one of the images, which is named in `picture`. If that is lazy,
    the page is given what was written of it, so that it is not computed again.
    """
    names = [*writers, *["report.html"] * bool(page)]
    with (
        io.staged([folder / name for name in names], sources) as files,
        Workers(threads) as workers,
    ):
        drafts = dict(zip(names, files, strict=True))

        def write(name: str) -> None:
            if name in writers:
                writers[name](drafts[name])
            elif page:
                shown = picture and (io.read_within(drafts[picture[0]], 0) if lazy else picture[1])
                write_text(page(shown), drafts[name])

        lazy = picture is not None and picture[1].is_lazy
        if lazy:  # each has threads of its own, and takes all of the memory
            for name in names:
                write(name)
        else:
            workers.map(write, reversed(names))


def write_text(text: str, file: Path) -> None:
    file.write_text(text, encoding="utf-8", errors="replace", newline="")
