"""A registration of any size. A large group is fitted in small blocks, held by keyframes.

The time and memory are then in proportion to the number of images. All blocks hang on the same
few keyframes, so errors do not add up from one image to the next.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jrf import geometry
from jrf.core.arrays import Floats
from jrf.core.components import Components, DisjointSet
from jrf.hookspecs import Transform
from jrf.registration.align import CLEAR_MISFIT, fit_stages
from jrf.registration.data.group import Group
from jrf.registration.data.models import Models, model_of
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.matching.measure import ACCEPTED, Connections, GroupEvidence
from jrf.registration.quality.verdict import Alignment
from jrf.registration.settings import KEYFRAMES, Context


def align_any(
    pyramids: Sequence[Pyramid],
    poses: Sequence[Floats],
    models: Models,
    context: Context,
) -> Alignment:
    context.workers.report("Aligning", 0.2)
    if len(pyramids) <= KEYFRAMES.most_at_once:
        return fit_stages(pyramids, poses, models, context)[1]
    series = Series(pyramids, poses, models, context)
    for done, block in enumerate(series.blocks()):
        context.workers.report("Aligning", 0.2 + 0.8 * done * KEYFRAMES.block / len(pyramids))
        series.fit(block)
    found = series.alignment()
    if models.auto and found.model in Models.SIMPLER and found.misfits.max() > CLEAR_MISFIT:
        # The keyframes made simpler motions than some of the rest.
        return align_any(pyramids, poses, replace(models, auto=False), context)
    return found


def place_roughly(
    poses: Sequence[Floats], models: Models, context: Context, pyramids: Sequence[Pyramid]
) -> Group:
    """By the linear stage, without its checks."""
    plain = replace(models, wider=None, auto=False, deformable=None)
    return align_any(pyramids, poses, plain, context).group


class Series:
    """The images that have been fitted so far. Errors are those to the keyframes' frame."""

    def __init__(
        self, pyramids: Sequence[Pyramid], poses: Sequence[Floats], models: Models, context: Context
    ) -> None:
        self.pyramids, self.poses, self.context = pyramids, poses, context
        count = len(pyramids)
        spread = np.linspace(0, count - 1, KEYFRAMES.count).round().astype(int).tolist()
        middle = list(range((count - KEYFRAMES.count) // 2, (count + KEYFRAMES.count) // 2))
        for chosen, n_searches in ((spread, KEYFRAMES.searches), (middle, None)):
            given = [pyramids[i] for i in chosen], [poses[i] for i in chosen]
            found, self.first = fit_stages(*given, models, context, n_searches=n_searches)
            # Far apart, a few images may match by chance, or too narrowly to hold the rest.
            keyframes = [
                index for index in self.first.connections.agreed[0] if index in found.components[0]
            ]
            boxes = found.group.boxes()[keyframes]
            if 2 * len(keyframes) > KEYFRAMES.count and all(map(_overlap, boxes, boxes[1:])):
                break
        else:
            keyframes = found.components[0]
        self.models, self.frame = models.settled(found.model, found.group.ndim), found.group
        self.members = tuple(chosen[index] for index in self.first.members)
        self.keyframes = [chosen[index] for index in keyframes]
        self.linear: dict[int, Transform] = {}
        self.final: dict[int, Transform] = {}
        self.errors, self.misfits = np.full(count, np.inf), np.zeros(count)
        self.components: list[Components] = [[], [], [], []]  # coarse, and then the connections
        self.neighbour = self.keyframes[0]  # the trusted image that the next block follows
        self._keep(chosen, keyframes, found, self.first)
        for mine, pairs in ((self.errors, self.first.errors), (self.misfits, self.first.misfits)):
            among = np.sort(pairs[np.ix_(keyframes, keyframes)], 1)
            mine[self.keyframes] = among[:, len(among) // 2] / 2**0.5

    def blocks(self) -> Iterator[list[int]]:
        """Runs of images, from the first keyframe on to the end and then back to the start."""
        start = self.keyframes[0]
        for way in (range(start, len(self.pyramids)), range(start, -1, -1)):
            self.neighbour, waiting = start, [index for index in way if index not in self.final]
            for first in range(0, len(waiting), KEYFRAMES.block):
                yield waiting[first : first + KEYFRAMES.block]

    def fit(self, block: list[int]) -> None:
        anchors = self._anchors(block)
        chosen, held = [*anchors, *block], self._group(anchors, self.linear)
        # The block starts where it lies against its neighbour, which has drifted with it.
        known = geometry.linearise(self.linear[self.neighbour], self.frame.shape)
        to_common = np.linalg.solve(self.poses[self.neighbour], known)
        poses = [*held.matrices, *(self.poses[index] @ to_common for index in block)]
        pyramids, deformed = [self.pyramids[i] for i in chosen], [self.final[i] for i in anchors]
        found, final = fit_stages(pyramids, poses, self.models, self.context, held, deformed)
        places = range(len(anchors), len(chosen))
        self._keep(chosen, places, found, final)
        for mine, pairs in ((self.errors, final.errors), (self.misfits, final.misfits)):
            mine[block] = np.hypot(pairs[places, : len(anchors)], mine[anchors]).min(1)
        joined = next(members for members in found.components if 0 in members)
        good = [chosen[place] for place in places if place in joined]
        agreed = {
            chosen[place] for each in final.connections.agreed if len(each) > 1 for place in each
        }
        self.neighbour = max(reversed(good), key=agreed.__contains__, default=self.neighbour)

    def alignment(self) -> Alignment:
        count = len(self.pyramids)
        coarse, *connections = (DisjointSet(count, each).components() for each in self.components)
        group = replace(self._group(range(count), self.final), model=self.first.group.model)
        return replace(
            self.first,
            group=group,
            components=coarse,
            connections=Connections(*connections),
            errors=self.errors,
            misfits=self.misfits,
            members=self.members,
        )

    def _anchors(self, block: list[int]) -> list[int]:
        """The nearest keyframes that still match the neighbour. If none does, it becomes one."""
        nearest = sorted(
            self.keyframes, key=lambda keyframe: abs(keyframe - block[len(block) // 2])
        )[:2]
        anchors = [
            keyframe
            for keyframe in nearest
            if keyframe == self.neighbour or self._matches(keyframe)
        ]
        if not anchors and self.neighbour not in self.keyframes:
            self.keyframes.append(self.neighbour)
        return anchors or [self.neighbour]

    def _matches(self, keyframe: int) -> bool:
        pair = self._group([keyframe, self.neighbour], self.linear)
        if not _overlap(*pair.boxes()):
            return False
        pair = Group.place(pair.pyramids, list(pair.matrices), model_of("affine"))
        evidence = GroupEvidence(pair).between(1, (0,))
        return evidence.strength > ACCEPTED[pair.ndim] or evidence.information > 0

    def _group(self, chosen: Iterable[int], transforms: dict[int, Transform]) -> Group:
        pyramids, own = zip(*((self.pyramids[i], transforms[i]) for i in chosen), strict=True)
        return replace(self.frame, pyramids=pyramids, transforms=own)

    def _keep(
        self, chosen: list[int], places: Iterable[int], linear: Alignment, final: Alignment
    ) -> None:
        for place in places:
            self.linear[chosen[place]] = linear.group.transforms[place]
            self.final[chosen[place]] = final.group.transforms[place]
        for mine, components in zip(
            self.components, (final.components, *final.connections), strict=True
        ):
            mine += [[chosen[p] for p in each if chosen[p] in self.final] for each in components]


def _overlap(first: Floats, second: Floats) -> bool:
    """Whether two boxes, each a lowest and a highest corner, share enough of the smaller."""
    shared = np.maximum(np.minimum(first[1], second[1]) - np.maximum(first[0], second[0]), 0)
    smaller = min((box[1] - box[0]).prod() for box in (first, second))
    return bool(shared.prod() >= KEYFRAMES.least_overlap * smaller)
