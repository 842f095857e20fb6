"""What it costs to use a NumPy plugin, or to call from C. Install examples/plugin first."""

from functools import partial

from common import heading, row, timed

# isort: split
import numpy as np
import psutil
from calls import from_c

import jrf
from jrf.experiments import cut_tiles, displace, landscape

register = partial(jrf.register, threads=1)
NAMES = {"register": "rigid", "resample": "rigid", "fuse": "default", "mosaic": "auto"}
IN_PYTHON = {
    "register": partial(register, transform="rigid"),
    "resample": lambda images: register(images, transform="rigid").aligned,
    "fuse": partial(jrf.fuse, threads=1),
    "mosaic": lambda tiles: jrf.mosaic(tiles, grid=(3, 3), overlap=0.1, threads=1).image,
}


def compare(label, own, other, repeats=21):
    """The two take turns, so that both meet the same state of the machine."""
    seconds = np.median([[timed(job)[1] for job in (own, other)] for _ in range(repeats)], 0)
    row(label, *(f"{1000 * each:.1f}" for each in seconds), f"{seconds[1] / seconds[0]:.2f}")


def main():
    groups = {n: np.array(displace(landscape((n, n)), degrees=3).images) for n in (256, 1500)}
    heading("Job", "Built in, ms", "Example plugin, ms", "Ratio")
    for images in groups.values():
        size, job = f"4 × {images.shape[1]}²", partial(register, images)
        models = (partial(job, transform=name) for name in ("homography", "radial"))
        compare(f"homography and radial, {size}", *models)
        for method in ("default", "zhu2019"):
            families = (partial(job, method=method, mixture=x) for x in ("student-t", "laplace"))
            compare(f"student-t and laplace, {method}, {size}", *families, repeats=5)
    call = from_c()
    heading("Job", "From Python, ms", "From C, ms", "Ratio")
    tiles = np.float32(cut_tiles(landscape((800, 800))[0], (3, 3), 256)[0])
    for job, own in IN_PYTHON.items():
        for images in [tiles] if job == "mosaic" else groups.values():
            label = f"{job}, {len(images)} × {images.shape[1]}²"
            compare(label, partial(own, images), partial(call, job, NAMES[job], images))
    heading("Calls of each of the four jobs from C", "Resident MiB")
    for count in range(1001):
        for job in IN_PYTHON:
            call(job, NAMES[job], tiles if job == "mosaic" else groups[256][:2])
        if count in (10, 100, 1000):
            row(count, f"{psutil.Process().memory_info().rss / 2**20:.1f}")


if __name__ == "__main__":
    main()
