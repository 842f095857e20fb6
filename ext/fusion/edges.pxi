# Xydeas and Petrovic's measure of how well a fused image keeps its sources' edges.

cdef inline float _slope_angle(float rise, float run) noexcept nogil:
    """atan(rise / run) in quarter turns, and 1 where the run is 0."""
    cdef float a = fabsf(rise), b = fabsf(run)
    cdef float t = _min(a, b) / _max(_max(a, b), 1e-30)
    cdef bint steep = t > <float>0.41421356
    t = (t - <float>1) / (t + <float>1) if steep else t
    cdef float q = t * t
    cdef float p = <float>0.2 - q * (<float>0.14285714 - q * (<float>0.11111111 - q * <float>0.078))
    cdef float angle = <float>0.63661977 * t * (<float>1 - q * (<float>0.33333333 - q * p))
    angle += <float>0.5 if steep else <float>0
    angle = <float>1 - angle if a > b else angle
    angle = -angle if rise * run < 0 else angle
    return <float>1 if run == 0 else angle


cdef void _sobel_row(
    const float *plane, Py_ssize_t y, Py_ssize_t height, Py_ssize_t width, float *work,
    float *strength, float *angle,
) noexcept nogil:
    """Border pixels are repeated. `work` holds 2 * (width + 2) floats."""
    cdef const float *above = plane + max(y - 1, 0) * width
    cdef const float *below = plane + min(y + 1, height - 1) * width
    cdef float *smooth = work + 1
    cdef float *slope = work + width + 3
    cdef float down, right
    cdef Py_ssize_t x
    for x in range(width):
        smooth[x] = above[x] + below[x] + <float>2 * plane[y * width + x]
        slope[x] = below[x] - above[x]
    work[0], smooth[width] = smooth[0], smooth[width - 1]
    work[width + 2], slope[width] = slope[0], slope[width - 1]
    for x in range(width):
        down = slope[x - 1] + slope[x + 1] + <float>2 * slope[x]
        right = smooth[x + 1] - smooth[x - 1]
        strength[x], angle[x] = sqrtf(down * down + right * right), _slope_angle(-down, right)


def edge_preservation(
    const float[:, :, :, ::1] sources not None,
    const float[:, :, ::1] fused not None,
    double[:, ::1] out not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """For each row of each plane: the preserved and the total edge strength. NaN is left out."""
    cdef Py_ssize_t height = fused.shape[1], width = fused.shape[2], n = _round_up(width)
    cdef Py_ssize_t n_rows = fused.shape[0] * height, row, d, vector, x, l
    _require_shape(sources.shape, (sources.shape[0],) + _shape(fused.shape), "sources")
    _require_shape(out.shape, (n_rows, 2), "out")
    _require_part(part, parts)
    cdef _Scratch scratch = _Scratch(6 * n + 4)
    cdef float *strength = scratch.data
    cdef float *angle = strength + n
    cdef float *fused_strength = angle + n
    cdef float *fused_angle = fused_strength + n
    cdef float *work = fused_angle + n
    cdef float kept[LANES]
    cdef float total[LANES]
    cdef float a, b, ratio, parallel, share
    with nogil:
        for row in range(n_rows * part // parts, n_rows * (part + 1) // parts):
            _sobel_row(
                &fused[row // height, 0, 0], row % height, height, width, work, fused_strength,
                fused_angle,
            )
            _fill(kept, 0)
            _fill(total, 0)
            for d in range(sources.shape[0]):
                _sobel_row(
                    &sources[d, row // height, 0, 0], row % height, height, width, work, strength,
                    angle,
                )
                for vector in range(n // LANES):
                    x = vector * LANES
                    for l in range(LANES):
                        a, b = strength[x + l], fused_strength[x + l]
                        ratio = _min(a, b) / _max(_max(a, b), 1e-9)
                        parallel = <float>1 - fabsf(angle[x + l] - fused_angle[x + l])
                        share = <float>(0.9994 * 0.9879) / (
                            (<float>1 + _exp(<float>-15 * (ratio - <float>0.5)))
                            * (<float>1 + _exp(<float>-22 * (parallel - <float>0.8)))
                        )
                        a = a if _finite(a + b) else <float>0
                        kept[l] += a * share
                        total[l] += a
            out[row, 0], out[row, 1] = _total(kept), _total(total)
