# The formation model I = beta F + alpha + noise, fitted in every window of an image.

def sage_step(
    const float[:, :, :, ::1] sources not None,
    const float[:, :, ::1] fused not None,
    const float[:, :, ::1] previous not None,
    const float[::1] gains not None,
    float momentum,
    Py_ssize_t side,
    float floor,
    float[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Update beta, then alpha, then F, for values from 0 to 255.

    In a window, beta's sign is that of cov(I, F), and its size is the source's share of
    its gain times ((var I + floor) / (var(I - sign F) + floor))^2, which is how much of it F
    explains. The new F is the mean of what the windows that cover a pixel predict for it.
    """
    cdef Py_ssize_t n_sources = sources.shape[0]
    cdef tuple shape = _shape(out.shape)
    _require_shape(sources.shape, (n_sources,) + shape, "sources")
    _require_shape(fused.shape, shape, "fused")
    _require_shape(previous.shape, shape, "previous")
    _require_shape(gains.shape, (n_sources,), "gains")
    _require(side % 2 == 1 and 0 < side <= WIDEST_TAPS, "window")
    cdef _Tiles tiles = _Tiles.over(out.shape, False, side - 1, 2 * n_sources + 7, part, parts)
    cdef Py_ssize_t n = tiles.size, index, d, i
    cdef float *f = tiles.buffer(0)
    cdef float *f_mean = tiles.buffer(1)
    cdef float *f_variance = tiles.buffer(2)
    cdef float *mean = tiles.buffer(3)
    cdef float *square = tiles.buffer(4)
    cdef float *weights = tiles.buffer(5)
    cdef float *explained = tiles.buffer(6)
    cdef float *source
    cdef float *beta
    cdef float variance, covariance, w, gain
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            tiles.load(&fused[0, 0, 0], f)
            tiles.load(&previous[0, 0, 0], square)
            for i in range(n):
                f[i] += momentum * (f[i] - square[i])
                square[i] = f[i] * f[i]
                weights[i] = explained[i] = 0
            tiles.mean(f, side, f_mean)
            tiles.mean(square, side, f_variance)
            for i in range(n):
                f_variance[i] = _max(f_variance[i] - f_mean[i] * f_mean[i], 0)
            for d in range(n_sources):
                source, beta = tiles.buffer(7 + 2 * d), tiles.buffer(8 + 2 * d)
                gain = gains[d]
                tiles.load(&sources[d, 0, 0, 0], source)
                for i in range(n):
                    square[i], beta[i] = source[i] * source[i], source[i] * f[i]
                tiles.mean(source, side, mean)
                tiles.mean(square, side, square)
                tiles.mean(beta, side, beta)
                for i in range(n):
                    variance = _max(square[i] - mean[i] * mean[i], 0)
                    covariance = beta[i] - mean[i] * f_mean[i]
                    w = _max(variance + f_variance[i] - <float>2 * fabsf(covariance), 0)
                    w = (variance + floor) / (w + floor)
                    w *= w * gain
                    weights[i] += w
                    beta[i] = -w if covariance < 0 else w
                    explained[i] += beta[i] * mean[i]
            for i in range(n):
                weights[i] = <float>1 / weights[i]
                f[i] = f_mean[i] - explained[i] * weights[i]
            tiles.mean(f, side, f)
            for d in range(n_sources):
                source, beta = tiles.buffer(7 + 2 * d), tiles.buffer(8 + 2 * d)
                _multiply(beta, weights, n, mean)
                tiles.mean(mean, side, mean)
                for i in range(n):
                    f[i] += mean[i] * source[i]
            for i in range(n):
                f[i] = _clip(f[i], 0, 255)
            tiles.store(f, &out[0, 0, 0])
