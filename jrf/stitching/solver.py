"""All tiles' positions from their seams' matches. Every placement shares this.

Tiles join into ever larger components, the surest join first. All seams between two components vote
on their offset, so a seam in a periodic or empty place waits until its neighbours can settle it.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from jrf.core.arrays import Floats, Indices
from jrf.core.components import DisjointSet
from jrf.stitching.settings import STITCHING
from jrf.ties import Match, Matches, Scan


@dataclass(frozen=True)
class Stage:
    """Positions that allow for the camera's angle and scale, and a seam's spread about them."""

    positions: Floats
    jitter: float

    @classmethod
    def fit(cls, scan: Scan, matches: Matches) -> Self:
        """Robustly, from each seam's best match."""
        seams = [seam for seam, found in enumerate(matches) if found]
        if not seams:
            return cls(scan.stage, float(scan.reach.max()))
        best = [max(matches[seam], key=lambda match: match.odds) for seam in seams]
        given = scan.offsets(scan.stage)[seams]
        errors = np.array([match.offset for match in best]) - given
        odds = np.array([match.odds for match in best]).clip(0.1, STITCHING[scan.ndim].sure)
        ridge = np.eye(given.shape[1]) * scan.shapes.max() ** 2 * 0.5
        misses = np.linalg.norm(errors, axis=1)
        for _ in range(5):
            weighted = given.T * odds / (1 + (misses / (np.median(misses) + 0.5)) ** 2)
            change = np.linalg.solve(weighted @ given + ridge, weighted @ errors)
            misses = np.linalg.norm(errors - given @ change, axis=1)
        # A few seams cannot show that a stage is precise.
        jitter = np.hypot(np.median(misses) / 1.18, 1 + scan.reach.max() / len(seams))
        return cls(scan.stage + scan.stage @ change, float(jitter))

    def log_prior(self, misses: Floats) -> Floats:
        """Of offsets that lie (..., ndim) from the expected ones, against their lying on them."""
        dof, ndim = STITCHING[misses.shape[-1]].jitter_dof, misses.shape[-1]
        distance2 = np.square(misses).sum(-1) / (dof * self.jitter**2)
        prior: Floats = -(dof + ndim) / 2 * np.log1p(distance2)
        return prior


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
    components = _Components(pairs, options, np.zeros_like(scan.stage))
    components.join_all()
    chosen: list[Match | None] = []
    for (a, b), found, offset in zip(pairs, matches, scan.offsets(components.places), strict=True):
        near = [m for m in found if math.dist(m.offset, offset) < 2 * components.settings.agreement]
        nearest = min(near, key=lambda m: math.dist(m.offset, offset), default=None)
        chosen.append(nearest if components.connected(a, b) else None)
    return chosen


class _Components(DisjointSet):
    def __init__(
        self, pairs: list[list[int]], options: Sequence[Sequence[_Option]], places: Floats
    ) -> None:
        self.pairs, self.options, self.places = pairs, options, places  # within each component
        super().__init__(len(places))
        self.settings = STITCHING[places.shape[1]]
        self.borders: list[dict[int, list[int]]] = [{} for _ in self.roots]  # seams, by neighbour
        self.queue: list[tuple[float, int, int, int, int]] = []
        self.order = count()
        for seam, (a, b) in enumerate(pairs):
            if options[seam]:
                self.borders[a][b] = self.borders[b][a] = [seam]
                self._offer(a, b)

    def join_all(self) -> None:
        while self.queue:
            _, _, a, b, n_seams = heapq.heappop(self.queue)
            if len(self.borders[a].get(b, ())) == n_seams:
                self._join(*sorted((a, b), key=lambda component: -len(self.subset(component))))

    def _offer(self, a: int, b: int) -> None:
        lead = self._vote(a, b)[1]
        if lead >= 0:
            heapq.heappush(self.queue, (-lead, next(self.order), a, b, len(self.borders[a][b])))

    def _vote(self, a: int, b: int) -> tuple[list[float], float]:
        """The shift that brings component b to a, and its lead over the next; negative if weak."""
        agreement, votes = self.settings.agreement, []
        for seam in self.borders[a][b][: self.settings.most_voters]:
            first, second = self.pairs[seam]
            sign = 1 if self.roots[first] == a else -1
            now = self.places[second] - self.places[first]
            votes += [((sign * (o.offset - now)).tolist(), o) for o in self.options[seam]]
        tally = []
        for shift, _ in votes:
            same = [option for other, option in votes if math.dist(shift, other) < agreement]
            tally.append((sum(o.odds + o.prior / len(same) for o in same), shift))
        odds, best = max(tally)
        others = [each for each, shift in tally if math.dist(shift, best) >= agreement]
        return best, odds - max([0, *others]) if odds >= self.settings.least_odds else -1

    def _join(self, large: int, small: int) -> None:
        self.places[self.subset(small)] += self._vote(large, small)[0]
        self.merge(large, small)
        borders, self.borders[small] = self.borders[small], {}
        for other, seams in borders.items():
            del self.borders[other][small]
            if other != large:
                shared = self.borders[large].get(other, []) + seams
                self.borders[large][other] = self.borders[other][large] = shared
                self._offer(large, other)


def solve(scan: Scan, matches: Matches) -> Floats:
    """The positions. A tile without a match goes where the stage's errors elsewhere suggest."""
    chosen = agreed(scan, matches, Stage.fit(scan, matches))
    stage = Stage.fit(scan, [[match] if match else [] for match in chosen])
    used = [match for match in chosen if match]
    if not used:
        return stage.positions
    return adjust(
        scan.pairs[[match is not None for match in chosen]],
        np.array([match.offset for match in used]),
        np.array([match.precision for match in used]),
        stage.positions,
        3 * stage.jitter,
    )


def adjust(
    pairs: Indices, differences: Floats, precisions: Floats, prior: Floats, spread: float
) -> Floats:
    """Robust least squares for values (n, k), from differences within pairs and a weak prior."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    count, k = prior.shape
    columns = (pairs[:, None, :] * k + np.arange(k)[:, None]).ravel()
    signs, starts = np.tile([-1.0, 1.0], len(pairs) * k), np.arange(0, len(columns) + 1, 2)
    design = sparse.csr_array((signs, columns, starts), (len(pairs) * k, count * k))
    wanted = differences.ravel() - design @ prior.ravel()
    ridge, blocks = sparse.eye_array(count * k, format="csr") / spread**2, np.arange(len(pairs) + 1)
    weights, transposed = precisions, design.T.tocsr()
    for _ in range(3):
        weighted = transposed @ sparse.bsr_array((weights, blocks[:-1], blocks)).tocsr()
        change = spsolve(weighted @ design + ridge, weighted @ wanted)
        misses = (wanted - design @ change).reshape(-1, k)
        surprise = np.einsum("si,sij,sj->s", misses, precisions, misses)
        # Lenses distort, so real seams all miss by more than their noise explains.
        typical = max(float(np.median(surprise)), 1.0)
        weights = precisions / (1 + surprise / (6 * typical))[:, None, None]
    adjusted: Floats = prior + change.reshape(count, k)
    return adjusted
