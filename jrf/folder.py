"""The output folder. No file in it appears under its own name until all have been written."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any, get_args

import numpy as np

from jrf import geometry, io, report, storage, tables
from jrf.errors import InputError
from jrf.geometry import MatrixMap
from jrf.image import Image
from jrf.result import Result
from jrf.route import Route
from jrf.threads import Workers

Writers = dict[str, Callable[[Path], object]]  # by path in the folder
Layouts = list[dict[str, Any] | None]


@dataclass(frozen=True)
class Contents:
    """The options of `Result.save`."""

    fuse: bool
    stack: bool | str
    header_only: bool
    export: bool
    report: bool
    format: io.Format | None = None

    def __post_init__(self) -> None:
        check_format(self.format)
        if self.header_only and (self.stack or self.format):
            raise InputError("Files whose headers alone are corrected take no stack or format.")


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


def save(
    result: Result,
    folder: Path,
    contents: Contents,
    *,
    overwrite: bool,
    protected: Sequence[Path] = (),
) -> None:
    check(folder, overwrite=overwrite)
    writers, layouts = _corrected(result) if contents.header_only else _resampled(result, contents)
    layouts.append(None)
    if contents.fuse:
        name, fused = in_format(result.fused, "fused", contents.format)
        writers[name], layouts[-1] = partial(io.encode, fused), storage.layout_of(fused, name)
    if contents.export:
        writers |= _exported(result)
    picture = (name, result.fused) if contents.fuse else None
    record = json.dumps(storage.record_of(result, layouts), indent=1, allow_nan=False)
    writers |= {
        "motion.csv": partial(write_text, tables.motion(result)),
        storage.RECORD: partial(write_text, record),
    }
    sources = [*protected, *(image.path for image in result.images or () if image.path)]
    page = partial(report.page, result) if contents.report and result.images else None
    outputs = [*(() if contents.header_only else result.aligned), *(picture or ())[1:]]
    lazy = any(image.is_lazy for image in outputs)
    write_all(folder, writers, sources, 1 if lazy else result.threads, page, picture)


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


def _resampled(result: Result, contents: Contents) -> tuple[Writers, Layouts]:
    images = result.aligned
    if not contents.stack:
        files = {f"aligned/{name}": x for name, x in _named(images, contents.format).items()}
        writers: Writers = {name: partial(_write, image) for name, image in files.items()}
        return writers, [storage.layout_of(image, name) for name, image in files.items()]
    whole = io.joined(images).changed(name="stack" if contents.stack is True else contents.stack)
    [(name, whole)] = _named([whole], contents.format).items()
    if images[0].channel_axis is not None and io.suffix_of(name).lower() not in io.TIFF_SUFFIXES:
        name += ".tif"
    layouts: Layouts = [
        storage.layout_of(x, f"aligned/{name}", frame) for frame, x in enumerate(images)
    ]
    if images[0].channel_axis is None:
        return {f"aligned/{name}": partial(io.encode, whole)}, layouts
    return {f"aligned/{name}": partial(io.encode_times, images)}, layouts


def _corrected(result: Result) -> tuple[Writers, Layouts]:
    """Copies whose own affines lead into the reference's world."""
    if result.images is None:
        raise InputError("A loaded result has no files whose headers could be corrected.")
    writers: Writers = {}
    for name, image, transform in zip(
        _named(result.images, None), result.images, result.transforms, strict=True
    ):
        if not isinstance(transform, MatrixMap) or not geometry.is_affine(transform.matrix):
            raise InputError("A header can hold only an affine or simpler transform. Ask for one.")
        if image.space != result.grid.space:
            raise InputError(
                f"{image.name} and the reference must both be NIfTI or both be GeoTIFF."
            )
        affine = transform.inverse.matrix @ image.affine
        writers[f"aligned/{name}"] = partial(io.copy_with_affine, image, affine)
    return writers, [None] * len(writers)


def _exported(result: Result) -> Writers:
    writers: Writers = {}
    for index in range(len(result.grids)):
        route = result.route(index, result.reference)
        mapping = route.to_source
        if isinstance(mapping, MatrixMap):
            writers[f"transforms/{index}.txt"] = partial(np.savetxt, X=mapping.matrix, fmt="%.17g")
        if isinstance(mapping, MatrixMap) and geometry.is_affine(mapping.matrix):
            writers[f"transforms/{index}.tfm"] = partial(write_text, route.to_itk())
        else:
            writers[f"transforms/{index}.mha"] = partial(_write_field, route)
    return writers


def _write_field(route: Route, file: Path) -> None:
    file.write_bytes(route.to_itk_field())


def _named(images: Sequence[Image], format: io.Format | None) -> dict[str, Image]:
    """Each image's own file name, with a number added where two would be the same."""
    named, taken = {}, set()
    for index, image in enumerate(images):
        given = PurePath(image.name or "").name or str(index)
        own = io.suffix_of(given)
        stem, (suffix, image) = given.removesuffix(own), in_format(image, "", format, own)
        while (stem + suffix).casefold() in taken:
            stem += f"-{index}"
        taken.add((stem + suffix).casefold())
        named[stem + suffix] = image
    return named


def _write(image: Image, file: Path) -> None:
    if image.path and io.suffix_of(image.path.name) == io.suffix_of(file.name) and io.holds(image):
        shutil.copyfile(image.path, file)  # the reference, bit for bit
    else:
        io.encode(image, file)


def write_text(text: str, file: Path) -> None:
    file.write_text(text, encoding="utf-8", errors="replace", newline="")
