"""``jrf apply`` and ``jrf points``."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import jrf
from jrf.cli import terminal
from jrf.cli.options import MaxMemory, OutputFile, Overwrite, Quiet, Threads, check_new, place
from jrf.errors import InputError

Saved = Annotated[Path, Argument(help="A folder from `jrf register`, or its transforms.json.")]
Source = Annotated[
    list[str],
    Option(
        "--source",
        "-s",
        help="The registered file it belongs to, or its place from 0. Repeat for each --then.",
    ),
]
Target = Annotated[
    str | None, Option(help="A registered file to move to, in place of the output's grid.")
]
Then = Annotated[list[Path] | None, Option(help="A further result to go on through.")]


def apply(
    result: Saved,
    image: Annotated[Path, Argument(help="The image or label map to move.")],
    output: OutputFile,
    source: Source,
    target: Target = None,
    then: Then = None,
    interpolation: Annotated[str, Option(help="cubic, linear, nearest or label.")] = "cubic",
    threads: Threads = None,
    max_memory: MaxMemory = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Move another image as a registered one was moved. A chain of results resamples it once.

    \b
    Examples:
      jrf apply out labels.nii.gz -s ct.nii.gz -o moved.nii.gz --interpolation label
      jrf apply pet_to_ct pet.nii -s 1 --then ct_to_mr -s 1 -o pet_on_mr.nii
    """
    from jrf.io.atomic import staged
    from jrf.io.files import encode

    with terminal.working(quiet=True):
        check_new(output, overwrite=overwrite)
        route = _route([result, *(then or ())], source, target)
        with staged([output], protected=[image]) as (draft,):
            how = cast(Any, interpolation)
            moved = route.apply(image, interpolation=how, threads=threads, max_memory=max_memory)
            encode(moved, draft)
    if not quiet:
        terminal.say(f"Wrote {output}")


def points(
    result: Saved,
    table: Annotated[
        Path, Argument(help="A CSV file with the columns x, y and perhaps z, in pixels from 0.")
    ],
    source: Source,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default it is printed.")
    ] = None,
    target: Target = None,
    then: Then = None,
    overwrite: Overwrite = False,
) -> None:
    """Move the points in a CSV file. Its other columns stay as they are.

    \b
    Example:
      jrf points out cells.csv -s thermal.png -o cells_moved.csv
    """
    from jrf.io.atomic import staged
    from jrf.output.tables import move_points

    with terminal.working(quiet=True):
        moved = move_points(table, _route([result, *(then or ())], source, target))
        if output is None:
            terminal.show_bytes(moved)
            return
        check_new(output, overwrite=overwrite, image=False)
        with staged([output], protected=[table]) as (draft,):
            draft.write_bytes(moved)


def _route(folders: Sequence[Path], sources: Sequence[str], target: str | None) -> "jrf.Route":
    if len(sources) != len(folders):
        raise InputError(f"Give one --source for each of the {len(folders)} results.")
    routes = []
    for step, (folder, source) in enumerate(zip(folders, sources, strict=True), 1):
        result = jrf.load(folder)
        names = [grid.name for grid in result.grids]
        start = place(source, names, "--source")
        end = place(target, names, "--target") if target and step == len(folders) else None
        for index in {start, result.reference if end is None else end}:
            if (verdict := result.verdicts[index]).status != "ok":
                terminal.warn(f"{names[index] or index} is {verdict.status}. {verdict.reason}")
        routes.append(result.route(start, end))
    return reduce(jrf.Route.then, routes)
