"""``jrf fuse`` and ``jrf score``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jrf
from jrf.cli import terminal
from jrf.cli.options import (
    RULES,
    Json,
    MaxMemory,
    OutputFile,
    Overwrite,
    Quiet,
    Threads,
    check_new,
    place,
)

Sources = Annotated[list[Path], Argument(help="Images that are aligned.")]


def fuse(
    files: Sources,
    output: OutputFile,
    rule: Annotated[str, Option(help=f"{RULES}.")] = "default",
    weight: Annotated[
        list[float] | None, Option(help="How much a file counts. Give one for each, in order.")
    ] = None,
    polarity: Annotated[
        str, Option(help="The file, or its place from 0, that decides what is bright.")
    ] = "0",
    origins: Annotated[
        Path | None, Option("--map", help="Also write each region's source, as its place from 0.")
    ] = None,
    threads: Threads = None,
    max_memory: MaxMemory = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Fuse images that are already aligned.

    \b
    Example:
      jrf fuse thermal.png visible.jpg -o fused.png --weight 2 --weight 1
    """
    from jrf.core.memory import Budget
    from jrf.io.atomic import staged
    from jrf.io.files import encode, read_within
    from jrf.io.names import PICTURE_DEPTHS

    targets = [output, origins] if origins else [output]
    with terminal.working(quiet=quiet) as progress:
        for target in targets:
            check_new(target, overwrite=overwrite)
        with staged(targets, protected=files) as drafts:
            progress("Fusing", 0.1)
            most, first = (
                Budget.of(max_memory).pixels / len(files),
                place(polarity, files, "--polarity"),
            )
            images = [read_within(file, most) for file in files]
            fused = jrf.fuse(
                images,
                rule=rule,
                weights=weight,
                polarity=first,
                threads=threads,
                max_memory=max_memory,
            )
            progress("Writing", 0.8)
            depths = PICTURE_DEPTHS.get(output.suffix.lower())
            encode(
                _whole(fused, depths[-1]) if depths and fused.dtype.kind == "f" else fused,
                drafts[0],
            )
            if origins:
                places = jrf.source_map(images, fused, threads=threads)
                encode(
                    places.changed(places.pixels.astype("u1" if len(files) < 256 else "u2")),
                    drafts[1],
                )
    if not quiet:
        terminal.say(f"Wrote {' and '.join(map(str, targets))}")


def score(
    files: Sources,
    fused: Annotated[Path, Option("--fused", "-f", help="The fused image to measure.")],
    metric: Annotated[
        list[str] | None, Option(help="qabf, mi, nmi, ag, mssim or a plugin's. It may be repeated.")
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure a fused image against its sources, by default with every built-in metric.

    \b
    Example:
      jrf score thermal.png visible.jpg --fused fused.png
    """
    from jrf.fusion.quality import METRICS

    with terminal.working(quiet=True):
        scores = jrf.score(files, fused, metrics=metric or METRICS, threads=threads)
    if as_json:
        terminal.show_json(scores)
        return
    for name, value in scores.items():
        terminal.say(f"{name:<6} {value:.4f}")


def _whole(fused: "jrf.Image", size: int) -> "jrf.Image":
    """A fusion from 0 to 1, over the whole range of unsigned integers of this many bytes."""
    import numpy as np

    return fused.changed(np.rint(np.nan_to_num(fused.pixels) * (256**size - 1)).astype(f"u{size}"))
