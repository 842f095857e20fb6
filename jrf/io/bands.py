"""Several images as the bands of one, and back."""

import math
from collections.abc import Sequence

import numpy as np

from jrf.core import lazy
from jrf.core.arrays import Box
from jrf.core.image import Header, Image
from jrf.core.settings import CHUNKING
from jrf.errors import InputError


def joined(frames: Sequence[Image]) -> Image:
    """Images without channels as the bands of one, in a type that holds them all."""
    if len({(frame.n_channels, frame.shape) for frame in frames}) > 1:
        raise InputError("Only images with the same number of channels can go into one file.")
    first = frames[0]
    if first.channel_axis is not None:
        return first
    nodata = first.nodata if all(frame.nodata == first.nodata for frame in frames) else None
    if any(frame.is_lazy for frame in frames):
        own = next(frame.chunk_shape for frame in frames if frame.is_lazy)
        unit = (1, CHUNKING.tile, CHUNKING.tile)[-first.ndim :]
        chunk = lazy.grown(unit, first.shape, math.prod(own) * 4 / len(frames))

        def make(box: Box) -> Image:
            return joined([frame.cropped(box) for frame in frames])

        return make((slice(0, 1),) * first.ndim).computed(first.grid, make, chunk)
    pixels = np.stack([frame.pixels for frame in frames])
    for band, frame in zip(pixels, frames, strict=True):
        if nodata is None and frame.usable is not None:
            band[~frame.usable] = np.nan if band.dtype.kind == "f" else 0
    rgb = bool(first.header and first.header.fields.get("rgb")) and len(frames) == 3
    return first.changed(pixels, channel_axis=0, rgb=rgb, mask=None, nodata=nodata)


def split(image: Image) -> list[Image]:
    """Its bands, or else the planes of its one stack."""
    if image.is_lazy and image.channel_axis is not None and not image.rgb:
        axis = image.channel_axis
        planes = (image.pixels.taken(index, axis) for index in range(image.n_channels))
        return [image.changed(plane, channel_axis=None) for plane in planes]
    image = image.loaded()
    if image.channel_axis is not None:
        own = image.header
        header = own and Header(own.format, {**own.fields, "rgb": image.rgb})
        bands = image.channels[:3] if image.rgb else image.channels
        mask = image.usable if image.rgb else image.mask
        return [
            image.changed(band, channel_axis=None, rgb=False, mask=mask, header=header)
            for band in bands
        ]
    if image.ndim == 2 or image.space == "RAS":
        raise InputError(
            "It holds only one image. Name two or more files, or one with bands or frames."
        )
    return [image.changed(plane, affine=image.affine[1:, 1:], mask=None) for plane in image.pixels]
