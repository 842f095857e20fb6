"""The ties of a finished fit: each image against the reference, or against those that match it."""

from bisect import bisect, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jrf.registration.matching.features import Lattice
from jrf.registration.matching.forest import Partners
from jrf.registration.matching.graph import choices
from jrf.registration.matching.measure import Measurement
from jrf.registration.matching.score import Scored
from jrf.registration.quality.error import ResidualMap
from jrf.registration.quality.selection import Candidate, Selection, simplest
from jrf.registration.settings import MATCHING, QUALITY


@dataclass(frozen=True, eq=False)
class Check:
    """An image against its partners. `maps` are the levels that have evidence, the finest last."""

    partners: Partners
    scored: Scored
    maps: tuple[ResidualMap, ...]

    @classmethod
    def of(cls, partners: Partners, scored: Scored) -> "Check":
        """Easy images pay for sparse ties only, and the rest for dense ones at each level."""
        pair, feature, rim = scored.pair, scored.best.feature, scored.by_rim
        plain, maps = QUALITY.spacing * max(pair.pixels), dict[Measurement, ResidualMap]()
        usual, settings = scored.usual, MATCHING[pair.ndim]

        def having(*more: Measurement) -> Check:
            made = (*scored.measurements, *more)
            own = [x for x in made if x.rim == rim and x.feature != "information"]
            most = max(each.evidence for each in own)
            kept = [x for x in own if x.evidence >= min(most, most / 2, 2 * settings.sure)]
            kept.sort(key=lambda each: (-each.lattice.spacing, each.evidence))
            found = tuple(maps.setdefault(x, ResidualMap(x, x is usual)) for x in kept)
            return cls(partners, scored, found)

        sparse = []
        if scored.sure and scored.best.lattice.spacing > 2 * plain:
            sparse.append(Measurement.of(pair, Lattice.sparse(pair, plain), feature, rim=rim))
        found = having(*sparse)
        for place, side in enumerate(settings.sides[1:] if scored.plausible else ()):
            spacing = Lattice.over(pair, side).spacing
            # The finest level takes long, and is worth it only if it resolves single pixels.
            if found.clean or (place > 1 and spacing > plain):
                break
            scored = scored.measured(side, feature, rim=rim)
            found = having(*(sparse if spacing > plain else ()))
            if spacing < 0.75 * plain:
                break
        return found

    @property
    def finest(self) -> ResidualMap:
        return self.maps[-1]

    @cached_property
    def worst(self) -> ResidualMap:
        """A coarse level sees what is too far off for a fine one."""
        return max(reversed(self.maps), key=lambda each: each.outlier_fraction)

    @property
    def shown(self) -> ResidualMap:
        """The finest level that sees what is wrong."""
        share = self.worst.outlier_fraction
        enough = share / 2 if share > QUALITY.most_outliers else 0
        return next(each for each in reversed(self.maps) if each.outlier_fraction >= enough)

    @cached_property
    def clean(self) -> bool:
        """Whether the residuals are no more than the ties' own bias."""
        quiet = self.finest.systematic < max(QUALITY.clean * self.finest.sample, QUALITY.harmless)
        return self.scored.sure and quiet and not self.worst.outliers.any()

    @cached_property
    def selection(self) -> Selection:
        return Selection(self.finest.measurement, field=not self.clean)

    @cached_property
    def wanted(self) -> int:
        """Which matrix model would move the image further, as an index of `NESTED`; or -1."""
        return simplest(self.selection.onward[: len(self.selection.models) + 1]) - 1

    @property
    def matrix(self) -> Candidate:
        return self.selection.onward[self.wanted + 1]

    @cached_property
    def smooth(self) -> Candidate:
        """The best of all candidates. It also speaks for where the ties have no match."""
        return self.selection.onward[simplest(self.selection.onward)]

    @cached_property
    def error(self) -> float:
        """What the ties show of it, in the coarser image's pixels."""
        if not self.clean:
            return max(self.matrix.misfit, self.finest.systematic, self.shown.systematic)
        # At a coarse level that bias is several pixels, but it does not follow a matrix.
        coarse = self.finest.sample > 2 * QUALITY.spacing
        return self.matrix.misfit if coarse else self.finest.systematic

    @property
    def outlier_fraction(self) -> float:
        """The share of the overlap that is wrong."""
        if self.clean:
            return 0.0
        lengths = np.linalg.norm(self.smooth.moves, axis=1) - self.smooth.error
        return max(self.worst.outlier_fraction, float(np.mean(lengths > QUALITY.wrong)))

    @cached_property
    def sound(self) -> bool:
        """Whether the ties alone would call it ok."""
        few = self.scored.significant and self.outlier_fraction <= QUALITY.most_outliers
        return few and self.error <= QUALITY.largest_error and not self.repeats

    @property
    def repeats(self) -> bool:
        """Whether another shift matches as well, and not just because a part has moved."""
        usual = self.scored.usual
        return usual.repeats or (usual.rivalled and self.outlier_fraction <= QUALITY.most_outliers)


def check_all(
    count: int, reference: int, score: Callable[[int, Partners], Scored]
) -> Iterator[tuple[int, Check]]:
    """A tree that grows from the reference, in its order. A sound image may vouch for others.

    An image's later check replaces its earlier one. None is kept, since a movie's would not fit.
    """
    sound, settled, tried = [reference], {reference}, dict[int, dict[Partners, float]]()
    order = sorted(range(count), key=lambda index: abs(index - reference))[1:]
    # The second sweep gives an image the partners that were found after its turn.
    for image in (each for each in order * 2 if each not in settled):
        own, fresh = tried.setdefault(image, {}), dict[Partners, Scored]()
        at, reach = bisect(sound, image), MATCHING[2].partners
        near = dict.fromkeys([reference, *sound[max(at - reach, 0) : at + reach]])
        for partners in choices(image, list(near), reference):
            if partners not in own:
                found = fresh[partners] = score(image, partners)
                own[partners] = np.inf if found.sure else found.score
            if own[partners] == np.inf:
                break
        if best := fresh.get(partners := max(own, key=own.__getitem__)):
            check = Check.of(partners, best if best.sure else best.completed())
            if check.sound:
                insort(sound, image)
            if check.sound or check.scored.sure:
                settled.add(image)
            yield image, check
