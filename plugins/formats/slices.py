"""For medical formats: a volume that is one slice thick, as a plane that keeps its place."""

from typing import Any

import numpy as np

from jrf import Image
from jrf.core.arrays import Floats, Shape


def flattened(shape: Shape, affine: Floats) -> tuple[int | None, Floats, dict[str, Any]]:
    """The axis to drop, if there is one, and the affine and the anchors without it.

    The plane's two coordinates are the nearest to two of the patient's, so files agree on them.
    """
    if 1 not in shape:
        return None, affine, {}
    axis = 2 - shape[::-1].index(1)
    kept = [n for n in range(4) if n != axis]
    normal = np.cross(*affine[:3, kept[:2]].T)
    normal /= np.linalg.norm(normal)
    first, second = np.delete(np.eye(3) - np.outer(normal, normal), np.abs(normal).argmax(), 0)
    second = second - first * (first @ second) / (first @ first)
    plane = np.eye(4)
    plane[:3, :2] = np.transpose([first, second] / np.linalg.norm([first, second], axis=1)[:, None])
    plane[:3, 2:] = np.c_[affine[:3, axis], normal * (normal @ affine[:3, 3])]
    flat = np.linalg.solve(plane, affine)[np.ix_([0, 1, 3], kept)]
    return axis, flat, {"plane": plane.tolist(), "across": axis}


def in_space(image: Image) -> tuple[Shape, Floats]:
    """Its shape and affine as a volume."""
    if image.ndim == 3:
        return image.shape, image.affine
    full, across = np.eye(4), image.anchors.get("across", 2)
    full[np.ix_([0, 1, 3], [0, 1, 3])] = image.affine
    order = np.insert([0, 1, 3], across, 2)
    shape = tuple(np.insert(image.shape, across, 1).tolist())
    return shape, (np.array(image.anchors.get("plane", np.eye(4))) @ full)[:, order]
