# The papers' formation model I = beta F + alpha + A, in windows that are laid out as in
# windows.pxi. `joint` is [block][image, then F][pixel][lane].

cdef tuple _formation_shape(
    const float[:, :, :, ::1] joint, const float[:, :, ::1] alpha, const float[:, :, ::1] beta
):
    cdef tuple shape = (joint.shape[0], joint.shape[1] - 1, joint.shape[2], LANES)
    _require(joint.shape[3] == LANES and joint.shape[2] > 0, "windows")
    _require_shape(alpha.shape, (shape[0], shape[1], LANES), "alpha")
    _require_shape(beta.shape, (shape[0], shape[1], LANES), "beta")
    return shape


def formation_residual(
    const float[:, :, :, ::1] joint not None,
    const float[:, :, ::1] alpha not None,
    const float[:, :, ::1] beta not None,
    float[:, :, :, ::1] out not None,
):
    """A = I - beta F - alpha."""
    _require_shape(out.shape, _formation_shape(joint, alpha, beta), "out")
    cdef float offset[LANES]
    cdef float gain[LANES]
    cdef float row[LANES]
    cdef const float *image
    cdef const float *fused
    cdef Py_ssize_t block, d, p, l
    with nogil:
        for block in range(out.shape[0]):
            for d in range(out.shape[1]):
                _copy(&alpha[block, d, 0], offset)
                _copy(&beta[block, d, 0], gain)
                for p in range(out.shape[2]):
                    image, fused = &joint[block, d, p, 0], &joint[block, out.shape[1], p, 0]
                    for l in range(LANES):
                        row[l] = image[l] - gain[l] * fused[l] - offset[l]
                    _copy(row, &out[block, d, p, 0])


cdef inline void _add_scaled(const float *lanes, float factor, float *out) noexcept nogil:
    cdef Py_ssize_t l
    for l in range(LANES):
        out[l] += factor * lanes[l]


cdef inline void _subtract_dot(
    const float *a, const float *b, Py_ssize_t n, float *out
) noexcept nogil:
    cdef float product[LANES]
    _dot(a, b, n, product)
    _add_scaled(product, -1, out)


def formation_fit(
    const float[:, :, :, ::1] joint not None,
    const float[:, :, :, ::1] weights not None,
    const float[:, :, ::1] precisions not None,
    float[:, :, ::1] alpha not None,
    float[:, :, ::1] beta not None,
):
    """SAGE: the best beta of -1, 0 and 1 for each image in turn, with alpha refitted.

    A pixel's precision P is the sum over the components of weight times precision. With s_k the
    window's sum of P F^k, and b_k that of P I F^k, alpha = s_0^-1 (b_0 - s_1 beta). What is left
    of the cost is beta' (s_2 - s_1 s_0^-1 s_1) beta - 2 beta' (b_1 - s_1 s_0^-1 b_0).
    """
    cdef tuple shape = _formation_shape(joint, alpha, beta)
    cdef Py_ssize_t n = shape[1], n_pixels = shape[2], n_components = precisions.shape[0]
    _require_shape(weights.shape, (shape[0], n_components, n_pixels, LANES), "weights")
    _require_shape(precisions.shape, (n_components, n, n), "precisions")
    cdef Py_ssize_t size = n_pixels * LANES, row = n * LANES, block, r, d, e, k, l, _
    cdef _Scratch scratch = _Scratch((n + 3) * size + (4 * n + 3) * row)
    cdef float *centred = scratch.data  # so that single precision is enough
    cdef float *fused = centred + n * size
    cdef float *weighted = fused + size
    cdef float *ones = weighted + size
    cdef float *s = ones + size  # s_0, s_1, s_2, then b_0 and b_1
    cdef float *s1 = s + n * row
    cdef float *s2 = s1 + n * row
    cdef float *b = s2 + n * row
    cdef float *shifts = b + 2 * row  # row d is s_0^-1 times column d of s_1
    cdef float *offsets = shifts + n * row
    cdef float sums[3][LANES]
    cdef float total[LANES]
    cdef const float *weight
    cdef float *gain
    cdef float *entry
    cdef float own, best
    with nogil:
        for l in range(size):
            ones[l] = 1
        for block in range(joint.shape[0]):
            for d in range(n + 1):
                _centre(&joint[block, d, 0, 0], n_pixels, centred + d * size)
            memset(s, 0, (3 * n + 2) * row * sizeof(float))
            for r in range(n_components):
                weight = &weights[block, r, 0, 0]
                _multiply(weight, fused, size, weighted)
                _dot(weight, ones, n_pixels, sums[0])
                _dot(weighted, ones, n_pixels, sums[1])
                _dot(weighted, fused, n_pixels, sums[2])
                for l in range(LANES):
                    sums[0][l] += <float>1e-12  # a window that is not counted has no weight
                for d in range(n):
                    for e in range(n):
                        for k in range(3):
                            entry = s + (k * n + d) * row + e * LANES
                            _add_scaled(sums[k], precisions[r, d, e], entry)
                    for k in range(2):
                        if k == 0:
                            _dot(weight, centred + d * size, n_pixels, total)
                        else:
                            _dot(weighted, centred + d * size, n_pixels, total)
                        for e in range(n):
                            _add_scaled(total, precisions[r, e, d], b + k * row + e * LANES)
            _invert(s, n)
            for d in range(n):
                _dot(s + d * row, b, n, offsets + d * LANES)
                for e in range(n):
                    _dot(s + e * row, s1 + d * row, n, shifts + d * row + e * LANES)
            for d in range(n):
                _subtract_dot(s1 + d * row, offsets, n, b + row + d * LANES)
                for e in range(n):
                    _subtract_dot(s1 + d * row, shifts + e * row, n, s2 + d * row + e * LANES)
            gain = &beta[block, 0, 0]
            for _ in range(2):
                for d in range(n):
                    _fill(gain + d * LANES, 0)
                    _copy(b + row + d * LANES, total)
                    _subtract_dot(s2 + d * row, gain, n, total)
                    for l in range(LANES):
                        own = <float>0.5 * _max(s2[d * row + d * LANES + l], 0)
                        best = <float>1 if total[l] > own else <float>0
                        gain[d * LANES + l] = <float>-1 if total[l] < -own else best
            for d in range(n):
                _copy(offsets + d * LANES, total)
                for e in range(n):
                    for l in range(LANES):
                        total[l] -= shifts[e * row + d * LANES + l] * gain[e * LANES + l]
                for l in range(LANES):  # the means that were taken off
                    own = joint[block, d, 0, l] - centred[d * size + l]
                    best = joint[block, n, 0, l] - fused[l]
                    alpha[block, d, l] = total[l] + own - gain[d * LANES + l] * best
