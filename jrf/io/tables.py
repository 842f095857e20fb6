"""CSV files, as people and spreadsheets write them."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.grid import Grid
from jrf.errors import InputError

DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Table:
    """A CSV file that has columns of coordinates."""

    rows: list[list[str]]
    delimiter: str
    heading: int  # the row that names the columns
    names: list[str]  # its cells, in lower case
    columns: list[int]  # of the coordinates, in array order

    @classmethod
    def find(cls, text: str, grid: Grid, file: Path) -> "Table":
        for rows, delimiter, heading, names in headings(text, file):
            if columns := coordinate_columns(names, grid):
                return cls(rows, delimiter, heading, names, columns)
        choices = "; or ".join(", ".join(sorted(x) if "x" in x else x) for x in _namings(grid))
        raise InputError(
            f"{file} needs a heading with the columns {choices}. Save it as CSV in UTF-8."
        )

    @cached_property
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


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error


def headings(text: str, file: Path) -> Iterator[tuple[list[list[str]], str, int, list[str]]]:
    """Each way to read a table: its rows, its delimiter, a row that may head it, and its names."""
    for delimiter in DELIMITERS:
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{file} is not a CSV file: {error}") from error
        for index, row in enumerate(rows[:50]):
            yield rows, delimiter, index, [cell.strip().lower() for cell in row]


def coordinate_columns(names: list[str], grid: Grid) -> list[int]:
    """Those of a heading that hold a grid's coordinates, in array order; none if it lacks one."""
    names = [{"col": "column"}.get(name, name) for name in names]
    for wanted in _namings(grid):
        if all(names.count(name) == 1 for name in wanted):
            return [names.index(name) for name in wanted]
    return []


def _namings(grid: Grid) -> list[list[str]]:
    ndim = len(grid.shape)
    xyz = ["xyz"[axis] for axis in xyz_axes(grid)]
    return [xyz, ["plane", "row", "column"][-ndim:], list("ijk"[:ndim])]


def xyz_axes(grid: Grid) -> list[int]:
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
