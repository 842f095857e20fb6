"""A user's GeoJSON annotations after they are moved."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jrf.core.meaning import is_map
from jrf.errors import InputError
from jrf.io.tables import read_text, xyz_axes
from jrf.resampling.route import Route

CORNER = 0.5  # QuPath counts from the corner of the first pixel, and jrf from its centre


def move_annotations(file: Path, route: Route) -> bytes:
    """Every geometry in pixels, a cell's nucleus too. Properties stay as they are."""
    if len(route.source.shape) != 2 or is_map(route.source.space):
        raise InputError(
            f"{file}: GeoJSON is taken in the pixels of a plane, and {route.source.name} is a "
            "volume or a map. Give a CSV file of its pixels."
        )
    try:
        document = json.loads(read_text(file))
        positions = [each for shape in _geometries(document) for each in _positions(shape)]
        points = np.array([each[:2] for each in positions], float).reshape(len(positions), 2)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file} is not GeoJSON in UTF-8: {error}") from error
    if not positions and document not in ([], {"type": "FeatureCollection", "features": []}):
        raise InputError(f"{file} has no geometry with coordinates.")
    moved = route.map_points(points[:, xyz_axes(route.source)] - CORNER) + CORNER
    if not np.isfinite(moved).all():
        raise InputError(f"{file} has points that the transform cannot place.")
    for position, point in zip(positions, moved[:, xyz_axes(route.target)].round(4), strict=True):
        position[:2] = point.tolist()
    return json.dumps(document).encode()


def _geometries(node: Any) -> Iterator[Any]:
    """Their coordinates. What was worked out from those, and would be stale, is dropped."""
    if isinstance(node, dict):
        for key in ("bbox", "isEllipse"):
            node.pop(key, None)
        if "coordinates" in node:
            yield node["coordinates"]
        node = [value for key, value in node.items() if key not in ("properties", "coordinates")]
    for each in node if isinstance(node, list) else ():
        yield from _geometries(each)


def _positions(nested: list[Any]) -> Iterator[list[Any]]:
    if not isinstance(nested, list):
        raise TypeError(f"{nested!r} is not a list of coordinates")
    if nested and not isinstance(nested[0], list):
        yield nested
    else:
        for each in nested:
            yield from _positions(each)
