"""A result as one HTML page that needs no network."""

import math
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from jrf.errors import InputError
from jrf.figures import in_pixels
from jrf.geometry import MatrixMap
from jrf.image import Image
from jrf.initial import plain_poses
from jrf.pipeline import score
from jrf.report.mesh import meshes
from jrf.report.previews import Views
from jrf.resampling.route import Route
from jrf.result import Result

MOST_SHOWN = 12
MOST_SCORED = 1 << 22  # source pixels
ORDER = {"failed": 0, "doubtful": 1, "ok": 2}


def page(result: Result, fused: Image | None) -> str:
    assert result.images is not None
    views, starts, rows = Views(result.grid), plain_poses(result.grids), _rows(result)
    others = [row for row in rows if row["index"] != result.reference]
    shown = sorted(others, key=lambda row: ORDER[row["status"]])[:MOST_SHOWN]
    for row in shown:
        index = row["index"]
        unmoved = MatrixMap(starts[index] @ np.linalg.inv(starts[result.reference]))
        routes = Route(result.grids[index], result.grid, unmoved), result.route(index)
        row["before"], row["after"] = views.of(result.images[index], *(r.to_source for r in routes))
        if not isinstance(routes[1].transform, MatrixMap):
            row["field"] = meshes(routes[1].to_source, result.grid.shape, views)
    return (
        templates()
        .get_template("page.html")
        .render(
            rows=rows,
            shown=shown,
            reference=rows[result.reference],
            planes=views.of(
                result.images[result.reference], result.route(result.reference).to_source
            )[0],
            transform=result.settings.transform
            if isinstance(result.settings.transform, str)
            else "custom",
            fused=views.of_fusion(fused) if fused else None,
            metrics=_metrics(result, fused) if fused else None,
            curve=_curve(result.fitted.log_likelihood),
        )
    )


def summary(result: Result) -> str:
    """The verdicts and the fusion, for a notebook."""
    try:
        fused = [] if result.fused.is_lazy else Views(result.grid).of_fusion(result.fused)
    except InputError:  # a loaded result without its images
        fused = []
    return templates().get_template("summary.html").render(rows=_rows(result), fused=fused)


@cache
def templates() -> jinja2.Environment:
    loader = jinja2.FunctionLoader(lambda name: files(__name__).joinpath(name).read_text("utf-8"))
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def _rows(result: Result) -> list[dict[str, Any]]:
    return [
        {
            "index": index,
            "name": grid.name or f"image {index}",
            "status": verdict.status,
            "error": in_pixels(verdict.error),
            "reason": verdict.reason,
        }
        for index, (grid, verdict) in enumerate(zip(result.grids, result.verdicts, strict=True))
    ]


def _metrics(result: Result, fused: Image) -> dict[str, Any]:
    """On the middle of the grid, if all of it would take long."""
    pairs = zip(result.aligned, result.verdicts, strict=True)
    sources = [image for image, verdict in pairs if verdict.status != "failed"]
    shape = result.grid.shape
    share = min(1.0, MOST_SCORED / len(sources) / math.prod(shape)) ** (1 / len(shape))
    box = tuple(slice(int(n * (1 - share) / 2), math.ceil(n * (1 + share) / 2)) for n in shape)
    try:
        middles = [image.cropped(box) for image in sources]
        values = score(middles, fused.cropped(box), threads=result.threads)
    except InputError:  # a source does not reach the middle
        values = {}
    return {"scores": values, "whole": share == 1}


def _curve(values: tuple[float, ...]) -> dict[str, Any] | None:
    if len(values) < 2:
        return None
    low, high = min(values), max(values)
    points = [
        (70 + 400 * index / (len(values) - 1), 130 - 115 * (value - low) / (high - low or 1))
        for index, value in enumerate(values)
    ]
    return {"points": points, "low": low, "high": high}
