"""Diffeomorphic registration between brains, beside greedy and ANTs' SyN, on one thread."""

import argparse
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

from common import heading, row, timed

# isort: split
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import jrf


def ours(fixed, moving, labels):
    result, seconds = timed(
        partial(jrf.register, [fixed, moving], transform="diffeomorphic", threads=1)
    )
    return result.apply(labels, source=1, interpolation="label").pixels, seconds


def greedy(fixed, moving, labels, metric="NCC 2x2x2"):
    import picsl_greedy

    run, given = picsl_greedy.GreedyFloat3D(), {"fixed": fixed, "moving": moving, "labels": labels}
    images = {name: sitk.GetImageFromArray(x) for name, x in given.items()}
    both = f"-threads 1 -V 0 -m {metric} -n 100x50x10 -i fixed moving"

    def fit():
        run.execute(f"{both} -a -dof 12 -ia-image-centers -o linear", **images, linear=None)
        run.execute(f"{both} -it linear -wp 0 -o warp", warp=None)

    seconds, flip = timed(fit)[1], np.diag([-1.0, -1, 1, 1])  # its matrix is in RAS
    matrix, field = flip @ run["linear"] @ flip, sitk.Cast(run["warp"], sitk.sitkVectorFloat64)
    linear = sitk.AffineTransform(matrix[:3, :3].ravel(), matrix[:3, 3])
    way = sitk.CompositeTransform([linear, sitk.DisplacementFieldTransform(field)])
    moved = sitk.Resample(images["labels"], images["fixed"], way, sitk.sitkLabelLinear)
    return sitk.GetArrayFromImage(moved), seconds


def syn(fixed, moving, labels):
    import ants

    fixed, moving, labels = (ants.from_numpy(np.float32(x)) for x in (fixed, moving, labels))
    with tempfile.TemporaryDirectory() as scratch:
        found, seconds = timed(
            partial(ants.registration, fixed, moving, "SyN", outprefix=f"{scratch}/")
        )
        moved = ants.apply_transforms(fixed, labels, found["fwdtransforms"], "genericLabel")
    return moved.numpy(), seconds


def dice(truth, moved):
    """The mean over the structures that fill at least 20 voxels."""
    moved = np.rint(moved).astype(int)
    own, other, both = (
        np.bincount(x.ravel(), minlength=256)[1:] for x in (truth, moved, truth[truth == moved])
    )
    return np.mean(2 * both[own >= 20] / (own + other)[own >= 20])


def like_t2(scan):
    level = scan / np.percentile(scan[scan > 0], 90)
    return np.interp(level, [0, 0.25, 0.5, 0.7, 1, 1.3], [0, 1, 0.65, 0.5, 0.3, 0.25]).astype("f4")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="with NAME_T1.nii.gz and NAME_labels.nii.gz at 2 mm"
    )
    files = sorted(parser.parse_args().folder.rglob("*_T1.nii.gz"))
    scans = [np.ascontiguousarray(jrf.read(file).pixels, "f4") for file in files]
    scans = [scan / scan.max() for scan in scans]
    labels = [
        np.ascontiguousarray(jrf.read(str(x).replace("_T1", "_labels")).pixels, "u1") for x in files
    ]
    warnings.simplefilter("ignore", jrf.AlignmentWarning)
    heading("Method", "Dice", "CPU s", "Across contrasts: Dice", "CPU s")
    peers = {"greedy": (greedy, partial(greedy, metric="NMI")), "ANTs SyN": (syn, syn)}
    for name, methods in {"jrf": (ours, ours), **peers}.items():
        cells = []
        for method, contrast in zip(methods, (np.asarray, like_t2), strict=True):
            found = [method(scans[n - 1], contrast(scans[n]), labels[n]) for n in range(len(scans))]
            cells.append(f"{np.mean([dice(labels[n - 1], x[0]) for n, x in enumerate(found)]):.3f}")
            cells.append(f"{np.mean([x[1] for x in found]):.1f}")
        row(name, *cells)
    fine = [ndimage.zoom(scan, 2, order=1) for scan in scans[:2]]
    tracemalloc.start()
    seconds = timed(partial(jrf.register, fine, transform="diffeomorphic", threads=1))[1]
    heading("Enlarged to 1 mm", "CPU s", "Peak MiB")
    row(fine[0].shape, f"{seconds:.1f}", tracemalloc.get_traced_memory()[1] >> 20)


if __name__ == "__main__":
    main()
