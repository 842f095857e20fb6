# Neighbourhood work on pieces that fit the cache. A tile is copied out with a mirrored halo and
# then treated as one flat row, so a filter is the same loop along any axis, in 2-D and 3-D.
# Each filter spoils as much of the halo as its radius, and only the interior is stored.

cdef enum:
    WIDEST_TAPS = 15
    ROWS_AHEAD = 5

cdef float[3] _BINOMIAL3 = [0.25, 0.5, 0.25]
cdef float[5] _BINOMIAL5 = [0.0625, 0.25, 0.375, 0.25, 0.0625]


cdef void _five_taps(
    const float *x, Py_ssize_t step, const float *taps, Py_ssize_t n, float *out
) noexcept nogil:
    """Most of fusion's time is spent here, so symmetry is used and the stores are aligned."""
    cdef float outer = taps[0], inner = taps[1], centre = taps[2]
    cdef Py_ssize_t lead = min(n, <Py_ssize_t>((64 - <uintptr_t>out % 64) % 64 // 4)), i, _
    cdef Py_ssize_t start = 0, stop = lead
    for _ in range(2):
        for i in range(start, stop):
            out[i] = (
                outer * (x[i] + x[i + 4 * step]) + inner * (x[i + step] + x[i + 3 * step])
            ) + centre * x[i + 2 * step]
        start, stop = lead, n


cdef inline void _prefetch_run(const float *start, Py_ssize_t n) noexcept nogil:
    """A tile's rows are too short for the processor to foresee."""
    cdef Py_ssize_t i
    for i in range(n // LANES + 1):
        __builtin_prefetch(start + i * LANES)


@cython.final
cdef class _Tiles:
    cdef Py_ssize_t shape[3]  # of the image
    cdef Py_ssize_t interior[3]  # of a full tile
    cdef Py_ssize_t counts[3]
    cdef Py_ssize_t halo[3]
    cdef Py_ssize_t start[3]  # of the selected tile's interior, in the image
    cdef Py_ssize_t stop[3]
    cdef Py_ssize_t stride[3]
    cdef Py_ssize_t first_axis, first, last, size, pitch
    cdef _Scratch scratch

    @staticmethod
    cdef _Tiles over(
        const Py_ssize_t *shape, bint planar, Py_ssize_t halo, Py_ssize_t buffers,
        Py_ssize_t part, Py_ssize_t parts, bint whole=False,
    ):
        """One share of an image's tiles, which are numbered from `first` up to `last`.

        Planar tiles lie in the planes of the last two axes. `whole` makes a single tile.
        """
        cdef _Tiles self = _Tiles.__new__(_Tiles)
        cdef Py_ssize_t axis, total = 1
        cdef Py_ssize_t[3] most
        _require_part(part, parts)
        _require(shape[0] * shape[1] * shape[2] > 0, "image, an empty one")
        self.first_axis = planar or shape[0] == 1
        most = [1, 64, 192 - 2 * halo]
        if not self.first_axis:
            most = [24, 24, 48 - 2 * halo]
        self.size = 1
        for axis in range(2, -1, -1):
            self.shape[axis] = shape[axis]
            self.halo[axis] = halo if axis >= self.first_axis else 0
            self.counts[axis] = 1 if whole else (shape[axis] - 1) // most[axis] + 1
            self.interior[axis] = shape[axis] if self.counts[axis] == 1 else most[axis]
            self.stride[axis] = self.size
            self.size = _round_up(self.size * (self.interior[axis] + 2 * self.halo[axis]))
            total *= self.counts[axis]
        self.first, self.last = total * part // parts, total * (part + 1) // parts
        # A gap before each buffer lets a loop read one neighbour past either end of it.
        self.pitch = self.size + self.stride[self.first_axis] + LANES
        self.scratch = _Scratch((buffers + 3) * self.pitch)
        return self

    cdef float *buffer(self, Py_ssize_t index) noexcept nogil:
        """Buffers -2 and -1 belong to `filter`."""
        return self.scratch.data + (index + 3) * self.pitch - self.size

    cdef void select(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t axis
        for axis in range(2, -1, -1):
            self.start[axis] = index % self.counts[axis] * self.interior[axis]
            self.stop[axis] = min(self.start[axis] + self.interior[axis], self.shape[axis])
            index //= self.counts[axis]

    cdef float *row(self, const float *tile, Py_ssize_t z, Py_ssize_t y) noexcept nogil:
        """Where the interior starts, in the tile's copy of the image's row (z, y)."""
        z += self.halo[0] - self.start[0]
        y += self.halo[1] - self.start[1]
        return <float *>tile + z * self.stride[0] + y * self.stride[1] + self.halo[2]

    cdef void load(self, const float *image, float *tile) noexcept nogil:
        cdef Py_ssize_t z, y, x, width = self.shape[2], left = self.start[2] - self.halo[2]
        cdef Py_ssize_t right = self.stop[2] + self.halo[2]
        cdef Py_ssize_t low = max(left, 0), high = min(right, width)
        cdef const float *source
        cdef float *row
        for z in range(self.start[0] - self.halo[0], self.stop[0] + self.halo[0]):
            for y in range(self.start[1] - self.halo[1], self.stop[1] + self.halo[1]):
                x = _mirror(z, self.shape[0]) * self.shape[1] + _mirror(y, self.shape[1])
                source = image + x * width
                if y + ROWS_AHEAD < min(self.stop[1] + self.halo[1], self.shape[1]):
                    _prefetch_run(source + ROWS_AHEAD * width + low, high - low)
                row = self.row(tile, z, y) - self.halo[2]
                memcpy(row + (low - left), source + low, (high - low) * sizeof(float))
                for x in range(left, low):
                    row[x - left] = source[_mirror(x, width)]
                for x in range(high, right):
                    row[x - left] = source[_mirror(x, width)]

    cdef void store(self, const float *tile, float *image) noexcept nogil:
        cdef Py_ssize_t z, y, n = self.stop[2] - self.start[2]
        cdef float *out
        for z in range(self.start[0], self.stop[0]):
            for y in range(self.start[1], self.stop[1]):
                out = image + (z * self.shape[1] + y) * self.shape[2] + self.start[2]
                if y + ROWS_AHEAD < self.stop[1]:
                    _prefetch_run(out + ROWS_AHEAD * self.shape[2], n)
                memcpy(out, self.row(tile, z, y), n * sizeof(float))

    cdef Py_ssize_t halved(self, Py_ssize_t z, Py_ssize_t y) noexcept nogil:
        """Where the even row (z, y) starts in an image that has every second pixel."""
        return (z // 2 * ((self.shape[1] + 1) // 2) + y // 2) * ((self.shape[2] + 1) // 2)

    cdef void load_expanded(self, const float *coarse, float *tile) noexcept nogil:
        """Interpolate the pyramid's next level, at the cost of 2 pixels of halo."""
        cdef Py_ssize_t z, y, x, width = self.shape[2], left = self.start[2] - self.halo[2]
        cdef Py_ssize_t right = self.stop[2] + self.halo[2]
        cdef Py_ssize_t low = (max(left, 0) + 1) // 2, high = (min(right, width) + 1) // 2
        cdef float gain = 4 if self.first_axis else 8
        cdef const float *source
        cdef float *row
        memset(tile, 0, self.size * sizeof(float))
        for z in range(self.start[0] - self.halo[0], self.stop[0] + self.halo[0]):
            for y in range(self.start[1] - self.halo[1], self.stop[1] + self.halo[1]):
                if z % 2 or y % 2:
                    continue
                source = coarse + self.halved(_mirror(z, self.shape[0]), _mirror(y, self.shape[1]))
                row = self.row(tile, z, y) - self.halo[2]
                for x in range(low, high):
                    row[2 * x - left] = gain * source[x]
                for x in range(left + (left & 1), 0, 2):
                    row[x - left] = gain * source[_mirror(x, width) // 2]
                for x in range(2 * high, right, 2):
                    row[x - left] = gain * source[_mirror(x, width) // 2]
        self.filter(tile, _BINOMIAL5, 5, tile)

    cdef void store_reduced(self, const float *tile, float *coarse) noexcept nogil:
        """Smooth and halve into the pyramid's next level. Needs 2 pixels of halo."""
        cdef Py_ssize_t z, y, x
        cdef float *smooth = self.buffer(-2 if self.first_axis else -1)
        cdef const float *row
        cdef float *out
        self.filter(tile, _BINOMIAL5, 5, smooth)
        for z in range(self.start[0], self.stop[0], 2):  # tiles start on even pixels
            for y in range(self.start[1], self.stop[1], 2):
                row = self.row(smooth, z, y)
                out = coarse + self.halved(z, y) + self.start[2] // 2
                for x in range((self.stop[2] - self.start[2] + 1) // 2):
                    out[x] = row[2 * x]

    cdef void filter(
        self, const float *tile, const float *taps, Py_ssize_t n_taps, float *out,
        Py_ssize_t apart=1,
    ) noexcept nogil:
        """The same symmetric taps along each axis. `out` may be `tile`."""
        cdef const float *rows[WIDEST_TAPS]
        cdef Py_ssize_t axis, k, reach, step
        cdef float *result
        for axis in range(self.first_axis, 3):
            result = out if axis == 2 else self.buffer(self.first_axis - axis - 1)
            reach = n_taps // 2 * apart * self.stride[axis]
            step = apart * self.stride[axis]
            if n_taps == 5:
                _five_taps(tile, step, taps, self.size - 2 * reach, result + reach)
            else:
                for k in range(n_taps):
                    rows[k] = tile + k * step
                _weighted_rows(rows, taps, n_taps, self.size - 2 * reach, result + reach)
            tile = result

    cdef void mean(
        self, const float *tile, Py_ssize_t side, float *out, Py_ssize_t apart=1
    ) noexcept nogil:
        """The mean over a window with this odd number of pixels a side."""
        cdef float taps[WIDEST_TAPS]
        cdef Py_ssize_t k
        for k in range(side):
            taps[k] = <float>1 / side
        self.filter(tile, taps, side, out, apart)


cdef inline void _multiply(const float *a, const float *b, Py_ssize_t n, float *out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = a[i] * b[i]


cdef tuple _shape(const Py_ssize_t *shape, Py_ssize_t step=1):
    """The three spatial lengths, with every `step`-th pixel kept."""
    return tuple([(shape[axis] - 1) // step + 1 for axis in range(3)])
