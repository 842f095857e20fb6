# Edge directions without sign or contrast, which different sensors share, and their agreement.

def orientation_field(
    const float[:, :, ::1] image not None,
    Py_ssize_t side,
    Py_ssize_t margin,
    float[:, :, :, ::1] out not None,
):
    """g g' less its trace, over |g|^2 plus its typical value, less its mean in windows of `side`.

    The 2 or 5 channels are written into `out` at `margin` along each axis. Missing pixels give 0.
    Returns the field's sum of squares.
    """
    cdef Py_ssize_t first = image.shape[0] == 1, n_channels = 2 if first else 5
    cdef Py_ssize_t top = 0 if first else margin, axis, channel, vector, i, l, z, y
    _require(side % 2 == 1 and 0 < side <= WIDEST_TAPS and margin >= 0, "window")
    _require(out.shape[0] == n_channels and out.shape[1] >= image.shape[0] + top, "output")
    _require(min(out.shape[2] - image.shape[1], out.shape[3] - image.shape[2]) >= margin, "output")
    cdef _Tiles tiles = _Tiles.over(image.shape, False, 2 + side // 2, 6, 0, 1, True)
    cdef Py_ssize_t n = tiles.size, stride
    cdef float *smooth = tiles.buffer(3)
    cdef float *scale = tiles.buffer(4)
    cdef float *field = tiles.buffer(5)
    cdef float *gz = tiles.buffer(0)
    cdef float *gy = tiles.buffer(1)
    cdef float *gx = tiles.buffer(2)
    cdef float *g
    cdef float *h
    cdef float count[LANES]
    cdef float amplitude[LANES]
    cdef float energy[LANES]
    cdef float power, typical
    cdef double seen, mean, squares = 0
    cdef bint known
    with nogil:
        tiles.select(0)
        for i in range(n):
            smooth[i] = NAN  # so that the padding of the rows is not counted
        tiles.load(&image[0, 0, 0], smooth)
        tiles.filter(smooth, _BINOMIAL3, 3, smooth)
        for axis in range(first, 3):
            g, stride = tiles.buffer(axis), tiles.stride[axis]
            for i in range(n):
                g[i] = smooth[i + stride] - smooth[i - stride]
        stride = 2 * tiles.stride[first]
        for i in range(stride):
            gx[i] = gx[n - 1 - i] = NAN  # what the filters spoiled
        _fill(count, 0)
        _fill(amplitude, 0)
        _fill(energy, 0)
        for vector in range(n // LANES):
            i = vector * LANES
            for l in range(LANES):
                power = gz[i + l] * gz[i + l] + gy[i + l] * gy[i + l] + gx[i + l] * gx[i + l]
                scale[i + l] = power
                known = _finite(power)
                power = power if known else <float>0
                count[l] += <float>1 if known else <float>0
                amplitude[l] += sqrtf(power)
                energy[l] += power
        seen = _total(count) + 1e-9
        mean = _total(amplitude) / seen
        typical = <float>(0.75 * mean * mean + 0.3 * _total(energy) / seen + 1e-9)
        for i in range(n):
            known = _finite(scale[i])
            scale[i] = <float>1.41421356 / (scale[i] + typical) if known else <float>0
            gz[i] = gz[i] if known else <float>0
            gy[i] = gy[i] if known else <float>0
            gx[i] = gx[i] if known else <float>0
        for channel in range(n_channels):
            if channel == 1:
                for i in range(n):
                    field[i] = <float>0.5 * (gy[i] * gy[i] - gx[i] * gx[i]) * scale[i]
            elif channel == 4:
                for i in range(n):
                    power = gy[i] * gy[i] + gx[i] * gx[i] - <float>2 * gz[i] * gz[i]
                    field[i] = <float>0.28867513 * power * scale[i]
            else:
                g, h = gy if channel == 0 else gz, gy if channel == 2 else gx
                for i in range(n):
                    field[i] = g[i] * h[i] * scale[i]
            tiles.mean(field, side, smooth)
            for i in range(n):
                field[i] = field[i] - smooth[i] if scale[i] > 0 else <float>0
            for z in range(image.shape[0]):
                for y in range(image.shape[1]):
                    g = tiles.row(field, z, y)
                    memcpy(&out[channel, top + z, margin + y, margin], g, image.shape[2] * sizeof(float))
            i = out.shape[1] * out.shape[2] * out.shape[3] // LANES
            _dot(&out[channel, 0, 0, 0], &out[channel, 0, 0, 0], i, energy)
            squares += _total(energy)
    return squares


def region_agreement(
    const float[:, :, :, ::1] fixed not None,
    const float[:, :, :, ::1] moving not None,
    Py_ssize_t side,
    const Py_ssize_t[:, ::1] shifts not None,
    float[:, :, :, ::1] out not None,
):
    """[z][y][x][shift]: the product of two fields over each region of `side`, which is 8 or 16.

    The fields have a margin of half a region, which the shifts (n, 3) must stay within.
    """
    cdef Py_ssize_t first = fixed.shape[1] == 1, margin = side // 2, depth = 1 if first else side
    cdef Py_ssize_t top = 0 if first else margin, per_vector = 1 if side == LANES else 2
    cdef Py_ssize_t height = (out.shape[1] + 1) * side, width = (out.shape[2] + 1) * side
    cdef tuple shape = (fixed.shape[0], out.shape[0] * depth + 2 * top, height, width)
    cdef Py_ssize_t z, y, x, s, channel, i, j, l, shift
    _require(side * per_vector == LANES and out.shape[2] % per_vector == 0, "regions")
    _require_shape(fixed.shape, shape, "fixed")
    _require_shape(moving.shape, shape, "moving")
    _require_shape(shifts.shape, (out.shape[3], 3), "shifts")
    for s in range(shifts.shape[0]):
        _require(abs(shifts[s, 0]) <= top, "shifts")
        _require(max(abs(shifts[s, 1]), abs(shifts[s, 2])) <= margin, "shifts")
    cdef float even[LANES]
    cdef float odd[LANES]
    cdef float halves[2]
    cdef const float *a
    cdef const float *b
    with nogil:
        for z in range(out.shape[0]):
            for y in range(out.shape[1]):
                for x in range(out.shape[2] // per_vector):
                    for s in range(shifts.shape[0]):
                        shift = (shifts[s, 0] * height + shifts[s, 1]) * width + shifts[s, 2]
                        _fill(even, 0)
                        _fill(odd, 0)
                        for channel in range(fixed.shape[0]):
                            for i in range(top + z * depth, top + (z + 1) * depth):
                                a = &fixed[channel, i, margin + y * side, margin + x * LANES]
                                b = &moving[channel, i, margin + y * side, margin + x * LANES] + shift
                                for j in range(side // 2):
                                    for l in range(LANES):
                                        even[l] += a[l] * b[l]
                                        odd[l] += a[width + l] * b[width + l]
                                    a, b = a + 2 * width, b + 2 * width
                        for l in range(LANES):
                            even[l] += odd[l]
                        for i in range(2):
                            a = even + 8 * i
                            halves[i] = ((a[0] + a[4]) + (a[2] + a[6])) + ((a[1] + a[5]) + (a[3] + a[7]))
                        if per_vector == 1:
                            out[z, y, x, s] = halves[0] + halves[1]
                        else:
                            out[z, y, 2 * x, s], out[z, y, 2 * x + 1, s] = halves[0], halves[1]
