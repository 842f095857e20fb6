"""The output folders of a registration and of a mosaic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jrf import geometry
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.errors import InputError
from jrf.geometry import MatrixMap
from jrf.io.atomic import Writers, check, replacing, write_all, write_text
from jrf.io.bands import joined
from jrf.io.files import copy_or_encode, copy_with_affine, encode, read_within
from jrf.io.formats import Format, check_format, suffix_for
from jrf.io.names import stem_and_suffix, unique
from jrf.output import storage
from jrf.output.earlier import files_in
from jrf.output.tables import motion_table, ties_table
from jrf.registration.record import Record
from jrf.report import pages
from jrf.report.pages import mosaic_page
from jrf.resampling import worlds
from jrf.resampling.resample import unseen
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
    result: Record,
    fused: Image | None,
    folder: Path,
    contents: Contents,
    protected: Sequence[Path],
    *,
    overwrite: bool,
    extra: Writers | None = None,
) -> None:
    writers, layouts = _corrected(result) if contents.header_only else _resampled(result, contents)
    layouts.append(None)
    if fused:
        name = "fused" + suffix_for(fused, contents.format)
        writers[name] = partial(encode, fused, format=contents.format)
        own = {}
        for key, image in getattr(fused, "maps", {}).items():
            file = f"maps/{key}{suffix_for(image, contents.format)}"
            writers[file] = partial(encode, image, format=contents.format)
            own[key] = storage.layout_of(image, file)
        besides = {"maps": own, "figures": getattr(fused, "figures", {})}
        layouts[-1] = storage.layout_of(fused, name) | {k: v for k, v in besides.items() if v}
    if contents.export:
        writers |= _exported(result)
    writers |= {
        "motion.csv": partial(write_text, motion_table(result)),
        storage.RECORD: partial(storage.write_record, storage.record_of(result, layouts)),
        **_ties(result),
        **(extra or {}),
    }
    sources = [*protected, *(image.path for image in result.images or () if image.path)]
    if contents.report and result.images and fused:
        writers[REPORT] = partial(_report, partial(pages.page, result), fused, name)
    elif contents.report and result.images:
        writers[REPORT] = lambda file: write_text(pages.page(result, None), file)
    # A lazy image has threads of its own, and takes all of the memory.
    written = [*([] if contents.header_only else result.aligned), *([fused] if fused else [])]
    threads = 1 if any(image.is_lazy for image in written) else result.threads
    with replacing(folder, storage.RECORD, sources, overwrite=overwrite, unlisted=files_in) as new:
        write_all(writers, new, threads)


def _resampled(result: Record, contents: Contents) -> tuple[Writers, Layouts]:
    images, format = result.aligned, contents.format
    if not contents.stack:
        files = dict(zip(_paths(result, _named(images, format)), images, strict=True))
        writers: Writers = {
            name: partial(copy_or_encode, image, format=format) for name, image in files.items()
        }
        return writers, [storage.layout_of(image, name) for name, image in files.items()]
    pairs = zip(images, result.verdicts, strict=True)
    whole = joined([unseen(image) if x.status == "failed" else image for image, x in pairs])
    whole = whole.changed(name="stack" if contents.stack is True else contents.stack)
    name = f"aligned/{_named([whole], format)[0]}"
    layouts: Layouts = [storage.layout_of(x, name, frame) for frame, x in enumerate(images)]
    return {name: partial(encode, whole, format=format)}, layouts


def _paths(result: Record, names: Sequence[str]) -> list[str]:
    """What failed is not among the aligned images."""
    pairs = zip(names, result.verdicts, strict=True)
    return [f"{'failed' if x.status == 'failed' else 'aligned'}/{name}" for name, x in pairs]


def _corrected(result: Record) -> tuple[Writers, Layouts]:
    """Copies whose own affines lead into the reference's world."""
    if result.images is None:
        raise InputError("A loaded result has no files whose headers could be corrected.")
    writers: Writers = {}
    for name, image, transform in zip(
        _paths(result, _named(result.images, None)), result.images, result.transforms, strict=True
    ):
        if not isinstance(transform, MatrixMap) or not geometry.is_affine(transform.matrix):
            raise InputError("A header can hold only an affine or simpler transform. Ask for one.")
        if not worlds.are_related(result.grid, image.grid):
            raise InputError(
                f"{image.name} and the reference must both be NIfTI or both be GeoTIFF."
            )
        to_own = worlds.between(result.grid, image.grid)
        affine = geometry.linearise(
            to_own @ transform.inverse @ MatrixMap(image.affine), image.shape
        )
        writers[name] = partial(copy_with_affine, image, affine)
    return writers, [None] * len(writers)


def _ties(result: Record) -> Writers:
    stems = [stem_and_suffix(grid.name, index)[0] for index, grid in enumerate(result.grids)]
    reference, names = result.grids[result.reference], unique((x, ".csv") for x in stems)

    def write(index: int, file: Path) -> None:
        write_text(ties_table(result.ties[index], reference), file)

    return {
        f"ties/{name}": partial(write, index)
        for index, name in enumerate(names)
        if index != result.reference
    }


def _exported(result: Record) -> Writers:
    writers: Writers = {}
    for index in result.kept:
        route = result.route(index, result.reference)
        mapping = route.to_source
        if isinstance(mapping, MatrixMap):
            writers[f"transforms/{index}.txt"] = partial(np.savetxt, X=mapping.matrix, fmt="%.17g")
        if isinstance(mapping, MatrixMap) and geometry.is_affine(mapping.matrix):
            writers[f"transforms/{index}.tfm"] = partial(write_text, route.to_itk())
        else:
            writers[f"transforms/{index}.mha"] = partial(_write_field, route)
            name = f"transforms/{index}-jacobian{_suffix_on(route.target)}"
            writers[name] = partial(_write_determinant, route)
    return writers


def _write_field(route: Route, file: Path) -> None:
    file.write_bytes(route.to_itk_field())


def _write_determinant(route: Route, file: Path) -> None:
    encode(route.jacobian_determinant(), file)


def _suffix_on(grid: Grid) -> str:
    """That of a file for floats on a grid."""
    return suffix_for(
        Image(np.zeros((2,) * len(grid.shape), "f4"), channel_axis=None, **grid.placement), None
    )


def _named(images: Sequence[Image], format: Format | None) -> list[str]:
    """For each image a file name of its own, in its own format unless one is given."""
    parts = [stem_and_suffix(image.name, index) for index, image in enumerate(images)]
    fitting = (
        (x, suffix_for(image, format, own)) for image, (x, own) in zip(images, parts, strict=True)
    )
    return unique(fitting)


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
    name, names = "mosaic" + suffix_for(mosaic.image, format, ".tif"), mosaic.names
    texts = {
        "positions.csv": as_csv(names, mosaic.poses, mosaic.verdicts),
        "TileConfiguration.txt": as_fiji(names, mosaic.poses),
    }
    writers: Writers = {
        name: partial(encode, mosaic.image, format=format),
        **{name: partial(write_text, text) for name, text in texts.items()},
        REPORT: partial(_report, partial(mosaic_page, mosaic), mosaic.image, name),
    }
    sources = [*protected, *(tile.path for tile in mosaic.scan.tiles if tile.path)]
    with replacing(folder, "positions.csv", sources, overwrite=overwrite, unlisted=files_in) as new:
        write_all(writers, new, 1 if mosaic.image.is_lazy else mosaic.threads)


def _report(page: Callable[[Image], str], image: Image, name: str, file: Path) -> None:
    """A page about the image in the file `name`, which is read back if it is lazy."""
    write_text(page(read_within(file.with_name(name), 0) if image.is_lazy else image), file)
