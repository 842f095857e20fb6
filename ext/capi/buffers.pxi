# The structures of jrf.h, and a caller's pixels as images.

cdef extern from "jrf.h":
    enum:
        JRF_BAD_INPUT, JRF_CANCELLED, JRF_NO_MEMORY, JRF_FAULT
    ctypedef enum jrf_type:
        pass
    ctypedef enum jrf_trust:
        pass
    ctypedef struct jrf_image:
        void *data
        jrf_type type
        int ndim, channels, rgb
        ptrdiff_t shape[3]
        ptrdiff_t strides[3]
        ptrdiff_t channel_stride
        const double *affine
    ctypedef int (*jrf_progress)(const char *, double, void *) noexcept nogil
    ctypedef struct jrf_options:
        jrf_progress progress
        void *context
        const int *channel
        const char *max_memory
        const char *transform
        const char *method
        const char *mixture
        const char *frame
        const char *fusion
        const char *order
        const char *placement
        const jrf_image *masks
        const double *initial
        const double *weights
        const double *positions
        int threads, reference, polarity, rotation, no_gains, no_flat
        unsigned seed
        int grid[2]
        double overlap
    ctypedef struct jrf_verdict:
        jrf_trust status
        double error
        const char *reason

TYPES = dict(enumerate(map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]), 1))


cdef int _require(const void *pointer, str name) except -1:
    if pointer == NULL:
        raise InputError(f"{name} is NULL.")
    return 0


cdef _view(const void *data, dtype, tuple shape, tuple strides=None, bint writable=False):
    """An array over memory that is not ours."""
    layout = {"version": 3, "typestr": dtype.str, "shape": shape, "strides": strides}
    layout["data"] = <size_t>data, not writable
    return np.asarray(SimpleNamespace(__array_interface__=layout))


cdef _doubles(const double *data, tuple shape, bint writable=False):
    return None if data == NULL else _view(data, np.dtype(float), shape, None, writable)


cdef _pixels(const jrf_image *image, bint writable):
    """(*shape, channels)."""
    _require(image, "It")
    _require(image.data, "Its data")
    if image.type not in TYPES or not 2 <= image.ndim <= 3:
        raise InputError(f"Its type is {image.type} and its ndim {image.ndim}. Set both.")
    shape = tuple([image.shape[axis] for axis in range(image.ndim)]) + (image.channels or 1,)
    strides = tuple([image.strides[axis] for axis in range(image.ndim)]) + (image.channel_stride,)
    if min(shape) < 1:
        raise InputError(f"Its shape and channels are {shape}.")
    check_shape(shape[:-1], 1)
    if any(strides) and not all([s or n == 1 for s, n in zip(strides, shape)]):
        raise InputError(f"Its strides are {strides}. Set all of them, or none.")
    return _view(image.data, TYPES[image.type], shape, strides if any(strides) else None, writable)


cdef _image(const jrf_image *image, str subject):
    with naming(subject):
        pixels = _pixels(image, False)
        return Image(
            pixels if image.channels > 1 else pixels[..., 0],
            affine=_doubles(image.affine, (image.ndim + 1,) * 2),
            channel_axis=-1 if image.channels > 1 else None,
            rgb=image.rgb != 0,
        )


cdef list _images(const jrf_image *images, int count, str name):
    _require(images, name)
    return [_image(images + index, f"{name}[{index}]") for index in range(count)]


cdef int _fill(const jrf_image *out, image) except -1:
    with naming("out"):
        target = np.moveaxis(_pixels(out, True), -1, 0)
    floating = target.dtype.kind == "f"
    fits = target.shape == (image.n_channels, *image.shape)
    if not fits or not (floating or target.dtype == image.dtype):
        raise InputError(
            f"out must have the shape {image.shape}, {image.n_channels} channel(s), and the type "
            f"{image.dtype} or a floating one."
        )
    for box in image.chunks():
        part, place = image.cropped(box), target[(slice(None), *box)]
        np.copyto(place, part.channels)
        for channel in range(len(place) if floating else 0):
            if (known := part.known(channel)) is not None:
                place[channel, ~known] = np.nan
    return 0


cdef int _describe(jrf_image *out, image) except -1:
    """Point at pixels that the caller of this keeps alive."""
    codes = [code for code, dtype in TYPES.items() if dtype == image.dtype]
    if not codes:
        raise InputError(f"The pixels are of type {image.dtype}. Give a floating buffer for them.")
    channels = image.channels
    out.data, out.type = <void *><size_t>channels.ctypes.data, codes[0]
    out.affine = <double *><size_t>image.affine.ctypes.data
    out.ndim, out.channels, out.rgb = image.ndim, image.n_channels, image.rgb
    out.channel_stride = channels.strides[0]
    for axis in range(out.ndim):
        out.shape[axis], out.strides[axis] = channels.shape[axis + 1], channels.strides[axis + 1]
    return 0
