"""Rough alignment. Refine from the start, and search ever wider only for what stays unsupported."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jrf.arrays import Floats
from jrf.registration.engine import Fit, Run, descend
from jrf.registration.group import Group
from jrf.registration.search import Reach, allows, search
from jrf.registration.support import FIRM, Partners, Support, Survey, nearest

# By dimension: the sides, in samples, of the first level and of the one where support is judged.
COARSEST_SIDE = {2: 24, 3: 14}
MIDDLE_SIDE = {2: 96, 3: 28}
# Each rung names the motion that the model must have for it to be worth climbing.
RUNGS = {
    2: [
        ("shift", Reach(80, shift=0.25, turn=0.46)),
        ("shift", Reach(176, shift=0.15, turn=0.44)),
        ("shift", Reach(80, shift=1, turn=3.2)),
        ("zoom", Reach(80, shift=1, turn=0.45, zoom=0.6)),
        ("shear", Reach(40, shift=1, turn=0.65, zoom=0.4, shear=0.3)),
    ],
    3: [("shift", Reach(16, shift=0.3, turn=0.8)), ("shift", Reach(16, shift=1, turn=2.2))],
}
LONGEST_DRIFT = 0.55  # radians, or relative stretch, that refinement can follow rather than guess
MOST_TARGETS = 3  # the sets that a stray one is searched against
MOST_SCOUTS = 2  # the members that search for a set


@dataclass(frozen=True)
class Link:
    """A guess at where one image lies against others."""

    image: int
    partners: Partners
    matrix: Floats  # from the first partner's world into the image's
    support: Support
    firm: bool
    merit: float


@dataclass(frozen=True)
class Located:
    """A group aligned to about a sample of the middle level."""

    group: Group
    sets: list[list[int]]  # that support each other, largest first
    survey: Survey | None  # if one was made in this frame
    gain: float


def locate(start: Group, run: Run) -> Located:
    fit = _to_middle(start, run, COARSEST_SIDE[start.ndim])
    survey, links = Survey(fit.group), []

    def is_firm(image: int, partners: Partners, support: Support) -> bool:
        links.append(_link(start, fit.group, fit, image, partners, support))
        return links[-1].firm

    sets = survey.sets(is_firm)
    if len(sets) == 1:
        return Located(fit.group, sets, survey, fit.gain)
    tree = _Tree(start.matrices)
    for link in links:
        if link.firm:
            tree.join(link)
    for rung, (needs, reach) in enumerate(RUNGS[start.ndim], 1):
        if len(tree.sets()) > 1 and allows(start, needs):
            for image, partners in tree.strays():
                best = _best_of(links, tree, image, partners)
                links.append(_climb(start, tree, image, partners, best, rung, reach, run))
                if links[-1].firm:
                    tree.join(links[-1])
    links.sort(
        key=lambda link: (link.support.some, link.merit, link.support.strength), reverse=True
    )
    for link in links:
        if link.support.some:
            tree.join(link)
    sets = tree.sets()
    for link in links:
        tree.join(link)
    return Located(Group.place(start.pyramids, tree.poses, start.model), sets, None, 1.0)


class _Tree:
    """Sets of linked images, and for each image a matrix from the frame into its world."""

    def __init__(self, poses: Floats) -> None:
        self.poses = list(poses)
        self._labels = list(range(len(poses)))

    def joined(self, first: int, second: int) -> bool:
        return self._labels[first] == self._labels[second]

    def join(self, link: Link) -> None:
        """Move the image, and all that is linked to it, to where the link puts it."""
        partner, label = link.partners[0], self._labels[link.image]
        if self.joined(link.image, partner):
            return
        change = np.linalg.solve(self.poses[link.image], link.matrix @ self.poses[partner])
        for index, own in enumerate(self._labels):
            if own == label:
                self.poses[index] = self.poses[index] @ change
                self._labels[index] = self._labels[partner]

    def sets(self) -> list[list[int]]:
        members: dict[int, list[int]] = {}
        for index, label in enumerate(self._labels):
            members.setdefault(label, []).append(index)
        return sorted(members.values(), key=len, reverse=True)

    def strays(self) -> Iterator[tuple[int, Partners]]:
        """Images, each with members of a larger set that it has not joined when its turn comes."""
        sets = self.sets()
        for rank, target in enumerate(sets[:MOST_TARGETS]):
            for scout in range(MOST_SCOUTS):
                for members in sets[rank + 1 :]:
                    if scout < len(members) and not self.joined(members[scout], target[0]):
                        grown = next(each for each in self.sets() if target[0] in each)
                        yield members[scout], nearest(members[scout], grown)


def _to_middle(group: Group, run: Run, first_side: float, *, alone: bool = False) -> Fit:
    """Refine down to the middle level: all of the images, or the last one alone."""
    first, last = (group.spacing_for(side) for side in (first_side, MIDDLE_SIDE[group.ndim]))
    free = np.arange(len(group)) == len(group) - 1 if alone else None
    return descend(group, first, last, run.rough, run, free)


def _link(
    start: Group, group: Group, fit: Fit | None, image: int, partners: Partners, support: Support
) -> Link:
    """Judge where an image has got to from `start`. Only a refined position can be firm."""
    firm = False
    if fit is not None and support.agreed and support.strength > FIRM[group.ndim]:
        # Two outlines agree at almost any angle. A large error or a long drift gives that away.
        error = fit.errors[image, list(partners)].min()
        pair = [image, partners[0]]
        own, other = np.linalg.solve(start.matrices[pair], group.matrices[pair])[:, :-1, :-1]
        drift = np.abs(own - other).max()
        firm = bool(error < group.spacing_for(MIDDLE_SIDE[group.ndim]) and drift < LONGEST_DRIFT)
    matrix = group.matrices[image] @ np.linalg.inv(group.matrices[partners[0]])
    merit = support.strength * support.some * (1 - support.dissent)
    return Link(image, partners, matrix, support, firm, merit)


def _best_of(links: list[Link], tree: _Tree, image: int, partners: Partners) -> Link | None:
    """The best link so far between the image's set and its partners'."""
    ends = image, partners[0]
    between = [
        link
        for link in links
        if any(
            tree.joined(link.image, a) and tree.joined(link.partners[0], b)
            for a, b in (ends, ends[::-1])
        )
    ]
    return max(between, key=lambda link: link.merit, default=None)


def _climb(
    start: Group,
    tree: _Tree,
    image: int,
    partners: Partners,
    known: Link | None,
    rung: int,
    reach: Reach,
    run: Run,
) -> Link:
    """The best that one search finds for an image."""
    pyramids = [start.pyramids[index] for index in (*partners, image)]
    # The partners keep their places among themselves, around the first one's start.
    to_start = np.linalg.solve(tree.poses[partners[0]], start.matrices[partners[0]])
    poses = [tree.poses[index] @ to_start for index in partners]
    together = Group.place(pyramids, [*poses, start.matrices[image]], start.model)
    last, others, found = len(partners), tuple(range(len(partners))), []
    for rank, matrix in enumerate(search(together, reach, run.workers)):
        candidate = Group.place(pyramids, [*together.matrices[:-1], matrix], start.model)
        for group, fit in _attempts(candidate, run):
            link = _link(candidate, group, fit, last, others, Survey(group).between(last, others))
            # A wider search finds more by chance. If nothing is supported, the best guess is
            # the highest peak of the narrowest one.
            merit = link.merit * 0.85**rung + (rung == 2 and rank == 0 and fit is None)
            found.append(replace(link, image=image, partners=partners, merit=merit))
            if link.firm and (known is None or link.merit > 0.9 * known.merit):
                return found[-1]
            found[-1] = replace(found[-1], firm=False)
            if rank and link.support.strength < 2:
                break
    return max(found, key=lambda link: link.merit)


def _attempts(candidate: Group, run: Run) -> Iterator[tuple[Group, Fit | None]]:
    """A candidate as it was found, then refined. Faint images are lost if refined too coarsely."""
    yield candidate, None
    for side in (MIDDLE_SIDE[candidate.ndim], MIDDLE_SIDE[candidate.ndim] / 2):
        fit = _to_middle(candidate, run, side, alone=True)
        yield fit.group, fit
