"""Tables of a registration: motions, ties, and a user's points after they are moved."""

import math
from pathlib import Path

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.core.grid import Grid
from jrf.io.tables import Table, as_text, coordinate_columns, read_text, written, xyz_axes
from jrf.registration.quality.verdict import TiePoints
from jrf.registration.record import Record
from jrf.resampling.route import Route


def motion_table(result: Record) -> str:
    """How each image lies against the reference, at the reference's centre."""
    reference = result.grids[result.reference]
    ndim, centre = len(reference.shape), (np.array(reference.shape) - 1) / 2
    names, order = "xyz"[:ndim], xyz_axes(reference)
    angles = ["rotation"] if ndim == 2 else [f"rotation_{name}" for name in names]
    rows = [
        ["image", "name", "verdict", "error", *(f"shift_{name}" for name in names), *angles, "zoom"]
    ]
    for index, (grid, verdict) in enumerate(zip(result.grids, result.verdicts, strict=True)):
        moved = result.corrections[index]
        sizes = geometry.spacings(reference.affine)
        linear = (sizes[:, None] * geometry.linearise(moved, reference.shape)[:-1, :-1] / sizes)[
            np.ix_(order, order)
        ]
        zoom = abs(np.linalg.det(linear)) ** (1 / ndim)
        figures = [
            verdict.error,
            *(moved(centre[None])[0] - centre)[order],
            *_degrees(linear),
            zoom,
        ]
        rows.append(
            [
                str(index),
                as_text(grid.name or ""),
                verdict.status,
                *(f"{x:.6g}" for x in np.round(figures, 6) + 0.0),
            ]
        )
    return written(rows, ",")


def ties_table(ties: TiePoints, reference: Grid) -> str:
    """In the reference's indices, and in its world too if it has one. No match is an empty cell."""
    names = ["plane", "row", "column"][-len(reference.shape) :]
    heading = [*names, *(f"d_{name}" for name in names), "agree"]
    table = np.c_[ties.points, ties.residuals, ties.agree]
    if reference.space:
        world = geometry.apply(reference.affine, ties.points)
        table = np.c_[table, world[:, ::-1] if reference.space == "µm" else world]
        heading += "xyz"[: len(names)]
    rows = [["" if math.isnan(x) else f"{x:.12g}" for x in row] for row in table.tolist()]
    return written([heading, *rows], ",")


def _degrees(linear: Floats) -> list[float]:
    """The nearest rotation: its angle, or in 3-D its angles about x, then y, then z."""
    left, _, right = np.linalg.svd(linear)
    r = left @ right
    about_z = math.atan2(r[1, 0], r[0, 0])
    if len(r) == 2:
        return [math.degrees(about_z)]
    about_y = math.atan2(-r[2, 0], math.hypot(r[2, 1], r[2, 2]))
    return [math.degrees(angle) for angle in (math.atan2(r[2, 1], r[2, 2]), about_y, about_z)]


def move_points(file: Path, route: Route) -> bytes:
    """A CSV file with its coordinates moved along a route. All else in it stays as it is."""
    table = Table.find(read_text(file), route.source, file)
    moved, comma = route.map_points(table.numbers(table.columns, file)), table.decimal_comma
    columns = coordinate_columns(table.names, route.target)
    for line, point in zip(table.lines, moved.tolist(), strict=True):
        for column, value in zip(columns, point, strict=True):
            table.rows[line][column] = f"{value:.4f}".replace(".", "," if comma else ".")
    return written(table.rows, table.delimiter).encode("utf-8", "surrogateescape")
