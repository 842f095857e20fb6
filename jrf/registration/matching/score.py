"""The one scorer. It measures ties itself, so no matcher vouches for its own proposal."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jrf import geometry
from jrf.registration.matching.features import Feature, Lattice
from jrf.registration.matching.measure import Measurement
from jrf.registration.matching.pair import ImagePair
from jrf.registration.settings import MATCHING

SIMILARITY = frozenset({"shift", "turn", "zoom"})
MOST_PLACEMENTS = {2: 60, 3: 70}  # a bound on `Scored.placements`


@dataclass(frozen=True, eq=False)
class Scored:
    """A placement, with the measurements that have been made of it."""

    pair: ImagePair
    measurements: tuple[Measurement, ...] = ()

    @classmethod
    def of(cls, pair: ImagePair, earlier: "Scored | None" = None) -> Self:
        """One measurement, or more if it is promising. Those of a near placement are reused."""
        settings = MATCHING[pair.ndim]
        kept = [each.following(pair) for each in (earlier.measurements if earlier else ())]
        found = cls(pair, tuple(filter(None, kept)))
        if earlier and all(kept):
            vars(found).update({k: v for k, v in vars(earlier).items() if k == "placements"})
            if found.sure:
                return found
        found = found.measured(settings.sides[1])
        if pair.has_rim and not found.sure and found.best.evidence > settings.promising:
            found = found.measured(settings.sides[1], rim=True)
        for side in settings.sides[2:]:
            if not found.sure and found.best.evidence > settings.promising:
                found = found.measured(side)
        return found

    def measured(self, side: float, feature: Feature = "directions", *, rim: bool = False) -> Self:
        """With one more measurement, unless it has been made."""
        wanted = Lattice.over(self.pair, side), feature, rim
        if any((each.lattice, each.feature, each.rim) == wanted for each in self.measurements):
            return self
        new = Measurement.of(self.pair, *wanted[:2], rim=rim)
        return replace(self, measurements=(*self.measurements, new))

    def closely(self) -> Self:
        """With the finest level too, if it is near its start. Gaps in cloud show only there."""
        settings = MATCHING[self.pair.ndim]
        near = _placements(self.pair, math.inf) < settings.near
        return self.measured(settings.sides[-1]) if near else self

    def completed(self) -> Self:
        """With what else can speak for a placement that edges within the rims leave in doubt."""
        if self.significant:
            return self
        coarse, middle, fine = MATCHING[self.pair.ndim].sides[:3]
        found = self.measured(coarse).measured(middle).measured(middle, "correlation")
        found = found.measured(fine).closely().measured(coarse, "information", rim=True)
        return found.measured(coarse, rim=True).measured(middle, rim=True)

    @cached_property
    def best(self) -> Measurement:
        """The one with the most evidence, of those without rims if there are any."""
        return max(self.measurements, key=lambda each: (not each.rim, each.evidence))

    @cached_property
    def usual(self) -> Measurement:
        """The coarsest that has much of the evidence. Other shifts are looked for in this one."""
        own = (
            x
            for x in self.measurements
            if x.rim == self.best.rim and x.feature == self.best.feature
        )
        enough = min(self.best.evidence, self.best.evidence / 2, MATCHING[self.pair.ndim].sure)
        return max((x for x in own if x.evidence >= enough), key=lambda x: x.lattice.spacing)

    @cached_property
    def placements(self) -> float:
        return _placements(self.pair, self.best.lattice.spacing)

    @cached_property
    def score(self) -> float:
        """The log odds against chance, less the log of the number of placements.

        A rim alone is no evidence, but it may add as much as there is within it.
        """
        within = 0 if self.best.rim else self.best.evidence
        return within + max(min(self._rim - within, within), 0) - self.placements

    def exceeds(self, level: float) -> bool:
        """Whether the score does. Most evidence is so large that nothing need be counted."""
        plain = not self.best.rim and self.best.evidence > level + MOST_PLACEMENTS[self.pair.ndim]
        return plain or self.score > level

    @property
    def _rim(self) -> float:
        return max(
            (x.evidence for x in self.measurements if x.rim and x.feature == "directions"),
            default=0,
        )

    @property
    def by_rim(self) -> bool:
        """Whether the outlines agree, and say more than all that lies within them."""
        return self.best.rim or self._rim > 2 * max(
            self.best.evidence, MATCHING[self.pair.ndim].promising
        )

    @property
    def plausible(self) -> bool:
        return self.exceeds(MATCHING[self.pair.ndim].plausible)

    @property
    def significant(self) -> bool:
        return self.exceeds(MATCHING[self.pair.ndim].significant)

    @property
    def outline(self) -> float:
        """The score with rims, captions and intensities. It ranks, and proves nothing."""
        edges = max(each.evidence for each in self.measurements if each.feature != "information")
        shared = [each.evidence for each in self.measurements if each.feature == "information"]
        return edges + max([0, *shared]) - self.placements

    @property
    def rank(self) -> tuple[bool, float]:
        """Among mere guesses, the start counts for less: to stay there is seldom right either."""
        return (True, self.score) if self.plausible else (False, self.outline + self.placements / 2)

    def outline_of(self, pair: ImagePair) -> float:
        """`outline` for a near placement, measured alike. It is least beyond `max_shift`."""
        if not is_allowed(pair):
            return -1e9
        if pair is self.pair:
            return self.outline
        alike = (Measurement.of(pair, x.lattice, x.feature, rim=x.rim) for x in self.measurements)
        return Scored(pair, tuple(alike)).outline

    @property
    def sure(self) -> bool:
        """Whether it is far beyond chance, or else beyond it and with outlines that are."""
        level = MATCHING[self.pair.ndim].sure
        return self.exceeds(level) or (self.significant and self._rim - self.placements > level)

    @cached_property
    def partial(self) -> bool:
        """Whether the evidence lies in only a part of the overlap, though the rest has detail."""
        best, settings = self.best, MATCHING[self.pair.ndim]
        count = int(np.isfinite(best.patches.evidence).sum()) or 1
        least = np.interp(best.evidence / count, *settings.coverage)
        return bool(best.coverage <= least * (1 - (6 / count) ** 2))  # a few patches tell little

    @cached_property
    def conclusive(self) -> bool:
        """Whether no other placement need be looked for."""
        if not self.sure or self.partial or not is_allowed(self.pair):
            return False
        other, settings = self.usual.runner_up, MATCHING[self.pair.ndim]
        rival = self.usual.evidence * settings.repeats / 2 + settings.promising
        return not other or other.evidence < rival


def _placements(pair: ImagePair, spacing: float) -> float:
    """The log of how many placements are as near to the start, and so as likely beforehand."""
    ndim = pair.ndim
    side = float(np.maximum(np.ptp(pair.overlap, axis=0), 1).prod() ** (1 / ndim))
    sample = min(spacing, max(*pair.pixels, side / MATCHING[ndim].sides[1]))
    centre = pair.overlap.mean(0)
    local = geometry.tangent(pair.motion, centre)
    left, scales, right = np.linalg.svd(local[:-1, :-1])
    angle = math.acos(min(max((np.trace(left @ right) - ndim + 2) / 2, -1), 1))
    logs, tilt = np.log(scales), pair.motion[-1] / (pair.motion[-1] @ [*centre, 1])
    n_angles, shift = ndim * (ndim - 1) // 2, geometry.apply(local, centre) - centre
    # How far each kind of motion moves a typical point, and how many parameters it has.
    moves = [min(math.hypot(*shift), side), 0.4 * side * angle, 0.4 * side * logs.mean()]
    moves += [0.4 * side * logs.std(), 0.1 * side**2 * np.linalg.norm(tilt[:-1])]
    counts = [ndim, n_angles, 1, n_angles + ndim - 1, ndim]
    logs = np.log1p(np.abs(moves) / sample)
    return float(logs @ counts + np.log1p(logs).sum())  # the second makes their sum converge


def is_allowed(pair: ImagePair) -> bool:
    """Whether the images overlap, are not absurdly stretched, and keep to `max_shift`."""
    low, high = pair.overlap
    if not (high - low).min() > 0:
        return False
    linear = geometry.tangent(pair.motion, (low + high) / 2)[:-1, :-1]
    if not (np.isfinite(linear).all() and np.linalg.det(linear) > 0):
        return False
    scales, stretch = np.linalg.svd(linear, compute_uv=False), MATCHING[pair.ndim].stretch
    within = pair.limit == math.inf or np.linalg.norm(pair.shift) <= pair.max_shift
    return bool(
        scales[0] < stretch * scales[-1] and (high - low).min() > 4 * max(pair.pixels) and within
    )


def polished(
    pair: ImagePair,
    motions: Sequence[Collection[str]],
    bar: float,
    *,
    rim: bool,
    closely: bool,
) -> Scored:
    """Refit a proposal on its own ties, from coarse to fine, and keep whatever scores best.

    Each set of `motions` is tried while it gains. One that cannot reach `bar` is given up early.
    """
    settings = MATCHING[pair.ndim]
    coarse, middle, *finer = settings.sides

    def value(each: Scored) -> float:
        return each.outline if rim else each.score

    best, sides = Scored(pair).measured(middle, rim=rim), [middle] if rim else [middle, *finer]
    if best.best.evidence < settings.sure:
        nearer = _refitted(Scored(pair), coarse, motions[0], rim).measured(middle, rim=rim)
        best = max(best, nearer, key=value)
    if closely and not best.plausible and (close := Scored(pair).closely()).measurements:
        best, sides = (close, finer[-1:]) if close.plausible else (best, sides)
    for side in sides:
        if best.best.evidence < max(settings.promising, bar / 4 if side > middle else 0):
            break
        if side > sides[0] and best.sure and Lattice.over(best.pair, side) == best.best.lattice:
            break
        best = best.measured(side, rim=rim)
        if side > middle and best.measurements[-1].evidence < settings.promising:
            break
        for allowed in motions[-1:] if best.sure else motions:
            for _ in range(settings.refits):
                before = value(best)
                best = max(best, _refitted(best, side, allowed, rim), key=value)
                if value(best) < before + 0.1 * abs(before) + 1:
                    break
    return best


def _refitted(start: Scored, side: float, motions: Collection[str], rim: bool) -> Scored:
    start, lattice = start.measured(side, rim=rim), Lattice.over(start.pair, side)
    ties = next(x for x in start.measurements if x.lattice == lattice).patches.ties
    moved = start.pair.moved(ties.fit(motions, np.eye(start.pair.ndim + 1)))
    return Scored(moved).measured(side, rim=rim) if is_allowed(moved) else start
