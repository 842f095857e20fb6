"""The pictures in a report: small views of images, a deformation's mesh, and contact sheets."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.typing import ArrayLike

from jrf import filters, geometry
from jrf.core.arrays import Array, Floats, Pixels, Shape
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.settings import CHUNKING
from jrf.core.threads import SERIAL
from jrf.filters import span_of
from jrf.fusion.sources import grey_levels
from jrf.geometry import MatrixMap, PointMap
from jrf.resampling.overview import overview_of
from jrf.resampling.resample import sample
from jrf.resampling.settings import RESAMPLING


@dataclass(frozen=True)
class Page:
    """What a report shows. These decide its size, and its share of the command's time."""

    longest_side: tuple[int, int] = (900, 360)  # pixels of a view, in 2-D and in 3-D
    longest_overview: int = 2600  # pixels of a mosaic's picture
    cells: int = 24  # of a deformation's mesh, along the longest side
    points_per_cell: int = 4
    magnification: int = 20  # of a field in that mesh, at most
    most_shown: int = 12  # images, the worst first
    most_listed: int = 100  # seams that are not good
    most_scored: int = 1 << 22  # source pixels that the metrics are taken on


PAGE = Page()


class Views:
    """The planes that a report shows: a picture, or three through the middle of a volume."""

    def __init__(self, grid: Grid) -> None:
        ndim, sizes = len(grid.shape), geometry.spacings(grid.affine)
        lengths = sizes * grid.shape
        pixel = lengths.max() / PAGE.longest_side[ndim - 2]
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
        smaller = [_small(fused, channel) for channel in (range(3) if fused.rgb else [None])]
        span = span_of(smaller[len(smaller) // 2][0], stretch=fused.dtype != np.uint8)
        channels = [self._cut(filters.to_levels(grey, span), to) for grey, to in smaller]
        return [_url(np.dstack(x) if fused.rgb else x[0]) for x in zip(*channels, strict=True)]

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
        while max(plane.shape) > PAGE.longest_overview:
            plane = filters.reduce(plane, least_known=0.5)
        planes.append(plane)
    levels = np.stack(planes, -1) if image.rgb else planes[0]
    return _url(filters.to_levels(levels, span_of(levels, stretch=image.dtype != np.uint8)))


def _small(image: Image, channel: int | None) -> tuple[Pixels, MatrixMap]:
    """Grey values that fit in memory, and the map to their indices from the image's."""
    if math.prod(image.shape) > 4 * CHUNKING.largest_chunk:
        image = image.deferred()
    if math.prod(image.shape) <= RESAMPLING[image.ndim].overview:
        image = image.loaded()
    if not image.is_lazy:
        grey = image.grey(channel, offset=0 if image.rgb else image.value_offset(channel))
        return grey, MatrixMap(np.eye(image.ndim + 1))
    found = overview_of(image, channel, SERIAL)
    return found.pixels, MatrixMap(found.to_full).inverse


def _url(levels: Array) -> str:
    buffer, pixels = io.BytesIO(), np.fmax(levels, 0).clip(0, 255).astype(np.uint8)
    PIL.Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def meshes(to_index: PointMap, shape: Shape, views: Views) -> dict[str, Any]:
    """What a map does beyond the nearest affine one, in each of the planes that a report shows."""
    straight = MatrixMap(geometry.linearise(to_index, shape)).inverse
    places = [_mesh(sides) for _, sides in views.planes]
    shifts = []
    for (to_grid, _), own in zip(views.planes, places, strict=True):
        points = geometry.apply(to_grid, own.reshape(-1, len(shape)))
        shifts.append(np.nan_to_num(straight(to_index(points)) - points).reshape(own.shape))
    usual = np.percentile(np.concatenate([np.linalg.norm(s, axis=-1).ravel() for s in shifts]), 95)
    # A field is drawn larger, until it moves points by about half a cell.
    zoom = int(np.clip(max(shape) / (2 * PAGE.cells * usual + 1e-9), 1, PAGE.magnification))
    drawn = [
        _drawn(own + zoom * shift / views.steps, sides, upright=views.upright)
        for own, shift, (_, sides) in zip(places, shifts, views.planes, strict=True)
    ]
    return {"meshes": drawn, "zoom": zoom, "usual": usual}


def _mesh(sides: Shape) -> Floats:
    pitch = max(sides) / (PAGE.cells * PAGE.points_per_cell)
    axes = [np.arange(0, max(side - 1, pitch), pitch) for side in sides]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def _drawn(points: Floats, sides: Shape, *, upright: bool) -> dict[str, Any]:
    if len(sides) == 3:
        across = sides.index(1)
        points = np.delete(points.take(0, across), across, -1)
        sides = sides[:across] + sides[across + 1 :]
    height, width = sides[::-1] if upright else sides
    points = points * [1, -1] + [0, height] if upright else points[..., ::-1]
    lines = [*points[:: PAGE.points_per_cell], *points.swapaxes(0, 1)[:: PAGE.points_per_cell]]
    path = "".join("M" + " ".join(f"{value:.1f}" for value in line.ravel()) for line in lines)
    return {"width": width, "height": height, "path": path}


def contact_sheet(
    rows: Sequence[Sequence[tuple[str, ArrayLike]]], caption: int = 22, gap: int = 6
) -> Array:
    """Captioned pictures of one size, with values from 0 to 1, side by side."""
    height, width = np.add(np.shape(rows[0][0][1])[:2], (caption, gap)).tolist()
    sheet = PIL.Image.new("RGB", (len(rows[0]) * width - gap, len(rows) * height), "white")
    for row, panels in enumerate(rows):
        for column, (text, pixels) in enumerate(panels):
            levels = (255 * np.nan_to_num(np.asarray(pixels)).clip(0, 1)).round().astype(np.uint8)
            x, y = column * width, row * height
            sheet.paste(PIL.Image.fromarray(levels), (x, y + caption))
            PIL.ImageDraw.Draw(sheet).text((x + 2, y + 3), text, "black", font_size=15)
    return np.asarray(sheet)
