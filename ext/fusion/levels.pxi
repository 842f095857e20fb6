# Grey levels from 0 to 255: into them, their mean, and sums over them for the metrics.

def to_levels(const pixel_t[::1] values not None, float low, float gain, float[::1] out not None):
    """(value - low) * gain within 0 to 255, or NaN if it is not finite. `out` may be `values`."""
    cdef Py_ssize_t n = values.shape[0], i
    cdef float value
    _require(out.shape[0] == n, "out")
    with nogil:
        for i in range(n):
            value = values[i]
            out[i] = _clip((value - low) * gain, 0, 255) if _finite(value) else <float>NAN


def known_mean(
    const float[:, ::1] sources not None, const float[::1] weights not None,
    float[::1] out not None, Py_ssize_t part, Py_ssize_t parts,
):
    """The weighted mean of the finite values in each column, or NaN."""
    cdef Py_ssize_t count = weights.shape[0], n = out.shape[0], strip, start, size, d, i
    _require_shape(sources.shape, (count, n), "sources")
    _require_part(part, parts)
    cdef Py_ssize_t n_strips = (n + RUN - 1) // RUN
    cdef _Scratch pointers = _Scratch(2 * count)
    cdef const float **rows = <const float **>pointers.data
    cdef float total[RUN]
    cdef float weight[RUN]
    with nogil:
        for strip in range(n_strips * part // parts, n_strips * (part + 1) // parts):
            start = strip * RUN
            size = min(<Py_ssize_t>RUN, n - start)
            for d in range(count):
                rows[d] = &sources[d, start]
            _known_rows(rows, &weights[0], count, size, total, weight)
            for i in range(size):
                out[start + i] = total[i] / weight[i]


def joint_counts(
    const float[::1] first not None, const float[::1] second not None,
    uint32_t[:, ::1] out not None,
):
    """Add to the histogram (k, k) of two images' rounded levels. Missing counts as k - 1."""
    cdef Py_ssize_t n = first.shape[0], strip, start, size, i
    _require(second.shape[0] == n, "images")
    _require(0 < out.shape[0] == out.shape[1] <= 4096, "out")
    cdef int32_t side = out.shape[0]
    cdef int32_t cells[RUN]
    cdef uint32_t *counts = &out[0, 0]
    with nogil:
        for strip in range((n + RUN - 1) // RUN):
            start = strip * RUN
            size = min(<Py_ssize_t>RUN, n - start)
            for i in range(size):
                cells[i] = side * _bin(first[start + i], side) + _bin(second[start + i], side)
            for i in range(size):
                counts[cells[i]] += 1


cdef inline int32_t _bin(float level, int32_t side) noexcept nogil:
    return <int32_t>rintf(_max(_min(level, side - 1), 0))


cdef void _add_known(const float *values, Py_ssize_t n, double *sums) noexcept nogil:
    """Add the sum and the number of the finite ones among up to RUN values."""
    cdef float kept[RUN]
    cdef float total[LANES]
    cdef Py_ssize_t i, l
    cdef int32_t count = 0
    memset(kept, 0, sizeof(kept))
    for i in range(n):
        kept[i] = values[i] if _finite(values[i]) else <float>0
        count += _finite(values[i])
    _fill(total, 0)
    for i in range(RUN // LANES):
        for l in range(LANES):
            total[l] += kept[i * LANES + l]
    sums[0] += _total(total)
    sums[1] += count


def mean_step(const float[:, :, ::1] image not None):
    """The mean length of the steps to the next pixel along each axis, where those are known."""
    cdef Py_ssize_t deep = image.shape[0] > 1, width = image.shape[2] - 1, z, y, strip, n, i
    cdef Py_ssize_t down = image.shape[2], back = deep * image.shape[1] * down
    cdef float lengths[RUN]
    cdef double[2] sums = [0, 0]
    cdef const float *p
    cdef float a, b, c
    with nogil:
        for z in range(image.shape[0] - deep):
            for y in range(image.shape[1] - 1):
                for strip in range((width + RUN - 1) // RUN):
                    p, n = &image[z, y, strip * RUN], min(<Py_ssize_t>RUN, width - strip * RUN)
                    for i in range(n):
                        a, b, c = p[i + 1] - p[i], p[i + down] - p[i], p[i + back] - p[i]
                        lengths[i] = sqrtf(a * a + b * b + c * c)
                    _add_known(lengths, n, sums)
    return sums[0] / max(sums[1], 1)


def inner_mean(const float[:, :, ::1] image not None, Py_ssize_t rim):
    """The mean of the finite pixels, without a rim along each axis that is longer than two."""
    cdef Py_ssize_t[3] low
    cdef Py_ssize_t axis, z, y, strip, width
    cdef double[2] sums = [0, 0]
    for axis in range(3):
        low[axis] = rim if 0 < 2 * rim < image.shape[axis] else 0
    width = image.shape[2] - 2 * low[2]
    with nogil:
        for z in range(low[0], image.shape[0] - low[0]):
            for y in range(low[1], image.shape[1] - low[1]):
                for strip in range((width + RUN - 1) // RUN):
                    _add_known(
                        &image[z, y, low[2] + strip * RUN],
                        min(<Py_ssize_t>RUN, width - strip * RUN), sums,
                    )
    return sums[0] / max(sums[1], 1)


def local_similarity(
    const float[:, :, ::1] first not None, const float[:, :, ::1] second not None,
    const float[::1] taps not None, float[:, :, ::1] out not None, Py_ssize_t part,
    Py_ssize_t parts,
):
    """SSIM in a window of these taps about each pixel.

    It works in the images' sum and difference, whose moments cancel less than their own.
    """
    cdef Py_ssize_t n_taps = taps.shape[0], index, k, i
    _require_shape(second.shape, _shape(first.shape), "second")
    _require_shape(out.shape, _shape(first.shape), "out")
    _require(n_taps % 2 == 1 and n_taps <= WIDEST_TAPS, "taps")
    cdef _Tiles tiles = _Tiles.over(first.shape, False, n_taps // 2, 4, part, parts)
    cdef float *total = tiles.buffer(0)
    cdef float *gap = tiles.buffer(1)
    cdef float *total2 = tiles.buffer(2)
    cdef float *gap2 = tiles.buffer(3)
    cdef float a, b, level, offset, common, apart
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            tiles.load(&first[0, 0, 0], total)
            tiles.load(&second[0, 0, 0], gap)
            for i in range(tiles.size):
                a, b = total[i] + gap[i] - <float>255, total[i] - gap[i]
                total[i], gap[i], total2[i], gap2[i] = a, b, a * a, b * b
            for k in range(4):
                tiles.filter(tiles.buffer(k), &taps[0], n_taps, tiles.buffer(k))
            for i in range(tiles.size):
                a, offset = total[i] + <float>255, gap[i] * gap[i]
                level, apart = a * a + <float>13.005, gap2[i] - offset  # twice Wang's C1
                common = total2[i] - total[i] * total[i] + <float>117.045  # and C2
                total[i] = (
                    (level - offset) * (common - apart) / ((level + offset) * (common + apart))
                )
            tiles.store(total, &out[0, 0, 0])
