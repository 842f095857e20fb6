# Where the pixels of a grid lie in another, a strip of a row at a time.

cdef enum:
    RUN = 16 * LANES  # points in a strip


cdef struct Strip:  # the `n` pixels from (z, y, x) on, in a walk over some rows of a grid
    Py_ssize_t z, y, x, n
    Py_ssize_t height, width, rows_left


cdef inline Strip _strips(
    const Py_ssize_t *shape, Py_ssize_t part, Py_ssize_t parts
) noexcept nogil:
    """A walk over one part of a grid's rows. Call `_advance` before each strip."""
    cdef Py_ssize_t n_rows = shape[0] * shape[1] if shape[2] > 0 else 0
    cdef Py_ssize_t first = n_rows * part // parts
    cdef Strip strip
    strip.height, strip.width = max(shape[1], 1), shape[2]
    strip.z, strip.y, strip.x, strip.n = first // strip.height, first % strip.height, 0, 0
    strip.rows_left = n_rows * (part + 1) // parts - first
    return strip


cdef inline bint _advance(Strip *strip) noexcept nogil:
    """Go on to the next strip, and say whether there is one."""
    strip.x += strip.n
    if strip.x >= strip.width:
        strip.x, strip.y, strip.rows_left = 0, strip.y + 1, strip.rows_left - 1
        if strip.y == strip.height:
            strip.z, strip.y = strip.z + 1, 0
    strip.n = min(<Py_ssize_t>RUN, strip.width - strip.x)
    return strip.rows_left > 0


@cython.final
cdef class Places:
    """The map of a homogeneous matrix, or a smooth map that is known on a lattice.

    `lattice` is [axis][z][y][x], and its point i lies on pixel (i - 1) * 2^shift. In between it is
    interpolated by cubics. The matrix must then be near to the map.
    """

    cdef const double[:, ::1] matrix
    cdef const float[:, :, :, ::1] lattice
    cdef Py_ssize_t first, shift  # the first axis, and -1 without a lattice
    cdef float weights[4][RUN]

    def __cinit__(
        self, const double[:, ::1] matrix not None, const float[:, :, :, ::1] lattice=None,
        Py_ssize_t shift=0,
    ):
        cdef Py_ssize_t i
        cdef double t
        self.matrix, self.lattice, self.first = matrix, lattice, 4 - matrix.shape[0]
        _require(0 <= self.first <= 1 and matrix.shape[0] == matrix.shape[1], "matrix")
        _require(0 <= shift <= 8, "shift")
        self.shift = -1 if lattice is None else shift
        for i in range(0 if lattice is None else <Py_ssize_t>RUN):
            t = <double>(i % (1 << shift)) / (1 << shift)
            self.weights[0][i] = t * (1 - t) * (t - 2) / 6
            self.weights[1][i] = (t + 1) * (1 - t) * (2 - t) / 2
            self.weights[2][i] = (t + 1) * t * (2 - t) / 2
            self.weights[3][i] = (t + 1) * t * (t - 1) / 6

    cdef int require(self, Py_ssize_t first, const Py_ssize_t *shape) except -1:
        """That it covers a grid of this shape."""
        cdef Py_ssize_t axis, cells
        _require(first == self.first, "number of axes")
        if self.shift >= 0:
            _require(self.lattice.shape[0] == 3 - first and self.lattice.shape[1] > 0, "lattice")
            for axis in range(first, 3):
                cells = (shape[axis] - 1 >> self.shift) + 1
                _require(self.lattice.shape[axis + 1] >= cells + 3, "lattice")
        return 0

    cdef void strip(
        self, Py_ssize_t z, Py_ssize_t y, Py_ssize_t x, Py_ssize_t n, float *points
    ) noexcept nogil:
        """[axis][RUN]: the places of the `n` pixels from (z, y, x) on. `x` is a multiple of RUN."""
        cdef Py_ssize_t axis
        if self.shift < 0:
            _project_strip(&self.matrix[0, 0], self.first, z, y, x, n, points)
            return
        for axis in range(self.first, 3):
            self.between(axis - self.first, z, y, x, n, points + axis * RUN)

    cdef void between(
        self, Py_ssize_t axis, Py_ssize_t z, Py_ssize_t y, Py_ssize_t x, Py_ssize_t n, float *out
    ) noexcept nogil:
        cdef Py_ssize_t shift = self.shift, cells = (n - 1 >> shift) + 1, side = 1 << shift, j, k, i
        cdef float line[RUN + 3]
        cdef float weight
        cdef const float *row
        memset(line, 0, (cells + 3) * sizeof(float))
        for k in range(4 if self.first else 16):
            weight, j = self.weights[k % 4][y % side], 0
            if not self.first:
                weight, j = weight * self.weights[k // 4][z % side], (z >> shift) + k // 4
            row = &self.lattice[axis, j, (y >> shift) + k % 4, x >> shift]
            if weight != 0:
                for j in range(cells + 3):
                    line[j] += weight * row[j]
        for j in range(cells):
            for i in range(j * side, j * side + side):
                out[i] = (
                    (self.weights[0][i] * line[j] + self.weights[1][i] * line[j + 1])
                    + (self.weights[2][i] * line[j + 2] + self.weights[3][i] * line[j + 3])
                )

    def fill(self, float[:, :, :, ::1] out not None):
        """[axis][z][y][x]: the place of every pixel of a grid."""
        self.require(3 - out.shape[0], &out.shape[1])
        cdef float points[3 * RUN]
        cdef Strip s = _strips(&out.shape[1], 0, 1)
        cdef Py_ssize_t axis
        with nogil:
            while _advance(&s):
                self.strip(s.z, s.y, s.x, s.n, points)
                for axis in range(out.shape[0]):
                    memcpy(
                        &out[axis, s.z, s.y, s.x], points + (self.first + axis) * RUN,
                        s.n * sizeof(float),
                    )


cdef void _project_strip(
    const double *matrix, Py_ssize_t first, Py_ssize_t z, Py_ssize_t y, Py_ssize_t x, Py_ssize_t n,
    float *points,
) noexcept nogil:
    cdef Py_ssize_t ndim = 3 - first, axis
    cdef int32_t i
    cdef float start, step
    cdef float depths[RUN]
    cdef float *line
    cdef const double *row
    cdef bint projective = False
    for axis in range(ndim + 1):
        projective |= matrix[ndim * (ndim + 1) + axis] != (axis == ndim)
    for axis in range(ndim + projective):
        line = &depths[0] if axis == ndim else points + (first + axis) * RUN
        row = matrix + axis * (ndim + 1)
        start = <float>((row[ndim] + row[ndim - 1] * x) + (row[ndim - 2] * y + row[0] * z))
        step = <float>row[ndim - 1]
        for i in range(<int32_t>_round_up(n)):
            line[i] = start + step * i
    for axis in range(first if projective else 3, 3):
        for i in range(<int32_t>_round_up(n)):
            points[axis * RUN + i] /= depths[i]
