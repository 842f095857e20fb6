"""Ties at a placement: patches on a grid, each matched within a few samples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jrf import filters, geometry
from jrf.core.arrays import Floats
from jrf.registration.matching.features import Feature, Lattice, matched, spectrum
from jrf.registration.matching.overlay import without_overlay
from jrf.registration.matching.pair import ImagePair
from jrf.registration.settings import MATCHING
from jrf.ties import PatchMatches


@dataclass(frozen=True, eq=False)
class Measurement:
    """What the patches of a pair say of its placement. All is in the frame."""

    pair: ImagePair
    lattice: Lattice
    feature: Feature
    rim: bool
    patches: PatchMatches
    origin: "Measurement | None" = None  # that it follows

    @classmethod
    def of(
        cls,
        pair: ImagePair,
        lattice: Lattice,
        feature: Feature = "directions",
        *,
        rim: bool = False,
    ) -> Self:
        found = matched(pair, lattice, feature, rim)
        return cls(pair, lattice, feature, rim, without_overlay(pair, found))

    @cached_property
    def log_ratios(self) -> Floats:
        """For each patch, the log odds against chance, at the best of some shares of inliers."""
        shares = np.array(MATCHING[self.pair.ndim].inlier_shares)[:, None]
        logs: Floats = np.log1p(shares * np.nan_to_num(self.patches.evidence - 1))
        return np.asarray(logs[logs.sum(1).argmax()])

    @cached_property
    def evidence(self) -> float:
        """The log odds of the placement. Chance exceeds any value t less often than exp(-t)."""
        return float(self.log_ratios.sum())

    @cached_property
    def coverage(self) -> float:
        """How widely the evidence lies, as a share of the patches' spread, where that is least."""
        usable = np.isfinite(self.patches.evidence)
        points, weights = self.patches.centres[usable], self.log_ratios[usable].clip(0) ** 2
        if not weights.sum() > 0:
            return 0.0
        own, everywhere = (_scatter(points, x, self.lattice.spacing) for x in (weights, weights**0))
        return float(np.linalg.eigvals(np.linalg.solve(everywhere, own)).real.min() ** 0.5)

    @cached_property
    def runner_up(self) -> "Measurement | None":
        """The measurement at the likeliest distant shift, if the whole overlap suggests one."""
        ndim, settings = self.pair.ndim, MATCHING[self.pair.ndim]
        if self.origin or len(self.lattice.origins) > 1 or self.feature == "information":
            return self.origin and self.origin.runner_up
        # Several fixed images have shown that the scene does not repeat. Only a part can be off.
        against = np.count_nonzero(self.patches.evidence <= 1)
        if len(self.pair.fixed) > 1 and against < max(5, len(self.log_ratios) / 10):
            return None
        how = self.lattice, self.feature, self.rim
        spectra = [spectrum(view, *how) for view in self.pair.fixed]
        product = sum(spectra[1:], spectra[0]).conj() * spectrum(self.pair.moving, *how)
        surface = np.fft.ifftn(product).real
        ranges = [max(n // 6, 2) for n in self.lattice.shape]  # a third of the overlap, halved
        near = surface[np.ix_(*(np.arange(-n - 1, n + 2) for n in ranges))]
        peaks, here = near[(slice(1, -1),) * ndim].copy(), surface.flat[0]
        peaks[tuple(slice(n - 1, n + 2) for n in ranges)] = 0
        # It must stand out of the noise, unless that is itself the peaks of a pattern.
        least = max(settings.runner_up * here, min(6 * surface.std(), settings.repeats * here))
        least = max(least, here * min(settings.sure / 2 / max(self.evidence, 1), settings.repeats))
        if not peaks.max() > least > 0:
            return None
        places = np.argwhere((peaks > least) & (peaks >= filters.local_maximum(near)))
        steps = 2 * np.array(self.lattice.steps)
        allowed = (
            np.linalg.norm(self.pair.shift + (places - ranges) * steps, axis=1)
            <= self.pair.max_shift
        )
        if not allowed.any():
            return None
        place = max(places[allowed], key=lambda each: peaks[*each])
        block = near[tuple(map(slice, place, place + 3))].clip(0) ** 2
        fraction = (np.indices(block.shape).reshape(ndim, -1) - 1) @ block.ravel() / block.sum()
        other = self.pair.moved(geometry.scaling([1] * ndim, (place + fraction - ranges) * steps))
        return Measurement.of(other, *how[:2], rim=self.rim)

    def following(self, pair: ImagePair) -> "Measurement | None":
        """The same matches for a placement that has hardly changed; otherwise None."""
        views = (self.pair.fixed[0], pair.fixed[0]), (self.pair.moving, pair.moving)
        if any(
            old.pyramid is not new.pyramid or not hasattr(new.to_world, "matrix")
            for old, new in views
        ):
            return None
        first, second = (np.linalg.solve(new.matrix, old.matrix) for old, new in views)
        patches, ties = self.patches, self.patches.ties
        centres = geometry.apply(first, patches.centres)
        if np.abs(geometry.apply(second, patches.centres) - centres).max() > patches.spacing:
            return None
        if np.abs(first[:-1, :-1] - np.eye(pair.ndim)).max() > 0.03:  # then so has the frame
            return None
        ties = replace(
            ties, source=centres[ties.region], target=geometry.apply(second, ties.target)
        )
        return replace(
            self, pair=pair, patches=replace(patches, centres=centres, ties=ties), origin=self
        )

    @property
    def rivalled(self) -> bool:
        """Whether a distant shift has nearly as much evidence."""
        if not (other := self.runner_up):
            return False
        gap = np.linalg.norm(other.pair.shift - self.pair.shift) / self.lattice.spacing
        return bool(gap > 3 and other.evidence > MATCHING[self.pair.ndim].repeats * self.evidence)

    @property
    def repeats(self) -> bool:
        """Whether the patches that match here also match at a distant shift, nearly as well."""
        if not (other := self.runner_up):
            return False
        both = np.isfinite(self.patches.evidence + other.patches.evidence)
        own, theirs = self.log_ratios[both].clip(0), other.log_ratios[both].clip(0)
        gap = np.linalg.norm(other.pair.shift - self.pair.shift) / self.lattice.spacing
        shared = np.minimum(own, theirs).sum() > MATCHING[self.pair.ndim].repeats * own.sum()
        return bool(gap > 3 and shared)


def _scatter(points: Floats, weights: Floats, least: float) -> Floats:
    centred = points - weights @ points / weights.sum()
    scatter: Floats = centred.T * weights @ centred / weights.sum()
    return scatter + least**2 * np.eye(points.shape[1])
