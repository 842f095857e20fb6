"""The HTML pages of a registration and of a mosaic."""

import math
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from jrf.core.figures import in_pixels, in_units
from jrf.core.image import Image
from jrf.core.memory import Budget
from jrf.errors import InputError
from jrf.fusion.quality import METRICS, scores
from jrf.geometry import MatrixMap
from jrf.registration.record import Record
from jrf.report.previews import PAGE, Views, meshes, overview
from jrf.resampling.route import Route
from jrf.stitching.record import MosaicRecord

if TYPE_CHECKING:
    import jinja2

ORDER = {"failed": 0, "doubtful": 1, "ok": 2}


def page(result: Record, fused: Image | None) -> str:
    assert result.images is not None
    views, rows = Views(result.grid), _rows(result)
    others = [row for row in rows if row["index"] != result.reference]
    shown = sorted(others, key=lambda row: ORDER[row["status"]])[: PAGE.most_shown]
    for row in shown:
        index = row["index"]
        routes = Route(result.grids[index], result.grid, result.starts[index]), result.route(index)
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


def summary(result: Record, fused: Image | None) -> str:
    """The verdicts and the fusion, for a notebook."""
    planes = Views(result.grid).of_fusion(fused) if fused else []
    return templates().get_template("summary.html").render(rows=_rows(result), fused=planes)


@cache
def templates() -> "jinja2.Environment":
    import jinja2

    loader = jinja2.FunctionLoader(
        lambda name: files("jrf.report").joinpath("templates", name).read_text("utf-8")
    )
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def _rows(result: Record) -> list[dict[str, Any]]:
    return [
        {
            "index": index,
            "name": grid.name or f"image {index}",
            "status": verdict.status,
            "error": in_pixels(verdict.error)
            + (f" ({in_units(own.error, own.unit)})" if own else ""),
            "reason": verdict.reason,
        }
        for index, (grid, verdict, own) in enumerate(
            zip(result.grids, result.verdicts, result.distances, strict=True)
        )
    ]


def _metrics(result: Record, fused: Image) -> dict[str, Any]:
    """On the middle of the grid, and some of the images, if all would take long."""
    kept, shape = result.kept, result.grid.shape
    sources = [result.aligned[i] for i in kept[:: math.ceil(len(kept) / PAGE.most_shown)]]
    most = min(PAGE.most_scored, Budget.of(result.max_memory).pixels / 2)
    share = min(1.0, most / len(sources) / math.prod(shape)) ** (1 / len(shape))
    box = tuple(slice(int(n * (1 - share) / 2), math.ceil(n * (1 + share) / 2)) for n in shape)
    try:
        middles = [image.cropped(box) for image in sources]
        values = scores(middles, fused.cropped(box), METRICS, result.threads)
    except InputError:  # a source does not reach the middle
        values = {}
    return {"scores": values, "whole": share == 1 and len(sources) == len(kept)}


def _curve(values: tuple[float, ...]) -> dict[str, Any] | None:
    if len(values) < 2:
        return None
    low, high = min(values), max(values)
    points = [
        (70 + 400 * index / (len(values) - 1), 130 - 115 * (value - low) / (high - low or 1))
        for index, value in enumerate(values)
    ]
    return {"points": points, "low": low, "high": high}


def mosaic_page(mosaic: MosaicRecord, image: Image) -> str:
    lows, highs = (each[:, :-3:-1] for each in mosaic.poses.bounds(mosaic.scan.shapes))  # x, y
    names, seams = mosaic.names, []
    for seam in mosaic.seams:
        pair = [seam.first, seam.second]
        low, high = lows[pair].max(0), highs[pair].min(0)
        along = (high - low) * np.eye(2)[(high - low).argmax()] * 0.35
        seams.append(
            {
                "names": f"{names[seam.first]} and {names[seam.second]}",
                "status": seam.status,
                "residual": in_pixels(seam.residual),
                "ends": np.round([(low + high) / 2 - along, (low + high) / 2 + along], 1).tolist(),
            }
        )
    centres = np.round((lows + highs) / 2, 1).tolist()
    return (
        templates()
        .get_template("mosaic.html")
        .render(
            mosaic=mosaic,
            picture=overview(image),
            size=mosaic.image.shape[:-3:-1],
            radius=round(mosaic.scan.shapes[:, -2:].min() / 25, 1),
            tiles=list(zip(names, mosaic.verdicts, centres, strict=True)),
            seams=seams,
            counts={
                "Tiles": Counter(mosaic.verdicts),
                "Seams": Counter(s["status"] for s in seams),
            },
            listed=sorted(
                (s for s in seams if s["status"] != "good"), key=lambda s: str(s["status"])
            )[: PAGE.most_listed],
        )
    )
