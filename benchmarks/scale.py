"""Wall time and peak memory of the commands: on images larger than memory, and on a batch."""

import argparse
import filecmp
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from common import heading, row

# isort: split
import cv2
import numpy as np
import psutil
import tifffile

import jrf
from jrf.experiments import Trial, displace, landscape

TILE = 1024
COARSE, FINE = landscape((2400, 2400)), landscape((2048, 2048), seed=1)


def seen(sensor, to_scene, corner):
    """A tile of a scene that has detail at every scale, and does not repeat within 38,400 px."""
    matrix = (to_scene @ jrf.geometry.scaling([1, 1], corner))[np.ix_([1, 0], [1, 0, 2])]
    how = {"flags": cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REFLECT}
    coarse = cv2.warpAffine(COARSE[sensor], matrix / 16, (TILE, TILE), **how)
    matrix[:, 2] = (matrix[:, 2] + 2048) % 4096 - 2048  # OpenCV's coordinates have 16 bits
    fine = cv2.warpAffine(FINE[sensor], matrix, (TILE, TILE), **how)
    return (3000 + 25000 * (coarse + fine)).astype(np.uint16)


def command(*arguments):
    """Seconds, and the peak of the resident memory in MiB."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-P", "-m", "jrf", *map(str, arguments), "-q"]) as process:
        done = threading.Thread(target=process.wait)
        done.start()
        while done.is_alive():
            try:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0])
            except (OSError, IndexError):
                break
            done.join(0.05)
        done.join()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return time.perf_counter() - start, peak / 1024


def bands(folder, side, limit):
    rng, files, moves = np.random.default_rng(0), [], []
    for sensor in range(4):
        angle, move = (
            rng.uniform(-0.005, 0.005),
            jrf.geometry.scaling([1, 1], rng.uniform(0, 60, 2)),
        )
        move[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        corners = TILE * np.array(list(np.ndindex((-(-side // TILE),) * 2)))
        tiles = (seen(sensor, move, corner) for corner in corners)
        files.append(folder / f"{sensor}.tif")
        moves.append(move)
        tifffile.imwrite(files[-1], tiles, shape=(side, side), dtype="u2", tile=(TILE, TILE))
    seconds, peak = command("register", *files, "-o", folder / "out", "--max-memory", limit)
    trial = Trial([np.broadcast_to(0, (side, side))] * 4, moves)
    return (
        f"4 × {side}²",
        4 * side**2,
        seconds,
        peak,
        trial.apd(jrf.load(folder / "out").map_points),
    )


def grid(folder, count, limit):
    rng = np.random.default_rng(0)
    true = 0.9 * TILE * np.array(list(np.ndindex(count, count))) + rng.normal(20, 3, (count**2, 2))
    for index, corner in enumerate(true):
        tile = seen(0, np.eye(3), corner) * rng.uniform(0.9, 1.1)
        tifffile.imwrite(folder / f"r{index // count}_c{index % count}.tif", tile.astype("u2"))
    seconds, peak = command("mosaic", folder, "-o", folder / "out", "--max-memory", limit)
    found = np.genfromtxt(folder / "out" / "positions.csv", delimiter=",", names=True)
    gaps = np.c_[found["y"], found["x"]] - true
    error = np.linalg.norm(gaps - gaps.mean(0), axis=1).mean()
    return f"{count} × {count} tiles", len(true) * TILE**2, seconds, peak, error


def movie(folder, count, limit):
    scene = seen(0, np.eye(3), (0, 0))
    true = 200 + np.random.default_rng(0).normal(0, 2, (count, 2)).round().astype(int)
    frames = (scene[y : y + 512, x : x + 512] for y, x in true)
    how = {"shape": (count, 512, 512), "dtype": "u2", "metadata": {"axes": "TYX"}, "ome": True}
    tifffile.imwrite(folder / "movie.ome.tif", frames, **how, bigtiff=True)
    options = "--transform", "translation", "--no-fuse", "--max-memory", limit
    seconds, peak = command("register", folder / "movie.ome.tif", "-o", folder / "out", *options)
    result = jrf.load(folder / "out")
    found = np.array([result.route(n, 0).map_points([[0, 0]])[0] for n in range(count)])
    error = np.linalg.norm(found - (true - true[0]), axis=1).mean()
    return f"{count} frames of 512²", count * 512**2, seconds, peak, error


def batch(folder, count):
    scenes = [displace(landscape((560, 720), seed=n), degrees=2, seed=n).images for n in range(10)]
    for group in range(count):
        for band, image in enumerate(scenes[group % 10]):
            tifffile.imwrite(folder / f"{group}_{band}.tif", np.uint16(60000 * image.clip(0, 1)))
    heading("Groups of four bands", "Workers", "Wall s", "Speed over one worker's", "Same files")
    times, outs = [], [folder / "one", folder / "two"]
    for workers, out in enumerate(outs, 1):
        times.append(command("batch", folder / "{group}_*.tif", "-o", out, "--workers", workers)[0])
        files = [file.relative_to(out) for file in out.rglob("*") if file.is_file()]
        same = len(filecmp.cmpfiles(outs[0], out, files, shallow=False)[0])
        row(
            count,
            workers,
            f"{times[-1]:.1f}",
            f"{times[0] / times[-1]:.2f}",
            f"{same} of {len(files)}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["bands", "mosaic", "movie", "batch"])
    parser.add_argument("--scratch", type=Path, help="a folder with room for 12 GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        folder = Path(scratch, "job")
        for name, job, cases in (
            ("bands", bands, {8000: "64GiB", 20000: "1GiB"}),
            ("mosaic", grid, {20: "64GiB", 40: "1GiB"}),
            ("movie", movie, {300: "384MiB", 10000: "384MiB"}),
        ):
            if options.only not in (name, None):
                continue
            heading("Input", "Limit", "Wall s", "ns an input pixel", "Peak MiB", "Error, px")
            for size, limit in cases.items():
                folder.mkdir()
                label, pixels, seconds, peak, error = job(folder, size, limit)
                speed = f"{seconds:.1f}", f"{1e9 * seconds / pixels:.1f}"
                row(label, limit, *speed, f"{peak:.0f}", f"{error:.3f}")
                shutil.rmtree(folder)
        if options.only in ("batch", None):
            folder.mkdir()
            batch(folder, 500)


if __name__ == "__main__":
    main()
