"""The rule "estimate": the scene itself, in the first image's units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from jrf import Channel, Family, Fused, Grid, Image, Meaning, Workers, filters
from jrf.core.arrays import Floats, Pixels
from jrf.fusion import em
from jrf.fusion.noise import Noise
from jrf.fusion.physical import blank_for, filled, planes_in, planes_of
from jrf.geometry import PointMap

from ..families import StudentT


@dataclass(frozen=True)
class Estimation:
    """The first table of ``benchmarks/recovery.py`` moves with these."""

    windows: em.Windows = field(default=em.Windows(em.Window(4), em.Window(2.5), 15, True))
    iterations: int = 8
    learning: int = 10  # iterations on the sample, which also learn the noise
    floor: float = 2e-4  # of a noise's variance, where the values' range is 255
    prior_dof: float = 3  # of a pixel about what its neighbours predict, so that edges stay
    prior_window: float = 2  # sigma, in pixels, within which that has one scale


ESTIMATION = Estimation()


@dataclass(frozen=True)
class _Band:
    """What a sample says of one band. Less `centre` and over `unit`, it spans about 255."""

    centre: float
    unit: float
    offsets: Floats  # of each source from the first
    noises: Sequence[Noise] = ()

    @classmethod
    def learnt(cls, planes: Pixels, family: Family, workers: Workers) -> Self:
        known = planes[np.isfinite(planes)]
        low, high = np.percentile(known, [1, 99]) if known.size else (0, 0)
        gaps = (each[np.isfinite(each)] for each in planes - planes[0])
        unit = float(high - low or (known.size and np.ptp(known)) or 255) / 255
        offsets = np.array([np.median(each) if each.size else 0 for each in gaps]) / unit
        band = cls(float(low + high) / 2, unit, offsets)
        variances = (em.rough_variance(plane, workers) / unit**2 for plane in planes)
        noises = [Noise.about(family, variance, 1, ESTIMATION.floor) for variance in variances]
        fit = replace(band, noises=noises).fitted(planes, workers, learn=True)
        return replace(band, noises=fit.noises)

    def fitted(self, planes: Pixels, workers: Workers, *, learn: bool = False) -> em.SceneFit:
        planes -= np.float32(self.centre)
        planes /= np.float32(self.unit)
        scene = em.local_median(planes[0], workers)
        for plane, offset in zip(planes[1:], self.offsets[1:], strict=True):
            if not filters.is_complete(scene):
                np.copyto(scene, em.local_median(plane, workers) - offset, where=np.isnan(scene))
        filters.inpaint(scene, workers)
        fit = em.SceneFit(planes, scene, self.noises, ESTIMATION.windows, workers)
        for _ in range(ESTIMATION.learning if learn else ESTIMATION.iterations):
            fit.step(partial(_neighbours_prior, workers), learn=learn)
        return fit


def _neighbours_prior(workers: Workers, scene: Pixels, sums: Pixels) -> None:
    """A pixel is near what its neighbours predict, with heavy tails for edges."""
    surprise = filters.correlate(scene, [[-0.5, 1, -0.5]] * scene.ndim, workers)
    squares, dof = surprise * surprise, ESTIMATION.prior_dof
    spread = filters.smooth(squares, ESTIMATION.prior_window, workers)
    spread += 1 / np.maximum(sums[1], 1e-4)
    precision = np.divide(dof + 1, dof * spread + squares, out=spread)
    sums[1] += precision
    sums[0] -= precision * surprise


@dataclass(frozen=True)
class Estimate:
    """The rule "estimate": the scene as the first image would show it without noise.

    Every other image may show each part of it alike, reversed or not at all, and with any slow
    offset. The result has the images' type and bands, the map "uncertainty" and the figure "noise".

    Attributes
    ----------
    family : Family, default Student-t
        That of each sensor's noise.
    margin : int
        How far it looks, in pixels.

    Examples
    --------
    >>> import jrf
    >>> scene = 1000 * jrf.experiments.landscape((96, 96))[0]
    >>> shots = scene + 20 * np.random.default_rng(0).standard_t(2, (4, 96, 96))
    >>> found = jrf.fuse(shots, rule="estimate")
    >>> bool(np.std(found - scene) < np.std(shots.mean(0) - scene) / 2)
    True
    """

    family: Family = field(default_factory=StudentT)
    places: tuple[tuple[int, ...], int] | None = None
    bands: tuple[_Band, ...] = ()
    margin: ClassVar[int] = 40

    def with_family(self, family: Family) -> Self:
        """Give the rule with another family of noise.

        Examples
        --------
        >>> Estimate().with_family(StudentT(dof=5)).family.dof
        5
        """
        return replace(self, family=family)

    def numbered(self, places: Sequence[int], count: int) -> Self:
        """Give the rule for sources that are at these places among so many images.

        Examples
        --------
        >>> Estimate().numbered([2, 0], 3).places
        ((2, 0), 3)
        """
        return replace(self, places=(tuple(places), count))

    def survey(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Self:
        """Learn each sensor's noise from a sample, as `jrf.PhysicalRule` says.

        Examples
        --------
        >>> flat = Image(np.zeros((9, 9)))
        >>> len(Estimate().survey([flat] * 2, [None] * 2, flat.grid, Workers(1)).bands)
        1
        """
        samples = planes_in(em.patches_of(grid.shape), sources, to_indices, workers)
        return replace(self, bands=tuple(_Band.learnt(x, self.family, workers) for x in samples))

    def combine(
        self,
        sources: Sequence[Image],
        to_indices: Sequence[PointMap | None],
        grid: Grid,
        workers: Workers,
    ) -> Image:
        """Estimate the scene band by band, as `jrf.PhysicalRule.combine` says.

        Examples
        --------
        >>> flat = Image(np.full((9, 9), 7, np.uint8))
        >>> int(Estimate().combine([flat] * 2, [None] * 2, flat.grid, Workers(1)).pixels[4, 4])
        7
        """
        bands = self.bands or self.survey(sources, to_indices, grid, workers).bands
        model, out = blank_for(sources, grid.shape)
        deviations = np.empty((len(bands), *grid.shape), np.float32)

        def estimated(number: int) -> tuple[Pixels, float]:
            band = bands[number]
            planes, offset = planes_of(model, number, sources, to_indices, grid.shape, workers)
            fit = band.fitted(planes, workers)
            if not any(map(filters.is_complete, planes)):
                unseen = np.isnan(np.fmax.reduce(planes))
                fit.scene[unseen] = fit.variance[unseen] = np.nan
            deviations[number] = band.unit * np.sqrt(fit.variance / em.DOUBT)
            return fit.scene * np.float32(band.unit) + np.float32(band.centre), offset

        image = filled(model, out, estimated)
        units = [model.meaning.channel(n) for n in range(len(bands))]
        meaning = Meaning("intensity", tuple(Channel(x.name, x.unit, x.scale) for x in units))
        spread = (
            Image(deviations, channel_axis=0)
            if bands[1:]
            else Image(deviations[0], channel_axis=None)
        )
        places, count = self.places or (range(len(sources)), len(sources))
        noise: list[list[float] | None] = [None] * count
        for index, place in enumerate(places):
            noise[place] = [band.unit * band.noises[index].scale for band in bands]
        return Fused.of(image, {"uncertainty": spread.changed(meaning=meaning)}, {"noise": noise})
