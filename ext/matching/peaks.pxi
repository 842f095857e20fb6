# The peaks of a correlation surface over whole shifts, which is [z][y][x] with any strides.

from libc.math cimport atanh


cpdef double peak_odds(double height, double count) noexcept nogil:
    """The log odds of a correlation over `count` independent samples.

    Noise sets how high a peak must be. Past that only height counts, as scenes repeat.
    """
    if not height > 0:
        return -5
    height = min(height, 0.995)
    return min(height * sqrt(count) / 12, 1) * (8 + 8 * atanh(height)) - 5


def find_peaks(
    const double[:, :, :] heights not None, const double[:, :, :] counts not None, double grain
):
    """The odds and the place, between the samples, of each local maximum near the highest."""
    cdef tuple shape = _shape(heights.shape)
    _require_shape(heights.shape, shape, "heights")
    _require_shape(counts.shape, shape, "counts")
    cdef Py_ssize_t row = heights.shape[2] + 2
    cdef Py_ssize_t[3] pitch = [(heights.shape[1] + 2) * row, row, 1]
    cdef _Scratch scratch = _Scratch(2 * pitch[0] * (heights.shape[0] + 2))  # with a rim of zeros
    cdef double *odds = <double *>scratch.data + pitch[0] + pitch[1] + 1
    cdef double *here
    cdef double least = 0, highest = 0, before, after
    cdef Py_ssize_t z, y, x, k, near, axis
    cdef list found = [], place
    for z in range(heights.shape[0]):
        for y in range(heights.shape[1]):
            for x in range(heights.shape[2]):
                here = odds + z * pitch[0] + y * pitch[1] + x
                here[0] = peak_odds(heights[z, y, x], counts[z, y, x] / grain)
                least = max(least, 0.7 * here[0] - 1)
    for z in range(heights.shape[0]):
        for y in range(heights.shape[1]):
            for x in range(heights.shape[2]):
                here = odds + z * pitch[0] + y * pitch[1] + x
                if not here[0] > least:
                    continue
                highest = 0
                for k in range(27):
                    near = (k // 9 - 1) * pitch[0] + (k // 3 % 3 - 1) * row + k % 3 - 1
                    highest = max(highest, here[near])
                if highest > here[0]:
                    continue
                place = [z, y, x]
                for axis in range(3):
                    before, after = here[-pitch[axis]], here[pitch[axis]]
                    if 0 < place[axis] < shape[axis] - 1 and before + after < 2 * here[0]:
                        place[axis] += (after - before) / (4 * here[0] - 2 * before - 2 * after)
                found.append((here[0], place))
    return found


cdef double _derivative(
    const double[:, :, :] surface, const double *weights, Py_ssize_t z_order, Py_ssize_t y_order,
    Py_ssize_t x_order,
) noexcept:
    """`weights` is [axis][order][LANES]: each sample's share in that derivative along the axis."""
    cdef double total = 0, row
    cdef Py_ssize_t z, y, x
    for z in range(surface.shape[0]):
        for y in range(surface.shape[1]):
            row = 0
            for x in range(surface.shape[2]):
                row += surface[z, y, x] * weights[(6 + x_order) * LANES + x]
            total += row * weights[z_order * LANES + z] * weights[(3 + y_order) * LANES + y]
    return total


def refine_peak(
    const double[:, :, :] surface not None, const double[:, :, ::1] basis not None,
    double[::1] place not None, double[:, ::1] curvature not None,
):
    """The height of the polynomial through a surface, near its centre, by two steps of Newton's.

    `basis` is [order][sample][power]: the derivatives of each sample's Lagrange polynomial. The
    place from the centre, and minus the Hessian there, are filled in.
    """
    cdef Py_ssize_t ndim = place.shape[0], side = surface.shape[2], first = 3 - ndim
    _require(2 <= ndim <= 3 and side <= LANES, "surface")
    _require_shape(surface.shape, (1 if first else side, side, side), "surface")
    _require_shape(basis.shape, (3, side, side), "basis")
    _require_shape(curvature.shape, (ndim, ndim), "curvature")
    cdef double weights[9 * LANES]
    cdef double slope[3]
    cdef float inverse[9 * LANES]
    cdef double height = 0, value, damping
    cdef Py_ssize_t a, b, k, power, _
    weights[0] = 1
    place[:] = 0
    for _ in range(2):
        for a in range(first, 3):
            for k in range(3 * side):
                value = 0
                for power in range(side - 1, -1, -1):
                    value = value * place[a - first] + basis[k // side, k % side, power]
                weights[(3 * a + k // side) * LANES + k % side] = value
        height, damping = _derivative(surface, weights, 0, 0, 0), 0
        for a in range(first, 3):
            slope[a - first] = _derivative(surface, weights, a == 0, a == 1, a == 2)
            for b in range(first, 3):
                curvature[a - first, b - first] = -_derivative(
                    surface, weights, (a == 0) + (b == 0), (a == 1) + (b == 1), (a == 2) + (b == 2)
                )
            damping += curvature[a - first, a - first]
        for k in range(ndim * ndim):
            value = (1e-3 * abs(damping) + 1e-12) * (k % (ndim + 1) == 0)
            _fill(inverse + k * LANES, <float>(curvature[k // ndim, k % ndim] + value))
        _invert(inverse, ndim)
        for a in range(ndim):
            value = place[a]
            for b in range(ndim):
                value += inverse[(a * ndim + b) * LANES] * slope[b]
            place[a] = _clip(<float>value, -1, 1)
    return height
