# Kernels for other Cython packages: ``from jrf.kernels cimport resample``. There is no link step,
# and they run at the vector level that jrf chose. None allocates, raises or needs the GIL.
#
# Pixels are packed floats. A shape has three lengths, and a plane's first is 1. Those that return
# a number give 0, or -1 if an image is thinner than 2 pixels or has 2^31 or more.

# Interpolate linearly onto a grid. The homogeneous matrix, 3 x 3 for planes and 4 x 4 for volumes,
# leads from its indices to the source's. Over half a pixel outside the source, the result is NaN.
cdef int resample(
    const float *source, const Py_ssize_t *shape, const double *matrix, float *out,
    const Py_ssize_t *out_shape,
) noexcept nogil

# The same at any `count` points. `indices` is [axis][point], with two axes for a plane.
cdef int sample_points(
    const float *source, const Py_ssize_t *shape, const float *indices, Py_ssize_t count, float *out
) noexcept nogil

# out[i] is the sum over k of taps[k] * rows[k][i]: one step of a separable filter. `out` must not
# overlap a row.
cdef void weigh_rows(
    const float **rows, const float *taps, Py_ssize_t n_taps, Py_ssize_t count, float *out
) noexcept nogil

# For squared Mahalanobis distances in `ndim` dimensions: the Student-t's log density, which is
# `peak` at 0, and its latent weight.
cdef void student_t(
    const float *distance2, Py_ssize_t count, double dof, Py_ssize_t ndim, double peak,
    float *log_density, float *weight,
) noexcept nogil
