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


def filter_planes(
    const float[:, :, ::1] source not None,
    const float[::1] row_taps not None,
    const float[::1] column_taps not None,
    (Py_ssize_t, Py_ssize_t) steps,
    (Py_ssize_t, Py_ssize_t) margins,
    float[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Correlate each plane with mirrored borders. Output i is centred on i * step - margin."""
    cdef Py_ssize_t height = source.shape[1], width = source.shape[2]
    cdef Py_ssize_t n_down = row_taps.shape[0], n_across = column_taps.shape[0]
    cdef Py_ssize_t step = steps[1], n_rows = out.shape[0] * out.shape[1]
    _require_part(part, parts)
    _require(out.shape[0] == source.shape[0] and height * width > 0, "planes")
    _require(n_down % 2 == 1 and n_across % 2 == 1, "taps")
    _require(steps[0] > 0 and 1 <= step <= 2 and margins[1] >= 0, "steps")
    cdef Py_ssize_t left = n_across // 2 + margins[1]
    cdef Py_ssize_t length = _round_up(max(left + width, step * out.shape[2] + n_across))
    cdef _Scratch scratch = _Scratch(2 * length + LANES)
    cdef _Scratch pointers = _Scratch(2 * (n_down + n_across))
    cdef float *line = scratch.data + (LANES - left % LANES)
    cdef float *even = line + length
    cdef float *odd = even + length // 2
    cdef const float **down = <const float **>pointers.data
    cdef const float **across = down + n_down
    cdef Py_ssize_t row, plane, y, k, i
    with nogil:
        for k in range(n_across):
            across[k] = line + k if step == 1 else (odd if k % 2 else even) + k // 2
        for row in range(n_rows * part // parts, n_rows * (part + 1) // parts):
            plane = row // out.shape[1]
            y = row % out.shape[1]
            for k in range(n_down):
                i = _mirror(y * steps[0] - margins[0] + k - n_down // 2, height)
                down[k] = &source[plane, i, 0]
            _weighted_rows(down, &row_taps[0], n_down, width, line + left)
            for i in range(left):
                line[i] = line[left + _mirror(i - left, width)]
            for i in range(left + width, min(length, 2 * left + width + 1)):
                line[i] = line[left + _mirror(i - left, width)]
            if step == 2:
                for i in range(length // 2):
                    even[i] = line[2 * i]
                    odd[i] = line[2 * i + 1]
            _weighted_rows(across, &column_taps[0], n_across, out.shape[2], &out[plane, y, 0])
