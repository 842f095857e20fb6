"""Where a pair is sampled, and what is compared of it there."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, Self, cast

import numpy as np

from jrf import filters, geometry
from jrf.core.arrays import Array, Pixels, Shape
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.settings import MATCHING
from jrf.ties import PATCHES, PatchMatches, match_patches, padded

Feature = Literal["directions", "correlation", "information"]


@dataclass(frozen=True)
class Lattice:
    """Where a pair is sampled: one or more blocks of one shape. `steps` are in the frame."""

    origins: tuple[tuple[float, ...], ...]
    steps: tuple[float, ...]
    shape: Shape

    @classmethod
    def over(cls, pair: ImagePair, side: float) -> Self:
        """About side^ndim samples over the overlap, but none finer than the coarser pixels."""
        (low, high), view, ndim = pair.overlap, pair.fixed[0], pair.ndim
        # Like placements get the same lattice, so that the fixed image is sampled once.
        if (high - low).clip(0).prod() > 0.7 * (view.box[1] - view.box[0]).prod():
            low, high = view.box
        finest = 2 ** (round(4 * math.log2(max(pair.pixels))) / 4)
        key = side, finest, *low.tolist(), *high.tolist()
        if key not in view.memo:
            lengths = np.maximum(high - low, 1)
            spacing = lengths.prod() ** (1 / ndim) / side
            spacing = spacing if spacing > 1.3 * finest else finest
            steps = np.minimum(spacing, lengths / (PATCHES[ndim].side + 4))
            shape = (lengths / steps + 1.001).astype(int)
            view.memo[key] = cls(
                (tuple(low.tolist()),), tuple(steps.tolist()), tuple(shape.tolist())
            )
        return cast(Self, view.memo[key])

    @classmethod
    def sparse(cls, pair: ImagePair, spacing: float) -> Self:
        """Small blocks that are spread over the overlap, so the cost does not grow with it."""
        patches, (low, high) = PATCHES[pair.ndim], pair.overlap
        side = 2 * (patches.side + patches.radius)
        room = high - low - side * spacing
        if room.min() < side * spacing:
            return cls.over(pair, np.maximum(high - low, 1).prod() ** (1 / pair.ndim) / spacing)
        starts = (low + np.outer(MATCHING[pair.ndim].blocks, room)).round().T.tolist()
        return cls(tuple(product(*starts)), (spacing,) * pair.ndim, (side,) * pair.ndim)

    @property
    def spacing(self) -> float:
        return max(self.steps)


def matched(pair: ImagePair, lattice: Lattice, feature: Feature, rim: bool) -> PatchMatches:
    settings, sparse = PATCHES[pair.ndim], len(lattice.origins) > 1
    fixed, moving = _fields(pair, lattice, feature, rim)
    if feature == "information":  # a histogram needs more samples
        settings = replace(settings, side=settings.side * 4 // 3)
    blocks = np.array(lattice.origins), np.array(lattice.steps), lattice.shape
    return match_patches(fixed, moving, *blocks, settings, settings.radius * sparse)


def _fields(
    pair: ImagePair, lattice: Lattice, feature: Feature, rim: bool
) -> tuple[Pixels, Pixels]:
    moving = _field(pair.moving, lattice, feature, rim)
    if feature == "information":  # the fixed image is given as the number of its bin
        shares = _field(pair.fixed[0], lattice, feature, rim)
        return ((shares.argmax(0) + 1) * shares.any(0)).astype(np.float32)[None], moving
    fields = [_field(view, lattice, feature, rim) for view in pair.fixed]
    return sum(fields[1:], fields[0]), moving


def spectrum(view: View, lattice: Lattice, feature: Feature, rim: bool) -> Array:
    """That of two of the channels of `_field`, as one complex one at half the resolution."""
    key = lattice, feature, rim, "spectrum"
    if key not in view.memo:
        field, ndim = _field(view, lattice, feature, rim), len(lattice.shape)
        size = [-(-n // 12) * 8 for n in lattice.shape]  # with room for the shifts
        real, imaginary = (filters.reduce(x if ndim == 3 else x[0]) for x in (field[0], field[-1]))
        start = (slice(PATCHES[ndim].radius // 2, None),) * ndim
        view.memo[key] = np.fft.fftn((real + 1j * imaginary)[start], size, range(ndim))
    return cast(Array, view.memo[key])


def _field(view: View, lattice: Lattice, feature: Feature, rim: bool) -> Pixels:
    """What is compared of an image, as `match_patches` takes it. 0 is missing."""
    key = lattice, feature, rim and bool(view.pyramid.surround)
    if key not in view.memo:
        to_frames = (geometry.scaling(lattice.steps, origin) for origin in lattice.origins)
        values = np.concatenate([view.read(each, lattice.shape, rim=rim) for each in to_frames])
        ndim = values.ndim
        if feature == "directions":
            channels = filters.directions(values, centred=MATCHING[ndim].centred)
        elif feature == "information":  # each value is shared between the two nearest bins
            bins = np.linspace(0, 1, MATCHING[ndim].bins, dtype="f4").reshape(-1, *[1] * ndim)
            channels = np.fmax(1 - np.abs(values.clip(0, 1) - bins) * (len(bins) - 1), 0)
        else:
            wide = [filters.gaussian(4, 8)] * ndim
            detail = filters.correlate(values, [filters.BINOMIAL] * ndim)
            detail = np.nan_to_num(
                detail - filters.correlate(values, wide, least_known=0), posinf=0, neginf=0
            ).clip(-9, 9)
            power = filters.correlate(detail * detail, wide)
            channels = (detail / np.sqrt(power + 0.3 * power.mean() + 1e-12))[None]
        view.memo[key] = padded(channels, PATCHES[ndim])
    field: Pixels = view.memo[key]
    return field
