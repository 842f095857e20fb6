"""The output folder. No file in it appears under its own name until all have been written."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from jrf import geometry, io, storage, tables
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
    if contents.header_only and contents.stack:
        raise InputError("Files whose headers alone are corrected cannot go into one stack.")
    writers, layouts = _corrected(result) if contents.header_only else _resampled(result, contents)
    layouts.append(None)
    if contents.fuse:
        name = f"fused{io.suffix_for(result.fused)}"
        writers[name], layouts[-1] = (
            partial(io.encode, result.fused),
            storage.layout_of(result.fused, name),
        )
    if contents.export:
        writers |= _exported(result)
    if contents.report and result.images:
        from jrf import report

        writers = {
            "report.html": lambda file: write_text(report.page(result, fused=contents.fuse), file),
            **writers,
        }
    record = json.dumps(storage.record_of(result, layouts), indent=1, allow_nan=False)
    writers |= {
        "motion.csv": partial(write_text, tables.motion(result)),
        storage.RECORD: partial(write_text, record),
    }
    sources = [*protected, *(image.path for image in result.images or () if image.path)]
    write_all(folder, writers, sources, result.threads)


def write_all(folder: Path, writers: Writers, sources: Sequence[Path], threads: int | None) -> None:
    """Write every file or none, and none over a source."""
    with (
        io.staged([folder / name for name in writers], sources) as drafts,
        Workers(threads) as workers,
    ):
        workers.map(lambda job: job[0](job[1]), zip(writers.values(), drafts, strict=True))


def _resampled(result: Result, contents: Contents) -> tuple[Writers, Layouts]:
    images = result.aligned
    if not contents.stack:
        names = [f"aligned/{name}" for name in _names(images)]
        writers: Writers = {name: partial(_write, x) for name, x in zip(names, images, strict=True)}
        return writers, [storage.layout_of(x, name) for name, x in zip(names, images, strict=True)]
    whole = io.joined(images).changed(name="stack" if contents.stack is True else contents.stack)
    name = _names([whole])[0]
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
        _names(result.images), result.images, result.transforms, strict=True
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


def _names(images: Sequence[Image]) -> list[str]:
    """Each image's own file name, with a number added where two would be the same."""
    names: dict[str, str] = {}
    for index, image in enumerate(images):
        given = PurePath(image.name or "").name or str(index)
        own = io.suffix_of(given)
        stem, suffix = given.removesuffix(own), io.suffix_for(image, own)
        while (stem + suffix).casefold() in names:
            stem += f"-{index}"
        names[(stem + suffix).casefold()] = stem + suffix
    return list(names.values())


def _write(image: Image, file: Path) -> None:
    if image.path and io.suffix_of(image.path.name) == io.suffix_of(file.name) and io.holds(image):
        shutil.copyfile(image.path, file)  # the reference, bit for bit
    else:
        io.encode(image, file)


def write_text(text: str, file: Path) -> None:
    file.write_text(text, encoding="utf-8", errors="replace", newline="")
