# Fusion of Laplacian pyramids, one level at a time. No source's band is ever stored whole.

def combine_details(
    const float[:, :, :, ::1] fine not None,
    const float[:, :, :, ::1] coarse not None,
    const float[:, :, :, ::1] carried,
    const float[::1] gains not None,
    const float[::1] priority not None,
    float[:, :, ::1] out not None,
    float[:, :, :, ::1] energy not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """The posterior mean of beta times each source's band, fine - expand(coarse).

    A source's weight goes with the fourth power of its gain times its energy, which includes what
    is `carried` from finer levels. Its sign makes it agree with the source that has the most of
    that times `priority`. `energy` receives what the next level carries.
    """
    cdef Py_ssize_t n_sources = fine.shape[0]
    cdef tuple shape = (n_sources,) + _shape(out.shape)
    cdef tuple halved = (n_sources,) + _shape(out.shape, 2)
    _require_shape(fine.shape, shape, "fine")
    _require_shape(coarse.shape, halved, "coarse")
    _require_shape(energy.shape, halved, "energy")
    _require_shape(gains.shape, (n_sources,), "gains")
    _require_shape(priority.shape, (n_sources,), "priority")
    cdef bint carries = carried is not None
    if carries:
        _require_shape(carried.shape, shape, "carried")
    cdef _Tiles tiles = _Tiles.over(out.shape, False, 5, 2 * n_sources + 5, part, parts)
    cdef Py_ssize_t n = tiles.size, index, d, i
    cdef float *work = tiles.buffer(0)
    cdef float *peak = tiles.buffer(1)
    cdef float *leader = tiles.buffer(2)
    cdef float *bid = tiles.buffer(3)
    cdef float *total = tiles.buffer(4)
    cdef float *weights = bid  # once the leader is known
    cdef float *band
    cdef float *power
    cdef float gain, rank, w
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            memset(peak, 0, n * sizeof(float))
            memset(bid, 0, n * sizeof(float))
            for d in range(n_sources):
                band, power, rank = tiles.buffer(5 + 2 * d), tiles.buffer(6 + 2 * d), priority[d]
                gain = gains[d]
                tiles.load(&fine[d, 0, 0, 0], band)
                tiles.load_expanded(&coarse[d, 0, 0, 0], work)
                for i in range(n):
                    band[i] -= work[i]
                    power[i] = band[i] * band[i]
                tiles.filter(power, _BINOMIAL3, 3, power)
                if carries:
                    tiles.load(&carried[d, 0, 0, 0], work)
                    for i in range(n):
                        power[i] += work[i]
                tiles.store_reduced(power, &energy[d, 0, 0, 0])
                for i in range(n):
                    power[i] = gain * (power[i] + <float>0.25)
                    peak[i] = _max(power[i], peak[i])
                    leader[i] = band[i] if rank * power[i] > bid[i] else leader[i]
                    bid[i] = _max(rank * power[i], bid[i])
            memset(total, 0, n * sizeof(float))
            memset(weights, 0, n * sizeof(float))
            for d in range(n_sources):
                band, power = tiles.buffer(5 + 2 * d), tiles.buffer(6 + 2 * d)
                _multiply(band, leader, n, work)
                tiles.filter(work, _BINOMIAL3, 3, work)
                for i in range(n):
                    w = power[i] / peak[i]
                    w = (w * w) * (w * w)
                    weights[i] += w
                    total[i] += (-w if work[i] < 0 else w) * band[i]
            for i in range(n):
                total[i] /= weights[i]
            tiles.store(total, &out[0, 0, 0])


cdef int _apply_expanded(
    const float[:, :, ::1] coarse, bint fill, float low, float high, float[:, :, ::1] fine,
    Py_ssize_t part, Py_ssize_t parts,
) except -1:
    _require_shape(coarse.shape, _shape(fine.shape, 2), "coarse")
    cdef _Tiles tiles = _Tiles.over(fine.shape, False, 2, 1, part, parts)
    cdef Py_ssize_t index, z, y, x, n
    cdef const float *row
    cdef float *out
    with nogil:
        for index in range(tiles.first, tiles.last):
            tiles.select(index)
            tiles.load_expanded(&coarse[0, 0, 0], tiles.buffer(0))
            n = tiles.stop[2] - tiles.start[2]
            for z in range(tiles.start[0], tiles.stop[0]):
                for y in range(tiles.start[1], tiles.stop[1]):
                    row, out = tiles.row(tiles.buffer(0), z, y), &fine[z, y, tiles.start[2]]
                    if fill:
                        for x in range(n):
                            out[x] = out[x] if _finite(out[x]) else row[x]
                    else:
                        for x in range(n):
                            out[x] = _clip(out[x] + row[x], low, high)
    return 0


def add_expanded(
    const float[:, :, ::1] coarse not None,
    float low,
    float high,
    float[:, :, ::1] fine not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """fine = clip(fine + expand(coarse), low, high)."""
    _apply_expanded(coarse, False, low, high, fine, part, parts)


def fill_expanded(
    const float[:, :, ::1] coarse not None,
    float[:, :, ::1] fine not None,
    Py_ssize_t part,
    Py_ssize_t parts,
):
    """Put expand(coarse) in place of the missing pixels of `fine`."""
    _apply_expanded(coarse, True, 0, 0, fine, part, parts)
