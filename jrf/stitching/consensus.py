"""Which of each seam's matches is the true one.

Tiles join into ever larger islands, the surest join first. All seams between two islands vote on
their offset, so a seam in a periodic or empty place waits until its neighbours can settle it.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from jrf.arrays import Floats
from jrf.stitching.scan import Match, Matches, Scan
from jrf.stitching.stage import Stage

AGREEMENT = 3.0  # pixels
LEAST_ODDS = 1.0
MOST_VOTERS = 12


@dataclass(frozen=True)
class _Option:
    offset: Floats
    odds: float
    prior: float


def agreed(scan: Scan, matches: Matches, stage: Stage) -> list[Match | None]:
    """For each seam, the match that the others bear out."""
    expected, pairs = scan.offsets(stage.positions), scan.pairs.tolist()
    options = [
        [_Option(m.offset, m.odds, float(stage.log_prior(m.offset - centre))) for m in found]
        for found, centre in zip(matches, expected, strict=True)
    ]
    islands = _Islands(pairs, options, np.zeros_like(scan.stage))
    islands.join_all()
    chosen: list[Match | None] = []
    for (a, b), found, offset in zip(pairs, matches, scan.offsets(islands.places), strict=True):
        near = [m for m in found if math.dist(m.offset, offset) < 2 * AGREEMENT]
        joined = islands.home[a] == islands.home[b]
        chosen.append(
            min(near, key=lambda m: math.dist(m.offset, offset)) if near and joined else None
        )
    return chosen


class _Islands:
    def __init__(
        self, pairs: list[list[int]], options: Sequence[Sequence[_Option]], places: Floats
    ) -> None:
        self.pairs, self.options, self.places = pairs, options, places  # within each island
        self.home = list(range(len(places)))
        self.members = [[tile] for tile in self.home]
        self.borders: list[dict[int, list[int]]] = [{} for _ in self.home]  # seams, by neighbour
        self.queue: list[tuple[float, int, int, int, int]] = []
        self.turns = count()
        for seam, (a, b) in enumerate(pairs):
            if options[seam]:
                self.borders[a][b] = self.borders[b][a] = [seam]
                self._offer(a, b)

    def join_all(self) -> None:
        while self.queue:
            _, _, a, b, n_seams = heapq.heappop(self.queue)
            if len(self.borders[a].get(b, ())) == n_seams:
                self._join(*sorted((a, b), key=lambda island: -len(self.members[island])))

    def _offer(self, a: int, b: int) -> None:
        lead = self._vote(a, b)[1]
        if lead >= 0:
            heapq.heappush(self.queue, (-lead, next(self.turns), a, b, len(self.borders[a][b])))

    def _vote(self, a: int, b: int) -> tuple[list[float], float]:
        """The shift that brings island b to a, and its lead over the next; negative if weak."""
        votes = []
        for seam in self.borders[a][b][:MOST_VOTERS]:
            first, second = self.pairs[seam]
            sign, now = 1 if self.home[first] == a else -1, self.places[second] - self.places[first]
            votes += [((sign * (o.offset - now)).tolist(), o) for o in self.options[seam]]
        tally = []
        for shift, _ in votes:
            same = [option for other, option in votes if math.dist(shift, other) < AGREEMENT]
            tally.append((sum(o.odds + o.prior / len(same) for o in same), shift))
        odds, best = max(tally)
        rivals = [each for each, shift in tally if math.dist(shift, best) >= AGREEMENT]
        return best, odds - max([0, *rivals]) if odds >= LEAST_ODDS else -1

    def _join(self, large: int, small: int) -> None:
        self.places[self.members[small]] += self._vote(large, small)[0]
        for tile in self.members[small]:
            self.home[tile] = large
        self.members[large] += self.members[small]
        borders, self.borders[small] = self.borders[small], {}
        for other, seams in borders.items():
            del self.borders[other][small]
            if other != large:
                shared = self.borders[large].get(other, []) + seams
                self.borders[large][other] = self.borders[other][large] = shared
                self._offer(large, other)
