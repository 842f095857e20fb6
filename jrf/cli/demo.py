"""``jrf demo``."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import ArrayLike

import jrf
from jrf.arrays import Array
from jrf.cli import terminal
from jrf.cli.commands import Overwrite, check_file
from jrf.experiments import SENSORS, displace, landscape

CAPTION_HEIGHT, GAP = 22, 6
PICTURE = Path("jrf-demo.png")


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = PICTURE,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the scene and its displacements.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make a scene as four sensors see it, displace each view, then register and fuse them."""
    with terminal.working() as progress:
        check_file(output, overwrite=overwrite or output == PICTURE)
        progress("Drawing", 0)
        trial = displace(
            landscape((480, 560), seed=seed), shift=10, degrees=6, scale=0.03, seed=seed
        )
        views = [
            jrf.Image(each, name=name) for each, name in zip(trial.images, SENSORS, strict=True)
        ]
        start = time.perf_counter()
        result = jrf.register(views, progress=progress)
        seconds = time.perf_counter() - start
        top = list(zip(SENSORS, trial.images, strict=True))
        bottom: list[tuple[str, ArrayLike]] = [
            ("before: three sensors as red, green and blue", np.dstack(trial.images[2::-1])),
            ("after", np.dstack(result.aligned[2::-1])),
            ("fused before", jrf.fuse(views)),
            ("fused after", result.fused),
        ]
        jrf.write(jrf.Image(contact_sheet([top, bottom])), output)
    before = trial.errors(lambda points, source, target: points)[0]
    errors = {"Before": before.tolist(), "After": trial.errors(result.map_points)[0].tolist()}
    terminal.show_verdicts(result, errors)
    typer.echo(f"Registered in {1000 * seconds:.0f} ms. Wrote {terminal.printable(str(output))}")
    terminal.finish(result)


def contact_sheet(rows: Sequence[Sequence[tuple[str, ArrayLike]]]) -> Array:
    """Captioned pictures of one size, with values from 0 to 1, side by side."""
    from PIL import Image, ImageDraw

    height, width = np.add(np.shape(rows[0][0][1])[:2], (CAPTION_HEIGHT, GAP)).tolist()
    sheet = Image.new("RGB", (len(rows[0]) * width - GAP, len(rows) * height), "white")
    for row, panels in enumerate(rows):
        for column, (caption, pixels) in enumerate(panels):
            levels = (255 * np.nan_to_num(np.asarray(pixels)).clip(0, 1)).round().astype(np.uint8)
            sheet.paste(Image.fromarray(levels), (column * width, row * height + CAPTION_HEIGHT))
            ImageDraw.Draw(sheet).text(
                (column * width + 2, row * height + 3), caption, "black", font_size=15
            )
    return np.asarray(sheet)
