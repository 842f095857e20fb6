# A deformation's Newton step. Each window couples the images, and moves with a few
# nodes. A vector is [node][column], and a column is one image's motion along one axis.

def window_hessians(
    const float[:, :, :, :, ::1] gradients not None,
    const float[:, :, :, ::1] precision not None,
    float damping,
    float[:, :, :, ::1] coupling not None,
    float[:, :, :, ::1] tensor not None,
):
    """Each window's Hessian for shifts, as [image][image] `coupling` times [axis][axis] `tensor`.

    The exact blocks are indefinite in a single window. So the images share one structure tensor,
    and with P the precision, the coupling is a multiple of P * inverse(P) - I, entry by entry,
    which is never indefinite (Fiedler 1961). It has the trace of the exact one. Besides that,
    `damping` of what an image has alone holds it in place.
    """
    cdef Py_ssize_t n_blocks = gradients.shape[0], n_images = gradients.shape[1]
    cdef Py_ssize_t ndim = gradients.shape[2], n_pixels = gradients.shape[3]
    cdef Py_ssize_t size = n_pixels * LANES, block, d, e, a, b, l
    _require(2 <= ndim <= 3 and gradients.shape[4] == LANES and n_pixels > 0, "gradients")
    _require_shape(precision.shape, (n_blocks, n_images, n_images, LANES), "precision")
    _require_shape(coupling.shape, (n_blocks, n_images, n_images, LANES), "coupling")
    _require_shape(tensor.shape, (n_blocks, ndim, ndim, LANES), "tensor")
    cdef _Scratch scratch = _Scratch(n_images * ndim * size)
    cdef float *g = scratch.data
    cdef float tiny = 1e-6
    cdef float *c
    cdef const float *p
    cdef float product[LANES]
    cdef float power[LANES]
    cdef float exact[LANES]
    cdef float total[LANES]
    cdef float shared[LANES]
    with nogil:
        for block in range(n_blocks):
            c, p = &coupling[block, 0, 0, 0], &precision[block, 0, 0, 0]
            _fill(exact, 0)
            memcpy(c, p, n_images * n_images * LANES * sizeof(float))
            for d in range(n_images):
                for a in range(ndim):
                    _centre(&gradients[block, d, a, 0, 0], n_pixels, g + (d * ndim + a) * size)
                for e in range(d):
                    _dot(g + d * ndim * size, g + e * ndim * size, ndim * n_pixels, product)
                    for l in range(LANES):
                        exact[l] -= <float>2 * product[l] * precision[block, d, e, l]
                for l in range(LANES):  # a window outside the images has no precision at all
                    coupling[block, d, d, l] += precision[block, d, d, l] * <float>1e-4 + tiny
            _invert(c, n_images)
            for l in range(n_images * n_images * LANES):
                c[l] *= p[l]
            _fill(total, 1e-2)
            for d in range(n_images):
                _fill(&coupling[block, d, d, 0], 0)
                _fill(shared, 0)
                for e in range(n_images):
                    for l in range(LANES):
                        shared[l] -= coupling[block, d, e, l]
                for l in range(LANES):
                    total[l] += _max(shared[l], 0)
                _copy(shared, &coupling[block, d, d, 0])
            for l in range(LANES):
                exact[l] = _max(exact[l] / total[l], 0)
            for d in range(n_images * n_images):
                for l in range(LANES):
                    c[d * LANES + l] *= exact[l]
            memset(&tensor[block, 0, 0, 0], 0, ndim * ndim * LANES * sizeof(float))
            _fill(total, 1e-20)
            for d in range(n_images):
                _dot(g + d * ndim * size, g + d * ndim * size, ndim * n_pixels, power)
                for l in range(LANES):
                    shared[l] = _max(coupling[block, d, d, l], 0)
                    shared[l] += damping * power[l] * precision[block, d, d, l]
                    total[l] += shared[l]
                _copy(shared, &coupling[block, d, d, 0])
                for a in range(ndim):
                    for b in range(ndim):
                        p = g + d * ndim * size
                        _dot(p + a * size, p + b * size, n_pixels, product)
                        for l in range(LANES):
                            tensor[block, a, b, l] += (
                                shared[l] * product[l] / (power[l] + <float>1e-20)
                            )
            for a in range(ndim):
                for b in range(ndim):
                    for l in range(LANES):
                        tensor[block, a, b, l] /= total[l]


@cython.final
cdef class _Rows:
    """A sparse matrix by rows, from SciPy's."""

    cdef const float[::1] weights
    cdef const int32_t[::1] columns, starts
    cdef Py_ssize_t count

    def __cinit__(self, matrix, Py_ssize_t n_columns):
        cdef Py_ssize_t i
        self.weights, self.columns, self.starts = matrix.data, matrix.indices, matrix.indptr
        self.count = self.starts.shape[0] - 1
        cdef bint sound = self.count > 0 and self.starts[0] == 0
        for i in range(self.count):
            sound &= self.starts[i] <= self.starts[i + 1] <= self.columns.shape[0]
        for i in range(self.columns.shape[0]):
            sound &= 0 <= self.columns[i] < n_columns
        _require(sound and self.weights.shape[0] == self.columns.shape[0], "sparse matrix")

    cdef inline void gather(
        self, Py_ssize_t row, const float *vector, Py_ssize_t pitch, float *out
    ) noexcept nogil:
        """One row times 16 columns of a vector."""
        cdef float even[LANES]
        cdef float odd[LANES]  # two sums hide the latency of adding
        cdef Py_ssize_t i = self.starts[row], stop = self.starts[row + 1], l
        cdef const float *first
        cdef const float *second
        cdef float a, b
        _fill(even, 0)
        _fill(odd, 0)
        while i < stop:
            first, a = vector + self.columns[i] * pitch, self.weights[i]
            second = vector + self.columns[min(i + 1, stop - 1)] * pitch
            b = self.weights[i + 1] if i + 1 < stop else <float>0
            for l in range(LANES):
                even[l] += a * first[l]
                odd[l] += b * second[l]
            i += 2
        for l in range(LANES):
            even[l] += odd[l]
        _copy(even, out)


@cython.final
cdef class SparseHessian:
    """The matrix J' K J + R: Hessian blocks K through a Jacobian J, and a penalty R on each column.

    `jacobian` (windows, nodes), its transpose and `penalty` are float32 ``csr_array``. Vectors
    have their columns padded to a multiple of 16, and `free` is 1 in the columns that may move.
    """

    cdef _Rows jacobian, transposed, penalty
    cdef const float[:, :, :, ::1] coupling, tensor
    cdef const float[::1] free
    cdef Py_ssize_t n_images, ndim, pitch
    cdef _Scratch at_windows, block

    def __cinit__(
        self, jacobian, transposed, penalty, const float[:, :, :, ::1] coupling not None,
        const float[:, :, :, ::1] tensor not None, const float[::1] free not None,
    ):
        cdef Py_ssize_t n_blocks = coupling.shape[0], n_nodes = penalty.shape[0]
        self.n_images, self.ndim = coupling.shape[1], tensor.shape[1]
        self.pitch = _round_up(self.n_images * self.ndim)
        _require_shape(coupling.shape, (n_blocks, self.n_images, self.n_images, LANES), "coupling")
        _require_shape(tensor.shape, (n_blocks, self.ndim, self.ndim, LANES), "tensor")
        _require_shape(free.shape, (self.pitch,), "free")
        self.jacobian, self.penalty = _Rows(jacobian, n_nodes), _Rows(penalty, n_nodes)
        self.transposed = _Rows(transposed, n_blocks * LANES)
        _require(self.jacobian.count == n_blocks * LANES, "jacobian")
        _require(self.transposed.count == self.penalty.count == n_nodes, "number of nodes")
        self.coupling, self.tensor, self.free = coupling, tensor, free
        self.at_windows = _Scratch(n_blocks * LANES * self.pitch)
        self.block = _Scratch(2 * LANES * self.pitch)

    cdef void multiply(self, Py_ssize_t block, float *rows) noexcept nogil:
        """In place, from 16 windows' motions to their gradients."""
        cdef float *moved = self.block.data
        cdef float *turned = moved + LANES * self.pitch
        cdef Py_ssize_t n = self.n_images, d, a, c, l
        for c in range(n * self.ndim):
            for l in range(LANES):
                moved[c * LANES + l] = rows[l * self.pitch + c]
        for d in range(n):
            for a in range(self.ndim):
                _dot(
                    &self.tensor[block, a, 0, 0], moved + d * self.ndim * LANES, self.ndim,
                    turned + (a * n + d) * LANES,
                )
        for d in range(n):
            for a in range(self.ndim):
                _dot(
                    &self.coupling[block, d, 0, 0], turned + a * n * LANES, n,
                    moved + (d * self.ndim + a) * LANES,
                )
        for c in range(n * self.ndim):
            for l in range(LANES):
                rows[l * self.pitch + c] = moved[c * LANES + l]

    cdef void times(self, const float *vector, float *out) noexcept nogil:
        cdef Py_ssize_t pitch = self.pitch, row, part, c, l
        cdef float *rows = self.at_windows.data
        cdef float bent[LANES]
        cdef float pulled[LANES]
        for row in range(self.jacobian.count):
            for part in range(pitch // LANES):
                c = part * LANES
                self.jacobian.gather(row, vector + c, pitch, rows + row * pitch + c)
            if row % LANES == LANES - 1:
                self.multiply(row // LANES, rows + (row + 1 - LANES) * pitch)
        for row in range(self.penalty.count):
            for part in range(pitch // LANES):
                c = part * LANES
                self.penalty.gather(row, vector + c, pitch, bent)
                self.transposed.gather(row, rows + c, pitch, pulled)
                for l in range(LANES):
                    out[row * pitch + c + l] = (bent[l] + pulled[l]) * self.free[c + l]

    def solve(
        self, const float[:, ::1] gradient not None, const float[:, ::1] scales not None,
        double tolerance, Py_ssize_t iterations, float[:, ::1] out not None,
    ):
        """By conjugate gradients. `scales` is about 1 over the diagonal, and 0 where not free."""
        cdef Py_ssize_t n = self.penalty.count * self.pitch, done = 0, i
        cdef tuple shape = (self.penalty.count, self.pitch)
        _require_shape(gradient.shape, shape, "gradient")
        _require_shape(scales.shape, shape, "scales")
        _require_shape(out.shape, shape, "out")
        cdef _Scratch scratch = _Scratch(4 * n)
        cdef float *rest = scratch.data
        cdef float *scaled = rest + n
        cdef float *direction = scaled + n
        cdef float *change = direction + n
        cdef float *x = &out[0, 0]
        cdef const float *scale = &scales[0, 0]
        cdef float lanes[LANES]
        cdef float share
        cdef double first = 0, last = 1, left, curvature
        with nogil:
            memset(x, 0, n * sizeof(float))
            memcpy(rest, &gradient[0, 0], n * sizeof(float))
            for done in range(iterations):
                for i in range(n):
                    scaled[i] = scale[i] * rest[i]
                _dot(rest, scaled, n // LANES, lanes)
                left = _total(lanes)
                first = first if done else left
                if not left > tolerance * tolerance * first:
                    break
                share, last = <float>(left / last if done else 0), left
                for i in range(n):
                    direction[i] = scaled[i] + share * direction[i]
                self.times(direction, change)
                _dot(direction, change, n // LANES, lanes)
                curvature = _total(lanes)
                if not curvature > 0:
                    break
                share = <float>(left / curvature)
                for i in range(n):
                    x[i] += share * direction[i]
                    rest[i] -= share * change[i]
        return done


def pull_along_slopes(
    const float[:, :, ::1] image not None, const float[:, :, ::1] other not None,
    const float[:, :, :, ::1] terms not None, float[:, :, :, ::1] out not None,
):
    """The image's gradient times (a other + b image + c), and last its squared length.

    `terms` has a, b and c at each pixel. The gradient is by central differences, and 0 at borders.
    """
    cdef Py_ssize_t depth = image.shape[0], height = image.shape[1], width = image.shape[2]
    cdef Py_ssize_t first = depth == 1, z, y, x, axis, step
    _require_shape(other.shape, (depth, height, width), "other")
    _require_shape(terms.shape, (3, depth, height, width), "terms")
    _require_shape(out.shape, (4 - first, depth, height, width), "out")
    cdef _Scratch scratch = _Scratch(width)
    cdef float *residual = scratch.data
    cdef const float *row
    cdef float *pull
    cdef float *squares
    cdef float slope
    with nogil:
        for z in range(depth):
            for y in range(height):
                row, squares = &image[z, y, 0], &out[3 - first, z, y, 0]
                for x in range(width):
                    residual[x] = terms[0, z, y, x] * other[z, y, x] + terms[1, z, y, x] * row[x]
                for x in range(width):
                    residual[x] += terms[2, z, y, x]
                memset(squares, 0, width * sizeof(float))
                for axis in range(first, 3):
                    pull, step = &out[axis - first, z, y, 0], 1
                    if axis == 0:
                        step = height * width * (0 < z < depth - 1)
                    elif axis == 1:
                        step = width * (0 < y < height - 1)
                    pull[0] = pull[width - 1] = 0
                    for x in range(1, width - 1):
                        slope = <float>0.5 * (row[x + step] - row[x - step])
                        pull[x] = slope * residual[x]
                        squares[x] += slope * slope
