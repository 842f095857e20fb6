"""Checks at the public boundary. Every error names the image that it is about."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrf.core.image import Image
from jrf.core.limits import LARGEST_VALUE, check_magnitude
from jrf.core.meaning import is_map
from jrf.core.memory import Budget
from jrf.core.settings import CHUNKING
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.io.files import read_within

ImageLike = Image | ArrayLike | str | os.PathLike[str]


def label(index: int, image: Image | None = None, argument: str = "images") -> str:
    return f"{argument}[{index}]" + (f" ({image.name})" if image is not None and image.name else "")


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Say what an input error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error.__cause__


def as_image(
    given: ImageLike, subject: str, most: float = math.inf, bound: float = LARGEST_VALUE
) -> Image:
    """It is lazy if it has more than `most` values, and otherwise in memory."""
    if isinstance(given, str | os.PathLike):
        given = read_within(given, most)
        subject = f"{subject} ({given.name})"
    with naming(subject):
        image = given if isinstance(given, Image) else Image(given)
        image = image if image.pixels.size > most else image.loaded()
        if image.dtype.kind == "f":
            check_magnitude(image.sample(), bound)
    return image.deferred() if image.pixels.size > most else image


def as_list(given: Iterable[ImageLike], argument: str, fewest: int = 2) -> list[ImageLike]:
    if isinstance(given, str | bytes | os.PathLike | Image) or not isinstance(given, Iterable):
        raise InputError(f"{argument} must be a list of images, not one {type(given).__name__}.")
    if isinstance(given, np.ndarray) and (given.ndim < 3 or given.shape[2:] in ((3,), (4,))):
        raise InputError(f"{argument} must be a list of images, not one of shape {given.shape}.")
    items = list(given)
    if len(items) < fewest:
        raise InputError(f"At least {fewest} {argument} are needed, and there are {len(items)}.")
    return items


def as_group(
    given: Iterable[ImageLike],
    workers: Workers,
    *,
    argument: str = "images",
    fewest: int = 2,
    most: float = math.inf,
) -> list[Image]:
    """At least `fewest` images, all 2-D or all 3-D. One over its share of `most` values is lazy."""
    items = as_list(given, argument, fewest)

    @lru_cache(workers.count + 1)
    def whole(index: int) -> Image:
        return as_image(items[index], label(index, argument=argument))

    def convert(index: int) -> Image:
        given, subject, share = items[index], label(index, argument=argument), most / len(items)
        if not isinstance(given, str | os.PathLike):
            return as_image(given, subject, share)
        image = read_within(given, share)
        size = image.pixels.size * image.dtype.itemsize
        held = size * len(items) / CHUNKING.value_bytes <= CHUNKING.held_share * most
        found = as_image(image, f"{subject} ({image.name})", share)
        if image.is_lazy or held or not found.is_lazy:
            return found
        # Its format is read whole, and there is no room for all. So it is read again as needed.
        Budget(int(most * CHUNKING.value_bytes)).require(
            3 * size * min(workers.count, len(items)),
            f"Reading {image.name}",
            "convert it to a TIFF",
        )
        again = found.computed(found.grid, lambda box: whole(index).cropped(box))
        return again.changed(path=image.path)

    indices = range(len(items))
    on_disk = any(isinstance(item, str | os.PathLike) for item in items)
    images = workers.map(convert, indices) if on_disk else [convert(index) for index in indices]
    require_one_dimension(images, argument)
    return images


def require_one_dimension(images: Sequence[Image], argument: str) -> None:
    for index, image in enumerate(images):
        if image.ndim != images[0].ndim:
            raise InputError(
                f"{label(index, image, argument)} is {image.ndim}-D, but "
                f"{label(0, images[0], argument)} is {images[0].ndim}-D. If an axis holds "
                "channels, say which with jrf.Image(array, channel_axis=...)."
            )


def require_one_space(images: Sequence[Image]) -> None:
    placed = [(label(index, x), x.space) for index, x in enumerate(images) if x.space]
    for name, space in placed:
        maps = is_map(space) and is_map(placed[0][1]) and images[0].ndim == 2
        if space != placed[0][1] and not maps:
            raise InputError(
                f"{name} has coordinates in {space[:60]}, but {placed[0][0]} has them in "
                f"{placed[0][1][:60]}. Give them one space, or none to one of them."
            )


def require_one_grid(images: Sequence[Image], names: Sequence[str]) -> None:
    for image, name in zip(images, names, strict=True):
        if image.shape != images[0].shape:
            raise InputError(
                f"{name} has the shape {image.shape}, but {names[0]} has {images[0].shape}. "
                "Register the images first."
            )


def index_into(value: Any, count: int, argument: str) -> int:
    if not isinstance(value, Integral) or not -count <= int(value) < count:
        raise InputError(f"{argument} is {value!r}. Give an index from 0 to {count - 1}.")
    return int(value) % count


def with_masks(images: Sequence[Image], masks: Iterable[ImageLike | None] | None) -> list[Image]:
    """The images, with only what their masks keep. A mask may be None."""
    masked = list(images)
    for index, mask in enumerate(() if masks is None else one_each(masks, images, "masks")):
        if mask is not None:
            image, subject = images[index], label(index, images[index], "masks")
            keep = as_image(mask, subject, 0 if image.is_lazy else math.inf)
            if keep.shape != image.shape:
                raise InputError(f"{subject} has the shape {keep.shape}, not {image.shape}.")
            masked[index] = _masked(image, keep)
    return masked


def _masked(image: Image, mask: Image) -> Image:
    if image.is_lazy:
        return image.computed(
            image.grid,
            lambda box: _masked(image.cropped(box), mask.cropped(box)),
            image.chunk_shape,
        )
    keep, own = mask.grey() > 0, image.masks
    return image.changed(mask=keep if own is None else keep & own.all(0))


def one_each(values: Iterable[Any], images: Sequence[Image], argument: str) -> list[Any]:
    items = list(values) if isinstance(values, Iterable) else [values]
    if len(items) != len(images):
        raise InputError(
            f"{argument} needs one entry for each of {len(images)} images, not {len(items)}."
        )
    return items
