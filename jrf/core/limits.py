"""How large an image, its values and its affine may be."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jrf.core.arrays import Floats, Shape
from jrf.errors import InputError

LONGEST_AXIS = 2**24  # the kernels' coordinates are float32
MOST_PIXELS = 2**30  # and their offsets int32
MOST_LAZY_PIXELS = 2**40
SHORTEST_REGISTERED = {2: 16, 3: 8}  # pixels along an axis, by dimension
LARGEST_VALUE = 1e25
GREATEST_COMPRESSION = 50_000  # a header that claims more pixels than this allows is damaged
WIDER = {"bool": "u1", "float16": "f4"}  # for the types that most formats lack
LARGEST_SPACING, FARTHEST = 1e20, 1e11  # of an affine; the second is in pixels


def check_shape(shape: Shape, size: int, *, held: bool = True) -> None:
    """Refuse a spatial shape, with `size` values over all channels, that is past a limit.

    An image that is not `held` in memory may have more pixels.
    """
    if len(shape) not in (2, 3) or size == 0:
        raise InputError(
            f"The spatial shape is {shape}, but 2 or 3 axes with pixels are needed. "
            "If one axis holds channels, say which with jrf.Image(array, channel_axis=...)."
        )
    most = MOST_PIXELS if held else MOST_LAZY_PIXELS
    if math.prod(map(int, shape)) > most or max(shape) > LONGEST_AXIS - 8:
        raise InputError(
            f"The shape {shape} is past the limit of 2^{most.bit_length() - 1} pixels, and 2^24 "
            f"along an axis. Crop or reduce the image{', or use TIFF or Zarr' * held}."
        )


def checked_affine(affine: ArrayLike, ndim: int) -> Floats:
    matrix = np.array(affine, float)
    if matrix.shape != (ndim + 1, ndim + 1):
        raise InputError(f"The matrix is {matrix.shape}; it must be {(ndim + 1, ndim + 1)}.")
    if not np.isfinite(matrix).all() or not np.allclose(matrix[-1], np.eye(ndim + 1)[-1]):
        raise InputError("The matrix must be finite, with a last row of zeros and then a one.")
    if np.linalg.cond(matrix[:-1, :-1]) > 1e8:
        raise InputError("The matrix is singular: it gives the pixels no area or volume.")
    size = np.abs(matrix[:-1, :-1]).max()
    if (
        not 1 / LARGEST_SPACING <= size <= LARGEST_SPACING
        or np.abs(matrix[:-1]).max() > FARTHEST * size
    ):
        raise InputError(
            f"The matrix is past the limits: a pixel of {1 / LARGEST_SPACING:.0e} to "
            f"{LARGEST_SPACING:.0e} units, within {FARTHEST:.0e} pixels of the origin."
        )
    matrix[-1] = np.eye(ndim + 1)[-1]
    return matrix


def check_magnitude(sample: Floats, bound: float = LARGEST_VALUE) -> None:
    """Refuse values that are mostly too large or too small to work on in single precision."""
    sizes = np.sort(np.abs(sample[sample != 0]))
    if sizes.size and not (sizes[-1] >= 1 / bound and sizes[len(sizes) // 2] <= bound):
        raise InputError(
            f"Its values are about {sizes[len(sizes) // 2]:.1e}, past the limits of "
            f"{1 / bound:.0e} and {bound:.0e}. Rescale them, or declare its no-data value."
        )
