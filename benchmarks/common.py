"""What the benchmarks share. Import it first: it holds other libraries to one thread."""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
    os.environ[variable] = "1"

import time  # noqa: E402
from collections.abc import Callable, Iterator, Sequence  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402

import jrf  # noqa: E402
from jrf.io.formats import suffixes  # noqa: E402


def timed(job: Callable, *, repeats: int = 1, clock: Callable = time.process_time):
    """The job's outcome, and its median time in seconds: CPU time unless another clock is given."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        outcome = job()
        seconds.append(clock() - start)
    return outcome, float(np.median(seconds))


def groups_in(folder: Path) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each folder below this one that holds two or more images, as grey arrays from 0 to 1."""
    for each in [folder, *sorted(path for path in folder.rglob("*") if path.is_dir())]:
        files = sorted(file for file in each.iterdir() if file.suffix.lower() in tuple(suffixes()))
        if len(files) > 1:
            greys = [jrf.read(file).grey() for file in files]
            if len({grey.shape for grey in greys}) > 1:
                raise SystemExit(f"The images in {each} differ in shape, so they are not aligned.")
            while not np.isfinite(greys).all():  # crop a border without data
                greys = [grey[(slice(2, -2),) * grey.ndim] for grey in greys]
            ranges = [np.percentile(grey, [0.1, 99.9]) for grey in greys]
            scaled = [np.interp(g, r, [0, 1]) for g, r in zip(greys, ranges, strict=True)]
            yield each.name, [grey.astype(np.float32) for grey in scaled]


def point_map(matrices: Sequence[np.ndarray]) -> Callable:
    """Like ``result.map_points``, for matrices from one frame into each image."""

    def map_points(points, source, target):
        return jrf.MatrixMap(matrices[target] @ np.linalg.inv(matrices[source]))(points)

    return map_points


def row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
