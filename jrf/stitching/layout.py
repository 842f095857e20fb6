"""Stage positions for tiles on a grid, and the overlap and directions where they are not given."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jrf import geometry
from jrf.core.arrays import Floats, Indices
from jrf.core.image import SHORTEST_AXIS, Image
from jrf.core.memory import Budget
from jrf.core.settings import CHUNKING
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.io import inputs
from jrf.io.inputs import ImageLike
from jrf.stitching.correlation import Peak, search
from jrf.stitching.poses import Listing, Poses, read_listing
from jrf.stitching.settings import STITCHING
from jrf.ties import Scan

ORDERS = ("rows", "columns", "snake-rows", "snake-columns")
CORNERS = ("top-left", "top-right", "bottom-left", "bottom-right")
NAMED = r"(?<![a-z])(?:{})[_ -]?(\d+)"
ROW, COLUMN = NAMED.format("row|r|y"), NAMED.format("column|col|c|x")
NO_OVERLAP = "The tiles do not overlap, or share no detail."


def cells_of(
    tiles: Sequence[Image], grid: Sequence[int] | None, order: str | None, pattern: str | None
) -> Indices:
    """Each tile's row and column: by the names, unless an order is given or they have none."""
    named = None if order else _by_names([tile.name or "" for tile in tiles], pattern)
    if named is not None and (grid is None or np.array_equal(named.max(0) + 1, grid)):
        return named
    if grid is None:
        raise InputError(
            "The tiles have no layout. Give positions, a grid, or a pattern for their names."
        )
    cells = _in_order(len(tiles), grid, order or "rows")
    if named is not None:
        rows, columns = named.max(0) + 1
        raise InputError(
            f"The names make a grid of {rows} × {columns}, not of {grid[0]} × {grid[1]}. "
            "Leave out the grid, or give its order too."
        )
    return cells


def _in_order(count: int, grid: Sequence[int], order: str) -> Indices:
    if np.shape(grid) != (2,) or not all(isinstance(n, Integral) and n > 0 for n in grid):
        raise InputError(f"grid is {grid!r}. Give the numbers of rows and of columns.")
    if grid[0] * grid[1] != count:
        raise InputError(
            f"A grid of {grid[0]} × {grid[1]} has {grid[0] * grid[1]} tiles, but there are "
            f"{count}. If some are missing, give positions, or rows and columns in the names."
        )
    if order not in ORDERS:
        raise InputError(f"order is {order!r}. Choose from {', '.join(ORDERS)}.")
    by_rows = order.endswith("rows")
    line, place = np.divmod(np.arange(count), grid[by_rows])
    if order.startswith("snake"):
        place = np.where(line % 2, grid[by_rows] - 1 - place, place)
    return np.column_stack((line, place) if by_rows else (place, line))


def _by_names(names: Sequence[str], pattern: str | None) -> Indices | None:
    """By a pattern such as ``{row}_{col}``, or else from names like ``r1_c2`` or ``x2_y1``."""
    searches = [ROW, COLUMN]
    if pattern is not None:
        if pattern.count("{row}") != 1 or pattern.count("{col}") != 1:
            raise InputError(f"The pattern {pattern!r} needs {{row}} and {{col}}, once each.")
        searches = [
            re.escape(pattern).replace(rf"\{{{one}\}}", r"(\d+)").replace(rf"\{{{other}\}}", r"\d+")
            for one, other in (("row", "col"), ("col", "row"))
        ]
    found = [[re.findall(each, name, re.IGNORECASE) for each in searches] for name in names]
    for name, numbers in zip(names, found, strict=True):
        if not all(numbers):
            if pattern is None:
                return None
            raise InputError(f"The name {name!r} does not fit the pattern {pattern!r}.")
    cells: Indices = np.array([[int(each[-1][-9:]) for each in numbers] for numbers in found])
    if len(np.unique(cells, axis=0)) < len(cells):
        if pattern is None:
            return None
        raise InputError(f"By the pattern {pattern!r}, two tiles have one row and column.")
    cells -= cells.min(0)
    return cells


def _neighbours(cells: Indices, axis: int) -> list[list[int]]:
    tiles = {tuple(cell): tile for tile, cell in enumerate(cells.tolist())}
    following = (cells + np.eye(2, dtype=int)[axis]).tolist()
    return [[tile, tiles[tuple(p)]] for tile, p in enumerate(following) if tuple(p) in tiles]


def in_headers(tiles: Sequence[Image]) -> Floats | None:
    """Stage positions in pixels from OME metadata, if every tile has its own."""
    stages = [dict(tile.header.fields.get("stage", {}) if tile.header else {}) for tile in tiles]
    if not all({"X", "Y"} <= stage.keys() for stage in stages):
        return None
    places = np.array([[stage.get(a, 0) for a in "ZYX"[-tiles[0].ndim :]] for stage in stages])
    if not np.ptp(places[:, -2:], axis=0).any():
        return None
    if tiles[0].space != "µm":
        raise InputError("The tiles have stage positions, but no pixel size. Give a grid.")
    return np.asarray(places / geometry.spacings(tiles[0].affine))


def require_together(scan: Scan) -> None:
    """Refuse a lone tile so far from the rest that the mosaic would be huge and mostly empty."""
    ends, joined = scan.stage + scan.shapes, np.isin(np.arange(len(scan.tiles)), scan.pairs)
    if not joined.any():
        return
    low, high = scan.stage[joined].min(0), ends[joined].max(0)
    sizes = (np.maximum(ends, high) - np.minimum(scan.stage, low)).prod(1)
    factor, pixels = STITCHING[scan.ndim].largest_gap
    if sizes.max() > max(factor * (high - low).prod(), pixels):
        index = int(sizes.argmax())
        gap = np.maximum(scan.stage[index] - high, low - ends[index]).max()
        raise InputError(
            f"{inputs.label(index, scan.tiles[index], 'tiles')} lies {gap:,.0f} px from all other "
            "tiles. Correct its position, or leave it out."
        )


def signs_of(corner: str | None, scan: Scan) -> Floats:
    """For each axis, -1 if the scan runs against it."""
    if corner not in (None, *CORNERS):
        raise InputError(f"corner is {corner!r}. Choose from {', '.join(CORNERS)}.")
    backward = [False, corner in CORNERS[2:], corner in CORNERS[1::2]]
    return np.where(backward[-scan.ndim :], -1.0, 1.0)


def mirrored(scan: Scan, signs: Floats) -> Scan:
    if (signs > 0).all():
        return scan
    return replace(scan, stage=(scan.stage + scan.shapes / 2) * signs - scan.shapes / 2)


def on_grid(
    scan: Scan,
    cells: Indices,
    overlap: float | Sequence[float] | None,
    corner: str | None,
    workers: Workers,
) -> Scan:
    """The scan with stage positions for a grid over its last two axes."""
    shape = scan.shapes.max(0)
    units = np.diag(shape * signs_of(corner, scan))[-2:]
    if overlap is not None:
        shares = np.asarray(overlap, float)
        if shares.shape not in ((), (1,), (2,)) or not ((shares >= 0) & (shares < 1)).all():
            raise InputError(f"overlap is {overlap!r}. Give a share of a tile, such as 0.1.")
        return replace(scan, stage=np.dot(cells, units * (1 - shares.reshape(-1, 1))))
    ways = (1,) if corner else (1, -1)
    steps = [_step(scan, _neighbours(cells, axis), units[axis], ways, workers) for axis in range(2)]
    found = [np.abs(step / shape).max() for step in steps if step is not None]
    if not found:
        raise InputError(f"{NO_OVERLAP} Check the grid and its order, or give the overlap.")
    filled = [u * found[0] if step is None else step for u, step in zip(units, steps, strict=True)]
    return replace(scan, stage=np.dot(cells, filled))


def oriented(scan: Scan, workers: Workers) -> Scan:
    """The scan with those stage axes reversed along which its tiles then fit clearly better."""
    offsets, signs = scan.offsets(scan.stage), np.ones(scan.ndim)
    along = np.abs(offsets / scan.shapes.max(0)).argmax(1)

    def odds(seams: Indices, signs: Floats, search_range: Indices) -> float:
        def best(seam: int) -> float:
            centre, pair = offsets[seam] * signs, scan.pairs[seam]
            peaks = search(scan, pair, centre - search_range, centre + search_range, most=1)
            return peaks[0].odds if peaks else 0.0

        return sum(workers.map(best, seams.tolist()))

    for axis in np.unique(along):
        flipped = np.where(np.arange(len(signs)) == axis, -signs, signs)
        for count, width in STITCHING[scan.ndim].probes:
            seams = _spread(np.flatnonzero(along == axis), count)
            given, other = (odds(seams, way, width * scan.reach) for way in (signs, flipped))
            if given > 1.3 * other + STITCHING[scan.ndim].fair:
                break
        else:
            signs = flipped if other > 1.2 * given + STITCHING[scan.ndim].fair else signs
    return mirrored(scan, signs)


def _step(
    scan: Scan, pairs: list[list[int]], unit: Floats, ways: Sequence[int], workers: Workers
) -> Floats | None:
    """The offset between neighbours along one axis, which several pairs must agree on."""
    across = scan.shapes.max(0) * np.where(unit == 0, 0.1, 0)

    def look(job: tuple[int, int]) -> list[Peak]:
        ends = job[1] * np.outer([1 - STITCHING[scan.ndim].largest_overlap, 0.98], unit)
        return search(scan, pairs[job[0]], ends.min(0) - across, ends.max(0) + across, budget=8)

    sample = _spread(np.arange(len(pairs)), 12).tolist()
    jobs = [(pair, way) for pair in sample for way in ways]
    peaks = [peak for each in workers.map(look, jobs) for peak in each[:2]]
    if not peaks:
        return None
    offsets, odds = np.array([p.offset for p in peaks]), np.array([p.odds for p in peaks])
    agree = (np.abs(offsets[:, None] - offsets) / scan.reach.clip(1)).max(2) <= 1
    best = agree[(agree @ odds**2).argmax()]
    if odds[best].sum() < 1.5 * STITCHING[scan.ndim].fair or best.sum() < min(2, len(pairs) - 1):
        return None
    step: Floats = np.median(offsets[best], 0)
    return step


def _spread(items: Indices, count: int) -> Indices:
    count = min(count, len(items))
    return items.take((2 * np.arange(count) + 1) * len(items) // max(2 * count, 1))


Positions = ArrayLike | str | os.PathLike[str]

LARGEST_VALUE = 1e12  # correlation sums squares


def as_tiles(given: Iterable[ImageLike], workers: Workers, budget: Budget) -> list[Image]:
    """If they do not fit, they are lazy, and those that were last used are kept."""
    items = inputs.as_list(given, "tiles")

    def read(index: int) -> Image:
        subject = inputs.label(index, argument="tiles")
        return inputs.as_image(items[index], subject, budget.pixels, LARGEST_VALUE)

    first = read(0)
    need = len(items) * CHUNKING.image_bytes / 3 + first.pixels.size * CHUNKING.value_bytes
    budget.require(need, f"Stitching these {len(items)} tiles")
    room = budget.count(first.pixels.size * first.dtype.itemsize / STITCHING[first.ndim].tile_share)
    recent = lru_cache(max(room, 2))(read)

    def deferred(index: int) -> Image:
        tile = recent(index)
        lazy = tile.computed(tile.grid, lambda box: recent(index).cropped(box))
        return lazy.changed(path=tile.path)

    if len(items) <= room:
        tiles = [first, *workers.map(read, range(1, len(items)))]
    else:
        tiles = workers.map(deferred, range(len(items)))
    inputs.require_one_dimension(tiles, "tiles")
    kinds = [f"{tile.n_channels} channel(s) of {tile.dtype.name}" for tile in tiles]
    for index, tile in enumerate(tiles):
        name = inputs.label(index, tile, "tiles")
        if kinds[index] != kinds[0]:
            raise InputError(f"{name} has {kinds[index]}, but the first tile has {kinds[0]}.")
        if min(tile.shape[-2:]) < SHORTEST_AXIS or min(tile.shape) < 2:
            raise InputError(f"{name} has the shape {tile.shape}, which is too small for a tile.")
    return tiles


def as_stage(given: Positions | Listing, tiles: Sequence[Image], pixel_size: ArrayLike) -> Poses:
    """Positions in pixels, with the angles that a file has."""
    angles, ndim = None, tiles[0].ndim
    try:
        if isinstance(given, str | os.PathLike):
            given = read_listing(Path(given))
        if isinstance(given, Listing):
            stage, angles = given.of([tile.name or "" for tile in tiles])
            stage = stage[:, -ndim:]  # a flat tile's z is only its focus
        else:
            stage = np.array(given, float)
        sizes = np.asarray(pixel_size, float)
        if not (np.isfinite(sizes) & (sizes > 0)).all():
            raise InputError(f"pixel_size is {pixel_size!r}. It must be above 0.")
        stage = stage / sizes
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"positions and pixel_size must be numbers that fit. {error}") from error
    if stage.shape not in ((len(tiles), 2), (len(tiles), ndim)) or not np.isfinite(stage).all():
        raise InputError(
            f"positions has the shape {stage.shape}. Give finite numbers, ({len(tiles)}, {ndim})."
        )
    poses = Poses.unrotated(stage - stage.min(0))
    if angles is not None and angles.shape == poses.angles.shape:
        poses = replace(poses, angles=angles)
    return poses.in_space(ndim)
