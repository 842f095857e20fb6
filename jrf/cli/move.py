"""``jrf apply`` and ``jrf points``."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Exit, Option

import jrf
from jrf.cli import terminal
from jrf.cli.options import Format, MaxMemory, Overwrite, Quiet, Threads, check_new, place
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
    images: Annotated[list[Path], Argument(help="The images, label maps or movies to move.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The file to write; or the folder, for several.")
    ],
    source: Source,
    target: Target = None,
    then: Then = None,
    interpolation: Annotated[
        str, Option(help="cubic, linear, nearest or label. auto keeps labels and counts.")
    ] = "auto",
    format: Format = None,
    threads: Threads = None,
    max_memory: MaxMemory = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Move other images as a registered one was moved. A chain of results resamples them once.

    If the source is a movie, each frame is moved as that frame of the movie was.

    \b
    Examples:
      jrf apply out labels.nii.gz -s ct.nii.gz -o moved.nii.gz
      jrf apply out B05.tif B06.tif B07.tif -s B11.tif -o moved
      jrf apply out green.tif -s red.tif -o steady_green.tif
      jrf apply pet_to_ct pet.nii -s 1 --then ct_to_mr -s 1 -o pet_on_mr.nii
    """
    from jrf.io.atomic import staged
    from jrf.io.files import encode
    from jrf.io.formats import check_format, suffix_for
    from jrf.io.names import stem_and_suffix, unique
    from jrf.resampling.frames import move_frames

    kind, how = cast(Any, format), cast(Any, interpolation)
    with terminal.working(quiet=True):
        check_format(format)
        several = len(images) > 1 or (output.is_dir() and not output.suffix)
        if not several:
            check_new(output, overwrite=overwrite)
        way = _Way.of([result, *(then or ())], source, target)
        parts: list[tuple[str, str]] = []
        with ExitStack() as drafts:
            for index, file in enumerate(images):
                if len(way.routes) > 1:
                    moved = move_frames(file, way.routes, how, threads, max_memory)
                else:
                    limits = {"threads": threads, "max_memory": max_memory}
                    moved = way.route.apply(file, interpolation=how, **cast(Any, limits))
                stem, suffix = stem_and_suffix(moved.name, index)
                parts.append((stem, suffix_for(moved, kind, suffix)))
                place = output / unique(parts)[-1] if several else output
                check_new(place, overwrite=overwrite)
                (draft,) = drafts.enter_context(staged([place], protected=[*images, *way.records]))
                encode(moved, draft, kind)
    if not quiet:
        terminal.say(f"Wrote {output}")
    way.finish()


def points(
    result: Saved,
    table: Annotated[
        Path,
        Argument(help="A CSV file with the columns x, y and perhaps z in pixels, or GeoJSON."),
    ],
    source: Source,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default it is printed.")
    ] = None,
    target: Target = None,
    then: Then = None,
    overwrite: Overwrite = False,
) -> None:
    """Move the points in a CSV file, or QuPath's GeoJSON annotations. All else stays as it is.

    \b
    Examples:
      jrf points out cells.csv -s thermal.png -o cells_moved.csv
      jrf points out tumour.geojson -s he.svs -o tumour_moved.geojson
    """
    from jrf.io.atomic import staged
    from jrf.output.annotations import move_annotations
    from jrf.output.tables import move_points

    with terminal.working(quiet=True):
        way = _Way.of([result, *(then or ())], source, target)
        is_json = table.suffix.lower() in (".geojson", ".json")
        moved = (move_annotations if is_json else move_points)(table, way.route)
        if output is None:
            terminal.show_bytes(moved)
        else:
            check_new(output, overwrite=overwrite, image=False)
            with staged([output], protected=[table, *way.records]) as (draft,):
                draft.write_bytes(moved)
    way.finish()


@dataclass(frozen=True)
class _Way:
    """One route; or one for each frame, if the source is the file whose frames were the group."""

    routes: list["jrf.Route | None"]  # None for a frame that failed
    records: list[Path]
    ok: bool

    @classmethod
    def of(cls, folders: Sequence[Path], sources: Sequence[str], target: str | None) -> "_Way":
        from jrf.io.names import located
        from jrf.output.storage import RECORD

        if len(sources) != len(folders):
            raise InputError(f"Give one --source for each of the {len(folders)} results.")
        routes: list[jrf.Route | None] = []
        ok = True
        for step, (folder, source) in enumerate(zip(folders, sources, strict=True), 1):
            result, movie = jrf.load(folder), located(source)[0].name
            names, kept = [grid.name for grid in result.grids], set(result.kept)
            is_movie = step == 1 and names == [f"{movie} {n}" for n in range(len(names))]
            starts = range(len(names)) if is_movie else [place(source, names, "--source")]
            end = place(target, names, "--target") if target and step == len(folders) else None
            for index in sorted({*starts, result.reference if end is None else end}):
                if (verdict := result.verdicts[index]).status != "ok":
                    ok, said = False, f"{names[index] or index}: {verdict.status}. {verdict.reason}"
                    if index not in kept and (index == end or not is_movie):
                        raise InputError(said)
                    terminal.warn(said)
            own = [result.route(start, end) if start in kept else None for start in starts]
            routes = [route and own[0] and route.then(own[0]) for route in routes] or own
        return cls(routes, [each / RECORD if each.is_dir() else each for each in folders], ok)

    @property
    def route(self) -> "jrf.Route":
        if len(self.routes) > 1 or not self.routes[0]:
            raise InputError(f"The source has {len(self.routes)} frames. Give one's place from 0.")
        return self.routes[0]

    def finish(self) -> None:
        if not self.ok:
            raise Exit(terminal.NOT_OK)
