# The one resampler. Each strip of points goes through a coordinate, a fetch and a blend pass,
# because only the fetch cannot be vectorised.

from libc.math cimport rint, rintf
from libc.stdint cimport int8_t, int16_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    SPLINE_MARGIN = 2


ctypedef fused pixel_t:  # what is read as it is stored
    float
    uint8_t
    int16_t
    uint16_t


ctypedef fused short_t:
    uint8_t
    int16_t
    uint16_t


ctypedef fused whole_t:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t


cdef struct Grid:
    const float *data
    Py_ssize_t first_axis  # 1 for a plane
    int32_t shape[3]
    int32_t stride[3]
    Py_ssize_t ahead  # from a pixel to one that a later row will read, or 0


cdef bint _lay_out(Grid *grid, const float *data, const Py_ssize_t *shape) noexcept nogil:
    """False if offsets of 32 bits and coordinates of 24 cannot sample such an image."""
    cdef Py_ssize_t axis
    if shape[0] < 1 or min(shape[1], shape[2]) < 2 or max(shape[0], shape[1], shape[2]) > 1 << 24:
        return False
    if <double>shape[0] * shape[1] * shape[2] >= 2147483648.0:
        return False
    grid.data, grid.ahead = data, 0
    grid.first_axis = shape[0] == 1
    for axis in range(3):
        grid.shape[axis] = shape[axis]
    grid.stride[0], grid.stride[1], grid.stride[2] = shape[1] * shape[2], shape[2], 1
    return True


cdef int _describe(Grid *grid, const float *data, const Py_ssize_t *shape) except -1:
    return _require(_lay_out(grid, data, shape), "image, one too thin or too large to sample")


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


cdef inline void _fetch_ahead(
    const Grid *grid, const pixel_t *plane, const int32_t *offsets, Py_ssize_t n
) noexcept nogil:
    """A turned row cuts across the source's rows, which the processor does not foresee."""
    cdef Py_ssize_t i
    if grid.ahead:
        for i in range(n // 8):
            __builtin_prefetch(plane + offsets[8 * i] + grid.ahead)


cdef inline void _bilinear(
    const pixel_t *plane, Py_ssize_t stride, const int32_t *offsets, const float *fractions,
    Py_ssize_t n, float *out,
) noexcept nogil:
    cdef pixel_t upper[2 * RUN]
    cdef pixel_t lower[2 * RUN]
    cdef float top, bottom
    cdef volatile int32_t *scalar = <int32_t *>offsets  # or gcc emulates a slow gather
    cdef const pixel_t *corner
    cdef Py_ssize_t i
    for i in range(n):
        corner = plane + scalar[i]
        memcpy(upper + 2 * i, corner, 2 * sizeof(pixel_t))
        memcpy(lower + 2 * i, corner + stride, 2 * sizeof(pixel_t))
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
    const Grid *grid, const pixel_t *data, float *points, Py_ssize_t n, bint inside, float *out
) noexcept nogil:
    cdef int32_t offsets[RUN]
    cdef float behind[RUN]
    cdef Py_ssize_t i
    if inside:
        _locate_inside(grid, points, n, offsets)
    else:
        _locate(grid, points, n, 0, 0, 1, offsets)
    _fetch_ahead(grid, data, offsets, n)
    _bilinear(data, grid.stride[1], offsets, points, n, out)
    if grid.first_axis == 0:
        _bilinear(data + grid.stride[0], grid.stride[1], offsets, points, n, behind)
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
    _fetch_ahead(grid, grid.data, offsets, n)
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
    const Grid *grid, const pixel_t *data, float *points, Py_ssize_t n, bint cubic, float margin,
    sample_t *out,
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
            _linear(grid, data, points, n, False, out)
        for i in range(n):
            out[i] = out[i] if inside[i] else <float>NAN
    else:
        _locate(grid, points, n, 0.5, 0, 0, out)
        for i in range(n):
            out[i] = out[i] if inside[i] else -1


cdef void _round(
    const float *values, Py_ssize_t n, double offset, double low, double high, whole_t *out,
    uint8_t *known,
) noexcept nogil:
    """Round and clip. What is missing becomes 0, and false in `known`."""
    cdef Py_ssize_t i
    cdef float near
    cdef double wide
    for i in range(n):
        known[i] &= _finite(values[i])
    if sizeof(whole_t) <= 2:
        for i in range(n):
            near = rintf(_clip(values[i], <float>low, <float>high))
            out[i] = <whole_t><int32_t>(near if _finite(values[i]) else <float>0)
    else:
        for i in range(n):
            wide = min(max(values[i] + offset, low), high)
            out[i] = <whole_t>(rint(wide) if _finite(values[i]) else 0)


cdef int _describe_warp(
    Grid *grid, const void *data, const Py_ssize_t *shape, Places places, bint cubic,
    const Py_ssize_t *out,
) except -1:
    cdef Py_ssize_t axis, first
    _describe(grid, <const float *>data, shape)
    first = grid.first_axis
    places.require(first, out)
    _require(not cubic or min(shape[first], shape[1], shape[2]) > 4, "spline")
    for axis in range(first, 3):
        grid.ahead += grid.stride[axis] * <Py_ssize_t>rintf(
            _clip(<float>(ROWS_AHEAD * places.matrix[axis - first, 1 - first]), -64, 64)
        )
    return 0


def warp(
    const float[:, :, ::1] source not None,
    Places places not None,
    bint cubic,
    float margin,
    sample_t[:, :, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Resample onto a grid. `places` leads from its indices to the source's.

    An integer `out` gets the flat index of the nearest pixel, and the pixels are not read.
    """
    cdef Grid grid
    _describe_warp(&grid, &source[0, 0, 0], source.shape, places, cubic, out.shape)
    _require_part(part, parts)
    cdef float points[3 * RUN]
    cdef Strip s = _strips(out.shape, part, parts)
    with nogil:
        while _advance(&s):
            places.strip(s.z, s.y, s.x, s.n, points)
            _resample(&grid, grid.data, points, s.n, cubic, margin, &out[s.z, s.y, s.x])


def warp_rounded(
    const pixel_t[:, :, ::1] source not None,
    Places places not None,
    bint cubic,
    float margin,
    double low,
    double high,
    short_t[:, :, ::1] out not None,
    uint8_t[:, :, ::1] known not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """`warp` and `round_into` in one pass, without an image of floats between them."""
    cdef Grid grid
    _describe_warp(&grid, &source[0, 0, 0], source.shape, places, cubic, out.shape)
    _require(not cubic or sizeof(pixel_t) == sizeof(float), "spline")
    _require_shape(known.shape, (out.shape[0], out.shape[1], out.shape[2]), "known")
    _require_part(part, parts)
    cdef float points[3 * RUN]
    cdef float values[RUN]
    cdef Strip s = _strips(out.shape, part, parts)
    with nogil:
        while _advance(&s):
            places.strip(s.z, s.y, s.x, s.n, points)
            _resample(&grid, &source[0, 0, 0], points, s.n, cubic, margin, &values[0])
            _round(values, s.n, 0, low, high, &out[s.z, s.y, s.x], &known[s.z, s.y, s.x])


def round_into(
    const float[::1] values not None,
    double offset,
    double low,
    double high,
    whole_t[::1] out not None,
    uint8_t[::1] known not None,
):
    """Store values as integers, and clear `known` where they are missing.

    `offset` is added only for types of more than 16 bits, since floats hold the others exactly.
    """
    _require(values.shape[0] == out.shape[0] == known.shape[0], "out")
    with nogil:
        _round(&values[0], values.shape[0], offset, low, high, &out[0], &known[0])


cdef void _at_points(
    const Grid *grid, const float *indices, Py_ssize_t count, bint cubic, float margin, float *out
) noexcept nogil:
    cdef float points[3 * RUN]
    cdef Py_ssize_t first = grid.first_axis, strip, start, axis, n
    for strip in range((count + RUN - 1) // RUN):
        start = strip * RUN
        n = min(<Py_ssize_t>RUN, count - start)
        for axis in range(first, 3):
            memcpy(points + axis * RUN, indices + (axis - first) * count + start, n * sizeof(float))
        _resample(grid, grid.data, points, n, cubic, margin, out + start)


def spline_at(
    const float[:, :, ::1] nodes not None, const float[:, ::1] indices not None,
    float[::1] out not None,
):
    """A cubic B-spline at points (ndim, n), which count from node SPLINE_MARGIN."""
    cdef Grid grid
    _describe(&grid, &nodes[0, 0, 0], nodes.shape)
    _require_shape(indices.shape, (3 - grid.first_axis, out.shape[0]), "indices")
    _require(min(grid.shape[grid.first_axis], grid.shape[1], grid.shape[2]) > 4, "spline")
    with nogil:
        _at_points(&grid, &indices[0, 0], out.shape[0], True, 3e38, &out[0])


def resample_axis(
    const float[:, :, ::1] source not None, const int32_t[::1] firsts not None,
    const float[:, ::1] taps not None, float[:, :, ::1] out not None, Py_ssize_t part,
    Py_ssize_t parts,
):
    """Along the middle axis, output i is the sum of up to four values from `firsts[i]` on."""
    cdef Py_ssize_t n = firsts.shape[0], count = taps.shape[1], width = source.shape[2], row, i, k
    _require_shape(out.shape, (source.shape[0], n, width), "out")
    _require(taps.shape[0] == n and count in (2, 4), "taps")
    for i in range(n):
        _require(0 <= firsts[i] <= source.shape[1] - count, "places")
    _require_part(part, parts)
    cdef Py_ssize_t n_rows = out.shape[0] * (n if width > 1 else 1)
    cdef const float *rows[4]
    cdef const float *at
    cdef const float *own
    cdef float *line
    with nogil:
        for row in range(n_rows * part // parts, n_rows * (part + 1) // parts):
            if width > 1:
                i = row % n
                for k in range(count):
                    rows[k] = &source[row // n, firsts[i] + k, 0]
                _weighted_rows(rows, &taps[i, 0], count, width, &out[row // n, i, 0])
                continue
            rows[0], line = &source[row, 0, 0], &out[row, 0, 0]
            for i in range(n):
                at, own = rows[0] + firsts[i], &taps[0, 0] + i * count
                line[i] = own[0] * at[0] + own[1] * at[1]
                if count == 4:
                    line[i] += own[2] * at[2] + own[3] * at[3]


def vote(
    const int32_t[:, :, ::1] labels not None, Places places not None,
    int32_t[:, :, ::1] nearest not None, Py_ssize_t part, Py_ssize_t parts,
):
    """Move each flat index in `nearest` to a pixel whose label has the greatest linear weight.

    The indices are those that `warp` gives. They stay where the weights are equal, or if -1.
    """
    cdef Grid grid
    _describe_warp(&grid, &labels[0, 0, 0], labels.shape, places, False, nearest.shape)
    _require_part(part, parts)
    cdef const int32_t *data = &labels[0, 0, 0]
    cdef Py_ssize_t count = 8 >> grid.first_axis, i, j, k, axis
    cdef float points[3 * RUN]
    cdef int32_t offsets[RUN]
    cdef int32_t corners[8]
    cdef int32_t names[8]
    cdef float weights[8]
    cdef float total, best, share
    cdef int32_t own
    cdef int32_t *out
    cdef bint mixed
    for j in range(count):
        corners[j] = (j >> 2) * grid.stride[0] + (j >> 1 & 1) * grid.stride[1] + (j & 1)
    cdef Strip s = _strips(nearest.shape, part, parts)
    with nogil:
        while _advance(&s):
            places.strip(s.z, s.y, s.x, s.n, points)
            _locate(&grid, points, s.n, 0, 0, 1, offsets)
            out = &nearest[s.z, s.y, s.x]
            for i in range(s.n):
                if out[i] < 0:
                    continue
                own, mixed, best = data[out[i]], False, 0
                for j in range(count):
                    names[j] = data[offsets[i] + corners[j]]
                    mixed |= names[j] != own
                for j in range(count * mixed):
                    weights[j] = 1
                    for axis in range(grid.first_axis, 3):
                        share = points[axis * RUN + i]
                        weights[j] *= share if j >> (2 - axis) & 1 else 1 - share
                    best += weights[j] * (names[j] == own)
                for j in range(count * (mixed and best < 0.5)):
                    total = 0
                    for k in range(count):
                        total += weights[k] * (names[k] == names[j])
                    if total > best + <float>1e-3:
                        best, out[i] = total, offsets[i] + corners[j]
