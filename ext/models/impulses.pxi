# Impulse noise as a mixture: a Student-t about what the neighbours predict, point masses at black
# and white, and a uniform. Volumes are treated plane by plane.

cdef struct Range:
    float low, high
    float level  # one of 255 grey levels


cdef inline void _order(float *a, float *b) noexcept nogil:
    a[0], b[0] = _min(a[0], b[0]), _max(a[0], b[0])


cdef void _neighbours(
    const float *pixels, Py_ssize_t stride, Py_ssize_t n, float *median, float *low, float *high
) noexcept nogil:
    """The median, second lowest and second highest of each pixel's eight neighbours."""
    cdef float a, b, c, d, e, f, g, h
    cdef Py_ssize_t i
    for i in range(n):
        a, b, c = pixels[i - stride - 1], pixels[i - stride], pixels[i - stride + 1]
        d, e = pixels[i - 1], pixels[i + 1]
        f, g, h = pixels[i + stride - 1], pixels[i + stride], pixels[i + stride + 1]
        _sort_four(&a, &b, &c, &d)
        _sort_four(&e, &f, &g, &h)
        # Against the other four reversed, the minima are the lower half and the maxima the upper.
        _order(&a, &h)
        _order(&b, &g)
        _order(&c, &f)
        _order(&d, &e)
        _sort_four(&a, &b, &c, &d)
        _sort_four(&e, &f, &g, &h)
        median[i], low[i], high[i] = <float>0.5 * (d + e), b, g


cdef inline void _sort_four(float *a, float *b, float *c, float *d) noexcept nogil:
    _order(a, b)
    _order(c, d)
    _order(a, c)
    _order(b, d)
    _order(b, c)


cdef inline bint _saturated(float value, Range span) noexcept nogil:
    return (value <= span.low) | (value >= span.high)


cdef inline float _inlier(float value, float expected, float spread, Range span) noexcept nogil:
    """The Student-t (4) probability of this grey level, or of the tail if it is saturated."""
    cdef float scale = spread + span.level
    cdef float z = _min(fabsf(value - expected) / scale, 1e5)
    cdef float q = <float>1 / sqrtf(<float>4 + z * z), rest = <float>1 - z * q
    cdef float tail = rest * rest * (<float>3 - rest) * <float>0.25
    cdef float density = <float>12 * (q * q) * (q * q) * q * span.level / scale
    return tail if _saturated(value, span) else density


cdef inline float _restored(
    float value, float expected, float spread, Range span, float extreme, float uniform,
    float otherwise,
) noexcept nogil:
    """The value, moved toward what is expected by the posterior that it is an impulse."""
    cdef float outlier = uniform / <float>256
    outlier += <float>0.5 * extreme if _saturated(value, span) else <float>0
    cdef float inlier = (<float>1 - extreme - uniform) * _inlier(value, expected, spread, span)
    inlier += <float>1e-30
    cdef float restored = expected + inlier / (inlier + outlier) * (value - expected)
    restored = restored if outlier > 0 else value
    return restored if _finite(restored + spread) else otherwise


cdef Range _range(float low, float high) except *:
    _require(high > low, "range of values")
    return Range(low, high, (high - low) / 255)


def impulse_rates(const float[:, :, ::1] image not None, float low, float high, Py_ssize_t n_runs):
    """Fit the shares of saturated and of uniform impulses, by EM on runs of 64 pixels."""
    cdef Range span = _range(low, high)
    cdef Py_ssize_t width = image.shape[2], rows = image.shape[1] - 2
    if rows < 1 or width < 3 or image.shape[0] < 1 or n_runs < 1:
        return 0.0, 0.0
    cdef Py_ssize_t length = min(<Py_ssize_t>STRIP, width - 2), size = n_runs * STRIP
    cdef _Scratch scratch = _Scratch(3 * size)
    cdef float *likelihood = scratch.data
    cdef float *saturated = likelihood + size
    cdef float *used = saturated + size
    cdef float median[STRIP]
    cdef float lower[STRIP]
    cdef float upper[STRIP]
    cdef float first[LANES]
    cdef float second[LANES]
    cdef const float *pixels
    cdef float extreme = 0.01, uniform = 0.01, point, flat, rest, share
    cdef double count
    cdef Py_ssize_t run, row, vector, i, l, _
    cdef bint usable
    with nogil:
        for run in range(n_runs):
            row = image.shape[0] * rows * run // n_runs
            i = (run * 40503 % 65536) * (width - 1 - length) // 65536  # the golden ratio
            pixels = &image[row // rows, 1 + row % rows, 1 + i]
            _neighbours(pixels, width, length, median, lower, upper)
            for i in range(length):
                # Beside saturated areas, a saturated pixel says nothing about impulses.
                usable = (lower[i] > span.low) & (upper[i] < span.high) & _finite(pixels[i])
                share = _inlier(pixels[i], median[i], <float>0.3 * (upper[i] - lower[i]), span)
                likelihood[run * STRIP + i] = share if usable else <float>1
                saturated[run * STRIP + i] = <float>0.5 if _saturated(pixels[i], span) else <float>0
                used[run * STRIP + i] = <float>1 if usable else <float>0
        _dot(used, used, size // LANES, first)
        count = _total(first)
        for _ in range(20 if count >= 64 else 0):
            _fill(first, 0)
            _fill(second, 0)
            flat, rest = uniform / 256, 1 - extreme - uniform
            for vector in range(size // LANES):
                i = vector * LANES
                for l in range(LANES):
                    point = extreme * saturated[i + l]
                    share = used[i + l] / (point + flat + rest * likelihood[i + l] + <float>1e-30)
                    first[l] += point * share
                    second[l] += flat * share
            extreme, uniform = _max(_total(first) / count, 1e-9), _max(_total(second) / count, 1e-9)
    if count < 64:
        return 0.0, 0.0
    return extreme, uniform


def remove_impulses(
    const float[:, :, ::1] image not None,
    float low,
    float high,
    float extreme,
    float uniform,
    Py_ssize_t passes,
    float[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Predict by the neighbours' median, then `passes` times more sharply from the result."""
    cdef Range span = _range(low, high)
    _require_shape(out.shape, _shape(image.shape), "out")
    _require(0 <= passes <= 4, "number of passes")
    cdef _Tiles tiles = _Tiles.over(image.shape, True, 1 + 3 * passes, 5, part, parts)
    cdef Py_ssize_t n = tiles.size, s = tiles.stride[1], index, i, _
    cdef float *x = tiles.buffer(0)
    cdef float *y = tiles.buffer(1)
    cdef float *expected = tiles.buffer(2)
    cdef float *a = tiles.buffer(3)
    cdef float *b = tiles.buffer(4)
    cdef float sides, corners, spread
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            tiles.load(&image[0, 0, 0], x)
            _neighbours(x, s, n, expected, a, b)
            for i in range(n):
                spread = <float>0.3 * (b[i] - a[i])
                y[i] = _restored(x[i], expected[i], spread, span, extreme, uniform, x[i])
            for _ in range(passes):
                for i in range(n):
                    sides = (y[i - s] + y[i + s]) + (y[i - 1] + y[i + 1])
                    corners = (y[i - s - 1] + y[i - s + 1]) + (y[i + s - 1] + y[i + s + 1])
                    sides = <float>0.5 * sides - <float>0.25 * corners
                    expected[i] = _min(span.high, _max(span.low, sides))  # NaN stays NaN
                    a[i] = fabsf(y[i] - expected[i])
                tiles.mean(a, 5, b)
                for i in range(n):
                    spread = <float>0.025 * (<float>25 * b[i] - a[i])
                    y[i] = _restored(x[i], expected[i], spread, span, extreme, uniform, y[i])
            tiles.store(y, &out[0, 0, 0])
