"""A coarse sensor over a fine grid: what it would see there, and the way back."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jrf import filters, geometry, kernels
from jrf.core.arrays import Array, Flags, Floats, Pixels, Shape
from jrf.core.threads import Workers
from jrf.geometry import MatrixMap, PointMap
from jrf.resampling.resample import SPLINE_TAPS, sample

REACH = 6  # coarse pixels, of the filter that undoes the blur
LEAST_RESPONSE = 0.12  # that is undone in full; below it there is mostly noise


@dataclass(frozen=True, eq=False)
class Sensor:
    """`to_coarse` leads from fine indices to coarse ones. `blur` is a sigma in coarse pixels."""

    to_coarse: PointMap
    fine: Shape
    coarse: Shape
    blur: float
    workers: Workers

    @classmethod
    def of(
        cls, to_coarse: PointMap, fine: Shape, coarse: Shape, optics: Floats, workers: Workers
    ) -> "Sensor":
        """`optics` is the blur, and then a further shift in coarse pixels."""
        shift = MatrixMap(geometry.scaling([1] * len(fine), optics[1:]))
        return cls(geometry.compose(to_coarse, shift), fine, coarse, float(optics[0]), workers)

    def observe(self, plane: Pixels) -> Pixels:
        """The coarse pixels of a fine plane. They are NaN where it does not reach."""
        # A cubic spline whose coefficients are the pixels smooths with a variance of 1/3.
        variances = (self.blur * ratios_of(self.to_coarse, self.fine)) ** 2 - 1 / 3
        taps = [filters.gaussian(x, math.ceil(3 * x)) for x in np.sqrt(variances.clip(1e-4))]
        smooth = filters.correlate(plane, taps, self.workers, margin=kernels.SPLINE_MARGIN)
        out = np.empty(self.coarse, np.float32)
        sample(smooth, geometry.invert(self.to_coarse), out, self.workers, cubic=True)
        return out

    def restore(self, plane: Pixels, out: Pixels) -> Pixels:
        """Into `out`, the smooth fine plane that `observe` turns into this complete one."""
        taps = [self._inverse] * plane.ndim
        spline = filters.correlate(plane, taps, self.workers, margin=kernels.SPLINE_MARGIN)
        return self._enlarge(spline, out, cubic=True)

    def spread(self, plane: Pixels, out: Pixels) -> Pixels:
        """Into `out`, by linear interpolation."""
        return self._enlarge(plane, out, cubic=False)

    def covered(self, flags: Flags) -> Flags:
        """The fine pixels that lie in a coarse one that is flagged."""
        places = np.empty(self.fine, np.int32)
        sample(np.empty(self.coarse, np.float32), self.to_coarse, places, self.workers)
        return np.asarray(flags.take(places) & (places >= 0))

    def _enlarge(self, plane: Pixels, out: Pixels, *, cubic: bool) -> Pixels:
        """As `sample` does it. If the grids are parallel, one axis at a time is much cheaper."""
        matrix = getattr(self.to_coarse, "matrix", np.ones((2, 2)))
        scales, starts = matrix.diagonal()[:-1], matrix[:-1, -1]
        if (matrix != geometry.scaling(scales, starts)).any():
            sample(plane, self.to_coarse, out, self.workers, cubic=cubic)
            return out
        for axis in reversed(range(out.ndim)):
            places = starts[axis] + scales[axis] * np.arange(out.shape[axis])
            shape = (*plane.shape[:axis], *out.shape[axis:])
            wider = np.empty(shape, np.float32) if axis else out
            source, target = (
                x.reshape(math.prod(shape[:axis]), x.shape[axis], -1) for x in (plane, wider)
            )
            taps = _taps(places, self.coarse[axis], cubic=cubic)
            self.workers.share(kernels.resample_axis, source, *taps, target, size=wider.size)
            plane = wider
        return out

    @cached_property
    def _inverse(self) -> Floats:
        """The taps that undo a cubic spline's interpolation followed by `observe`."""
        frequencies = np.fft.rfftfreq(64) + np.arange(-2, 3)[:, None]  # with their aliases
        blurred = np.exp(-2 * (np.pi * self.blur * frequencies) ** 2) * np.sinc(frequencies) ** 4
        spline = (2 + np.cos(2 * np.pi * frequencies[2])) / 3
        response = blurred.sum(0) / spline
        gains = response**3 / (response**4 + LEAST_RESPONSE**4)
        taps = np.roll(np.fft.irfft(gains), REACH)[: 2 * REACH + 1]
        return np.convolve(taps / taps.sum(), SPLINE_TAPS)


def _taps(places: Floats, length: int, *, cubic: bool) -> tuple[Array, Pixels]:
    """Each place's first value and weights along an axis. They are NaN outside its pixels."""
    firsts = np.floor(places).clip(-cubic, length - 2 + cubic)
    gaps = np.abs((places - firsts).clip(0, 1)[:, None] - np.arange(-cubic, 2 + cubic))
    taps = ((2 - gaps) ** 3 - 4 * (1 - gaps).clip(0) ** 3) / 6 if cubic else 1 - gaps
    taps[np.abs(places - (length - 1) / 2) > length / 2 + 1e-6] = np.nan
    return (firsts + cubic * (kernels.SPLINE_MARGIN - 1)).astype(np.int32), taps.astype(np.float32)


def ratios_of(to_coarse: PointMap, fine: Shape) -> Floats:
    """The fine pixels in a coarse one, along each axis of the fine grid."""
    return 1 / geometry.spacings(geometry.linearise(to_coarse, fine))
