"""Other registration tools, on one thread, set up as their documentation recommends.

Each takes images and "rigid" or "affine", and returns a matrix from the first image into each.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

Matrices = list[np.ndarray]


def n_levels(image: np.ndarray) -> int:
    return max(2, int(np.log2(min(image.shape) / 24)) + 1)


def matrix_of(move: Callable[[list[float]], Sequence[float]], ndim: int) -> np.ndarray:
    matrix = np.eye(ndim + 1)
    matrix[:-1, -1] = move([0.0] * ndim)
    matrix[:-1, :-1] = (
        np.array([move(unit) for unit in np.eye(ndim).tolist()]) - matrix[:-1, -1]
    ).T
    return matrix


def in_array_order(matrix: np.ndarray) -> np.ndarray:
    order = [*reversed(range(len(matrix) - 1)), -1]
    return matrix[np.ix_(order, order)]


@contextmanager
def _quiet() -> Iterator[None]:
    """elastix prints from C++, whatever it is told."""
    saved = os.dup(1)
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def _itk(model: str, ndim: int):
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    rigid = sitk.Euler2DTransform() if ndim == 2 else sitk.Euler3DTransform()
    return sitk, sitk.AffineTransform(ndim) if model == "affine" else rigid


def _elastix(fixed: np.ndarray, moving: np.ndarray, settings):
    import SimpleITK as sitk

    settings["FinalBSplineInterpolationOrder"] = ["1"]
    run = sitk.ElastixImageFilter()
    run.SetLogToConsole(False)
    run.SetNumberOfThreads(1)
    run.SetFixedImage(sitk.GetImageFromArray(fixed))
    run.SetMovingImage(sitk.GetImageFromArray(moving))
    run.SetParameterMap(settings)
    with tempfile.TemporaryDirectory() as scratch, _quiet():
        run.SetOutputDirectory(scratch)
        run.Execute()
    return run.GetTransformParameterMap()[0]


def elastix_bspline(images: Sequence[np.ndarray], spacing: float) -> list[Callable]:
    """The default B-spline map with this final grid spacing. It gives maps of points."""
    sitk = _itk("affine", images[0].ndim)[0]

    def fitted(image: np.ndarray) -> Callable:
        found = _elastix(images[0], image, sitk.GetDefaultParameterMap("bspline", 4, spacing))
        transform = sitk.BSplineTransform(image.ndim)
        keys = "GridSize", "GridOrigin", "GridSpacing", "GridDirection"
        transform.SetFixedParameters([float(value) for key in keys for value in found[key]])
        transform.SetParameters([float(value) for value in found["TransformParameters"]])
        return lambda points: np.array(
            [transform.TransformPoint(p) for p in points[:, ::-1].tolist()]
        )[:, ::-1]

    return [np.asarray, *map(fitted, images[1:])]


def stackreg(images: Sequence[np.ndarray], reference: str) -> Matrices:
    """pystackreg's rigid body, against the "first" or the "previous" frame."""
    from pystackreg import StackReg

    found = StackReg(StackReg.RIGID_BODY).register_stack(np.array(images), reference=reference)
    return [in_array_order(matrix) for matrix in found]


def elastix(images: Sequence[np.ndarray], model: str) -> Matrices:
    """The default parameter map. Its time includes one linear resampling."""
    matrices = [np.eye(images[0].ndim + 1)]
    for image in images[1:]:
        sitk, transform = _itk(model, image.ndim)
        found = _elastix(images[0], image, sitk.GetDefaultParameterMap(model, n_levels(image)))
        transform.SetCenter([float(value) for value in found["CenterOfRotationPoint"]])
        transform.SetParameters([float(value) for value in found["TransformParameters"]])
        matrices.append(in_array_order(matrix_of(transform.TransformPoint, image.ndim)))
    return matrices


def simpleitk(images: Sequence[np.ndarray], model: str) -> Matrices:
    """Mattes mutual information, with regular-step gradient descent."""
    matrices = [np.eye(images[0].ndim + 1)]
    shrinks = [2**level for level in reversed(range(n_levels(images[0])))]
    for image in images[1:]:
        sitk, transform = _itk(model, image.ndim)
        fixed, moving = sitk.GetImageFromArray(images[0]), sitk.GetImageFromArray(image)
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        shares = [min(1.0, 10_000 * shrink**image.ndim / image.size) for shrink in shrinks]
        method.SetMetricSamplingPercentagePerLevel(shares, 1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(2.0, 1e-3, 200, 0.5, 1e-8)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel(shrinks)
        method.SetSmoothingSigmasPerLevel([shrink // 2 for shrink in shrinks])
        centred = sitk.CenteredTransformInitializerFilter.GEOMETRY
        method.SetInitialTransform(
            sitk.CenteredTransformInitializer(fixed, moving, transform, centred)
        )
        found = method.Execute(fixed, moving)
        matrices.append(in_array_order(matrix_of(found.TransformPoint, image.ndim)))
    return matrices


def ants(images: Sequence[np.ndarray], model: str) -> Matrices:
    """The Rigid or Affine preset of antspyx."""
    import ants as antspy

    matrices = [np.eye(images[0].ndim + 1)]
    for image in images[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            pair = antspy.from_numpy(images[0]), antspy.from_numpy(image)
            found = antspy.registration(*pair, model.title(), outprefix=f"{scratch}/")
            transform = antspy.read_transform(found["fwdtransforms"][0])
        matrices.append(matrix_of(transform.apply_to_point, image.ndim))
    return matrices


def ecc(images: Sequence[np.ndarray], model: str) -> Matrices:
    """OpenCV's ECC on gradient magnitudes over a pyramid, as is usual for spectral bands."""
    import cv2

    if images[0].ndim == 3:
        raise NotImplementedError("ECC is 2-D only")
    cv2.setNumThreads(1)

    def edges(image: np.ndarray) -> list[np.ndarray]:
        levels = [image]
        while len(levels) < n_levels(image):
            levels.insert(0, cv2.pyrDown(levels[0]))
        return [cv2.magnitude(cv2.Sobel(x, -1, 1, 0), cv2.Sobel(x, -1, 0, 1)) for x in levels]

    kind = getattr(
        cv2, "MOTION_" + {"rigid": "euclidean", "similarity": "affine"}.get(model, model).upper()
    )
    stop = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 50, 1e-4
    fixed, matrices = edges(images[0]), [np.eye(3)]
    for image in images[1:]:
        warp = np.eye(2 + (model == "homography"), 3, dtype=np.float32)
        for template, moving in zip(fixed, edges(image), strict=True):
            warp[:2, 2] *= 2
            warp[2:, :2] /= 2
            try:
                warp = cv2.findTransformECC(template, moving, warp.copy(), kind, stop, None, 3)[1]
            except cv2.error:
                continue  # it did not converge at this level
        matrices.append(in_array_order(np.vstack([warp, [0, 0, 1]])[:3]))
    return matrices


PEERS = {"elastix": elastix, "simpleitk": simpleitk, "ants": ants, "ecc": ecc}
