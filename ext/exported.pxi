# What jrf/kernels.pxd declares and describes.

cdef api int resample(
    const float *source, const Py_ssize_t *shape, const double *matrix, float *out,
    const Py_ssize_t *out_shape,
) noexcept nogil:
    cdef Grid grid
    cdef float points[3 * RUN]
    cdef Py_ssize_t width = out_shape[2], row, strip, x, n
    if not _lay_out(&grid, source, shape):
        return -1
    for row in range(out_shape[0] * out_shape[1]):
        for strip in range((width + RUN - 1) // RUN):
            x, n = strip * RUN, min(<Py_ssize_t>RUN, width - strip * RUN)
            _project_strip(
                matrix, grid.first_axis, row // out_shape[1], row % out_shape[1], x, n, points
            )
            _resample(&grid, source, points, n, False, 0.5, out + row * width + x)
    return 0


cdef api int sample_points(
    const float *source, const Py_ssize_t *shape, const float *indices, Py_ssize_t count, float *out
) noexcept nogil:
    cdef Grid grid
    if not _lay_out(&grid, source, shape):
        return -1
    _at_points(&grid, indices, count, False, 0.5, out)
    return 0


cdef api void weigh_rows(
    const float **rows, const float *taps, Py_ssize_t n_taps, Py_ssize_t count, float *out
) noexcept nogil:
    _weighted_rows(rows, taps, n_taps, count, out)


cdef api void student_t(
    const float *distance2, Py_ssize_t count, double dof, Py_ssize_t ndim, double peak,
    float *log_density, float *weight,
) noexcept nogil:
    _student_t(distance2, count, dof, ndim, peak, log_density, weight)
