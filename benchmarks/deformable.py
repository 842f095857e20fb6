"""Error and CPU time on one thread: B-splines beside elastix, and a series beside pystackreg."""

import argparse
from functools import partial
from pathlib import Path

from common import groups_in, heading, row, timed

# isort: split
import numpy as np
from peers import elastix_bspline, stackreg

import jrf
from jrf.experiments import displace, distort, landscape

SPACINGS = 8, 16, 32  # elastix's default, and two that suit these warps better


def ours(images, transform):
    return jrf.register(images, transform=transform, threads=1).transforms


def error(maps, to_scene, shape):
    """For each image but the first, the mean error over the middle 60% of each axis."""
    points = np.random.default_rng(0).uniform(0.2, 0.8, (500, len(shape))) * shape
    pairs = zip(maps[1:], to_scene[1:], strict=True)
    gaps = [own(found(points)) - to_scene[0](points) for found, own in pairs]
    return np.linalg.norm(gaps, axis=-1).mean(1)


def compare(scene, tools, to_scene, shape, summary):
    for index, (name, job) in enumerate(tools.items()):
        maps, seconds = timed(job)
        if index == 0:
            our_seconds = seconds
        maps = [each if callable(each) else jrf.MatrixMap(each) for each in maps]
        figures = summary(error(maps, to_scene, shape)), seconds
        row(
            scene * (index == 0),
            name,
            *(f"{x:.3f}" for x in figures),
            f"{seconds / our_seconds:.1f}",
        )


def label(name, images):
    return f"{name}, {len(images)} × {' × '.join(map(str, images[0].shape))}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="with a folder for each aligned group")
    parser.add_argument("--only", choices=["bspline", "series"])
    options = parser.parse_args()
    scenes = [("landscape", landscape((400, 400))[:3]), ("volume", landscape((96,) * 3)[:3])]
    if options.folder:
        scenes = list(groups_in(options.folder))
    ours(distort(landscape((99, 99))[:2], size=1)[0], "bspline")  # imports are not timed
    if options.only != "series":
        heading("Scene", "Tool", "Mean error, px", "CPU s", "Time over jrf's")
        for name, aligned in scenes:
            size, nodes = (3, 5) if aligned[0].ndim == 2 else (2, 4)
            images, to_scene = distort(aligned, size=size, nodes=nodes)
            tools = {"jrf": partial(ours, images, "bspline")}
            tools |= {f"elastix, {n} px": partial(elastix_bspline, images, n) for n in SPACINGS}
            compare(label(name, images), tools, to_scene, images[0].shape, np.mean)
    if options.only != "bspline":
        heading("Scene", "Tool", "Worst error, px", "CPU s", "Time over jrf's")
        for name, aligned in (scene for scene in scenes if scene[1][0].ndim == 2):
            trial, rng = displace(aligned[:1] * 200, shift=8, degrees=3), np.random.default_rng(0)
            frames = [x + rng.normal(0, 0.05, x.shape).astype(np.float32) for x in trial.images]
            tools = {"jrf": partial(ours, frames, "rigid")}
            tools |= {
                f"pystackreg, {r}": partial(stackreg, frames, r) for r in ("first", "previous")
            }
            to_scene = [jrf.MatrixMap(matrix) for matrix in trial.to_scene]
            compare(label(name, frames), tools, to_scene, frames[0].shape, np.max)


if __name__ == "__main__":
    main()
