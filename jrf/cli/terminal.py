"""What the commands share: progress, tables, errors and exit statuses."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from jrf import AlignmentWarning, InputError, Result

BAD_INPUT, NOT_OK = 2, 3
COLOURS = {"ok": "green", "doubtful": "yellow", "failed": "red"}


@contextmanager
def working() -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar on a terminal, and turn bad input into a message and exit status 2."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description:<12}"), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("", total=1)
    try:
        with bar, warnings.catch_warnings(action="ignore", category=AlignmentWarning):
            yield lambda stage, done: bar.update(
                task, description=stage, completed=done, refresh=True
            )
    except (InputError, OSError) as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(BAD_INPUT) from None


def printable(text: str) -> str:
    """File names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show_verdicts(result: Result, extra: Mapping[str, Sequence[float]] | None = None) -> None:
    """Print a table, with more columns of pixels if they are given."""
    extra = extra or {}
    table = Table(box=None, pad_edge=False)
    for heading in ("Image", "Verdict", *extra, "Stated error", "Reason"):
        table.add_column(heading, overflow="fold")
    for index, (grid, verdict) in enumerate(zip(result.grids, result.verdicts, strict=True)):
        figures = [*(column[index] for column in extra.values()), verdict.error]
        table.add_row(
            Text(printable(grid.name or str(index))),
            Text(verdict.status, COLOURS[verdict.status]),
            *(f"{each:.2f} px" if math.isfinite(each) else "unknown" for each in figures),
            verdict.reason,
        )
    Console().print(table)


def finish(result: Result) -> None:
    if any(verdict.status != "ok" for verdict in result.verdicts):
        raise typer.Exit(NOT_OK)
