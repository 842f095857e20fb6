"""Real pairs with landmarks: how many come out right, and how often "ok" is."""

import argparse
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

from common import heading, row, timed

# isort: split
import numpy as np

import jrf
from jrf.io.formats import suffixes


def measure(folder):
    """Whether it is right, whether it is called ok, and the CPU seconds."""
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in tuple(suffixes()))
    marks = [np.loadtxt(file.with_suffix(".txt")) for file in files]
    first, second = (each[: min(map(len, marks))] for each in marks)
    result, seconds = timed(partial(jrf.register, list(map(jrf.read, files)), threads=1))
    best = jrf.Ties.between(first, second, 5).fit(jrf.geometry.MOTIONS)
    moved = result.map_points(first, source=0, target=1), jrf.geometry.apply(best, first)
    error, least = (np.linalg.norm(points - second, axis=1).mean() for points in moved)
    return error <= max(5, least + 2), result.verdicts[1].status == "ok", seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        type=Path,
        help="with a folder SOURCE_KIND_NAME for each pair: two images, and for each a .txt file "
        "with a landmark's row and column on each line",
    )
    options, kinds = parser.parse_args(), defaultdict(list)
    warnings.simplefilter("ignore", jrf.AlignmentWarning)
    for folder in sorted(path for path in options.folder.iterdir() if path.is_dir()):
        kinds[folder.name.split("_")[1]].append(measure(folder))
    heading("Kind", "Pairs", "Right", "Right and ok", "Wrong but ok", "Median s")
    for kind, found in {**kinds, "all": np.vstack(list(kinds.values()))}.items():
        right, ok, seconds = np.transpose(found)
        counts = (int(each.sum()) for each in (right, right * ok, (1 - right) * ok))
        row(kind, len(found), *counts, f"{np.median(seconds):.2f}")


if __name__ == "__main__":
    main()
