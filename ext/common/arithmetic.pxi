# Scalar functions that vectorise when inlined, fixed-order sums, and scratch memory.
# A bare literal would promote the arithmetic to double, hence the casts.

cimport cython
from libc.math cimport NAN, fabsf, sqrtf
from libc.stdint cimport int32_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

cdef enum:
    LANES = 16


cdef extern from *:
    void __builtin_prefetch(const void *address) noexcept nogil


cdef union Bits:
    float real
    int32_t whole


cdef inline float _max(float a, float b) noexcept nogil:
    """The larger, or b if either is NaN."""
    return a if a > b else b


cdef inline float _min(float a, float b) noexcept nogil:
    return a if a < b else b


cdef inline float _clip(float x, float low, float high) noexcept nogil:
    """NaN gives `low`."""
    return _min(_max(x, low), high)


cdef inline bint _finite(float x) noexcept nogil:
    return fabsf(x) <= <float>3.4e38


cdef inline float _log(float x) noexcept nogil:
    """For positive x, by the series of 2 atanh on a mantissa between sqrt(1/2) and sqrt(2)."""
    cdef Bits bits
    bits.real = x
    cdef int32_t exponent = (bits.whole - 0x3f3504f3) >> 23
    bits.whole -= exponent * 0x800000
    cdef float s = (bits.real - <float>1) / (bits.real + <float>1), q = s * s
    cdef float series = <float>0.4 + q * (<float>0.28571429 + q * <float>0.22222222)
    return s * (<float>2 + q * (<float>0.66666667 + q * series)) + exponent * <float>0.69314718


cdef inline float _exp(float x) noexcept nogil:
    """For x up to 80. Below -40 it gives 0, so that later products are never subnormal."""
    cdef float bounded = _clip(x, -40, 80)
    cdef int32_t n = <int32_t>(bounded * <float>1.44269504 + <float>64.5) - 64
    cdef float r = bounded - n * <float>0.693359375 + n * <float>2.12194440e-4
    cdef float p = <float>4.1666667e-2 + r * (<float>8.3333333e-3 + r * <float>1.3888889e-3)
    cdef Bits power
    power.whole = (n + 127) << 23
    p = <float>1 + r * (<float>1 + r * (<float>0.5 + r * (<float>0.16666667 + r * p)))
    return p * power.real if x > <float>-40 else <float>0


cdef inline double _total(const float *lanes) noexcept nogil:
    cdef double halves[8]
    cdef Py_ssize_t l
    for l in range(LANES // 2):
        halves[l] = <double>lanes[l] + <double>lanes[l + LANES // 2]
    return (
        ((halves[0] + halves[4]) + (halves[2] + halves[6]))
        + ((halves[1] + halves[5]) + (halves[3] + halves[7]))
    )


cdef inline void _fill(float *lanes, float value) noexcept nogil:
    cdef Py_ssize_t l
    for l in range(LANES):
        lanes[l] = value


cdef inline void _copy(const float *lanes, float *out) noexcept nogil:
    memcpy(out, lanes, LANES * sizeof(float))


cdef inline void _dot(const float *a, const float *b, Py_ssize_t n, float *out) noexcept nogil:
    """In each lane, the sum of products over n rows of lanes."""
    cdef float total[LANES]
    cdef Py_ssize_t i, l
    _fill(total, 0)
    for i in range(n):
        for l in range(LANES):
            total[l] += a[i * LANES + l] * b[i * LANES + l]
    _copy(total, out)


cdef inline void _centre(const float *rows, Py_ssize_t n, float *out) noexcept nogil:
    """In each lane, n rows less their mean. `out` may be `rows`."""
    cdef float mean[LANES]
    cdef float row[LANES]
    cdef Py_ssize_t i, l
    _fill(mean, 0)
    for i in range(n):
        for l in range(LANES):
            mean[l] += rows[i * LANES + l]
    for l in range(LANES):
        mean[l] /= <float>n
    for i in range(n):
        for l in range(LANES):
            row[l] = rows[i * LANES + l] - mean[l]
        _copy(row, out + i * LANES)


cdef void _invert(float *c, Py_ssize_t n) noexcept nogil:
    """In each lane, invert a positive definite matrix [n][n] in place, by Gauss-Jordan."""
    cdef float entry[LANES]
    cdef float pivot[LANES]
    cdef float factor[LANES]
    cdef Py_ssize_t d, e, k, l
    for k in range(n):
        for l in range(LANES):
            pivot[l] = <float>1 / c[(k * n + k) * LANES + l]
        _fill(c + (k * n + k) * LANES, 1)
        for e in range(n):
            for l in range(LANES):
                c[(k * n + e) * LANES + l] *= pivot[l]
        for d in range(n):
            if d == k:
                continue
            _copy(c + (d * n + k) * LANES, factor)
            _fill(c + (d * n + k) * LANES, 0)
            for e in range(n):
                _copy(c + (k * n + e) * LANES, entry)
                for l in range(LANES):
                    c[(d * n + e) * LANES + l] -= factor[l] * entry[l]


cdef inline Py_ssize_t _round_up(Py_ssize_t n) noexcept nogil:
    return (n + LANES - 1) // LANES * LANES


cdef inline Py_ssize_t _mirror(Py_ssize_t i, Py_ssize_t n) noexcept nogil:
    """The index inside an axis of length n, reflected about its first and last pixels."""
    if 0 <= i < n:
        return i
    if n == 1:
        return 0
    i = (i if i > 0 else -i) % (2 * n - 2)
    return i if i < n else 2 * n - 2 - i


@cython.final
cdef class _Scratch:
    """Zeroed floats on a cache-line boundary, freed with this object."""

    cdef void *block
    cdef float *data

    def __cinit__(self, Py_ssize_t count):
        self.block = calloc(count + LANES, sizeof(float))
        if self.block == NULL:
            raise MemoryError(f"Cannot allocate {4 * count} bytes of working memory.")
        self.data = <float *>(<char *>self.block + (64 - <uintptr_t>self.block % 64) % 64)

    def __dealloc__(self):
        free(self.block)


cdef int _require(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"A kernel was given the wrong {what}.")
    return 0


cdef int _require_shape(const Py_ssize_t *shape, tuple expected, str name) except -1:
    cdef Py_ssize_t axis
    for axis in range(len(expected)):
        if shape[axis] != expected[axis] or shape[axis] == 0:
            raise ValueError(f"{name} must have the shape {expected}, and cannot be empty.")
    return 0


cdef int _require_part(Py_ssize_t part, Py_ssize_t parts) except -1:
    return _require(0 <= part < parts, "share of its job")
