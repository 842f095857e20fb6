# Edge directions without sign or contrast, which different sensors share, and their agreement.

cdef float[3] _LIGHT = [0.14, 0.72, 0.14]


def orientation_field(
    const float[:, :, ::1] image not None,
    Py_ssize_t side,
    Py_ssize_t margin,
    float[:, :, :, ::1] out not None,
):
    """g g' less its trace, over |g|^2 plus its usual value, less its mean in windows of `side`.

    What is usual comes from the whole image and from that window, so that faint regions count.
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
        tiles.filter(smooth, _LIGHT, 3, smooth)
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
            field[i] = scale[i] if _finite(scale[i]) else <float>0
        tiles.mean(field, side, field)
        for i in range(n):
            known = _finite(scale[i])
            power = scale[i] + typical + _clip(field[i], 0, 1e30)
            scale[i] = <float>1.41421356 / power if known else <float>0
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
                    g = &out[channel, top + z, margin + y, margin]
                    memcpy(g, tiles.row(field, z, y), image.shape[2] * sizeof(float))
            i = out.shape[1] * out.shape[2] * out.shape[3] // LANES
            _dot(&out[channel, 0, 0, 0], &out[channel, 0, 0, 0], i, energy)
            squares += _total(energy)
    return squares


cdef inline void _shifted_products(
    const float *fixed, const float *moving, const Py_ssize_t *rows, Py_ssize_t n_rows,
    Py_ssize_t n_shifts, float *out,
) noexcept nogil:
    """[shift][half]: sums over 16 columns of some rows, in two halves, for shifts 2 apart."""
    cdef float sums[7][LANES]
    cdef const float *a
    cdef const float *b
    cdef Py_ssize_t row, s, l
    for s in range(n_shifts):
        _fill(sums[s], 0)
    for row in range(n_rows):
        a, b = fixed + rows[row], moving + rows[row]
        for s in range(n_shifts):
            for l in range(LANES):
                sums[s][l] += a[l] * b[2 * s + l]
    for s in range(2 * n_shifts):
        a = &sums[0][0] + 8 * s
        out[s] = ((a[0] + a[4]) + (a[2] + a[6])) + ((a[1] + a[5]) + (a[3] + a[7]))


def region_agreement(
    const float[:, :, :, ::1] fixed not None,
    const float[:, :, :, ::1] moving not None,
    float[:, :, :, ::1] out not None,
):
    """[z][y][x][shift]: the product of two fields over each region, at every second shift.

    In 2-D a region has a side of 16, and there are 7^2 shifts. In 3-D it has a side of 8, of which
    every second row is used, and there are 5^3. The fields have a margin of half a region.
    """
    cdef bint planar = fixed.shape[1] == 1
    cdef Py_ssize_t side = 16 if planar else 8, n = 7 if planar else 5, margin = side // 2
    cdef Py_ssize_t depth = 1 if planar else side, top = 0 if planar else margin
    cdef Py_ssize_t height = (out.shape[1] + 1) * side, width = (out.shape[2] + 1) * side
    cdef tuple shape = (2 if planar else 5, out.shape[0] * depth + 2 * top, height, width)
    cdef Py_ssize_t n_rows = 0, z, y, x, channel, line, s, shift
    _require(out.shape[2] * side % LANES == 0, "number of regions")
    _require(out.shape[3] == n * n * (1 if planar else n), "number of shifts")
    _require_shape(fixed.shape, shape, "fixed")
    _require_shape(moving.shape, shape, "moving")
    cdef Py_ssize_t rows[160]
    cdef float halves[14]
    cdef const float *a
    cdef const float *b
    with nogil:
        for channel in range(fixed.shape[0]):
            for z in range(depth):
                for y in range(side):
                    if planar or (z + y) % 2:
                        rows[n_rows] = ((channel * fixed.shape[1] + z) * height + y) * width
                        n_rows += 1
        for z in range(out.shape[0]):
            for y in range(out.shape[1]):
                for x in range(out.shape[2] * side // LANES):
                    a = &fixed[0, top + z * depth, margin + y * side, margin + x * LANES]
                    b = &moving[0, top + z * depth, margin + y * side, margin + x * LANES]
                    for line in range(out.shape[3] // n):
                        shift = 0 if planar else (line // n - n // 2) * height
                        shift = 2 * ((shift + line % n - n // 2) * width - n // 2)
                        if planar:
                            _shifted_products(a, b + shift, rows, n_rows, 7, halves)
                            for s in range(n):
                                out[z, y, x, line * n + s] = halves[2 * s] + halves[2 * s + 1]
                        else:
                            _shifted_products(a, b + shift, rows, n_rows, 5, halves)
                            for s in range(2 * n):
                                out[z, y, 2 * x + s % 2, line * n + s // 2] = halves[s]
