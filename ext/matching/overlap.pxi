# The normalised cross-correlation of two tiles, over a box of whole shifts.

from libc.math cimport sqrt

cdef enum:
    AT_ONCE = 8  # shifts along a row that share each load


cdef double _energy(const float *row, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    cdef float lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t i, whole = max(high - low, 0) // LANES
    _dot(row + low, row + low, whole, lanes)
    for i in range(LANES):
        total += lanes[i]
    for i in range(low + whole * LANES, high):
        total += row[i] * row[i]
    return total


cdef double _window_energies(
    const float *image, Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t start, Py_ssize_t length,
    Py_ssize_t count, double *out,
) noexcept nogil:
    """Each row's sum of squares in `count` windows, one pixel apart, summed over earlier rows.

    `out` is [n_rows + 1][count]. Returns the mean square in the middle window.
    """
    cdef Py_ssize_t r, k, low, high
    cdef const float *row
    cdef double total
    for r in range(n_rows):
        row = image + r * width
        total = _energy(row, max(start, 0), min(start + length, width))
        for k in range(count):
            out[(r + 1) * count + k] = out[r * count + k] + total
            low, high = start + k, start + k + length
            if 0 <= low < width:
                total -= row[low] * row[low]
            if 0 <= high < width:
                total += row[high] * row[high]
    return out[n_rows * count + count // 2] / (n_rows * min(width, length))


cdef void _copy_rows(
    const float *image, Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t start, Py_ssize_t pitch,
    float *out,
) noexcept nogil:
    """The columns from `start` on, into zeroed rows of `pitch`."""
    cdef Py_ssize_t r, low = max(start, 0), n = min(start + pitch, width) - low
    for r in range(n_rows if n > 0 else 0):
        memcpy(out + r * pitch + low - start, image + r * width + low, n * sizeof(float))


cdef void _add_products(
    const float *a, Py_ssize_t pitch_a, const float *b, Py_ssize_t pitch_b, Py_ssize_t n_rows,
    double *totals,
) noexcept nogil:
    """Add the sum of ab over some rows, with a moved by 0 to AT_ONCE - 1 pixels."""
    cdef float sums[AT_ONCE * LANES]
    cdef const float *x
    cdef const float *y
    cdef Py_ssize_t r, i, k, l
    memset(sums, 0, sizeof(sums))
    for r in range(n_rows):
        for i in range(pitch_b // LANES):
            x, y = a + r * pitch_a + i * LANES, b + r * pitch_b + i * LANES
            for k in range(AT_ONCE):
                for l in range(LANES):
                    sums[k * LANES + l] += x[k + l] * y[l]
    for l in range(LANES):
        for k in range(AT_ONCE):
            totals[k] += sums[k * LANES + l]


def correlate_shifts(
    const float[:, :, ::1] a not None,
    const float[:, :, ::1] b not None,
    Py_ssize_t first_z,
    Py_ssize_t first_y,
    Py_ssize_t first_x,
    double[:, :, :, ::1] out not None,
):
    """The correlation of two images of mean zero, and then the pixels that it is over.

    `out` has an entry for each place of b's first pixel in a, from the given one on. An overlap
    that is flat beside the rest of its image gets about 0.
    """
    _require(out.shape[0] == 2 and out.shape[3] > 0, "out")
    _require(min(a.shape[0], a.shape[1], a.shape[2], b.shape[0], b.shape[1], b.shape[2]), "image")
    cdef Py_ssize_t rows_a = a.shape[0] * a.shape[1], rows_b = b.shape[0] * b.shape[1]
    cdef Py_ssize_t wide_a = a.shape[2], wide_b = b.shape[2], n = out.shape[3], room = _round_up(n)
    cdef Py_ssize_t pitch_b = _round_up(wide_b), pitch_a = pitch_b + room
    cdef _Scratch pixels = _Scratch(rows_a * pitch_a + rows_b * pitch_b)
    cdef _Scratch doubles = _Scratch(2 * ((rows_a + rows_b + 2) * n + 3 * room))
    cdef float *padded_b = pixels.data + rows_a * pitch_a
    cdef double *ab = <double *>doubles.data
    cdef double *aa = ab + room
    cdef double *bb = aa + room
    cdef double *running_a = bb + room
    cdef double *running_b = running_a + (rows_a + 1) * n
    cdef double floor_a, floor_b, energy, count
    cdef Py_ssize_t z, y, k, dz, dy, plane, back, front, top, tall, row_a, row_b, across
    with nogil:
        _copy_rows(&a[0, 0, 0], rows_a, wide_a, first_x, pitch_a, pixels.data)
        _copy_rows(&b[0, 0, 0], rows_b, wide_b, 0, pitch_b, padded_b)
        floor_a = 1e-4 * _window_energies(
            &a[0, 0, 0], rows_a, wide_a, first_x, wide_b, n, running_a
        )
        floor_b = 1e-4 * _window_energies(  # a moves the other way, as b sees it
            &b[0, 0, 0], rows_b, wide_b, 1 - n - first_x, wide_a, n, running_b
        )
        for z in range(out.shape[1]):
            for y in range(out.shape[2]):
                dz, dy = first_z + z, first_y + y
                front, back = max(dz, 0), min(a.shape[0], b.shape[0] + dz)
                top = max(dy, 0)
                tall = max(min(a.shape[1], b.shape[1] + dy) - top, 0)
                memset(ab, 0, 3 * room * sizeof(double))
                for plane in range(front, back if tall else front):
                    row_a, row_b = plane * a.shape[1] + top, (plane - dz) * b.shape[1] + top - dy
                    for k in range((n + AT_ONCE - 1) // AT_ONCE):
                        _add_products(
                            pixels.data + row_a * pitch_a + k * AT_ONCE, pitch_a,
                            padded_b + row_b * pitch_b, pitch_b, tall, ab + k * AT_ONCE,
                        )
                    for k in range(n):
                        aa[k] += running_a[(row_a + tall) * n + k] - running_a[row_a * n + k]
                        bb[k] += running_b[(row_b + tall) * n + k] - running_b[row_b * n + k]
                for k in range(n):
                    across = max(min(wide_a, wide_b + first_x + k) - max(first_x + k, 0), 0)
                    count = max(back - front, 0) * tall * across
                    energy = (aa[k] + floor_a * count) * (bb[n - 1 - k] + floor_b * count)
                    out[0, z, y, k] = ab[k] / sqrt(energy) if energy > 0 else 0
                    out[1, z, y, k] = count
