"""Coarse bands on the grid of fine guides: each band is the blur of beta times the guides + alpha.

Beta is fitted to the detail on the coarse grid, as a function of the colour and then in windows,
and applied to the detail that only the guides have. Alpha gives the coarse band back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jrf import filters
from jrf.core import lazy
from jrf.core.arrays import Flags, Floats, Pixels, Shape
from jrf.core.fused import Fused
from jrf.core.grid import Grid
from jrf.core.image import Image
from jrf.core.settings import CHUNKING
from jrf.core.threads import Workers
from jrf.errors import InputError
from jrf.fusion.gains import Gains, details_of
from jrf.fusion.physical import filled, parts_in
from jrf.fusion.sensor import REACH, Sensor
from jrf.fusion.settings import SHARPENING
from jrf.geometry import PointMap
from jrf.resampling.overview import spread_boxes
from jrf.resampling.resample import warp


@dataclass(frozen=True)
class _View:
    """The bands (n, *coarse) and the guides (k, *fine) in one box, with their gaps filled."""

    bands: Pixels
    guides: Pixels
    known: Flags  # for each band
    guided: Flags | None  # where every guide is known, if that is not everywhere
    to_coarse: PointMap

    @classmethod
    def of(
        cls,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        shape: Shape,
        offsets: Sequence[float],
        workers: Workers,
    ) -> Self:
        wanted = [
            (image, way, band)
            for image, way in zip(sources, to_indices, strict=True)
            for band in range(_n_bands(image))
        ]
        count, (coarse, to_coarse, _) = _n_bands(sources[0]), wanted[0]
        bands = np.empty((count, *coarse.shape), np.float32)
        guides = np.empty((len(wanted) - count, *shape), np.float32)
        for (image, way, band), offset, out in zip(wanted, offsets, (*bands, *guides), strict=True):
            if way is None or image is coarse:
                out[...] = image.plane(band, offset=offset)
            else:
                warp(image.plane(band, offset=offset), way, out, workers)
        guided = None if filters.is_complete(guides) else np.asarray(np.isfinite(guides).all(0))
        known = np.isfinite(bands)
        for plane in (*bands, *guides):
            filters.inpaint(plane, workers)
        assert to_coarse is not None
        return cls(bands, guides, known, guided, to_coarse)

    def sensor(self, optics: Floats, workers: Workers) -> Sensor:
        return Sensor.of(
            self.to_coarse, self.guides.shape[1:], self.bands.shape[1:], optics, workers
        )

    def seen(self, sensor: Sensor) -> Pixels:
        """The guides on the coarse grid."""
        return np.array([sensor.observe(guide) for guide in self.guides])

    def usable(self, sensor: Sensor, seen: Pixels) -> Flags:
        """The coarse pixels that have every band and guide, and whose neighbours do."""
        gaps = ~(self.known.all(0) & np.isfinite(seen[0]))
        if self.guided is not None:
            gaps |= sensor.observe((~self.guided).astype(np.float32)) > 0.05
        return np.asarray(filters.smooth(gaps.astype(np.float32), 0.8) < 0.01)


def _n_bands(image: Image) -> int:
    return 3 if image.rgb else image.n_channels


def _whitened(rows: Floats) -> Floats:
    """Orthonormal rows with the same span. What is next to nothing stays so."""
    variances, axes = np.linalg.eigh(rows @ rows.T)
    return np.asarray((axes / np.sqrt(variances.clip(0) + 1e-5 * variances[-1] + 1e-30)).T @ rows)


def _optics(views: Sequence[_View], n_free: int, workers: Workers) -> Floats:
    """The blur, and a shift, under which the guides explain most of the bands' detail."""
    least, first, most = SHARPENING.blurs
    optics = np.append(first, np.zeros(views[0].guides.ndim - 1))
    sensors = [view.sensor(optics, workers) for view in views]
    masks = [view.usable(x, view.seen(x)) for view, x in zip(views, sensors, strict=True)]

    def details(stacks: list[Pixels]) -> Floats:
        parts = [details_of(x, 0.8)[:, ok] for x, ok in zip(stacks, masks, strict=True)]
        return np.asarray(np.nan_to_num(np.hstack(parts)), float)

    wanted = details([view.bands for view in views])
    if wanted.shape[1] < 16:
        raise InputError(
            "The image and the guides do not overlap, or have too few pixels in common."
        )
    wanted = _whitened(wanted)

    def shares(trial: Floats) -> Floats:
        """The squared canonical correlations of the bands' detail and the guides'."""
        given = _whitened(details([view.seen(view.sensor(trial, workers)) for view in views]))
        return np.asarray(np.linalg.svd(given @ wanted.T, compute_uv=False) ** 2)

    step, changes = SHARPENING.step, SHARPENING.step * np.eye(len(optics))[:n_free]
    for _ in range(SHARPENING.iterations):  # Newton's steps on the sum of the log misfits
        here, moves = shares(optics), np.zeros_like(optics)
        weights = 1 / ((1 - here).clip(0) + 1e-3)
        for axis, change in enumerate(changes):
            below, above = (weights @ (here - shares(optics + x)) for x in (-change, change))
            moves[axis] = (
                step * (below - above) / (2 * max(below + above, abs(below - above) / 6, 1e-4))
            )
        optics += moves
        optics[0] = np.clip(optics[0], least, most)
        if np.abs(moves).max() < step / 2:
            break
    # Guides that show other things than the bands always explain them better with more blur.
    optics[0] = first + (optics[0] - first) * np.interp(here.max(), SHARPENING.trusted, (0, 1))
    return optics


@dataclass(frozen=True)
class Sharpen:
    """The `jrf.PhysicalRule` whose first source is the coarse image, and the rest its guides."""

    ratio: float
    refine: bool  # whether the shift is fitted too
    offsets: tuple[float, ...] = ()
    optics: Floats | None = None
    gains: Gains | None = None
    positive: tuple[bool, ...] = ()

    @property
    def margin(self) -> int:
        return math.ceil(self.ratio * (REACH + 6))

    def survey(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Self:
        offsets = tuple(x.value_offset(n) for x in sources for n in range(_n_bands(x)))
        side, boxes = (
            math.ceil(SHARPENING.patch * self.ratio),
            [tuple(map(slice, [0] * 3, grid.shape))],
        )
        if math.prod(grid.shape) > SHARPENING.n_patches * side ** len(grid.shape):
            boxes = spread_boxes(grid.shape, (side,) * len(grid.shape), 8 * SHARPENING.n_patches)
        views: list[_View] = []
        for box in boxes:  # until enough of them have something to fit to
            view = _View.of(
                *parts_in(box, sources, to_indices), lazy.shape_of(box), offsets, workers
            )
            if len(boxes) == 1 or (view.known.any() and (view.guided is None or view.guided.any())):
                views.append(view)
            if len(views) == SHARPENING.n_patches:
                break
        optics = _optics(views or [view], 1 + self.refine * len(grid.shape), workers)
        gains = Gains.fitted([_coarse(view, view.sensor(optics, workers)) for view in views])
        lows = np.min([x.bands.reshape(len(x.bands), -1).min(1) for x in views], 0)
        positive = tuple((lows >= 0).tolist())
        return replace(self, offsets=offsets, optics=optics, gains=gains, positive=positive)

    def combine(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Image:
        assert self.optics is not None
        assert self.gains is not None
        view = _View.of(sources, to_indices, grid.shape, self.offsets, workers)
        sensor = view.sensor(self.optics, workers)
        bands, seen, usable = _coarse(view, sensor)
        beta, (total, work) = self.gains.over(bands, seen, usable), np.empty((2, *grid.shape), "f4")
        for guide, own in zip(view.guides, seen, strict=True):
            guide -= sensor.restore(own, work)  # which leaves what the coarse sensor cannot see
            if view.guided is not None:
                guide *= view.guided

        def sharpened(band: int) -> tuple[Pixels, float]:
            sensor.restore(bands[band], total)
            for gain, detail in zip(beta(band), view.guides, strict=True):
                _add_product(sensor.spread(gain, work), detail, total, workers)
            if self.positive[band] and not self.offsets[band]:
                np.maximum(total, 0, out=total)
            if not view.known[band].all():
                total[~sensor.covered(view.known[band])] = np.nan
            return total, self.offsets[band]

        image = sources[0]
        if _n_bands(image) < image.n_channels:  # alpha is in `known`
            image = image.changed(image.channels[:3], channel_axis=0, mask=None)
        found = filled(image, image.blank(grid.shape), sharpened)
        return Fused.of(found, figures={"blur": [sensor.blur]})


def _add_product(first: Pixels, second: Pixels, total: Pixels, workers: Workers) -> None:
    def run(start: int) -> None:
        a, b, out = (x.ravel()[start : start + CHUNKING.cached] for x in (first, second, total))
        out += a * b

    workers.map(run, range(0, total.size, CHUNKING.cached))


def _coarse(view: _View, sensor: Sensor) -> tuple[Pixels, Pixels, Flags]:
    seen = view.seen(sensor)
    usable = view.usable(sensor, seen)
    for plane in seen:
        filters.inpaint(plane, sensor.workers)
    return view.bands, seen, usable
