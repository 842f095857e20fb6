"""Error and CPU time of registration on one thread, beside other tools."""

import argparse
from functools import partial
from pathlib import Path

from common import groups_in, heading, point_map, row, timed

# isort: split
import numpy as np
from peers import PEERS

import jrf
from jrf.experiments import displace, landscape, phantom

RIGID = {"shift": 10, "degrees": 10}
AFFINE = {"shift": 5, "degrees": 5, "scale": 0.05, "shear": 0.2}


def built_in():
    yield "phantom", phantom(), "rigid", {**RIGID, "crop": False}
    yield "landscape", landscape((400, 400)), "affine", AFFINE
    yield "large landscape", landscape((2400, 2400)), "rigid", RIGID
    yield "volume", landscape((160, 160, 160))[:3], "rigid", {"shift": 5, "degrees": 5}


def ours(images, model):
    return [each.matrix for each in jrf.register(images, transform=model, threads=1).transforms]


def measure(tool, trials, model, repeats):
    """The median APD in pixels, the number of failures, and the median CPU seconds."""
    errors, seconds = [], []
    for trial in trials:
        matrices, taken = timed(partial(tool, trial.images, model), repeats=repeats)
        errors.append(trial.apd(point_map(matrices)))
        seconds.append(taken)
    return np.median(errors), sum(error > 3 for error in errors), np.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="with a folder for each aligned group")
    parser.add_argument("--transform", choices=["rigid", "affine"], default="rigid")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    scenes = built_in()
    if options.folder:
        motion = RIGID if options.transform == "rigid" else AFFINE
        scenes = ((*group, options.transform, motion) for group in groups_in(options.folder))
    ours(phantom(64), "rigid")  # imports are not timed
    heading("Scene", "Tool", "Median APD, px", "Over 3 px", "CPU ms", "Time over jrf's")
    for name, images, model, motion in scenes:
        trials = [displace(images, seed=seed, **motion) for seed in range(options.trials)]
        scene = f"{name}, {len(images)} × {' × '.join(map(str, trials[0].images[0].shape))}"
        for tool in ["jrf", *options.peers]:
            try:
                error, failures, seconds = measure(
                    PEERS.get(tool, ours), trials, model, 3 if tool == "jrf" else 1
                )
            except (ImportError, RuntimeError) as reason:
                row("", tool, str(reason).strip().splitlines()[-1][:60], "", "", "")
                continue
            if tool == "jrf":
                our_seconds = seconds
            figures = f"{error:.3f}", f"{failures} of {len(trials)}", f"{1000 * seconds:.0f}"
            row(scene * (tool == "jrf"), tool, *figures, f"{seconds / our_seconds:.1f}")


if __name__ == "__main__":
    main()
