# The normalised cross-correlation of two tiles, over a box of whole shifts.

from libc.math cimport sqrt


cdef inline void _add_products(
    const float *a, const float *b, Py_ssize_t n, double *sums
) noexcept nogil:
    """Add one row's ab, aa and bb to sums [3][LANES]."""
    cdef float ab[LANES]
    cdef float aa[LANES]
    cdef float bb[LANES]
    cdef float x, y
    cdef Py_ssize_t i
    cdef int32_t l, rest = n % LANES
    _fill(ab, 0)
    _fill(aa, 0)
    _fill(bb, 0)
    for i in range(n // LANES):
        for l in range(LANES):
            x, y = a[i * LANES + l], b[i * LANES + l]
            ab[l] += x * y
            aa[l] += x * x
            bb[l] += y * y
    if n < LANES:
        for l in range(rest):
            ab[l], aa[l], bb[l] = a[l] * b[l], a[l] * a[l], b[l] * b[l]
    else:  # the last 16, less those that were counted
        for l in range(LANES):
            x = a[n - LANES + l] * <float>(l >= LANES - rest)
            y = b[n - LANES + l] * <float>(l >= LANES - rest)
            ab[l] += x * y
            aa[l] += x * x
            bb[l] += y * y
    for l in range(LANES):
        sums[l] += ab[l]
        sums[LANES + l] += aa[l]
        sums[2 * LANES + l] += bb[l]


cdef void _overlap_sums(
    const float[:, :, ::1] a, const float[:, :, ::1] b, const Py_ssize_t *shift, double *totals
) noexcept nogil:
    """The sums of ab, aa and bb where b overlaps a, and the number of pixels there."""
    cdef double sums[3 * LANES]
    cdef Py_ssize_t low[3]
    cdef Py_ssize_t high[3]
    cdef Py_ssize_t axis, z, y, l
    memset(sums, 0, sizeof(sums))
    totals[0], totals[1], totals[2], totals[3] = 0, 0, 0, 1
    for axis in range(3):
        low[axis], high[axis] = max(shift[axis], 0), min(a.shape[axis], b.shape[axis] + shift[axis])
        totals[3] *= max(high[axis] - low[axis], 0)
    if totals[3] == 0:
        return
    for z in range(low[0], high[0]):
        for y in range(low[1], high[1]):
            _add_products(
                &a[z, y, low[2]], &b[z - shift[0], y - shift[1], low[2] - shift[2]],
                high[2] - low[2], sums,
            )
    for axis in range(3):
        for l in range(LANES):
            totals[axis] += sums[axis * LANES + l]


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
    _require(out.shape[0] == 2 and a.size > 0 and b.size > 0, "out")
    cdef Py_ssize_t shift[3]
    cdef double totals[4]
    cdef double floor_a, floor_b, energy
    cdef Py_ssize_t z, y, x
    with nogil:
        shift[0], shift[1], shift[2] = 0, 0, 0
        _overlap_sums(a, a, shift, totals)
        floor_a = 1e-4 * totals[0] / totals[3]
        _overlap_sums(b, b, shift, totals)
        floor_b = 1e-4 * totals[0] / totals[3]
        for z in range(out.shape[1]):
            for y in range(out.shape[2]):
                for x in range(out.shape[3]):
                    shift[0], shift[1], shift[2] = first_z + z, first_y + y, first_x + x
                    _overlap_sums(a, b, shift, totals)
                    energy = (totals[1] + floor_a * totals[3]) * (totals[2] + floor_b * totals[3])
                    out[0, z, y, x] = totals[0] / sqrt(energy) if energy > 0 else 0
                    out[1, z, y, x] = totals[3]
