# Edge directions without sign or contrast, which different sensors share.

cdef float[3] _LIGHT = [0.14, 0.72, 0.14]


def orientation_field(
    const float[:, :, ::1] image not None,
    Py_ssize_t side,
    bint centred,
    float[:, :, :, ::1] out not None,
):
    """g g' less its trace, over |g|^2 plus its usual value.

    What is usual comes from windows of `side`, so that faint regions count, and a little from the
    whole image, so that noise does not. If `centred`, the mean in those windows is taken off.
    `out` has 2 or 5 channels. Missing pixels give 0.
    """
    cdef Py_ssize_t first = image.shape[0] == 1, n_channels = 2 if first else 5
    cdef Py_ssize_t axis, channel, vector, i, l
    _require(side % 2 == 1 and 0 < side <= WIDEST_TAPS, "window")
    _require_shape(out.shape, (n_channels,) + _shape(image.shape), "output")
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
    cdef double seen, mean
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
        typical = <float>(0.075 * mean * mean + 0.03 * _total(energy) / seen + 1e-9)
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
            if centred:
                tiles.mean(field, side, smooth)
                for i in range(n):
                    field[i] = field[i] - smooth[i] if scale[i] > 0 else <float>0
            tiles.store(field, &out[channel, 0, 0, 0])
