# Separable filters over whole images, streamed row by row.

cdef enum:
    STRIP = 4 * LANES


cdef inline void _weigh(
    const float **rows, const float *taps, Py_ssize_t n_taps, Py_ssize_t start,
    Py_ssize_t width, float *out,
) noexcept nogil:
    cdef float a[LANES]
    cdef float b[LANES]
    cdef float c[LANES]
    cdef float d[LANES]
    cdef const float *row = rows[0] + start
    cdef float tap = taps[0]
    cdef Py_ssize_t k, l
    # Four named sums stay in registers; one array of STRIP would not.
    for l in range(LANES):
        a[l] = tap * row[l]
        if width == STRIP:
            b[l] = tap * row[LANES + l]
            c[l] = tap * row[2 * LANES + l]
            d[l] = tap * row[3 * LANES + l]
    for k in range(1, n_taps):
        row = rows[k] + start
        tap = taps[k]
        for l in range(LANES):
            a[l] += tap * row[l]
            if width == STRIP:
                b[l] += tap * row[LANES + l]
                c[l] += tap * row[2 * LANES + l]
                d[l] += tap * row[3 * LANES + l]
    _copy(a, out + start)
    if width == STRIP:
        _copy(b, out + start + LANES)
        _copy(c, out + start + 2 * LANES)
        _copy(d, out + start + 3 * LANES)


cdef void _weighted_rows(
    const float **rows, const float *taps, Py_ssize_t n_taps, Py_ssize_t n, float *out
) noexcept nogil:
    """out[i] = sum of taps[k] * rows[k][i]. `out` must not overlap a row."""
    cdef Py_ssize_t i = 0, k
    if n < LANES:
        for i in range(n):
            out[i] = taps[0] * rows[0][i]
            for k in range(1, n_taps):
                out[i] += taps[k] * rows[k][i]
        return
    while i + STRIP <= n:
        _weigh(rows, taps, n_taps, i, STRIP, out)
        i += STRIP
    while i < n:
        _weigh(rows, taps, n_taps, min(i, n - LANES), LANES, out)
        i += LANES


cdef void _known_rows(
    const float **rows, const float *taps, Py_ssize_t n_taps, Py_ssize_t n, float *total,
    float *weight,
) noexcept nogil:
    """`_weighted_rows` over the finite values, and the weight that they have."""
    cdef Py_ssize_t k, i
    cdef const float *row
    cdef float tap
    memset(total, 0, n * sizeof(float))
    memset(weight, 0, n * sizeof(float))
    for k in range(n_taps):
        row, tap = rows[k], taps[k]
        for i in range(n):
            total[i] += tap * (row[i] if _finite(row[i]) else <float>0)
            weight[i] += tap if _finite(row[i]) else <float>0


cdef struct Across:
    # The filter along a row. `line` holds the row from `left` on, and has two halves after it.
    float *line
    const float **rows
    const float *taps
    Py_ssize_t n_taps, step, left, width, length


cdef void _filter_across(const Across *f, Py_ssize_t n, float *out) noexcept nogil:
    cdef float *line = f.line
    cdef float *even = line + f.length
    cdef float *odd = even + f.length // 2
    cdef Py_ssize_t i
    for i in range(f.left):
        line[i] = line[f.left + _mirror(i - f.left, f.width)]
    for i in range(f.left + f.width, min(f.length, 2 * f.left + f.width + 1)):
        line[i] = line[f.left + _mirror(i - f.left, f.width)]
    if f.step == 2:
        for i in range(f.length // 2):
            even[i] = line[2 * i]
            odd[i] = line[2 * i + 1]
    _weighted_rows(f.rows, f.taps, f.n_taps, n, out)


def filter_planes(
    const float[:, :, ::1] source not None,
    const float[::1] row_taps not None,
    const float[::1] column_taps not None,
    Py_ssize_t row_step,
    Py_ssize_t step,
    Py_ssize_t row_margin,
    Py_ssize_t margin,
    float least_known,
    float[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Correlate each plane with mirrored borders. Output i lies on i * step - margin.

    Unless `least_known` is negative, give the weighted mean of the finite pixels instead, or NaN
    if their weight is no more than that.
    """
    cdef Py_ssize_t height = source.shape[1], width = source.shape[2], n = out.shape[2]
    cdef Py_ssize_t n_down = row_taps.shape[0], n_rows = out.shape[0] * out.shape[1]
    _require_part(part, parts)
    _require(out.shape[0] == source.shape[0] and height * width * n > 0, "planes")
    _require(n_down % 2 == 1 and column_taps.shape[0] % 2 == 1, "taps")
    _require(row_step > 0 and 1 <= step <= 2 and margin >= 0, "steps")
    cdef Across f
    f.taps, f.n_taps, f.step, f.width = &column_taps[0], column_taps.shape[0], step, width
    f.left = f.n_taps // 2 + margin
    f.length = _round_up(max(f.left + width, step * n + f.n_taps))
    cdef _Scratch scratch = _Scratch((2 if least_known < 0 else 4) * f.length + LANES)
    cdef _Scratch pointers = _Scratch(2 * (n_down + f.n_taps))
    cdef const float **down = <const float **>pointers.data
    f.line, f.rows = scratch.data + (LANES - f.left % LANES), down + n_down
    cdef float *weight = f.line + 2 * f.length
    cdef float *result
    cdef Py_ssize_t row, plane, y, k, i
    with nogil:
        for k in range(f.n_taps):
            f.rows[k] = f.line + (k if step == 1 else f.length + k % 2 * f.length // 2 + k // 2)
        for row in range(n_rows * part // parts, n_rows * (part + 1) // parts):
            plane, y = row // out.shape[1], row % out.shape[1]
            result = &out[plane, y, 0]
            for k in range(n_down):
                i = _mirror(y * row_step - row_margin + k - n_down // 2, height)
                down[k] = &source[plane, i, 0]
            i = (y + 3) * row_step + n_down // 2
            if width < 1024 and i + row_step < height:
                # Short rows, read five at a time, hide the stream from the processor.
                for k in range(row_step * width // LANES + 1):
                    __builtin_prefetch(&source[plane, i, 0] + k * LANES)
            if least_known < 0:
                _weighted_rows(down, &row_taps[0], n_down, width, f.line + f.left)
                _filter_across(&f, n, result)
                continue
            _known_rows(down, &row_taps[0], n_down, width, f.line + f.left, weight)
            _filter_across(&f, n, result)
            memcpy(f.line + f.left, weight, width * sizeof(float))
            _filter_across(&f, n, weight)
            for i in range(n):
                result[i] = result[i] / weight[i] if weight[i] > least_known else <float>NAN


def all_finite(const float[::1] values not None):
    cdef Py_ssize_t n = values.shape[0], start = 0, i
    cdef int32_t finite = 1
    with nogil:
        while finite and start < n:
            for i in range(start, min(start + 4096, n)):
                finite &= _finite(values[i])
            start += 4096
    return finite != 0
