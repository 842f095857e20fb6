"""A registration's output folder."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from jrf import geometry, io, report
from jrf.errors import InputError
from jrf.geometry import MatrixMap
from jrf.image import Image
from jrf.output import storage
from jrf.output.motion import motion_table
from jrf.output.writing import Writers, check, check_format, in_format, write_all, write_text
from jrf.resampling.route import Route
from jrf.result import Result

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
        "motion.csv": partial(write_text, motion_table(result)),
        storage.RECORD: partial(write_text, record),
    }
    sources = [*protected, *(image.path for image in result.images or () if image.path)]
    page = partial(report.page, result) if contents.report and result.images else None
    lazy = not contents.header_only and any(image.is_lazy for image in result.aligned)
    write_all(folder, writers, sources, 1 if lazy else result.threads, page, picture)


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
