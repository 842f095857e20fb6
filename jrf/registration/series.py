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
from jrf.registration.align import Alignment, align, align_to, deformed
from jrf.registration.data.group import Group
from jrf.registration.data.models import MATRIX_MODELS, Models, model_of
from jrf.registration.data.pyramid import Pyramid
from jrf.registration.fields import densely_deformed
from jrf.registration.matching.forest import CoarseAlignment
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.matching.score import Scored
from jrf.registration.settings import KEYFRAMES, MATCHING, Context


def align_any(
    pyramids: Sequence[Pyramid], starts: Sequence[Floats], models: Models, context: Context
) -> Alignment:
    context.workers.report("Aligning", 0.2)
    if models.deformable and hasattr(model_of(models.deformable), "deform"):
        linear = align_any(pyramids, starts, replace(models, deformable=None), context)
        whole = replace(linear.group, pyramids=pyramids)  # a field follows outlines too
        return densely_deformed(replace(linear, group=whole), models.deformable)
    if len(pyramids) <= KEYFRAMES.most_at_once:
        return deformed(align(list(pyramids), starts, models, context), models)
    found = Series(pyramids, starts, models, context).aligned()
    if models.auto:  # the keyframes may make simpler motions than some of the rest
        wanted = found.assessment.wanted
        if wanted > MATRIX_MODELS.index(str(found.model)):
            wider = Models.given(MATRIX_MODELS[wanted], found.group.ndim)
            return Series(pyramids, starts, wider, context).aligned()
    return found


class Series:
    """The images that have been fitted so far. Errors are those to the keyframes' frame."""

    def __init__(
        self,
        pyramids: Sequence[Pyramid],
        starts: Sequence[Floats],
        models: Models,
        context: Context,
    ) -> None:
        self.pyramids, self.starts, self.context = pyramids, list(starts), context
        self.inner = replace(context, reference=0)
        count, n_keys = len(pyramids), KEYFRAMES.count
        spread = np.linspace(0, count - 1, n_keys).round().astype(int).tolist()
        middle = list(range((count - n_keys) // 2, (count + n_keys) // 2))
        # Keyframes that need a costly search are better found by way of their neighbours.
        cheap = MATCHING[2].cheap
        for chosen, effort in ((spread, cheap), (middle, np.inf)):
            given = [pyramids[i] for i in chosen], [starts[i] for i in chosen]
            found = align(*given, models, replace(self.inner, most_effort=effort))
            # Far apart, a few images may match too narrowly to hold the rest.
            places = found.coarse.sure[0]
            boxes = found.group.boxes()[places]
            if 2 * len(places) > n_keys and all(map(_overlap, boxes, boxes[1:])):
                break
        else:
            places = found.coarse.components[0]
        first = deformed(found, models)
        self.frame = replace(found.group, pyramids=(), transforms=())
        self.fitted = first.group.model, first.model, first.terms
        self.models = Models.given(found.model, found.group.ndim) if models.auto else models
        self.members = tuple(chosen[index] for index in first.members)
        self.keyframes = [chosen[index] for index in places]
        self.linear: dict[int, Transform] = {}
        self.final: dict[int, Transform] = {}
        self.components: Components = []
        self.sure: Components = []
        self.errors = np.full(count, np.inf)
        self.neighbour = self.keyframes[0]  # the trusted image that the next block follows
        self._keep(chosen, places, found, first)
        among = np.sort(first.errors[np.ix_(places, places)], 1)
        self.errors[self.keyframes] = among[:, len(among) // 2] / 2**0.5

    def aligned(self) -> Alignment:
        count = len(self.pyramids)
        for block in self._blocks():
            self.context.workers.report("Aligning", 0.2 + 0.5 * len(self.final) / count)
            self._fit(block)
        components, sure = (
            DisjointSet(count, x).components() for x in (self.components, self.sure)
        )
        transforms, (model, name, terms) = (
            tuple(map(self.final.__getitem__, range(count))),
            self.fitted,
        )
        group = replace(self.frame, pyramids=self.pyramids, transforms=transforms, model=model)
        coarse = CoarseAlignment(group, self.starts, components, sure)
        return Alignment(coarse, group, name, self.errors, self.context, terms, self.members)

    def _blocks(self) -> Iterator[list[int]]:
        """Runs of images, from the first keyframe on to the end and then back to the start."""
        start = self.keyframes[0]
        for way in (range(start, len(self.pyramids)), range(start, -1, -1)):
            self.neighbour, waiting = start, [index for index in way if index not in self.final]
            for first in range(0, len(waiting), KEYFRAMES.block):
                yield waiting[first : first + KEYFRAMES.block]

    def _fit(self, block: list[int]) -> None:
        anchors = self._anchors(block)
        chosen, held = [*anchors, *block], self._group(anchors, self.linear)
        # The block starts where it lies against its neighbour, which has drifted with it.
        known = geometry.linearise(self.linear[self.neighbour], self.frame.shape)
        to_common = np.linalg.solve(self.starts[self.neighbour], known)
        starts = [*held.matrices, *(self.starts[index] @ to_common for index in block)]
        found = align_to(held, [self.pyramids[i] for i in chosen], starts, self.models, self.inner)
        final = deformed(found, self.models, [self.final[i] for i in anchors])
        places = range(len(anchors), len(chosen))
        self._keep(chosen, places, found, final)
        self.errors[block] = np.hypot(
            final.errors[places, : len(anchors)], self.errors[anchors]
        ).min(1)
        sure = {place for members in found.coarse.sure if len(members) > 1 for place in members}
        good = [place for place in reversed(places) if place in found.coarse.components[0]]
        if good:
            self.neighbour = chosen[max(good, key=sure.__contains__)]

    def _anchors(self, block: list[int]) -> list[int]:
        """The nearest keyframes that still match the neighbour. If none does, it becomes one."""
        nearest = sorted(self.keyframes, key=lambda index: abs(index - block[len(block) // 2]))
        anchors = [i for i in nearest[:2] if i == self.neighbour or self._matches(i)]
        if not anchors and self.neighbour not in self.keyframes:
            self.keyframes.append(self.neighbour)
        return anchors or [self.neighbour]

    def _matches(self, keyframe: int) -> bool:
        pair = self._group([keyframe, self.neighbour], self.linear)
        first, second = View.all_of(pair, pair.projections)
        return _overlap(first.box, second.box) and Scored.of(ImagePair([first], second)).sure

    def _group(self, chosen: Iterable[int], transforms: dict[int, Transform]) -> Group:
        pyramids, own = zip(*((self.pyramids[i], transforms[i]) for i in chosen), strict=True)
        return replace(self.frame, pyramids=pyramids, transforms=own)

    def _keep(
        self, chosen: list[int], places: Iterable[int], linear: Alignment, final: Alignment
    ) -> None:
        for place in places:
            index = chosen[place]
            self.linear[index], self.final[index] = (
                linear.group.transforms[place],
                final.group.transforms[place],
            )
            if place in linear.coarse.mirrored:
                self.starts[index] = self.pyramids[index].reflection @ self.starts[index]
        coarse = linear.coarse
        for own, found in ((self.components, coarse.components), (self.sure, coarse.sure)):
            own += [[chosen[p] for p in members if chosen[p] in self.final] for members in found]


def _overlap(first: Floats, second: Floats) -> bool:
    """Whether two boxes, each a lowest and a highest corner, share enough of the smaller."""
    shared = np.maximum(np.minimum(first[1], second[1]) - np.maximum(first[0], second[0]), 0)
    smaller = min((box[1] - box[0]).prod() for box in (first, second))
    return bool(shared.prod() >= KEYFRAMES.least_overlap * smaller)
