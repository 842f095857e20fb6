"""CSV files: points in and out, and the motion of each image."""

import csv
import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jrf import geometry
from jrf.arrays import Floats
from jrf.errors import InputError
from jrf.image import Grid
from jrf.initial import plain_poses
from jrf.result import Result
from jrf.route import Route

DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Table:
    """A CSV file that has columns of coordinates."""

    rows: list[list[str]]
    delimiter: str
    heading: int  # the row that names the columns
    columns: list[int]  # of the coordinates, in array order

    @classmethod
    def find(cls, text: str, grid: Grid, file: Path) -> "Table":
        ndim = len(grid.shape)
        namings = [
            ["xyz"[axis] for axis in _xyz(grid)],
            ["plane", "row", "column"][-ndim:],
            list("ijk"[:ndim]),
        ]
        for delimiter in DELIMITERS:
            try:
                rows = list(
                    csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
                )
            except csv.Error as error:
                raise InputError(f"{file} is not a CSV file: {error}") from error
            for heading, row in enumerate(rows[:50]):
                names = [
                    {"col": "column"}.get(name, name) for name in (c.strip().lower() for c in row)
                ]
                for wanted in namings:
                    if all(names.count(name) == 1 for name in wanted):
                        return cls(rows, delimiter, heading, [names.index(name) for name in wanted])
        choices = "; or ".join(", ".join(sorted(each) if "x" in each else each) for each in namings)
        raise InputError(
            f"{file} needs a heading with the columns {choices}. Save it as CSV in UTF-8."
        )

    @property
    def lines(self) -> list[int]:
        """The rows below the heading that are not empty."""
        below = range(self.heading + 1, len(self.rows))
        return [n for n in below if any(map(str.strip, self.rows[n]))]

    @property
    def decimal_comma(self) -> bool:
        return self.delimiter != "," and any(
            "," in c for row in self.cells(self.columns) for c in row
        )

    def cells(self, columns: list[int]) -> list[list[str]]:
        return [[(self.rows[n][c : c + 1] or [""])[0].strip() for c in columns] for n in self.lines]

    def numbers(self, columns: list[int], file: Path) -> Floats:
        comma, rows = self.decimal_comma, zip(self.lines, self.cells(columns), strict=True)
        values = [[number(cell, comma, line, file) for cell in row] for line, row in rows]
        return np.reshape(values, (-1, len(columns)))


def move_points(file: Path, route: Route) -> bytes:
    """A CSV file with its coordinates moved along a route. All else in it stays as it is."""
    text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    table = Table.find(text, route.source, file)
    moved, comma = route.map_points(table.numbers(table.columns, file)), table.decimal_comma
    columns = Table.find(text, route.target, file).columns
    for line, point in zip(table.lines, moved.tolist(), strict=True):
        for column, value in zip(columns, point, strict=True):
            table.rows[line][column] = f"{value:.4f}".replace(".", "," if comma else ".")
    return written(table.rows, table.delimiter).encode("utf-8", "surrogateescape")


def motion(result: Result) -> str:
    """How each image lies against the reference, at the reference's centre."""
    reference = result.grids[result.reference]
    ndim, centre = len(reference.shape), (np.array(reference.shape) - 1) / 2
    names, order = "xyz"[:ndim], _xyz(reference)
    angles = ["rotation"] if ndim == 2 else [f"rotation_{name}" for name in names]
    rows = [
        ["image", "name", "verdict", "error", *(f"shift_{name}" for name in names), *angles, "zoom"]
    ]
    starts = plain_poses(result.grids)
    for index, (grid, verdict) in enumerate(zip(result.grids, result.verdicts, strict=True)):
        back = (
            np.linalg.inv(reference.affine)
            @ starts[result.reference]
            @ np.linalg.inv(starts[index])
        )
        moved = geometry.compose(
            geometry.MatrixMap(reference.affine), result.transforms[index], geometry.MatrixMap(back)
        )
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


def _degrees(linear: Floats) -> list[float]:
    """The nearest rotation: its angle, or in 3-D its angles about x, then y, then z."""
    left, _, right = np.linalg.svd(linear)
    r = left @ right
    about_z = math.atan2(r[1, 0], r[0, 0])
    if len(r) == 2:
        return [math.degrees(about_z)]
    about_y = math.atan2(-r[2, 0], math.hypot(r[2, 1], r[2, 2]))
    return [math.degrees(angle) for angle in (math.atan2(r[2, 1], r[2, 2]), about_y, about_z)]


def _xyz(grid: Grid) -> list[int]:
    """The array axes of x, y and z. Medical files have x first, and all others have it last."""
    return list(range(len(grid.shape)))[:: 1 if grid.space == "RAS" else -1]


def number(cell: str, comma: bool, line: int, file: Path) -> float:
    try:
        plain = cell.replace(".", "?").replace(",", ".") if comma else cell
        value = float(plain.replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"{file}, row {line + 1}: {cell!r} is not a number. Write it plainly, as in 1234.5."
        )
    return value


def as_text(cell: str) -> str:
    """So that a spreadsheet does not run it as a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def written(rows: list[list[str]], delimiter: str) -> str:
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(rows)
    return out.getvalue()
