"""A registration of any size. A large group is fitted in small teams, each held by key images.

The time and memory are then in proportion to the number of images. All teams hang on the same
few keys, so errors do not add up from one image to the next.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.hookspecs import Transform
from jrf.registration.align import CLEAR_MISFIT, Alignment
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, model_of
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.measure import FIRM, Chains, Sets, Survey, merged
from jrf.registration.settings import Run
from jrf.registration.stages import fit_stages

MOST_AT_ONCE = 10
N_KEYS, TEAM = 8, 6
KEY_RUNGS = 2  # keys that need a wider search are found by way of their neighbours
LEAST_OVERLAP = 0.6  # of a key with a team, or a nearer one is chosen


def register_group(
    pyramids: Sequence[Pyramid],
    poses: Sequence[Floats],
    models: Models,
    run: Run,
) -> Alignment:
    run.workers.report("Aligning", 0.2)
    if len(pyramids) <= MOST_AT_ONCE:
        return fit_stages(pyramids, poses, models, run)[1]
    series = Series(pyramids, poses, models, run)
    for done, team in enumerate(series.teams()):
        run.workers.report("Aligning", 0.2 + 0.8 * done * TEAM / len(pyramids))
        series.fit(team)
    found = series.alignment()
    if models.auto and found.model in Models.SIMPLER and found.misfits.max() > CLEAR_MISFIT:
        # The keys made simpler motions than some of the rest.
        return register_group(pyramids, poses, replace(models, auto=False), run)
    return found


def place_roughly(
    poses: Sequence[Floats], models: Models, run: Run, pyramids: Sequence[Pyramid]
) -> Group:
    """By the linear stage, without its checks."""
    plain = replace(models, wider=None, auto=False, deformable=None)
    return register_group(pyramids, poses, plain, run).group


class Series:
    """The images that have been fitted so far. Errors are those to the keys' frame."""

    def __init__(
        self, pyramids: Sequence[Pyramid], poses: Sequence[Floats], models: Models, run: Run
    ) -> None:
        self.pyramids, self.poses, self.run = pyramids, poses, run
        count = len(pyramids)
        spread = np.linspace(0, count - 1, N_KEYS).round().astype(int).tolist()
        middle = list(range((count - N_KEYS) // 2, (count + N_KEYS) // 2))
        for chosen, n_rungs in ((spread, KEY_RUNGS), (middle, None)):
            given = [pyramids[i] for i in chosen], [poses[i] for i in chosen]
            found, self.first = fit_stages(*given, models, run, n_rungs=n_rungs)
            # Far apart, a few images may match by chance, or too narrowly to hold the rest.
            keys = [index for index in self.first.chains.agreed[0] if index in found.sets[0]]
            boxes = found.group.boxes()[keys]
            if 2 * len(keys) > N_KEYS and all(map(_overlap, boxes, boxes[1:])):
                break
        else:
            keys = found.sets[0]
        self.models, self.frame = models.settled(found.model, found.group.ndim), found.group
        self.members = tuple(chosen[index] for index in self.first.members)
        self.keys = [chosen[index] for index in keys]
        self.linear: dict[int, Transform] = {}
        self.final: dict[int, Transform] = {}
        self.errors, self.misfits = np.full(count, np.inf), np.zeros(count)
        self.sets: list[Sets] = [[], [], [], []]  # as located, and then the chains of support
        self.neighbour = self.keys[0]  # the trusted image that the next team follows
        self._keep(chosen, keys, found, self.first)
        for mine, pairs in ((self.errors, self.first.errors), (self.misfits, self.first.misfits)):
            among = np.sort(pairs[np.ix_(keys, keys)], 1)
            mine[self.keys] = among[:, len(among) // 2] / 2**0.5

    def teams(self) -> Iterator[list[int]]:
        """Runs of images, from the first key on to the end and then back to the start."""
        start = self.keys[0]
        for way in (range(start, len(self.pyramids)), range(start, -1, -1)):
            self.neighbour, waiting = start, [index for index in way if index not in self.final]
            for first in range(0, len(waiting), TEAM):
                yield waiting[first : first + TEAM]

    def fit(self, team: list[int]) -> None:
        anchors = self._anchors(team)
        chosen, held = [*anchors, *team], self._group(anchors, self.linear)
        # The team starts where it lies against its neighbour, which has drifted with it.
        known = geometry.linearise(self.linear[self.neighbour], self.frame.shape)
        to_common = np.linalg.solve(self.poses[self.neighbour], known)
        poses = [*held.matrices, *(self.poses[index] @ to_common for index in team)]
        pyramids, deformed = [self.pyramids[i] for i in chosen], [self.final[i] for i in anchors]
        found, final = fit_stages(pyramids, poses, self.models, self.run, held, deformed)
        places = range(len(anchors), len(chosen))
        self._keep(chosen, places, found, final)
        for mine, pairs in ((self.errors, final.errors), (self.misfits, final.misfits)):
            mine[team] = np.hypot(pairs[places, : len(anchors)], mine[anchors]).min(1)
        joined = next(members for members in found.sets if 0 in members)
        good = [chosen[place] for place in places if place in joined]
        agreed = {chosen[place] for each in final.chains.agreed if len(each) > 1 for place in each}
        self.neighbour = max(reversed(good), key=agreed.__contains__, default=self.neighbour)

    def alignment(self) -> Alignment:
        count = len(self.pyramids)
        located, *chains = (merged(each, count) for each in self.sets)
        group = replace(self._group(range(count), self.final), model=self.first.group.model)
        return replace(
            self.first,
            group=group,
            sets=located,
            chains=Chains(*chains),
            errors=self.errors,
            misfits=self.misfits,
            members=self.members,
        )

    def _anchors(self, team: list[int]) -> list[int]:
        """The nearest keys that still match the neighbour. If none does, it becomes a key."""
        nearest = sorted(self.keys, key=lambda key: abs(key - team[len(team) // 2]))[:2]
        anchors = [key for key in nearest if key == self.neighbour or self._matches(key)]
        if not anchors and self.neighbour not in self.keys:
            self.keys.append(self.neighbour)
        return anchors or [self.neighbour]

    def _matches(self, key: int) -> bool:
        pair = self._group([key, self.neighbour], self.linear)
        if not _overlap(*pair.boxes()):
            return False
        pair = Group.place(pair.pyramids, list(pair.matrices), model_of("affine"))
        support = Survey(pair).between(1, (0,))
        return support.strength > FIRM[pair.ndim] or support.information > 0

    def _group(self, chosen: Iterable[int], transforms: dict[int, Transform]) -> Group:
        pyramids, own = zip(*((self.pyramids[i], transforms[i]) for i in chosen), strict=True)
        return replace(self.frame, pyramids=pyramids, transforms=own)

    def _keep(
        self, chosen: list[int], places: Iterable[int], linear: Alignment, final: Alignment
    ) -> None:
        for place in places:
            self.linear[chosen[place]] = linear.group.transforms[place]
            self.final[chosen[place]] = final.group.transforms[place]
        for mine, sets in zip(self.sets, (final.sets, *final.chains), strict=True):
            mine += [[chosen[p] for p in each if chosen[p] in self.final] for each in sets]


def _overlap(first: Floats, second: Floats) -> bool:
    """Whether two boxes, each a lowest and a highest corner, share enough of the smaller."""
    shared = np.maximum(np.minimum(first[1], second[1]) - np.maximum(first[0], second[0]), 0)
    smaller = min((box[1] - box[0]).prod() for box in (first, second))
    return bool(shared.prod() >= LEAST_OVERLAP * smaller)
