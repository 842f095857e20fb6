# Tie points: each patch of one field against another field, at every shift within a radius.
# The lanes are 16 shifts along a row, so a patch may have any side.

cdef enum:
    ROWS_AT_ONCE = 8  # shifts down the image that share each template value


cdef struct Search:
    Py_ssize_t first  # 1 for a plane
    Py_ssize_t side, radius
    Py_ssize_t stride[4]  # of a field: channel, z, y and x
    Py_ssize_t count[3]  # of the shifts
    Py_ssize_t step[3]  # of the surface, which is padded to whole blocks
    Py_ssize_t size


cdef void _add_shifted(
    const Search *s, const float *moving, const int32_t *offsets, const float *weights,
    Py_ssize_t n, float *surface,
) noexcept nogil:
    """For each shift, the weighted sum of `moving` at these offsets from a patch's corner."""
    cdef float sums[ROWS_AT_ONCE * LANES]
    cdef const float *corner
    cdef const float *row
    cdef float *out
    cdef Py_ssize_t down = s.stride[2], z, y, x, i, k, l
    moving -= s.radius * (s.stride[1] * (1 - s.first) + down + 1)
    for z in range(s.count[0]):
        for y in range(s.step[0] // s.step[1] // ROWS_AT_ONCE):
            for x in range(s.step[1] // LANES):
                corner = moving + z * s.stride[1] + y * ROWS_AT_ONCE * down + x * LANES
                memset(sums, 0, sizeof(sums))
                for i in range(n):
                    row = corner + offsets[i]
                    for k in range(ROWS_AT_ONCE):
                        for l in range(LANES):
                            sums[k * LANES + l] += weights[i] * row[k * down + l]
                out = surface + z * s.step[0] + y * ROWS_AT_ONCE * s.step[1] + x * LANES
                for k in range(ROWS_AT_ONCE):
                    _copy(sums + k * LANES, out + k * s.step[1])


cdef Py_ssize_t _select(
    const float *patch, const int32_t *everywhere, Py_ssize_t n, float centre, float low,
    float high, int32_t *offsets, float *values,
) noexcept nogil:
    """Keep the entries whose distance from `centre` is above `low`, and below `high`."""
    cdef Py_ssize_t kept = 0, i
    cdef float gap
    for i in range(n):
        offsets[kept], values[kept] = everywhere[i], patch[everywhere[i]]
        gap = fabsf(values[kept] - centre)
        kept += (gap > low) & (gap < high)
    return kept


cdef float _power(const float *patch, const int32_t *offsets, Py_ssize_t n) noexcept nogil:
    cdef float sums[4]
    cdef Py_ssize_t i, k
    memset(sums, 0, sizeof(sums))
    for i in range(n // 4):
        for k in range(4):
            sums[k] += patch[offsets[4 * i + k]] * patch[offsets[4 * i + k]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline void _add_entropy(
    const float *counts, Py_ssize_t n, float sign, float *out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += sign * counts[i] * _log(counts[i] + <float>1e-6)


cdef void _information(
    const Search *s, const float *bins, const float *moving, Py_ssize_t n_bins,
    const int32_t *everywhere, Py_ssize_t n, int32_t *offsets, float *weights, float *work,
    float *surface,
) noexcept nogil:
    """Mutual information at each shift. `bins` counts from 1, and `moving` has a channel a bin."""
    cdef float *joint = work
    cdef float *row = work + s.size
    cdef float *total = work + 2 * s.size
    cdef float *columns = work + 3 * s.size
    cdef Py_ssize_t a, b, kept, i
    memset(surface, 0, s.size * sizeof(float))
    memset(total, 0, (n_bins + 1) * s.size * sizeof(float))
    for a in range(n_bins):
        kept = _select(bins, everywhere, n, a + 1, -1, 0.5, offsets, weights)
        for i in range(kept):
            weights[i] = 1
        memset(row, 0, s.size * sizeof(float))
        for b in range(n_bins if kept else 0):
            _add_shifted(s, moving + b * s.stride[0], offsets, weights, kept, joint)
            _add_entropy(joint, s.size, 1, surface)
            for i in range(s.size):
                row[i] += joint[i]
                total[i] += joint[i]
                columns[b * s.size + i] += joint[i]
        _add_entropy(row, s.size, -1, surface)
    for b in range(n_bins):
        _add_entropy(columns + b * s.size, s.size, -1, surface)
    _add_entropy(total, s.size, 1, surface)
    for i in range(s.size):
        surface[i] /= total[i] + <float>1


cdef bint _standardise(const Search *s, const float *inside, float *surface) noexcept nogil:
    """To a mean of 0 and a variance of 1, with the padding far below. False if it is flat."""
    cdef float lanes[LANES]
    cdef double n = s.count[0] * s.count[1] * s.count[2]
    cdef Py_ssize_t i
    _dot(surface, inside, s.size // LANES, lanes)
    cdef float mean = <float>(_total(lanes) / n)
    for i in range(s.size):
        surface[i] = (surface[i] - mean) * inside[i]
    _dot(surface, surface, s.size // LANES, lanes)
    cdef float spread = sqrtf(<float>(_total(lanes) / n))
    if not spread > <float>1e-5:
        return False
    for i in range(s.size):
        surface[i] = surface[i] / spread + <float>99 * (inside[i] - <float>1)
    return True


cdef inline bint _is_interior(const Search *s, Py_ssize_t at) noexcept nogil:
    cdef Py_ssize_t z = at // s.step[0], y = at % s.step[0] // s.step[1], x = at % s.step[1]
    return (s.first or 0 < z < s.count[0] - 1) and 0 < min(y, x) and max(y, x) < s.count[2] - 1


cdef Py_ssize_t _climb(
    const Search *s, const float *surface, const int32_t *near, Py_ssize_t n, Py_ssize_t at
) noexcept nogil:
    """Up to the nearest peak. It leaves out steps that gain next to nothing, as along a ridge."""
    cdef Py_ssize_t best, k
    while _is_interior(s, at):
        best = at
        for k in range(n):
            if surface[at + near[k]] > surface[best]:
                best = at + near[k]
        if surface[best] < surface[at] + <float>0.1:
            break
        at = best
    return at


cdef void _interpolate_peak(
    const Search *s, const float *surface, Py_ssize_t at, double *place, double *curvature
) noexcept nogil:
    """The shift [3] of a Gaussian through the values about `at`, and their curvature [3][3]."""
    cdef double slope[3]
    cdef double inverse[9]
    cdef double *h = curvature
    cdef const float *p = surface + at
    cdef double top = max(p[0], 0.5) + 0.5, up, down, mixed, most, determinant
    cdef Py_ssize_t a, b, u, v
    memset(h, 0, 9 * sizeof(double))
    slope[0], h[0] = 0, 1
    for a in range(s.first, 3):
        u = s.step[a]
        up = top * _log(<float>max(1 + (p[u] - p[0]) / top, 0.2))
        down = top * _log(<float>max(1 + (p[-u] - p[0]) / top, 0.2))
        slope[a], h[4 * a] = (up - down) / 2, max(-up - down, 0) + 0.02
        for b in range(s.first, a):
            v = s.step[b]
            mixed = top / 4 * _log(<float>(
                max(top + p[u - v] - p[0], 0.1 * top) * max(top + p[v - u] - p[0], 0.1 * top)
                / max(top + p[u + v] - p[0], 0.1 * top) / max(top + p[-u - v] - p[0], 0.1 * top)
            ))
            most = 0.97 * sqrt(h[4 * a] * h[4 * b])
            h[3 * a + b] = h[3 * b + a] = min(max(mixed, -most), most)
    while True:  # until it is positive definite
        for a in range(9):
            u, v = a // 3, a % 3
            inverse[a] = (
                h[(u + 1) % 3 * 3 + (v + 1) % 3] * h[(u + 2) % 3 * 3 + (v + 2) % 3]
                - h[(u + 1) % 3 * 3 + (v + 2) % 3] * h[(u + 2) % 3 * 3 + (v + 1) % 3]
            )
        determinant = h[0] * inverse[0] + h[1] * inverse[1] + h[2] * inverse[2]
        if not determinant < 0.01 * h[0] * h[4] * h[8]:
            break
        for a in range(9):
            h[a] *= 0.9 if a % 4 else 1
    most = 1
    for a in range(3):
        place[a] = (
            inverse[3 * a] * slope[0] + inverse[3 * a + 1] * slope[1]
            + inverse[3 * a + 2] * slope[2]
        ) / determinant
        most = max(most, abs(place[a]))
    for a in range(3):
        place[a] = place[a] / most + at // s.step[a] - s.count[a] // 2
        at %= s.step[a]


def match_patches(
    const float[:, :, :, ::1] fixed not None,
    const float[:, :, :, ::1] moving not None,
    const Py_ssize_t[:, ::1] corners not None,
    Py_ssize_t side,
    Py_ssize_t radius,
    float least,
    float sparsity,
    float sharpness,
    double[::1] evidence not None,
    double[:, :, ::1] peaks not None,
):
    """Match the patches of `fixed` that start at `corners` (n, 3) within `moving`.

    With equally many channels the surface is their product, on the entries of the patch that are
    `sparsity` times its rms or more. Otherwise `fixed` holds bins from 1 up, `moving` has a channel
    for each bin, and the surface is their mutual information. 0 is missing in either.

    `evidence` is how many times likelier a shift of 0 is than any other, if the likelihood of a
    shift is exp(`sharpness` times its standard score). For unrelated patches its mean is 1. It is
    NaN where the rms of either patch is below `least`.

    `peaks` is (n, 2, 14): the peak that lies uphill of 0, and the highest if it is another. Each
    has its standard score, its correlation, its shift [3] and its curvature [3][3]; or NaN.
    """
    cdef Search s
    cdef Py_ssize_t n = corners.shape[0], n_channels = fixed.shape[0], a, i, k, z, y, x
    s.first, s.side, s.radius = fixed.shape[1] == 1, side, radius
    _require(0 < side <= 64 and 1 < radius <= 64, "side or radius")
    _require_shape(&moving.shape[1], _shape(&fixed.shape[1]), "moving")
    _require(n_channels == 1 or n_channels == moving.shape[0], "number of channels")
    _require_shape(peaks.shape, (n, 2, 14), "peaks")
    _require(evidence.shape[0] == n and corners.shape[1] == 3, "number of patches")
    s.stride[3], s.step[2] = 1, 1
    for a in range(2, -1, -1):
        s.stride[a] = s.stride[a + 1] * fixed.shape[a + 1]
        s.count[a] = 2 * radius + 1 if a >= s.first else 1
    _require(s.stride[0] * moving.shape[0] < 1 << 31, "size of field")
    s.step[1] = _round_up(s.count[2])
    s.step[0] = s.step[1] * (s.count[1] + (ROWS_AT_ONCE - s.count[1] % ROWS_AT_ONCE))
    s.size = s.step[0] * s.count[0]
    cdef Py_ssize_t[3] padded = [s.count[0], s.step[0] // s.step[1], s.step[1]]
    cdef Py_ssize_t depth = 1 if s.first else side, start
    for i in range(3 * n):
        a = i % 3
        start = corners[i // 3, a] - s.count[a] // 2
        k = start + padded[a] + (side if a else depth) - 1
        _require(start >= 0 and k <= fixed.shape[a + 1], "corners, without room to search")

    cdef Py_ssize_t n_entries = n_channels * depth * side * side, n_near = 9 if s.first else 27
    cdef _Scratch scratch = _Scratch((moving.shape[0] + 5) * s.size + 3 * n_entries + 3)
    cdef float *surface = scratch.data
    cdef float *inside = surface + s.size
    cdef float *work = inside + s.size
    cdef float *weights = work + (moving.shape[0] + 3) * s.size
    cdef int32_t *everywhere = <int32_t *>weights + n_entries + 1
    cdef int32_t *offsets = everywhere + n_entries + 1
    cdef int32_t near[27]
    cdef float tolerance[27]
    cdef float lanes[LANES]
    cdef const float *patch
    cdef const float *area
    cdef double *peak
    cdef float own, top, share
    cdef Py_ssize_t kept, middle = 0, at, best
    cdef bint binned = n_channels != moving.shape[0]
    with nogil:
        for i in range(n_entries):
            k = i // (side * side)
            everywhere[i] = (
                k // depth * s.stride[0] + k % depth * s.stride[1]
                + i // side % side * s.stride[2] + i % side
            )
        for i in range(s.size):
            inside[i] = i % s.step[1] < s.count[2] and i % s.step[0] // s.step[1] < s.count[1]
        for k in range(n_near):
            z, y, x = 0 if s.first else k // 9 - 1, k // 3 % 3 - 1, k % 3 - 1
            near[k] = z * s.step[0] + y * s.step[1] + x
            tolerance[k] = _BINOMIAL3[y + 1] * _BINOMIAL3[x + 1]
            tolerance[k] *= 1 if s.first else _BINOMIAL3[z + 1]
        for a in range(3):
            middle += s.count[a] // 2 * s.step[a]
        for i in range(n):
            evidence[i] = NAN
            for k in range(28):
                peaks[i, k // 14, k % 14] = NAN
            start = corners[i, 0] * s.stride[1] + corners[i, 1] * s.stride[2] + corners[i, 2]
            patch, area = &fixed[0, 0, 0, 0] + start, &moving[0, 0, 0, 0] + start
            own = sqrtf(_power(patch, everywhere, n_entries) / n_entries)
            if binned:
                kept = 0
                _information(
                    &s, patch, area, moving.shape[0], everywhere, n_entries, offsets, weights,
                    work, surface,
                )
            elif min(own, sqrtf(_power(area, everywhere, n_entries) / n_entries)) >= least:
                kept = _select(
                    patch, everywhere, n_entries, 0, sparsity * own, 3e38, offsets, weights
                )
                _add_shifted(&s, area, offsets, weights, kept, surface)
            else:
                continue
            memcpy(work, surface, s.size * sizeof(float))
            if not _standardise(&s, inside, surface):
                continue
            best = 0
            for k in range(s.size):
                best = k if surface[k] > surface[best] else best
            at = _climb(&s, surface, near, n_near, middle)
            for k in range(2):
                if k and surface[best] < surface[at] + <float>0.1:
                    break
                at = best if k else at
                if _is_interior(&s, at):
                    peak, z, y = &peaks[i, k, 0], at // s.step[0], at % s.step[0] // s.step[1]
                    start = (z - s.count[0] // 2) * s.stride[1] + (y - radius) * s.stride[2]
                    share = _power(area + start + at % s.step[1] - radius, offsets, kept)
                    share = sqrtf(share * _power(patch, offsets, kept))
                    peak[0], peak[1] = surface[at], work[at] / share if share > 0 else 0
                    _interpolate_peak(&s, surface, at, peak + 2, peak + 5)
            top, share = surface[best], 0
            for k in range(s.size):
                surface[k] = _exp(sharpness * (surface[k] - top))
            for k in range(n_near):
                share += tolerance[k] * surface[middle + near[k]]
            _dot(surface, inside, s.size // LANES, lanes)
            evidence[i] = share * s.count[0] * s.count[1] * s.count[2] / _total(lanes)


def count_alike(
    const double[:, ::1] vectors not None,
    const double[::1] tolerances not None,
    const Py_ssize_t[:, ::1] neighbours not None,
    Py_ssize_t[::1] counts not None,
):
    """How many of each vector's neighbours lie within its tolerance. NaN and -1 are missing.

    Returns the number of neighbouring pairs, and the sums of their dot products and its squares.
    """
    cdef Py_ssize_t n = vectors.shape[0], pairs = 0, i, k, j, a
    _require(tolerances.shape[0] == neighbours.shape[0] == counts.shape[0] == n, "number of rows")
    cdef double gap, product, total = 0, squares = 0
    with nogil:
        for i in range(n):
            counts[i] = 0
            for k in range(neighbours.shape[1]):
                j, gap, product = neighbours[i, k], 0, 0
                for a in range(vectors.shape[1] if 0 <= j < n else 0):
                    gap += (vectors[i, a] - vectors[j, a]) * (vectors[i, a] - vectors[j, a])
                    product += vectors[i, a] * vectors[j, a]
                if 0 <= j < n and gap == gap:
                    counts[i] += gap < tolerances[i] * tolerances[i]
                    pairs, total, squares = pairs + 1, total + product, squares + product * product
    return pairs, total, squares


def mark_corner(
    const float[:, :, :] image not None, float low, float high, float[:, :, :] marks not None
):
    """Set NaN wherever all pixels back to the first corner are in the range, or missing."""
    _require_shape(marks.shape, _shape(image.shape), "marks")
    cdef _Scratch scratch = _Scratch(image.shape[1])
    cdef int32_t *unmarked = <int32_t *>scratch.data  # at the end of each row
    cdef Py_ssize_t n = image.shape[2], z, y, x, most
    with nogil:
        for z in range(image.shape[0]):
            for y in range(image.shape[1]):
                x, most = 0, n - max(unmarked[y], unmarked[max(y - 1, 0)])
                while x < most and not (image[z, y, x] < low or image[z, y, x] > high):
                    marks[z, y, x] = NAN
                    x += 1
                unmarked[y] = n - x
