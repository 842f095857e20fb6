"""The best links between images, and the placement of a group that follows from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jrf.core.arrays import Floats
from jrf.core.components import Components, DisjointSet
from jrf.hookspecs import TransformModel
from jrf.registration.data.group import Group
from jrf.registration.matching.measure import Measurement
from jrf.registration.matching.pair import ImagePair, View
from jrf.registration.matching.score import Scored
from jrf.registration.settings import MATCHING, Context

Partners = tuple[int, ...]
Scores = dict[tuple[int, Partners], Scored]  # by image and partners


@dataclass(frozen=True)
class CoarseAlignment:
    """A group that is aligned to about a sample of the level at which ties are scored."""

    group: Group
    starts: Sequence[Floats]  # with the reflections that were found
    components: Components  # that match each other, the largest first
    sure: Components  # that do so beyond doubt
    step_length: float = 1.0
    searched: bool = False  # whether matchers were needed
    mirrored: frozenset[int] = frozenset()
    scores: Scores = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Link:
    """A placement of an image against some others."""

    image: int
    partner: int
    scored: Scored


def nearest(image: int, members: Sequence[int]) -> Partners:
    """A few members to stand for a component. Neighbours in the list are usually the most alike."""
    return tuple(sorted(members, key=lambda index: abs(index - image))[: MATCHING[2].partners])


class Forest(DisjointSet):
    """Components of linked images. Each has its own frame, in which its views lie."""

    def __init__(self, views: Sequence[View], links: list[Link]) -> None:
        super().__init__(len(views))
        self.given, self.views, self.links, self.masked = views, list(views), links, set[int]()

    def best(self, first: int, second: int) -> Scored | None:
        """Of the links between two images' components."""
        ends = {self.roots[first], self.roots[second]}
        own = (x.scored for x in self.links if {self.roots[x.image], self.roots[x.partner]} == ends)
        return max(own, key=lambda scored: scored.rank, default=None)

    def join(self, accept: Callable[[Scored], bool]) -> None:
        """By each accepted link that is the best between two components, the best of all first."""
        for link in sorted(self.links, key=lambda link: link.scored.rank, reverse=True):
            if self.connected(link.image, link.partner):
                self.links.remove(link)
            elif link.scored is self.best(link.image, link.partner) and accept(link.scored):
                self._move(link)

    def finished(self, model: TransformModel) -> CoarseAlignment:
        """Join what can be joined, and put each unmatched image at its best guess."""
        settings, views = MATCHING[len(self.views[0].pyramid.shape)], self.views
        self.join(lambda scored: scored.sure)
        sure = self.components()
        for image in range(len(views)):
            own = sorted((x for x in self.links if x.image == image), key=lambda x: x.scored.rank)
            self.links += [
                replace(x, scored=x.scored.completed()) for x in own[-settings.finalists :]
            ]
        self.join(lambda scored: scored.plausible or scored.outline > settings.plausible)
        components = self.components()
        self.join(lambda scored: True)
        pyramids = [
            x.pyramid.interior if i in self.masked else x.pyramid for i, x in enumerate(views)
        ]
        # An image's start takes on its reflection, so that its model need not.
        hands = [np.linalg.det(np.linalg.solve(x.start, x.matrix)) > 0 for x in views]
        mirrored = frozenset(i for i, hand in enumerate(hands) if hand != hands[components[0][0]])
        starts = [
            x.pyramid.reflection @ x.start if i in mirrored else x.start
            for i, x in enumerate(views)
        ]
        group = Group.place(pyramids, [view.matrix for view in views], model)
        return CoarseAlignment(group, starts, components, sure, 1.0, True, mirrored)

    def _move(self, link: Link) -> None:
        """Move the image, and all that is linked to it, to where the link puts it."""
        scored, pair, views = link.scored, link.scored.pair, self.views
        to_partner = np.linalg.solve(pair.fixed[0].matrix, views[link.partner].matrix)
        change = np.linalg.solve(views[link.image].matrix, pair.moving.matrix @ to_partner)
        for index in self.subset(link.image):
            views[index] = views[index].at(views[index].matrix @ change)
        self.merge(link.partner, link.image)
        # A rim that adds nothing to what lies within it is a collar or an aperture.
        if pair.has_rim and scored.plausible:
            whole = Measurement.of(pair, scored.best.lattice, rim=True)
            if whole.evidence < scored.best.evidence + MATCHING[pair.ndim].promising:
                self.masked |= {link.image, link.partner}

    def unmatched(self) -> Iterator[tuple[int, Partners]]:
        """Images, each with members of a larger component that it has not joined by its turn."""
        components, settings = self.components(), MATCHING[2]
        for rank, target in enumerate(components[: settings.targets]):
            for place in range(settings.members):
                for members in components[rank + 1 :]:
                    if place < len(members) and not self.connected(members[place], target[0]):
                        yield (
                            members[place],
                            nearest(members[place], sorted(self.subset(target[0]))),
                        )

    def pairs(self, image: int, partners: Partners, context: Context) -> list[ImagePair]:
        """The partners, as linked but about the first one's start, and the image at its start."""
        first, moving = self.given[partners[0]], self.given[image]
        to_start = np.linalg.solve(self.views[partners[0]].matrix, first.matrix)
        fixed = [first, *(self.views[i].at(self.views[i].matrix @ to_start) for i in partners[1:])]
        options = [moving]
        if context.mirror:
            flip = moving.pyramid.reflection
            options.append(replace(moving, start=flip @ moving.start).at(flip @ moving.matrix))
        return [ImagePair(fixed, each, context.max_shift) for each in options]
