# What jrf/kernels.pxd declares and describes.

cdef api int resample(
    const float *source, const Py_ssize_t *shape, const double *matrix, float *out,
    const Py_ssize_t *out_shape,
) noexcept nogil:
    cdef Grid grid
    cdef float points[3 * RUN]
    cdef Strip s = _strips(out_shape, 0, 1)
    if not _lay_out(&grid, source, shape):
        return -1
    while _advance(&s):
        _project_strip(matrix, grid.first_axis, s.z, s.y, s.x, s.n, points)
        _resample(&grid, source, points, s.n, False, 0.5, out)
        out += s.n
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
