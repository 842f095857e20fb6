# Dense noise: a robust step that makes it nearly Gaussian, and Wiener shrinkage of Haar details.

def median_planes(
    const float[:, :, ::1] image not None,
    float[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """The 3 x 3 median of each plane, smoothed by the 3 x 3 binomial."""
    _require_shape(out.shape, _shape(image.shape), "out")
    cdef _Tiles tiles = _Tiles.over(image.shape, True, 2, 4, part, parts)
    cdef Py_ssize_t n = tiles.size, s = tiles.stride[1], index, i
    cdef float *x = tiles.buffer(0)
    cdef float *low = tiles.buffer(1)
    cdef float *middle = tiles.buffer(2)
    cdef float *high = tiles.buffer(3)
    cdef float a, b, c
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            tiles.load(&image[0, 0, 0], x)
            for i in range(n):  # sort each column of three
                a, b, c = x[i - s], x[i], x[i + s]
                low[i], high[i] = _min(_min(a, b), c), _max(_max(a, b), c)
                middle[i] = _median(a, b, c)
            for i in range(n):
                a, c = _max(_max(low[i - 1], low[i]), low[i + 1]), _min(high[i - 1], high[i])
                b = _median(middle[i - 1], middle[i], middle[i + 1])
                x[i] = _median(a, b, _min(c, high[i + 1]))
            tiles.filter(x, _BINOMIAL3, 3, x)
            tiles.store(x, &out[0, 0, 0])


cdef inline float _median(float a, float b, float c) noexcept nogil:
    return _max(_min(a, b), _min(_max(a, b), c))


cdef void _haar(
    _Tiles tiles, const float *tile, Py_ssize_t band, Py_ssize_t shift, float *out
) noexcept nogil:
    """One undecimated band, whose bits say which axes are differenced. -shift is the adjoint."""
    cdef const float *rows[8]
    cdef float taps[8]
    cdef Py_ssize_t n_corners = 8 >> tiles.first_axis, reach = 0, corner, bit
    for bit in range(3 - tiles.first_axis):
        reach += max(shift, -shift) * tiles.stride[2 - bit]
    for corner in range(n_corners):
        rows[corner], taps[corner] = tile + (reach if shift < 0 else 0), <float>1 / n_corners
        for bit in range(3 - tiles.first_axis):
            if corner >> bit & 1:
                rows[corner] += shift * tiles.stride[2 - bit]
                taps[corner] *= -1 if band >> bit & 1 else 1
    _weighted_rows(rows, taps, n_corners, tiles.size - reach, out + (reach if shift < 0 else 0))


def haar_noise(
    const float[:, :, ::1] level not None,
    const float[:, :, ::1] below,
    Py_ssize_t shift,
    float variance,
    float[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """The noise in one level of an undecimated Haar transform, whose taps lie `shift` apart.

    Of each detail, it is the share `variance` over the local mean square. The noise found `below`,
    in the next level, is added. That level is the mean of the taps, centred on a whole pixel.
    """
    _require_shape(out.shape, _shape(level.shape), "out")
    cdef bint deeper = below is not None
    if deeper:
        _require_shape(below.shape, _shape(level.shape), "below")
    _require(0 < shift <= (8 if level.shape[0] == 1 else 2), "shift")
    cdef _Tiles tiles = _Tiles.over(level.shape, False, 3 * shift, 4, part, parts)
    cdef Py_ssize_t n = tiles.size, index, band, i, back = 0
    cdef float *x = tiles.buffer(0)
    cdef float *detail = tiles.buffer(1)
    cdef float *work = tiles.buffer(2)
    cdef float *noise = tiles.buffer(3)
    for i in range(tiles.first_axis, 3):
        back += shift // 2 * tiles.stride[i]
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            memset(noise, 0, n * sizeof(float))
            if deeper:
                tiles.load(&below[0, 0, 0], x)
                memcpy(work, x + back, (n - back) * sizeof(float))
                _haar(tiles, work, 0, -shift, noise)
            tiles.load(&level[0, 0, 0], x)
            for band in range(1, 8 >> tiles.first_axis):
                _haar(tiles, x, band, shift, detail)
                _multiply(detail, detail, n, work)
                tiles.mean(work, 5, work, shift)
                for i in range(n):
                    detail[i] *= variance / _max(work[i], variance)
                _haar(tiles, detail, band, -shift, work)
                for i in range(n):
                    noise[i] += work[i]
            tiles.store(noise, &out[0, 0, 0])
