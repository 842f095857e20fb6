"""The output folders of a registration and of a mosaic."""

import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from jrf import geometry
from jrf.core.image import Image
from jrf.errors import InputError
from jrf.geometry import MatrixMap
from jrf.io.atomic import Writers, check, write_files, write_text
from jrf.io.bands import joined
from jrf.io.files import copy_with_affine, encode, encode_times, holds, read_within
from jrf.io.names import (
    TIFF_SUFFIXES,
    Format,
    check_format,
    in_format,
    suffix_of,
)
from jrf.output import storage
from jrf.output.tables import motion_table, ties_table
from jrf.registration.record import Record
from jrf.report import pages
from jrf.report.pages import mosaic_page
from jrf.resampling.route import Route
from jrf.stitching.poses import as_csv, as_fiji
from jrf.stitching.record import MosaicRecord

REPORT = "report.html"

Layouts = list[dict[str, Any] | None]


@dataclass(frozen=True)
class Contents:
    """The options of `Result.save`."""

    fuse: bool
    stack: bool | str
    header_only: bool
    export: bool
    report: bool
    format: Format | None = None

    def __post_init__(self) -> None:
        check_format(self.format)
        if self.header_only and (self.stack or self.format):
            raise InputError("Files whose headers alone are corrected take no stack or format.")


def save_record(
    result: Record, fused: Image | None, folder: Path, contents: Contents, protected: Sequence[Path]
) -> None:
    writers, layouts = _corrected(result) if contents.header_only else _resampled(result, contents)
    layouts.append(None)
    if fused:
        name, formatted = in_format(fused, "fused", contents.format)
        writers[name], layouts[-1] = partial(encode, formatted), storage.layout_of(formatted, name)
    if contents.export:
        writers |= _exported(result)
    record = json.dumps(storage.record_of(result, layouts), indent=1, allow_nan=False)
    writers |= {
        "motion.csv": partial(write_text, motion_table(result)),
        storage.RECORD: partial(write_text, record),
        **_ties(result),
    }
    sources = [*protected, *(image.path for image in result.images or () if image.path)]
    if contents.report and result.images and fused:
        writers[REPORT] = partial(_report, partial(pages.page, result), fused, name)
    elif contents.report and result.images:
        writers[REPORT] = lambda file: write_text(pages.page(result, None), file)
    # A lazy image has threads of its own, and takes all of the memory.
    written = [*([] if contents.header_only else result.aligned), *([fused] if fused else [])]
    write_files(folder, writers, sources, 1 if any(x.is_lazy for x in written) else result.threads)


def _resampled(result: Record, contents: Contents) -> tuple[Writers, Layouts]:
    images = result.aligned
    if not contents.stack:
        files = {f"aligned/{name}": x for name, x in _named(images, contents.format).items()}
        writers: Writers = {name: partial(_write, image) for name, image in files.items()}
        return writers, [storage.layout_of(image, name) for name, image in files.items()]
    whole = joined(images).changed(name="stack" if contents.stack is True else contents.stack)
    [(name, whole)] = _named([whole], contents.format).items()
    if images[0].channel_axis is not None and suffix_of(name).lower() not in TIFF_SUFFIXES:
        name += ".tif"
    layouts: Layouts = [
        storage.layout_of(x, f"aligned/{name}", frame) for frame, x in enumerate(images)
    ]
    if images[0].channel_axis is None:
        return {f"aligned/{name}": partial(encode, whole)}, layouts
    return {f"aligned/{name}": partial(encode_times, images)}, layouts


def _corrected(result: Record) -> tuple[Writers, Layouts]:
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
        writers[f"aligned/{name}"] = partial(copy_with_affine, image, affine)
    return writers, [None] * len(writers)


def _ties(result: Record) -> Writers:
    stems = [_stem(grid.name, index)[0] for index, grid in enumerate(result.grids)]
    reference, names = result.grids[result.reference], _unique((x, ".csv") for x in stems)
    return {
        f"ties/{name}": partial(write_text, ties_table(result.ties[index], reference))
        for index, name in enumerate(names)
        if index != result.reference
    }


def _exported(result: Record) -> Writers:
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


def _named(images: Sequence[Image], format: Format | None) -> dict[str, Image]:
    """Each image in a format, by its own file name."""
    stems, own = zip(*(_stem(x.name, index) for index, x in enumerate(images)), strict=True)
    found = (in_format(image, "", format, x) for image, x in zip(images, own, strict=True))
    suffixes, formatted = zip(*found, strict=True)
    return dict(zip(_unique(zip(stems, suffixes, strict=True)), formatted, strict=True))


def _stem(name: str | None, index: int) -> tuple[str, str]:
    """And its suffix."""
    given = PurePath(name or "").name or str(index)
    return given.removesuffix(suffix_of(given)), suffix_of(given)


def _unique(parts: Iterable[tuple[str, str]]) -> list[str]:
    """File names from stems and suffixes, with a number added where two would be the same."""
    names: dict[str, str] = {}
    for index, (stem, suffix) in enumerate(parts):
        while (stem + suffix).casefold() in names:
            stem += f"-{index}"
        names[(stem + suffix).casefold()] = stem + suffix
    return list(names.values())


def _write(image: Image, file: Path) -> None:
    if image.path and suffix_of(image.path.name) == suffix_of(file.name) and holds(image):
        shutil.copyfile(image.path, file)  # the reference, bit for bit
    else:
        encode(image, file)


def save_mosaic(
    mosaic: MosaicRecord,
    folder: Path,
    format: Format | None,
    protected: Sequence[Path],
    *,
    overwrite: bool,
) -> None:
    check(folder, overwrite=overwrite)
    check_format(format)
    (name, image), names = in_format(mosaic.image, "mosaic", format, ".tif"), mosaic.names
    texts = {
        "positions.csv": as_csv(names, mosaic.poses, mosaic.verdicts),
        "TileConfiguration.txt": as_fiji(names, mosaic.poses),
    }
    writers: Writers = {
        name: partial(encode, image),
        **{name: partial(write_text, text) for name, text in texts.items()},
        REPORT: partial(_report, partial(mosaic_page, mosaic), mosaic.image, name),
    }
    sources = [*protected, *(tile.path for tile in mosaic.scan.tiles if tile.path)]
    write_files(folder, writers, sources, 1 if mosaic.image.is_lazy else mosaic.threads)


def _report(page: Callable[[Image], str], image: Image, name: str, file: Path) -> None:
    """A page about the image in the file `name`, which is read back if it is lazy."""
    write_text(page(read_within(file.with_name(name), 0) if image.is_lazy else image), file)
