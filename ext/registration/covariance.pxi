# The local term: in each window, minus the total correlation of the images.

cdef void _window_precision(
    const float *values, Py_ssize_t n_images, Py_ssize_t n_pixels, float floor, float *centred,
    float *variances, float *precision,
) noexcept nogil:
    """Centre the values, and invert their covariance [image][image][lane]."""
    cdef Py_ssize_t size = n_pixels * LANES, d, e, l
    cdef float entry[LANES]
    cdef float *c = precision
    for d in range(n_images):
        _centre(values + d * size, n_pixels, centred + d * size)
        for e in range(d + 1):
            _dot(centred + d * size, centred + e * size, n_pixels, entry)
            for l in range(LANES):
                entry[l] /= <float>n_pixels
            if d == e:
                # The relative part keeps identical images invertible in single precision.
                for l in range(LANES):
                    entry[l] = entry[l] * <float>1.00003 + floor
                _copy(entry, variances + d * LANES)
            _copy(entry, c + (d * n_images + e) * LANES)
            _copy(entry, c + (e * n_images + d) * LANES)
    _invert(c, n_images)


def covariance_gradient(
    const float[:, :, :, ::1] values not None,
    float floor,
    float[:, :, :, ::1] residual not None,
    float[:, :, :, ::1] precision not None,
):
    """Add the slope of (log det C - sum of log C_dd) / 2 a pixel, and C's inverse."""
    cdef Py_ssize_t n_blocks = values.shape[0], n_images = values.shape[1]
    cdef Py_ssize_t n_pixels = values.shape[2], size = n_pixels * LANES, block, d, e, p, l
    _require(values.shape[3] == LANES and floor > 0, "values")
    _require_shape(residual.shape, (n_blocks, n_images, n_pixels, LANES), "residual")
    _require_shape(precision.shape, (n_blocks, n_images, n_images, LANES), "precision")
    cdef _Scratch scratch = _Scratch(n_images * (size + LANES + n_images * LANES))
    cdef float *centred = scratch.data
    cdef float *variances = centred + n_images * size
    cdef float *inverse = variances + n_images * LANES
    cdef float *row
    cdef float *out
    cdef float total[LANES]
    with nogil:
        for block in range(n_blocks):
            _window_precision(
                &values[block, 0, 0, 0], n_images, n_pixels, floor, centred, variances, inverse
            )
            out = &precision[block, 0, 0, 0]
            for l in range(n_images * n_images * LANES):
                out[l] += inverse[l]
            for d in range(n_images):
                row = inverse + d * n_images * LANES
                for l in range(LANES):
                    row[d * LANES + l] -= <float>1 / variances[d * LANES + l]
                for p in range(n_pixels):
                    out = &residual[block, d, p, 0]
                    _copy(out, total)
                    for e in range(n_images):
                        for l in range(LANES):
                            total[l] += row[e * LANES + l] * centred[e * size + p * LANES + l]
                    _copy(total, out)
