"""``jrf demo``."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

import jrf
from jrf.cli import terminal
from jrf.cli.options import Overwrite, check_new

PICTURE = Path("jrf-demo.png")


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = PICTURE,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the scene and its displacements.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make a scene as four sensors see it, displace each view, then register and fuse them."""
    import numpy as np

    from jrf.experiments import SENSORS, displace, landscape
    from jrf.report.previews import contact_sheet

    with terminal.working() as progress:
        check_new(output, overwrite=overwrite or output == PICTURE)
        progress("Drawing", 0)
        scene = landscape((480, 560), seed=seed)
        trial = displace(scene, shift=10, degrees=6, scale=0.03, seed=seed)
        top = list(zip(SENSORS, trial.images, strict=True))
        views = [jrf.Image(each, name=name) for name, each in top]
        start = time.perf_counter()
        result = jrf.register(views, progress=progress)
        seconds = time.perf_counter() - start
        bottom: list[tuple[str, Any]] = [
            ("before: three sensors as red, green and blue", np.dstack(trial.images[2::-1])),
            ("after", np.dstack(result.aligned[2::-1])),
            ("fused before", jrf.fuse(views)),
            ("fused after", result.fused),
        ]
        jrf.write(contact_sheet([top, bottom]), output)
    before = trial.errors(lambda points, source, target: points)[0]
    errors = {"Before": before.tolist(), "After": trial.errors(result.map_points)[0].tolist()}
    terminal.show_verdicts(result, errors)
    terminal.say(f"Registered in {1000 * seconds:.0f} ms. Wrote {output}")
    terminal.finish(result)
