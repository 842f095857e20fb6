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
"""The sensors of `landscape`, in the order of its images."""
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
BLURS, GRAINS = (1, 1, 3, 1), (0.01, 0.01, 0.01, 0.08)  # each sensor's smoothing passes and noise


def landscape(shape: Shape = (384, 512), *, seed: int = 0) -> list[Pixels]:
    """Make a scene of fields, a river, roads, roofs and fires, as four sensors see it.

    The sensors differ in contrast, sharpness and noise.

    Parameters
    ----------
    shape : tuple of int, default (384, 512)
        With two or three axes.
    seed : int, default 0
        The same seed gives the same result.

    Returns
    -------
    images : list of ndarray of float32, shape `shape`
        Aligned images from 0 to 1, for each of `SENSORS`: visible, infrared, thermal and radar.

    Examples
    --------
    >>> images = dict(zip(SENSORS, landscape((60, 80)), strict=True))
    >>> images["thermal"].shape, images["thermal"].dtype.name
    ((60, 80), 'float32')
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
    for response, blurs, grain in zip(RESPONSES, BLURS, GRAINS, strict=True):
        image = response[ground] * (1 + np.float32(0.06) * texture)
        for _ in range(blurs):
            image = filters.correlate(image, [[0.2, 0.6, 0.2]] * len(shape))
        noise = np.float32(grain) * rng.standard_normal(shape, np.float32)
        images.append((image + noise * (image + np.float32(0.3))).clip(0, 1))
    return images


def phantom(size: int = 256) -> list[Pixels]:
    """Make the multisensor phantom of section IV-A in [1]_, rebuilt from its description.

    A disc holds four ellipses, and each of four sensors sees two of them.

    Parameters
    ----------
    size : int, default 256
        The side of each image, in pixels.

    Returns
    -------
    images : list of ndarray of float32, shape (size, size)
        Four aligned images from 0 to 1, without noise.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    >>> [round(float(image[32, 32]), 2) for image in phantom(64)]  # the disc, to each sensor
    [0.45, 0.6, 0.35, 0.7]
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
    """Add heavy-tailed noise, and then salt and pepper, after section IV-A in [1]_.

    The first is Student-t noise with 3 degrees of freedom. The paper says only that it is not
    Gaussian.

    Parameters
    ----------
    image : array_like
        With values from 0 to 1.
    level : float
        The variance of the Student-t noise, and the share of pixels that become 0 or 1. The paper
        goes from 0 to 0.04.
    seed : int, default 0
        The same seed gives the same result.

    Returns
    -------
    noisy : ndarray of float32, shaped like `image`
        Clipped to 0 to 1.

    References
    ----------
    .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to joint
       groupwise image registration and fusion by a Student-t mixture model", 22nd International
       Conference on Information Fusion, Ottawa, 2019. https://eprints.whiterose.ac.uk/146913/

    Examples
    --------
    >>> noisy = corrupt(np.full((200, 200), 0.5), 0.01)
    >>> round(float(np.isin(noisy, (0, 1)).mean()), 2)
    0.01
    """
    rng, shape = np.random.default_rng(seed), np.shape(image)
    noisy = np.asarray(image) + np.sqrt(level / 3) * rng.standard_t(3, shape)
    noisy = np.where(rng.random(shape) < level, rng.integers(0, 2, shape), noisy)
    return noisy.clip(0, 1).astype(np.float32)


@dataclass(frozen=True)
class Trial:
    """Displaced images with their true alignment, as `displace` returns them.

    Attributes
    ----------
    images : list of ndarray of float32
        All of one shape.
    to_scene : list of ndarray of float64, shape (ndim + 1, ndim + 1)
        For each image, the matrix from its pixel indices to the scene's.

    Examples
    --------
    >>> import jrf
    >>> trial = displace(landscape((120, 150))[:2], shift=4, degrees=2)
    >>> trial.apd(jrf.register(trial.images, transform="rigid").map_points) < 0.5
    True
    """

    images: list[Pixels]
    to_scene: list[Floats]

    def errors(self, map_points: Callable[..., Floats]) -> Floats:
        """Measure a registration's error from each image to each other.

        Parameters
        ----------
        map_points : callable
            ``map_points(points, source=i, target=j)`` maps indices (n_points, ndim) from image i to
            image j, as `jrf.Result.map_points` does.

        Returns
        -------
        errors : ndarray of float64, shape (n_images, n_images)
            At [i, j], the mean distance from the truth in pixels of image j, over 5 points along
            each axis of image i. It is infinite if a point maps to NaN.

        Examples
        --------
        >>> trial = Trial([np.zeros((20, 20))] * 2, [np.eye(3), geometry.scaling([1, 1], [3, 4])])
        >>> trial.errors(lambda points, source, target: points).round(6).tolist()
        [[0.0, 5.0], [5.0, 0.0]]
        """
        points, errors = geometry.lattice(self.images[0].shape), np.zeros((len(self.images),) * 2)
        for source, target in permutations(range(len(self.images)), 2):
            matrix = np.linalg.solve(self.to_scene[target], self.to_scene[source])
            truth = geometry.apply(matrix, points)
            found = map_points(points, source=source, target=target)
            errors[source, target] = np.linalg.norm(found - truth, axis=1).mean()
        return np.nan_to_num(errors, nan=np.inf)

    def apd(self, map_points: Callable[..., Floats]) -> float:
        """Measure a registration's average pixel displacement (APD), after section IV in [1]_.

        Parameters
        ----------
        map_points : callable
            ``map_points(points, source=i, target=j)`` maps indices (n_points, ndim) from image i to
            image j, as `jrf.Result.map_points` does.

        Returns
        -------
        apd : float
            The mean of `errors` over all ordered pairs of images, in pixels. The paper counts more
            than 3 as a failure.

        References
        ----------
        .. [1] H. Zhu, C. Tang, A. De Freitas and L. Mihaylova, "A maximum likelihood approach to
           joint groupwise image registration and fusion by a Student-t mixture model", 22nd
           International Conference on Information Fusion, Ottawa, 2019.
           https://eprints.whiterose.ac.uk/146913/

        Examples
        --------
        >>> trial = Trial([np.zeros((20, 20))] * 2, [np.eye(3), geometry.scaling([1, 1], [3, 4])])
        >>> round(trial.apd(lambda points, source, target: points), 6)
        5.0
        """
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
    """Move each of some aligned images by its own random affine map, about its centre.

    Each amount is uniform between minus and plus its limit.

    Parameters
    ----------
    images : sequence of array_like
        Aligned images of one shape, 2-D or 3-D, without channels.
    shift : float, default 10
        The limit of the translation along each axis, in pixels.
    degrees : float, default 10
        The limit of the rotation in each plane.
    scale : float, default 0
        The limit of each axis's scale, less 1.
    shear : float, default 0
        The limit of the shear between the last two axes.
    crop : bool, default True
        Whether to keep only the middle, where every pixel is real. Otherwise the borders repeat.
    seed : int, default 0
        The same seed gives the same result.

    Returns
    -------
    trial : Trial
        The moved images, by cubic spline, and the true matrices.

    Examples
    --------
    >>> trial = displace(phantom(64), shift=5, degrees=0, crop=False)
    >>> trial.images[0].shape, bool(np.abs(trial.to_scene[0][:2, 2]).max() <= 5)
    ((64, 64), True)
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
        from_middle = geometry.scaling(ones, (1 - np.array(kept)) / 2)
        to_scene: list[Floats] = [move @ from_middle for move in moves]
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
    """Warp each of some aligned images by its own smooth random field.

    Parameters
    ----------
    images : sequence of array_like
        Aligned images of one shape, 2-D or 3-D, without channels.
    size : float, default 3
        The standard deviation of the field at its nodes, in pixels along each axis.
    nodes : int, default 5
        How many nodes the field has along each axis: 2 or more.
    seed : int, default 0
        The same seed gives the same result.

    Returns
    -------
    warped : list of ndarray of float32
        With the same shape. The borders repeat.
    to_scene : list of callable
        For each, the map of points (n_points, ndim) from its indices to the scene's.

    Examples
    --------
    In an image of row numbers, each warped pixel says which row it came from.

    >>> (warped,), (to_scene,) = distort([np.indices((40, 40))[0]])
    >>> bool(abs(warped[20, 20] - to_scene(np.array([[20.0, 20.0]]))[0, 0]) < 0.01)
    True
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
    """Simulate a microscope's scan of a slide.

    The camera is rotated against the stage by 0.3° and vignettes by 30% in the corners. Gains vary
    by up to 10%, and the dark level is 0.05.

    Parameters
    ----------
    slide : array_like, 2-D
        With values from 0 to 1. Past its edges it is mirrored.
    grid : (int, int)
        The numbers of rows and columns.
    tile : int, default 512
        The side of a tile, in pixels.
    overlap : float, default 0.1
        The share of a tile that its neighbour covers.
    jitter : float, default 3
        The standard deviation of the stage's error, in pixels.
    degrees : float, default 0
        The standard deviation of the tiles' rotations.
    noise : float, default 0.02
        The standard deviation of the noise, in the slide's units.
    seed : int, default 0
        The same seed gives the same result.

    Returns
    -------
    tiles : list of ndarray of uint16, shape (tile, tile)
        Row by row. A value of 1 in the slide is 20,000.
    stage : ndarray of float64, shape (n_tiles, 2)
        The positions that the stage reports, in pixels from the first tile.
    true : ndarray of float64, shape (n_tiles, 2)
        Where each tile's first pixel lies in the slide's indices, before its rotation.

    Examples
    --------
    >>> tiles, stage, true = cut_tiles(landscape((120, 200))[0], (1, 2), tile=80, overlap=0.25)
    >>> tiles[0].shape, stage.tolist()
    ((80, 80), [[0.0, 0.0], [0.0, 60.0]])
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
