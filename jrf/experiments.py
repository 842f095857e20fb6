"""Scenes with a known alignment, and the means to displace them and to score a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from jrf import filters, geometry
from jrf.core.arrays import Array, Floats, Pixels, Shape
from jrf.core.threads import SERIAL
from jrf.geometry import MatrixMap, PointMap
from jrf.resampling.resample import warp

__all__ = [
    "SENSORS",
    "Trial",
    "corrupt",
    "cut_tiles",
    "displace",
    "distort",
    "landscape",
    "phantom",
]

SENSORS = ("visible", "infrared", "thermal", "radar")
# What each sensor sees of: five kinds of field, water, a road, a roof, and a fire.
RESPONSES = np.array(
    [
        [0.30, 0.55, 0.42, 0.68, 0.22, 0.35, 0.85, 0.95, 0.40],
        [0.90, 0.45, 0.70, 0.35, 0.80, 0.03, 0.25, 0.55, 0.60],
        [0.30, 0.55, 0.35, 0.62, 0.25, 0.08, 0.70, 0.45, 1.00],
        [0.55, 0.25, 0.45, 0.20, 0.70, 0.04, 0.10, 0.95, 0.45],
    ],
    np.float32,
)


def landscape(shape: Shape = (384, 512), *, seed: int = 0) -> list[Pixels]:
    """Fields, a river, roads, roofs and fires from 0 to 1, as each of `SENSORS` sees them.

    The sensors differ in contrast, sharpness and noise. `shape` may have two or three axes.
    """
    rng, side = np.random.default_rng(seed), float(np.prod(shape) ** (1 / len(shape)))

    def smooth(size: float) -> Pixels:
        """Noise of about unit variance, with features of this size."""
        coarse = rng.standard_normal([int(n / size) + 3 for n in shape], np.float32)
        out = np.empty(shape, np.float32)
        warp(coarse, MatrixMap(geometry.scaling([1 / size] * len(shape), 0.5)), out, SERIAL)
        return out

    ground = np.argmax([smooth(max(side / 12, 6)) for _ in range(5)], 0).astype(np.uint8)
    ground[np.abs(smooth(side / 3)) < 3 / side + 0.01] = 6
    ground[np.abs(smooth(side / 1.5)) < 0.06] = 5
    for kind, count in ((7, 60), (8, 5)):
        for centre in rng.uniform(0, shape, (count, len(shape))).astype(int):
            sizes = rng.integers(3, 5 + int(side / 40), len(shape))
            ground[tuple(slice(c, c + n) for c, n in zip(centre, sizes, strict=True))] = kind
    texture, images = (smooth(3) + smooth(9)) * (ground < 5), []
    for response, blurs, grain in zip(
        RESPONSES, (1, 1, 3, 1), (0.01, 0.01, 0.01, 0.08), strict=True
    ):
        image = response[ground] * (1 + np.float32(0.06) * texture)
        for _ in range(blurs):
            image = filters.correlate(image, [[0.2, 0.6, 0.2]] * len(shape))
        noise = np.float32(grain) * rng.standard_normal(shape, np.float32)
        images.append((image + noise * (image + np.float32(0.3))).clip(0, 1))
    return images


def phantom(size: int = 256) -> list[Pixels]:
    """Zhu et al.'s phantom, rebuilt from their description.

    A disc holds four ellipses, and each of four sensors sees two of them.
    """
    axis = (np.arange(4 * size) + 0.5) / (2 * size) - 1
    plane = axis + 1j * axis[:, None]
    ellipses = []
    for centre, length, width, angle in (
        (-0.26 - 0.36j, 0.24, 0.12, 0.5),
        (0.34 - 0.28j, 0.20, 0.13, -0.9),
        (0.28 + 0.33j, 0.25, 0.11, -0.4),
        (-0.33 + 0.30j, 0.19, 0.14, 1.2),
    ):
        turned = (plane - centre) * np.exp(-1j * angle)
        ellipses.append(np.hypot(turned.real / length, turned.imag / width) < 1)
    levels = (0.9, 0.15, 0.45), (0.25, 0.95, 0.6), (0.75, 0.6, 0.35), (0.4, 0.1, 0.7)
    sensors = [
        np.select([ellipses[d], ellipses[(d + 1) % 4], np.abs(plane) < 0.78], levels[d], 0.0)
        for d in range(4)
    ]
    return [each.reshape(size, 4, size, 4).mean((1, 3)).astype(np.float32) for each in sensors]


def corrupt(image: ArrayLike, level: float, *, seed: int = 0) -> Pixels:
    """The paper's noise, on an image from 0 to 1.

    It adds Student-t noise (3 degrees of freedom) of variance `level`, and then salt and pepper of
    that density. The paper says only that its noise is not Gaussian.
    """
    rng, shape = np.random.default_rng(seed), np.shape(image)
    noisy = np.asarray(image) + np.sqrt(level / 3) * rng.standard_t(3, shape)
    noisy = np.where(rng.random(shape) < level, rng.integers(0, 2, shape), noisy)
    return noisy.clip(0, 1).astype(np.float32)


@dataclass(frozen=True)
class Trial:
    """Displaced images, and for each a matrix from its pixel indices to the scene's."""

    images: list[Pixels]
    to_scene: list[Floats]

    def errors(self, map_points: Callable[..., Floats]) -> Floats:
        """The mean error in pixels from each image to each other, of a ``result.map_points``."""
        points, errors = geometry.lattice(self.images[0].shape), np.zeros((len(self.images),) * 2)
        for source, target in permutations(range(len(self.images)), 2):
            truth = geometry.apply(
                np.linalg.solve(self.to_scene[target], self.to_scene[source]), points
            )
            found = map_points(points, source=source, target=target)
            errors[source, target] = np.linalg.norm(found - truth, axis=1).mean()
        return np.nan_to_num(errors, nan=np.inf)

    def apd(self, map_points: Callable[..., Floats]) -> float:
        """The average pixel displacement, over all ordered pairs of images."""
        count = len(self.images)
        return float(self.errors(map_points).sum() / (count * (count - 1)))


def displace(
    images: Sequence[ArrayLike],
    *,
    shift: float = 10,
    degrees: float = 10,
    scale: float = 0,
    shear: float = 0,
    crop: bool = True,
    seed: int = 0,
) -> Trial:
    """Move each of some aligned images about its centre, by amounts uniform within these limits.

    With `crop`, only the middle is kept, where every pixel is real. Otherwise the borders repeat.
    """
    from scipy import linalg, ndimage  # an independent resampler keeps an experiment fair

    rng, shape = np.random.default_rng(seed), np.array(np.shape(images[0]))
    ones, turns = np.ones(len(shape)), geometry.generators("turn", len(shape))
    moves = []
    for _ in images:
        angles = np.radians(rng.uniform(-degrees, degrees, len(turns)))
        stretch = geometry.scaling(1 + rng.uniform(-scale, scale, len(shape)))
        stretch[-2, -3] = rng.uniform(-shear, shear)
        centre = geometry.scaling(ones, (shape - 1) / 2 + rng.uniform(-shift, shift, len(shape)))
        moves.append(centre @ linalg.expm(np.tensordot(angles, turns, 1)) @ stretch)
    for share in np.arange(1, 0.1, -0.01):
        kept = tuple(int(n) for n in shape * share)
        to_scene: list[Floats] = [
            move @ geometry.scaling(ones, (1 - np.array(kept)) / 2) for move in moves
        ]
        reached = np.concatenate([geometry.apply(m, geometry.corners(kept)) for m in to_scene])
        if not crop or ((reached >= 0) & (reached <= shape - 1)).all():
            break
    moved = [
        ndimage.affine_transform(np.asarray(image, np.float32), m, 0, kept, mode="nearest")
        for image, m in zip(images, to_scene, strict=True)
    ]
    return Trial(moved, to_scene)


def distort(
    images: Sequence[ArrayLike], *, size: float = 3, nodes: int = 5, seed: int = 0
) -> tuple[list[Pixels], list[PointMap]]:
    """Warp each of some aligned images by its own smooth field.

    The field goes through `nodes` random points a side, whose spread in pixels is `size`. Each map
    leads from a warped image's indices to the scene's.
    """
    from scipy import ndimage

    rng, shape = np.random.default_rng(seed), np.shape(images[0])
    pitch = (np.array(shape) - 1) / (nodes - 1)

    def through(field: Floats) -> PointMap:
        def to_scene(points: Floats) -> Floats:
            places = (points / pitch).T
            moves = [ndimage.map_coordinates(each, places, mode="nearest") for each in field]
            return np.asarray(points + np.stack(moves, 1))

        return to_scene

    maps = [through(rng.normal(0, size, (len(shape),) + (nodes,) * len(shape))) for _ in images]
    pixels = np.indices(shape, float).reshape(len(shape), -1).T
    warped = [
        ndimage.map_coordinates(np.asarray(image, np.float32), move(pixels).T, mode="nearest")
        for image, move in zip(images, maps, strict=True)
    ]
    return [each.reshape(shape) for each in warped], maps


def cut_tiles(
    slide: ArrayLike,
    grid: tuple[int, int],
    tile: int = 512,
    *,
    overlap: float = 0.1,
    jitter: float = 3,
    degrees: float = 0,
    noise: float = 0.02,
    seed: int = 0,
) -> tuple[list[Array], Floats, Floats]:
    """A scan of a slide with values from 0 to 1: 16-bit tiles, stage positions and true positions.

    The camera is skewed by 0.3° and vignettes by 30%, and gains vary by 10%. `jitter` is the
    stage's error in pixels, and `degrees` the spread of the tiles' rotations. Past its edges
    the slide is mirrored.
    """
    from scipy import ndimage

    rng, scene = np.random.default_rng(seed), np.asarray(slide, np.float32)
    stage = round(tile * (1 - overlap)) * np.indices(grid, float).reshape(2, -1).T
    true = stage @ [[1, 0.005], [-0.005, 1]] + rng.normal(0, jitter, stage.shape)
    true += 16 - true.min(0)
    places = np.indices((tile, tile)) - (tile - 1) / 2
    flat, tiles = 1 - 0.6 * np.square(places / tile).sum(0), []
    spline = ndimage.spline_filter(scene, output=np.float32)
    for position, angle in zip(true, np.radians(rng.normal(0, degrees, len(true))), strict=True):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        start = position + (tile - 1) / 2 + turn @ places[:, 0, 0]
        seen = ndimage.affine_transform(
            spline, turn, start, flat.shape, mode="mirror", prefilter=False
        )
        light = seen * flat * rng.uniform(0.9, 1.1) + rng.normal(0.05, noise, flat.shape)
        tiles.append((20_000 * light).clip(0, 65535).astype(np.uint16))
    return tiles, stage, true
