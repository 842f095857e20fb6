"""Small pictures of images on the outputs' grid."""

import base64
import io
import math

import numpy as np
import PIL.Image

from jrf import filters, geometry
from jrf.arrays import Array, Floats, Pixels
from jrf.fusion.sources import grey_levels, span_of
from jrf.geometry import MatrixMap, PointMap
from jrf.image import Grid, Image
from jrf.overview import overview_of
from jrf.resampling.resample import sample
from jrf.threads import SERIAL

LONGEST_SIDE = {2: 900, 3: 360}
LONGEST_OVERVIEW = 2600
LARGEST_WHOLE = 1 << 25  # pixels that are made grey at once


class Views:
    """The planes that a report shows: a picture, or three through the middle of a volume."""

    def __init__(self, grid: Grid) -> None:
        ndim, sizes = len(grid.shape), geometry.spacings(grid.affine)
        lengths = sizes * grid.shape
        pixel = lengths.max() / LONGEST_SIDE[ndim]
        self.steps = (max(pixel, sizes.min() / 2) if ndim == 2 else pixel) / sizes
        counts = np.maximum(np.rint(grid.shape / self.steps), 1).astype(int)
        self.planes: list[tuple[Floats, tuple[int, ...]]] = []
        for across in range(3) if ndim == 3 else [None]:
            shape, start = counts.copy(), (self.steps - 1) / 2
            if across is not None:
                shape[across], start[across] = 1, grid.shape[across] // 2
            self.planes.append((geometry.scaling(self.steps, start), tuple(shape)))
        self.upright = grid.space == "RAS"  # such files have x first, and y upward

    def of(self, image: Image, *maps: PointMap) -> list[list[str]]:
        """For each map from the grid's indices to the image's, its planes as data URLs."""
        grey, to_small = _small(image, None)
        levels = grey_levels(Image(grey, channel_axis=None), stretch=True)[0]
        return [list(map(_url, self._cut(levels, geometry.compose(x, to_small)))) for x in maps]

    def of_fusion(self, fused: Image) -> list[str]:
        white = 1 if fused.dtype == np.uint8 else 255
        smaller = (_small(fused, channel) for channel in range(fused.n_channels))
        channels = [self._cut(grey * white, to_small) for grey, to_small in smaller]
        return [
            _url(np.dstack(each) if fused.rgb else each[0]) for each in zip(*channels, strict=True)
        ]

    def _cut(self, levels: Pixels, to_index: PointMap) -> list[Pixels]:
        zoom = geometry.pixel_size(geometry.linearise(to_index, levels.shape))
        shrink = 1.0
        while self.steps.min() * zoom * shrink > 1.9 and min(levels.shape) > 3:
            levels, shrink = filters.reduce(levels, least_known=0.5), shrink / 2
        smaller, planes = MatrixMap(geometry.scaling([shrink] * levels.ndim)), []
        for to_grid, shape in self.planes:
            out = np.empty(shape, np.float32)
            sample(levels, geometry.compose(MatrixMap(to_grid), to_index, smaller), out, SERIAL)
            flat = out if out.ndim == 2 else out.squeeze(shape.index(1))
            planes.append(flat.T[::-1] if self.upright else flat)
        return planes


def overview(image: Image) -> str:
    """A large image, or a volume's maximum projection, small and in its own colours."""
    planes = []
    for channel in range(3) if image.rgb else [None]:
        plane = np.fmax.reduce(filters.volume(_small(image, channel)[0]))
        while max(plane.shape) > LONGEST_OVERVIEW:
            plane = filters.reduce(plane, least_known=0.5)
        planes.append(plane)
    levels = np.stack(planes, -1) if image.rgb else planes[0]
    low, high = span_of(levels, stretch=image.dtype != np.uint8)
    return _url((levels - low) * (255 / (high - low)))


def _small(image: Image, channel: int | None) -> tuple[Pixels, MatrixMap]:
    """Grey values that fit in memory, and the map to their indices from the image's."""
    if math.prod(image.shape) > LARGEST_WHOLE:
        image = image.deferred()
    if not image.is_lazy:
        grey = image.grey(channel, offset=0 if image.rgb else image.pedestal(channel))
        return grey, MatrixMap(np.eye(image.ndim + 1))
    found = overview_of(image, channel, SERIAL)
    return found.pixels, MatrixMap(found.to_full).inverse


def _url(levels: Array) -> str:
    buffer = io.BytesIO()
    PIL.Image.fromarray(np.fmax(levels, 0).clip(0, 255).astype(np.uint8)).save(
        buffer, "JPEG", quality=85
    )
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
