# cython: language_level=3, auto_pickle=False
"""The functions of jrf.h, on top of the library. shim.c calls them, with the GIL."""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.string cimport memset

import os
import traceback
from types import SimpleNamespace

import numpy as np

import jrf
from jrf import registry
from jrf.errors import InputError, without_warnings
from jrf.core.image import Image
from jrf.core.limits import check_shape
from jrf.hookspecs import jrf_fusion_rules
from jrf.io.inputs import index_into
from jrf.io.inputs import naming

include "buffers.pxi"

TRUST = {"ok": 0, "good": 0, "doubtful": 1, "unverifiable": 1, "failed": 2, "bad": 2}

cdef jrf_options DEFAULTS
memset(&DEFAULTS, 0, sizeof(DEFAULTS))


class Cancelled(BaseException):
    """It is no `Exception`, so that nothing on the way out takes it for a failure to get round."""


def explain(error):
    """The status and the text for an exception."""
    if isinstance(error, Cancelled):
        status, text = JRF_CANCELLED, "The progress callback cancelled the call."
    elif isinstance(error, MemoryError):
        status, text = JRF_NO_MEMORY, str(error) or "There is not enough memory."
    elif isinstance(error, (InputError, OSError)):
        status, text = JRF_BAD_INPUT, str(error)
    else:
        status, text = JRF_FAULT, "".join(traceback.format_exception(error, limit=-4))
    # The shim holds 2047 bytes, and no character may be cut in two.
    whole = text.replace("\0", " ").encode(errors="replace")
    return status, whole[:2047].decode(errors="ignore").encode()


@cython.final
cdef class _Handle:
    """A result or a mosaic, and all that has been lent from it."""

    cdef object value
    cdef dict lent

    cdef keep(self, key, value):
        """The first value for this key, which another thread may have given."""
        return self.lent.setdefault(key, value)

    cdef int give(self, key, image, jrf_image *out) except -1:
        _require(out, "out")
        if out.data:
            return _fill(out, image)
        return _describe(out, self.lent.get(key) or self.keep(key, image.loaded()))


@cython.final
cdef class _Progress:
    cdef jrf_progress function
    cdef void *context

    def __call__(self, str stage, double done):
        cdef bytes name = stage.encode()
        cdef const char *text = name
        cdef int stop
        with nogil:
            stop = self.function(text, done, self.context)
        if stop:
            raise Cancelled


cdef int _clear(void **handle) except -1:
    _require(handle, "The place for the handle")
    handle[0] = NULL
    return 0


cdef int _hand_over(value, void **out) except -1:
    cdef _Handle handle = _Handle()
    handle.value, handle.lent = value, {}
    Py_INCREF(handle)
    out[0] = <void *>handle
    return 0


cdef _Handle _held(const void *handle):
    _require(handle, "The handle")
    return <_Handle>handle


cdef _text(const char *text):
    return None if text == NULL else os.fsdecode(text)


cdef dict _given(const jrf_options *options, dict own):
    """The options that are set, of these and of those that every job has."""
    cdef _Progress progress = None
    if options.progress:
        progress = _Progress()
        progress.function, progress.context = options.progress, options.context
    own.update(threads=options.threads or None, progress=progress)
    own.update(max_memory=_text(options.max_memory))
    return {name: value for name, value in own.items() if value is not None}


cdef api int call_register(
    const jrf_image *images, int count, const jrf_options *o, void **result
) except -1:
    _clear(result)
    o = o if o else &DEFAULTS
    group, masks = _images(images, count, "images"), None
    side = images.ndim + 1 if group else 0
    if o.masks:
        masks = [
            _image(o.masks + i, f"masks[{i}]") if o.masks[i].data else None for i in range(count)
        ]
    options = {
        "transform": _text(o.transform),
        "method": _text(o.method),
        "mixture": _text(o.mixture),
        "fusion": _text(o.fusion),
        "frame": _text(o.frame),
        "reference": o.reference,
        "seed": o.seed,
        "channel": o.channel[0] if o.channel else None,
        "masks": masks,
        "initial": _doubles(o.initial, (len(group), side, side)),
    }
    return _hand_over(without_warnings(jrf.register, group, **_given(o, options)), result)


cdef api int call_get_verdict(const void *result, int image, jrf_verdict *out) except -1:
    cdef _Handle handle = _held(result)
    _require(out, "verdict")
    verdict = handle.value.verdicts[index_into(image, len(handle.value.verdicts), "image")]
    cdef bytes reason = handle.keep(verdict.reason, verdict.reason.encode())
    out.status, out.error, out.reason = TRUST[verdict.status], verdict.error, reason
    return 0


cdef api int call_get_transform(const void *result, int image, double *matrix) except -1:
    transforms = _held(result).value.transforms
    transform = transforms[index_into(image, len(transforms), "image")]
    _require(matrix, "matrix")
    if not hasattr(transform, "matrix"):
        raise InputError("This transform has no matrix. Use jrf_map_points.")
    _doubles(matrix, transform.matrix.shape, True)[...] = transform.matrix
    return 0


cdef api int call_map_points(
    const void *result, int source, int target, const double *points, size_t count, double *moved
) except -1:
    cdef _Handle handle = _held(result)
    key = "route", source, target
    route = handle.lent.get(key) or handle.keep(key, handle.value.route(source, target))
    if count:
        _require(points, "points")
        _require(moved, "moved")
        shape = count, len(route.source.shape)
        _doubles(moved, shape, True)[...] = route.map_points(_doubles(points, shape))
    return 0


cdef api int call_get_aligned(const void *result, int image, jrf_image *out) except -1:
    cdef _Handle handle = _held(result)
    image = index_into(image, len(handle.value.grids), "image")
    return handle.give(image, handle.value.aligned[image], out)


cdef api int call_get_fused(const void *result, jrf_image *out) except -1:
    return _held(result).give(None, _held(result).value.fused, out)


cdef api int call_get_map(const void *result, const char *name, jrf_image *out) except -1:
    return _held(result).give(_text(name), _map(_held(result).value.fused, name), out)


cdef _map(fused, const char *name):
    _require(name, "name")
    if _text(name) not in fused.maps:
        raise InputError(f"The fusion rule gave no map called {_text(name)!r}.")
    return fused.maps[_text(name)]


cdef api int call_apply(
    const void *result, int source, const jrf_image *image, const char *interpolation,
    const jrf_image *out,
) except -1:
    options = {"source": source, "interpolation": _text(interpolation) or "auto"}
    apply = _held(result).value.apply
    return _fill(out, without_warnings(apply, _image(image, "image"), **options))


cdef api int call_save(const void *result, const char *folder, int overwrite) except -1:
    _require(folder, "folder")
    _held(result).value.save(_text(folder), overwrite=overwrite != 0)
    return 0


cdef api int call_load(const char *folder, void **result) except -1:
    _clear(result)
    _require(folder, "folder")
    return _hand_over(jrf.load(_text(folder)), result)


cdef _fused(const jrf_image *images, int count, const jrf_options *o):
    o = o if o else &DEFAULTS
    group = _images(images, count, "images")
    options = {
        "rule": _text(o.fusion),
        "mixture": _text(o.mixture),
        "weights": _doubles(o.weights, (len(group),)),
        "polarity": o.polarity,
    }
    if not hasattr(registry.get(jrf_fusion_rules, options["rule"] or "default"), "with_family"):
        del options["mixture"]  # which is then the registration's
    return jrf.fuse(group, **_given(o, options))


cdef api int call_fuse(
    const jrf_image *images, int count, const jrf_options *o, const jrf_image *out
) except -1:
    return _fill(out, _fused(images, count, o))


cdef api int call_fuse_with_map(
    const jrf_image *images, int count, const jrf_options *o, const jrf_image *out,
    const char *name, const jrf_image *map,
) except -1:
    fused = _fused(images, count, o)
    _fill(map, _map(fused, name))
    return _fill(out, fused)


cdef api int call_sharpen(
    const jrf_image *image, const jrf_image *guides, int count, int align, const jrf_options *o,
    const jrf_image *out, jrf_trust *status,
) except -1:
    given = _image(image, "image"), _images(guides, count, "guides")
    options = _given(o if o else &DEFAULTS, {"register": align != 0})
    sharp = without_warnings(jrf.sharpen, *given, **options)
    if status:
        status[0] = TRUST[sharp.figures["verdict"][0]]
    return _fill(out, sharp)


cdef api int call_score(
    const jrf_image *sources, int count, const jrf_image *fused, const char *metric,
    const jrf_options *o, double *value,
) except -1:
    _require(metric, "metric")
    _require(value, "value")
    group, name = _images(sources, count, "sources"), _text(metric)
    threads = o.threads or None if o else None
    value[0] = jrf.score(group, _image(fused, "fused"), metrics=[name], threads=threads)[name]
    return 0


cdef api int call_stitch(
    const jrf_image *tiles, int count, const jrf_options *o, void **mosaic
) except -1:
    _clear(mosaic)
    o = o if o else &DEFAULTS
    group = _images(tiles, count, "tiles")
    options = {
        "positions": _doubles(o.positions, (len(group), tiles.ndim if group else 0)),
        "grid": (o.grid[0], o.grid[1]) if o.grid[0] or o.grid[1] else None,
        "overlap": o.overlap or None,
        "order": _text(o.order),
        "placement": _text(o.placement),
        "channel": o.channel[0] if o.channel else None,
        "rotation": o.rotation != 0,
        "gains": o.no_gains == 0,
        "flat": o.no_flat == 0,
    }
    return _hand_over(without_warnings(jrf.mosaic, group, **_given(o, options)), mosaic)


cdef api int call_get_tile(
    const void *mosaic, int tile, double *matrix, jrf_trust *status
) except -1:
    placed = _held(mosaic).value
    tile = index_into(tile, len(placed.positions), "tile")
    _require(matrix, "matrix")
    _require(status, "status")
    _doubles(matrix, placed.matrices[tile].shape, True)[...] = placed.matrices[tile]
    status[0] = TRUST[placed.verdicts[tile]]
    return 0


cdef api int call_get_mosaic(const void *mosaic, jrf_image *out) except -1:
    return _held(mosaic).give(None, _held(mosaic).value.image, out)
