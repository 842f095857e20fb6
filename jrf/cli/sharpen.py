"""``jrf sharpen``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import jrf
from jrf.cli import options as o
from jrf.cli import terminal


def sharpen(
    image: Annotated[Path, Argument(help="The coarse bands, in one file.")],
    guides: Annotated[list[Path], Argument(help="A pan band, or several fine bands.")],
    output: o.OutputFile,
    no_register: Annotated[
        bool, Option("--no-register", help="Trust the files' coordinates.")
    ] = False,
    threads: o.Threads = None,
    max_memory: o.MaxMemory = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Put coarse bands on the grid of finer ones, with their detail.

    The exit status is 3 if the output was written, but the alignment is doubtful or failed.

    \b
    Examples:
      jrf sharpen ms.tif pan.tif -o sharp.tif
      jrf sharpen B11.jp2 B02.jp2 B03.jp2 B04.jp2 B08.jp2 -o B11_10m.tif
    """
    from jrf.io.atomic import staged
    from jrf.io.files import encode

    with terminal.working(quiet=quiet) as progress:
        o.check_new(output, overwrite=overwrite)
        with staged([output], protected=[image, *guides]) as (draft,):
            sharp = jrf.sharpen(
                image,
                guides,
                register=not no_register,
                threads=threads,
                max_memory=max_memory,
                progress=progress,
            )
            progress("Writing", 0.8)
            encode(sharp, draft)
    if not quiet:
        terminal.say(f"Wrote {output}")
    if (status := sharp.figures["verdict"][0]) != "ok":
        terminal.warn(f"The alignment of {image} is {status}. Look at the result for fringes.")
        raise Exit(3)
