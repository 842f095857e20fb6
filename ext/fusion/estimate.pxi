# The steps of EM for a scene F that each sensor sees as beta F + alpha + noise, at every pixel.
# A sensor's noise comes as a table over the squared residual, so that any family costs the same.

cdef enum:
    TABLE_STEPS = 64  # entries in each octave
    TABLE_FIRST = -14  # octave
    TABLE_SIZE = 40 * TABLE_STEPS


def table_squares():
    """The squared residual in the middle of each entry of a noise table."""
    return [
        2.0 ** (TABLE_FIRST + i // TABLE_STEPS) * (1 + (i % TABLE_STEPS + 0.5) / TABLE_STEPS)
        for i in range(TABLE_SIZE)
    ]


cdef inline int32_t _entry(float square) noexcept nogil:
    """From a float's exponent and its first six bits. NaN gives 0."""
    cdef Bits bits
    bits.real = _clip(square, <float>6.103515625e-05, <float>6.7e7)
    return (bits.whole >> 17) - (127 + TABLE_FIRST) * TABLE_STEPS


cdef inline void _look_up(
    const float *source, const float *scene, const float *variance, float beta,
    const float *table, Py_ssize_t n, float *out,
) noexcept nogil:
    """The table at each pixel's expected squared residual, or 0 where the source is missing."""
    cdef int32_t entries[RUN]
    cdef float found[RUN]
    cdef float residual
    cdef Py_ssize_t i
    for i in range(n):
        residual = source[i] - beta * scene[i]
        entries[i] = _entry(residual * residual + beta * beta * variance[i])
    for i in range(n):
        found[i] = table[entries[i]]
    for i in range(n):
        out[i] = found[i] if _finite(source[i]) else <float>0


cdef int _require_pixels(const float[:, ::1] pair, const float[::1] variance, table) except -1:
    _require_shape(pair.shape, (2, variance.shape[0]), "pair")
    return _require(len(table) == TABLE_SIZE, "table")


def gain_costs(
    const float[:, ::1] pair not None, const float[::1] variance not None,
    const float[::1] table not None, float[:, ::1] out not None, Py_ssize_t part, Py_ssize_t parts,
):
    """The table's value for a beta of -1, 0 and 1. `pair` is a source and F, less their means."""
    cdef Py_ssize_t n = variance.shape[0], n_strips = (n + RUN - 1) // RUN, strip, at, k
    _require_pixels(pair, variance, table)
    _require_shape(out.shape, (3, n), "out")
    _require_part(part, parts)
    with nogil:
        for strip in range(n_strips * part // parts, n_strips * (part + 1) // parts):
            at = strip * RUN
            for k in range(3):
                _look_up(
                    &pair[0, at], &pair[1, at], &variance[at], k - 1, &table[0],
                    min(<Py_ssize_t>RUN, n - at), &out[k, at],
                )


def gain_derivatives(
    const float[:, ::1] pair not None, const float[::1] variance not None,
    const float[::1] table not None, const float[:, ::1] chances not None,
    float[::1] weights not None, float[:, ::1] sums not None, Py_ssize_t part, Py_ssize_t parts,
):
    """Add a source's pull on F and its precision to `sums`, and give each pixel's own precision.

    `table` has the precisions, and `chances` the probabilities of a beta of -1 and of 1.
    """
    cdef Py_ssize_t n = variance.shape[0], n_strips = (n + RUN - 1) // RUN, strip, at, size, i, k
    _require_pixels(pair, variance, table)
    _require_shape(chances.shape, (2, n), "chances")
    _require_shape(sums.shape, (2, n), "sums")
    _require(weights.shape[0] == n, "weights")
    _require_part(part, parts)
    cdef float each[3][RUN]
    cdef float minus, plus, value
    with nogil:
        for strip in range(n_strips * part // parts, n_strips * (part + 1) // parts):
            at = strip * RUN
            size = min(<Py_ssize_t>RUN, n - at)
            for k in range(3):
                _look_up(&pair[0, at], &pair[1, at], &variance[at], k - 1, &table[0], size, each[k])
            for i in range(size):
                minus, plus = chances[0, at + i], chances[1, at + i]
                each[0][i] *= minus
                each[2][i] *= plus
                each[1][i] *= _max(<float>1 - minus - plus, 0)
            for i in range(size):
                weights[at + i] = each[0][i] + each[1][i] + each[2][i]
            for i in range(size):
                value = pair[0, at + i] if _finite(pair[0, at + i]) else <float>0
                minus, plus = each[0][i], each[2][i]
                sums[0, at + i] += (plus - minus) * value - (plus + minus) * pair[1, at + i]
            for i in range(size):
                sums[1, at + i] += each[0][i] + each[2][i]
