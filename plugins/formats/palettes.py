"""Whether a picture's palette is a legend of classes, or only a way to store its colours."""

from dataclasses import replace

import numpy as np

from jrf import Image
from jrf.core.arrays import Array
from jrf.core.settings import VALUES
from jrf.core.values import Survey


def with_palette(indices: Image, colours: Array) -> Image:
    """Labels with a palette, or else the picture in colour. `colours` is (n, 4), up to 255."""
    palette = dict(enumerate(map(tuple, colours.tolist())))
    labelled = indices.changed(meaning=replace(indices.meaning, kind="labels", palette=palette))
    few = np.count_nonzero(np.bincount(np.ravel(indices))) <= VALUES.most_classes
    if few or indices.meaning.kind == "labels" or Survey.of(indices).are_labels:
        return labelled
    return labelled.in_colour()


def table_of(image: Image) -> Array:
    """(n, 4): an image's palette, with an entry for each value of its type."""
    table = np.tile(np.array([0, 0, 0, 255], "u1"), (256**image.dtype.itemsize, 1))
    for label, colour in (image.meaning.palette or {}).items():
        table[label : label + 1] = colour
    return table


def has_palette(image: Image) -> bool:
    fits = image.dtype.kind == "u" and image.dtype.itemsize <= 2 and image.n_channels == 1
    return bool(image.meaning.palette) and fits
