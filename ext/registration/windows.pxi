# Sampling of small windows, 16 at a time. Arrays are [block][image][pixel][16 windows], so that
# every later loop, even a matrix inversion, vectorises across the windows.

@cython.final
cdef class Level:
    """One pyramid level as the kernels read it.

    `to_index` leads from world coordinates to its indices, and a value is (pixel - low) * gain.
    """

    cdef const float[:, :, ::1] pixels
    cdef Grid grid
    cdef double to_index[3][4]  # the offset is always last
    cdef float low, gain
    cdef bint large  # too large to stay in the cache

    def __cinit__(
        self, const float[:, :, ::1] pixels not None, const double[:, ::1] to_index not None,
        float low, float gain,
    ):
        _describe(&self.grid, &pixels[0, 0, 0], pixels.shape)
        cdef Py_ssize_t ndim = 3 - self.grid.first_axis, i, j
        _require_shape(to_index.shape, (ndim + 1, ndim + 1), "to_index")
        self.pixels, self.low, self.gain = pixels, low, gain
        self.large = pixels.shape[0] * pixels.shape[1] * pixels.shape[2] > 1 << 18
        for i in range(ndim):
            for j in range(ndim):
                self.to_index[i][j] = to_index[i, j]
            self.to_index[i][3] = to_index[i, ndim]

    cdef void index(
        self, const double *world, Py_ssize_t pitch, Py_ssize_t axis, double *out
    ) noexcept nogil:
        """One index coordinate of 16 points, whose world coordinates lie `pitch` apart."""
        cdef Py_ssize_t j, l
        for l in range(LANES):
            out[l] = self.to_index[axis][3]
        for j in range(3 - self.grid.first_axis):
            for l in range(LANES):
                out[l] += self.to_index[axis][j] * world[j * pitch + l]


cdef void _prefetch(const Grid *grid, const float *centre, const float *extent) noexcept nogil:
    """Ask for the rows of a box all at once, and not one by one as the samples reach them."""
    cdef Py_ssize_t low[3]
    cdef Py_ssize_t high[3]
    cdef Py_ssize_t axis, at, z, y
    cdef const float *row
    cdef volatile Py_ssize_t _kept  # or gcc drops the function, as having no effect
    low[0] = high[0] = 0
    for axis in range(grid.first_axis, 3):
        at = (axis - grid.first_axis) * LANES
        low[axis] = <Py_ssize_t>(centre[at] - extent[at])
        high[axis] = min(<Py_ssize_t>(centre[at] + extent[at]) + 1, low[axis] + 2 * LANES)
    for z in range(low[0], high[0] + 1):
        _kept = z
        for y in range(low[1], high[1] + 1):
            row = grid.data + z * grid.stride[0] + y * grid.stride[1]
            __builtin_prefetch(row + low[2])
            __builtin_prefetch(row + high[2])


cdef void _sample_patch(
    Level level, const double *anchors, Py_ssize_t n_windows, Py_ssize_t side, float *patch,
    float *valid,
) noexcept nogil:
    """Interpolate side^ndim points about 16 centres. A window with a missing point is zeroed."""
    cdef Py_ssize_t first = level.grid.first_axis, ndim = 3 - first
    cdef Py_ssize_t n_rows = side if first else side * side, per_run = RUN // LANES // side
    cdef Py_ssize_t pitch = (ndim + 1) * n_windows, axis, j, l, row, start, rows, x
    cdef double centre[LANES]
    cdef double moved[LANES]
    cdef float origin[3][LANES]
    cdef float steps[3][3][LANES]  # [index axis][window axis]
    cdef float extents[3][LANES]
    cdef float *extent
    cdef float known[LANES]
    cdef float line[LANES]
    cdef float points[3 * RUN]
    cdef float reach = <float>0.5 * (side - 1), low = level.low, gain = level.gain
    cdef float last, z, y, across, value
    _fill(known, 1)
    for axis in range(ndim):
        level.index(anchors, pitch, axis, centre)
        extent = extents[axis]
        _fill(extent, 0)
        _fill(steps[axis][0], 0)
        for j in range(ndim):
            level.index(anchors + (j + 1) * n_windows, pitch, axis, moved)
            for l in range(LANES):
                steps[axis][first + j][l] = <float>(moved[l] - centre[l])
                extent[l] += reach * fabsf(steps[axis][first + j][l])
        last = level.grid.shape[first + axis] - 1
        for l in range(LANES):
            origin[axis][l] = <float>centre[l]
            value = _min(origin[axis][l], last - origin[axis][l])
            known[l] = known[l] if value >= extent[l] else <float>0
    for axis in range(ndim):  # a window that is not inside reads only the first pixel
        for l in range(LANES):
            origin[axis][l] = origin[axis][l] if known[l] else <float>0
        for j in range(3):
            for l in range(LANES):
                steps[axis][j][l] = steps[axis][j][l] if known[l] else <float>0
    if level.large:
        for l in range(LANES):
            if known[l]:
                _prefetch(&level.grid, &origin[0][l], &extents[0][l])
    start = 0
    while start < n_rows:
        rows = min(per_run, n_rows - start)
        for row in range(rows):
            z, y = (start + row) // side - reach, (start + row) % side - reach
            for axis in range(ndim):
                for l in range(LANES):
                    line[l] = origin[axis][l] + z * steps[axis][0][l] + y * steps[axis][1][l]
                for x in range(side):
                    j, across = (first + axis) * RUN + (row * side + x) * LANES, x - reach
                    for l in range(LANES):
                        points[j + l] = line[l] + across * steps[axis][2][l]
        _linear(
            &level.grid, level.grid.data, points, rows * side * LANES, True,
            patch + start * side * LANES,
        )
        start += rows
    _fill(line, 0)
    for j in range(n_rows * side):
        for l in range(LANES):
            line[l] += patch[j * LANES + l] * <float>0
    for l in range(LANES):
        known[l] = known[l] if line[l] == 0 else <float>0
    for j in range(n_rows * side):
        for l in range(LANES):
            value = _clip((patch[j * LANES + l] - low) * gain, -1e4, 1e4)  # squares stay finite
            patch[j * LANES + l] = value * known[l]
    _copy(known, valid)


cdef void _along_axis(
    const float *source, Py_ssize_t outer, Py_ssize_t side, Py_ssize_t inner, Py_ssize_t rim,
    bint slope, float *out,
) noexcept nogil:
    """Smooth or differentiate [outer][side][inner] along its middle axis, which loses `rim`."""
    cdef Py_ssize_t n = (side - rim) * inner, o, i
    cdef float per_sample = <float>1 / rim
    cdef const float *a
    cdef float *result
    for o in range(outer):
        a, result = source + o * side * inner, out + o * n
        if slope:
            for i in range(n):
                result[i] = per_sample * (a[i + rim * inner] - a[i])
        elif rim == 1:
            for i in range(n):
                result[i] = <float>0.5 * (a[i] + a[i + inner])
        else:
            for i in range(n):
                result[i] = <float>0.25 * ((a[i] + a[i + 2 * inner]) + <float>2 * a[i + inner])


cdef inline Py_ssize_t _rim(Py_ssize_t ndim) noexcept nogil:
    """The samples that smoothing uses up along an axis. A mean of 8 is enough in a volume."""
    return 2 if ndim == 2 else 1


cdef void _smooth_and_slopes(
    float *work, Py_ssize_t ndim, Py_ssize_t side, Py_ssize_t size, float *values, float *gradients
) noexcept nogil:
    """Smoothed values and gradients of the patch at `work`, which has 2 * ndim buffers."""
    cdef Py_ssize_t axis, k, outer = 1, inner = size, n = LANES, rim = _rim(ndim)
    cdef float *source = work
    cdef float *target = work + ndim * size
    cdef float *slopes
    cdef bint final
    for axis in range(ndim):
        n *= side - rim
    for axis in range(ndim):
        final, inner = axis == ndim - 1, inner // side
        _along_axis(source, outer, side, inner, rim, False, values if final else target)
        for k in range(axis + 1):
            slopes = gradients + k * n if final else target + (k + 1) * size
            if k == axis:
                _along_axis(source, outer, side, inner, rim, True, slopes)
            else:
                _along_axis(source + (k + 1) * size, outer, side, inner, rim, False, slopes)
        source, target, outer = target, source, outer * (side - rim)


cdef Py_ssize_t _window_side(Py_ssize_t n_pixels, Py_ssize_t ndim) except -1:
    cdef Py_ssize_t side
    for side in range(1, LANES - 1, 2):
        if 2 <= ndim <= 3 and side * side * (side if ndim == 3 else 1) == n_pixels:
            return side
    raise ValueError("A window must be a square or a cube with an odd side of at most 13.")


def sample_windows(
    Level level not None,
    const double[:, ::1] anchors not None,
    Py_ssize_t image,
    float[:, :, :, ::1] values not None,
    float[:, :, :, :, ::1] gradients not None,
    float[:, :, ::1] valid not None,
    Py_ssize_t first_block,
):
    """Fill in one image's smoothed values, gradients and validity, from `first_block` on.

    `anchors` is (ndim, (ndim + 1) * windows): in world coordinates, the windows' centres, then
    the points one sample further along each axis. The map is taken as linear between them.
    """
    cdef Py_ssize_t ndim = 3 - level.grid.first_axis, n_windows = anchors.shape[1] // (ndim + 1)
    cdef Py_ssize_t n_blocks = values.shape[0], n_images = values.shape[1], block
    cdef Py_ssize_t side = _window_side(values.shape[2], ndim) + _rim(ndim)
    _require_shape(anchors.shape, (ndim, (ndim + 1) * n_windows), "anchors")
    _require_shape(gradients.shape, (n_blocks, n_images, ndim, values.shape[2], LANES), "gradients")
    _require_shape(valid.shape, (n_blocks, n_images, LANES), "valid")
    _require(values.shape[3] == LANES and 0 <= image < n_images, "values")
    _require(0 <= first_block <= n_windows // LANES - n_blocks, "range of windows")
    cdef Py_ssize_t size = side * side * (side if ndim == 3 else 1) * LANES
    cdef _Scratch work = _Scratch(2 * ndim * size)
    with nogil:
        for block in range(n_blocks):
            _sample_patch(
                level, &anchors[0, (first_block + block) * LANES], n_windows, side, work.data,
                &valid[block, image, 0],
            )
            _smooth_and_slopes(
                work.data, ndim, side, size, &values[block, image, 0, 0],
                &gradients[block, image, 0, 0, 0],
            )


def edge_strength(
    Level level not None, const double[:, ::1] world not None, float[::1] out not None
):
    """The gradient's length at the pixels nearest to points (ndim, n); NaN outside the image."""
    cdef Py_ssize_t first = level.grid.first_axis, n = out.shape[0], vector, start, axis, l
    _require_shape(world.shape, (3 - first, n), "world")
    _require(n % LANES == 0, "number of points")
    _require(min(level.grid.shape[first], level.grid.shape[1], level.grid.shape[2]) > 2, "level")
    cdef float points[3 * RUN]
    cdef double index[LANES]
    cdef float power[LANES]
    cdef int32_t offsets[LANES]
    cdef Py_ssize_t corner = level.grid.stride[1] + 1 + (0 if first else level.grid.stride[0])
    cdef const float *ahead
    cdef const float *behind
    cdef float slope, last
    with nogil:
        for vector in range(n // LANES):
            start = vector * LANES
            _fill(power, 0)
            for axis in range(first, 3):
                level.index(&world[0, start], n, axis - first, index)
                last = level.grid.shape[axis] - 1
                for l in range(LANES):
                    points[axis * RUN + l] = <float>index[l]
                    power[l] = power[l] if (index[l] >= 0) & (index[l] <= last) else <float>NAN
            _locate(&level.grid, points, LANES, 0.5, 1, 1, offsets)
            for axis in range(first, 3):
                ahead = level.grid.data + corner + level.grid.stride[axis]
                behind = level.grid.data + corner - level.grid.stride[axis]
                for l in range(LANES):
                    slope = (ahead[offsets[l]] - behind[offsets[l]]) * level.gain
                    power[l] += slope * slope
            for l in range(LANES):
                out[start + l] = sqrtf(power[l])


def across_edges(float[:, :, :, :, ::1] gradients not None):
    """Multiply each window's gradients by the structure tensor of all its images, scaled to 1.

    Along an edge the gradients are only noise, which would count as much as the edge does.
    """
    cdef Py_ssize_t ndim = gradients.shape[2], n_pixels = gradients.shape[3], block, d, a, b, p, l
    _require(2 <= ndim <= 3 and gradients.shape[4] == LANES and n_pixels > 0, "gradients")
    cdef float tensor[3][3][LANES]
    cdef float old[3][LANES]
    cdef float total[LANES]
    with nogil:
        for block in range(gradients.shape[0]):
            memset(tensor, 0, sizeof(tensor))
            for d in range(gradients.shape[1]):
                for a in range(ndim):
                    for b in range(ndim):
                        _dot(
                            &gradients[block, d, a, 0, 0], &gradients[block, d, b, 0, 0], n_pixels,
                            total,
                        )
                        for l in range(LANES):
                            tensor[a][b][l] += total[l]
            _dot(&tensor[0][0][0], &tensor[0][0][0], 9, total)
            for a in range(ndim):
                for b in range(ndim):
                    for l in range(LANES):
                        tensor[a][b][l] /= sqrtf(total[l] + <float>1e-30)
            for d in range(gradients.shape[1]):
                for p in range(n_pixels):
                    for a in range(ndim):
                        _copy(&gradients[block, d, a, p, 0], old[a])
                    for a in range(ndim):
                        _dot(&tensor[a][0][0], &old[0][0], ndim, &gradients[block, d, a, p, 0])
