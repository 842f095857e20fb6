"""A user's start values: transforms, matrices or matching points."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.limits import checked_affine
from jrf.errors import InputError
from jrf.hookspecs import TransformModel
from jrf.io.inputs import label, naming, one_each
from jrf.registration.data.models import motions_of


def as_poses(
    images: Sequence[Image],
    initial: Iterable[Any] | None,
    model: TransformModel,
    given: Sequence[Grid],
) -> list[Floats]:
    """For each image, a matrix from common coordinates into its world. None leaves it as it is.

    `initial` leads into the worlds of the `given` grids, which may have had other CRSs.
    """
    ndim = images[0].ndim
    poses = plain_poses([image.grid for image in images])
    marked: dict[int, Floats] = {}
    for index, start in enumerate(() if initial is None else one_each(initial, images, "initial")):
        if start is None:
            continue
        with naming(label(index, images[index], "initial")):
            if callable(start):
                start = (
                    getattr(start, "matrix", None)
                    if hasattr(start, "matrix")
                    else geometry.linearise(start, images[index].shape)
                )
            values = _numbers(start)
            if values.shape[1:] != (ndim,):
                poses[index] = _checked_matrix(values, given[index])
                if given[index].space != images[index].space:
                    to_index = np.linalg.solve(given[index].affine, poses[index])
                    poses[index] = images[index].affine @ to_index
                continue
            marked[index] = geometry.apply(images[index].affine, values)
            poses[index] = _through(next(iter(marked.values())), marked[index], model)
    if len(marked) == 1:
        raise InputError("initial has points for one image only. Give the same points in another.")
    return poses


def plain_poses(grids: Sequence[Grid]) -> list[Floats]:
    """The start without `initial`. An image without geometry lies on the first with some."""
    identity = np.eye(len(grids[0].affine))
    placed = next((grid.affine for grid in grids if grid.space), identity)
    return [
        np.linalg.inv(placed) if not grid.space and (grid.affine == identity).all() else identity
        for grid in grids
    ]


def _numbers(given: Any) -> Floats:
    try:
        values = np.array(given, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not values.size or not np.isfinite(values).all():
        raise InputError("Give a transform, a matrix, or points (n, ndim), with finite numbers.")
    return values


def _checked_matrix(matrix: Floats, image: Grid) -> Floats:
    """An affine matrix, or a homography that is one near the image's centre."""
    ndim = len(image.shape)
    if matrix.shape != (ndim + 1,) * 2 or not matrix[-1, :-1].any():
        return checked_affine(matrix / (matrix.flat[-1] or 1), ndim)
    centre = geometry.apply(image.affine, np.divide(image.shape, 2))
    try:
        with np.errstate(all="raise"):
            there = geometry.apply(np.linalg.inv(matrix), centre)
            checked_affine(geometry.tangent(matrix, there), ndim)
            return np.asarray(matrix / (matrix[-1] @ [*there, 1]))
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise InputError("The homography is singular, or has its horizon mid-image.") from error


def _through(points: Floats, targets: Floats, model: TransformModel) -> Floats:
    """The fit by as many of the model's motions as the points determine."""
    if len(points) != len(targets):
        raise InputError(f"It has {len(targets)} points, where the first set has {len(points)}.")
    ndim = points.shape[1]
    # Points that nearly lie on a line say no more than a line does.
    rank = min(np.linalg.matrix_rank(p - p.mean(0), rtol=0.05) for p in (points, targets))
    needs = {"shift": 0, "zoom": 1, "turn": ndim - 1, "shear": ndim}
    motions = {motion for motion in motions_of(model, ndim) & set(needs) if needs[motion] <= rank}
    return checked_affine(geometry.fit(points, targets, motions), ndim)
