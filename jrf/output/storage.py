"""``transforms.json``: all of a result but its pixels."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numpy as np

from jrf import geometry, hookspecs, registry
from jrf.core.figures import for_json
from jrf.core.fused import Fused
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.limits import check_shape, checked_affine
from jrf.core.method import Method
from jrf.errors import InputError
from jrf.formation import Formation
from jrf.io.atomic import is_incomplete
from jrf.io.files import read, read_frames
from jrf.mixture import Mixture
from jrf.registration.quality.verdict import Status, TiePoints, Verdict
from jrf.registration.record import Model, Record, Settings, fields_of

FORMATS = 1, 2  # the second is for results that the first would misplace
RECORD = "transforms.json"
MIXTURE_ARRAYS = ("weights", "means", "scales", "dof")


def read_record(path: Path) -> Record:
    """The record in a folder or its ``transforms.json``."""
    file = path / RECORD if path.is_dir() else path
    if is_incomplete(file.parent):
        raise InputError(f"{file.parent} is incomplete: a run was killed in it. Run it again.")
    with _reading(file):
        record = json.loads(file.read_bytes())
        if record["format"] not in FORMATS:
            raise InputError(f"It has format {record['format']!r}, which needs a newer jrf.")
        return _record(record, file)


def write_record(record: dict[str, Any], file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        json.dump(record, stream, indent=1, allow_nan=False)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be loaded. {error}") from error
    except (LookupError, TypeError, ArithmeticError, AttributeError, RecursionError) as error:
        raise InputError(f"{file} is damaged, or is not a jrf result ({error!r}).") from error


def layout_of(image: Image, file: str, frame: int | None = None) -> dict[str, Any]:
    """Where an output is, and how its channels lie."""
    return {"file": file, "frame": frame, "channel_axis": image.channel_axis, "rgb": image.rgb}


def record_of(result: Record, layouts: Sequence[dict[str, Any] | None]) -> dict[str, Any]:
    """The layouts are those of the aligned images and then the fused one; None if not written."""
    settings, model = result.settings, result.fitted
    transforms = [transform.to_dict() for transform in result.from_frame]
    name = settings.transform
    if not isinstance(name, str):
        name, matrices = "affine", [getattr(each, "matrix", None) for each in result.from_frame]
        if any(matrix is None for matrix in matrices):
            raise InputError("To be saved, a transform model must be a plugin's, given by name.")
        transforms = [{"matrix": np.asarray(matrix).tolist()} for matrix in matrices]
    return {
        "format": FORMATS[_needs_anchors(result.grids)],
        "reference": result.reference,
        "settings": {
            "transform": name,
            "method": {**vars(settings.method), "cost": _name(settings.method.cost)},
            "mixture": _name(settings.mixture),
            "fusion": settings.fusion and _name(settings.fusion),
            "channel": None if settings.channel is None else int(settings.channel),
            "frame": settings.frame,
            "seed": int(settings.seed),
        },
        "search": {
            "mirror": settings.mirror,
            "max_shift": settings.max_shift and float(settings.max_shift),
        },
        "images": [
            {
                "name": grid.name,
                "shape": grid.shape,
                "affine": grid.affine.tolist(),
                "space": grid.space,
                "anchors": grid.anchors,
                "transform": transform,
                "verdict": {**asdict(verdict), "error": for_json(verdict.error)},
                "aligned": layout,
                "ties": _as_text(ties),
            }
            for grid, transform, verdict, ties, layout in zip(
                result.grids, transforms, result.verdicts, result.ties, layouts, strict=False
            )
        ],
        "fused": layouts[-1],
        "model": {
            "members": model.members,
            "joint": _mixture_record(model.joint),
            "noise": _mixture_record(model.noise),
            "log_likelihood": [for_json(value) for value in model.log_likelihood],
        },
    }


def _needs_anchors(grids: Sequence[Grid]) -> bool:
    placing = any(grid.anchors.keys() & {"curved", "tilted"} for grid in grids)
    return placing or len({grid.space for grid in grids} - {None}) > 1


def _record(record: dict[str, Any], path: Path) -> Record:
    method, search = Method(**record["settings"]["method"]), record.get("search", {})
    settings = Settings(**{**record["settings"], **search, "method": method})
    transforms = registry.get(hookspecs.jrf_transform_models, str(settings.transform))
    entries, fitted = record["images"], record["model"]
    grids = tuple(
        Grid(
            tuple(map(int, e["shape"])),
            checked_affine(e["affine"], len(e["shape"])),
            e["space"],
            e["name"],
            dict(e.get("anchors", {})),
        )
        for e in entries
    )
    reference = range(len(grids))[record["reference"]]
    verdicts = [Verdict(**entry["verdict"]) for entry in entries]

    noise = _mixture(fitted["noise"], settings)

    folder, frames_in, fused = path.parent, cache(read_frames), record["fused"]
    has_fields = bool(fused) and "beta" in fused.get("maps", ())

    @_reading(path)
    def stored(index: int | None) -> Image:
        if index is not None:
            return laid_out(entries[index]["aligned"], grids[index].name)
        image, maps = laid_out(fused, None), fused.get("maps", {})
        return Fused.of(image, {x: laid_out(maps[x], x) for x in maps}, fused.get("figures"))

    def laid_out(layout: dict[str, Any] | None, name: str | None) -> Image:
        if layout is None:
            raise InputError(f"No such image was saved in {folder}. Use `apply` on the originals.")
        file = folder / layout["file"]
        if not file.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder / RECORD} names {layout['file']}, which is outside it.")
        image = read(file) if layout["frame"] is None else frames_in(file)[layout["frame"]]
        pixels, axis = image.pixels, image.channel_axis if image.is_lazy else layout["channel_axis"]
        if not image.is_lazy and image.channel_axis is not None:
            whole = np.moveaxis(image.masked(), image.channel_axis, 0)
            pixels = whole[0] if axis is None else np.moveaxis(whole, 0, axis)
        elif not image.is_lazy:
            pixels = image.masked() if axis is None else np.expand_dims(image.masked(), axis)
        return image.changed(
            pixels,
            channel_axis=axis,
            mask=image.mask if image.is_lazy else None,
            meaning=replace(image.meaning, times=()) if layout["rgb"] else image.meaning,
            rgb=layout["rgb"],
            name=name,
            **result.grid.placement,
        )

    result = Record(
        grids=grids,
        from_frame=tuple(transforms.from_dict(entry["transform"]) for entry in entries),
        reference=reference,
        verdicts=tuple(replace(each, error=_number(each.error)) for each in verdicts),
        fitted=Model(
            tuple(fitted["members"]),
            _mixture(fitted["joint"], settings),
            tuple(-math.inf if value is None else value for value in fitted["log_likelihood"]),
            Formation(noise.family, noise=replace(noise, centred=True)) if noise else None,
            cache(lambda: fields_of(stored(None))) if has_fields else None,
        ),
        settings=settings,
        stored=stored,
        ties=tuple(_ties(e.get("ties", ""), len(e["shape"])) for e in entries),
    )
    for grid, transform, verdict in zip(grids, result.from_frame, verdicts, strict=True):
        check_shape(grid.shape, min(grid.shape) > 1, held=False)
        checked_affine(geometry.linearise(transform, (2,) * len(grids[0].shape)), len(grid.shape))
        texts = grid.name or "", grid.space or "", verdict.reason
        if verdict.status not in get_args(Status) or not all(isinstance(x, str) for x in texts):
            raise TypeError("a verdict, a name or a space")
    return result


def _as_text(ties: TiePoints) -> str:
    """Each tie's point, residual and agreement in turn. A list would take a line for each."""
    return " ".join(map(str, np.c_[ties.points, ties.residuals, ties.agree].ravel().tolist()))


def _ties(text: str, ndim: int) -> TiePoints:
    table = np.array(text.split(), float).reshape(-1, 2 * ndim + 1)
    return TiePoints(table[:, :ndim], table[:, ndim:-1], table[:, -1] > 0)


def _mixture_record(mixture: Mixture | None) -> dict[str, Any] | None:
    if mixture is None:
        return None
    record = {name: getattr(mixture, name).tolist() for name in MIXTURE_ARRAYS}
    return {**record, "dof": [for_json(value) for value in record["dof"]]}


def _mixture(record: dict[str, Any] | None, settings: Settings) -> Mixture | None:
    # Points and images can be moved without the family, so its absence is no reason to refuse.
    if record is None or not registry.has(hookspecs.jrf_mixture_families, str(settings.mixture)):
        return None
    record = {**record, "dof": [_number(value) for value in record["dof"]]}
    family = registry.get(hookspecs.jrf_mixture_families, settings.mixture)
    return Mixture(
        family, **{name: np.array(record[name], float) for name in MIXTURE_ARRAYS}, centred=False
    )


def _name(component: object) -> str:
    return component if isinstance(component, str) else type(component).__name__


def _number(value: float | None) -> float:
    return math.inf if value is None else float(value)
