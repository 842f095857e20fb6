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
    cdef Strip s = _strips(&values.shape[1], 0, 1)
    cdef Py_ssize_t axis, c, i
    with nogil:
        while _advance(&s):
            places.strip(s.z, s.y, s.x, s.n, points)
            for i in range(s.n):
                weights[i] = 1
            for axis in range(first, 3):
                for i in range(s.n):
                    at = points[axis * RUN + i] + <float>0.5
                    weights[i] *= _max(_min(at, lengths[axis] - at), 0.5)
            for c in range(count):
                source = &values[c, s.z, s.y, s.x]
                for i in range(s.n):
                    weights[i] = weights[i] if _finite(source[i]) else <float>0
            for c in range(count):
                source, total = &values[c, s.z, s.y, s.x], &sums[c, s.z, s.y, s.x]
                for i in range(s.n):
                    total[i] += weights[i] * (source[i] if weights[i] > 0 else <float>0)
            total = &sums[count, s.z, s.y, s.x]
            for i in range(s.n):
                total[i] += weights[i]
