# Deng's generalized combination rule. A focal set is a bit mask, and 0 is the empty set.

from libc.stdint cimport uint64_t


def combine_masses(
    const uint64_t[::1] first_sets not None,
    const double[:, ::1] first not None,
    const uint64_t[::1] second_sets not None,
    const double[:, ::1] second not None,
    uint64_t[::1] sets not None,
    double[:, ::1] masses not None,
):
    """Combine many pairs of mass functions at once. Masses are [focal set][function].

    The outputs are a hash table, zero on entry, with a power of 2 of rows: more than there can be
    intersections. Row 0 is the empty set, and other rows whose set stays 0 are unused. Then
    m(empty) = m1(empty) m2(empty), and the products on other sets are scaled to the rest. If there
    are none, m(empty) = 1.
    """
    cdef Py_ssize_t n = first.shape[1], size = sets.shape[0], used = 1, i, j, k, row
    _require_shape(first.shape, (first_sets.shape[0], n), "first")
    _require_shape(second.shape, (second_sets.shape[0], n), "second")
    _require_shape(masses.shape, (size, n), "masses")
    _require(size > 1 and size & (size - 1) == 0, "size of table")
    cdef _Scratch scratch = _Scratch(2 * n)
    cdef double *totals = <double *>scratch.data
    cdef const double *a
    cdef const double *b
    cdef double *out
    cdef uint64_t common
    with nogil:
        for i in range(first_sets.shape[0]):
            for j in range(second_sets.shape[0]):
                common, row = first_sets[i] & second_sets[j], 0
                if common:
                    row = (common * <uint64_t>0x9E3779B97F4A7C15ULL >> 32) & (size - 1)
                    while used < size and (row == 0 or (sets[row] and sets[row] != common)):
                        row = (row + 1) & (size - 1)
                    used += sets[row] == 0
                    sets[row] = common
                elif first_sets[i] or second_sets[j]:
                    continue  # conflict
                a, b, out = &first[i, 0], &second[j, 0], &masses[row, 0]
                if n == 1:
                    out[0] += a[0] * b[0]
                else:
                    for k in range(n):
                        out[k] += a[k] * b[k]
        for row in range(1, size):
            for k in range(n):
                totals[k] += masses[row, k]
        for k in range(n):
            masses[0, k] = masses[0, k] if totals[k] > 0 else 1
        for row in range(1, size):
            for k in range(n):
                if totals[k] > 0:
                    masses[row, k] = masses[row, k] / totals[k] * (1 - masses[0, k])
    _require(used < size, "size of table")
