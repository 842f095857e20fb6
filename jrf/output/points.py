"""Moving the points in a CSV file."""

from pathlib import Path

from jrf.resampling.route import Route
from jrf.tables import Table, coordinate_columns, read_text, written


def move_points(file: Path, route: Route) -> bytes:
    """A CSV file with its coordinates moved along a route. All else in it stays as it is."""
    table = Table.find(read_text(file), route.source, file)
    moved, comma = route.map_points(table.numbers(table.columns, file)), table.decimal_comma
    columns = coordinate_columns(table.names, route.target)
    for line, point in zip(table.lines, moved.tolist(), strict=True):
        for column, value in zip(columns, point, strict=True):
            table.rows[line][column] = f"{value:.4f}".replace(".", "," if comma else ".")
    return written(table.rows, table.delimiter).encode("utf-8", "surrogateescape")
