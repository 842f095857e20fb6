# The feathered sum of a mosaic's tiles.

def add_feathered(
    const float[:, :, :, ::1] values not None, Places places not None, tuple tile,
    float[:, :, :, :] sums not None,
):
    """Add a tile's weighted channels to `sums`, and then its weights, where all are known.

    `places` leads to the indices of the tile, whose shape has three lengths. A weight is the
    product of the distances to its edges, so that each overlap fades linearly.
    """
    cdef Py_ssize_t count = values.shape[0], width = values.shape[3], first = places.first
    _require_shape(sums.shape, (count + 1,) + _shape(&values.shape[1]), "sums")
    _require(sums.strides[3] == sizeof(float) or width == 1, "sums")
    places.require(first, &values.shape[1])
    cdef float[3] lengths = tile
    cdef float points[3 * RUN]
    cdef float weights[RUN]
    cdef const float *source
    cdef float *total
    cdef float at
    cdef Py_ssize_t row, z, y, strip, x, n, axis, c, i
    with nogil:
        for row in range(values.shape[1] * values.shape[2]):
            z, y = row // values.shape[2], row % values.shape[2]
            for strip in range((width + RUN - 1) // RUN):
                x, n = strip * RUN, min(<Py_ssize_t>RUN, width - strip * RUN)
                places.strip(z, y, x, n, points)
                for i in range(n):
                    weights[i] = 1
                for axis in range(first, 3):
                    for i in range(n):
                        at = points[axis * RUN + i] + <float>0.5
                        weights[i] *= _max(_min(at, lengths[axis] - at), 0.5)
                for c in range(count):
                    source = &values[c, z, y, x]
                    for i in range(n):
                        weights[i] = weights[i] if _finite(source[i]) else <float>0
                for c in range(count):
                    source, total = &values[c, z, y, x], &sums[c, z, y, x]
                    for i in range(n):
                        total[i] += weights[i] * (source[i] if weights[i] > 0 else <float>0)
                total = &sums[count, z, y, x]
                for i in range(n):
                    total[i] += weights[i]
