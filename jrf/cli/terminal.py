"""What the commands share: progress, tables, errors and exit statuses."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import typer

import jrf
from jrf.core.figures import for_json, in_pixels, in_units
from jrf.errors import AlignmentWarning, InputError

BAD_INPUT, NOT_OK = 2, 3
COLOURS = {"ok": "green", "doubtful": "yellow", "failed": "red", "error": "red"}


@contextmanager
def working(*, quiet: bool = False) -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar on a terminal, and turn bad input into a message and exit status 2."""
    try:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore", category=AlignmentWarning))
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            shown = sys.stderr.isatty() and not quiet
            yield _progress_bar(stack) if shown else lambda stage, done: None
    except (InputError, OSError, MemoryError) as error:
        typer.echo(f"Error: {_printable(str(error) or 'There is not enough memory.')}", err=True)
        raise typer.Exit(BAD_INPUT) from None


def say(text: str) -> None:
    typer.echo(_printable(text))


def warn(text: str) -> None:
    typer.echo(f"Warning: {_printable(text)}", err=True)


def show_json(outcome: object) -> None:
    typer.echo(json.dumps(outcome, indent=1, allow_nan=False))


def show_bytes(content: bytes) -> None:
    typer.echo(content, nl=False)


def verdict_records(result: "jrf.Result") -> list[dict[str, Any]]:
    return [
        {
            "name": grid.name,
            "status": v.status,
            "error": for_json(v.error),
            "reason": v.reason,
            "distances": own and {**vars(own), "error": for_json(own.error)},
        }
        for grid, v, own in zip(result.grids, result.verdicts, result.distances, strict=True)
    ]


def show_verdicts(result: "jrf.Result", extra: Mapping[str, Sequence[float]] | None = None) -> None:
    """Print a table, with more columns of pixels if they are given."""
    extra, rows = extra or {}, []
    for index, (grid, verdict) in enumerate(zip(result.grids, result.verdicts, strict=True)):
        figures = [*(column[index] for column in extra.values()), verdict.error]
        cells = list(map(in_pixels, figures))
        if own := result.distances[index]:
            cells[-1] += f" ({in_units(own.error, own.unit)})"
            cells.append(in_units(own.shift, own.unit))
        rows.append([grid.name or str(index), verdict.status, *cells, verdict.reason])
    shift = ["Shift"] if result.distances[0] else []
    show_table(["Image", "Verdict", *extra, "Stated error", *shift, "Reason"], rows)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable(cell), COLOURS.get(cell, "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 250).print(table)


def finish(result: "jrf.Result") -> None:
    if any(verdict.status != "ok" for verdict in result.verdicts):
        raise typer.Exit(NOT_OK)


def _progress_bar(stack: ExitStack) -> Callable[[str, float], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description:<12}"), BarColumn(), TimeElapsedColumn()
    bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
    task = bar.add_task("", total=1)
    return lambda stage, done: bar.update(task, description=stage, completed=done, refresh=True)


def _printable(text: str) -> str:
    """File names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
