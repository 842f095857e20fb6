"""Checks on what `jrf.mosaic` is given."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jrf import inputs
from jrf.arrays import Floats, Pixels
from jrf.errors import InputError
from jrf.image import SHORTEST_AXIS, Image
from jrf.inputs import ImageLike
from jrf.lazy import Budget
from jrf.stitching import positions
from jrf.stitching.pattern import common_pattern
from jrf.stitching.poses import Poses
from jrf.stitching.scan import Scan
from jrf.stitching.shading import Shading, estimate
from jrf.threads import Workers

Positions = ArrayLike | str | os.PathLike[str]

LARGEST_VALUE = 1e12  # correlation sums squares
TILE_SHARE = 0.3  # of the memory; the mosaic and its mask need as much again


def as_tiles(given: Iterable[ImageLike], workers: Workers, budget: Budget) -> list[Image]:
    """If they do not fit, they are lazy, and those that were last used are kept."""
    items = inputs.as_list(given, "tiles")

    def read(index: int) -> Image:
        subject = inputs.label(index, argument="tiles")
        return inputs.as_image(items[index], subject, budget.pixels, LARGEST_VALUE)

    first = read(0)
    room = int(TILE_SHARE * budget.limit / (first.pixels.size * first.dtype.itemsize))
    recent = lru_cache(max(room, 2))(read)

    def deferred(index: int) -> Image:
        tile = recent(index)
        lazy = tile.computed(tile.grid, lambda box: recent(index).cropped(box))
        return lazy.changed(path=tile.path)

    def held(index: int) -> Image:
        return read(index) if index else first

    tiles = workers.map(held if len(items) <= room else deferred, range(len(items)))
    inputs.require_one_dimension(tiles, "tiles")
    kinds = [f"{tile.n_channels} channel(s) of {tile.dtype.name}" for tile in tiles]
    for index, tile in enumerate(tiles):
        name = inputs.label(index, tile, "tiles")
        if kinds[index] != kinds[0]:
            raise InputError(f"{name} has {kinds[index]}, but the first tile has {kinds[0]}.")
        if min(tile.shape[-2:]) < SHORTEST_AXIS or min(tile.shape) < 2:
            raise InputError(f"{name} has the shape {tile.shape}, which is too small for a tile.")
    return tiles


def as_stage(given: Positions, tiles: Sequence[Image], pixel_size: ArrayLike) -> Poses:
    """Positions in pixels, with the turns that a file has."""
    turns, ndim = None, tiles[0].ndim
    try:
        if isinstance(given, str | os.PathLike):
            stage, turns = positions.read(Path(given)).of([tile.name or "" for tile in tiles])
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
    poses = Poses.unturned(stage - stage.min(0))
    if turns is not None and turns.shape == poses.turns.shape:
        poses = replace(poses, turns=turns)
    return poses.in_space(ndim)


@dataclass(frozen=True)
class Correction:
    """The gains and the flat field that were supplied, and which to estimate."""

    gains: Floats
    flats: Pixels | None  # (1 or n_channels, *shape), each with a mean of 1
    find_gains: bool
    find_flat: bool

    @classmethod
    def of(cls, tiles: Sequence[Image], gains: bool | ArrayLike, flat: bool | ImageLike) -> Self:
        factors, flats = np.ones(len(tiles)), None
        if not isinstance(gains, bool):
            factors = np.asarray(gains, float)
            if factors.shape != (len(tiles),) or not (np.isfinite(factors) & (factors > 0)).all():
                raise InputError(f"gains needs a number above 0 for each of {len(tiles)} tiles.")
        if not isinstance(flat, bool):
            field = inputs.as_image(flat, "flat")
            fits = all(tile.shape[-field.ndim :] == field.shape for tile in tiles)
            if not fits or field.n_channels not in (1, tiles[0].n_channels):
                raise InputError(f"The flat field {field!r} does not fit the tile {tiles[0]!r}.")
            flats = np.array([field.grey(channel) for channel in range(field.n_channels)])
            if not (np.isfinite(flats) & (flats > 0)).all():
                raise InputError("The flat field must be above 0 everywhere.")
            flats /= flats.mean(tuple(range(1, flats.ndim)), keepdims=True)
        return cls(factors, flats, gains is True, flat is True)

    def shading(self, scan: Scan, workers: Workers) -> Shading:
        """For the channel of a scan whose positions are right."""
        channel, nothing = scan.channel or 0, Shading.none(len(self.gains))
        if scan.tiles[0].rgb and channel == 3:
            return nothing
        flat = None if self.flats is None else self.flats[channel % len(self.flats)]
        given = replace(nothing, gains=self.gains, flat=flat)
        if not (self.find_gains or self.find_flat):
            return given
        fit = partial(estimate, scan, gains=self.find_gains, flat=self.find_flat, workers=workers)
        found = fit(given)
        pattern = common_pattern(scan, found, workers) if self.find_flat else None
        return found if pattern is None else fit(replace(given, flat=pattern))
