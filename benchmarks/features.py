"""Every feature through every interface, beside its fastest peer, and how its cost grows.

Library, C and peer times are CPU times on one thread. The command's is its wall time on one
thread, with start-up, files and report.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from common import heading, row, timed

# isort: split
import cv2
import fusion_peers
import numpy as np
import peers
import rasterio
import SimpleITK as sitk
import tifffile
import zarr
from calls import from_c
from mosaic import ashlar

import jrf
from jrf import report
from jrf.errors import without_warnings
from jrf.experiments import cut_tiles, displace, distort, landscape

# Each has ten times the pixels of the one before. No setting was chosen on these scenes.
SHAPES, GRIDS, SEED = [(290, 370), (917, 1170), (2900, 3700)], [3, 9, 29], 41
sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)


@dataclass(frozen=True)
class Feature:
    label: str
    given: object  # a function of the size's index
    ours: object
    peer_name: str = ""
    peer: object = None
    in_c: tuple = ()
    command: str = ""


def eight_bit(images):
    return np.uint8(255 * np.clip(images, 0, 1))


@cache
def scene(size):
    return eight_bit(landscape(SHAPES[size], seed=SEED)[:3])


@cache
def moved(size, degrees=2):
    return np.array(displace(scene(size) / 255, shift=4, degrees=degrees, crop=False).images)


@cache
def warped(size):
    return np.array(distort(scene(size) / 255, size=2)[0])


@cache
def scored(size):
    return np.array([*scene(size), jrf.fuse(scene(size), rule="laplacian")])


@cache
def scan(size):
    side = 232 * GRIDS[size] + 100
    slide = cv2.resize(landscape((side // 2,) * 2, seed=SEED)[0], (side, side))
    return np.float32(cut_tiles(slide, (GRIDS[size],) * 2, 256, seed=SEED)[0])


def stage_of(tiles):
    return 230.0 * np.array(list(np.ndindex((round(len(tiles) ** 0.5),) * 2)))


def register(images, **options):
    return without_warnings(jrf.register, images, threads=1, **options)


def stitch(tiles, placement="auto"):
    grid = (round(len(tiles) ** 0.5),) * 2
    return without_warnings(
        jrf.mosaic, tiles, grid=grid, overlap=0.1, placement=placement, threads=1
    )


def feathered(mosaic):
    """OpenCV's blender, after its cubic shift of each tile. It corrects no shading."""
    blender, ones = cv2.detail.FeatherBlender(), np.full((256, 256), 255, np.uint8)
    blender.prepare((0, 0, *(int(n) + 257 for n in mosaic.positions.max(0)[::-1])))
    for tile, place in zip(mosaic.scan.tiles, mosaic.positions[:, ::-1], strict=True):
        shifted = cv2.warpAffine(
            tile.pixels, np.c_[np.eye(2), place % 1], (256, 256), flags=cv2.INTER_CUBIC
        )
        blender.feed(cv2.merge([np.int16(shifted)] * 3), ones, place.astype(int).tolist())
    return blender.blend(None, None)


def components():
    for name in ("default", "zhu2019", "li2016", "orchard2010"):
        ours, ecc = (
            partial(register, transform="rigid", method=name),
            partial(peers.ecc, model="rigid"),
        )
        command = f"register --transform rigid --method {name} --no-fuse"
        yield Feature(f"method {name}", moved, ours, "ECC", ecc, ("method", name), command)
    for name in ("auto", "translation", "similarity", "affine", "homography", "bspline"):
        given = {"translation": partial(moved, degrees=0), "bspline": warped}.get(name, moved)
        peer = "ECC", partial(peers.ecc, model="affine" if name == "auto" else name)
        peer = (
            ("elastix", partial(peers.elastix_bspline, spacing=32)) if name == "bspline" else peer
        )
        ours, command = partial(register, transform=name), f"register --transform {name} --no-fuse"
        yield Feature(f"transform {name}", given, ours, *peer, ("register", name), command)
    for name in ("default", "sage", "statistical", "laplacian", "mean"):
        peer = getattr(fusion_peers, name, fusion_peers.guided)
        ours, label = partial(jrf.fuse, rule=name, threads=1), f"OpenCV {peer.__name__}"
        yield Feature(
            f"rule {name}", scene, ours, label, peer, ("fuse", name), f"fuse --rule {name}"
        )
    for name in ("qabf", "mi", "nmi", "ag", "mssim"):
        peer = getattr(fusion_peers, name, fusion_peers.mi)
        yield Feature(
            f"metric {name}",
            scored,
            lambda x, name=name: jrf.score(x[:-1], x[-1], metrics=name, threads=1),
            "OpenCV",
            lambda x, peer=peer: peer(x[:-1], x[-1]),
            ("score", name),
            f"score --metric {name}",
        )
    for name in ("correlation", "harris", "sift", "nominal"):
        peer = "ASHLAR", lambda tiles: ashlar(tiles, stage_of(tiles))
        ours, command = partial(stitch, placement=name), f"mosaic --overlap 0.1 --placement {name}"
        yield Feature(f"placement {name}", scan, ours, *peer, ("place", name), command)
    placed = cache(lambda size: stitch(scan(size)))
    for label, shaded in (("blending", False), ("blending with shading", True)):
        ours = partial(lambda on, m: m.apply(m.scan.tiles, gains=on, flat=on), shaded)
        yield Feature(label, placed, ours, "OpenCV", feathered)
    done = cache(lambda size: register(eight_bit(moved(size))))
    yield Feature("report", done, lambda result: report.page(result, result.fused))


def formats(folder):
    def on_map(file, pixels=None, **options):
        if pixels is None:
            with rasterio.open(file) as data:
                return data.read()
        options |= {"crs": "EPSG:32633", "transform": rasterio.Affine(9, 0, 5e5, 0, -9, 4e6)}
        with rasterio.open(
            file, "w", None, *pixels.shape[::-1], 1, dtype="uint16", **options
        ) as out:
            return out.write(pixels, 1)

    opencv = "OpenCV", partial(cv2.imread, flags=cv2.IMREAD_UNCHANGED), cv2.imwrite
    itk = (
        "SimpleITK",
        sitk.ReadImage,
        lambda file, x: sitk.WriteImage(sitk.GetImageFromArray(x), file),
    )
    quality = [cv2.IMWRITE_JPEG_QUALITY, 97, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x111111]
    colour, deep = (
        cache(lambda size: np.dstack(scene(size))),
        cache(lambda size: np.uint16(4000 * moved(size)[0].clip(0, 1))),
    )
    for name, pixels, peer, read, write in (
        ("a.png", colour, *opencv),
        ("a.jpg", colour, *opencv[:2], partial(cv2.imwrite, params=quality)),
        ("a.tif", deep, "tifffile", tifffile.imread, tifffile.imwrite),
        ("map.tif", deep, "rasterio", on_map, on_map),
        ("map.jp2", deep, "rasterio", on_map, partial(on_map, REVERSIBLE="YES", QUALITY=100)),
        ("a.nii.gz", deep, *itk),
        (
            "a.zarr",
            deep,
            "Zarr",
            zarr.load,
            lambda file, x: zarr.create_array(file, data=x, overwrite=True),
        ),
    ):

        @cache
        def written(size, name=name, pixels=pixels, write=write):
            write(file := str(folder / f"{size}{name}"), pixels(size))
            return file

        copy = str(folder / f"copy{name}")
        yield Feature(f"read {name}", written, jrf.read, peer, read)
        image = cache(lambda size, written=written: jrf.read(written(size)))
        theirs = partial(lambda write, copy, x: write(copy, x.pixels), write, copy)
        yield Feature(f"write {name}", image, partial(jrf.write, path=copy), peer, theirs)


def best(job):
    first = timed(job)[1]
    return first if first > 5 else min(timed(job)[1] for _ in range(min(9, 1 + int(0.5 / first))))


def peak(job):
    tracemalloc.start()
    job()
    found = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found


def by_command(command, images):
    with tempfile.TemporaryDirectory() as scratch:
        side = round(len(images) ** 0.5)
        files = [f"r{index // side}_c{index % side}.tif" for index in range(len(images))]
        for file, image in zip(files, images, strict=True):
            tifffile.imwrite(Path(scratch, file), image)
        words = [*command.split(), "--threads", "1", *files[:-1]]
        words += ["-f", files[-1]] if words[0] == "score" else [files[-1], "-o", "out.tif"]
        run = partial(
            subprocess.run, [sys.executable, "-m", "jrf", *words], capture_output=True, cwd=scratch
        )
        done, seconds = timed(run, clock=time.perf_counter)
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr)
    return seconds


def measure(feature, call, *, quick):
    jobs = [partial(feature.ours, feature.given(size)) for size in range(3)]
    own, cells = [best(job) for job in jobs], []
    for size in (0, 2):
        given, seconds = feature.given(size), own[size]
        try:
            ratio = f"{best(partial(feature.peer, given)) / seconds:.2f}" if feature.peer else ""
        except ImportError:
            ratio = "not installed"
        cells += [f"{1000 * seconds:.1f}", ratio]
        if not quick:
            cells += [
                f"{best(partial(call, *feature.in_c, given)) / seconds:.2f}" if feature.in_c else ""
            ]
            cells += [f"{by_command(feature.command, given):.2f}" if feature.command else ""]
    memory = "" if quick else f", {peak(jobs[2]) / peak(jobs[1]):.0f}"
    row(feature.label, feature.peer_name, *cells, f"{own[2] / own[1]:.0f}{memory}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the features whose names have one of these")
    parser.add_argument("--quick", action="store_true", help="only the library's time")
    options, call = parser.parse_args(), from_c()
    more = [] if options.quick else ["C over library", "Command, s"]
    sizes = [
        cell for size in ("Small", "Large") for cell in (f"{size}: ms", "Speed over peer's", *more)
    ]
    heading("Feature", "Peer", *sizes, "Growth of time and memory")
    with tempfile.TemporaryDirectory() as scratch:
        for feature in (*components(), *formats(Path(scratch))):
            if any(word in feature.label for word in options.words or [""]):
                measure(feature, call, quick=options.quick)


if __name__ == "__main__":
    main()
