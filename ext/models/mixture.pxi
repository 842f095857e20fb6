# The E-step of an elliptical mixture, and the sums that follow from it. Samples are
# [block][dimension][row][lane], and what is known per component is [block][component][row][lane].

cdef struct Batch:
    Py_ssize_t n_blocks, n_dims, n_rows, n_components
    Py_ssize_t pitch  # from one dimension or component to the next


cdef Batch _batch(const float[:, :, :, ::1] samples, const float[:, ::1] means) except *:
    cdef Batch b
    b.n_blocks, b.n_dims, b.n_rows = samples.shape[0], samples.shape[1], samples.shape[2]
    b.n_components, b.pitch = means.shape[0], b.n_rows * LANES
    _require(samples.shape[3] == LANES and b.n_blocks * b.n_rows > 0, "samples")
    _require_shape(means.shape, (b.n_components, b.n_dims), "means")
    return b


cdef int _require_per_component(Batch b, const Py_ssize_t *shape, str name) except -1:
    return _require_shape(shape, (b.n_blocks, b.n_components, b.n_rows, LANES), name)


cdef inline void _gaps(Batch b, const float *x, const float *mean, float *out) noexcept nogil:
    cdef float gap[LANES]
    cdef Py_ssize_t i, l
    for i in range(b.n_dims):
        for l in range(LANES):
            gap[l] = x[i * b.pitch + l] - mean[i]
        _copy(gap, out + i * LANES)


def mixture_distances(
    const float[:, :, :, ::1] samples not None,
    const float[:, ::1] means not None,
    const float[:, :, ::1] whiteners not None,
    float[:, :, :, ::1] out not None,
):
    """Squared Mahalanobis distances |W (x - mean)|^2, for lower triangular W."""
    cdef Batch b = _batch(samples, means)
    _require_shape(whiteners.shape, (b.n_components, b.n_dims, b.n_dims), "whiteners")
    _require_per_component(b, out.shape, "out")
    cdef _Scratch scratch = _Scratch(b.n_dims * LANES)
    cdef float *gaps = scratch.data
    cdef const float *w
    cdef float white[LANES]
    cdef float total[LANES]
    cdef Py_ssize_t block, row, k, i, j, l
    with nogil:
        for block in range(b.n_blocks):
            for row in range(b.n_rows):
                for k in range(b.n_components):
                    _gaps(b, &samples[block, 0, row, 0], &means[k, 0], gaps)
                    _fill(total, 0)
                    for i in range(b.n_dims):
                        w = &whiteners[k, i, 0]
                        _fill(white, 0)
                        for j in range(i + 1):
                            for l in range(LANES):
                                white[l] += w[j] * gaps[j * LANES + l]
                        for l in range(LANES):
                            total[l] += white[l] * white[l]
                    _copy(total, &out[block, k, row, 0])


cdef inline void _student_t(
    const float *d, Py_ssize_t n, double dof, Py_ssize_t ndim, double peak, float *density, float *u
) noexcept nogil:
    cdef float per_dof = <float>(1 / dof), power = <float>((dof + ndim) / 2)
    cdef float offset = <float>peak, top = <float>(1 + ndim / dof), ratio
    cdef Py_ssize_t i
    for i in range(n):
        ratio = <float>1 + d[i] * per_dof
        density[i] = offset - power * _log(ratio)
        u[i] = top / ratio


def student_t_density(
    const float[:, :, ::1] distance2 not None,
    const double[::1] dof not None,
    Py_ssize_t ndim,
    const double[::1] offsets not None,
    float[:, :, ::1] log_density not None,
    float[:, :, ::1] weight not None,
):
    """offset - (dof + ndim) / 2 * log(1 + d^2 / dof), and u = (dof + ndim) / (dof + d^2).

    Arrays are [block][component][sample].
    """
    cdef tuple shape = (distance2.shape[0], dof.shape[0], distance2.shape[2])
    _require_shape(distance2.shape, shape, "distance2")
    _require_shape(log_density.shape, shape, "log_density")
    _require_shape(weight.shape, shape, "weight")
    _require_shape(offsets.shape, shape[1:2], "offsets")
    cdef Py_ssize_t block, k
    with nogil:
        for block in range(distance2.shape[0]):
            for k in range(dof.shape[0]):
                _student_t(
                    &distance2[block, k, 0], distance2.shape[2], dof[k], ndim, offsets[k],
                    &log_density[block, k, 0], &weight[block, k, 0],
                )


def mixture_posterior(
    float[:, :, :, ::1] log_density not None,
    float[:, :, :, ::1] weight not None,
    const float[::1] log_prior not None,
    const float[:, :, ::1] counted not None,
):
    """In place: log densities become responsibilities, and the weights are multiplied by them.

    Both are scaled by `counted`, which is 0 for an absent sample. Returns the log-likelihood.
    """
    cdef Py_ssize_t n_components = log_prior.shape[0], block, row, k, l
    cdef tuple shape = (counted.shape[0], n_components, counted.shape[1], LANES)
    _require(counted.shape[2] == LANES, "counts")
    _require_shape(log_density.shape, shape, "log_density")
    _require_shape(weight.shape, shape, "weight")
    cdef float peak[LANES]
    cdef float total[LANES]
    cdef float value[LANES]
    cdef double likelihood[LANES]
    cdef float *p
    cdef float *u
    cdef const float *count
    cdef float prior
    cdef double summed = 0
    with nogil:
        memset(likelihood, 0, sizeof(likelihood))
        for block in range(counted.shape[0]):
            for row in range(counted.shape[1]):
                _fill(peak, -3e38)
                _fill(total, 0)
                for k in range(n_components):
                    p, prior = &log_density[block, k, row, 0], log_prior[k]
                    for l in range(LANES):
                        peak[l] = _max(p[l] + prior, peak[l])
                for k in range(n_components):
                    p, prior = &log_density[block, k, row, 0], log_prior[k]
                    for l in range(LANES):
                        value[l] = _exp(p[l] + prior - peak[l])
                        total[l] += value[l]
                    _copy(value, p)
                count = &counted[block, row, 0]
                for l in range(LANES):
                    total[l] = _max(total[l], 1)
                    likelihood[l] += count[l] * (peak[l] + _log(total[l]))
                    total[l] = count[l] / total[l]
                for k in range(n_components):
                    p, u = &log_density[block, k, row, 0], &weight[block, k, row, 0]
                    for l in range(LANES):
                        value[l] = p[l] * total[l]
                    _copy(value, p)
                    for l in range(LANES):
                        u[l] *= value[l]
        for l in range(LANES):
            summed += likelihood[l]
    return summed


def mixture_moments(
    const float[:, :, :, ::1] samples not None,
    const float[:, ::1] means not None,
    const float[:, :, :, ::1] responsibilities not None,
    const float[:, :, :, ::1] weights not None,
    double[::1] counts not None,
    double[:, :, ::1] moments not None,
):
    """Per component: the sum of responsibilities, and of weight * y y' for y = [x - mean; 1]."""
    cdef Batch b = _batch(samples, means)
    cdef Py_ssize_t n = b.n_dims + 1, block, k, i, j, l
    _require_per_component(b, responsibilities.shape, "responsibilities")
    _require_per_component(b, weights.shape, "weights")
    _require_shape(counts.shape, (b.n_components,), "counts")
    _require_shape(moments.shape, (b.n_components, n, n), "moments")
    cdef _Scratch scratch = _Scratch((n + 1) * b.pitch + (n * (n + 1) // 2 + 1) * LANES)
    cdef float *y = scratch.data
    cdef float *weighted = y + n * b.pitch
    cdef float *sums = weighted + b.pitch
    cdef float *total
    cdef const float *x
    cdef float product[LANES]
    cdef float mean
    with nogil:
        for l in range(b.pitch):
            y[b.n_dims * b.pitch + l] = 1
        for k in range(b.n_components):
            memset(sums, 0, (n * (n + 1) // 2 + 1) * LANES * sizeof(float))
            for block in range(b.n_blocks):
                for i in range(b.n_dims):
                    x, mean = &samples[block, i, 0, 0], means[k, i]
                    for l in range(b.pitch):
                        y[i * b.pitch + l] = x[l] - mean
                _dot(&responsibilities[block, k, 0, 0], y + b.n_dims * b.pitch, b.n_rows, product)
                for l in range(LANES):
                    sums[l] += product[l]
                total = sums + LANES
                for i in range(n):
                    _multiply(y + i * b.pitch, &weights[block, k, 0, 0], b.pitch, weighted)
                    for j in range(i + 1):
                        _dot(weighted, y + j * b.pitch, b.n_rows, product)
                        for l in range(LANES):
                            total[l] += product[l]
                        total += LANES
            counts[k] = _total(sums)
            _unpack(sums + LANES, 1, moments[k])


def mixture_gradient(
    const float[:, :, :, ::1] samples not None,
    const float[:, ::1] means not None,
    const float[:, :, ::1] precisions not None,
    const float[:, :, :, ::1] weights not None,
    const Py_ssize_t[::1] pixels not None,
    float scale,
    float[:, :, :, ::1] residual not None,
    float[:, :, :, ::1] precision not None,
):
    """Add `scale` times the slope of minus the log-likelihood, and its precision, to windows.

    Row i of the samples is pixel pixels[i] of its window. The precision is spread over all pixels.
    """
    cdef Batch b = _batch(samples, means)
    cdef Py_ssize_t n = b.n_dims, block, row, k, i, j, l
    _require_shape(precisions.shape, (b.n_components, n, n), "precisions")
    _require_per_component(b, weights.shape, "weights")
    _require_shape(pixels.shape, (b.n_rows,), "pixels")
    _require_shape(residual.shape, (b.n_blocks, n, residual.shape[2], LANES), "residual")
    _require_shape(precision.shape, (b.n_blocks, n, n, LANES), "precision")
    for row in range(b.n_rows):
        _require(0 <= pixels[row] < residual.shape[2], "pixels")
    cdef _Scratch scratch = _Scratch(n * LANES)
    cdef float *gaps = scratch.data
    cdef const float *p
    cdef float *out
    cdef float weight[LANES]
    cdef float slope_of[LANES]
    cdef float share[LANES]
    cdef float per_pixel = <float>1 / residual.shape[2], entry
    with nogil:
        for block in range(b.n_blocks):
            for k in range(b.n_components):
                _fill(share, 0)
                for row in range(b.n_rows):
                    _gaps(b, &samples[block, 0, row, 0], &means[k, 0], gaps)
                    p = &weights[block, k, row, 0]
                    for l in range(LANES):
                        weight[l] = scale * p[l]
                        share[l] += per_pixel * weight[l]
                    for i in range(n):
                        p, out = &precisions[k, i, 0], &residual[block, i, pixels[row], 0]
                        _fill(slope_of, 0)
                        for j in range(n):
                            for l in range(LANES):
                                slope_of[l] += p[j] * gaps[j * LANES + l]
                        for l in range(LANES):
                            out[l] += weight[l] * slope_of[l]
                for i in range(n):
                    for j in range(n):
                        out, entry = &precision[block, i, j, 0], precisions[k, i, j]
                        for l in range(LANES):
                            out[l] += entry * share[l]


def mixture_along(
    const float[:, :, :, ::1] samples not None,
    const float[:, ::1] means not None,
    const float[:, :, ::1] precisions not None,
    const float[:, :, :, ::1] weights not None,
    const float[:, :, ::1] direction not None,
    float[:, :, ::1] slope not None,
    float[:, :, ::1] curvature not None,
):
    """Add the two derivatives of EM's cost, as each sample moves in its window's direction."""
    cdef Batch b = _batch(samples, means)
    cdef Py_ssize_t n = b.n_dims, block, row, k, i, j, l
    _require_shape(precisions.shape, (b.n_components, n, n), "precisions")
    _require_per_component(b, weights.shape, "weights")
    _require_shape(direction.shape, (b.n_blocks, n, LANES), "direction")
    _require_shape(slope.shape, (b.n_blocks, b.n_rows, LANES), "slope")
    _require_shape(curvature.shape, (b.n_blocks, b.n_rows, LANES), "curvature")
    cdef _Scratch scratch = _Scratch(2 * n * LANES)
    cdef float *weighted = scratch.data
    cdef float *gaps = weighted + n * LANES
    cdef const float *v
    cdef float *first
    cdef float *second
    cdef float total[LANES]
    cdef float hessian[LANES]
    cdef float entry
    with nogil:
        for block in range(b.n_blocks):
            for k in range(b.n_components):
                for i in range(n):
                    _fill(total, 0)
                    for j in range(n):
                        v, entry = &direction[block, j, 0], precisions[k, i, j]
                        for l in range(LANES):
                            total[l] += entry * v[l]
                    _copy(total, weighted + i * LANES)
                _dot(weighted, &direction[block, 0, 0], n, hessian)
                for row in range(b.n_rows):
                    _gaps(b, &samples[block, 0, row, 0], &means[k, 0], gaps)
                    _dot(weighted, gaps, n, total)
                    v = &weights[block, k, row, 0]
                    first, second = &slope[block, row, 0], &curvature[block, row, 0]
                    for l in range(LANES):
                        first[l] += v[l] * total[l]
                        second[l] += v[l] * hessian[l]
