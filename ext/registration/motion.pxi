# From residuals and precisions to gradients and Hessians in the motion parameters.
# `jacobian` is [block][1 + window axis][axis][parameter][lane]: the Jacobian at a window's centre,
# then its change per sample along each axis.

cdef struct Windows:
    Py_ssize_t n_blocks, n_images, ndim, n_pixels, n_parameters, side


cdef Windows _measure(
    const float[:, :, :, :, ::1] gradients, const float[:, :, :, :, ::1] jacobian
) except *:
    cdef Windows w
    w.n_blocks, w.n_images, w.ndim = gradients.shape[0], gradients.shape[1], gradients.shape[2]
    w.n_pixels, w.n_parameters = gradients.shape[3], jacobian.shape[3]
    w.side = _window_side(w.n_pixels, w.ndim)
    _require(gradients.shape[4] == LANES and w.n_images > 0, "gradients")
    _require_shape(
        jacobian.shape, (w.n_blocks, w.ndim + 1, w.ndim, w.n_parameters, LANES), "jacobian"
    )
    return w


cdef _Scratch _offsets(Windows w):
    """[pixel][3]: each pixel's position from the window's centre."""
    cdef _Scratch table = _Scratch(3 * w.n_pixels)
    cdef Py_ssize_t p, axis, rest
    for p in range(w.n_pixels):
        rest = p
        for axis in range(w.ndim - 1, -1, -1):
            table.data[3 * p + axis] = rest % w.side - w.side // 2
            rest //= w.side
    return table


cdef inline void _slopes_of(
    Windows w, Py_ssize_t ndim, const float *gradients, const float *jacobian,
    const float *offsets, Py_ssize_t step, Py_ssize_t used, float *slopes,
) noexcept nogil:
    cdef Py_ssize_t m = w.n_parameters, i, p, k, d, a, b, l
    cdef const float *row
    cdef float here[3][LANES]
    cdef float total[LANES]
    for k in range(m):
        for i in range(used):
            p = i * step
            for a in range(ndim):
                _copy(jacobian + (a * m + k) * LANES, here[a])
                for b in range(ndim):
                    row = jacobian + (((b + 1) * ndim + a) * m + k) * LANES
                    for l in range(LANES):
                        here[a][l] += offsets[3 * p + b] * row[l]
            for d in range(w.n_images):
                _fill(total, 0)
                for a in range(ndim):
                    row = gradients + ((d * ndim + a) * w.n_pixels + p) * LANES
                    for l in range(LANES):
                        total[l] += here[a][l] * row[l]
                _copy(total, slopes + ((d * m + k) * used + i) * LANES)


cdef void _slopes(
    Windows w, const float *gradients, const float *jacobian, const float *offsets,
    Py_ssize_t step, Py_ssize_t used, float *slopes,
) noexcept nogil:
    """[image][parameter][pixel][lane]: centred derivatives of every `step`-th value."""
    cdef Py_ssize_t i
    if w.ndim == 2:  # a constant lets the compiler unroll the loops over the axes
        _slopes_of(w, 2, gradients, jacobian, offsets, step, used, slopes)
    else:
        _slopes_of(w, 3, gradients, jacobian, offsets, step, used, slopes)
    for i in range(w.n_images * w.n_parameters):
        _centre(slopes + i * used * LANES, used, slopes + i * used * LANES)


cdef void _unpack(const float *triangle, double scale, double[:, ::1] out) noexcept nogil:
    """Add up the lanes of a packed lower triangle, into a symmetric matrix."""
    cdef Py_ssize_t i, j
    for i in range(out.shape[0]):
        for j in range(i + 1):
            out[i, j] = out[j, i] = scale * _total(triangle)
            triangle += LANES


def motion_gradients(
    const float[:, :, :, :, ::1] gradients not None,
    const float[:, :, :, :, ::1] jacobian not None,
    const float[:, :, :, ::1] residual not None,
    const float[:, :, ::1] valid not None,
    float[:, :, :, ::1] out not None,
):
    """[image][parameter][block][lane]: the slope of each window's cost.

    Moving all images together changes nothing but the window's content, so the mean over the
    images that it holds is removed.
    """
    cdef Windows w = _measure(gradients, jacobian)
    cdef Py_ssize_t ndim = w.ndim, m = w.n_parameters, n_local = (ndim + 1) * ndim
    _require_shape(residual.shape, (w.n_blocks, w.n_images, w.n_pixels, LANES), "residual")
    _require_shape(valid.shape, (w.n_blocks, w.n_images, LANES), "valid")
    _require_shape(out.shape, (w.n_images, m, w.n_blocks, LANES), "out")
    cdef _Scratch table = _offsets(w)
    cdef float moments[12][LANES]  # [1 + window axis][axis]
    cdef float plain[LANES]
    cdef float first[LANES]
    cdef float second[LANES]
    cdef float third[LANES]
    cdef float total[LANES]
    cdef float count[LANES]
    cdef const float *r
    cdef const float *g
    cdef const float *at
    cdef float *slope
    cdef float product
    cdef Py_ssize_t block, d, a, p, k, l
    with nogil:
        for block in range(w.n_blocks):
            _fill(count, 1e-20)
            for d in range(w.n_images):
                r = &residual[block, d, 0, 0]
                for a in range(ndim):
                    g = &gradients[block, d, a, 0, 0]
                    _fill(plain, 0)
                    _fill(first, 0)
                    _fill(second, 0)
                    _fill(third, 0)
                    for p in range(w.n_pixels):
                        at = table.data + 3 * p
                        for l in range(LANES):
                            product = r[p * LANES + l] * g[p * LANES + l]
                            plain[l] += product
                            first[l] += product * at[0]
                            second[l] += product * at[1]
                            third[l] += product * at[2]
                    _copy(plain, moments[a])
                    _copy(first, moments[ndim + a])
                    _copy(second, moments[2 * ndim + a])
                    _copy(third, moments[3 * ndim + a])
                for k in range(m):
                    _fill(total, 0)
                    for a in range(n_local):
                        g = &jacobian[block, a // ndim, a % ndim, k, 0]
                        for l in range(LANES):
                            total[l] += moments[a][l] * g[l]
                    _copy(total, &out[d, k, block, 0])
                for l in range(LANES):
                    count[l] += valid[block, d, l]
            for k in range(m):
                _fill(total, 0)
                for d in range(w.n_images):
                    slope = &out[d, k, block, 0]
                    for l in range(LANES):
                        total[l] += slope[l]
                for d in range(w.n_images):
                    slope, r = &out[d, k, block, 0], &valid[block, d, 0]
                    for l in range(LANES):
                        slope[l] -= r[l] * total[l] / count[l]


def motion_hessian(
    const float[:, :, :, :, ::1] gradients not None,
    const float[:, :, :, :, ::1] jacobian not None,
    const float[:, :, :, ::1] precision not None,
    Py_ssize_t step,
    double[:, ::1] out not None,
):
    """The Gauss-Newton matrix over (image, parameter), estimated from every `step`-th pixel."""
    cdef Windows w = _measure(gradients, jacobian)
    cdef Py_ssize_t m = w.n_parameters, n = w.n_images * m, block, d, e, i, j, l
    _require(step > 0, "step")
    _require_shape(precision.shape, (w.n_blocks, w.n_images, w.n_images, LANES), "precision")
    _require_shape(out.shape, (n, n), "out")
    cdef Py_ssize_t used = (w.n_pixels - 1) // step + 1, size = used * LANES
    cdef _Scratch table = _offsets(w), slopes = _Scratch(n * size)
    cdef _Scratch triangle = _Scratch(n * (n + 1) // 2 * LANES)
    cdef float product[LANES]
    cdef float weight[LANES]
    cdef float *total
    with nogil:
        for block in range(w.n_blocks):
            _slopes(
                w, &gradients[block, 0, 0, 0, 0], &jacobian[block, 0, 0, 0, 0], table.data, step,
                used, slopes.data,
            )
            total = triangle.data
            for i in range(n):
                d = i // m
                for e in range(d + 1):
                    _copy(&precision[block, d, e, 0], weight)
                    for j in range(e * m, min(e * m + m, i + 1)):
                        _dot(slopes.data + i * size, slopes.data + j * size, used, product)
                        for l in range(LANES):
                            total[l] += weight[l] * product[l]
                        total += LANES
        _unpack(triangle.data, <double>w.n_pixels / used, out)


def covariance_correction(
    const float[:, :, :, ::1] values not None,
    const float[:, :, :, :, ::1] gradients not None,
    const float[:, :, :, :, ::1] jacobian not None,
    float floor,
    double[:, ::1] out not None,
):
    """What the local term's Hessian between two images loses because C follows the motion.

    With P the inverse of C, and B the products of the values with the slopes, the entry for
    parameters i and j of images d and e is (P_de B_i' P B_j + (P B_i)_e (P B_j)_d) / pixels.
    """
    cdef Windows w = _measure(gradients, jacobian)
    cdef Py_ssize_t m = w.n_parameters, n = w.n_images * m, size = w.n_pixels * LANES
    cdef Py_ssize_t row = w.n_images * LANES, block, d, e, i, j, l
    _require_shape(values.shape, (w.n_blocks, w.n_images, w.n_pixels, LANES), "values")
    _require_shape(out.shape, (n, n), "out")
    cdef _Scratch table = _offsets(w), triangle = _Scratch(n * (n + 1) // 2 * LANES)
    cdef _Scratch scratch = _Scratch((n + w.n_images) * size + (1 + w.n_images + 2 * n) * row)
    cdef float *slopes = scratch.data
    cdef float *centred = slopes + n * size
    cdef float *variances = centred + w.n_images * size
    cdef float *inverse = variances + row
    cdef float *change = inverse + w.n_images * row
    cdef float *pulled = change + n * row
    cdef float *total
    cdef float product[LANES]
    with nogil:
        for block in range(w.n_blocks):
            _window_precision(
                &values[block, 0, 0, 0], w.n_images, w.n_pixels, floor, centred, variances, inverse
            )
            _slopes(
                w, &gradients[block, 0, 0, 0, 0], &jacobian[block, 0, 0, 0, 0], table.data, 1,
                w.n_pixels, slopes,
            )
            for i in range(n):
                for e in range(w.n_images):
                    total = change + i * row + e * LANES
                    _dot(centred + e * size, slopes + i * size, w.n_pixels, total)
                for e in range(w.n_images):
                    total = pulled + i * row + e * LANES
                    _dot(inverse + e * row, change + i * row, w.n_images, total)
                d, total = i // m, triangle.data + i * (i + 1) // 2 * LANES
                for e in range(d):
                    for j in range(e * m, e * m + m):
                        _dot(change + i * row, pulled + j * row, w.n_images, product)
                        for l in range(LANES):
                            product[l] = (
                                product[l] * inverse[d * row + e * LANES + l]
                                + pulled[i * row + e * LANES + l] * pulled[j * row + d * LANES + l]
                            )
                        for l in range(LANES):
                            total[j * LANES + l] += product[l]
        _unpack(triangle.data, 1.0 / w.n_pixels, out)
