"""``jrf mosaic``."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import jrf
from jrf.cli import options as o
from jrf.cli import terminal
from jrf.core.figures import for_json
from jrf.errors import InputError


def mosaic(
    context: typer.Context,
    files: Annotated[
        list[Path],
        Argument(help="Tiles; or their folder, a file that lists them, or one OME-TIFF with all."),
    ],
    output: o.OutputFolder,
    positions: Annotated[
        Path | None, Option(help="A CSV file with x and y, or a TileConfiguration.txt.")
    ] = None,
    pixel_size: Annotated[float, Option(help="In the units of the positions.")] = 1,
    grid: Annotated[str | None, Option(help="Rows and columns, as in 3x4.")] = None,
    order: Annotated[str | None, Option(help="rows, columns, snake-rows or snake-columns.")] = None,
    pattern: Annotated[
        str | None, Option(help="Where the names have the row and column, as in '{col}_{row}'.")
    ] = None,
    overlap: Annotated[
        float | None, Option(help="A share of a tile, such as 0.1. By default it is found.")
    ] = None,
    corner: Annotated[
        str | None, Option(help="Where the scan starts, such as top-left. By default it is found.")
    ] = None,
    channel: Annotated[int | None, Option(help="Place by this channel, from 0.")] = None,
    placement: Annotated[
        list[str] | None,
        Option(help="correlation, harris, sift, nominal or a plugin's. Repeat it to compare them."),
    ] = None,
    selection: Annotated[str, Option(help="default, she or she-interval.")] = "default",
    rotation: Annotated[bool, Option("--rotation", help="Let each tile rotate a little.")] = False,
    flat: Annotated[Path | None, Option(help="An image of the flat field.")] = None,
    no_flat: Annotated[bool, Option("--no-flat", help="Estimate no flat field.")] = False,
    no_gains: Annotated[bool, Option("--no-gains", help="Estimate no gains.")] = False,
    format: o.Format = None,
    threads: o.Threads = None,
    max_memory: o.MaxMemory = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
    as_json: o.Json = False,
) -> None:
    """Stitch the tiles of a scan, and write the mosaic, its positions and a report.

    The exit status is 3 if the output was written, but a seam is bad or no placement is good.

    \b
    Examples:
      jrf mosaic tile_r*_c*.tif -o out
      jrf mosaic tiles -o out --grid 3x4 --order snake-rows
      jrf mosaic cycle2 -o out2 --positions out/positions.csv --placement nominal
    """
    from jrf.io import atomic
    from jrf.io.files import read_series
    from jrf.io.formats import check_format
    from jrf.stitching.poses import read_listing

    with terminal.working(quiet=quiet) as progress:
        atomic.check(output, overwrite=overwrite)
        check_format(format)
        counts = re.fullmatch(r"(\d{1,9})[x×,](\d{1,9})", (grid or "").lower())
        if grid is not None and not counts:
            raise InputError(f"--grid is {grid}. Give rows and columns, as in 3x4.")
        listing = None
        if len(files) == 1 and files[0].suffix.lower() in (".txt", ".csv"):
            positions, listing = files[0], read_listing(files[0])
            files = [positions.parent / name for name in listing.names]
        else:
            files = _in_order(files)
        options = o.forwarded(
            context,
            jrf.mosaic,
            positions=listing or positions,
            grid=(int(counts[1]), int(counts[2])) if counts else None,
            placement=placement if placement and placement != ["auto"] else "auto",
            flat=flat or not no_flat,
            progress=lambda stage, done: progress(stage, 0.4 * done),
        )
        result = jrf.mosaic(read_series(files[0]) if len(files) == 1 else files, **options)
        progress("Blending", 0.4)
        inputs = [*files, *(each for each in (positions, flat) if each)]
        result.save(output, overwrite=overwrite, format=cast(Any, format), protected=inputs)
    if as_json:
        terminal.show_json({"output": str(output), **_outcome(result)})
    elif not quiet:
        _show(result, output)
    if not result.good or any(seam.status == "bad" for seam in result.seams):
        raise typer.Exit(terminal.NOT_OK)


def _in_order(files: list[Path]) -> list[Path]:
    """A folder's images. Where a shell has put tile_10 before tile_2, that is undone."""
    from jrf.io.formats import suffix_of
    from jrf.io.names import counting_order

    if len(files) == 1 and files[0].is_dir():
        inside = sorted(files[0].iterdir())
        files = [each for each in inside if suffix_of(each.name) and each.name[0] != "."]
    else:
        names = [str(file) for file in files]
        digits = [re.sub(r"\D", "", name) for name in names]
        one_series = len({re.sub(r"\d+", "0", name) for name in names}) == 1
        if not one_series or (names != sorted(names) and digits != sorted(digits)):
            return files  # the user's own order
    return sorted(files, key=counting_order)


def _outcome(result: "jrf.Mosaic") -> dict[str, object]:
    tiles = zip(result.names, result.positions.tolist(), result.verdicts, strict=True)
    return {
        "good": result.good,
        "ranking": [{"name": r.name, "score": r.score, "good": r.good} for r in result.ranking],
        "tiles": [dict(zip(("name", "position", "status"), t, strict=True)) for t in tiles],
        "seams": [{**vars(seam), "residual": for_json(seam.residual)} for seam in result.seams],
    }


def _show(result: "jrf.Mosaic", output: Path) -> None:
    seams = [seam.status for seam in result.seams]
    for title, statuses in (("Tiles", result.verdicts), ("Seams", seams)):
        counts = Counter(statuses).most_common()
        terminal.say(f"{title}: {', '.join(f'{n} {status}' for status, n in counts) or 'none'}")
    doubt = "" if result.good else ", but none is good"
    terminal.say(f"Placement: {result.ranking[0].name}{doubt}. Report: {output / 'report.html'}")
