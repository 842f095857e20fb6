# cython: language_level=3, boundscheck=False
"""An image in polar coordinates, by jrf's resampler and without the GIL."""

from libc.math cimport M_PI, cos, sin

from jrf.kernels cimport sample_points

import numpy as np


def polar(const float[:, ::1] image not None, Py_ssize_t n_angles):
    """(n_angles, n_radii), about the image's centre."""
    cdef Py_ssize_t n_radii = min(image.shape[0], image.shape[1]) // 2, angle, radius
    cdef Py_ssize_t[3] shape = [1, image.shape[0], image.shape[1]]
    if n_radii < 1:
        raise ValueError("The image needs 2 pixels along each axis.")
    cdef float[:, ::1] out = np.empty((n_angles, n_radii), np.float32)
    cdef float[:, ::1] ray = np.empty((2, n_radii), np.float32)
    cdef int status = 0
    with nogil:
        for angle in range(n_angles):
            for radius in range(n_radii):
                ray[0, radius] = (shape[1] - 1) / 2.0 + radius * sin(2 * M_PI * angle / n_angles)
                ray[1, radius] = (shape[2] - 1) / 2.0 + radius * cos(2 * M_PI * angle / n_angles)
            status |= sample_points(&image[0, 0], shape, &ray[0, 0], n_radii, &out[angle, 0])
    if status:
        raise ValueError("The image is too large.")
    return np.asarray(out)
