# The one resampler. Each strip of points goes through a coordinate, a fetch and a blend pass,
# because only the fetch cannot be vectorised.

cdef enum:
    RUN = 16 * LANES  # points in a strip
    SPLINE_MARGIN = 2


cdef struct Grid:
    const float *data
    Py_ssize_t first_axis  # 1 for a plane
    int32_t shape[3]
    int32_t stride[3]


cdef int _describe(Grid *grid, const float *data, const Py_ssize_t *shape) except -1:
    cdef Py_ssize_t axis
    _require(shape[0] >= 1 and shape[1] >= 2 and shape[2] >= 2, "image, one too thin to sample")
    _require(shape[0] * shape[1] * shape[2] < 2147483648, "image, one of 2^31 pixels or more")
    _require(max(shape[0], shape[1], shape[2]) <= 16777216, "image, one over 2^24 pixels long")
    grid.data = data
    grid.first_axis = shape[0] == 1
    for axis in range(3):
        grid.shape[axis] = shape[axis]
    grid.stride[0], grid.stride[1], grid.stride[2] = shape[1] * shape[2], shape[2], 1
    return 0


cdef inline void _locate(
    const Grid *grid, float *points, Py_ssize_t n, float shift, int32_t before, int32_t after,
    int32_t *offsets,
) noexcept nogil:
    """Split points [axis][RUN] into flat offsets and, in place, fractions.

    An offset leaves `before` and `after` pixels free along each axis whatever the point, NaN too.
    """
    cdef Py_ssize_t axis, i
    cdef int32_t whole, last, stride
    cdef float x
    cdef float *along
    for i in range(n):
        offsets[i] = 0
    for axis in range(grid.first_axis, 3):
        along, last, stride = points + axis * RUN, grid.shape[axis] - 1 - after, grid.stride[axis]
        for i in range(n):
            x = along[i] + shift
            whole = <int32_t>_clip(x, before, last)
            along[i] = _clip(x - whole, 0, 1)
            offsets[i] += (whole - before) * stride


cdef inline void _bilinear(
    const float *plane, Py_ssize_t stride, const int32_t *offsets, const float *fractions,
    Py_ssize_t n, float *out,
) noexcept nogil:
    cdef float upper[2 * RUN]
    cdef float lower[2 * RUN]
    cdef float top, bottom
    cdef volatile int32_t *scalar = <int32_t *>offsets  # or gcc emulates a slow gather
    cdef const float *corner
    cdef Py_ssize_t i
    for i in range(n):
        corner = plane + scalar[i]
        memcpy(upper + 2 * i, corner, 2 * sizeof(float))
        memcpy(lower + 2 * i, corner + stride, 2 * sizeof(float))
    for i in range(n):
        top = upper[2 * i] + fractions[2 * RUN + i] * (upper[2 * i + 1] - upper[2 * i])
        bottom = lower[2 * i] + fractions[2 * RUN + i] * (lower[2 * i + 1] - lower[2 * i])
        out[i] = top + fractions[RUN + i] * (bottom - top)


cdef inline void _locate_inside(
    const Grid *grid, float *points, Py_ssize_t n, int32_t *offsets
) noexcept nogil:
    """`_locate` for linear interpolation at points that are known to be in the image."""
    cdef Py_ssize_t i
    cdef int32_t z = 0, y, x, row = grid.stride[1], plane = grid.stride[0]
    cdef int32_t last_z = grid.shape[0] - 2, last_y = grid.shape[1] - 2, last_x = grid.shape[2] - 2
    cdef bint deep = grid.first_axis == 0
    for i in range(n):
        if deep:
            z = max(min(<int32_t>points[i], last_z), 0)
            points[i] -= z
        y = max(min(<int32_t>points[RUN + i], last_y), 0)
        x = max(min(<int32_t>points[2 * RUN + i], last_x), 0)
        points[RUN + i] -= y
        points[2 * RUN + i] -= x
        offsets[i] = z * plane + y * row + x


cdef void _linear(
    const Grid *grid, float *points, Py_ssize_t n, bint inside, float *out
) noexcept nogil:
    cdef int32_t offsets[RUN]
    cdef float behind[RUN]
    cdef Py_ssize_t i
    if inside:
        _locate_inside(grid, points, n, offsets)
    else:
        _locate(grid, points, n, 0, 0, 1, offsets)
    _bilinear(grid.data, grid.stride[1], offsets, points, n, out)
    if grid.first_axis == 0:
        _bilinear(grid.data + grid.stride[0], grid.stride[1], offsets, points, n, behind)
        for i in range(n):
            out[i] += points[i] * (behind[i] - out[i])


cdef inline void _bicubic(
    const float *plane, Py_ssize_t stride, const int32_t *offsets, const float *weights,
    Py_ssize_t n, float *out,
) noexcept nogil:
    cdef float columns[4 * RUN]
    cdef const float *down = weights + 4 * RUN
    cdef const float *across = weights + 8 * RUN
    cdef const float *corner
    cdef Py_ssize_t i, j
    for i in range(n):
        corner = plane + offsets[i]
        for j in range(4):
            columns[4 * i + j] = (
                (down[i] * corner[j] + down[RUN + i] * corner[stride + j])
                + (down[2 * RUN + i] * corner[2 * stride + j]
                   + down[3 * RUN + i] * corner[3 * stride + j])
            )
    for i in range(n):
        out[i] = (
            (across[i] * columns[4 * i] + across[RUN + i] * columns[4 * i + 1])
            + (across[2 * RUN + i] * columns[4 * i + 2] + across[3 * RUN + i] * columns[4 * i + 3])
        )


cdef void _cubic(const Grid *grid, float *points, Py_ssize_t n, float *out) noexcept nogil:
    """The grid holds B-spline coefficients, with SPLINE_MARGIN more of them on every side."""
    cdef int32_t offsets[RUN]
    cdef float weights[12 * RUN]  # [axis][tap][RUN]
    cdef float layer[RUN]
    cdef float *w
    cdef float t, s
    cdef Py_ssize_t axis, i, k
    _locate(grid, points, n, SPLINE_MARGIN, 1, 2, offsets)
    for axis in range(grid.first_axis, 3):
        w = weights + axis * 4 * RUN
        for i in range(n):
            t = points[axis * RUN + i]
            s = <float>1 - t
            w[i] = s * s * s * <float>0.16666667
            w[RUN + i] = <float>0.66666667 + t * t * (<float>0.5 * t - <float>1)
            w[2 * RUN + i] = <float>0.66666667 + s * s * (<float>0.5 * s - <float>1)
            w[3 * RUN + i] = t * t * t * <float>0.16666667
    if grid.first_axis:
        _bicubic(grid.data, grid.stride[1], offsets, weights, n, out)
        return
    memset(out, 0, n * sizeof(float))
    for k in range(4):
        _bicubic(grid.data + k * grid.stride[0], grid.stride[1], offsets, weights, n, layer)
        for i in range(n):
            out[i] += weights[k * RUN + i] * layer[i]


ctypedef fused sample_t:
    float
    int32_t


cdef void _resample(
    const Grid *grid, float *points, Py_ssize_t n, bint cubic, float margin, sample_t *out
) noexcept nogil:
    """Values, or the nearest pixel's offset. Beyond `margin` from the image: NaN, or -1."""
    cdef int32_t inside[RUN]
    cdef Py_ssize_t axis, i
    cdef float last
    for i in range(n):
        inside[i] = 1
    for axis in range(grid.first_axis, 3):
        last = grid.shape[axis] - 1 - 2 * SPLINE_MARGIN * cubic + margin
        for i in range(n):
            inside[i] &= (points[axis * RUN + i] >= -margin) & (points[axis * RUN + i] <= last)
    if sample_t is float:
        if cubic:
            _cubic(grid, points, n, out)
        else:
            _linear(grid, points, n, False, out)
        for i in range(n):
            out[i] = out[i] if inside[i] else <float>NAN
    else:
        _locate(grid, points, n, 0.5, 0, 0, out)
        for i in range(n):
            out[i] = out[i] if inside[i] else -1


def warp(
    const float[:, :, ::1] source not None,
    const double[:, ::1] matrix not None,
    bint cubic,
    float margin,
    sample_t[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Resample onto a grid. The homogeneous matrix leads from its indices to the source's.

    An integer `out` gets the flat index of the nearest pixel, and the pixels are not read.
    """
    cdef Grid grid
    _describe(&grid, &source[0, 0, 0], source.shape)
    cdef Py_ssize_t first = grid.first_axis, ndim = 3 - first
    _require_shape(matrix.shape, (ndim + 1, ndim + 1), "matrix")
    _require_part(part, parts)
    _require(not cubic or min(grid.shape[first], grid.shape[1], grid.shape[2]) > 4, "spline")
    cdef float points[3 * RUN]
    cdef Py_ssize_t n_rows = out.shape[0] * out.shape[1], row, z, y, strip, x, axis, n
    cdef int32_t i
    cdef double origin
    cdef float start, step
    cdef float depths[RUN]
    cdef float *line
    cdef bint projective = False
    for axis in range(ndim + 1):
        projective |= matrix[ndim, axis] != (axis == ndim)
    with nogil:
        for row in range(n_rows * part // parts, n_rows * (part + 1) // parts):
            z, y = row // out.shape[1], row % out.shape[1]
            for strip in range((out.shape[2] + RUN - 1) // RUN):
                x = strip * RUN
                n = min(<Py_ssize_t>RUN, out.shape[2] - x)
                for axis in range(ndim + projective):
                    line = &depths[0] if axis == ndim else points + (first + axis) * RUN
                    origin = matrix[axis, ndim] + matrix[axis, ndim - 1] * x
                    origin += matrix[axis, ndim - 2] * y + matrix[axis, 0] * z
                    start, step = <float>origin, <float>matrix[axis, ndim - 1]
                    for i in range(<int32_t>_round_up(n)):
                        line[i] = start + step * i
                for axis in range(first if projective else 3, 3):
                    for i in range(<int32_t>_round_up(n)):
                        points[axis * RUN + i] /= depths[i]
                _resample(&grid, points, n, cubic, margin, &out[z, y, x])


def interpolate(
    const float[:, :, ::1] source not None,
    const float[:, ::1] indices not None,
    bint cubic,
    float margin,
    sample_t[::1] out not None,
):
    """As `warp`, at any points. `indices` has the shape (ndim, n)."""
    cdef Grid grid
    _describe(&grid, &source[0, 0, 0], source.shape)
    cdef Py_ssize_t first = grid.first_axis, strip, start, axis, n
    _require_shape(indices.shape, (3 - first, out.shape[0]), "indices")
    _require(not cubic or min(grid.shape[first], grid.shape[1], grid.shape[2]) > 4, "spline")
    cdef float points[3 * RUN]
    with nogil:
        for strip in range((out.shape[0] + RUN - 1) // RUN):
            start = strip * RUN
            n = min(<Py_ssize_t>RUN, out.shape[0] - start)
            for axis in range(first, 3):
                memcpy(points + axis * RUN, &indices[axis - first, start], n * sizeof(float))
            _resample(&grid, points, n, cubic, margin, &out[start])
