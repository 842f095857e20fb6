# The formation model I = beta F + alpha + noise, fitted in every window of an image.

cdef inline void _sum_along(
    const float *x, Py_ssize_t side, Py_ssize_t n, float *out
) noexcept nogil:
    """The sum over `side` values about each. It reads beyond both ends."""
    cdef Py_ssize_t i, k
    if side == 5:
        for i in range(n):
            out[i] = (x[i - 2] + x[i + 2]) + (x[i - 1] + x[i + 1]) + x[i]
        return
    for i in range(n):
        out[i] = (x[i - 1] + x[i + 1]) + x[i]
    for k in range(2, side // 2 + 1):
        for i in range(n):
            out[i] += x[i - k] + x[i + k]


cdef inline void _sum_rows(
    const float *a, const float *b, const Py_ssize_t *rows, Py_ssize_t n_rows, Py_ssize_t n,
    bint products, float *out,
) noexcept nogil:
    """Over the rows at these offsets, the sums of a, a * a and perhaps a * b, `n` apart."""
    cdef float plain[LANES]
    cdef float square[LANES]
    cdef float product[LANES]
    cdef Py_ssize_t i, r, at, l
    for i in range(n // LANES):
        _fill(plain, 0)
        _fill(square, 0)
        _fill(product, 0)
        for r in range(n_rows):
            at = rows[r] + i * LANES
            for l in range(LANES):
                plain[l] += a[at + l]
                square[l] += a[at + l] * a[at + l]
                if products:
                    product[l] += a[at + l] * b[at + l]
        _copy(plain, out + i * LANES)
        _copy(square, out + n + i * LANES)
        if products:
            _copy(product, out + 2 * n + i * LANES)


cdef void _sum_across(
    const float *a, const float *b, const Py_ssize_t *rows, Py_ssize_t n_rows, Py_ssize_t n,
    bint products, float *out,
) noexcept nogil:
    if n_rows == 5:  # with a constant, the loop over the rows costs nothing
        _sum_rows(a, b, rows, 5, n, products, out)
    elif n_rows == 9:
        _sum_rows(a, b, rows, 9, n, products, out)
    else:
        _sum_rows(a, b, rows, n_rows, n, products, out)


cdef void _fit_row(
    _Tiles tiles, Py_ssize_t at, const Py_ssize_t *rows, Py_ssize_t n_rows, Py_ssize_t side,
    const float *gains, Py_ssize_t n_sources, float floor, float *work,
) noexcept nogil:
    """Fit the windows along one row, and keep the sums of their betas and alphas about each pixel.

    Buffer 0 is F and 1 takes the alphas. Then come each source and its betas.
    """
    cdef Py_ssize_t n = tiles.stride[1], d, i
    cdef float *across = work
    cdef float *own = across + 3 * n + LANES
    cdef float *fused = own + 3 * n + LANES
    cdef float *weights = fused + 2 * n + LANES
    cdef float *explained = weights + n + LANES
    cdef float *betas = explained + n + LANES
    cdef float *beta
    cdef const float *f = tiles.buffer(0) + at
    cdef float share = <float>1 / (n_rows * side), mean, variance, covariance, w, gain
    _sum_across(f, f, rows, n_rows, n, False, across)
    _sum_along(across, side, 2 * n, fused)
    for i in range(n):
        mean = fused[i] * share
        fused[i], fused[n + i] = mean, _max(fused[n + i] * share - mean * mean, 0)
        weights[i] = explained[i] = 0
    for d in range(n_sources):
        _sum_across(tiles.buffer(2 + 2 * d) + at, f, rows, n_rows, n, True, across)
        _sum_along(across, side, 3 * n, own)
        beta, gain = betas + d * n, gains[d]
        for i in range(n):
            mean = own[i] * share
            variance = _max(own[n + i] * share - mean * mean, 0)
            covariance = own[2 * n + i] * share - mean * fused[i]
            w = _max(variance + fused[n + i] - <float>2 * fabsf(covariance), 0)
            w = (variance + floor) / (w + floor)
            w *= w * gain
            weights[i] += w
            w = -w if covariance < 0 else w
            beta[i] = w
            explained[i] += w * mean
    for i in range(n):
        weights[i] = <float>1 / weights[i]
        explained[i] = fused[i] - explained[i] * weights[i]
    _sum_along(explained, side, n, tiles.buffer(1) + at)
    for d in range(n_sources):
        _multiply(betas + d * n, weights, n, across)
        _sum_along(across, side, n, tiles.buffer(3 + 2 * d) + at)


cdef inline void _add_rows(
    const float *x, const Py_ssize_t *rows, Py_ssize_t n_rows, Py_ssize_t n, float *out
) noexcept nogil:
    cdef const float *a = x + rows[0]
    cdef const float *b = x + rows[min(1, n_rows - 1)]
    cdef float twice = 1 if n_rows > 1 else 0
    cdef Py_ssize_t r, i
    for i in range(n):
        out[i] = a[i] + twice * b[i]
    for r in range(2, n_rows):
        a = x + rows[r]
        for i in range(n):
            out[i] += a[i]


cdef void _predict_row(
    _Tiles tiles, Py_ssize_t at, const Py_ssize_t *rows, Py_ssize_t n_rows, Py_ssize_t side,
    Py_ssize_t n_sources, float *work, float *out,
) noexcept nogil:
    """The mean of what the windows in these rows predict for one row of F."""
    cdef Py_ssize_t n = tiles.stride[1], d, i
    cdef float share = <float>1 / (n_rows * side)
    cdef const float *source
    _add_rows(tiles.buffer(1) + at, rows, n_rows, n, out)
    for d in range(n_sources):
        source = tiles.buffer(2 + 2 * d) + at
        _add_rows(source + tiles.pitch, rows, n_rows, n, work)
        for i in range(n):
            out[i] += work[i] * source[i]
    for i in range(n):
        out[i] = _clip(out[i] * share, 0, 255)


def sage_step(
    const float[:, :, :, ::1] sources not None,
    const float[:, :, ::1] fused not None,
    const float[:, :, ::1] previous not None,
    const float[::1] gains not None,
    float momentum,
    Py_ssize_t side,
    float floor,
    bint odd,
    float[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Update beta, then alpha, then F, for values from 0 to 255.

    In a window, beta's sign is that of cov(I, F), and its size is the source's share of
    its gain times ((var I + floor) / (var(I - sign F) + floor))^2, which is how much of it F
    explains. The new F is the mean of what the windows that cover a pixel predict for it. There
    are windows on every second row: where z + y is `odd`, or else even.
    """
    cdef Py_ssize_t n_sources = sources.shape[0]
    cdef tuple shape = _shape(out.shape)
    _require_shape(sources.shape, (n_sources,) + shape, "sources")
    _require_shape(fused.shape, shape, "fused")
    _require_shape(previous.shape, shape, "previous")
    _require_shape(gains.shape, (n_sources,), "gains")
    _require(side % 2 == 1 and 1 < side <= WIDEST_TAPS, "window")
    cdef _Tiles tiles = _Tiles.over(out.shape, False, side - 1, 2 * n_sources + 2, part, parts)
    cdef _Scratch scratch = _Scratch((n_sources + 10) * tiles.stride[1] + 8 * LANES)
    cdef float *f = tiles.buffer(0)
    cdef float *work = scratch.data + LANES
    cdef Py_ssize_t reach = side // 2, deep = 0 if tiles.first_axis else reach
    cdef Py_ssize_t index, d, i, z, y, at
    # The offsets of a window's rows: all of them, then those an even and an odd number away.
    cdef Py_ssize_t rows[3][WIDEST_TAPS * WIDEST_TAPS]
    cdef Py_ssize_t[3] counts = [0, 0, 0]
    for z in range(-deep, deep + 1):
        for y in range(-reach, reach + 1):
            for i in (0, 1 + (z + y & 1)):
                rows[i][counts[i]] = z * tiles.stride[0] + y * tiles.stride[1]
                counts[i] += 1
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            tiles.load(&fused[0, 0, 0], f)
            tiles.load(&previous[0, 0, 0], tiles.buffer(2))
            _extrapolate(f, tiles.buffer(2), momentum, tiles.size)
            for d in range(n_sources):
                tiles.load(&sources[d, 0, 0, 0], tiles.buffer(2 + 2 * d))
            for z in range(tiles.start[0] - deep, tiles.stop[0] + deep):
                for y in range(tiles.start[1] - reach, tiles.stop[1] + reach):
                    if z + y & 1 == odd:
                        at = tiles.row(f, z, y) - f - tiles.halo[2]
                        _fit_row(
                            tiles, at, rows[0], counts[0], side, &gains[0], n_sources, floor, work
                        )
            for z in range(tiles.start[0], tiles.stop[0]):
                for y in range(tiles.start[1], tiles.stop[1]):
                    at, i = tiles.row(f, z, y) - f - tiles.halo[2], 1 + (z + y + odd & 1)
                    _predict_row(tiles, at, rows[i], counts[i], side, n_sources, work, f + at)
            tiles.store(f, &out[0, 0, 0])


cdef inline void _extrapolate(
    float *f, const float *previous, float momentum, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        f[i] += momentum * (f[i] - previous[i])
