"""Resampling beside OpenCV and SimpleITK, on one thread."""

from functools import partial

from common import heading, row, timed

# isort: split
import cv2
import numpy as np
import SimpleITK as sitk
from scipy.linalg import expm

import jrf
from jrf import geometry as linear


def opencv(image, matrix, interpolation):
    cv2.setNumThreads(1)
    flags = cv2.WARP_INVERSE_MAP | (
        cv2.INTER_CUBIC if interpolation == "cubic" else cv2.INTER_LINEAR
    )
    return cv2.warpAffine(image, matrix[np.ix_([1, 0], [1, 0, 2])], image.shape[::-1], flags=flags)


def simpleitk(image, matrix, interpolation):
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    transform = sitk.AffineTransform(
        matrix[2::-1, 2::-1].ravel().tolist(), matrix[2::-1, 3].tolist()
    )
    return sitk.Resample(
        image, transform, sitk.sitkBSpline if interpolation == "cubic" else sitk.sitkLinear
    )


def main():
    heading("Image", "Interpolation", "jrf, ms", "Peer, ms", "Times the peer's speed")
    for shape, dtype in (((3000, 4000), "f4"), ((3000, 4000), "u2"), ((160, 200, 200), "f4")):
        image = np.random.default_rng(0).uniform(0, 9000, shape).astype(dtype)
        matrix = expm(0.05 * linear.generators("turn", len(shape)).sum(0))
        grid = jrf.Image(image).grid
        route = jrf.Route(grid, grid, jrf.MatrixMap(matrix))
        peer, given = (
            (opencv, image) if len(shape) == 2 else (simpleitk, sitk.GetImageFromArray(image))
        )
        for how in ("linear", "cubic"):
            ours = timed(partial(route.apply, image, interpolation=how, threads=1), repeats=5)[1]
            theirs = timed(partial(peer, given, matrix, how), repeats=5 if peer is opencv else 1)[1]
            name = f"{' × '.join(map(str, shape))} {image.dtype}, beside {peer.__name__}"
            row(name, how, f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main()
